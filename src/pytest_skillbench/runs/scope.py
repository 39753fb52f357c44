"""Narrows a corpus to a run's units, before and after pytest's own -k and -m."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_skillbench.corpora.sampling import read_targets, sample
from pytest_skillbench.model.run import Row, Run, opaque_id
from pytest_skillbench.model.unit import Unit
from pytest_skillbench.runs.benchmark import Benchmark
from pytest_skillbench.runs.opening import open_run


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
    names_holdout: bool = False


def candidates(benchmark: Benchmark) -> Candidates:
    subset, units = benchmark.request.subset, benchmark.corpus.units
    wanted, retry_of = {unit.id for unit in units}, None
    if benchmark.resumed:
        wanted &= {row.unit.id for row in benchmark.resumed.all_rows}
    if subset.targets:
        corpora = benchmark.corpora.loaded.values()  # a target need be in only one of them
        wanted &= read_targets(
            subset.targets, [it for each in corpora for it in each.published_units]
        )
    if subset.retry:
        run = open_run(subset.retry, benchmark.store).run
        # A scorecard has stand-ins for the ids of held-out units.
        rows = run.all_rows if benchmark.variants else run.original_rows
        units_again = (it.unit for it in rows if _is_worth_a_retry(it, run))
        again = {opaque_id(unit.original or unit.id) for unit in units_again}
        wanted = {unit_id for unit_id in wanted if opaque_id(unit_id) in again}
        retry_of = run.info.id
    return Candidates([unit for unit in units if unit.id in wanted], retry_of)


def _is_worth_a_retry(row: Row, run: Run) -> bool:
    cell = run.cell(row)
    return cell.wrong if cell else run.info.policy.flags(row.result) is None


def select(benchmark: Benchmark, chosen: Candidates, pytest_filters: Sequence[str]) -> Selection:
    """``chosen`` is what pytest's filters left of the candidates."""
    subset, units, filters = benchmark.request.subset, chosen.units, list(pytest_filters)
    if subset.targets:
        filters.append(f"--skillbench-targets={subset.targets.name}")
    if chosen.retry_of:
        filters.append(f"--skillbench-retry={chosen.retry_of}")
    if subset.limit is not None:
        units = sample_beside(benchmark.judge.baseline, units, subset.limit, subset.seed)
        filters += [f"--skillbench-limit={subset.limit}", f"--skillbench-seed={subset.seed}"]
    mine = _shard(units, *subset.shard) if subset.shard else units
    undrawn = frozenset(unit.id for unit in chosen.units) - {unit.id for unit in units}
    return Selection(mine, units, tuple(filters), chosen.retry_of, undrawn)


def sample_beside(base: Run | None, units: Sequence[Unit], limit: int, seed: int) -> list[Unit]:
    """A sample that can be compared with the baseline, and a second one of the new units."""
    if base is None:
        return sample(units, limit, seed)
    scope, in_base = base.info.scope, {opaque_id(row.unit.id) for row in base.original_rows}
    was_left_out, was_undrawn = scope.was_left_out(), scope.was_undrawn()
    own: list[Unit] = []
    old: list[Unit] = []
    new: list[Unit] = []
    for unit in units:
        is_own = opaque_id(unit.id) in in_base
        (own if is_own else old if was_left_out(unit.id) else new).append(unit)
    # What the baseline's own filters left out must not go unsampled for that reason.
    beyond = [unit for unit in old if not was_undrawn(unit.id)]
    if own and scope.limit == limit:  # whatever has happened to the corpus or its labels since
        drawn = own + sample(beyond, limit, seed)
    else:
        drawn = sample(own + old, limit, seed, first={unit.id for unit in own + beyond})
    return sorted(drawn + sample(new, limit, seed), key=lambda unit: unit.id)


def shuffle_key(unit_id: str, seed: int = 0) -> bytes:
    """Sorting by it is a shuffle that is the same on every machine and Python version."""
    return hashlib.blake2b(f"order:{seed}:{unit_id}".encode(), digest_size=8).digest()


def _shard(units: Sequence[Unit], index: int, count: int) -> list[Unit]:
    """Dealt like cards, so that every shard has its share of each label."""
    deck = sorted(units, key=lambda unit: (unit.label, shuffle_key(unit.id)))
    return sorted(deck[index - 1 :: count], key=lambda unit: unit.id)
