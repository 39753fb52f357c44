"""The controller's part of a run: record the plan, follow the scans, decide when to stop."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from pytest_skillbench.gateway.purse import Purse
from pytest_skillbench.model.calls import bare_name
from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.run import Run, RunInfo, Status
from pytest_skillbench.model.scan import Failed, Outcome, Result, Scan
from pytest_skillbench.model.text import storable
from pytest_skillbench.runs.forecast import Progress
from pytest_skillbench.runs.plan import Plan
from pytest_skillbench.runs.scanning import SCANNER_CHANGED, SETUP_FAILED, Task, TaskKey, unscanned
from pytest_skillbench.scanners.stopping import Stop
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.journal import (
    CONTROLLER,
    Entry,
    Journal,
    ReuseEntry,
    RunEntry,
    ScanEntry,
    last_scan,
    plan_entries,
)

_DECIDED = "Every gate is decided."
_UNPAID = (Outcome.AUTH_FAILED, Outcome.REJECTED, Outcome.NOT_SCANNED)
_BLIND_SCANS = 5


class Budget:
    """Adds up spending. A scan of unknown cost, such as a timeout, counts as an average one.

    The runs that spend the same dollars are given the same ``sharers``. A run whose calls pass no
    gateway has a ``purse``, in which the other runs' gateways see its spending.
    """

    def __init__(
        self, dollars: float, sharers: list["Budget"] | None = None, purse: Purse | None = None
    ) -> None:
        self._dollars, self._purse = dollars, purse
        self._sharers = [] if sharers is None else sharers
        self._sharers.append(self)
        self._spent = 0.0
        self._priced = self._unpriced = 0
        self._unpriced_verdict = False

    def add(self, scan: Scan) -> None:
        known = [it.cost for it in scan.calls if it.tries and it.cost is not None]
        if scan.effort.cost is not None or known:  # the gateway allows for the unknown part
            self._spent += scan.effort.cost or sum(known)
            self._priced += 1
        elif scan.effort.attempts and scan.result.outcome not in _UNPAID:
            self._unpriced += 1
            self._unpriced_verdict |= scan.result.outcome is Outcome.SCORED
        if self._purse:
            self._purse.note(self.spent)

    @property
    def spent(self) -> float:
        return self._spent * (1 + self._unpriced / max(self._priced, 1))

    def objection(self) -> str | None:
        """Why no further scan may start, if so."""
        if not self._priced and (self._unpriced_verdict or self._unpriced >= _BLIND_SCANS):
            return (
                "The budget cannot be kept, because the scanner reports no token usage, or calls "
                "a model that has no price."
            )
        spent = sum(budget.spent for budget in self._sharers)
        if spent < self._dollars - 1e-9:  # sums of prices are not exact
            return None
        return f"The budget of ${self._dollars:g} is spent."


class LiveRun:
    """A started run. It takes in finished scans, and keeps the run's record and journal."""

    def __init__(
        self,
        plan: Plan,
        store: Store,
        stop: Stop,
        *,
        resumed: RunInfo | None,
        budget: Budget | None,
        base: "LiveRun | None" = None,
    ) -> None:
        """A run is not over until its ``base`` is, if it has one."""
        self.plan, self.stop, self._base = plan, stop, base
        self.info = plan.info
        """The run's record as it stands. ``end`` stores it."""
        self.progress = Progress(plan)
        self.scanned_any = False
        self._setup_failed = False
        self._store, self._resumed = store, resumed
        self._budget = budget
        self._waiting = {task.key for task in plan.to_scan}
        try:
            self._journal = Journal(store.path, plan.info.id, CONTROLLER)
            for entry in self._opening_entries():
                self._journal.append(entry)
        except RunStoppedError as error:
            raise SetupError(str(error)) from None
        for task in plan.tasks:
            if task.known:
                self._weigh(task.key, task.known)
        self.keep_to_budget()

    def keep_to_budget(self) -> None:
        """Stops the run if it has scans to make, and it or another has spent the budget."""
        if self._budget and self._waiting:
            self.stop.request(self._budget.objection())

    def note(self, **changes: object) -> None:
        self.info = self.info.changed(**changes)

    def add(self, entry: ScanEntry, *, unsaved: bool) -> bool:
        """Takes in each try at a task. False if the task has gained no result by it."""
        saved = not unsaved or all(map(self._append, entry.journalled()))
        result = entry.scan.result
        if self._budget and entry.was_paid_for:
            self._budget.add(entry.scan)
        if isinstance(result, Failed) and result.outcome is Outcome.NOT_SCANNED:
            if result.reason == SCANNER_CHANGED:
                self.void(result.message)
            elif result.reason == SETUP_FAILED and result.message == self.stop.reason:
                self._setup_failed = True
                self.stop.request(result.message, cancel=True)
            return False
        self.scanned_any |= saved
        self.keep_to_budget()
        return saved

    def settle(self, entry: ScanEntry) -> None:
        """Takes in a task's last try."""
        key = entry.unit_id, entry.repeat
        self._waiting.discard(key)
        self._weigh(key, entry.scan.result)
        self.progress.add(key, entry.scan)

    @property
    def scans_left(self) -> int:
        return len(self._waiting)

    def void(self, reason: str) -> None:
        """Stops the run, and journals at once that it can never pass, as it may yet be killed."""
        self.stop.request(reason, cancel=True)
        if self.info.ending.voided is None:
            self.note(voided=storable(reason))
            self._append(RunEntry(run=self.info), durable=True)

    def recover(self, task: Task, worker: str) -> tuple[ScanEntry, bool]:
        """How a task ended whose worker died, and whether that is still to be saved."""
        entry = last_scan(self._store.path, self.plan.info.id, worker)
        if entry is not None and (entry.unit_id, entry.repeat) == task.key:
            return entry, False
        message = f"The worker {worker} died while it held this unit."
        lost = Failed(outcome=Outcome.ERROR, reason="worker_lost", message=message)
        return self._entry(task, Scan(result=lost)), True

    @property
    def never_began(self) -> bool:
        """True if the scanner could not be set up, and no scan was made."""
        return self._setup_failed and not self.scanned_any

    def end(self) -> Run:
        """Closes the record, and reads the run back as any other reader would see it."""
        self.note(finished_at=datetime.now(UTC), **self._ending())
        if self.info.scanner.model_backed:
            self._credit_the_models_called()
        self._append(RunEntry(run=self.info), durable=True)
        self._journal.close()
        run = self._store.load(self.info.id)
        return replace(run, info=self.info)  # a full disk may have kept the ending out

    def discard(self) -> None:
        """Removes a run that could not begin, so that it does not become the latest."""
        if self._resumed:
            self._append(RunEntry(run=self._resumed))
        self._journal.close()
        if not self._resumed:
            with suppress(SetupError):
                self._store.remove([self.plan.info.id], keep_reused=True)

    def _credit_the_models_called(self) -> None:
        """Records the models that the scanner really called, whatever its profile says."""
        with suppress(SetupError):
            called, scanner = self._store.models_called(self.info.id), self.info.scanner
            if called and list(map(bare_name, called)) != [bare_name(scanner.model or "")]:
                self.note(scanner=scanner.model_copy(update={"model": ", ".join(called)}))

    def _ending(self) -> dict[str, object]:
        plan, both = self.plan, (self, self._base or self)
        is_waiting = any(it.scans_left for it in both)
        if not is_waiting and not any(it.plan.left_out for it in both):
            return {"status": Status.COMPLETE}
        if plan.early_stop and (self.stop.reason == _DECIDED or not is_waiting):
            return {"status": Status.STOPPED_EARLY, "early_decisions": plan.early_stop.decisions}
        if is_waiting and self.stop.reason is None:  # another plugin skipped them
            return {"status": Status.COMPLETE}
        reason = self.stop.reason or "Only a part of the run was resumed."
        return {"status": Status.INTERRUPTED, "stop_reason": reason}

    def _weigh(self, key: TaskKey, result: Result) -> None:
        if early_stop := self.plan.early_stop:
            add = early_stop.add_base if self.info.provenance.base_ref else early_stop.add
            self.stop.request(_DECIDED if add(key[0], result) else None)

    def _opening_entries(self) -> Iterator[Entry]:
        """The plan, after the known results, which so count however soon the run stops."""
        plan = self.plan
        yield from plan.derived
        if plan.reused:
            links = tuple((*key, scan_id) for key, scan_id in plan.reused.items())
            yield ReuseEntry(run_id=plan.info.id, scans=links)
        for task in plan.tasks:
            if task.rejection:
                yield self._entry(task, unscanned(task.rejection))
        yield from plan_entries(plan.info, () if self._resumed else plan.units)

    def _entry(self, task: Task, scan: Scan) -> ScanEntry:
        return ScanEntry(
            run_id=self.plan.info.id,
            unit_id=task.unit.id,
            repeat=task.repeat,
            fingerprint=self.plan.info.scanner.fingerprint,
            scan=scan,
        )

    def _append(self, entry: Entry, *, durable: bool = False) -> bool:
        try:
            self._journal.append(entry, durable=durable)
        except RunStoppedError as error:
            self.stop.request(str(error))
            return False
        return True
