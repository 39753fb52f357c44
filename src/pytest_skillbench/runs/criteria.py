"""What a run is judged by. pytest and every command read it and apply it here, and nowhere else."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_skillbench.analysis.assessment import Assessment, assess
from pytest_skillbench.analysis.comparison import check_baseline, check_finished
from pytest_skillbench.analysis.gates import check_gates, parse_gate, parse_number
from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.exit_codes import EXIT_PASSED
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import DEFAULT_PREVALENCE, PlannedUnit, Run, RunInfo
from pytest_skillbench.model.text import storable
from pytest_skillbench.store.database import LATEST, Store
from pytest_skillbench.store.scorecard_reader import read_scorecard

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
    if baseline == "":  # an unset shell variable, most likely, which must not pass for no baseline
        raise SetupError(f"{prefix}baseline=: it is empty. Give it a value, or leave it out.")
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
        self._given, self._own, self._rootdir = given, own, rootdir
        self._stores = (store, *other_stores)
        self.policy = given.policy(own.policy if own else Policy())
        self.gates = [parse_gate(text) for text in given.gates or (own.gates if own else ())]
        self.strict = bool(own and own.strict) if given.strict is None else given.strict
        self.baseline: Run | None = None
        self.baseline_problem: str | None = None
        """Why the run's own baseline cannot be had again."""
        self.file_to_update = self._file_to_update() if given.update_baseline else None
        if self.file_to_update:
            self.baseline = _replaceable(self.file_to_update)
        elif given.baseline:
            self.baseline = self._named_baseline(given.baseline)
            check_finished(self.baseline.info)
        elif own and own.baseline and own.format > 1:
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

    def stamped(self, info: RunInfo) -> RunInfo:
        own = self._own
        update = {
            "policy": self.policy,
            "gates": tuple(gate.text for gate in self.gates),
            "strict": self.strict,
            "prevalence": self._given.prevalence or (own.prevalence if own else DEFAULT_PREVALENCE),
            "baseline": own and own.baseline,
            "baseline_id": own and own.baseline_id,
            "update_baseline": bool(own and own.update_baseline and not self._given.baseline),
        }
        if file := self.file_to_update:
            update |= {
                "baseline": storable(os.path.relpath(file, self._rootdir)),
                "baseline_id": self.baseline and self.baseline.info.id,
                "update_baseline": True,
            }
        elif (base := self.baseline) and self._given.baseline:
            ref = os.path.relpath(base.scorecard, self._rootdir) if base.scorecard else base.info.id
            update |= {"baseline": storable(ref), "baseline_id": base.info.id}
        return info.model_copy(update=update)

    def assess(self, run: Run) -> Assessment:
        """Its ``exit_code`` is the judgement."""
        if run.info.policy != self.policy:
            run = run.under(self.policy)
        run = replace(run, info=self.stamped(run.info))
        refs = {run.info.baseline, self._own and self._own.baseline}
        return replace(
            assess(run, baseline=self.baseline, baseline_problem=self.baseline_problem),
            baseline_files=tuple(self._rootdir / ref for ref in refs if ref),
        )

    def _file_to_update(self) -> Path:
        own = self._own and self._own.baseline
        file = Path(self._given.baseline or self._rootdir / (own or ""))
        if file.suffix.lower() != ".json" and not file.is_file():
            raise SetupError(
                "--skillbench-update-baseline needs a file to write. Name it, as in "
                "--skillbench-baseline=baseline.json."
            )
        return file

    def _named_baseline(self, ref: str) -> Run:
        """A run that failed does not take over the name of the baseline that it failed against."""
        store = self._stores[0]
        if ref.lower().endswith(".json") and not os.path.lexists(os.path.expanduser(ref)):
            raise SetupError(
                f"Cannot read {ref}: there is no such file. Check the path, or create the baseline "
                "with pytest's --skillbench-update-baseline."
            )
        run = load_run(ref, store)
        if run.scorecard or ref == LATEST or run.info.name != ref:
            return run
        namesakes = {info.id for info in store.runs() if info.name == ref}
        while (earlier := run.info.baseline_id) in namesakes - {run.info.id}:
            namesakes.remove(run.info.id)
            base = store.load(earlier)
            if assess(run, baseline=base).exit_code == EXIT_PASSED:
                break
            run = base
        return run

    def _own_baseline(self, own: RunInfo) -> Run:
        """The very run that it was judged against, wherever that still is."""
        assert own.baseline
        file, wanted = self._rootdir / own.baseline, own.baseline_id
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
    if base.info.status.unfinished or base.info.voided:
        raise SetupError(f"its baseline {base.info.id} has since been resumed, and did not finish")
    return base


def load_run(ref: str, store: Store) -> Run:
    """A stored run, or a scorecard."""
    path = Path(os.path.expanduser(ref))
    if path.suffix.lower() == ".json" or os.path.isfile(path):
        return read_scorecard(path)
    return store.load(ref)
