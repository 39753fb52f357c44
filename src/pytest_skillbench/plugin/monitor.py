"""Follows a run while it goes: results, lost workers, progress, folding and stops."""

import queue
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Result
from pytest_skillbench.plugin import announcements
from pytest_skillbench.plugin.console import Console
from pytest_skillbench.plugin.items import INTERRUPTED
from pytest_skillbench.plugin.outcomes import CATEGORY, FINISHED, Rules
from pytest_skillbench.plugin.interpreter import on_stop_signal
from pytest_skillbench.runs.forecast import Progress
from pytest_skillbench.runs.recorder import LiveRun
from pytest_skillbench.runs.task import Finished, TaskKey
from pytest_skillbench.store.database import Store

FOLD_SECONDS = 15.0
PROGRESS_SECONDS = 20.0


class Stoppable(Protocol):
    def stop(self, reason: str, *, now: bool = False) -> None: ...


class Supervisor:
    def __init__(
        self,
        live: LiveRun,
        rules: Rules,
        node_ids: dict[TaskKey, str],
        workers: Stoppable,
        console: Console,
    ) -> None:
        self.live = live
        self.unreported = {node_ids[task.key]: task for task in live.plan.tasks}
        """By node id."""
        self.saw_failure = False
        self.hit_maxfail = False
        self._rules, self._workers, self._console = rules, workers, console
        self._progress = Progress(live.plan)
        self._last_progress = time.monotonic()
        self._pass_on_stop()

    @contextmanager
    def watching(self, store: Store) -> Iterator[None]:
        """A thread folds the journals now and then, and sends what a signal handler may not."""
        wakes: queue.SimpleQueue[bool] = queue.SimpleQueue()

        def pass_on_signals() -> None:
            while wakes.get():
                self._workers.stop(INTERRUPTED, now=True)

        def fold() -> None:
            while not ended.wait(FOLD_SECONDS):
                with suppress(SetupError):  # it is reported at the end, if it lasts
                    store.try_folding()

        def interrupt() -> None:
            self.live.stop(INTERRUPTED)
            wakes.put(True)

        ended = threading.Event()
        threads = [threading.Thread(target=job, daemon=True) for job in (pass_on_signals, fold)]
        for thread in threads:
            thread.start()
        try:
            with on_stop_signal(interrupt):
                yield
        finally:
            wakes.put(False)
            ended.set()
            for thread in threads:
                thread.join()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """However the loop ends, the run ends with a summary and no traceback."""
        try:
            return (yield)
        except (KeyboardInterrupt, session.Failed):
            maxfail = session.config.getoption("maxfail")
            self.hit_maxfail = (
                bool(maxfail) and session.testsfailed >= maxfail and not self.live.stop_reason
            )
            self.live.stop(str(session.shouldfail or session.shouldstop or INTERRUPTED))
            self._workers.stop(INTERRUPTED, now=True)
            return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.saw_failure |= report.failed
        if hasattr(report, CATEGORY) or not report.passed:
            self.unreported.pop(report.nodeid, None)
        # Taken off, since the terminal plugin keeps every report to the end.
        if payload := vars(report).pop(FINISHED, None):
            self._add(Finished.model_validate_json(payload))

    def pytest_runtest_logfinish(self) -> None:
        if time.monotonic() - self._last_progress >= PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            if (standing := self._progress.standing()).done < standing.planned:
                self._console.write([announcements.progress(standing)])

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any) -> None:
        """Reports the item as any other, and makes xdist's own report its teardown."""
        worker = report.node
        report.when, report.outcome, report.longrepr = "teardown", "passed", None
        if task := self.unreported.get(crashitem):  # or it was reported before the worker died
            result = task.known or self._add(self.live.recover(task, worker.gateway.id))
            report.user_properties = self._rules.properties(task.unit.label, result)
            call = self._rules.ending(task.unit.label, result).report(crashitem, node=worker)
            worker.config.hook.pytest_runtest_logreport(report=call)

    def _add(self, finished: Finished) -> Result:
        self.live.add(finished)
        self._progress.add(finished)
        self._pass_on_stop()
        return finished.result

    def check_all_reported(self) -> None:
        """xdist gives up without an exception once too many workers have died."""
        if self.unreported:
            self.live.stop("pytest ended before every item had run.")

    def _pass_on_stop(self) -> None:
        if reason := self.live.stop_reason:
            self._workers.stop(reason, now=self.live.setup_failed)
