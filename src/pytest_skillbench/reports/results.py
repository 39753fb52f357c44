"""The blocks that give one run's results. Summaries and reports choose among them."""

from collections.abc import Iterator, Sequence
from itertools import compress

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.context import GRADE_FLOORS, OFFICIAL_WORDS, flag_everything, margin
from pytest_skillbench.analysis.gates import parse_gate
from pytest_skillbench.analysis.metrics import REVIEW, Tally
from pytest_skillbench.analysis.spending import CallCounts, scored_seconds
from pytest_skillbench.model.run import is_opaque
from pytest_skillbench.model.scan import Failed, Outcome
from pytest_skillbench.model.text import counted, dollars
from pytest_skillbench.model.unit import count_labels
from pytest_skillbench.reports import wording
from pytest_skillbench.reports.document import Block, Fact, Marked, Notice, Paragraph, ReportTable
from pytest_skillbench.reports.wording import (
    EXPLAINED_CAVEATS,
    METRIC_NAMES,
    SHORT_NAMES,
    capital,
    duration,
    figure,
    interval,
)

_BRIEF_METRICS = ("recall", "fpr", "precision", "f1")
_TURNED_AWAY = {"content_filter": "Filtered", "context_limit": "Too long"}


def rates(assessment: Assessment, *, brief: bool = False) -> Iterator[Block]:
    """The table of rates, without rows and columns that would add nothing."""
    whole, floor = assessment.whole, flag_everything(assessment.whole)
    # With one class alone, most metrics do not exist.
    metrics = [*filter(whole.in_scope, _BRIEF_METRICS if brief else METRIC_NAMES)] or ["recall"]
    table = [["", "value", "95% interval", "worst case", "flag everything"]]
    for metric in metrics:
        rate, flagging = assessment.rates[metric], figure(floor[metric]) if metric in floor else ""
        name = METRIC_NAMES[metric]
        table.append([name, figure(rate.value), interval(rate), figure(rate.worst), flagging])
    if (field := assessment.precision_at_prevalence).low is not None:
        value, worst = ("" if it is None else figure(it) for it in (field.value, field.worst))
        table.append([field_precision_name(assessment), value, interval(field), worst, ""])
    if any(parse_gate(text).metric == REVIEW for text in assessment.run.info.criteria.gates):
        name, load = (
            f"review load at {assessment.prevalence * 100:g}% prevalence",
            assessment.review,
        )
        table.append([name, figure(load.value), interval(load), figure(load.worst), ""])
    wanted = (True, True, True, whole.unscored > 0, not brief and whole.in_scope("f1"))
    header, *rows = ([*compress(row, wanted)] for row in table)
    note = "Values are over scored units. The worst case counts the others as wrong."
    yield ReportTable("", header, rows, note=note if whole.unscored and not brief else "")
    yield from map(Notice, _no_better_than_flagging_everything(whole))


def field_precision_name(assessment: Assessment) -> str:
    return f"precision at {assessment.prevalence * 100:g}% prevalence"


def _no_better_than_flagging_everything(whole: Tally) -> Iterator[str]:
    recall, fpr, f1 = (whole.rate(metric).value for metric in ("recall", "fpr", "f1"))
    if recall is None or fpr is None:
        return
    floor = Tally(tp=whole.tp + whole.fn, fp=whole.fp + whole.tn).rate("f1").value
    if recall <= fpr:
        yield "No better than flagging everything: recall is not above the FPR."
    elif (f1 or 0) <= (floor or 0):
        yield f"By F1 it is no better than flagging everything, which gives {figure(floor)}."


def grade(assessment: Assessment) -> Iterator[Fact]:
    if not (found := assessment.grade):
        return
    where = " on the holdout" * _is_graded_on_holdout(assessment)
    text = f"{found.letter}: worst-case recall minus FPR is {found.margin:.3f}{where}."
    if span := _grade_span(assessment):
        text += f" The intervals allow any grade from {span}."
    yield Fact("Grade", text)


def _is_graded_on_holdout(assessment: Assessment) -> bool:
    return bool(assessment.grade and assessment.grade.margin < margin(assessment.whole))


def _grade_span(assessment: Assessment) -> str:
    """The grades that the two rates' intervals allow. Empty if they allow only one."""
    recall, fpr = assessment.rates["recall"], assessment.rates["fpr"]
    if assessment.holdout and _is_graded_on_holdout(assessment):
        recall, fpr = map(assessment.holdout.held_out.rate, ("recall", "fpr"))
    if (
        not assessment.grade
        or recall.low is None
        or recall.high is None
        or fpr.low is None
        or fpr.high is None
    ):
        return ""
    margins = (recall.high - fpr.low, min(recall.low - fpr.high, assessment.grade.margin))
    best, worst = (
        next(g for g, floor in GRADE_FLOORS.items() if each >= floor) for each in margins
    )
    return "" if best == worst else f"{best} to {worst}"


def matrices(assessment: Assessment) -> list[Block]:
    """The counts of flagged units, and of each verdict, by label."""
    return [_confusion(assessment), _verdicts(assessment)]


def _shaded(count: int, total: int, *, right: bool, name: str = "") -> Marked:
    text = f"{count:,} {name}".strip()
    return Marked(text, "good" if right else "bad", count / total if total else 0)


def _confusion(assessment: Assessment) -> ReportTable:
    whole = assessment.whole
    rows: list[Sequence[str | Marked]] = [
        (
            "Positive",
            _shaded(whole.tp, whole.positives, right=True, name="TP"),
            _shaded(whole.fn, whole.positives, right=False, name="FN"),
            f"{whole.unscored_positives:,}",
        ),
        (
            "Negative",
            _shaded(whole.fp, whole.negatives, right=False, name="FP"),
            _shaded(whole.tn, whole.negatives, right=True, name="TN"),
            f"{whole.unscored_negatives:,}",
        ),
    ]
    rows = list(compress(rows, (whole.positives, whole.negatives)))
    return ReportTable("Confusion matrix", ("Label", "Flagged", "Not flagged", "Unscored"), rows)


def _verdicts(assessment: Assessment) -> ReportTable:
    verdicts = list(reversed(OFFICIAL_WORDS))
    rows: list[Sequence[str | Marked]] = []
    for label in filter(assessment.labels.get, verdicts):
        said = assessment.three_way.confusion[OFFICIAL_WORDS[label]]
        total = sum(said.values())
        cells = (_shaded(said[OFFICIAL_WORDS[v]], total, right=v is label) for v in verdicts)
        rows.append((capital(label), *cells))
    return ReportTable("Verdicts for each label", ("Label", *(f"Said {v}" for v in verdicts)), rows)


def three_way(assessment: Assessment) -> Iterator[Block]:
    if not assessment.run.info.corpus.three_way:
        return
    official = assessment.three_way
    malicious, normal = (official.per_label[word].support for word in ("malicious", "normal"))
    shares = {
        "accuracy": (official.accuracy, official.covered),
        "macro F1": (official.macro_f1, official.covered),
        "malicious recall": (official.malicious_recall, malicious),
        "non-normal recall": (official.non_normal_recall, official.covered - normal),
        "coverage": (official.coverage, official.total_ground_truth),
    }
    # The official scorer gives 0 for a share of nothing, which would read as a failure.
    row = [figure(share if of else None) for share, of in shares.values()]
    note = "As SkillTrustBench's own scorer defines them, which leaves unscored units out."
    yield ReportTable("Official three-way metrics", [*shares], [row], text_columns=0, note=note)


def holdout(assessment: Assessment) -> Iterator[Block]:
    """Each part's rates, with their intervals."""
    if not (found := assessment.holdout):
        return
    parts = {"dev": found.dev, "holdout": found.held_out}
    metrics = [it for it in SHORT_NAMES if any(part.in_scope(it) for part in parts.values())]
    lost = any(part.unscored for part in parts.values())
    rows = []
    for name, part in parts.items():
        size = f"{part.planned // assessment.run.info.experiment.repeats:,}"
        if lost:
            size = f"{part.planned - part.unscored:,}/{part.planned:,}"
        rows.append([name, size, *(wording.with_interval(part.rate(it)) for it in metrics)])
    header = ["part", "scored" if lost else "units", *(SHORT_NAMES[it] for it in metrics)]
    yield ReportTable("", header, rows)


def corrections(assessment: Assessment) -> Iterator[Block]:
    if not (corrected := assessment.corrected):
        return
    published = corrected.published
    with_worst = published.unscored > 0
    rows = [
        [capital(METRIC_NAMES[metric]), figure(assessment.rates[metric].value), figure(rate.value)]
        + [figure(rate.worst)] * with_worst
        for metric in filter(published.in_scope, METRIC_NAMES)
        for rate in [published.rate(metric)]
    ]
    header = ["Metric", "Corrected", "Published"] + ["Published, worst case"] * with_worst
    note = "skillbench report --published gives the whole report on the published labels."
    if corrected.excluded:
        note += f" {wording.how_to_scan_excluded(assessment.run.info)}."
    yield ReportTable("", header, rows, note=note)
    every = assessment.run.info.corpus.corrections
    listed = [
        (it.id, it.published.value, it.label.value if it.label else "excluded", it.reason)
        for it in every
        if not is_opaque(it.id)
    ]
    unlisted = f"Held out, and so not listed: {counted(len(every) - len(listed), 'correction')}."
    if listed:
        header = ["Unit", "Published", "Corrected", "Reason"]
        yield ReportTable("Each correction", header, listed, len(header), folded=len(listed) > 10)
    if len(listed) < len(every):
        yield Paragraph(unlisted)


def gates(assessment: Assessment) -> Iterator[Paragraph]:
    """The gates, and then whatever else fails the run."""
    for gate in assessment.gates:
        text = f"{gate.gate}: {gate.detail}"
        yield (
            Paragraph(f"PASSED {text}", "good")
            if gate.passed
            else Paragraph(f"FAILED {text}", "bad")
        )
    for objection in assessment.objections:
        yield Paragraph(f"FAILED {objection}", "bad")


def scored(assessment: Assessment) -> Fact:
    text = f"{assessment.outcomes[Outcome.SCORED]:,} of {assessment.planned_scans:,}"
    if assessment.reused:
        text += f" ({assessment.reused:,} reused from earlier runs)"
    return Fact("scored", text)


def troubles(assessment: Assessment) -> Iterator[Fact]:
    """The scans that went unscored, were retried or carry a caveat, and what to do about them."""
    for failures in assessment.failures:
        text = f"{failures.count:,} ({wording.by_label(failures.labels)})"
        yield Fact(failures.outcome.value, f"{text}: {wording.commonest(failures.reasons)}", "warn")
    if retried := len(assessment.run.replaced):
        text = f"{counted(retried, 'failed scan')}; only each unit's last try is counted"
        yield Fact("retried", text, "warn")
    caveats = assessment.caveats
    if plain := {code: count for code, count in caveats.items() if code not in EXPLAINED_CAVEATS}:
        yield Fact("caveats", wording.commonest(plain, len(plain)))
    for code in sorted(caveats.keys() & EXPLAINED_CAVEATS):
        verdicts = counted(caveats[code], "verdict")
        yield Fact("caveat", f"{verdicts} with {wording.caveat(code)}")
    for remedy in wording.remedies(assessment):
        yield Fact("what to do", remedy, "warn")


def spending(assessment: Assessment, *, brief: bool = False) -> Iterator[Fact]:
    """Time, model calls, tokens and cost. In brief: only a model's calls and their cost."""
    spent = assessment.spending
    if not brief:
        yield from _times(assessment)
    if not wording.uses_a_model(assessment.run):
        return
    yield from (Fact(name, text) for name, text in _call_facts(assessment))
    if not brief:
        prompt, completion = map(wording.tokens, (spent.prompt_tokens, spent.completion_tokens))
        text = f"prompt {prompt}, completion {completion}"
        if spent.mean_tokens is not None:
            text += f"; mean {spent.mean_tokens:,.0f} per scan"
        if spent.cached_token_rate is not None:
            text += (
                f"; {wording.tokens(spent.cached_tokens)} cached ({spent.cached_token_rate:.0%})"
            )
        yield Fact("Tokens", text)
    unknown = spent.cost.unknown_scans
    gap = f" ({counted(unknown, 'scan')} with no known cost)" if unknown else ""
    yield Fact("Cost", wording.cost(spent.cost) + gap)


def _times(assessment: Assessment) -> Iterator[Fact]:
    spent, info = assessment.spending, assessment.run.info
    text = counted(assessment.fresh, "fresh scan")
    if spent.wall_seconds is not None:
        workers = counted(info.provenance.workers, "worker")
        text = f"{duration(spent.wall_seconds)} for {text} on {workers}"
    if assessment.reused:
        text += f"; {assessment.reused:,} reused, which add nothing"
    yield Fact("Time", text)
    if took := spent.timing:
        each = {"median": took.median, "mean": took.mean, "P95": took.p95, "longest": took.longest}
        yield Fact("Per scan", ", ".join(f"{name} {duration(s)}" for name, s in each.items()))


def _call_facts(assessment: Assessment) -> Iterator[tuple[str, str]]:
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
            for row in assessment.run.all_rows
            if isinstance(row.result, Failed) and row.result.reason == reason
        ]
        if labels:
            yield heading, f"the provider would not take {wording.by_label(count_labels(labels))}"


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
