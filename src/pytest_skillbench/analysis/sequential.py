"""Decides gates from a random part of the plan, by a test that stays valid however often it looks.

It is the prior-posterior ratio test for sampling without replacement (Waudby-Smith and Ramdas).
It asks what a gate would say if the whole plan were scanned.
"""

import bisect
import math
import random
from collections import defaultdict
from collections.abc import Sequence

from pytest_skillbench.analysis.gates import Gate
from pytest_skillbench.analysis.metrics import COVERAGE, RIGHT_REASON
from pytest_skillbench.model.policy import Cell, Policy
from pytest_skillbench.model.run import EarlyDecision, PlannedUnit
from pytest_skillbench.model.scan import Outcome, Result

ALPHA = 0.01
"""The chance that any gate of a run is decided wrongly."""

# The rates whose denominator is known before any scan, and the cells in their numerator.
_NUMERATORS = {
    "recall": {Cell.TP},
    "fpr": {Cell.FP},
    "accuracy": {Cell.TP, Cell.TN},
    COVERAGE: set(Cell),
}


class UrnTest:
    """Whether at least ``needed`` of ``size`` units are good, from draws in random order."""

    def __init__(self, size: int, needed: int, alpha: float) -> None:
        self.answer: bool | None = None
        self._size, self._needed = size, needed
        self._log_odds = -math.log(alpha)
        self._good = self._bad = 0

    def draw(self, good: bool) -> None:
        if self.answer is not None:
            return
        self._good += good
        self._bad += not good
        if self._good >= self._needed:
            self.answer = True
        elif self._bad > self._size - self._needed:
            self.answer = False
        else:
            # Likelihood falls away from the share seen, so ruling out the nearest count on the
            # far side of the gate rules out all the counts beyond it.
            drawn = self._good + self._bad
            ahead = self._good * self._size >= self._needed * drawn
            if self._log_odds_against(self._needed - ahead) >= self._log_odds:
                self.answer = ahead

    def _log_odds_against(self, count: int) -> float:
        """How much likelier the draws are if any count is as likely, than if ``count`` are good."""
        good, bad = self._good, self._bad
        if_any = math.lgamma(good + 1) + math.lgamma(bad + 1) - math.lgamma(good + bad + 2)
        if_count = (
            _log_arrangements(count, good)
            + _log_arrangements(self._size - count, bad)
            - _log_arrangements(self._size, good + bad)
        )
        return if_any - if_count


class EarlyStop:
    """Orders a plan at random, and says when its results so far decide every gate."""

    def __init__(
        self,
        gates: Sequence[Gate],
        units: Sequence[PlannedUnit],
        policy: Policy,
        seed: int,
        *,
        has_baseline: bool = False,
    ) -> None:
        """With ``has_baseline`` it never stops early, since a comparison needs every unit."""
        self._policy = policy
        parts = {gate: _parts(gate, units, policy) for gate in gates}
        self.undecidable = [gate.text for gate in parts if not _is_decidable(gate, parts[gate])]
        """The gates that keep the run going to the end of ``order``."""
        needed = {unit.id: unit for each in parts.values() for part in each for unit in part}
        if has_baseline or not all(parts.values()):
            needed = {unit.id: unit for unit in units}
        self.order = sorted(needed)
        """The ids of the units that the gates need."""
        random.Random(f"stop-early {seed}").shuffle(self.order)
        self._units = needed
        # A run that must go on anyway is judged on all its scans, which cannot be wrong.
        deciding = {} if has_baseline or self.undecidable else parts
        alpha = ALPHA / max(sum(map(len, deciding.values())), 1)
        self._trials = [_GateTrial(gate, each, alpha) for gate, each in deciding.items()]
        self._waiting: dict[str, Result] = {}
        self._judged = 0

    @property
    def decisions(self) -> tuple[EarlyDecision, ...]:
        return tuple(trial.decision for trial in self._trials if trial.decision)

    def add(self, unit_id: str, result: Result) -> bool:
        """Takes a unit's result, and returns True once every gate is decided.

        Quick scans finish first and may be the easy ones, so a result waits for all before it.
        """
        if result.outcome is not Outcome.NOT_SCANNED:  # that was cut short, and has not finished
            self._waiting[unit_id] = result
        while self._judged < len(self.order) and self.order[self._judged] in self._waiting:
            unit = self._units[self.order[self._judged]]
            cell = self._policy.cell(unit.label, self._waiting.pop(unit.id))
            for trial in self._trials:
                trial.add(unit.id, cell)
            self._judged += 1
        return bool(self._trials) and all(trial.decision for trial in self._trials)


class _GateTrial:
    """One gate's tests: one for each value of a ``*`` gate, and a single one for any other."""

    def __init__(self, gate: Gate, parts: list[list[PlannedUnit]], alpha: float) -> None:
        self.decision: EarlyDecision | None = None
        self._gate = gate
        self._open = len(parts)
        self._scans = 0
        self._tests: dict[str, list[UrnTest]] = defaultdict(list)
        for part in parts:
            test = UrnTest(len(part), _good_units_needed(gate, len(part)), alpha)
            for unit in part:
                self._tests[unit.id].append(test)

    def add(self, unit_id: str, cell: Cell | None) -> None:
        tests = [test for test in self._tests.get(unit_id, ()) if test.answer is None]
        if self.decision or not tests:
            return
        self._scans += 1
        known = cell is not None or self._gate.metric == COVERAGE
        for test in tests:
            test.draw(known and (cell in _NUMERATORS[self._gate.metric]) is self._gate.is_floor)
        self._open -= sum(test.answer is True for test in tests)
        if not self._open or any(test.answer is False for test in tests):
            passed = not self._open
            self.decision = EarlyDecision(gate=self._gate.text, passed=passed, scans=self._scans)


def _parts(gate: Gate, units: Sequence[PlannedUnit], policy: Policy) -> list[list[PlannedUnit]]:
    """The units in the denominator of each rate that the gate bounds."""
    only = {"recall": True, RIGHT_REASON: True, "fpr": False}.get(gate.metric)
    parts: dict[str, list[PlannedUnit]] = defaultdict(list)
    for unit in units:
        if only in (None, policy.is_positive(unit.label)):
            for name in gate.parts_of(unit):
                parts[name].append(unit)
    if gate.metric == "accuracy":  # undefined on one class alone
        return [p for p in parts.values() if len({policy.is_positive(u.label) for u in p}) == 2]
    return list(parts.values())


def _is_decidable(gate: Gate, parts: list[list[PlannedUnit]]) -> bool:
    # A rate that any figure passes still fails if nothing is scored, which only the end can show.
    can_fail = gate.metric == COVERAGE or not (gate.holds(0) and gate.holds(1))
    return bool(parts) and gate.metric in _NUMERATORS and gate.bound is None and can_fail


def _good_units_needed(gate: Gate, size: int) -> int:
    """The fewest good units that pass the gate, by its own comparison so that ties agree."""

    def holds(good: int) -> bool:
        return gate.holds((good if gate.is_floor else size - good) / size)

    return bisect.bisect_left(range(size + 1), True, key=holds)


def _log_arrangements(items: int, drawn: int) -> float:
    return math.lgamma(items + 1) - math.lgamma(items - drawn + 1)
