"""The blocks that give a run's figures on its unlabelled units."""

from collections.abc import Iterator
from itertools import filterfalse

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.metrics import FLAG_RATE, Tally
from pytest_skillbench.analysis.unlabelled import FlagChange
from pytest_skillbench.model.run import is_opaque
from pytest_skillbench.model.text import abridged, counted
from pytest_skillbench.reports.document import Block, Fact, ReportTable, Tile, facts
from pytest_skillbench.reports.wording import figure, interval

RULES_IN_BRIEF, RULES_IN_FULL = 3, 30
_UNITS_NAMED = 3


def flag_rates(assessment: Assessment, rules: int = RULES_IN_FULL) -> Iterator[Block]:
    """The flag rate, that of the loudest ``rules``, and the change since the baseline."""
    if not (found := assessment.unlabelled):
        return
    parts = {"all": found.whole} | {f"rule {it}": part for it, part in found.by_rule.items()}
    rows = [[name, *_figures(part)] for name, part in parts.items()][: 1 + rules]
    header = ["unlabelled", "flagged", "flag rate", "95% interval", "worst case"]
    width = len(header) - (not found.whole.unscored)
    more = len(parts) - len(rows)
    note = f"skillbench query rules has {counted(more, 'more rule')}." if more else ""
    yield ReportTable("", header[:width], [row[:width] for row in rows], note=note)
    yield from flag_rate_change(assessment)


def flag_rate_change(assessment: Assessment) -> Iterator[Block]:
    if assessment.unlabelled and (change := assessment.unlabelled.change):
        worst = ", with unscored units as flagged" * bool(change.moved_to(None))
        text = (
            f"{figure(change.base)} in the baseline, now {figure(change.head)}, on the "
            f"{counted(change.units, 'unlabelled unit')} that both have{worst}"
        )
        yield from facts(
            Fact("Flag rate", text),
            Fact("Newly flagged", _named(change, raised=True)),
            Fact("Now cleared", _named(change, raised=False)),
        )


def flag_rate_tile(assessment: Assessment) -> Iterator[Tile]:
    if (found := assessment.unlabelled) and (rate := found.whole.rate(FLAG_RATE)).value is not None:
        notes = [
            f"95%: {interval(rate, digits=2)}",
            f"of {counted(found.units, 'unlabelled unit')}",
        ]
        worst = [f"worst case: {figure(rate.worst)}"] * bool(found.whole.unscored)
        yield Tile("Flag rate", figure(rate.value), notes + worst)


def _figures(part: Tally) -> list[str]:
    rate, flagged = part.rate(FLAG_RATE), f"{part.fp:,}/{part.fp + part.tn:,}"
    return [flagged, figure(rate.value), interval(rate), figure(rate.worst)]


def _named(change: FlagChange, *, raised: bool) -> list[str]:
    ids = change.moved_to(raised)
    in_sight = [*filterfalse(is_opaque, ids)]
    held_out = len(ids) - len(in_sight)
    return [*abridged(in_sight, _UNITS_NAMED), *[f"{held_out:,} held out"] * bool(held_out)]
