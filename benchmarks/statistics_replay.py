"""With replayed calls: how often a comparison cries wolf, and how small a regression it sees.

Usage: python benchmarks/statistics_replay.py [TRIALS]
"""

import functools
import math
import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np
from statistics_comparison import USUAL_FPR, USUAL_RECALL
from statistics_runs import answer, noisy_run_info, planned_units

from pytest_skillbench.analysis.comparison import compare
from pytest_skillbench.model.run import Row, Run
from pytest_skillbench.model.scan import Effort, Failed, Outcome
from pytest_skillbench.model.unit import Label

WRONG, RIGHT, FAILED = range(3)
THROTTLED = Failed(outcome=Outcome.DEGRADED, reason="throttled", message="A call was lost.")
# A scan makes two calls. The head repeats the first, and may word the second anew.
OLD, NEW = Effort(answers="0000000a 0000000b"), Effort(answers="0000000a 0000000c")
ELSEWHERE = NEW.model_copy(update={"live_calls": 0, "replayed_calls": 2})


@dataclass(frozen=True)
class Edit:
    """A change to a scanner that alters some of its requests, and perhaps breaks some units."""

    units: int = 4000
    """Of each label."""
    live: float = 0.05
    """The share of units that get a new answer from the model."""
    flips: float = 0.07
    """The share of units on which two live scans disagree."""
    after_a_flag: bool = False
    """Only units that the base's first answer flagged get a second call, and so a new answer."""
    elsewhere: bool = False
    """The new answers are replayed too, from another run than the baseline."""
    failures: float = 0.0
    family_size: int = 1
    broken_replayed: int = 0
    """Catches that the new code loses, on the same answers."""
    broken_live: int = 0
    """Usual catches that the new requests lose."""


HARMLESS = {
    "no call is live": Edit(live=0),
    "5% of units are live": Edit(),
    "half of the units are live": Edit(live=0.5),
    "every unit is live": Edit(live=1),
    "100 + 100 units, 20% live": Edit(100, live=0.2),
    "the base's answers decide which units are live": Edit(live=0.5, after_a_flag=True),
    "half are replayed from another run": Edit(live=0.5, elsewhere=True),
    "half are live, and 8% of live scans fail": Edit(1000, live=0.5, failures=0.08),
    "half are live, in families of 10": Edit(live=0.5, family_size=10),
}
HARMFUL = {
    "1 replayed unit": Edit(broken_replayed=1),
    "10 live units": Edit(broken_live=10),
    "15 live units": Edit(broken_live=15),
    "20 live units": Edit(broken_live=20),
    **{f"{n} of the units, with no replay": Edit(live=1, broken_live=n) for n in (1, 20, 60, 80)},
}


def conclusions(edit, trials, seed=0, *, every_unit=False):
    """As in statistics_comparison.py, most units that end alike in both runs are left out."""
    chance = np.random.default_rng(seed)
    slip = (1 - math.sqrt(1 - 2 * edit.flips)) / 2
    units = planned_units(edit.units, edit.units, edit.family_size)
    malicious = np.array([unit.label is Label.MALICIOUS for unit in units])
    usual = chance.random(len(units)) < np.where(malicious, USUAL_RECALL, 1 - USUAL_FPR)
    always = np.full(len(units), every_unit)
    always[:20] = always[-20:] = True
    base_info = noisy_run_info(len(units))
    edited = base_info.scanner.model_copy(update={"fingerprint": "edited"})
    head_info = base_info.model_copy(update={"scanner": edited})

    def by_family(share):
        return (chance.random(len(units) // edit.family_size) < share).repeat(edit.family_size)

    def some(among, count):
        chosen = np.zeros(len(units), bool)
        chosen[chance.choice(np.flatnonzero(among), count, replace=False)] = True
        return chosen

    def or_failed(right):
        return np.where(chance.random(len(units)) < edit.failures, FAILED, right)

    @functools.cache
    def row(index, ending, is_new):
        unit, new = units[index], ELSEWHERE if edit.elsewhere else NEW
        result = THROTTLED if ending == FAILED else answer(unit, ending)
        return Row(unit, result, effort=new if is_new else OLD)

    def run_of(info, kept, endings, is_new):
        scans = (each.tolist() for each in (kept, endings[kept], is_new[kept]))
        return Run(info, tuple(map(row, *scans)))

    seen = Counter()
    for _ in range(trials):
        live = by_family(edit.live)
        base, head = usual != by_family(slip), usual != by_family(slip)
        if edit.after_a_flag:  # the second call can only withdraw the first one's flag
            flagged = base == malicious
            base, head = ((flagged & ~by_family(slip)) == malicious for _ in range(2))
            live &= flagged
        base = or_failed(base)
        live |= base == FAILED  # a failed call is never replayed
        head = np.where(
            live, or_failed(head != some(live & usual & malicious, edit.broken_live)), base
        )
        head[some(~live & malicious & (base == RIGHT), edit.broken_replayed)] = WRONG
        kept = np.flatnonzero(always | (base != head))
        runs = run_of(base_info, kept, base, live & False), run_of(head_info, kept, head, live)
        seen[compare(*runs).conclusion] += 1
    return seen


def main(trials=1000):
    for seed, (name, edit) in enumerate(HARMLESS.items()):
        seen = conclusions(edit, trials, seed)
        called = seen["better"] + seen["worse"] + seen["mixed"]
        print(f"harmless, {name}: better, worse or mixed in {called / trials:.1%}", flush=True)
    for seed, (name, edit) in enumerate(HARMFUL.items()):
        seen = conclusions(edit, trials, seed)
        caught = seen["worse"] + seen["mixed"]
        print(f"breaks {name}: worse or mixed in {caught / trials:.1%}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
