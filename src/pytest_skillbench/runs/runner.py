"""A worker's part of a run: scan, journal, and only then report."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.scan import Effort, Failed, Outcome, Scan
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.runs.scanning import StagedScan, scan_unit
from pytest_skillbench.runs.task import Finished, Task
from pytest_skillbench.scanners.scanner import Scanner, Shared
from pytest_skillbench.scanners.session import Session
from pytest_skillbench.staging.workspace import workspace
from pytest_skillbench.store.entries import ScanEntry
from pytest_skillbench.store.journal import Journal

# Flushing to the disk takes about 3 ms. A quicker scan is cheaper to repeat after a power cut.
_WORTH_FLUSHING_SECONDS = 0.5


@dataclass(frozen=True)
class Job:
    """What all of a run's scans have in common."""

    run_id: str | None
    scanner: Scanner
    shared: Shared | None
    blind: bool
    database: Path | None
    """None on another machine: results then travel on the reports."""


class Runner:
    """Starts nothing until a task needs a scan."""

    def __init__(self, job: Job, name: str, notify: Callable[[str], None]) -> None:
        self._job, self._name, self._notify = job, name, notify
        self._resources = ExitStack()
        self._opened: tuple[Session, Path] | None = None
        self._journal: Journal | None = None
        self._cancelled = False

    def run(self, task: Task, deadline: float | None) -> tuple[Finished, Scan]:
        job = self._job
        try:
            session, folder = self._open()
            staged = scan_unit(
                task.unit.content,
                partial(session.scan, deadline=deadline),
                folder,
                hide=task.unit.hide,
                blind=job.blind,
                planned_digest=task.digest,
            )
        except (SetupError, RunStoppedError) as error:
            finished = _could_not_start(task, error)
            return finished, Scan(result=finished.result)
        except Exception as error:  # a fault in an adapter, or here, costs this unit and no other
            message = Secrets(job.scanner.secret_variables).mask(f"{type(error).__name__}: {error}")
            failure = Failed(outcome=Outcome.ERROR, reason="internal", message=message)
            staged = StagedScan(Scan(result=failure))
        stop_reason = self._opened[0].stop_reason if self._opened else None
        return self._record(task, staged, stop_reason), staged.scan

    def cancel(self) -> None:
        """Ends the scan under way. Safe from any thread, and from a signal handler."""
        self._cancelled = True
        if self._opened:
            self._opened[0].cancel()

    def close(self) -> None:
        self._opened = None
        self._resources.close()

    def _open(self) -> tuple[Session, Path]:
        job, enter = self._job, self._resources.enter_context
        # Before the first scan, so that none is paid for with nowhere to keep it.
        if job.database and not self._journal:
            self._journal = enter(Journal(job.database, job.run_id or "none", self._name))
        if self._opened is None:
            session = job.scanner.open(enter(workspace()), job.shared, notify=self._notify)
            self._opened = enter(session), enter(workspace())
            if self._cancelled:
                self.cancel()
        return self._opened

    def _record(self, task: Task, staged: StagedScan, stop_reason: str | None) -> Finished:
        effort = staged.scan.effort
        entry = ScanEntry(
            run_id=self._job.run_id,
            unit_id=task.unit.id,
            repeat=task.repeat,
            fingerprint=self._job.scanner.info.fingerprint,
            digest=staged.digest,
            staged_as=staged.staged_as,
            scan=staged.scan,
        )
        journalled = False
        if self._journal:
            try:
                slow = (effort.seconds or 0) >= _WORTH_FLUSHING_SECONDS
                self._journal.append(entry, durable=slow or bool(effort.cost))
                journalled = True
            except RunStoppedError as error:
                stop_reason = str(error)
        return Finished(
            unit_id=task.unit.id,
            repeat=task.repeat,
            result=staged.scan.result,
            effort=effort,
            entry=None if journalled else entry,
            stop_reason=stop_reason,
        )


def _could_not_start(task: Task, error: Exception) -> Finished:
    return Finished(
        unit_id=task.unit.id,
        repeat=task.repeat,
        result=Failed(outcome=Outcome.NOT_SCANNED, reason="stopped", message=str(error)),
        effort=Effort(attempts=0),
        stop_reason=str(error),
        setup_failed=isinstance(error, SetupError),
    )
