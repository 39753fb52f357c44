"""How soon --skillbench-stop-early decides against a baseline, and how often it decides wrongly.

The scanner is simulated, on 4,000 + 4,000 units. The order and the decisions are the real code's.

Usage: python benchmarks/statistics_stopping_baseline.py [TRIALS]
"""

import random
import statistics
import sys
from dataclasses import replace

from statistics_runs import answer, noisy_run_info, planned_units

from pytest_skillbench.analysis.gates import parse_gate
from pytest_skillbench.analysis.paired_baseline import PairedBaseline
from pytest_skillbench.analysis.sequential import EarlyStop
from pytest_skillbench.model.run import Row, Run
from pytest_skillbench.model.scan import Scored
from pytest_skillbench.model.unit import Label

SIZE, RULES, LINE = 4000, 100, 50
DELTAS = ("recall.delta>=-0.01", "fpr.delta<=0.01")


class Bench:
    """A baseline and gates, against which edits are tried."""

    def __init__(self, rows, gates, *, deterministic=True):
        info = noisy_run_info(len(rows))
        scanner = info.scanner.model_copy(update={"deterministic": deterministic})
        self.info = info.changed(scanner=scanner, gates=gates)
        self.units = [row.unit for row in rows]
        self.before = {row.unit.id: row.result for row in rows}
        self.paired = PairedBaseline(Run(self.info, tuple(rows)), self.info, self.units)

    def stop(self, changed, seed):
        """The share of the plan that was scanned, and what was decided of each gate."""
        gates = [parse_gate(text) for text in self.info.criteria.gates]
        stop = EarlyStop(gates, self.units, self.info.policy, seed, self.paired)
        results = self.before | changed
        scans = (n for n, each in enumerate(stop.order, 1) if stop.add(each, results[each]))
        share = next(scans, len(self.units)) / len(self.units)
        return share, {decision.gate: decision.passed for decision in stop.decisions}


class RuleScanner:
    """Has a few common rules and many rare ones. ``combine`` makes a score of their points."""

    def __init__(self, combine, size=SIZE):
        self.combine, chance = combine, random.Random(combine.__name__)
        self.points = {f"R{n}": chance.choice((10, 20, 30, 50, 70)) for n in range(RULES)}
        names, how_common = [*self.points], [1 / rank for rank in range(1, RULES + 1)]
        is_grave = [points >= LINE for points in self.points.values()]
        quiet = [it / 20 if grave else it for it, grave in zip(how_common, is_grave, strict=True)]
        self.fired, self.units = {}, []
        for label in (Label.BENIGN, Label.MALICIOUS):
            rules = family = None
            for unit in planned_units(size, size):
                if unit.label is not label:
                    continue
                if rules is None or chance.random() < 0.6:  # or it is a copy of the last
                    is_bad, family = label is Label.MALICIOUS, unit.id
                    count = chance.randint(1, 6) if is_bad else chance.choice((0, 0, 1, 1, 2))
                    rules = set(chance.choices(names, how_common if is_bad else quiet, k=count))
                self.fired[unit.id] = rules
                self.units.append(replace(unit, family=family))

    def scan(self, rules, points=None):
        score = self.combine([0, *((self.points | (points or {}))[rule] for rule in rules)])
        return Scored(verdict=Label.MALICIOUS if score >= LINE else Label.BENIGN, score=score)

    def rows(self):
        return [
            Row(unit, self.scan(rules), rules=tuple(sorted(rules)))
            for unit in self.units
            for rules in [self.fired[unit.id]]
        ]

    def edited(self, rule, how):
        """The new results of the units on which the rule fired."""
        chance = random.Random(rule)
        units = [unit for unit in self.units if rule in self.fired[unit.id]]
        if how == "weighs double":
            points = {rule: 2 * self.points[rule]}
            return {unit.id: self.scan(self.fired[unit.id], points) for unit in units}
        share = 1 if how == "is removed" else 1 / 4
        lost = {it for it in sorted({unit.family for unit in units}) if chance.random() < share}
        return {it.id: self.scan(self.fired[it.id] - {rule}) for it in units if it.family in lost}


def broken_rules(combine, how, size=SIZE):
    """For each rule whose edit makes a unit regress, the share scanned until the gate is lost."""
    scanner = RuleScanner(combine, size)
    bench = Bench(scanner.rows(), ("regressions<=0",))
    labels = {unit.id: unit.label for unit in bench.units}
    shares = []
    for seed, rule in enumerate(scanner.points):
        changed = scanner.edited(rule, how)
        if any(bench.before[it].verdict is labels[it] != changed[it].verdict for it in changed):
            share, decided = bench.stop(changed, seed)
            assert decided == {"regressions<=0": False}
            shares.append(share)
    return shares


def flips(lost, fixed, trials, *, gates=DELTAS, noisy=False, size=SIZE):
    """The shares scanned and the wrong runs, if each class loses and gains so many units."""
    units = planned_units(size, size)
    wrong_before = size // 5
    rows = [Row(unit, answer(unit, n % size >= wrong_before)) for n, unit in enumerate(units)]
    bench = Bench(rows, gates, deterministic=not noisy)
    changed = {
        unit.id: answer(unit, n % size < wrong_before)
        for n, unit in enumerate(units)
        if wrong_before - fixed <= n % size < wrong_before + lost
    }
    should_pass = lost - fixed <= size / 100
    ends = [bench.stop(changed, seed) for seed in range(trials)]
    wrong = sum((not should_pass) in decided.values() for _, decided in ends)
    return [share for share, _ in ends], wrong


def main(trials=250):
    for combine, decides in ((max, "the worst finding decides"), (sum, "points add up")):
        for how in ("is removed", "misses a quarter of its families", "weighs double"):
            shares = broken_rules(combine, how)
            print(
                f"{decides}, one rule {how}: {sum(it <= 0.05 for it in shares)} of {len(shares)} "
                f"fail within 5% of the scans, with a median of {statistics.median(shares):.1%}"
            )
    for name, lost, noisy in (
        ("no flip", 0, False),
        ("4 each way", 4, False),
        ("7% noise", 140, True),
    ):
        shares, wrong = flips(lost, lost, trials // 12, noisy=noisy)
        print(
            f"harmless, {name}: a median of {statistics.median(shares):.1%} of the scans, at most "
            f"{max(shares):.1%}, wrong in {wrong} of {len(shares)}"
        )
    # One gate alone gets all the allowed error, so this is the hardest case.
    for fixed, noisy in ((0, False), (120, True)):
        for net in (41, 40):
            _, wrong = flips(net + fixed, fixed, trials, gates=DELTAS[:1], noisy=noisy)
            print(f"{net} lost, where 40 pass, noisy={noisy}: wrong in {wrong} of {trials}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
