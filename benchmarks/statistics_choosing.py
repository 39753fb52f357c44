"""Does a choice that is called proven keep its budget on new data, and how long does choosing take?

Usage: python benchmarks/statistics_choosing.py [TRIALS]
"""

import sys
import time
from dataclasses import dataclass
from statistics import NormalDist, fmean

import numpy as np
from statistics_runs import TIMED_OUT, noisy_run_info

from pytest_skillbench.choose.choice import choose
from pytest_skillbench.choose.rendering import choice_document
from pytest_skillbench.model.run import Criteria, PerScan, PlannedUnit, Row, Run
from pytest_skillbench.model.scan import Scored
from pytest_skillbench.model.unit import Label

BUDGET, PREVALENCE, NEW_UNITS = 0.02, 0.01, 200_000
CRITERIA = Criteria(gates=(f"review<={BUDGET}",), prevalence=PREVALENCE)


@dataclass(frozen=True)
class World:
    """Scanners of equal skill, whose errors are partly shared."""

    scanners: int = 3
    malicious: int = 300
    benign: int = 2000
    own_fpr: float = 0.0135
    """Of each one's own verdict. With its recall, that puts each just over the budget."""
    scores: bool = True
    largest_family: int = 1
    failures: float = 0.0

    def draw(self, random, units, positive):
        """Each scanner's scores, with NaN for a failure."""
        shared, own = random.normal(size=units), random.normal(size=(self.scanners, units))
        scores = 0.6 * shared + 0.8 * own + 2.8 * positive
        return np.where(random.random(scores.shape) < self.failures, np.nan, scores)

    @property
    def line(self):
        return NormalDist().inv_cdf(1 - self.own_fpr)

    def runs(self, random):
        rows = [[] for _ in range(self.scanners)]
        for label, count in ((Label.BENIGN, self.benign), (Label.MALICIOUS, self.malicious)):
            # Most families are small and a few are large. Copies get the very same scores.
            sizes = np.minimum(random.zipf(2, count), self.largest_family)
            families = np.repeat(np.arange(count), sizes)[:count]
            scores = self.draw(random, count, label is Label.MALICIOUS).tolist()
            for number, family in enumerate(families.tolist()):
                unit = PlannedUnit(f"{label}/{number}", label, {}, family=f"{label}{family}")
                for own, each in zip(rows, scores, strict=True):
                    own.append(Row(unit, self._result(each[family])))
        info = noisy_run_info(self.benign + self.malicious)
        return [
            Run(
                info.changed(id=str(n), scanner=info.scanner.model_copy(update={"name": str(n)})),
                tuple(own),
                stated_per_scan=PerScan(1.0 + n, None),
            )
            for n, own in enumerate(rows)
        ]

    def _result(self, score):
        if score != score:
            return TIMED_OUT
        verdict = Label.MALICIOUS if score >= self.line else Label.BENIGN
        return Scored(verdict=verdict, score=score if self.scores else None)

    def shares(self, rule, scores):
        """The shares of these units that the rule flags, and that it leaves unscored."""
        asked = np.ones(scores.shape[1], bool)
        failed, flagged = ~asked, ~asked
        for member in rule.members:
            own = scores[int(member.name)]
            says = own >= (self.line if member.threshold is None else member.threshold)
            failed |= asked & np.isnan(own)
            flagged |= asked & says
            asked &= ~np.isnan(own) & (says if rule.kind == "all" else ~says)
        return (asked if rule.kind == "all" else flagged).mean(), failed.mean()


@dataclass(frozen=True)
class Trials:
    proven: int
    broken: int
    """Called proven, and over the budget on new data."""
    flattery: float
    """The mean of the stated recall less the true one."""
    recall: float
    load: float


def trials(world, count, seed=0):
    random = np.random.default_rng(seed)
    new = [world.draw(random, NEW_UNITS, positive) for positive in (True, False)]
    seen = []
    for _ in range(count):
        choice = choose(world.runs(random), CRITERIA)
        positives, negatives = (world.shares(choice.chosen.rule, it) for it in new)
        load = PREVALENCE * sum(positives) + (1 - PREVALENCE) * sum(negatives)
        flattery = choice.chosen.assessment.rates["recall"].worst - positives[0]
        proven = choice.is_proven
        seen.append((proven, proven and load > BUDGET, flattery, positives[0], load))
    proven, broken, *means = zip(*seen, strict=True)
    return Trials(sum(proven), sum(broken), *map(fmean, means))


def cpu_seconds():
    runs = World(6, 4000, 4000, failures=0.002).runs(np.random.default_rng(0))
    start = time.process_time()
    choice_document(choice := choose(runs, CRITERIA))
    return time.process_time() - start, choice.picks.tried


WORLDS = {
    "thresholds": World(),
    "eight verdicts just over the budget": World(8, scores=False),
    "families of up to 20 copies": World(benign=6000, largest_family=20),
    "failures": World(failures=0.003),
    "barely enough benign units": World(benign=800),
}

if __name__ == "__main__":
    print("six scanners on 8,000 units: {:.1f} s of CPU, {:,} candidates".format(*cpu_seconds()))
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    for name, world in WORLDS.items() if count else ():
        it = trials(world, count)
        print(
            f"{name}: {it.proven} of {count} proven, {it.broken} of those over the budget; true "
            f"load {it.load:.4f}, true recall {it.recall:.3f}, stated {it.flattery:+.3f} from that",
            flush=True,
        )
