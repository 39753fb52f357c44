"""Follows a run from the controller: takes in the test reports, shows progress, and folds."""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress

import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import counted
from pytest_skillbench.plugin.console import Console, progress_line
from pytest_skillbench.plugin.interpreter import on_stop_signal
from pytest_skillbench.plugin.items import INTERRUPTED, SCAN_ENTRY, STOP_REASON, UNSAVED
from pytest_skillbench.plugin.outcomes import CATEGORY, OWN_FAILURE, RERUN
from pytest_skillbench.runs.forecast import Progress
from pytest_skillbench.runs.recorder import LiveRun
from pytest_skillbench.runs.scanning import TaskKey
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.journal import ScanEntry

FOLD_SECONDS = 15.0
PROGRESS_SECONDS = 20.0


class RunMonitor:
    def __init__(self, live: LiveRun, node_ids: dict[TaskKey, str], console: Console) -> None:
        self.live = live
        self.unreported = {node_ids[task.key]: task for task in live.plan.tasks}
        """By node id."""
        self.saw_failure = False
        self._stop, self._console = live.stop, console
        self._progress = Progress(live.plan)
        self._last_progress = time.monotonic()
        self._last_tries: dict[str, ScanEntry] = {}
        self._rerunning: set[str] = set()

    @contextmanager
    def watching(self, store: Store) -> Iterator[None]:
        """Catches the stop signals, and folds the journals now and then."""

        def fold() -> None:
            while not ended.wait(FOLD_SECONDS):
                with suppress(SetupError):  # it is reported at the end, if it lasts
                    store.try_folding()

        ended = threading.Event()
        folding = threading.Thread(target=fold, daemon=True)
        folding.start()
        try:
            with on_stop_signal(lambda: self._stop.request(INTERRUPTED, cancel=True)):
                yield
        finally:
            ended.set()
            folding.join()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """However the loop ends, the run ends with a summary and no traceback."""
        try:
            return (yield)
        except (KeyboardInterrupt, session.Failed):
            reason = str(session.shouldfail or session.shouldstop or INTERRUPTED)
            maxfail = session.config.getoption("maxfail")
            if maxfail and session.testsfailed >= maxfail and not self._stop.reason:
                self.live.note(hit_maxfail=True)
                reason = (
                    f"pytest stops after {counted(maxfail, 'failed item')}, as --maxfail or -x "
                    "asks (see addopts too). --maxfail=0 lifts that limit."
                )
            elif session.shouldstop and session.config.getoption("stepwise", False):
                reason = "--stepwise stops at a failed item. Leave it out to get past one."
            self._stop.request(reason, cancel=True)
            return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Taken off, since the terminal plugin keeps every report to the end.
        carried = vars(report)
        self._stop.request(carried.pop(STOP_REASON, None))
        if payload := carried.pop(SCAN_ENTRY, None):
            entry = ScanEntry.model_validate_json(payload)
            self.add(report.nodeid, entry, unsaved=carried.pop(UNSAVED, False))
        if str(report.outcome) == RERUN:
            self._rerunning.add(report.nodeid)
        elif report.when == "teardown" and report.nodeid in self._rerunning:
            report.when = "setup"  # or JUnit would close the case, and list the unit twice
        elif CATEGORY in carried or not report.passed:
            self._settle(report)
        elif report.when == "setup":
            self._rerunning.discard(report.nodeid)

    def add(self, node_id: str, entry: ScanEntry, *, unsaved: bool) -> None:
        """One try at an item. It counts once the item's last report has come."""
        if self.live.add(entry, unsaved=unsaved):
            self._last_tries[node_id] = entry

    def pytest_runtest_logfinish(self) -> None:
        if time.monotonic() - self._last_progress >= PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            if (so_far := self._progress.so_far()).done < so_far.planned:
                self._console.write([progress_line(so_far)])

    def check_all_reported(self) -> None:
        """xdist gives up without an exception once too many workers have died."""
        if self.unreported:
            self._stop.request("pytest ended before every item had run.")

    def _settle(self, report: pytest.TestReport) -> None:
        self.unreported.pop(report.nodeid, None)
        self._rerunning.discard(report.nodeid)
        self.saw_failure |= report.failed
        if report.failed and not getattr(report, OWN_FAILURE, False):
            self.live.note(other_failures=self.live.info.ending.other_failures + 1)
        if entry := self._last_tries.pop(report.nodeid, None):
            key = entry.unit_id, entry.repeat
            self.live.settle(key, entry.scan.result)
            self._progress.add(key, entry.scan)
