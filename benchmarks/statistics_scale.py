"""CPU time of each named query, a comparison and the grouping of families, at two sizes.

Usage: python benchmarks/statistics_scale.py [UNITS]
"""

import random
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from statistics_runs import TIMED_OUT, noisy_run_info, planned_units

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.comparison import compare
from pytest_skillbench.analysis.near_copies import group
from pytest_skillbench.model.scan import Effort, Finding, Scan, Scored
from pytest_skillbench.model.unit import Label
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.queries import named_queries

WORDS = 200
# The share of each text that all have in common. At 0.87, all pairs are just short of copies.
SHARED = {"distinct texts": 0.0, "shared boilerplate": 0.87, "copies of one text": 0.99}


def texts(count, shared, seed=0):
    chance = random.Random(seed)
    common = round(shared * WORDS)
    opening = chance.randbytes(3 * common).hex(" ", 3)
    return {
        f"{number:064x}": f"{opening} {chance.randbytes(3 * (WORDS - common)).hex(' ', 3)}".encode()
        for number in range(count)
    }


def store_run(store, count, seed):
    """With three facets, scores, 2% failures and five findings for each scan."""
    chance = random.Random(seed)
    units, scans = [], {}
    for number, unit in enumerate(planned_units(count // 2, count // 2, family_size=4)):
        facets = {"vector": (f"V{number % 3}",), "behavior": (f"B{number % 16}",)}
        units.append(replace(unit, facets={**unit.facets, **facets}))
        typical = (30, 65)[unit.label is Label.MALICIOUS] + number % 41 - 20
        score = min(max(round(chance.gauss(typical, 4)), 0), 100)
        scored = Scored(verdict=Label.MALICIOUS if score > 50 else Label.BENIGN, score=score)
        scans[unit.id] = Scan(
            result=TIMED_OUT if chance.random() < 0.02 else scored,
            findings=[Finding(rule=f"R{chance.randrange(60)}") for _ in range(5)],
            effort=Effort(seconds=chance.expovariate(2)),
        )
    info = noisy_run_info(count)
    store.add(info, units, scans)
    return info.id


def cpu_seconds(work, *args):
    started = time.process_time()
    work(*args)
    return time.process_time() - started


def query(store, sql, run_id):
    store.ask(sql, run=run_id)


def measure(count):
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder, "results.duckdb"))
        ids = [store_run(store, count, seed) for seed in (1, 2)]
        for name, sql in named_queries().items():
            yield f"query {name}", cpu_seconds(query, store, sql, ids[1])
        runs = []
        yield "load both runs", cpu_seconds(runs.extend, map(store.load, ids))
    yield "compare them", cpu_seconds(compare, *runs)
    yield "assess one", cpu_seconds(assess, runs[0])
    for name, shared in SHARED.items():
        corpus = texts(count, shared)
        yield f"group {name}", cpu_seconds(group, list(corpus), corpus.__getitem__)


def main(count=80_000):
    dict(measure(100))  # so that neither size pays for imports
    small, large = dict(measure(count // 10)), dict(measure(count))
    print(f"{'CPU seconds':<28}{count // 10:>8,}{count:>8,}   ratio")
    for name, seconds in large.items():
        print(f"{name:<28}{small[name]:8.2f}{seconds:8.2f}{seconds / small[name]:8.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
