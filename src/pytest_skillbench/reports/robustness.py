"""The blocks that say what variants did to a run's verdicts and rules."""

from collections.abc import Iterator, Mapping

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.robustness import Robustness, VariantEffect
from pytest_skillbench.model.text import abridged, counted
from pytest_skillbench.reports.document import Block, Fact, Marked, Paragraph, ReportTable, facts
from pytest_skillbench.reports.wording import figure, with_interval

ROBUST_NAMES = {"robust_recall": "robust recall", "robust_fpr": "robust FPR"}

_RULES_IN_BRIEF = 3
_RULES_IN_GRID = 60
_FLIPS_LISTED = 100
_NOISE = (
    "This scanner is noisy, and its noise alone lowers the robust rates. A variant is called "
    "harmful, and a rule is named, only if an exact test tells the change from that noise."
)


def variants_in_brief(assessment: Assessment) -> Iterator[Block]:
    """The robust rates, and a line for each variant that changed something."""
    if not (found := assessment.robustness):
        return
    yield from _rates(found)
    changed = [name for name in _worst_first(found) if _changed_something(found.effects[name])]
    lines = [
        Fact(name, _changes(it, found.deterministic), "warn" if it.harmful else "")
        for name in changed
        for it in [found.effects[name]]
    ]
    rest = {name: it for name, it in found.effects.items() if name not in changed}
    yield from facts(
        *lines,
        Fact("no change", [f"{name} ({it.applied:,})" for name, it in rest.items() if it.applied]),
        Fact("did not apply", [name for name, it in rest.items() if not it.applied]),
    )
    if not found.deterministic:
        yield Paragraph(_NOISE)


def variants_in_full(assessment: Assessment) -> Iterator[Block]:
    """The robust rates, each variant's counts, the grid of variants by rules, and the flips."""
    if not (found := assessment.robustness):
        return
    yield from _rates(found)
    if not found.deterministic:
        yield Paragraph(_NOISE)
    yield _counts(found)
    yield from _grid(found)
    flipped = Fact("Made wrong", abridged(found.flipped, _FLIPS_LISTED))
    yield from facts(flipped, title="Variants to look at with skillbench show", folded=True)


def _rates(found: Robustness) -> Iterator[Block]:
    meanings = {
        "robust_recall": "flagged in every form",
        "robust_fpr": "flagged or unscored in any form",
    }
    yield from facts(
        *(
            Fact(ROBUST_NAMES[metric], f"{with_interval(rate)}: {meanings[metric]}")
            for metric, rate in found.rates.items()
            if rate.value is not None
        )
    )


def _worst_first(found: Robustness) -> list[str]:
    return sorted(found.effects, key=lambda name: -found.effects[name].harm)


def _changed_something(effect: VariantEffect) -> bool:
    return effect.changed_a_verdict or bool(effect.vanished or effect.appeared)


def _changes(effect: VariantEffect, deterministic: bool) -> str:
    counts = (
        (effect.catches_lost, "catch", "lost"),
        (effect.false_alarms_gained, "false alarm", "gained"),
        (effect.catches_gained, "catch", "gained"),
        (effect.false_alarms_lost, "false alarm", "lost"),
    )
    said = [f"{counted(count, noun)} {verb}" for count, noun, verb in counts if count]
    verdicts = ", ".join(said) or "no flip"
    if said and not deterministic:
        verdicts += " (more than noise)" if effect.harmful else " (not shown to be harmful)"
    if effect.unscored:
        verdicts += f", {effect.unscored:,} unscored"
    parts = [f"on {counted(effect.applied, 'unit')}: {verdicts}"]
    for verb, rules in (("vanished", effect.vanished), ("appeared", effect.appeared)):
        if rules:
            parts.append(f"{verb}: {', '.join(_commonest(rules))}")
    return "; ".join(parts)


def _commonest(rules: Mapping[str, int]) -> list[str]:
    return abridged([f"{rule} ({count:,})" for rule, count in rules.items()], _RULES_IN_BRIEF)


def _counts(found: Robustness) -> ReportTable:
    header = ["Variant", "Applied to", "Did not apply", "Catches lost", "False alarms gained"]
    header += ["Catches gained", "False alarms lost", "Unscored", "Robust recall", "Robust FPR"]
    rows = []
    for name in _worst_first(found):
        it = found.effects[name]
        counts = [it.applied, it.not_applied, it.catches_lost, it.false_alarms_gained]
        counts += [it.catches_gained, it.false_alarms_lost, it.unscored]
        first = Marked(f"{name} (harmful)", "bad", 0.5) if it.harmful else name
        rates = (figure(rate.value) for rate in it.rates.values())
        rows.append([first, *(f"{count:,}" for count in counts), *rates])
    note = "Counts are of units. Each rate is over the units that the variant applied to."
    return ReportTable("", header, rows, note=note)


def _grid(found: Robustness) -> Iterator[Block]:
    totals = found.vanished + found.appeared
    if not totals:
        return
    effects = {name: it for name, it in found.effects.items() if it.vanished or it.appeared}
    most = max(n for it in effects.values() for n in (*it.vanished.values(), *it.appeared.values()))

    def cell(effect: VariantEffect, rule: str) -> Marked | str:
        gone, new = effect.vanished.get(rule, 0), effect.appeared.get(rule, 0)
        text = " ".join([f"-{gone:,}"] * bool(gone) + [f"+{new:,}"] * bool(new))
        return text and Marked(text, "bad" if gone >= new else "warn", max(gone, new) / most)

    rows = [
        [rule, *(cell(it, rule) for it in effects.values())]
        for rule, _ in totals.most_common(_RULES_IN_GRID)
    ]
    note = (
        "On how many units a rule vanished (-) or appeared (+). "
        f"{counted(len(found.vanished), 'rule')} vanished somewhere, "
        f"and {len(found.appeared):,} appeared."
    )
    if len(totals) > len(rows):
        note += f" The scorecard has all {len(totals):,}."
    yield ReportTable("Rules that changed", ["Rule", *effects], rows, note=note, wide=True)
