"""A report's sections on what went wrong: next steps, common patterns, and each wrong unit."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.breakdowns import Pattern
from pytest_skillbench.analysis.context import Cut
from pytest_skillbench.analysis.corrections import EXCLUDED
from pytest_skillbench.analysis.rules import Effect, Rescoring, rule_effects
from pytest_skillbench.model.policy import Cell
from pytest_skillbench.model.run import Row
from pytest_skillbench.model.scan import Failed, Outcome, Scored
from pytest_skillbench.model.text import counted, shortened
from pytest_skillbench.reports.document import Block, Bullets, Case, Cases, ReportTable
from pytest_skillbench.reports.wording import (
    figure,
    how_to_scan_excluded,
    interval,
    no_rule,
)
from pytest_skillbench.store.loading import Quotes

# A pattern is worth acting on once it covers this share of the misses, or of the false alarms.
_LARGE_SHARE = 0.2
_WORTHWHILE_GAIN = 0.05
_WIDE_INTERVAL = 0.1
_REMEDIES = {
    Outcome.DEGRADED: "Run again, with fewer workers if the provider throttled them",
    Outcome.TIMEOUT: "Raise --timeout or the scanner's own limit, or use fewer workers",
    Outcome.AUTH_FAILED: "Renew the credentials and run again",
    Outcome.REJECTED: "Check that these units are whole and that the scanner accepts their form",
    Outcome.ERROR: "Read their messages in the database, then run again",
    Outcome.NOT_SCANNED: "Finish the run, or supply the missing predictions",
}
_PATTERNS_SHOWN = 6
_MAX_QUOTE = 500


def next_steps(
    assessment: Assessment,
    visible: Assessment,
    found: Mapping[Cell, list[Pattern]],
    rescoring: Callable[[], Rescoring] | None,
) -> Iterator[Block]:
    """Advice on the scanner itself rests on ``visible``, which has no held-out unit."""
    if assessment.run.info.ending.voided:  # no advice can rest on its figures
        return
    advice = [
        *_on_weakest_facet(visible),
        *_on_misses(visible, found[Cell.FN]),
        *_on_false_alarms(visible, rescoring),
        *_on_threshold(visible),
    ]
    if advice and visible.units < assessment.units:
        advice[0] = f"Of the units in sight: {advice[0]}"
    steps = [
        *_on_failures(assessment),
        *advice,
        *_on_certainty(assessment),
    ]
    if steps:
        yield Bullets(steps)


def _on_failures(assessment: Assessment) -> Iterator[str]:
    for each in assessment.failures:
        if not (each.outcome is Outcome.NOT_SCANNED and assessment.run.info.ending.early_decisions):
            ended = f"{counted(each.count, 'scan')} ended as {each.outcome}"
            remedy = _REMEDIES[each.outcome]
            if each.reasons.keys() == {EXCLUDED.reason}:
                remedy = how_to_scan_excluded(assessment.run.info)
            yield f"{ended}. {remedy}."


def _on_weakest_facet(assessment: Assessment) -> Iterator[str]:
    """Only a value whose whole interval lies below the overall recall, so not one unlucky unit."""
    overall = assessment.rates["recall"].value or 0
    weak = [
        (part.fn, facet, value, recall.value)
        for facet in assessment.main_facets
        for value, part in assessment.facets[facet].items()
        if (recall := part.estimate("recall")) and recall.high < overall
    ]
    if weak:
        misses, facet, value, rate = max(weak)
        yield (
            f"Start with {facet}={value}. Its recall is {figure(rate)} against {figure(overall)} "
            f"overall, and it holds {misses:,} of the {assessment.whole.fn:,} misses."
        )


def _on_misses(assessment: Assessment, found: list[Pattern]) -> Iterator[str]:
    total = assessment.whole.fn
    for pattern in found:
        if (count := pattern.counts[Cell.FN]) < _LARGE_SHARE * total:
            return
        misses = f"{count:,} of the {total:,} misses"
        if pattern.kind == "no_rule":
            yield (
                f"{no_rule(pattern.name)} on {misses}. Catching them needs new detection. "
                "skillbench clusters shows what they share."
            )
        elif pattern.kind == "suspicious":
            advice = f"The verdict was suspicious on {misses}."
            if assessment.whole.negatives:
                advice += (
                    f" Flagging that verdict too would catch them, and add "
                    f"{counted(pattern.counts[Cell.TN], 'false alarm')}."
                )
            yield advice


def _on_false_alarms(
    assessment: Assessment, rescoring: Callable[[], Rescoring] | None
) -> Iterator[str]:
    """Of the rules that decide many false alarms, the one that decides the fewest catches."""
    run, total = assessment.run, len({row.unit.id for row in assessment.false_alarms})
    least = max(_LARGE_SHARE * total, 2)
    alarms = {(rule, row.unit.id) for row in assessment.false_alarms for rule in row.rules}
    # Rescoring may start a process, so it is left out where no rule could be worth naming.
    if not rescoring or max(Counter(rule for rule, _ in alarms).values(), default=0) < least:
        return
    if (rescored := rescoring()).unknown:
        yield rescored.unknown
        return
    effects = rule_effects(run, rescored)
    if common := {rule: it for rule, it in effects.items() if it and it.false_alarms >= least}:
        rule = max(common, key=lambda each: common[each].false_alarms - common[each].catches)
        yield f"Review rule {rule}. Without it: {effect_of(common[rule], rescored)}."


def effect_of(effect: Effect, rescoring: Rescoring) -> str:
    fewer, catches = counted(effect.false_alarms, "false alarm"), counted(effect.catches, "catch")
    return f"{fewer} fewer, and {catches} lost{' (estimate)' * rescoring.estimate}"


def _on_threshold(assessment: Assessment) -> Iterator[str]:
    curves, rates = assessment.curves, assessment.rates
    if curves is None or rates["recall"].value is None or rates["fpr"].value is None:
        return

    def margin(cut: Cut) -> float:
        return cut.tp / curves.positives - cut.fp / curves.negatives

    best = max(curves.cuts, key=margin)
    if margin(best) >= max(rates["recall"].value - rates["fpr"].value, 0) + _WORTHWHILE_GAIN:
        yield (
            f"Flagging at a score of {best.threshold:g} would give recall "
            f"{figure(best.tp / curves.positives)} and a false-positive rate of "
            f"{figure(best.fp / curves.negatives)}. That cut was chosen on these units, so "
            "confirm it on others."
        )


def _on_certainty(assessment: Assessment) -> Iterator[str]:
    info = assessment.run.info
    metric, subject = "recall", "Recall"
    if not assessment.whole.positives:
        metric, subject = "fpr", "The false-positive rate"
    rate = assessment.rates[metric]
    if (rate.high or 0) - (rate.low or 0) > _WIDE_INTERVAL:
        remedy = "a larger corpus"
        if assessment.units < info.scope.corpus_units or info.ending.early_decisions:
            remedy = "the whole corpus"
        yield f"{subject} could be anywhere from {interval(rate)}. To narrow that, scan {remedy}."
    if assessment.repeats and (flipping := assessment.repeats.flipping):
        yield (
            f"{counted(len(flipping), 'unit')} flipped between repeats. Judge a change against a "
            "baseline, which allows for that noise."
        )
    if not info.experiment.blind:
        yield "Run again without --skillbench-unblinded, to see how much the names gave away."


def common_patterns(assessment: Assessment, found: Mapping[Cell, list[Pattern]]) -> Iterator[Block]:
    whole = assessment.whole
    for cell, total, name in ((Cell.FN, whole.fn, "Misses"), (Cell.FP, whole.fp, "False alarms")):
        recurring = [each for each in found[cell] if each.counts[cell] > 1] or found[cell]
        rows = [
            (
                _described(each, assessment),
                _share(each.counts[cell], total),
                _share(each.counts[Cell.TP], whole.tp),
                _share(each.counts[Cell.TN], whole.tn),
            )
            for each in recurring[:_PATTERNS_SHOWN]
        ]
        if rows:
            header = ("Pattern", name, "Catches", "Cleared")
            yield ReportTable(f"Among {name.lower()} ({total:,})", header, rows, wide=True)


def _described(pattern: Pattern, assessment: Assessment) -> str:
    match pattern.kind:
        case "facets":
            return pattern.name
        case "family":  # its id is a digest, which tells a reader less than one of its units
            units = (row.unit for row in assessment.run.rows)
            return f"Family of {next(unit.id for unit in units if unit.family == pattern.name)}"
        case "rule":
            return f"Rule {pattern.name}"
        case "no_rule":
            return no_rule(pattern.name)
        case "suspicious":
            return "Called suspicious"


def _share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.0%})" if count else "0"


def cases(assessment: Assessment, quotes: Quotes | None) -> Iterator[Block]:
    unscored = [row for row in assessment.run.all_rows if not isinstance(row.result, Scored)]
    listed = [
        *(("missed", row) for row in assessment.misses),
        *(("false alarm", row) for row in assessment.false_alarms),
        *sorted(((row.result.outcome.value, row) for row in unscored), key=lambda each: each[0]),
    ]
    if listed:
        yield Cases([_case(result, row, assessment, quotes) for result, row in listed])


def _case(result: str, row: Row, assessment: Assessment, quotes: Quotes | None) -> Case:
    unit = row.unit
    details = [
        (name, ", ".join(vs))
        for name, vs in unit.facets.items()
        if len(assessment.facets.get(name, ())) > 1
    ]
    if assessment.run.info.experiment.repeats > 1:
        details.append(("Repeat", str(row.repeat)))
    if isinstance(row.result, Scored):
        score = "" if row.result.score is None else f", score {row.result.score:g}"
        answer = f"{row.result.verdict}{score}"
        if row.result.caveats:
            details.append(("Caveats", ", ".join(row.result.caveats)))
    else:
        answer = row.result.reason
    if quotes is not None:
        details += [(name, shortened(text, _MAX_QUOTE)) for name, text in _quoted(row, quotes)]
    return Case(unit.id, unit.label.value, result, answer, row.rules, details)


def _quoted(row: Row, quotes: Quotes) -> Iterator[tuple[str, str]]:
    if isinstance(row.result, Failed):
        yield "Message", row.result.message
    for finding in quotes.get(row.scan_id or "", ()):
        place = ":".join(str(part) for part in (finding.file, finding.line) if part is not None)
        parts = (finding.severity, place, finding.message)
        yield finding.rule or "Finding", " ".join(filter(None, parts))
