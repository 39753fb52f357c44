"""The controller's part of a run: record the plan, follow the scans, decide when to stop."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.run import Run, RunInfo, Status
from pytest_skillbench.model.scan import Failed, Outcome, Result, Scan
from pytest_skillbench.runs.budget import Budget
from pytest_skillbench.runs.plan import Plan
from pytest_skillbench.runs.scanning import unscanned
from pytest_skillbench.runs.task import Finished, Task, TaskKey
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.entries import Entry, ReuseEntry, RunEntry, ScanEntry, plan_entries
from pytest_skillbench.store.journal import CONTROLLER, Journal, last_scan

_DECIDED = "Every gate is decided."


class LiveRun:
    def __init__(
        self, plan: Plan, store: Store, *, resumed: RunInfo | None, budget: float | None
    ) -> None:
        self.plan = plan
        self.stop_reason: str | None = None
        self.setup_failed = False
        self._store, self._resumed = store, resumed
        self._budget = None if budget is None else Budget(budget)
        self._waiting = {task.key for task in plan.to_scan}
        self.scanned_any = False
        try:
            self._journal = Journal(store.path, plan.info.id, CONTROLLER)
            for entry in self._opening_entries():
                self._journal.append(entry)
        except RunStoppedError as error:
            raise SetupError(str(error)) from None
        for task in plan.tasks:
            if task.known:
                self._weigh(task.key, task.known)
        if self._budget and self._waiting:
            self.stop(self._budget.stop_reason)

    def stop(self, reason: str | None) -> None:
        """The first reason stands."""
        self.stop_reason = self.stop_reason or reason

    def add(self, finished: Finished) -> None:
        saved = finished.entry is None or self._append(finished.entry)
        self.setup_failed |= finished.setup_failed and self.stop_reason is None
        self.stop(finished.stop_reason)
        if not saved or finished.result.outcome is Outcome.NOT_SCANNED:
            return
        self._waiting.discard(finished.key)
        self.scanned_any = True
        self._weigh(finished.key, finished.result)
        if self._budget:
            self._budget.add(finished)
            self.stop(self._budget.stop_reason)

    def recover(self, task: Task, worker: str) -> Finished:
        """How a task ended whose worker died. It may have journalled the scan first."""
        entry = last_scan(self._store.path, self.plan.info.id, worker)
        journalled = entry is not None and (entry.unit_id, entry.repeat) == task.key
        if entry is None or not journalled:
            message = f"The worker {worker} died while it held this unit."
            lost = Failed(outcome=Outcome.ERROR, reason="worker_lost", message=message)
            entry = self._entry(task, Scan(result=lost))
        return Finished(
            unit_id=task.unit.id,
            repeat=task.repeat,
            result=entry.scan.result,
            effort=entry.scan.effort,
            entry=None if journalled else entry,
        )

    @property
    def never_began(self) -> bool:
        return self.setup_failed and not self.scanned_any

    def end(self) -> Run:
        """Closes the record, and reads the run back as any other reader would see it."""
        info = self.plan.info.model_copy(
            update={"finished_at": datetime.now(UTC), **self._ending()}
        )
        self._append(RunEntry(run=info), durable=True)
        self._journal.close()
        run = self._store.load(info.id)
        return Run(info, run.rows, run.replaced)  # a full disk may have kept the ending out

    def discard(self) -> None:
        """A run that could not begin is no run, and must not become the latest."""
        if self._resumed:
            self._append(RunEntry(run=self._resumed))
        self._journal.close()
        if not self._resumed:
            with suppress(SetupError):
                self._store.remove([self.plan.info.id], keep_reused=True)

    def _ending(self) -> dict[str, object]:
        plan = self.plan
        if not self._waiting and not plan.left_out:
            return {"status": Status.COMPLETE}
        if plan.early_stop and (self.stop_reason == _DECIDED or not self._waiting):
            return {"status": Status.STOPPED_EARLY, "early_decisions": plan.early_stop.decisions}
        if self._waiting and self.stop_reason is None:  # another plugin skipped them
            return {"status": Status.COMPLETE}
        reason = self.stop_reason or "Only a part of the run was resumed."
        return {"status": Status.INTERRUPTED, "stop_reason": reason}

    def _weigh(self, key: TaskKey, result: Result) -> None:
        early_stop = self.plan.early_stop
        if early_stop and early_stop.add(key[0], result):
            self.stop(_DECIDED)

    def _opening_entries(self) -> Iterator[Entry]:
        """What is known already counts from the start, however soon the run stops."""
        plan = self.plan
        if plan.reused:
            links = tuple((*key, scan_id) for key, scan_id in plan.reused.items())
            yield ReuseEntry(run_id=plan.info.id, scans=links)
        for task in plan.tasks:
            if isinstance(task.known, Failed):
                yield self._entry(task, unscanned(task.known))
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
            self.stop(str(error))
            return False
        return True
