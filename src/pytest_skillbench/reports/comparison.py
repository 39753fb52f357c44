"""A comparison in words: as lines for the terminal, and as a section of a written report."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from pytest_skillbench.analysis.comparison import Comparison, Conclusion, FacetChange, Side
from pytest_skillbench.analysis.comparison.changes import (
    Change,
    Rivals,
    RuleChange,
    Together,
)
from pytest_skillbench.analysis.comparison.significance import JudgedChange, RateChange
from pytest_skillbench.model.text import abridged, counted, first_few
from pytest_skillbench.reports.document import Block, Bullets, Paragraph, ReportTable, Tone
from pytest_skillbench.reports.lines import Line, clipped, packed, wrapped
from pytest_skillbench.reports.wording import UNDEFINED, figure, with_interval

SHOWN = 5
_SHOWN_IN_BRIEF = 3
_Item = TypeVar("_Item")
_STYLES = {
    Conclusion.BETTER: "green",
    Conclusion.WORSE: "red",
    Conclusion.MIXED: "red",
    Conclusion.SAME: "bold",
    Conclusion.INCONCLUSIVE: "yellow",
}
UNPAIRED = {
    "only_in_base": "only in the base",
    "only_in_head": "only in the head",
    "changed": "with changed content",
    "skipped": "skipped by an early stop",
}
_TONES: dict[Conclusion, Tone] = {
    Conclusion.BETTER: "good",
    Conclusion.WORSE: "bad",
    Conclusion.MIXED: "bad",
}
_RATE_HEADER = ("Base", "Head", "Change", "95% interval", "Fixed", "Regressed")


def comparison_lines(comparison: Comparison, width: int, shown: int = SHOWN) -> list[Line]:
    """``shown`` limits each list."""
    lines = _conclusion(comparison, width, shown)
    differences = [
        f"{each.what}: {each.base or 'none'} -> {each.head or 'none'}"
        for each in comparison.differences
    ]
    lines += packed(differences, width, lead="  Set-up: ")
    if comparison.rivals:
        for sentence in rivalry(comparison.rivals, comparison.base, comparison.head):
            lines += wrapped(sentence, width, lead="  ")
    for title, changes in (("Regressed", comparison.regressed), ("Fixed", comparison.fixed)):
        lines += _listed(title, changes, _change, width, shown)
    lines += _listed("Rules on those units", comparison.rules, _rule, width, shown)
    moved = _moved_facets(comparison.facets)
    return lines + _listed("By facet, most units first", moved, list, width, shown)


def brief_comparison_lines(comparison: Comparison, width: int) -> list[Line]:
    """For a summary: the conclusion, all that qualifies it, and a few of the units."""
    lines = _conclusion(comparison, width, shown=1)
    if differences := [each.what for each in comparison.differences]:
        lines += wrapped(first_few(differences), width, lead="  Set-up differs in: ")
    if comparison.regressed:
        return lines + _listed("Regressed", comparison.regressed, _change, width, _SHOWN_IN_BRIEF)
    return lines + _listed("Fixed", comparison.fixed, _change, width, _SHOWN_IN_BRIEF)


def _conclusion(comparison: Comparison, width: int, shown: int) -> list[Line]:
    base, head = named(comparison.base), named(comparison.head)
    headline = f"{comparison.conclusion}: {head} against {base}"
    lines = wrapped(headline, width, _STYLES[comparison.conclusion], "Comparison: ")
    for name, rate in (("recall", comparison.recall), ("fpr", comparison.fpr)):
        if rate.units:
            lines += packed(_rate_parts(rate), width, lead=f"  {name:<8}", gap="  ")
    lines += wrapped(" ".join(explanation(comparison)), width, lead="  ")
    for name, words in UNPAIRED.items():
        if ids := getattr(comparison.unpaired, name):
            text = f"{counted(len(ids), 'unit')} {words}: {first_few(ids, shown)}"
            lines += wrapped(text, width, "yellow", "  Not paired: ")
    return lines


def explanation(comparison: Comparison) -> Iterator[str]:
    """What the conclusion rests on, and what the reader should know before believing it."""
    if not comparison.compared:
        yield f"Nothing could be compared on {counted(comparison.paired, 'paired unit')}."
    else:
        shares = " and ".join(
            f"{each.compared:,} of {each.expected:,} {'positive' if each.positive else 'negative'}"
            for each in comparison.paired_by_class
        )
        noise = "Scans may be noisy, so a change must pass an exact test."
        if comparison.deterministic:
            noise = "Both runs are deterministic, so every flip is real."
        yield f"Paired {shares} baseline units. {noise}"
    for name, rate in (("Recall", comparison.recall), ("False alarms", comparison.fpr)):
        if 0 < rate.families_fixed + rate.families_regressed < rate.fixed + rate.regressed:
            yield (
                f"{name}, with each family counted once: {rate.families_fixed:,} fixed, "
                f"{rate.families_regressed:,} regressed."
            )
    if comparison.base.unscored or comparison.head.unscored:
        rule = "The head does not fail significantly more, so these are left out"
        if comparison.failures_count:
            rule = "The head's count as wrong, and the base's earn no credit"
        yield (
            f"Unscored scans: {comparison.base.unscored:,} in the base, "
            f"{comparison.head.unscored:,} in the head. {rule}."
        )
    if comparison.shared and not comparison.deterministic:
        yield (
            f"The runs share {counted(comparison.shared, 'scan')} through reuse, which is no "
            "evidence about noise. Scan again with --skillbench-fresh to measure it."
        )
    if comparison.more_scans:
        yield f"Roughly {comparison.more_scans:,} more scans, half in each run, would settle it."
    yield from comparison.notes


def named(side: Side) -> str:
    return f"{side.name or side.run} ({side.scanner})"


def _rate_parts(rate: JudgedChange) -> Iterator[str]:
    yield f"{figure(rate.base)} -> {figure(rate.head)}"
    yield _delta(rate)
    yield f"{rate.fixed:,} fixed, {rate.regressed:,} regressed"
    if rate.p_value is not None:
        yield "p<0.001" if rate.p_value < 0.001 else f"p={rate.p_value:.3f}"


def _delta(rate: RateChange) -> str:
    interval = "" if rate.low is None else f" [{rate.low:+.3f}, {rate.high:+.3f}]"
    return f"{rate.delta:+.3f}{interval}"


def rivalry(rivals: Rivals, base: Side, head: Side) -> Iterator[str]:
    if rivals.either_flags.recall:
        yield (
            f"Caught by both: {rivals.both:,}. Only by {base.scanner}: {rivals.only_base:,}. "
            f"Only by {head.scanner}: {rivals.only_head:,}. By neither: {rivals.neither:,}."
        )
    yield f"Together, if either flags: {_together(rivals.either_flags)}."
    yield f"Together, if both must flag: {_together(rivals.both_flag)}."


def _together(together: Together) -> str:
    rates = (("recall", together.recall), ("fpr", together.fpr))
    return ", ".join(f"{name} {with_interval(rate)}" for name, rate in rates if rate) or UNDEFINED


def _change(change: Change) -> list[str]:
    rules = [*(f"+{rule}" for rule in change.appeared), *(f"-{rule}" for rule in change.vanished)]
    return [change.id, f"{change.base} -> {change.head}", *abridged(rules, SHOWN)]


def _rule(rule: RuleChange) -> list[str]:
    counts = rule.model_dump(exclude={"rule"}).items()
    return [rule.rule, *(key.replace("_on_", f" on {n:,} ") for key, n in counts if n)]


def _moved_facets(facets: Sequence[FacetChange]) -> list[list[str]]:
    moved = [
        (abs(rate.fixed - rate.regressed), [f"{each.facet}={each.value}", f"{name} {_delta(rate)}"])
        for each in facets
        for name, rate in (("recall", each.recall), ("fpr", each.fpr))
        if rate.delta
    ]
    return [parts for _, parts in sorted(moved, key=lambda item: -item[0])]


def _listed(
    title: str,
    items: Sequence[_Item],
    describe: Callable[[_Item], list[str]],
    width: int,
    shown: int,
) -> list[Line]:
    if not items:
        return []
    count = f"{len(items):,}" if len(items) <= shown else f"{shown:,} of {len(items):,}"
    lines = [Line(clipped(f"  {title} ({count}):", width))]
    for parts in map(describe, items[:shown]):
        first, *rest = packed(parts, width - 2, lead="    ", gap="  ")
        lines += [first, *(Line(f"  {line.text}") for line in rest)]
    return lines


def against_baseline(comparison: Comparison) -> Iterator[Block]:
    base, head, conclusion = comparison.base, comparison.head, comparison.conclusion
    headline = f"{conclusion.capitalize()}: {named(head)} against {named(base)}."
    yield Paragraph(headline, _TONES.get(conclusion, "warn"))
    rates = {"Recall": comparison.recall, "False-positive rate": comparison.fpr}
    tested = any(rate.p_value is not None for rate in rates.values())
    rows = [
        [name, *_rate(rate)] + [figure(rate.p_value)] * tested
        for name, rate in rates.items()
        if rate.units
    ]
    if rows:
        yield ReportTable("", ["Rate", *_RATE_HEADER] + ["p"] * tested, rows)
    rivals = rivalry(comparison.rivals, base, head) if comparison.rivals else ()
    yield Bullets([*explanation(comparison), *rivals])
    yield from (table for table in _details(comparison) if table.rows)


def _rate(rate: RateChange) -> tuple[str, ...]:
    delta = UNDEFINED if rate.delta is None else f"{rate.delta:+.3f}"
    span = UNDEFINED if rate.low is None else f"{rate.low:+.3f} to {rate.high:+.3f}"
    flips = f"{rate.fixed:,}", f"{rate.regressed:,}"
    return figure(rate.base), figure(rate.head), delta, span, *flips


def _details(comparison: Comparison) -> Iterator[ReportTable]:
    yield _changes("regressed", comparison.regressed)
    yield _changes("fixed", comparison.fixed)
    yield ReportTable(
        "Rules on those units",
        (
            "Rule",
            "Appeared on fixed",
            "Vanished on fixed",
            "Appeared on regressed",
            "Vanished on regressed",
        ),
        [
            (
                rule.rule,
                f"{rule.appeared_on_fixed:,}",
                f"{rule.vanished_on_fixed:,}",
                f"{rule.appeared_on_regressed:,}",
                f"{rule.vanished_on_regressed:,}",
            )
            for rule in comparison.rules
        ],
        folded=True,
    )
    moved = [
        (f"{each.facet}={each.value}", name, *_rate(rate))
        for each in comparison.facets
        for name, rate in (("recall", each.recall), ("FPR", each.fpr))
        if rate.fixed or rate.regressed
    ]
    note = "Facets only describe: the conclusion rests on the two overall rates."
    yield ReportTable(
        "Changes by facet", ("Facet", "Rate", *_RATE_HEADER), moved, 2, note, folded=True
    )
    set_up = [(d.what, d.base or "none", d.head or "none") for d in comparison.differences]
    yield ReportTable("Differences in set-up", ("What", "Base", "Head"), set_up, 3, folded=True)
    left_out = [
        (unit, cause)
        for name, cause in UNPAIRED.items()
        for unit in getattr(comparison.unpaired, name)
    ]
    title = f"{counted(len(left_out), 'unit')} not paired"
    yield ReportTable(title, ("Unit", "Cause"), left_out, 2, folded=True)


def _changes(verb: str, changes: Sequence[Change]) -> ReportTable:
    rows = [
        (
            each.id,
            each.label.value,
            each.base,
            each.head,
            *map(", ".join, (each.appeared, each.vanished)),
        )
        for each in changes
    ]
    header = ("Unit", "Label", "Base", "Head", "Rules that appeared", "Rules that vanished")
    return ReportTable(
        f"{counted(len(rows), 'unit')} {verb}", header, rows, len(header), folded=True
    )
