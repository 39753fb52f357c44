"""A run taken apart: by facet, by kind of risk, and by what its wrong verdicts have in common."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import Literal

from pytest_skillbench.analysis.metrics import Marks, Tally, family_of, tally
from pytest_skillbench.model.policy import Cell
from pytest_skillbench.model.run import Row, Run, is_opaque
from pytest_skillbench.model.scan import Scored
from pytest_skillbench.model.unit import PART_FACET, Label

# Any column of a label table becomes a facet. One past these limits is free text, not a
# category: it would swamp a report, and it may quote the samples.
_MAX_VALUES = 200
_MAX_VALUE_LENGTH = 80
_DEFAULT_MAIN_FACETS = 2

Breakdown = dict[str, dict[str, Tally]]

RISK_FACET = "risk"
RISK_METRICS = ("precision", "recall", "f1")

Kind = Literal["facets", "family", "rule", "no_rule", "suspicious"]

_ROUTINE_SHARE = 0.75
_ROUTINE_UNITS = 10


def is_category(values: Collection[str]) -> bool:
    return 0 < len(values) <= _MAX_VALUES and max(map(len, values)) <= _MAX_VALUE_LENGTH


def break_down(run: Run, marked: Sequence[Marks]) -> Breakdown:
    """Tallies the run by each facet value that is in sight, with the main facets first."""
    grouped: dict[str, dict[str, list[Marks]]] = defaultdict(lambda: defaultdict(list))
    for row, marks in zip(run.rows, marked, strict=True):
        for facet, values in row.unit.facets.items():
            by_value = grouped[facet]
            for value in values:
                by_value[value].append(marks)
    order = dict.fromkeys([*run.info.corpus.main_facets, *sorted(grouped)])
    return {
        facet: {value: tally(grouped[facet][value]) for value in named}
        for facet in order
        if is_category(named := sorted(filterfalse(is_opaque, grouped[facet])))
    }


def main_facets(run: Run, breakdown: Breakdown) -> list[str]:
    """The facets that the corpus names, or else the broadest that tell positive units apart."""
    values = {
        facet: sum(part.positives > 0 for part in parts.values())
        for facet, parts in breakdown.items()
    }
    if named := run.info.corpus.main_facets:
        return [facet for facet in named if values.get(facet)]
    if run.info.corpus.holdout:  # its parts have lines of their own
        values.pop(PART_FACET, None)
    telling = [facet for facet, count in values.items() if count > 1]
    return sorted(telling, key=values.__getitem__)[:_DEFAULT_MAIN_FACETS]


def value_names(run: Run, facet: str) -> dict[str, str]:
    """Names for a facet's codes, where a second facet gives them, as ``behavior_name`` does."""
    named = f"{facet}_name"
    pairs = {(row.unit.facets.get(facet, ()), row.unit.facets.get(named, ())) for row in run.rows}
    return {codes[0]: names[0] for codes, names in sorted(pairs) if len(codes) == len(names) == 1}


def weakest_first(parts: dict[str, Tally]) -> list[tuple[str, Tally]]:
    """Sorts a facet's values by recall over scored units. Those without one come last."""

    def rank(item: tuple[str, Tally]) -> tuple[float, int]:
        scored = item[1].tp + item[1].fn
        return item[1].tp / scored if scored else 2.0, -item[1].positives

    return sorted(parts.items(), key=rank)


def risk_tallies(run: Run) -> dict[str, Tally]:
    """Tallies each of the corpus's risk labels, with the units that carry it as the positives."""
    results = (row.result for row in run.rows)
    if not any(isinstance(result, Scored) and result.risks is not None for result in results):
        return {}
    carried = [
        {it.casefold(): it for it in row.unit.facets.get(RISK_FACET, ())} for row in run.rows
    ]
    spellings = {risk: spelling for own in carried for risk, spelling in own.items()}

    def marked(risk: str) -> Iterator[Marks]:
        for row, own in zip(run.rows, carried, strict=True):
            if not isinstance(row.result, Scored):
                field = "unscored_positives" if risk in own else "unscored_negatives"
            elif risk in map(str.casefold, row.result.risks or ()):
                field = "tp" if risk in own else "fp"
            else:
                field = "fn" if risk in own else "tn"
            yield Marks(family_of(row.unit), (field,))

    return {spellings[risk]: tally(marked(risk)) for risk in sorted(spellings)}


@dataclass(frozen=True, slots=True)
class Pattern:
    """A trait that wrong verdicts have in common."""

    kind: Kind
    name: str
    """The facet values, the family or the rule. For ``no_rule``, the routine rules set aside."""
    counts: dict[Cell, int]
    """How many scans in each cell show it."""


def patterns(run: Run, facets: Sequence[str]) -> dict[Cell, list[Pattern]]:
    """The traits that misses share, and those that false alarms share, commonest first.

    A trait is listed only if it is commoner there than among right verdicts on the same class.
    """
    routine = _routine_rules(run) if any(row.rules for row in run.rows) else None
    sizes: Counter[Cell] = Counter()
    counts: dict[Cell, Counter[tuple[Kind, str]]] = {cell: Counter() for cell in Cell}
    for row in run.rows:
        if cell := run.cell(row):
            sizes[cell] += 1
            counts[cell].update(_traits(row, facets, routine))

    def among(wrong: Cell, right: Cell) -> list[Pattern]:
        return [
            Pattern(*trait, {cell: counts[cell][trait] for cell in Cell})
            for trait, count in sorted(counts[wrong].items(), key=lambda item: (-item[1], item[0]))
            if not sizes[right] or count / sizes[wrong] > counts[right][trait] / sizes[right]
        ]

    return {Cell.FN: among(Cell.FN, Cell.TP), Cell.FP: among(Cell.FP, Cell.TN)}


def _routine_rules(run: Run) -> set[str]:
    """The rules that fire on nearly every cleared unit, and so explain nothing."""
    cleared = [row.rules for row in run.rows if run.cell(row) is Cell.TN]
    fired = Counter(rule for rules in cleared for rule in rules)
    least = max(_ROUTINE_SHARE * len(cleared), _ROUTINE_UNITS)
    return {rule for rule, count in fired.items() if count >= least}


def _traits(
    row: Row, facets: Sequence[str], routine: set[str] | None
) -> Iterator[tuple[Kind, str]]:
    """Yields a row's traits. ``routine`` is None for a scanner that names no rules."""
    unit = row.unit
    if values := [
        f"{name}={'+'.join(unit.facets[name])}" for name in facets if name in unit.facets
    ]:
        yield "facets", ", ".join(values)
    if unit.family:
        yield "family", unit.family
    if isinstance(row.result, Scored) and row.result.verdict is Label.SUSPICIOUS:
        yield "suspicious", ""
    if routine is not None:
        telling = [rule for rule in row.rules if rule not in routine]
        if not telling:
            yield "no_rule", ", ".join(sorted(routine))
        for rule in telling:
            yield "rule", rule
