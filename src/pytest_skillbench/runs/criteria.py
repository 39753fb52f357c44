"""What a run is judged by. pytest and every command read it and apply it here, and nowhere else."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_skillbench.analysis.assessment import Assessment, assess
from pytest_skillbench.analysis.comparison import check_baseline, check_finished
from pytest_skillbench.analysis.gates import check_gates, parse_gate, parse_number
from pytest_skillbench.analysis.holdout import with_real_ids
from pytest_skillbench.analysis.ratchet import why_not_advanced, why_too_narrow
from pytest_skillbench.model.errors import EXIT_PASSED, SetupError, suggestion
from pytest_skillbench.model.files import check_writable
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import DEFAULT_PREVALENCE, PlannedUnit, Run, RunInfo
from pytest_skillbench.model.text import printable, storable
from pytest_skillbench.runs.rootdir import Project, find_project
from pytest_skillbench.store.database import LATEST, Store
from pytest_skillbench.store.scorecard_reader import read_scorecard

# An unset shell variable, most likely, which must not pass for no baseline.
_EMPTY_BASELINE = "--baseline=: it is empty. Give it a value, or leave it out."
_POSITIVE_LABELS = ("malicious", "suspicious")


@dataclass(frozen=True)
class Criteria:
    """What the user gave. For each part that is not given, a stored run keeps its own."""

    gates: tuple[str, ...] = ()
    positive: str | None = None
    threshold: float | None = None
    strict: bool | None = None
    prevalence: float | None = None
    baseline: str | None = None
    update_baseline: bool = False
    holdout: bool = False
    """Name the held-out units too."""

    def policy(self, own: Policy) -> Policy:
        threshold = own.threshold if self.threshold is None else self.threshold
        return Policy.model_validate(
            {"positive": self.positive or own.positive, "threshold": threshold}
        )


def parse_criteria(
    prefix: str,
    *,
    gates: Iterable[str] = (),
    min_recall: str | float | None = None,
    positive: str | None = None,
    threshold: str | float | None = None,
    strict: bool | None = None,
    prevalence: str | float | None = None,
    baseline: str | None = None,
    update_baseline: bool = False,
) -> Criteria:
    """``prefix`` starts an option's name in a message: ``--skillbench-`` or ``--``."""
    if positive is not None and (positive := positive.strip().lower()) not in _POSITIVE_LABELS:
        advice = suggestion(positive, _POSITIVE_LABELS)
        raise SetupError(f"{prefix}positive cannot be {positive!r}. {advice}")
    if min_recall is not None:
        recall = _number(min_recall)
        if math.isnan(recall):
            raise SetupError(
                f"{prefix}min-recall must be a number such as 0.9 or 90%, not {min_recall!r}."
            )
        gates = (f"recall>={recall:.12g}", *gates)
    score = None if threshold is None else _number(threshold)
    if score is not None and (not math.isfinite(score) or "%" in str(threshold)):
        raise SetupError(f"{prefix}threshold must be a finite number, not {threshold!r}.")
    share = None if prevalence is None else _number(prevalence)
    if share is not None and not 0 < share < 1:
        raise SetupError(
            f"{prefix}prevalence must be a share between 0 and 1, such as 0.01 or 1%, "
            f"not {prevalence!r}."
        )
    texts = tuple(dict.fromkeys(parse_gate(text).text for text in gates))
    return Criteria(texts, positive, score, strict, share, baseline, update_baseline)


def with_project_criteria(typed: Criteria, project: Project, own: RunInfo | None) -> Criteria:
    """For a command that makes a run. The ini file gives what is neither typed nor its own."""
    gates, min_recall = project.added("gate"), project.added("min-recall")
    if not (gates or min_recall):  # as for pytest, any option replaces all the keys' gates
        gates, min_recall = project.key("gates"), project.key("min_recall")
    baseline = project.value("baseline") or None
    if baseline and (is_file(file := project.paths("baseline", "baseline")[-1])):
        baseline = str(file)
    if typed.baseline == "":
        check_baseline_option(typed, project)
        gates, baseline = [it for it in gates if not parse_gate(it).on_comparison], None
    ini = parse_criteria(
        "The ini key skillbench_",
        gates=gates,
        min_recall=min_recall[-1] if min_recall else None,
        baseline=baseline,
        **{} if own else _policy_keys(project),
    )
    return replace(
        typed,
        gates=typed.gates or (() if own and own.criteria.gates else ini.gates),
        baseline=typed.baseline or (None if own and own.criteria.baseline else ini.baseline),
        positive=typed.positive or ini.positive,
        threshold=ini.threshold if typed.threshold is None else typed.threshold,
        prevalence=typed.prevalence or ini.prevalence,
        strict=ini.strict,
    )


def check_baseline_option(typed: Criteria, project: Project) -> None:
    """An empty one may only clear the ini file's."""
    if typed.baseline == "" and not project.value("baseline"):
        raise SetupError(_EMPTY_BASELINE)


def _policy_keys(project: Project) -> dict[str, Any]:
    keys = {name: project.value(name) for name in ("positive", "threshold", "prevalence")}
    return {**keys, "strict": project.is_on("strict")}


def is_file(ref: Path) -> bool:
    """Whether a reference to a run means a scorecard."""
    return ref.suffix.lower() == ".json" or os.path.isfile(ref)


def _number(given: str | float) -> float:
    """NaN for what is no number."""
    number = parse_number(str(given).strip())
    return math.nan if number is None else number


class Judge:
    """The criteria in force for one run: what was given, and otherwise the run's ``own``.

    A run is stamped with them before it is stored. Its exit code then follows from the stored
    run and its baseline alone, so it is the same from pytest and from every command.
    """

    def __init__(
        self,
        given: Criteria,
        store: Store,
        rootdir: Path,
        own: RunInfo | None = None,
        *,
        other_stores: Sequence[Store] = (),
    ) -> None:
        """``other_stores`` may hold the run's own baseline, as a shard's database does."""
        if given.baseline == "":
            raise SetupError(_EMPTY_BASELINE)
        self._given, self._own, self._rootdir = given, own, rootdir
        self._stores = (store, *other_stores)
        self.policy = given.policy(own.policy if own else Policy())
        self.gates = [
            parse_gate(text) for text in given.gates or (own.criteria.gates if own else ())
        ]
        self.strict = bool(own and own.criteria.strict) if given.strict is None else given.strict
        self.baseline: Run | None = None
        self.baseline_problem: str | None = None
        """Why the run's own baseline cannot be had again."""
        self.file_to_update = self._file_to_update() if given.update_baseline else None
        if self.file_to_update:
            self.baseline = _replaceable(self.file_to_update)
        elif given.baseline:
            self.baseline = self._named_baseline(given.baseline)
            check_finished(self.baseline.info)
            if own and own.id == self.baseline.info.id:
                raise SetupError(
                    f"The baseline is run {own.id} itself, so the comparison could not fail. "
                    "Name an earlier run."
                )
        elif own and own.criteria.baseline and own.format > 1:
            try:
                self.baseline = self._own_baseline(own)
            except SetupError as error:
                self.baseline_problem = str(error)

    def check(self, units: Sequence[PlannedUnit], *, own_too: bool = False) -> None:
        """Refuses given gates that could never be judged, and a baseline that could fail nothing.

        A stored run's own are refused only with ``own_too``. Otherwise they fail when judged.
        """
        if self._given.gates or own_too:
            has_baseline = bool(self.baseline or self.baseline_problem or self.file_to_update)
            check_gates(self.gates, units, has_baseline=has_baseline)
        if self.baseline and (self._given.baseline or own_too) and not self.file_to_update:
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

    def stamped(self, info: RunInfo) -> RunInfo:
        own = self._own
        update = {
            "policy": self.policy,
            "gates": tuple(gate.text for gate in self.gates),
            "strict": self.strict,
            "prevalence": self._given.prevalence
            or (own.criteria.prevalence if own else DEFAULT_PREVALENCE),
            "baseline": own and own.criteria.baseline,
            "baseline_id": own and own.criteria.baseline_id,
            "baseline_name": own and own.criteria.baseline_name,
            "update_baseline": bool(
                own and own.criteria.update_baseline and not self._given.baseline
            ),
        }
        if file := self.file_to_update:
            update |= {
                "baseline": storable(os.path.relpath(file, self._rootdir)),
                "baseline_id": self.baseline and self.baseline.info.id,
                "update_baseline": True,
            }
        elif (base := self.baseline) and self._given.baseline:
            ref = os.path.relpath(base.scorecard, self._rootdir) if base.scorecard else base.info.id
            name = None if base.scorecard else self._given.baseline
            update |= {
                "baseline": storable(ref),
                "baseline_id": base.info.id,
                "baseline_name": name,
            }
        return info.changed(**update)

    def assess(self, run: Run) -> Assessment:
        """Its ``exit_code`` is the judgement."""
        if run.info.policy != self.policy:
            run = run.under(self.policy)
        run = replace(run, info=self.stamped(run.info))
        return assess(
            run,
            baseline=self.baseline,
            baseline_problem=self.baseline_problem,
            names_holdout=self._given.holdout,
        )

    @property
    def baseline_files(self) -> list[Path]:
        """The files that are the run's baseline, or the project's. They only move up."""
        files = find_project(self._rootdir).paths("baseline", "baseline")
        if self._own and self._own.criteria.baseline:
            files.append(self._rootdir / self._own.criteria.baseline)
        if self.baseline and self.baseline.scorecard:
            files.append(self.baseline.scorecard)
        return files

    def _file_to_update(self) -> Path:
        own = self._own and self._own.criteria.baseline
        file = Path(self._given.baseline or self._rootdir / (own or "")).expanduser()
        if file.suffix.lower() != ".json" and not file.is_file():
            raise SetupError(
                "Updating the baseline needs a file to write. Name it, as in "
                "--skillbench-baseline=baseline.json (--baseline for the skillbench command)."
            )
        check_writable(file, "baseline")
        return file

    def _named_baseline(self, ref: str) -> Run:
        """A name moves to a newer run only as a baseline file would."""
        store = self._stores[0]
        if ref.lower().endswith(".json") and not os.path.lexists(os.path.expanduser(ref)):
            raise SetupError(
                f"Cannot read {ref}: there is no such file. Check the path, or create the baseline "
                "with pytest's --skillbench-update-baseline."
            )
        run = load_run(ref, store)
        if run.scorecard or ref not in (LATEST, run.info.name):
            return run
        earlier = {info.id for info in store.runs() if ref in (LATEST, info.name)}
        while (base_id := run.info.criteria.baseline_id) in earlier - {run.info.id}:
            if ref == LATEST and (self._own or run.info.criteria.baseline_name != LATEST):
                break
            earlier.remove(run.info.id)
            base = store.load(base_id)
            passed = assess(run, baseline=base).exit_code == EXIT_PASSED
            if not why_not_advanced(run, base, passed=passed):
                break
            run = base
        return run

    def _own_baseline(self, own: RunInfo) -> Run:
        """The very run that it was judged against, wherever that still is."""
        assert own.criteria.baseline
        file, wanted = self._rootdir / own.criteria.baseline, own.criteria.baseline_id
        problem = f"its baseline {own.criteria.baseline} is gone"
        if file.is_file():
            try:
                run = read_scorecard(file)
            except SetupError:
                problem = f"its baseline {own.criteria.baseline} can no longer be read"
            else:
                if run.info.id == wanted:
                    return _if_still_finished(run)
                problem = (
                    f"{own.criteria.baseline} now holds another run than its baseline, {wanted}"
                )
        for store in self._stores:
            if wanted and any(info.id == wanted for info in store.runs()):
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
    """A resume can reopen a run that has served as a baseline."""
    if base.info.status.unfinished or base.info.ending.voided:
        raise SetupError(f"its baseline {base.info.id} has since been resumed, and did not finish")
    return base


def load_run(ref: str, store: Store) -> Run:
    """A stored run, or a scorecard."""
    path = Path(os.path.expanduser(ref))
    if is_file(path):
        return read_scorecard(path)
    return store.load(ref)
