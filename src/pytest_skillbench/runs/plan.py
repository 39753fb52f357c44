"""Freezes a run: every planned scan, which are known already, and the order of the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_skillbench.analysis.paired_baseline import PairedBaseline
from pytest_skillbench.analysis.sequential import EarlyStop
from pytest_skillbench.model.run import PlannedUnit, Run, RunInfo, Scope, Status, id_marks
from pytest_skillbench.model.scan import Outcome, Result, Scored
from pytest_skillbench.runs import joining
from pytest_skillbench.runs.benchmark import Benchmark
from pytest_skillbench.runs.record import corpus_digest, new_run
from pytest_skillbench.runs.scanning import Task, TaskKey
from pytest_skillbench.runs.scope import Selection, shuffle_key
from pytest_skillbench.runs.survey import EarlierScans
from pytest_skillbench.runs.variant_tasks import beside_originals, variant_tasks
from pytest_skillbench.store.journal import ScanEntry


@dataclass(frozen=True)
class Plan:
    """All that a run will do, fixed before its first scan."""

    info: RunInfo
    units: Sequence[PlannedUnit]
    tasks: Sequence[Task]
    """In the order in which to start them."""
    reused: dict[TaskKey, str]
    """The earlier scan that serves each of these."""
    early_stop: EarlyStop | None
    left_out: int
    """Planned scans with no result and no task: no gate needs them, or a resume skips them."""
    derived: Sequence[ScanEntry] = ()
    """The reused scans that were worked out from members' scans, and are not stored yet."""

    @property
    def to_scan(self) -> list[Task]:
        return [task for task in self.tasks if task.known is None]


def make_plan(
    benchmark: Benchmark,
    selection: Selection,
    *,
    position: int,
    workers: int,
    deadline: float | None,
    keep_order: bool,
) -> Plan:
    """Plans the run at this ``position`` among a command's runs.

    ``keep_order`` leaves the selection in pytest's order, for options such as --ff.
    """
    request, resumed, judge = benchmark.request, benchmark.resumed, benchmark.judge
    whole = _survey(benchmark, selection)
    planned = {unit_id: task.planned for unit_id, task in whole.items()}
    judge.check([*planned.values()], [it.name for it in benchmark.variants], own_too=True)
    chosen = [whole[unit.id] for unit in selection.units]
    units = [*planned.values()] if resumed else [planned[unit.id] for unit in selection.units]
    originals = [whole[unit.id] for unit in units]
    variants = variant_tasks(benchmark.corpus, originals, benchmark.variants, request.setup.blind)
    units += [task.planned for task in variants]
    chosen = beside_originals(chosen, variants)
    info = _record(benchmark, selection, whole, units, workers=workers, deadline=deadline)
    if resumed:
        joining.check_unchanged(resumed, info, units)
        info = joining.reopened(resumed.info, info)
    judge.check_update(info, units)

    earlier = EarlierScans.of(benchmark.store, benchmark.scanner, fresh=request.execution.fresh)
    tasks, reused = _tasks(benchmark, chosen, earlier, position)
    left_out = _skipped_by_resume(resumed, tasks) if resumed else 0
    early_stop, seed, budget = None, request.subset.seed, request.execution.budget
    if judge.criteria.stop_early:
        early_stop = _early_stop(benchmark, info, units)
        by_id = {task.unit.id: task for task in tasks}
        needed = [by_id.pop(unit_id) for unit_id in early_stop.order if unit_id in by_id]
        left_out += sum(task.known is None for task in by_id.values())
        tasks = sorted(needed + [t for t in by_id.values() if t.known], key=lambda t: not t.known)
    elif budget is not None:  # what is scanned before the stop is then a fair sample
        tasks.sort(key=lambda task: (task.repeat, shuffle_key(task.unit.id, seed)))
    elif not keep_order:
        tasks = _largest_first(tasks, workers)
    return Plan(info, units, tasks, reused, early_stop, left_out, earlier.unsaved)


def _early_stop(benchmark: Benchmark, info: RunInfo, units: Sequence[PlannedUnit]) -> EarlyStop:
    judge, seed = benchmark.judge, benchmark.request.subset.seed
    if judge.baseline is None:
        return EarlyStop(judge.gates, units, judge.policy, seed)
    flipped = benchmark.store.flipped_digests(info.scanner)
    guide = _last_whole_run(benchmark, info) if judge.baseline.info.status.unfinished else None
    paired = PairedBaseline(judge.baseline, info, units, flipped=flipped, guide=guide)
    # Each build gets its own draw. Or every pull request would skip the same units.
    draw = f"{seed} {info.scanner.fingerprint}"
    return EarlyStop(judge.gates, units, judge.policy, draw, paired)


def _last_whole_run(benchmark: Benchmark, info: RunInfo) -> Run | None:
    """Of this scanner on this corpus, by any build."""
    for run in benchmark.store.runs():
        is_alike = (run.scanner.name, run.corpus.name) == (info.scanner.name, info.corpus.name)
        if is_alike and run.status is Status.COMPLETE and not run.scope.filters:
            return benchmark.store.load(run.id)
    return None


def listed_tasks(benchmark: Benchmark, selection: Selection, position: int) -> list[Task]:
    """The selection's scans with those of its variants, for a listing, which has no scanner."""
    corpus, setup = benchmark.corpus, benchmark.request.setup
    originals = benchmark.corpora.survey(corpus, selection.units, setup.blind)
    variants = variant_tasks(corpus, originals, benchmark.variants, setup.blind)
    return [
        replace(task, repeat=repeat, run=position)
        for task in beside_originals(originals, variants)
        for repeat in range(1, setup.repeats + 1)
    ]


def _survey(benchmark: Benchmark, selection: Selection) -> dict[str, Task]:
    """Surveys all shards, so that each finds the same families and can prove that it belongs."""
    units = selection.all_shards
    if benchmark.resumed:
        planned = {row.unit.id for row in benchmark.resumed.all_rows}
        units = [unit for unit in benchmark.corpus.units if unit.id in planned]
    tasks = benchmark.corpora.survey(benchmark.corpus, units, benchmark.request.setup.blind)
    return {task.unit.id: task for task in tasks}


def _record(
    benchmark: Benchmark,
    selection: Selection,
    whole: dict[str, Task],
    units: Sequence[PlannedUnit],
    *,
    workers: int,
    deadline: float | None,
) -> RunInfo:
    """The record of a new run on these units. ``whole`` has the tasks of all its shards."""
    request = benchmark.request
    covered = [name for it in benchmark.scanner.leaves if it.sources for name in it.sources.digests]
    subset = request.subset
    digest = corpus_digest(it.planned for it in whole.values()) if subset.shard else None
    scope = Scope(
        corpus_units=len(benchmark.corpus.labelled_units),
        kinds=request.setup.kinds,
        filters=selection.filters,
        limit=subset.limit,
        seed=subset.seed,
        retry_of=selection.retry_of,
        shard=subset.shard,
        selection_digest=digest,
        undrawn=id_marks(selection.undrawn),
        names_holdout=selection.names_holdout,
    )
    info = new_run(
        benchmark.corpus,
        units,
        benchmark.scanner.info,
        scope,
        project=request.rootdir,
        outputs=filter(None, (request.database, *request.reports, benchmark.judge.file_to_update)),
        sources=[request.rootdir / name for name in covered],
        name=request.name,
        fresh=request.execution.fresh,
        blind=request.setup.blind,
        deadline=deadline,
        repeats=request.setup.repeats,
        variants=tuple(variant.name for variant in benchmark.variants),
        workers=workers,
        command=request.command,
    )
    return benchmark.filed(info)


def _tasks(
    benchmark: Benchmark, chosen: Sequence[Task], earlier: EarlierScans, position: int
) -> tuple[list[Task], dict[TaskKey, str]]:
    """A task for each repeat, with its result if that is known, and the reused scans' ids."""
    request, resumed = benchmark.request, benchmark.resumed
    kept: dict[TaskKey, Result] = {
        (row.unit.id, row.repeat): row.result
        for row in (resumed.all_rows if resumed else ())
        if isinstance(row.result, Scored)
    }
    tasks, reused = [], {}
    for first in chosen:
        for repeat in range(1, request.setup.repeats + 1):
            task = replace(first, repeat=repeat, run=position)
            known = task.rejection or kept.get(task.key)
            if known is None and (scan := earlier.find(task)):
                known, reused[task.key] = scan.result, scan.scan_id
            tasks.append(replace(task, known=known) if known else earlier.with_members(task))
    return tasks, reused


def _skipped_by_resume(run: Run, tasks: Sequence[Task]) -> int:
    """Counts the scans that the run never reached, and that this resume leaves out too."""
    unreached = {
        (row.unit.id, row.repeat)
        for row in run.all_rows
        if row.result.outcome is Outcome.NOT_SCANNED
    }
    return len(unreached.difference(task.key for task in tasks))


def _largest_first(tasks: list[Task], workers: int) -> list[Task]:
    """Orders by size, so that no long scan trails at the end. What needs no scan goes last."""
    todo = [task for task in tasks if task.known is None]
    todo.sort(key=lambda task: (-(task.size or 0), task.repeat, shuffle_key(task.unit.id)))
    ordered = todo + [task for task in tasks if task.known is not None]
    if workers == 1 or len(ordered) < 2 * workers:
        return ordered
    # xdist starts each worker with two neighbours, and the second waits for the first. So each
    # of the largest is paired with one from the far end.
    pairs = zip(ordered[:workers], reversed(ordered[-workers:]), strict=True)
    return [task for pair in pairs for task in pair] + ordered[workers:-workers]
