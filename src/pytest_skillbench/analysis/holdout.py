"""A run's held-out units: their opaque names, and whether they do worse than the rest.

The names are hashes of the real ones, so every run and baseline of a corpus agrees on them. They
are given before a run is assessed, so that nothing later can name a unit.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_skillbench.analysis.breakdowns import RISK_FACET
from pytest_skillbench.analysis.context import Grade, margin
from pytest_skillbench.analysis.gates import parse_gate
from pytest_skillbench.analysis.metrics import Marks, Tally, family_of, fisher_tail, tally
from pytest_skillbench.model.run import PlannedUnit, Row, Run, is_opaque, opaque_id
from pytest_skillbench.model.scan import Failed
from pytest_skillbench.model.unit import DEV, HOLDOUT, PART_FACET, VARIANT_FACET, is_held_out

ALPHA = 0.05
"""How often luck alone may be called out. The two rates share it."""
# Figures are worked out from these values, which are no unit's own.
_SHARED_FACETS = ("kind", PART_FACET, RISK_FACET, VARIANT_FACET)
_WITHHELD = "The unit is held out."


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
    """Tallies the run's two parts and tests the gap. None if the corpus has no holdout."""
    parts: dict[str | None, list[Marks]] = defaultdict(list)
    for row, marks in zip(run.rows, marked, strict=True):
        parts[part_of(row.unit)].append(marks)
    if not (parts[HOLDOUT] or (parts[DEV] and run.info.corpus.holdout)):
        return None
    dev, held_out = (tally(parts[part]) for part in (DEV, HOLDOUT))
    gaps = (Gap(name, _gap(run, positive)) for name, positive in (("recall", True), ("fpr", False)))
    return Holdout(dev, held_out, tuple(gap for gap in gaps if gap.p_value <= ALPHA / 2))


def _gap(run: Run, positive: bool) -> float:
    """The p-value of the held-out families doing worse. One is right if most of its scans are."""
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
    hits = held_hits + dev_hits
    return fisher_tail(dev_hits, dev, hits, held + dev - hits)


def grade_with_holdout(grade: Grade | None, holdout: Holdout | None) -> Grade | None:
    """The lower of the run's grade and the held-out units' own. None if they cannot have one.

    It waits for no test: a small holdout proves little, and must not let an A through for that.
    """
    if grade is None or holdout is None:
        return grade
    if not (holdout.held_out.positives and holdout.held_out.negatives):
        return None
    return Grade.of(min(grade.margin, margin(holdout.held_out)))


def hidden(run: Run, base: Run | None, *, names_holdout: bool = False) -> tuple[Run, Run | None]:
    """The run and its baseline, with opaque ids for held-out units and real ids for the others.

    The run says which units are held out, and the baseline says so for those that the run lacks.
    """
    runs = [run, base] if base else [run]
    if not any(held for each in runs for _, held in _held_out_flags(each)):
        return run, base
    keys = {name: opaque_id(name) for each in runs for name, _ in _held_out_flags(each)}
    parts = {keys[name]: held for each in reversed(runs) for name, held in _held_out_flags(each)}
    held_out = {name for name, key in keys.items() if parts[key] and not names_holdout}
    traits: set[str] = set()
    in_sight: set[str] = set()
    for row in (row for each in runs for row in each.all_rows):
        (traits if row.unit.id in held_out else in_sight).update(_traits(row.unit))
    gated = {value.casefold() for it in run.info.criteria.gates if (value := parse_gate(it).value)}
    in_sight |= {it for it in traits if it.casefold() in gated}
    names = _Renamer(in_sight | (keys.keys() - held_out), held_out)
    return names.run(run), base and names.run(base)


def with_real_ids(base: Run, ids: Iterable[str]) -> Run:
    """A scorecard's run, with these ids in place of their opaque ones."""
    return (
        _Renamer(ids, ()).run(base)
        if any(is_opaque(it) for it, _ in _held_out_flags(base))
        else base
    )


def _held_out_flags(run: Run) -> Iterator[tuple[str, bool]]:
    """Each id that the run holds, and whether its unit is held out."""
    yield from ((it.id, it.held_out) for it in run.info.corpus.corrections)
    yield from ((row.unit.id, is_held_out(row.unit.facets)) for row in run.all_rows)


def _traits(unit: PlannedUnit) -> Iterator[str]:
    """A unit's family and facet values, any of which may be a name, such as its author's."""
    yield from filter(None, [unit.family])
    for values in unit.facets.values():
        yield from values


class _Renamer:
    """Spells out the ``known`` names, and makes a held-out unit's other names opaque."""

    def __init__(self, known: Iterable[str], held_out: Collection[str]) -> None:
        self._real = {opaque_id(name): name for name in set(known) if not is_opaque(name)}
        self._held_out = held_out

    def run(self, run: Run) -> Run:
        info = run.info
        corrections = [
            it.model_copy(
                update={"id": name, "reason": _WITHHELD if is_opaque(name) else it.reason}
            )
            for it in info.corpus.corrections
            for name in [self._id(it.id)]
        ]
        corrections.sort(key=lambda it: it.id)
        return run.with_rows(map(self._row, run.all_rows)).with_info(
            corpus=info.corpus.model_copy(update={"corrections": tuple(corrections)}),
            xfailed=tuple(sorted((self._id(name), repeat) for name, repeat in info.ending.xfailed)),
        )

    def _id(self, name: str) -> str:
        return opaque_id(name) if name in self._held_out else self._real.get(name, name)

    def _row(self, row: Row) -> Row:
        unit, result = row.unit, row.result
        is_hidden = unit.id in self._held_out
        if not is_hidden and not is_opaque(unit.id):
            return row

        def trait(name: str) -> str:
            return self._real.get(key := opaque_id(name), key if is_hidden else name)

        facets = {
            facet: values if facet in _SHARED_FACETS else tuple(map(trait, values))
            for facet, values in unit.facets.items()
        }
        family = unit.family and trait(unit.family)
        if is_hidden and isinstance(result, Failed):
            result = result.model_copy(update={"message": _WITHHELD})
        original = unit.original and self._id(unit.original)
        unit = replace(unit, id=self._id(unit.id), facets=facets, family=family, original=original)
        return replace(row, unit=unit, result=result)
