"""Groups near-copies into families, and measures recall with each family counted once."""

from collections import Counter
from collections.abc import Callable, Sequence

from pytest_skillbench.analysis.metrics import Interval, RateEstimate, wilson
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.policy import Cell
from pytest_skillbench.model.run import Row, Run

RESAMPLES = 2000


class Family(Record):
    id: str
    example: str
    """The id of its first positive unit."""
    units: int
    recall: float | None
    """None if none of its units was scored."""


class FamilyRecall(Record):
    """Over scored positive units. Both intervals resample whole families."""

    units: int
    families: int
    """A unit that stands alone counts as one."""
    by_unit: RateEstimate
    by_family: RateEstimate
    """The mean of the families' own recalls."""
    groups: tuple[Family, ...]
    """Every family of two or more positive units, largest first."""


def group(digests: Sequence[str], text_of: Callable[[str], bytes]) -> dict[str, str]:
    """For each digest with a near-copy, its family's lowest. A text may be asked for again."""
    from pytest_skillbench.analysis.near_copies import first_copies  # it needs numpy and rensa

    distinct = sorted(set(digests))
    firsts = first_copies(len(distinct), lambda index: text_of(distinct[index]))
    sizes = Counter(firsts)
    return {
        digest: distinct[first]
        for digest, first in zip(distinct, firsts, strict=True)
        if sizes[first] > 1
    }


def family_recall(run: Run) -> FamilyRecall | None:
    """None unless some positive units share a family, and some positive unit was scored."""
    members: dict[tuple[str | None, str], list[str]] = {}
    caught: Counter[tuple[str | None, str]] = Counter()
    scored: Counter[tuple[str | None, str]] = Counter()
    scored_units = set()
    for row in run.rows:
        unit = row.unit
        if not run.info.policy.is_positive(unit.label):
            continue
        key = (unit.family, "" if unit.family else unit.id)
        if row.repeat == 1:
            members.setdefault(key, []).append(unit.id)
        if (cell := run.cell(row)) is not None:
            scored_units.add(unit.id)
            scored[key] += 1
            caught[key] += cell is Cell.TP
    groups = [
        Family(
            id=key[0],
            example=ids[0],
            units=len(ids),
            recall=caught[key] / scored[key] if scored[key] else None,
        )
        for key, ids in members.items()
        if key[0] and len(ids) > 1
    ]
    if not groups or not scored:
        return None
    by_unit, by_family = _resampled(Counter((caught[key], scored[key]) for key in scored))
    return FamilyRecall(
        units=len(scored_units),
        families=len(scored),
        by_unit=by_unit,
        by_family=by_family,
        groups=tuple(sorted(groups, key=lambda family: (-family.units, family.id))),
    )


def family_intervals(run: Run) -> dict[str, RateEstimate]:
    """Recall and the false-positive rate, with intervals that resample whole families.

    A rate is left out if no two of its scored units share a family.
    """
    members: dict[tuple[str, str], list[Row]] = {}
    for row in run.rows:
        if cell := run.cell(row):
            metric = "recall" if cell in (Cell.TP, Cell.FN) else "fpr"
            members.setdefault((metric, row.unit.family or f"\0{row.unit.id}"), []).append(row)
    intervals = {}
    for metric, flagged in (("recall", Cell.TP), ("fpr", Cell.FP)):
        families = [rows for (of, _), rows in members.items() if of == metric]
        if any(rows[0].unit.id != rows[-1].unit.id for rows in families):
            counts = Counter(
                (sum(run.cell(row) is flagged for row in rows), len(rows)) for rows in families
            )
            intervals[metric], _ = _resampled(counts)
    return intervals


def _resampled(families: Counter[tuple[int, int]]) -> tuple[RateEstimate, RateEstimate]:
    """A percentile bootstrap, from how many families have each (caught, scored)."""
    import numpy as np

    kinds = sorted(families)
    caught, scored = np.array(kinds).T
    counts = np.array([families[kind] for kind in kinds])
    total = families.total()
    # Alike families are drawn together, so the cost does not grow with their number.
    drawn = np.random.default_rng(0).multinomial(total, counts / total, size=RESAMPLES)
    weights = np.vstack([counts, drawn])  # the first row is the corpus itself
    by_unit = (weights @ caught) / (weights @ scored)
    by_family = weights @ (caught / scored) / total

    def estimate(value: float, ends: Interval) -> RateEstimate:
        # Where all families agree, every resample does too, which is no proof of certainty.
        low, high = wilson(value * total, total) if ends[1] - ends[0] < 1e-12 else ends
        return RateEstimate(value, min(low, value), max(high, value))

    first, second = (
        estimate(float(each[0]), tuple(np.quantile(each[1:], (0.025, 0.975)).tolist()))
        for each in (by_unit, by_family)
    )
    return first, second
