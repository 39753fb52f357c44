"""A comparison as blocks: its conclusion, a table of rates, what qualifies it, and the units."""

import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.comparison import Comparison, Conclusion, Side
from pytest_skillbench.analysis.comparison.carry_over import CarryOver
from pytest_skillbench.analysis.comparison.changes import Change, RuleChange
from pytest_skillbench.analysis.comparison.significance import JudgedChange, RateChange
from pytest_skillbench.analysis.spending import per_scan
from pytest_skillbench.model.run import Run
from pytest_skillbench.model.text import abridged, counted, dollars, first_few
from pytest_skillbench.reports.document import (
    UNDEFINED,
    Block,
    Fact,
    Paragraph,
    ReportTable,
    Tone,
    facts,
)
from pytest_skillbench.reports.wording import capital, duration, figure, p_value, with_interval

_UNITS_IN_BRIEF = 3
_UNITS_OF_RIVALS = 5
_RULES_SHOWN = 10
_TONES: dict[Conclusion, Tone] = {
    Conclusion.BETTER: "good",
    Conclusion.WORSE: "bad",
    Conclusion.MIXED: "bad",
    Conclusion.SAME: "",
    Conclusion.INCONCLUSIVE: "warn",
}
_UNPAIRED = {
    "only_in_base": "only in the base",
    "only_in_head": "only in the head",
    "changed": "with changed content",
    "skipped": "skipped by an early stop",
    "relabelled": "with another label",
}
_IF_NOISY = "If its verdicts vary by chance, set deterministic = false in its profile."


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


def comparison_in_brief(assessment: Assessment) -> Iterator[Block]:
    """The conclusion, all that qualifies it, and a few of the units. Nothing without a baseline."""
    if not (comparison := assessment.comparison):
        return
    differences = first_few([each.what for each in comparison.differences])
    yield from _conclusion(comparison)
    yield from facts(
        *_effort(assessment), *qualifiers(comparison), Fact("Set-up differs in", differences)
    )
    words = _words(comparison)
    title = words.lost if comparison.regressed else words.gained
    yield from _units(comparison, title, comparison.regressed or comparison.fixed, _UNITS_IN_BRIEF)
    yield from _units(
        comparison, "variants regressed", comparison.regressed_variants, _UNITS_IN_BRIEF
    )


def comparison_in_full(assessment: Assessment, shown: int = sys.maxsize) -> Iterator[Block]:
    """``shown`` limits each list. Nothing without a baseline."""
    if not (comparison := assessment.comparison):
        return
    yield from _conclusion(comparison)
    yield from facts(*_effort(assessment), *qualifiers(comparison), *_rivalry(comparison))
    words = _words(comparison)
    # Rivals differ on many units and in every setting, and none of that is news.
    is_short = bool(comparison.rivals) and shown != sys.maxsize
    shown = min(shown, _UNITS_OF_RIVALS) if is_short else shown
    yield from _units(comparison, words.lost, comparison.regressed, shown)
    yield from _units(comparison, words.gained, comparison.fixed, shown)
    if variants := comparison.variants:
        yield from _units(comparison, "variants regressed", variants.regressed, shown)
        yield from _units(comparison, "variants fixed", variants.fixed, shown)
    if not comparison.rivals:
        yield from _listed("rules on those units", [*map(_rule, comparison.rules)], shown)
        yield from _units(comparison, "drifted", comparison.drifted, shown)
    elif not is_short:
        title = "judged differently, but on the same side"
        yield from _units(comparison, title, comparison.drifted, shown)
    yield from _listed("by facet, most units first", _moved_facets(comparison), shown)
    set_up = [
        Fact(each.what, f"{each.base or 'none'} -> {each.head or 'none'}")
        for each in comparison.differences
        if not (is_short and each.what.startswith("scanner "))
    ]
    yield from _listed("set-up", set_up, len(set_up))
    unpaired = [
        Fact(unit, cause)
        for name, cause in _UNPAIRED.items()
        for unit in getattr(comparison.unpaired, name)
    ]
    yield from _listed("not paired", unpaired, shown)


def _conclusion(comparison: Comparison) -> Iterator[Block]:
    base, head, conclusion = comparison.base, comparison.head, comparison.conclusion
    headline = f"Comparison: {conclusion}: {_named(head)} against {_named(base)}"
    yield Paragraph(headline, _TONES[conclusion])
    rates = {"recall": comparison.recall, "FPR": comparison.fpr}
    tested = any(rate.p_value is not None for rate in rates.values())
    rows = [
        [name, figure(rate.base), figure(rate.head), *_change(rate)]
        + [f"{rate.fixed:,}", f"{rate.regressed:,}"]
        + [figure(rate.p_value)] * tested
        for name, rate in rates.items()
        if rate.units
    ]
    flips = ("only head", "only base") if comparison.rivals else ("fixed", "regressed")
    header = ["", "base", "head", "change", "95% interval", *flips] + ["p"] * tested
    if rows:
        yield ReportTable("", header, rows)


def _named(side: Side) -> str:
    return f"{side.name or side.run} ({side.scanner})"


def _change(rate: RateChange) -> tuple[str, str]:
    """The change, and its interval."""
    delta = UNDEFINED if rate.delta is None else f"{rate.delta:+.3f}"
    return delta, UNDEFINED if rate.low is None else f"{rate.low:+.3f} to {rate.high:+.3f}"


def _effort(assessment: Assessment) -> Iterator[Fact]:
    """What a scan takes on each side, over the units that both runs have."""
    assert assessment.baseline is not None
    runs: tuple[Run, Run] = assessment.baseline, assessment.run
    shared = set.intersection(*({row.unit.id for row in run.rows} for run in runs))
    sides = [per_scan([row for row in run.rows if row.unit.id in shared]) for run in runs]
    if any(side.seconds is not None for side in sides):
        times = ("unknown" if it.seconds is None else duration(it.seconds) for it in sides)
        yield Fact("Time", f"{' -> '.join(times)} for the median scan")
    if any(side.cost for side in sides):
        costs = ("unknown" if it.cost is None else dollars(1000 * it.cost) for it in sides)
        yield Fact("Cost", f"{' -> '.join(costs)} for 1,000 fresh scans")


def qualifiers(comparison: Comparison) -> Iterator[Fact]:
    """What the conclusion rests on, and what the reader should know before believing it."""
    yield from _pairing(comparison)
    yield from _noise(comparison)
    yield from _unscored(comparison)
    yield from _own_rates(comparison)
    yield from (Fact("Holdout", _carry_over(each)) for each in comparison.carry_over)
    if variants := comparison.variants:
        counts = f"{len(variants.fixed):,} fixed and {len(variants.regressed):,} regressed"
        text = f"{capital(variants.conclusion)}: of {variants.compared:,} compared, {counts}."
        yield Fact("Variants", " ".join([text, *map(_carry_over, variants.carry_over)]))
    if names := comparison.variants_left_out:
        yield Fact("Not compared", f"The base's variants {first_few(names)}.", "warn")
    if comparison.drift:
        kinds = [
            f"{counted(each.units, f'{each.label} unit')} from {each.base} to {each.head}"
            for each in comparison.drift
        ]
        doubt = ", and some may be noise" if comparison.noisy else ""
        text = f"{first_few(kinds)}. The rates do not count these{doubt}."
        yield Fact("Below the line", text, "warn")
    if (more := comparison.more_scans) and comparison.rivals:
        yield Fact("To settle it", f"Roughly {more // 2:,} more units.")
    elif more:
        yield Fact("To settle it", f"Roughly {more:,} more scans, half in each run.")


def _pairing(comparison: Comparison) -> Iterator[Fact]:
    if comparison.compared:
        shares = " and ".join(
            f"{each.compared:,} of {each.expected:,} {'positive' if each.positive else 'negative'}"
            for each in comparison.paired_by_class
        )
        yield Fact("Paired", f"{shares} baseline units.")
    else:
        units = counted(comparison.paired, "paired unit")
        yield Fact("Paired", f"Nothing could be compared on {units}.", "warn")
    for name, cause in _UNPAIRED.items():
        if ids := getattr(comparison.unpaired, name):
            text = f"{counted(len(ids), 'unit')} {cause}: {first_few(ids, 1)}"
            yield Fact("Not paired", text, "warn")
    if comparison.paired_by_id:
        units = counted(comparison.paired_by_id, "unit")
        yield Fact("No digest", f"{units} paired by id alone.")
    if comparison.repeats_compared:
        scans = counted(comparison.repeats_compared, "scan")
        yield Fact("Repeats", f"The runs differ in repeats, so {scans} of each unit is compared.")
    if comparison.retries_differ:
        yield Fact(
            "Retry",
            "A retry holds only units that went wrong before. It cannot show what else broke, and "
            "luck alone improves a noisy scanner on them. Scan all the units to judge a change.",
            "warn",
        )
    for who, side in (("base", comparison.base), ("head", comparison.head)):
        if side.unfinished:
            text = f"The {who} has not finished. Continue it with --skillbench-resume={side.run}."
            yield Fact("Unfinished", text, "warn")


def _noise(comparison: Comparison) -> Iterator[Fact]:
    if comparison.compared:
        yield Fact("Test", _test(comparison))
    words = _words(comparison)
    for name, rate in (("Recall", comparison.recall), ("False alarms", comparison.fpr)):
        if 0 < rate.families_fixed + rate.families_regressed < rate.fixed + rate.regressed:
            counts = f"{rate.families_fixed:,} {words.gained}, {rate.families_regressed:,}"
            text = f"{name}, with each family counted once: {counts} {words.lost}."
            yield Fact("Families", text)
        if rate.replayed_net and comparison.noisy:
            yield Fact("Replay", _certain_part(name, rate))
    if comparison.shared and not (comparison.deterministic or comparison.rivals):
        yield Fact(
            "Reuse",
            f"The runs share {counted(comparison.shared, 'scan')} through reuse, which is no "
            "evidence about noise. Scan again with --skillbench-fresh to measure it.",
        )
    if suspects := comparison.suspects:
        units = ", ".join(f"{it.id} ({' '.join(_rules(it))})" for it in suspects)
        text = f"These regressed as a rule newly fired or vanished, which may be noise: {units}."
        yield Fact("Rules changed", text, "warn")
    if comparison.confirmed:
        units = first_few(comparison.confirmed)
        text = f"gave the same flip and the same change of rules on {units}, so that is no noise."
        yield Fact("Rescans", text)
    if comparison.did_not_repeat and comparison.deterministic:
        units = first_few(comparison.did_not_repeat)
        text = f"The regression of {units} did not repeat on a rescan. {_IF_NOISY}"
        yield Fact("Unsteady", text, "warn")
    if comparison.repeats_disagree:
        text = f"Repeats disagree, so the scanner is treated as noisy. {_IF_NOISY}"
        yield Fact("Unsteady", text, "warn")
    if comparison.unsteady_on_replay:
        yield Fact(
            "Unsteady",
            "The same build gave different verdicts on the same answers from the model, so "
            "replayed scans are treated as noisy too.",
            "warn",
        )


def _test(comparison: Comparison) -> str:
    if comparison.rivals:
        return (
            "An exact test by family says whether the gap carries to other skills. Rivals have no "
            "implicit gate."
        )
    if comparison.deterministic:
        return "Both runs are deterministic, so every flip is real."
    if not comparison.replayed:
        return "Scans may be noisy, so a change must pass an exact test."
    said = f"{counted(comparison.replayed, 'scan')} replayed the base's own answers"
    rest = f" A change in the other {comparison.noisy:,} must pass an exact test."
    return f"{said}, so every flip there is real.{rest * bool(comparison.noisy)}"


def _unscored(comparison: Comparison) -> Iterator[Fact]:
    base, head = comparison.base, comparison.head
    if comparison.unrecorded:
        yield Fact(
            "Left out",
            f"for want of a live call: {counted(comparison.unrecorded, 'unit')}. What the "
            "scanner asks about them has changed, or their recordings are not here.",
            "warn",
        )
    if base.unscored or head.unscored > comparison.unrecorded:
        rule = "The head does not fail significantly more, so these are left out"
        if comparison.failures_count:
            rule = "The head's count as wrong, and the base's earn no credit"
        counts = f"{base.unscored:,} in the base, {head.unscored:,} in the head"
        yield Fact("Unscored", f"{counts}. {rule}.")


def _certain_part(name: str, rate: JudgedChange) -> str:
    said = f"{name}: {abs(rate.replayed_net):,} "
    said += f"{'more' if rate.replayed_net > 0 else 'fewer'} right on replayed answers"
    if rate.replayed_net > 0 and not rate.improved:
        return f"{said}, but the other scans may have lost as much."
    if rate.replayed_net < 0 and rate.real and not rate.improved and rate.fixed >= rate.regressed:
        return f"{said}. The gains elsewhere may be luck, so they do not make up for it."
    return f"{said}."


def _own_rates(comparison: Comparison) -> Iterator[Fact]:
    """Says why a rate here differs from that in the run's own report."""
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
    text = f"In its own report, {' and '.join(differing)}. The rates here {why}."
    yield Fact("Own rates", text)


def _carry_over(found: CarryOver) -> str:
    dev, held = found.dev, found.holdout
    gain = "The gain in recall" if found.metric == "recall" else "The fall in false alarms"
    if not held.compared:
        return f"{gain} is unproven: no held-out unit of that class was compared. Scan them too."
    counts = f"{held.fixed:,} of {held.wrong:,} held out"
    if dev.wrong:
        counts = f"{dev.fixed:,} of {dev.wrong:,} in sight and {counts}"
    counts = f"Of the families that the base got wrong, it fixes {counts}"
    if held.regressed:
        counts += f", and it breaks {counted(held.regressed, 'held-out one')}"
    chance = p_value(found.p_value)
    return {
        "yes": f"{gain} carries over to the holdout. {counts}.",
        "partly": f"{gain} carries over to the holdout in part. {counts} ({chance}).",
        "no": f"{gain} does not carry over to the holdout. {counts} ({chance}).",
        "unproven": f"{gain} is unproven on the holdout. {counts}.",
        "nothing_to_fix": f"{gain} cannot be checked: the holdout had nothing to fix.",
    }[found.answer]


def _rivalry(comparison: Comparison) -> Iterator[Fact]:
    """What two scanners catch apart, and would do together."""
    if not (rivals := comparison.rivals):
        return
    if rivals.either_flags.recall:
        counts = (
            f"both {rivals.both:,}",
            f"only {comparison.base.scanner} {rivals.only_base:,}",
            f"only {comparison.head.scanner} {rivals.only_head:,}",
            f"neither {rivals.neither:,}",
        )
        yield Fact("Caught by", counts)
    for name, both in (
        ("If either flags", rivals.either_flags),
        ("If both must", rivals.both_flag),
    ):
        rates = (("recall", both.recall), ("FPR", both.fpr))
        yield Fact(name, [f"{metric} {with_interval(rate)}" for metric, rate in rates if rate])


def _listed(title: str, items: Sequence[Fact], shown: int) -> Sequence[Block]:
    count = f"{len(items):,}" if len(items) <= shown else f"{shown:,} of {len(items):,}"
    return facts(*items[:shown], title=f"{capital(title)} ({count})", folded=True)


def _units(
    comparison: Comparison, title: str, changes: Sequence[Change], shown: int
) -> Sequence[Block]:
    """Rivals' rules are left out: all of one's would vanish, and all of the other's appear."""
    units = [
        Fact(it.id, [f"{it.base} -> {it.head}", *(() if comparison.rivals else _rules(it))])
        for it in changes
    ]
    return _listed(title, units, shown)


def _rules(change: Change) -> list[str]:
    """Those that appeared, after a plus, and those that vanished, after a minus."""
    rules = [*(f"+{rule}" for rule in change.appeared), *(f"-{rule}" for rule in change.vanished)]
    return abridged(rules, _RULES_SHOWN)


def _rule(rule: RuleChange) -> Fact:
    counts = (
        ("appeared", rule.appeared_on_fixed, "fixed"),
        ("appeared", rule.appeared_on_regressed, "regressed"),
        ("vanished", rule.vanished_on_fixed, "fixed"),
        ("vanished", rule.vanished_on_regressed, "regressed"),
    )
    return Fact(
        rule.rule, [f"{verb} on {count:,} {units}" for verb, count, units in counts if count]
    )


def _moved_facets(comparison: Comparison) -> list[Fact]:
    """These only describe: the conclusion rests on the two overall rates."""
    moved = [
        (f"{each.facet}={each.value}", name, rate)
        for each in comparison.facets
        for name, rate in (("recall", each.recall), ("FPR", each.fpr))
        if rate.fixed or rate.regressed
    ]
    moved.sort(key=lambda each: -abs(each[2].fixed - each[2].regressed))
    return [
        Fact(
            facet,
            [
                f"{name} {figure(rate.base)} -> {figure(rate.head)}",
                "{} ({})".format(*_change(rate)),
            ],
        )
        for facet, name, rate in moved
    ]
