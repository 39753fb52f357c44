"""Measures recall with each family of near-copies counted once."""

from collections import defaultdict

from pytest_skillbench.analysis.metrics import RateEstimate, Tally, family_of, wilson
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.policy import Cell
from pytest_skillbench.model.run import Row, Run


class Family(Record):
    id: str
    example: str
    """The id of its first positive unit."""
    units: int
    recall: float | None
    """None if none of its units was scored."""


class FamilyRecall(Record):
    """Over scored positive units."""

    units: int
    families: int
    """A unit that stands alone counts as one."""
    by_unit: RateEstimate
    by_family: RateEstimate
    """The mean of the families' own recalls."""
    groups: tuple[Family, ...]
    """Every family of two or more positive units, largest first."""


def family_recall(run: Run, whole: Tally) -> FamilyRecall | None:
    """None unless some positive units share a family, and some positive unit was scored."""
    members: dict[str, list[Row]] = defaultdict(list)
    for row in run.rows:
        if run.info.policy.is_positive(row.unit.label):
            members[family_of(row.unit)].append(row)
    recalls = {}
    for name, rows in members.items():
        if cells := [cell for row in rows if (cell := run.cell(row))]:
            recalls[name] = cells.count(Cell.TP) / len(cells)
    groups = [
        Family(id=name, example=rows[0].unit.id, units=units, recall=recalls.get(name))
        for name, rows in members.items()
        if (units := len(rows) // run.info.experiment.repeats) > 1
    ]
    by_unit = whole.estimate("recall")
    if not groups or by_unit is None:
        return None
    caught = sum(recalls.values())
    return FamilyRecall(
        units=len({row.unit.id for rows in members.values() for row in rows if run.cell(row)}),
        families=len(recalls),
        by_unit=by_unit,
        by_family=RateEstimate(caught / len(recalls), *wilson(caught, len(recalls))),
        groups=tuple(sorted(groups, key=lambda family: (-family.units, family.id))),
    )
