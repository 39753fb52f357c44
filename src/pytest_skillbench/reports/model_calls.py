"""What a run's model calls came to: how many were replayed, and what that saved."""

from collections.abc import Iterator

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.spending import CallCounts, scored_seconds
from pytest_skillbench.model.scan import Failed
from pytest_skillbench.model.text import counted, dollars
from pytest_skillbench.model.unit import Label

_TURNED_AWAY = {"content_filter": "Filtered", "context_limit": "Too long"}


def call_facts(assessment: Assessment) -> Iterator[tuple[str, str]]:
    """A heading and a text for each. There are none if no call passed through the gateway."""
    if (calls := assessment.spending.calls) is not None:
        yield from _of_calls(calls)
        scanner = assessment.run.info.scanner
        if (named := scanner.settings.get("model")) and named != scanner.model:
            yield "Called", f"{scanner.model}, although the profile names {named}"
        if not (calls.live or calls.replayed or calls.missing) and scored_seconds(assessment.run):
            yield (
                "Gateway",
                "No call passed through it. If the scanner does ask a model, check that it reads "
                "the address in its base_url_variable; until then its cost is not counted.",
            )
    # Filters hit malicious units most, so what is left is an easier corpus.
    for reason, heading in _TURNED_AWAY.items():
        labels = [
            row.unit.label
            for row in assessment.run.rows
            if isinstance(row.result, Failed) and row.result.reason == reason
        ]
        counts = [f"{labels.count(it):,} {it}" for it in reversed(Label) if it in labels]
        if counts:
            yield heading, f"the provider would not take {', '.join(counts)}"


def _of_calls(calls: CallCounts) -> Iterator[tuple[str, str]]:
    saved = f", which saved {dollars(calls.saved)}" if calls.saved else ""
    yield "Calls", f"{calls.live:,} live, {calls.replayed:,} replayed{saved}"
    if calls.missing:
        cost = f", for about {dollars(calls.missing_cost)}" if calls.missing_cost else ""
        text = f"{counted(calls.missing, 'call')} not recorded. A run with a key would make them"
        yield "Missing", f"{text}{cost}, and any that follow from their answers."
    if calls.unmatched > calls.replayed:
        yield (
            "Replay",
            f"Little was replayed: {counted(calls.unmatched, 'call')} matched none of their "
            "unit's recordings. That is right if the model or the prompts have changed. If a "
            "prompt holds a time or a random id, add a pattern for it to the scanner's volatile.",
        )
