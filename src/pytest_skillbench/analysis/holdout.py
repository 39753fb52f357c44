"""A run's held-out units beside the rest, and whether they do worse than chance would explain."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_skillbench.analysis.context import GRADE_FLOORS, Grade, margin
from pytest_skillbench.analysis.metrics import Marks, Tally, family_of, tally
from pytest_skillbench.model.run import PlannedUnit, Run
from pytest_skillbench.model.unit import DEV, HOLDOUT, PART_FACET

ALPHA = 0.05
"""How often luck alone may be called out. The two rates share it."""


@dataclass(frozen=True, slots=True)
class Gap:
    """A rate that is worse on the held-out families than luck explains."""

    metric: str
    p_value: float


@dataclass(frozen=True, slots=True)
class Holdout:
    dev: Tally
    held_out: Tally
    gaps: tuple[Gap, ...]


def part_of(unit: PlannedUnit) -> str | None:
    part = unit.facets.get(PART_FACET)
    return part[0] if part in ((DEV,), (HOLDOUT,)) else None


def holdout_of(run: Run, marked: Sequence[Marks]) -> Holdout | None:
    """None if the corpus has no holdout."""
    parts: dict[str | None, list[Marks]] = defaultdict(list)
    for row, marks in zip(run.rows, marked, strict=True):
        parts[part_of(row.unit)].append(marks)
    if not (parts[HOLDOUT] or (parts[DEV] and run.info.corpus.holdout)):
        return None
    dev, held_out = (tally(parts[part]) for part in (DEV, HOLDOUT))
    gaps = (Gap(name, _gap(run, positive)) for name, positive in (("recall", True), ("fpr", False)))
    return Holdout(dev, held_out, tuple(gap for gap in gaps if gap.p_value <= ALPHA / 2))


def _gap(run: Run, positive: bool) -> float:
    """Each family counts once, as right if most of its scored scans are."""
    balance: Counter[tuple[str | None, str]] = Counter()
    for row in run.rows:
        unit = row.unit
        if run.info.policy.is_positive(unit.label) is positive and (cell := run.cell(row)):
            balance[part_of(unit), family_of(unit)] += -1 if cell.wrong else 1
    families = Counter(part for part, _ in balance)
    right = Counter(part for (part, _), lead in balance.items() if lead > 0)
    return chance_of_so_few(right[HOLDOUT], families[HOLDOUT], right[DEV], families[DEV])


def chance_of_so_few(held_hits: int, held: int, dev_hits: int, dev: int) -> float:
    """Fisher's exact test, one-sided: how often so few of all the hits would be held-out ones.

    A hash deals the families into parts, so this is exact at any size for a scanner whose author
    could not tell the parts apart.
    """
    hits, misses = held_hits + dev_hits, held + dev - held_hits - dev_hits
    deals = _log_choose(held + dev, held)
    chances = (
        math.exp(_log_choose(hits, count) + _log_choose(misses, held - count) - deals)
        for count in range(max(held - misses, 0), held_hits + 1)
    )
    return min(math.fsum(chances), 1.0)


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def borne_out(grade: Grade | None, holdout: Holdout | None) -> Grade | None:
    """The lower of the run's grade and the held-out units' own. None if they cannot have one.

    It waits for no test: a small holdout proves little, and must not let an A through for that.
    """
    if grade is None or holdout is None:
        return grade
    if not (holdout.held_out.positives and holdout.held_out.negatives):
        return None
    lead = min(grade.margin, margin(holdout.held_out))
    return Grade(next(letter for letter, floor in GRADE_FLOORS.items() if lead >= floor), lead)
