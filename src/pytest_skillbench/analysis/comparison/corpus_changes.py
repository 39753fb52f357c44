"""What became of the baseline's units: how many were compared, and what could hide a loss."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from pytest_skillbench.analysis.breakdowns import is_category
from pytest_skillbench.analysis.comparison.pairing import Unpaired, standings
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.run import PlannedUnit, Run
from pytest_skillbench.model.scan import Outcome

_MAY_COMPARE = (Outcome.SCORED, Outcome.NOT_SCANNED)


class PairedShare(Record):
    """Of the positive units, or of the negative ones."""

    positive: bool
    compared: int
    expected: int
    """The baseline's units that the user selected. Units that are new since then do not count."""
    skipped: int = 0
    """Those that an early stop skipped. It tests their share itself, so they count as compared."""

    @property
    def share(self) -> float:
        return (self.compared + self.skipped) / self.expected if self.expected else 0.0


class Unaccepted(Record):
    """Units that pairing cannot judge and that could hide a loss. They fail a baseline's gates."""

    relabelled: tuple[str, ...]
    """Or excluded by a correction, or moved to another label's folder."""
    new: tuple[str, ...]
    """New, and wrong or unscored."""
    edited: tuple[str, ...]
    """Edited, and wrong or unscored, where the baseline did not have them wrong."""
    unknown_before: tuple[str, ...]
    """Wrong, where a deterministic baseline has no verdict."""
    gone: tuple[str, ...]
    """Selected, right in the baseline, and no longer in the corpus."""

    @property
    def besides_gone(self) -> bool:
        return bool(self.relabelled or self.new or self.edited or self.unknown_before)


class CorpusChanges:
    """Sorts the units of a baseline by where they are in a later run."""

    def __init__(self, base: Run, head: Run, unpaired: Unpaired) -> None:
        self._base, self._head, self._unpaired = base, head, unpaired
        self._old = {row.unit.id: row.unit for row in base.rows}
        self._now = {row.unit.id: row.unit for row in head.rows}
        scope = head.info.scope
        is_unselected, is_undrawn = scope.was_unselected(), scope.was_undrawn()
        self._selected: list[PlannedUnit] = []
        self._unselected: list[PlannedUnit] = []
        gone: list[PlannedUnit] = []
        for unit in self._old.values():
            if unit.id in self._now or is_undrawn(unit.id):
                self._selected.append(unit)
            elif all(kind in scope.kinds for kind in unit.facets.get("kind", ())):
                (self._unselected if is_unselected(unit.id) else gone).append(unit)
        self._gone = _chances_of_selection(gone, self._selected, self._unselected)

    def paired_shares(self, compared: Collection[str]) -> tuple[PairedShare, ...]:
        """One for each class that the comparison should have looked at."""
        is_positive, scope = self._head.info.policy.is_positive, self._base.info.scope
        was_unselected, was_undrawn = scope.was_unselected(), scope.was_undrawn()
        relabelled = set(self._unpaired.relabelled)  # they fail the gates by themselves
        skipped = set(self._unpaired.skipped).difference(
            row.unit.id for row in self._base.rows if row.result.outcome not in _MAY_COMPARE
        )
        shares = []
        for positive in (True, False):
            selected, now, gone = (
                [it for it in ids if it not in relabelled and is_positive(of[it].label) is positive]
                for ids, of in (
                    ([unit.id for unit in self._selected], self._old),
                    (self._now, self._now),
                    (self._gone, self._old),
                )
            )
            places = sum(unit_id in self._old or was_undrawn(unit_id) for unit_id in now)
            expected = len(selected) + sum(self._gone[unit_id] for unit_id in gone)
            if selected:
                # A sample should pair on all its places, so two samples that barely overlap fail.
                expected *= min(places / len(selected), 1)
            # A class that is not new, but that the baseline left out, has a share of zero.
            if round(expected) or places or any(map(was_unselected, now)):
                share = PairedShare(
                    positive=positive,
                    compared=sum(unit_id in compared for unit_id in selected),
                    expected=round(expected),
                    skipped=len(skipped.intersection(selected)),
                )
                shares.append(share)
        return tuple(shares)

    def unaccepted(self, *, deterministic: bool) -> Unaccepted:
        unpaired, old, now = self._unpaired, self._old, self._now
        was_right = standings(self._base, self._head.info.policy.positive)
        is_right = standings(self._head, self._head.info.policy.positive)
        was_left_out = self._base.info.scope.was_left_out()
        new = [unit_id for unit_id in unpaired.only_in_head if not was_left_out(unit_id)]
        # In label folders a unit's id holds its label, so only its content shows a move.
        vanished = {old[it].digest: it for it in self._gone if old[it].digest}
        came_from = {it: vanished[now[it].digest] for it in new if now[it].digest in vanished}
        moved = [was for it, was in came_from.items() if old[was].label is not now[it].label]
        relabelled = {*unpaired.relabelled, *moved, *self._relabelled_out_of_the_run()}
        explained = relabelled.union(came_from.values())
        unpairable = {*unpaired.changed, *unpaired.skipped, *unpaired.relabelled}

        def lost(ids: Sequence[str]) -> tuple[str, ...]:
            return tuple(
                it
                for it in ids
                if not is_right[it] and was_right.get(came_from.get(it, it)) is not False
            )

        return Unaccepted(
            relabelled=tuple(sorted(relabelled)),
            new=lost(new),
            edited=lost(unpaired.changed),
            unknown_before=tuple(
                it
                for it, right in is_right.items()
                if deterministic
                and right is False
                and was_right.get(it, True) is None
                and it not in unpairable
            ),
            gone=tuple(
                it
                for it, chance in self._gone.items()
                if chance and was_right[it] and it not in explained
            ),
        )

    def _relabelled_out_of_the_run(self) -> Iterator[str]:
        """A new label can take a unit out of the selection, as under ``-k malicious``."""
        info = self._head.info
        corrections = {it.id: it.label for it in info.corpus.corrections}
        had_label = info.scope.had_label()
        for unit in self._old.values():
            if unit.id not in self._now and (
                corrections.get(unit.id, unit.label) is not unit.label
                or (unit.id not in self._gone and had_label(unit.id, unit.label) is False)
            ):
                yield unit.id


def _chances_of_selection(
    gone: Sequence[PlannedUnit], selected: Sequence[PlannedUnit], unselected: Sequence[PlannedUnit]
) -> dict[str, float]:
    """pytest cannot say whether -k would have selected a unit that is gone from the corpus.

    So it counts as far as the remaining units most like it, in label and facets, were selected.
    """
    if not gone or not unselected:
        return {unit.id: 1 for unit in gone}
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
    nearest = {unit.id: next(it for it in likenesses(unit) if it in every) for unit in gone}
    return {unit_id: chosen[likeness] / every[likeness] for unit_id, likeness in nearest.items()}
