"""Narrows a corpus to a run's units, before and after pytest's own -k and -m."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_skillbench.corpora.sampling import read_targets, sample
from pytest_skillbench.model.run import LIMIT_OPTION
from pytest_skillbench.model.unit import Unit
from pytest_skillbench.runs.benchmark import Benchmark


@dataclass(frozen=True)
class Candidates:
    """The units that become test items."""

    units: Sequence[Unit]
    retry_of: str | None = None


@dataclass(frozen=True)
class Selection:
    units: Sequence[Unit]
    all_shards: Sequence[Unit]
    """The same as ``units``, unless the run is one shard."""
    filters: tuple[str, ...]
    retry_of: str | None
    undrawn: frozenset[str]
    """The ids that the filters selected, and the sample then left out."""


def candidates(benchmark: Benchmark) -> Candidates:
    request, units = benchmark.request, benchmark.corpus.units
    wanted, retry_of = {unit.id for unit in units}, None
    if benchmark.resumed:
        wanted &= {row.unit.id for row in benchmark.resumed.rows}
    if request.targets:
        wanted &= read_targets(request.targets, units)
    if request.retry:
        run = benchmark.store.load(request.retry)
        wanted &= {row.unit.id for row in run.rows if (cell := run.cell(row)) is None or cell.wrong}
        retry_of = run.info.id
    return Candidates([unit for unit in units if unit.id in wanted], retry_of)


def select(benchmark: Benchmark, chosen: Candidates, pytest_filters: Sequence[str]) -> Selection:
    """``chosen`` is what pytest's filters left of the candidates."""
    request, units, filters = benchmark.request, chosen.units, list(pytest_filters)
    if request.targets:
        filters.append(f"--skillbench-targets={request.targets.name}")
    if chosen.retry_of:
        filters.append(f"--skillbench-retry={chosen.retry_of}")
    if request.limit is not None:
        units = _sample(benchmark, units, request.limit)
        filters += [f"{LIMIT_OPTION}{request.limit}", f"--skillbench-seed={request.seed}"]
    mine = _shard(units, *request.shard) if request.shard else units
    undrawn = frozenset(unit.id for unit in chosen.units) - {unit.id for unit in units}
    return Selection(mine, units, tuple(filters), chosen.retry_of, undrawn)


def _sample(benchmark: Benchmark, units: Sequence[Unit], limit: int) -> list[Unit]:
    """Only a unit that the baseline has can be compared, so those come first."""
    seed, base = benchmark.request.seed, benchmark.judge.baseline
    known = {row.unit.id for row in base.rows} if base else set()
    if base is None or base.info.scope.limit != limit:
        return sample(units, limit, seed, first=known)
    # The baseline's own sample, whatever has happened to the corpus or its labels since.
    own, is_positive = [it for it in units if it.id in known], benchmark.judge.policy.is_positive
    classes = {is_positive(unit.label) for unit in own}
    lacking = sample([it for it in units if is_positive(it.label) not in classes], limit, seed)
    return sorted(own + lacking, key=lambda unit: unit.id)


def shuffle_key(unit_id: str, seed: int = 0) -> bytes:
    """Sorting by it is a shuffle that is the same on every machine and Python version."""
    return hashlib.blake2b(f"order:{seed}:{unit_id}".encode(), digest_size=8).digest()


def _shard(units: Sequence[Unit], index: int, count: int) -> list[Unit]:
    """Dealt like cards, so that every shard has its share of each label."""
    deck = sorted(units, key=lambda unit: (unit.label, shuffle_key(unit.id)))
    return sorted(deck[index - 1 :: count], key=lambda unit: unit.id)
