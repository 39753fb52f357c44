"""Decides gates from a part of the plan, by a test that stays valid however often it looks.

Each gate becomes a claim about a sum over the units, and the test asks what that sum would be if
the whole plan were scanned. It is Waudby-Smith and Ramdas's test by betting, for sampling without
replacement.
"""

import bisect
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from pytest_skillbench.analysis.gate_figures import ENOUGH_PAIRED
from pytest_skillbench.analysis.gates import PAIRED, REGRESSIONS, Gate
from pytest_skillbench.analysis.judging import IMPLICIT_GATE
from pytest_skillbench.analysis.metrics import COVERAGE, RATES, RIGHT_REASON
from pytest_skillbench.analysis.paired_baseline import ANY, PairedBaseline, Standing
from pytest_skillbench.model.policy import Cell, Policy
from pytest_skillbench.model.run import EarlyDecision, PlannedUnit
from pytest_skillbench.model.scan import Outcome, Result
from pytest_skillbench.model.unit import Label

ALPHA = 0.01
"""The most that the chance can be of any gate of a run being decided wrongly."""
# Next to a gate's limit the test errs nearly as often as it may, so it gets only half.
_SPENT = ALPHA / 2

# Shares of the purse to stake. Bold ones win soonest if nothing flips, and timid ones in noise.
_STAKES = (0.99, 0.9, 0.7, 0.5, 0.3, 0.15, 0.07, 0.03)
# Sums of rates are not exact, and rounding must not decide a tie.
_ROUNDING = 1e-7
# How much of the plan is picked as likely flips, if the run may pass early and if it may not.
_FEW_PICKS, _MANY_PICKS = 0.05, 0.25
# The rates whose denominator is known before any scan, and the cells in their numerator.
_NUMERATORS = {
    "recall": {Cell.TP},
    "fpr": {Cell.FP},
    "accuracy": {Cell.TP, Cell.TN},
    COVERAGE: set(Cell),
}

Span = tuple[float, float]
"""The least and the most that a unit adds to a sum."""
Worth = Callable[[Standing, Cell | None], Iterable[float]]
"""What a unit may add, given its standing in the baseline and its cell now."""


class SumTest:
    """Whether the units' values add up to more than ``needed``.

    One purse bets that they do, and one that they do not. A bet against the truth is at best
    fair, so its purse grows ``1 / alpha`` times with a chance of at most ``alpha``.
    """

    def __init__(self, spans: Mapping[str, Span], needed: float, alpha: float) -> None:
        """With an ``alpha`` of 0, it answers only once that is certain."""
        self.answer: bool | None = None
        self.unseen = dict(spans)
        self._goal = len(_STAKES) / alpha if alpha else None
        self._floor = min((low for low, _ in spans.values()), default=0)
        self._ceiling = max((high for _, high in spans.values()), default=0)
        # What the unseen units must add, if the seen ones are taken at their worst and best.
        self._lacking_at_worst = self._lacking_at_best = needed
        self._least = sum(low for low, _ in spans.values())
        self._most = sum(high for _, high in spans.values())
        self._for = self._against = [1.0] * len(_STAKES)
        self._settle()

    def add(self, unit_id: str, value: Span, *, at_random: bool) -> None:
        """Takes a unit's value. One that was picked counts in the sum, and is not bet on."""
        worst, best = value
        if at_random and self._goal:
            left, floor, ceiling = len(self.unseen), self._floor, self._ceiling
            self._for = _bet(self._for, worst - floor, self._lacking_at_worst / left - floor)
            self._against = _bet(
                self._against, ceiling - best, ceiling - self._lacking_at_best / left
            )
        low, high = self.unseen.pop(unit_id)
        self._least -= low
        self._most -= high
        self._lacking_at_worst -= worst
        self._lacking_at_best -= best
        self._settle()

    def _settle(self) -> None:
        if self._least > self._lacking_at_worst:
            self.answer = True
        elif self._most < self._lacking_at_best:
            self.answer = False
        elif self._goal and sum(self._for) >= self._goal:
            self.answer = True
        elif self._goal and sum(self._against) >= self._goal:
            self.answer = False


def _bet(purses: list[float], drawn: float, fair: float) -> list[float]:
    """The purses after a draw. ``fair`` is the mean at which the sum would just meet the gate."""
    if fair <= 0:
        return purses
    gain = drawn / fair - 1
    return [purse * (1 + stake * gain) for purse, stake in zip(purses, _STAKES, strict=True)]


@dataclass(frozen=True)
class _Claim:
    """A gate, as sums over parts of the plan that must each exceed a number."""

    gate: str
    worth: Worth
    sums: Sequence[tuple[Sequence[PlannedUnit], float]]
    can_pass: bool = True
    can_fail: bool = True


class EarlyStop:
    """Orders a plan, and says when its results so far have decided the run."""

    def __init__(
        self,
        gates: Sequence[Gate],
        units: Sequence[PlannedUnit],
        policy: Policy,
        seed: int | str,
        baseline: PairedBaseline | None = None,
    ) -> None:
        """``baseline`` has been paired with these units, if the run has one."""
        self._policy, self._baseline = policy, baseline
        claims = {gate.text: _claim(gate, units, policy, baseline) for gate in gates}
        if baseline and baseline.has_implicit_gate:
            claims[IMPLICIT_GATE] = _no_worse(baseline)
        self.undecidable = [text for text, claim in claims.items() if not claim]
        """The gates that keep the run going to the end of ``order``, unless another is lost."""
        self.only_lost = [text for text, claim in claims.items() if claim and not claim.can_pass]
        """The gates that can be lost early, but need every unit to pass."""
        self.no_tolerance = [
            it.text for it in gates if it.bound == "delta" and claims[it.text] and not it.limit
        ]
        """The gates that a harmless edit passes only at the end."""

        # A run that must go on anyway is judged on all its scans, which cannot be wrong.
        deciding = [it for it in claims.values() if it and (baseline or not self.undecidable)]
        alpha = _SPENT / max(sum(len(it.sums) for it in deciding if it.can_pass), 1)
        self._trials = [_Trial(claim, baseline, alpha) for claim in deciding]
        # It can only hold a pass back, so it takes no share of the error.
        self._conditions = []
        if baseline and all(gate.metric != PAIRED for gate in gates):
            self._conditions = [_Trial(_paired(ENOUGH_PAIRED, baseline), baseline, alpha)]

        self._units = {unit.id: unit for unit in units}
        self._first = self._picks(gates)
        rest = sorted(self._units.keys() - set(self._first))
        # Other picks get another draw, since they may come from what the last one showed.
        random.Random(" ".join([f"stop-early {seed}", *self._first])).shuffle(rest)
        needed = self._needed(gates)
        self.order = self._first + [unit_id for unit_id in rest if unit_id in needed]
        """The ids of the units to scan: those that were picked, and then the rest at random."""
        if baseline:  # a run that is not decided early must be whole
            self.order += [unit_id for unit_id in rest if unit_id not in needed]
        self._cells: dict[str, Cell | None] = {}
        self._before = dict(baseline.before) if baseline else {}
        self._judged, self._compared_any = 0, False

    @property
    def decisions(self) -> tuple[EarlyDecision, ...]:
        """A comparison passes only if all that it needs besides its figure is settled."""
        return tuple(
            EarlyDecision(
                gate=it.gate,
                passed=it.passed,
                scans=it.scans,
                baseline=self._baseline.key if self._baseline else None,
            )
            for it in self._trials
            if it.passed is False or (it.passed and self._may_pass())
        )

    def limits(self) -> list[str]:
        """Says which gates keep the run from stopping early, and names some that would not."""
        said = [
            sentence.format(", ".join(gates))
            for gates, sentence in (
                (self.undecidable, "only a whole run can decide {}"),
                (self.only_lost, "{} can be lost early, but takes every unit to pass"),
                (self.no_tolerance, "{} allows no loss, so only a clear gain passes early"),
            )
            if gates
        ]
        able = "'recall.delta>=-0.01' and 'fpr.delta<=0.01'" if self._baseline else "'recall>=0.9'"
        if IMPLICIT_GATE in self.undecidable:
            able += "; to fail early, 'regressions<=0'"
        return [*said, f"to pass early, use only gates such as {able}"] if said else []

    def add(self, unit_id: str, result: Result) -> bool:
        """Takes a unit's result, and returns True once the run is decided."""
        if result.outcome is not Outcome.NOT_SCANNED and unit_id in self._units:
            unit = self._units[unit_id]
            # Only coverage reads the cell of an unlabelled unit, and any cell will do for that.
            label = unit.label if unit.is_labelled else Label.BENIGN
            self._cells[unit_id] = self._policy.cell(label, result)
        return self._advance()

    def add_base(self, unit_id: str, result: Result) -> bool:
        """Likewise takes a result of a baseline that is being scanned beside the run."""
        assert self._baseline
        if result.outcome is not Outcome.NOT_SCANNED and unit_id in self._baseline.pending:
            self._before[unit_id] = self._baseline.standing(self._units[unit_id], result)
        return self._advance()

    def _advance(self) -> bool:
        """Quick scans finish first and may be the easy ones, so each waits for all before it."""
        pending = self._baseline.pending if self._baseline else ()
        while not (decided := self._is_decided()) and self._judged < len(self.order):
            unit_id = self.order[self._judged]
            if unit_id not in self._cells or (unit_id in pending and unit_id not in self._before):
                break
            before, cell = self._before.get(unit_id), self._cells.pop(unit_id)
            for trial in self._trials + self._conditions:
                trial.add(unit_id, before, cell, at_random=self._judged >= len(self._first))
            self._compared_any |= before is not None and cell is not None
            self._judged += 1
        return decided

    def _is_decided(self) -> bool:
        answers = [trial.passed for trial in self._trials]
        if self._baseline and False in answers:
            return self._judged >= len(self._baseline.always)
        return bool(answers) and None not in answers and not self.undecidable and self._may_pass()

    def _may_pass(self) -> bool:
        if not self._baseline:
            return self._judged > 0
        looked = self._compared_any and self._judged >= len(self._baseline.always)
        return looked and all(trial.passed for trial in self._conditions)

    def _picks(self, gates: Sequence[Gate]) -> list[str]:
        if not (baseline := self._baseline):
            return []
        picks = [*baseline.always]
        on_flips = baseline.has_implicit_gate or any(gate.metric == REGRESSIONS for gate in gates)
        if on_flips and baseline.deterministic:
            share = _MANY_PICKS if self.undecidable or self.only_lost else _FEW_PICKS
            picks += baseline.likely_flips(math.ceil(share * len(baseline.possible)))
            if baseline.has_implicit_gate:  # a loss is certain once no fix can make up for it
                picks += baseline.possible_fixes
        return [*dict.fromkeys(picks)]

    def _needed(self, gates: Sequence[Gate]) -> set[str]:
        if self._baseline:
            return {it for trial in self._trials + self._conditions for it in trial.open_units()}
        units = [*self._units.values()]
        parts = [_parts(gate, units, self._policy) for gate in gates]
        if not all(parts) or any(gate.metric not in RATES for gate in gates):
            return set(self._units)
        return {unit.id for each in parts for part in each for unit in part}


class _Trial:
    """The tests of one claim, which passes once they all have."""

    def __init__(self, claim: _Claim, baseline: PairedBaseline | None, alpha: float) -> None:
        self.gate, self._claim = claim.gate, claim
        self.passed: bool | None = None
        self.scans = 0

        @cache
        def span(befores: tuple[Standing, ...], cells: tuple[Cell | None, ...]) -> Span:
            values = [it for was in befores for cell in cells for it in claim.worth(was, cell)]
            return min(values), max(values)

        self._span, possible = span, baseline.possible if baseline else {}
        self._tests: dict[str, list[SumTest]] = defaultdict(list)
        self._open = len(claim.sums)
        for units, needed in claim.sums:
            spans = {it.id: span(*possible.get(it.id, ANY)) for it in units}
            test = SumTest(spans, needed, alpha if claim.can_pass else 0)
            self._note(test)
            for unit_id in spans if test.answer is None else ():
                self._tests[unit_id].append(test)

    def open_units(self) -> Iterable[str]:
        return self._tests if self.passed is None else ()

    def add(self, unit_id: str, before: Standing, cell: Cell | None, *, at_random: bool) -> None:
        if self.passed is not None:
            return
        tests = [test for test in self._tests.get(unit_id, ()) if test.answer is None]
        self.scans += bool(tests)
        for test in tests:
            test.add(unit_id, self._span((before,), (cell,)), at_random=at_random)
            self._note(test)

    def _note(self, test: SumTest) -> None:
        self._open -= test.answer is True
        if test.answer is False and self._claim.can_fail:
            self.passed = False
        elif not self._open and self._claim.can_pass:
            self.passed = True


def _claim(
    gate: Gate, units: Sequence[PlannedUnit], policy: Policy, baseline: PairedBaseline | None
) -> _Claim | None:
    """None if only a whole run can decide the gate."""
    if not gate.on_comparison:
        return _rate(gate, _parts(gate, units, policy))
    if baseline and gate.metric == PAIRED:
        return _paired(gate, baseline)
    if baseline and gate.metric == REGRESSIONS and not gate.is_floor:
        return _regressions(gate, baseline)
    if baseline and gate.metric in ("recall", "fpr"):
        return _delta(gate, baseline)
    return None


def _rate(gate: Gate, parts: list[list[PlannedUnit]]) -> _Claim | None:
    # A rate that any figure passes still fails if nothing is scored, which only the end can show.
    can_fail = gate.metric == COVERAGE or not (gate.holds(0) and gate.holds(1))
    if not (parts and gate.metric in _NUMERATORS and gate.bound is None and can_fail):
        return None

    def worth(_: Standing, cell: Cell | None) -> list[float]:
        known = cell is not None or gate.metric == COVERAGE
        return [known and (cell in _NUMERATORS[gate.metric]) is gate.is_floor]

    return _Claim(gate.text, worth, [(it, _good_needed(gate, len(it)) - 0.5) for it in parts])


def _delta(gate: Gate, baseline: PairedBaseline) -> _Claim | None:
    """Each compared unit adds how far its own change is on the good side of the limit."""
    units = baseline.comparable[gate.metric == "recall"]
    rises, side = (1 if is_so else -1 for is_so in (gate.metric == "recall", gate.is_floor))

    def worth(before: Standing, cell: Cell | None) -> list[float]:
        gains = baseline.gains(before, cell)
        return [0 if it is None else side * (rises * it - gate.limit) for it in gains]

    needed = -_ROUNDING if gate.holds(gate.limit) else _ROUNDING
    return _Claim(gate.text, worth, [(units, needed)]) if units else None


def _regressions(gate: Gate, baseline: PairedBaseline) -> _Claim:
    allowed = gate.limit - (not gate.holds(gate.limit))

    def worth(before: Standing, cell: Cell | None) -> list[float]:
        return [min(it or 0, 0) for it in baseline.gains(before, cell)]

    units = baseline.comparable[True] + baseline.comparable[False]
    return _Claim(gate.text, worth, [(units, -allowed - 0.5)], can_pass=allowed > 0)


def _no_worse(baseline: PairedBaseline) -> _Claim | None:
    """A deterministic scanner is worse if either class loses on balance."""

    def worth(before: Standing, cell: Cell | None) -> list[float]:
        return [it or 0 for it in baseline.gains(before, cell)]

    if not baseline.deterministic or baseline.pending:
        return None
    sums = [(units, -0.5) for units in baseline.comparable.values()]
    return _Claim(IMPLICIT_GATE, worth, sums, can_pass=False)


def _paired(gate: Gate, baseline: PairedBaseline) -> _Claim:
    def worth(before: Standing, cell: Cell | None) -> list[float]:
        return [it is not None for it in baseline.gains(before, cell)]

    sums = [
        (baseline.comparable[positive], _good_needed(gate, expected) - 0.5)
        for positive, expected in baseline.expected.items()
    ]
    return _Claim(gate.text, worth, sums, can_fail=False)


def _parts(gate: Gate, units: Sequence[PlannedUnit], policy: Policy) -> list[list[PlannedUnit]]:
    """The units in the denominator of each rate that the gate bounds."""
    only = {"recall": True, RIGHT_REASON: True, "fpr": False}.get(gate.metric)
    parts: dict[tuple[object, ...], list[PlannedUnit]] = defaultdict(list)
    for unit in units:
        counts = unit.in_headline or gate.metric == COVERAGE  # which must hold for each kind
        if counts and only in (None, policy.is_positive(unit.label)):
            for name in gate.parts_of(unit):
                parts[name, unit.is_labelled, unit.variant is None].append(unit)
    if gate.metric == "accuracy":  # undefined on one class alone
        return [p for p in parts.values() if len({policy.is_positive(u.label) for u in p}) == 2]
    return list(parts.values())


def _good_needed(gate: Gate, size: int) -> float:
    """The fewest good units that pass the gate, by its own comparison so that ties agree."""

    def holds(good: int) -> bool:
        return gate.holds((good if gate.is_floor else size - good) / size)

    if not size:  # its share is zero
        return 0 if gate.holds(0) else math.inf
    return bisect.bisect_left(range(size + 1), True, key=holds)
