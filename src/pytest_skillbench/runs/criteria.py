"""Finds a run's baseline and applies its criteria, for pytest and every command alike."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_skillbench.analysis.assessment import Assessment, assess
from pytest_skillbench.analysis.comparison import are_rivals, check_baseline, check_finished
from pytest_skillbench.analysis.gates import Gate, check_gates, parse_gate
from pytest_skillbench.analysis.holdout import with_real_ids
from pytest_skillbench.analysis.ratchet import why_not_advanced, why_too_narrow
from pytest_skillbench.model.errors import EXIT_FAILED, EXIT_PASSED, SetupError
from pytest_skillbench.model.files import check_writable
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import (
    GIT_PREFIX,
    LATEST,
    Criteria,
    PlannedUnit,
    Run,
    RunInfo,
    Status,
)
from pytest_skillbench.model.text import printable, storable
from pytest_skillbench.runs.checkout import find_commit
from pytest_skillbench.runs.opening import open_run
from pytest_skillbench.runs.rootdir import find_project
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.scorecard_reader import read_scorecard


@dataclass(frozen=True)
class Judge:
    """The criteria in force for one run, with its baseline.

    A run is stored with these criteria. Its exit code then follows from the stored run and its
    baseline alone, so it is the same from pytest and from every command.
    """

    criteria: Criteria
    given: Criteria
    """The part that the user gave now. The rest is the stored run's own."""
    baseline: Run | None
    baseline_problem: str | None
    """Why the run's own baseline cannot be had again."""
    file_to_update: Path | None
    baseline_files: Sequence[Path]
    """The files that are the run's baseline, or the project's. They only move up."""

    @property
    def policy(self) -> Policy:
        return self.criteria.policy

    @cached_property
    def gates(self) -> list[Gate]:
        return [parse_gate(text) for text in self.criteria.gates]

    def against(self, base: Run) -> "Judge":
        """With the base that a git ref stands for, as that run is now."""
        run_id, name = base.info.id, base.info.provenance.base_ref
        found = {"baseline": run_id, "baseline_id": run_id, "baseline_name": name}
        criteria = self.criteria.model_copy(update=found)
        problem = None if base.info.status is Status.RUNNING else _why_unfit(base.info)
        return replace(
            self, criteria=criteria, baseline=None if problem else base, baseline_problem=problem
        )

    def check(
        self, units: Sequence[PlannedUnit], variants: Sequence[str] = (), *, own_too: bool = False
    ) -> None:
        """Refuses given gates that could never be judged, and a baseline that could fail nothing.

        A stored run's own are refused only with ``own_too``. Otherwise they fail when judged.
        """
        if self.given.gates or own_too:
            has_baseline = bool(self.baseline or self.baseline_problem or self.file_to_update)
            check_gates(self.gates, units, has_baseline=has_baseline, variants=variants)
        is_planned = self.baseline and self.baseline.info.status is Status.RUNNING  # on these units
        is_new = (self.given.baseline or own_too) and not is_planned
        if self.baseline and is_new and not self.file_to_update:
            check_baseline(self.baseline, units)

    def check_update(self, info: RunInfo, units: Sequence[PlannedUnit]) -> None:
        """Refuses, before any scan, a plan that could not become the baseline."""
        if not self.file_to_update:
            return
        base = self.baseline and with_real_ids(self.baseline, (unit.id for unit in units))
        if problem := why_too_narrow(info, {unit.id for unit in units}, base):
            raise SetupError(
                printable(
                    f"This run cannot become the baseline, because it {problem}. Scan all its "
                    f"units, name another file, or delete {self.file_to_update} first."
                )
            )

    def assess(self, run: Run, *, names_holdout: bool = False) -> Assessment:
        """Works out the run's figures under these criteria. Its ``exit_code`` is the judgement."""
        if run.info.policy != self.policy:
            run = run.under(self.policy)
        return assess(
            run.with_info(criteria=self.criteria),
            baseline=self.baseline,
            baseline_problem=self.baseline_problem,
            names_holdout=names_holdout,
        )


def load_judge(
    given: Criteria,
    store: Store,
    rootdir: Path,
    own: RunInfo | None = None,
    *,
    other_stores: Sequence[Store] = (),
) -> Judge:
    """Lays the ``given`` criteria over those of the stored run ``own``, and opens the baseline.

    ``other_stores`` may hold the run's own baseline, as a shard's database does.
    """
    criteria = given.over(own.criteria if own else Criteria())
    baseline = problem = file = None
    resolved: dict[str, Any] = {}
    if given.update_baseline:
        file = _file_to_update(Path(given.baseline or rootdir / (criteria.baseline or "")))
        baseline = _replaceable(file)
        resolved = _reference(baseline, file, rootdir)
    elif given.baseline:
        baseline = _named_baseline(given.baseline, store, rootdir, own)
        resolved = _reference(baseline, baseline.scorecard, rootdir) | {
            "baseline_name": None if baseline.scorecard else given.baseline,
            "update_baseline": False,
        }
    elif criteria.baseline:
        try:
            baseline = _own_baseline(criteria, rootdir, (store, *other_stores))
        except SetupError as error:
            problem = str(error)
    files = [
        find_project(rootdir).setting("baseline"),
        own and own.criteria.baseline and rootdir / own.criteria.baseline,
        baseline and baseline.scorecard,
    ]
    guarded = [Path(each) for each in files if each]
    return Judge(criteria.model_copy(update=resolved), given, baseline, problem, file, guarded)


def _reference(baseline: Run | None, file: Path | None, rootdir: Path) -> dict[str, Any]:
    """The criteria by which a stored run finds this baseline again."""
    run_id = baseline.info.id if baseline else None
    place = storable(os.path.relpath(file, rootdir)) if file else run_id
    return {"baseline": place, "baseline_id": run_id}


def _file_to_update(file: Path) -> Path:
    if file.suffix.lower() != ".json" and not file.is_file():
        raise SetupError(
            "Updating the baseline needs a file to write. Name it, as in "
            "--skillbench-baseline=baseline.json (--baseline for the skillbench command)."
        )
    check_writable(file, "baseline")
    return file


def _named_baseline(ref: str, store: Store, rootdir: Path, own: RunInfo | None) -> Run:
    if ref.startswith(GIT_PREFIX):
        return _stored_base(ref, store, rootdir, own)
    if ref.lower().endswith(".json") and not os.path.lexists(os.path.expanduser(ref)):
        raise SetupError(
            f"Cannot read {ref}: there is no such file. Check the path, or create the baseline "
            "with pytest's --skillbench-update-baseline."
        )
    run = open_run(ref, store).run
    if not run.scorecard and ref in (LATEST, run.info.name):
        if run.info.status is Status.STOPPED_EARLY:  # it leaves the name where it was
            named = (info for info in store.runs() if info.answers_to(ref))
            whole = (info for info in named if info.status is not Status.STOPPED_EARLY)
            run = store.load(next(whole, run.info).id)
        run = _last_that_advanced(run, ref, store, is_new_run=own is None)
        if ref == LATEST and own is None:
            run = _last_that_passed(run, store, rootdir)
    check_finished(run.info)
    if own and own.id == run.info.id:
        raise SetupError(
            f"The baseline is run {own.id} itself, so the comparison could not fail. "
            "Name an earlier run."
        )
    return run


def _stored_base(ref: str, store: Store, rootdir: Path, own: RunInfo | None) -> Run:
    """The base that pytest made of this commit, on the same units. A command scans nothing."""
    commit = find_commit(ref.removeprefix(GIT_PREFIX), rootdir).id
    for info in store.runs():
        if own and info.provenance.git_commit == commit and _can_be_base(info, own):
            return store.load(info.id)
    raise SetupError(
        f"No run of {ref} on these units is stored, and only pytest can make one. Give pytest "
        f"--skillbench-baseline={ref}, or name another baseline."
    )


def _can_be_base(base: RunInfo, head: RunInfo) -> bool:
    """Whether it is a base of the head's scanner, with all the head's units and variants."""
    if not base.provenance.base_ref or base.id == head.id or _why_unfit(base):
        return False
    if base.id == head.criteria.baseline_id:
        return True
    is_alike = (base.scanner.name, base.corpus_digest) == (head.scanner.name, head.corpus_digest)
    is_whole = base.status is Status.COMPLETE
    return is_alike and is_whole and set(head.experiment.variants) <= set(base.experiment.variants)


def _last_that_advanced(run: Run, ref: str, store: Store, *, is_new_run: bool) -> Run:
    """Goes back from the newest run of a name, which moves on only as a baseline file would."""
    earlier = {info.id for info in store.runs() if ref in (LATEST, info.name)}
    while (base_id := run.info.criteria.baseline_id) in earlier - {run.info.id}:
        if ref == LATEST and not (is_new_run and run.info.criteria.baseline_name == LATEST):
            break
        earlier.remove(run.info.id)
        base = store.load(base_id)
        passed = assess(run, baseline=base).exit_code == EXIT_PASSED
        if not why_not_advanced(run, base, passed=passed):
            break
        run = base
    return run


def _last_that_passed(run: Run, store: Store, rootdir: Path) -> Run:
    """Goes back from a run that failed against any baseline, so that trying again fails too."""
    seen = set()
    while run.info.criteria.baseline and run.info.id not in seen and not run.scorecard:
        seen.add(run.info.id)
        try:
            base = _own_baseline(run.info.criteria, rootdir, [store])
        except SetupError:
            break
        is_rival = are_rivals(base.info, run.info)
        if is_rival or assess(run, baseline=base).exit_code != EXIT_FAILED:
            break
        run = base
    return run


def _own_baseline(own: Criteria, rootdir: Path, stores: Sequence[Store]) -> Run:
    """Finds the very run that a stored one was judged against, wherever that still is."""
    assert own.baseline
    file, wanted = rootdir / own.baseline, own.baseline_id
    if not wanted:
        raise SetupError(f"it does not record which run its baseline {own.baseline} was")
    problem = f"its baseline {own.baseline} is gone"
    if file.is_file():
        try:
            run = read_scorecard(file)
        except SetupError:
            problem = f"its baseline {own.baseline} can no longer be read"
        else:
            if run.info.id == wanted:
                return _if_still_finished(run)
            problem = f"{own.baseline} now holds another run than its baseline, {wanted}"
    for store in stores:
        if any(info.id == wanted for info in store.runs()):
            return _if_still_finished(store.load(wanted))
    raise SetupError(problem)


def _replaceable(file: Path) -> Run | None:
    """The run in it, if there is one to compare with. A file that is no scorecard is kept."""
    if not os.path.isfile(file) or not file.stat().st_size:
        return None
    try:
        return read_scorecard(file)
    except SetupError as error:
        raise SetupError(f"{error} To replace this file, delete it first.") from None


def _if_still_finished(base: Run) -> Run:
    if problem := _why_unfit(base.info):
        raise SetupError(problem)
    return base


def _why_unfit(base: RunInfo) -> str | None:
    """A base may have been stopped with its head, and a resume can reopen any baseline."""
    if not (base.status.unfinished or base.ending.voided):
        return None
    if ref := base.provenance.base_ref:
        return f"its base {ref} {'is void' if base.ending.voided else 'did not finish'}"
    return f"its baseline {base.id} has since been resumed, and did not finish"
