"""A comparison in words: as lines for the terminal, and as a section of a written report."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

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
from pytest_skillbench.reports.wording import UNDEFINED, capital, figure, with_interval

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
    "relabelled": "with another label",
}
_TONES: dict[Conclusion, Tone] = {
    Conclusion.BETTER: "good",
    Conclusion.WORSE: "bad",
    Conclusion.MIXED: "bad",
}
_RATE_HEADER = ("Base", "Head", "Change", "95% interval")
_DRIFTS_SHOWN = 3


class _Words(NamedTuple):
    """What to call the units that only the head gets right, and those that only the base does."""

    gained: str
    lost: str


def _words(comparison: Comparison) -> _Words:
    """One scanner does not fix or break what another does."""
    if not comparison.rivals:
        return _Words("fixed", "regressed")
    base, head = comparison.base.scanner, comparison.head.scanner
    if base == head:  # they differ in adapter
        base, head = "the base", "the head"
    return _Words(f"right only in {head}", f"right only in {base}")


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
    for title, changes in _flips(comparison):
        lines += _listed(capital(title), changes, _change, width, shown)
    if not comparison.rivals:  # two scanners share no rules
        lines += _listed("Rules on those units", comparison.rules, _rule, width, shown)
    lines += _listed(capital(_drift_title(comparison)), comparison.drifted, _change, width, shown)
    moved = _moved_facets(comparison.facets)
    return lines + _listed("By facet, most units first", moved, list, width, shown)


def brief_comparison_lines(comparison: Comparison, width: int) -> list[Line]:
    """For a summary: the conclusion, all that qualifies it, and a few of the units."""
    lines = _conclusion(comparison, width, shown=1)
    if differences := [each.what for each in comparison.differences]:
        lines += wrapped(first_few(differences), width, lead="  Set-up differs in: ")
    for title, changes in _flips(comparison):
        if changes:
            return lines + _listed(capital(title), changes, _change, width, _SHOWN_IN_BRIEF)
    return lines


def _flips(comparison: Comparison) -> list[tuple[str, Sequence[Change]]]:
    words = _words(comparison)
    return [(words.lost, comparison.regressed), (words.gained, comparison.fixed)]


def _drift_title(comparison: Comparison) -> str:
    return "judged differently, but on the same side" if comparison.rivals else "drifted"


def _drift(comparison: Comparison) -> str:
    """Empty if there is none."""
    if not comparison.drift:
        return ""
    kinds = [
        f"{counted(each.units, f'{each.label} unit')} from {each.base} to {each.head}"
        for each in comparison.drift
    ]
    doubt = ", and some may be noise" if comparison.noisy else ""
    return f"{', '.join(abridged(kinds, _DRIFTS_SHOWN))}. The rates do not count these{doubt}."


def _conclusion(comparison: Comparison, width: int, shown: int) -> list[Line]:
    base, head = named(comparison.base), named(comparison.head)
    headline = f"{comparison.conclusion}: {head} against {base}"
    lines = wrapped(headline, width, _STYLES[comparison.conclusion], "Comparison: ")
    for name, rate in (("recall", comparison.recall), ("fpr", comparison.fpr)):
        if rate.units:
            parts = _rate_parts(rate, _words(comparison))
            lines += packed(parts, width, lead=f"  {name:<8}", gap="  ")
    if drift := _drift(comparison):
        lines += wrapped(drift, width, "yellow", "  Below the line: ")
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
        yield f"Paired {shares} baseline units. {_noise(comparison)}"
    words = _words(comparison)
    for name, rate in (("Recall", comparison.recall), ("False alarms", comparison.fpr)):
        if 0 < rate.families_fixed + rate.families_regressed < rate.fixed + rate.regressed:
            yield (
                f"{name}, with each family counted once: {rate.families_fixed:,} {words.gained}, "
                f"{rate.families_regressed:,} {words.lost}."
            )
        if rate.replayed_net and comparison.noisy:
            yield _certain_part(name, rate)
    yield from _own_rates(comparison)
    if comparison.unrecorded:
        yield (
            f"Left out for want of a live call: {counted(comparison.unrecorded, 'unit')}. What "
            "the scanner asks about them has changed, or their recordings are not here."
        )
    if comparison.base.unscored or comparison.head.unscored > comparison.unrecorded:
        rule = "The head does not fail significantly more, so these are left out"
        if comparison.failures_count:
            rule = "The head's count as wrong, and the base's earn no credit"
        yield (
            f"Unscored scans: {comparison.base.unscored:,} in the base, "
            f"{comparison.head.unscored:,} in the head. {rule}."
        )
    if comparison.shared and not (comparison.deterministic or comparison.rivals):
        yield (
            f"The runs share {counted(comparison.shared, 'scan')} through reuse, which is no "
            "evidence about noise. Scan again with --skillbench-fresh to measure it."
        )
    if suspects := comparison.suspects:
        units = ", ".join(f"{it.id} ({' '.join(_change(it)[2:])})" for it in suspects)
        yield f"These regressed as a rule newly fired or vanished, which may be noise: {units}."
    if comparison.more_scans and comparison.rivals:
        yield f"Roughly {comparison.more_scans // 2:,} more units would settle it."
    elif comparison.more_scans:
        yield f"Roughly {comparison.more_scans:,} more scans, half in each run, would settle it."
    yield from comparison.notes


def _noise(comparison: Comparison) -> str:
    if comparison.rivals:
        return "An exact test by family says whether the gap carries to other skills."
    if comparison.deterministic:
        return "Both runs are deterministic, so every flip is real."
    if not comparison.replayed:
        return "Scans may be noisy, so a change must pass an exact test."
    said = f"{counted(comparison.replayed, 'scan')} replayed the base's own answers"
    rest = f" A change in the other {comparison.noisy:,} must pass an exact test."
    return f"{said}, so every flip there is real.{rest * bool(comparison.noisy)}"


def _certain_part(name: str, rate: JudgedChange) -> str:
    said = f"{name}: {abs(rate.replayed_net):,} "
    said += f"{'more' if rate.replayed_net > 0 else 'fewer'} right on replayed answers"
    if rate.replayed_net > 0 and not rate.improved:
        return f"{said}, but the other scans may have lost as much."
    if rate.replayed_net < 0 and rate.real and not rate.improved and rate.fixed >= rate.regressed:
        return f"{said}. The gains elsewhere may be luck, so they do not make up for it."
    return f"{said}."


def _own_rates(comparison: Comparison) -> Iterator[str]:
    """A reader who sees two figures for one run must be told why."""
    differing = [
        f"the {who}'s {name} is {figure(own)}"
        for who, side in (("base", comparison.base), ("head", comparison.head))
        for name, own, rate in (
            ("recall", side.recall, comparison.recall),
            ("fpr", side.fpr, comparison.fpr),
        )
        if rate.units and own is not None and figure(own) != figure(getattr(rate, who))
    ]
    if not differing:
        return
    differs = {each.what for each in comparison.differences}
    unscored = comparison.base.unscored or comparison.head.unscored
    causes = {
        "cover only the units that both runs have": any(ids for _, ids in comparison.unpaired),
        "leave out what either run did not score": unscored and not comparison.failures_count,
        "leave out what the base did not score": comparison.base.unscored
        and comparison.failures_count,
        "count the head's unscored scans as wrong": comparison.head.unscored
        and comparison.failures_count,
        "use the head's positive labels": "positive" in differs,
        "take as many repeats from each run": "repeats" in differs,
    }
    why = ", and ".join(cause for cause, holds in causes.items() if holds)
    yield f"In its own report, {' and '.join(differing)}. The rates here {why}."


def named(side: Side) -> str:
    return f"{side.name or side.run} ({side.scanner})"


def _rate_parts(rate: JudgedChange, words: _Words) -> Iterator[str]:
    yield f"{figure(rate.base)} -> {figure(rate.head)}"
    yield _delta(rate)
    yield f"{rate.fixed:,} {words.gained}, {rate.regressed:,} {words.lost}"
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
        yield ReportTable("", ["Rate", *_rate_header(comparison)] + ["p"] * tested, rows)
    if drift := _drift(comparison):
        yield Paragraph(f"Below the line: {drift}", "warn")
    rivals = rivalry(comparison.rivals, base, head) if comparison.rivals else ()
    yield Bullets([*explanation(comparison), *rivals])
    yield from (table for table in _details(comparison) if table.rows)


def _rate_header(comparison: Comparison) -> tuple[str, ...]:
    return (*_RATE_HEADER, *map(capital, _words(comparison)))


def _rate(rate: RateChange) -> tuple[str, ...]:
    delta = UNDEFINED if rate.delta is None else f"{rate.delta:+.3f}"
    span = UNDEFINED if rate.low is None else f"{rate.low:+.3f} to {rate.high:+.3f}"
    flips = f"{rate.fixed:,}", f"{rate.regressed:,}"
    return figure(rate.base), figure(rate.head), delta, span, *flips


def _details(comparison: Comparison) -> Iterator[ReportTable]:
    for title, changes in _flips(comparison):
        yield _changes(title, changes, comparison)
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
            if not comparison.rivals
        ],
        folded=True,
    )
    yield _changes(_drift_title(comparison), comparison.drifted, comparison)
    moved = [
        (f"{each.facet}={each.value}", name, *_rate(rate))
        for each in comparison.facets
        for name, rate in (("recall", each.recall), ("FPR", each.fpr))
        if rate.fixed or rate.regressed
    ]
    note = "Facets only describe: the conclusion rests on the two overall rates."
    header = ("Facet", "Rate", *_rate_header(comparison))
    yield ReportTable("Changes by facet", header, moved, 2, note, folded=True)
    set_up = [(d.what, d.base or "none", d.head or "none") for d in comparison.differences]
    yield ReportTable("Differences in set-up", ("What", "Base", "Head"), set_up, 3, folded=True)
    left_out = [
        (unit, cause)
        for name, cause in UNPAIRED.items()
        for unit in getattr(comparison.unpaired, name)
    ]
    title = f"{counted(len(left_out), 'unit')} not paired"
    yield ReportTable(title, ("Unit", "Cause"), left_out, 2, folded=True)


def _changes(verb: str, changes: Sequence[Change], comparison: Comparison) -> ReportTable:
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
    rules = ("Rules that appeared", "Rules that vanished")
    if comparison.rivals:
        rules = ("The head's rules", "The base's rules")
    header = ("Unit", "Label", "Base", "Head", *rules)
    return ReportTable(
        f"{counted(len(rows), 'unit')} {verb}", header, rows, len(header), folded=True
    )
