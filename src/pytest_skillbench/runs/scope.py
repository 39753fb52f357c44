"""Narrows a corpus to a run's units, before and after pytest's own -k and -m."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_skillbench.corpora.sampling import read_targets, sample
from pytest_skillbench.model.unit import Unit
from pytest_skillbench.runs.benchmark import Benchmark
from pytest_skillbench.runs.request import Request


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


def select(request: Request, chosen: Candidates, pytest_filters: Sequence[str]) -> Selection:
    """``chosen`` is what pytest's filters left of the candidates."""
    units, filters = chosen.units, list(pytest_filters)
    if request.targets:
        filters.append(f"--skillbench-targets={request.targets.name}")
    if chosen.retry_of:
        filters.append(f"--skillbench-retry={chosen.retry_of}")
    if request.limit is not None:
        units = sample(units, request.limit, request.seed)
        filters += [f"--skillbench-limit={request.limit}", f"--skillbench-seed={request.seed}"]
    mine = _shard(units, *request.shard) if request.shard else units
    return Selection(mine, units, tuple(filters), chosen.retry_of)


def shuffle_key(unit_id: str, seed: int = 0) -> bytes:
    """Sorting by it is a shuffle that is the same on every machine and Python version."""
    return hashlib.blake2b(f"order:{seed}:{unit_id}".encode(), digest_size=8).digest()


def _shard(units: Sequence[Unit], index: int, count: int) -> list[Unit]:
    """Dealt like cards, so that every shard has its share of each label."""
    deck = sorted(units, key=lambda unit: (unit.label, shuffle_key(unit.id)))
    return sorted(deck[index - 1 :: count], key=lambda unit: unit.id)
