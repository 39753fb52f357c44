"""How much of the baseline a comparison really looked at: the figure behind the gate ``paired``."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from pytest_skillbench.analysis.breakdowns import is_category
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.run import PlannedUnit, Run


class PairedShare(Record):
    """Of the positive units, or of the negative ones."""

    positive: bool
    compared: int
    expected: int
    """The baseline's units that the user selected. Units that are new since then do not count."""

    @property
    def share(self) -> float:
        return self.compared / self.expected if self.expected else 0.0


def paired_shares(base: Run, head: Run, compared: Collection[str]) -> tuple[PairedShare, ...]:
    """One for each class that the comparison should have looked at."""
    is_positive, scope = head.info.policy.is_positive, head.info.scope
    old = {row.unit.id: row.unit for row in base.rows}
    new = {row.unit.id: row.unit for row in head.rows}
    is_unselected, is_undrawn = scope.was_unselected(), scope.was_undrawn()
    base_unselected, base_undrawn = base.info.scope.was_unselected(), base.info.scope.was_undrawn()
    shares = []
    for positive in (True, False):
        # The head's labels judge both runs, so they also say which class a unit is in.
        members = [
            unit
            for unit in old.values()
            if is_positive(new.get(unit.id, unit).label) is positive
            and (unit.id in new or _is_of_kinds(unit, scope.kinds))
        ]
        selected: list[PlannedUnit] = []
        unselected: list[PlannedUnit] = []
        gone: list[PlannedUnit] = []
        for unit in members:
            if unit.id in new or is_undrawn(unit.id):
                selected.append(unit)
            else:
                (unselected if is_unselected(unit.id) else gone).append(unit)
        ids = [unit.id for unit in new.values() if is_positive(unit.label) is positive]
        places = sum(unit_id in old or base_undrawn(unit_id) for unit_id in ids)
        expected = len(selected) + _likely_selected(gone, selected, unselected)
        if selected:
            # A sample should pair on all its places, so two samples that barely overlap fail.
            expected *= min(places / len(selected), 1)
        # A class that is not new, but that the baseline left out, has a share of zero.
        if round(expected) or places or any(map(base_unselected, ids)):
            looked_at = sum(unit.id in compared for unit in selected)
            shares.append(
                PairedShare(positive=positive, compared=looked_at, expected=round(expected))
            )
    return tuple(shares)


def _is_of_kinds(unit: PlannedUnit, kinds: Collection[str]) -> bool:
    return all(kind in kinds for kind in unit.facets.get("kind", ()))


def _likely_selected(
    gone: Sequence[PlannedUnit], selected: Sequence[PlannedUnit], unselected: Sequence[PlannedUnit]
) -> float:
    """pytest cannot say whether -k would have selected a unit that is gone from the corpus.

    So it counts as far as the remaining units most like it, in label and facets, were selected.
    """
    if not gone or not unselected:
        return len(gone)
    values: dict[str, set[str]] = defaultdict(set)
    for unit in (*selected, *unselected):
        for facet, each in unit.facets.items():
            values[facet].update(each)
    facets = sorted(
        (facet for facet in values if is_category(values[facet])),
        key=lambda facet: (len(values[facet]), facet),
    )

    def likenesses(unit: PlannedUnit) -> list[tuple[object, ...]]:
        """From the closest to the loosest, which every unit shares."""
        traits = (unit.label, *(unit.facets.get(facet) for facet in facets))
        return [traits[:length] for length in range(len(traits), -1, -1)]

    chosen = Counter(likeness for unit in selected for likeness in likenesses(unit))
    every = chosen + Counter(likeness for unit in unselected for likeness in likenesses(unit))
    nearest = (next(it for it in likenesses(unit) if it in every) for unit in gone)
    return sum(chosen[likeness] / every[likeness] for likeness in nearest)
