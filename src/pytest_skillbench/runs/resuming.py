"""Finishes an earlier run, if it is still the same experiment."""

from collections.abc import Iterator, Sequence

from pytest_skillbench.analysis.comparison.pairing import differences
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import PlannedUnit, Run, RunInfo, Status
from pytest_skillbench.model.scan import Scored
from pytest_skillbench.model.text import counted
from pytest_skillbench.store.database import Store

# None of these decides a verdict, and a longer deadline is how timed-out scans get finished.
# A finished run names the models that were called; the one that was asked for is a setting.
_MAY_DIFFER = ("corpus", "filters", "shard", "deadline", "skillbench version", "scanner model")


def load(store: Store, ref: str) -> Run:
    run = store.load(ref)
    if run.info.status is Status.RUNNING:
        raise SetupError(f"The run {run.info.id} is still going. Wait for it, or stop it first.")
    if run.info.voided:
        raise SetupError(
            f"The run {run.info.id} cannot be resumed, because it is void. {run.info.voided} "
            "Leave out --skillbench-resume. A new run reuses the scans that still hold."
        )
    return run


def check_unchanged(run: Run, now: RunInfo, units: Sequence[PlannedUnit]) -> None:
    if run.info.format == 1 and run.info.scanner.fingerprint != now.scanner.fingerprint:
        raise SetupError(
            f"The run {run.info.id} cannot be resumed, because an earlier version of "
            f"pytest-skillbench ({run.info.skillbench_version}) made it, and its scans are not "
            "reused. Leave out --skillbench-resume to scan everything again."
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
    would_join = len({isinstance(row.result, Scored) for row in run.rows}) > 1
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
    is_clean = one.git_dirty is False and other.git_dirty is False
    if is_clean and one.git_commit == other.git_commit:
        return None
    return f"{lack}, and no git commit shows that they are the same"


def reopened(run: RunInfo, now: RunInfo) -> RunInfo:
    """The run's record, with what this session may change, and without its earlier ending."""
    criteria = {"format", "gates", "strict", "baseline", "baseline_id", "prevalence", "stop_early"}
    criteria |= {"update_baseline", "baseline_name"}
    ending = {"status", "stop_reason", "finished_at", "hit_maxfail", "other_failures"}
    changed = now.model_dump(include={"name", "deadline", "workers", "fresh", *criteria, *ending})
    # All its scans are credited to the first commit, even if another is checked out now.
    dirty = run.git_dirty or run.git_commit != now.git_commit or now.git_dirty
    return run.model_copy(update={**changed, "early_decisions": (), "git_dirty": dirty})


def experiment_changes(before: RunInfo, now: RunInfo) -> list[str]:
    """What keeps the scans of two sessions from being one run."""
    return [
        f"{it.what}: {it.base or 'none'}, now {it.head or 'none'}"
        for it in differences(before, now)
        if it.what not in _MAY_DIFFER
    ]


def _corpus_changes(run: Run, now: RunInfo, units: Sequence[PlannedUnit]) -> Iterator[str]:
    if (before := run.info.scope.corpus_units) != now.scope.corpus_units:
        yield f"corpus: {counted(before, 'unit')}, now {now.scope.corpus_units:,}"
    current = {unit.id: unit for unit in units}
    changes: dict[str, list[str]] = {}
    for then in {row.unit.id: row.unit for row in run.rows}.values():
        if (unit := current.get(then.id)) is None:
            changes.setdefault("gone", []).append(then.id)
        elif unit.label != then.label:
            changes.setdefault("relabelled", []).append(then.id)
        elif unit.digest != then.digest:
            changes.setdefault("with changed files", []).append(then.id)
    for change, ids in changes.items():
        yield f"corpus: {counted(len(ids), 'unit')} {change}, such as {ids[0]}"
