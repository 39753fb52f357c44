"""Joins scans into one run, by a resume or a merge, if they are of the same experiment."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce

from pytest_skillbench.analysis.comparison.pairing import differences
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.pair import Pair, naming
from pytest_skillbench.model.run import (
    Criteria,
    PlannedUnit,
    Run,
    RunInfo,
    Status,
    longest_deadline,
    marks_without,
)
from pytest_skillbench.model.scan import Scored
from pytest_skillbench.model.text import counted
from pytest_skillbench.runs.opening import PairStore, open_run
from pytest_skillbench.runs.record import corpus_digest, new_run_id
from pytest_skillbench.store.database import Store


def load(store: Store, ref: str) -> Run:
    """Opens a run to resume it."""
    run = open_run(ref, store, needs="the scans that a resume adds to").run
    if run.info.status is Status.RUNNING:
        raise SetupError(f"The run {run.info.id} is still going. Wait for it, or stop it first.")
    if run.info.ending.voided:
        raise SetupError(
            f"The run {run.info.id} cannot be resumed, because it is void. "
            f"{run.info.ending.voided} "
            "Leave out --skillbench-resume. A new run reuses the scans that still hold."
        )
    return run


def check_unchanged(run: Run, now: RunInfo, units: Sequence[PlannedUnit]) -> None:
    """Refuses a resume whose scans would not be of the run's own scanner and units."""
    old, new = run.info.scanner, now.scanner
    is_upgraded = old.adapter == new.adapter and old.adapter_version != new.adapter_version
    if is_upgraded and old.fingerprint != new.fingerprint:
        raise SetupError(
            f"The run {run.info.id} cannot be resumed, because an earlier version of "
            "pytest-skillbench or of the adapter made it, and its scans are not reused. "
            "Leave out --skillbench-resume to scan everything again."
        )
    if now.scanner.sandboxed and not run.info.scanner.sandboxed:
        raise SetupError(
            f"The run {run.info.id} cannot be resumed, because it ran unconfined, and its scanner "
            "is now confined. To finish it, put sandbox = false in the scanner's table. Or leave "
            "out --skillbench-resume: a new run replays the recorded model calls."
        )
    if changes := [*_corpus_changes(run, now, units), *experiment_changes(run.info, now)]:
        listed = "".join(f"\n  {change}" for change in changes)
        raise SetupError(
            f"The run {run.info.id} cannot be resumed, because its set-up has changed:{listed}\n"
            "Put that back, or leave out --skillbench-resume. A new run reuses what still holds."
        )
    would_join = len({isinstance(row.result, Scored) for row in run.all_rows}) > 1
    if would_join and (doubt := doubt_about_scanner(run.info, now)):
        raise SetupError(
            f"The run {run.info.id} cannot be resumed, because {doubt}. Put back what has changed, "
            "if anything. Or name the scanner's rules in watch and leave out --skillbench-resume: "
            "a new run replays the recorded model calls."
        )


def doubt_about_scanner(one: RunInfo, other: RunInfo) -> str | None:
    """Why two sessions with one fingerprint may still have run different rules."""
    pair = (one.scanner, other.scanner)
    if any(it.reusable or it.surroundings == it.fingerprint for it in pair):
        return None
    lack = f"the fingerprint of {one.scanner.name} does not cover its rules"
    if one.scanner.surroundings and other.scanner.surroundings:
        if one.scanner.surroundings == other.scanner.surroundings:
            return None
        return f"{lack}, and the commit, or a file or variable that it may read, has changed"
    # An earlier release recorded only the commit.
    is_clean = one.provenance.git_dirty is False and other.provenance.git_dirty is False
    if is_clean and one.provenance.git_commit == other.provenance.git_commit:
        return None
    return f"{lack}, and no git commit shows that they are the same"


def reopened(run: RunInfo, now: RunInfo) -> RunInfo:
    """The run's record, with what this session may change, and without its earlier ending."""
    then, here = run.provenance, now.provenance
    return run.changed(
        format=now.format, name=now.name, criteria=now.criteria, ending=now.ending
    ).changed(
        fresh=here.fresh,
        deadline=here.deadline,
        workers=here.workers,
        xfailed=run.ending.xfailed,
        # All its scans are credited to the first commit, even if another is checked out now.
        git_dirty=then.git_dirty or then.git_commit != here.git_commit or here.git_dirty,
    )


def experiment_changes(before: RunInfo, now: RunInfo) -> list[str]:
    """Says what keeps the scans of two sessions from being one run. Empty if nothing does."""
    if before.identity == now.identity:
        return []
    # A finished run names the models that were called; the one that was asked for is a setting.
    scanner = now.scanner.model_copy(update={"model": before.scanner.model})
    scope = before.scope.model_copy(update={"kinds": now.scope.kinds})
    measured = before.changed(experiment=now.experiment, policy=now.policy, scope=scope)
    found = differences(before, measured.changed(scanner=scanner))
    changes = [f"{it.what}: {it.base or 'none'}, now {it.head or 'none'}" for it in found]
    return changes or ["it measures something else"]


def _corpus_changes(run: Run, now: RunInfo, units: Sequence[PlannedUnit]) -> Iterator[str]:
    if (before := run.info.scope.corpus_units) != now.scope.corpus_units:
        yield f"corpus: {counted(before, 'unit')}, now {now.scope.corpus_units:,}"
    current = {unit.id: unit for unit in units}
    changes: dict[str, list[str]] = {}
    for then in {row.unit.id: row.unit for row in run.all_rows}.values():
        if (unit := current.get(then.id)) is None:
            changes.setdefault("gone", []).append(then.id)
        elif unit.label != then.label:
            changes.setdefault("relabelled", []).append(then.id)
        elif unit.digest != then.digest:
            changes.setdefault("with changed files", []).append(then.id)
    for change, ids in changes.items():
        yield f"corpus: {counted(len(ids), 'unit')} {change}, such as {ids[0]}"


def shards_by_run(stores: Sequence[Store]) -> list[list[tuple[Store, str]]]:
    """For each run that the last sharded command made, its shards' stores and ids."""
    pairs: list[Pair] = []
    for store in stores:
        shards = [run for run in store.runs() if run.scope.shard]
        if first := shards and shards[0].provenance.first_run:
            pairs += [Pair.of(it) for it in reversed(shards) if it.provenance.first_run == first]
    if not pairs:
        return [[(store, info.id) for store in stores for info in newest_shards(store)]]
    found = []
    for pair in dict.fromkeys(pairs):
        with naming(pair):
            own = [(it, newest_shards(PairStore(it.path, pair))) for it in stores]
        found.append([(store, info.id) for store, infos in own for info in infos])
    return found


def newest_shards(store: Store) -> list[RunInfo]:
    """The database's last shard, and the newest of each that it holds of the same run."""
    shards = [run for run in store.runs() if run.scope.shard and not run.provenance.base_ref]
    if not shards:
        raise SetupError(f"{store.path} holds no shard. Make them with --skillbench-shard=I/N.")
    alike = [run for run in reversed(shards) if not _differences(shards[0], run)]
    return list({run.scope.shard: run for run in alike}.values())


def merged_record(shards: Sequence[Run]) -> RunInfo:
    """The record of the whole run. Refuses shards that do not add up to one."""
    infos = sorted((shard.info for shard in shards), key=_place)
    first = infos[0]
    for info in infos:
        _check_belongs(first, info)
    _check_each_is_there_once(infos)
    units = {row.unit.id: row.unit for shard in shards for row in shard.all_rows}
    if corpus_digest(units.values()) != first.scope.selection_digest:
        raise SetupError(
            "The shards do not add up to the units that were selected. Run them again."
        )
    stopped = [info for info in infos if info.status is not Status.COMPLETE]
    voided = next(
        (f"Shard {_name(it)}: {it.ending.voided}" for it in infos if it.ending.voided), None
    )
    scope = {
        "shard": None,
        "selection_digest": None,
        "unselected": marks_without(first.scope.unselected, units),
    }
    return first.changed(
        id=new_run_id(),
        status=Status.INTERRUPTED if stopped else Status.COMPLETE,
        stop_reason=f"Shard {_name(stopped[0])} was not finished." if stopped else None,
        started_at=min(info.provenance.started_at for info in infos),
        finished_at=max(info.ending.finished_at or info.provenance.started_at for info in infos),
        corpus_digest=first.scope.selection_digest,
        scope=first.scope.model_copy(update=scope),
        criteria=reduce(Criteria.joined, (info.criteria for info in infos)),
        rescans=tuple(each for info in infos for each in info.ending.rescans),
        format=max(info.format for info in infos),
        voided=voided,
        hit_maxfail=any(info.ending.hit_maxfail for info in stopped),
        other_failures=sum(info.ending.other_failures for info in infos),
        xfailed=tuple(sorted(key for info in infos for key in info.ending.xfailed)),
        git_dirty=any(info.provenance.git_dirty for info in infos) or first.provenance.git_dirty,
        deadline=longest_deadline([info.provenance.deadline for info in infos]),
        workers=sum(info.provenance.workers for info in infos),
        command=_without_shard(first.provenance.command),
        host=", ".join(dict.fromkeys(info.provenance.host for info in infos)),
    )


def check_one_baseline(shards: Sequence[Run]) -> None:
    if len({shard.info.criteria.baseline_id for shard in shards} - {None}) > 1:
        raise SetupError(
            "The shards were compared with different baselines. Name one with --baseline."
        )


def _place(info: RunInfo) -> tuple[int, int]:
    assert info.scope.shard
    return info.scope.shard


def _name(info: RunInfo) -> str:
    return "{}/{}".format(*_place(info))


def _differences(one: RunInfo, other: RunInfo) -> list[str]:
    found = experiment_changes(one, other)
    if _place(one)[1] != _place(other)[1]:
        found.append("they split the run into different numbers of shards")
    if one.scope.selection_digest != other.scope.selection_digest:
        found.append("they were cut from different units, labels or files")
    if len({one.provenance.git_commit, other.provenance.git_commit} - {None}) > 1:
        found.append("they were made at different commits")
    return found


def _check_belongs(first: RunInfo, info: RunInfo) -> None:
    if info.status is Status.RUNNING:
        raise SetupError(f"Shard {_name(info)} is still going. Merge when it has ended.")
    if found := _differences(first, info):
        raise SetupError(
            f"Shards {_name(first)} and {_name(info)} do not belong together: {'; '.join(found)}. "
            "Run every shard with the same command, corpus and scanner."
        )
    if info is not first and (doubt := doubt_about_scanner(first, info)):
        raise SetupError(
            f"Shards {_name(first)} and {_name(info)} cannot be merged, because {doubt}. Name the "
            "scanner's rules in watch, and run the shards again."
        )


def _check_each_is_there_once(infos: Sequence[RunInfo]) -> None:
    given, count = Counter(_place(info)[0] for info in infos), _place(infos[0])[1]
    if twice := [index for index, times in given.items() if times > 1]:
        raise SetupError(f"The shards overlap: {twice[0]}/{count} is given twice. Leave one out.")
    if missing := [f"{index}/{count}" for index in range(1, count + 1) if index not in given]:
        raise SetupError(
            f"These shards are missing: {', '.join(missing)}. Name their databases too."
        )


def _without_shard(command: str) -> str:
    return re.sub(r" --skillbench-shard[= ]\S+", "", command)
