"""Scans flipped units again, to tell what the scanner's code did from what chance did."""

from collections.abc import Callable, Iterator, Sequence

from pytest_skillbench.analysis.comparison import Comparison, Conclusion
from pytest_skillbench.analysis.comparison.changes import Change
from pytest_skillbench.model.run import Rescan, Row, Run, opaque_id
from pytest_skillbench.model.unit import Label

STEADY_UNITS = 5
"""How many of a deterministic scanner's regressions are scanned once more."""
NOISY_UNITS = 10
"""How many of a noisy scanner's regressions are scanned again, and as many of its fixes."""
NOISY_TRIES = 4

ScanAgain = Callable[[str, int], Row]
"""Takes a unit's id and the number of the try, from 1."""


def rescan(base: Run, head: Run, comparison: Comparison, scan: ScanAgain) -> tuple[Rescan, ...]:
    """Says of each unit that it scans again whether its flip came again."""
    if comparison.rivals:
        return ()
    if comparison.deterministic:
        repeated = dict(_check_steadiness(head, comparison, scan))
    elif base.info.scanner.fingerprint == head.info.scanner.fingerprint and (
        head.info.scanner.reusable
    ):
        return ()  # no rule was edited
    elif comparison.conclusion in (Conclusion.WORSE, Conclusion.MIXED) and (
        not head.info.scope.shard
    ):
        return ()
    else:
        repeated = _RuleFlips(base, head, comparison, scan).repeated()
    return tuple(
        Rescan(unit=opaque_id(unit_id), baseline_id=base.info.id, repeated=came_again)
        for unit_id, came_again in repeated.items()
    )


def _check_steadiness(
    head: Run, comparison: Comparison, scan: ScanAgain
) -> Iterator[tuple[str, bool]]:
    scored = [change for change in comparison.regressed if change.head in list(Label)]
    for change in scored[:STEADY_UNITS]:
        cell = head.cell(scan(change.id, 1))
        yield change.id, cell is None or cell.wrong


class _RuleFlips:
    """Finds a noisy scanner's flips that a change to its own rules explains.

    A new finding often changes that unit's prompt too, so its model's answer cannot be replayed.
    A rule that the code fires does so on every try. One that the model names comes and goes.
    """

    def __init__(self, base: Run, head: Run, comparison: Comparison, scan: ScanAgain) -> None:
        self._head, self._comparison, self._scan = head, comparison, scan
        before, after = ({rule for row in run.rows for rule in row.rules} for run in (base, head))
        self._in_one_run = before ^ after
        self._unsteady: set[str] = set()
        self._came_again: dict[Change, bool] = {}

    def repeated(self) -> dict[str, bool]:
        regressed, fixed = self._comparison.regressed, self._comparison.fixed
        self._try_all(regressed, was_fixed=False)
        if any(map(self._stands, self._came_again)):  # fixes may clear a rule, or outweigh it
            self._try_all(fixed, was_fixed=True)
        any_stands = any(self._stands(it) for it in regressed if it in self._came_again)
        return {it.id: any_stands and self._stands(it) for it in self._came_again}

    def _try_all(self, changes: Sequence[Change], *, was_fixed: bool) -> None:
        suspects = [change for change in changes if change.is_suspect]
        suspects.sort(key=lambda change: self._in_one_run.isdisjoint(change.rules))
        for change in suspects[:NOISY_UNITS]:
            self._came_again[change] = self._try(change, was_fixed=was_fixed)

    def _try(self, change: Change, *, was_fixed: bool) -> bool:
        """Whether most of the scans flip. With no second verdict, only a regression stands."""
        flips = []
        for number in range(1, NOISY_TRIES + 1):
            if not self._own_rules(change):
                return False
            row = self._scan(change.id, number)
            if cell := self._head.cell(row):
                flips.append(cell.wrong != was_fixed)
                self._unsteady.update(set(change.appeared).difference(row.rules))
                self._unsteady.update(set(change.vanished).intersection(row.rules))
        return 2 * sum(flips) >= len(flips) if flips else not was_fixed

    def _stands(self, change: Change) -> bool:
        return self._came_again[change] and bool(self._own_rules(change))

    def _own_rules(self, change: Change) -> set[str]:
        """Those of the unit's changed rules that nothing shows to be the model's."""
        rules = set(change.rules) - self._unsteady
        # If the model names rules, and answered anew nearly everywhere, some of its rules will
        # hold on every try by chance. Then only one that was added or removed is evidence.
        if self._unsteady and self._comparison.noisy > self._comparison.replayed:
            return rules & self._in_one_run
        return rules
