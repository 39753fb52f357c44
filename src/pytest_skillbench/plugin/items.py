"""Runs the test items, in an xdist worker or in the only process."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

import pytest

from pytest_skillbench.model.scan import Result, Scored
from pytest_skillbench.plugin.deadlines import item_deadline
from pytest_skillbench.plugin.outcomes import CATEGORY, FINISHED, Ending, Rules
from pytest_skillbench.runs.runner import Job, Runner
from pytest_skillbench.runs.task import Task

EXECUTOR = pytest.StashKey["Executor"]()
_ATTRIBUTES = pytest.StashKey[dict[str, str | None]]()
INTERRUPTED = "A signal stopped the run."


@dataclass(frozen=True)
class Assignment:
    """All that is needed to run a plan's items. Workers get it frozen, so all collect alike."""

    job: Job
    tasks: tuple[Task, ...]
    repeats: int
    rules: Rules
    deadline: float | None


def task_of(item: pytest.Item) -> Task | None:
    """None for the one skipped item that pytest makes of an empty list."""
    callspec = getattr(item, "callspec", None)
    task = callspec.params.get("task") if callspec else None
    return task if isinstance(task, Task) else None


class Executor:
    def __init__(self, assignment: Assignment, name: str, notify: Callable[[str], None]) -> None:
        self._assignment = assignment
        self._runner = Runner(assignment.job, name, notify)
        self._tasks = {task.key: task for task in assignment.tasks}
        self.stop_reason: str | None = None
        self._cancelled = False

    def register(self, config: pytest.Config) -> None:
        config.stash[EXECUTOR] = self
        config.pluginmanager.register(self, "skillbench-executor")

    def stop(self, reason: str, *, now: bool = False) -> None:
        """No further scan starts. Safe from any thread, and from a signal handler."""
        self.stop_reason = self.stop_reason or reason
        if now:
            self._cancelled = True
            self._runner.cancel()

    def close(self) -> None:
        self._runner.close()

    def execute(self, item: pytest.Item, collected: Task) -> Ending:
        task, attributes = self._tasks[collected.key], {}
        result: Result | None = task.known
        if result is None:
            finished, _ = self._runner.run(task, item_deadline(item, self._assignment.deadline))
            if finished.stop_reason:
                self.stop(finished.stop_reason)
            if self.stop_reason and not finished.stop_reason:  # a signal to this worker alone
                finished = finished.model_copy(update={"stop_reason": self.stop_reason})
            result, attributes[FINISHED] = finished.result, finished.model_dump_json()
            if isinstance(result, Scored):  # a rerun plugin must not give a miss a second try
                self._tasks[task.key] = Task(task.unit, task.repeat, task.digest, result)
        rules = self._assignment.rules
        ending = rules.ending(task.unit.label, result)
        item.stash[_ATTRIBUTES] = {**attributes, CATEGORY: ending.category}
        if item.config.getoption("xmlpath", None):
            item.user_properties += rules.properties(task.unit.label, result)
        return ending

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """After a stop, the scans that are still queued are passed over in silence."""
        if self.stop_reason is None or (not self._cancelled and self._is_known(item)):
            return None
        if hasattr(item.config, "workerinput"):
            item.session.shouldstop = self.stop_reason  # xdist then hands out no more
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "call" and _ATTRIBUTES in item.stash:
            vars(report).update(item.stash[_ATTRIBUTES])
            del item.stash[_ATTRIBUTES]
        elif call.when != "call" and report.passed:
            report.keywords = {}  # nothing reads them here, and xdist sends them word by word
        return report

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self) -> bool:
        """pytest-timeout's own methods hang on, or lose, real scans. We kill the scanner."""
        return True

    def _is_known(self, item: pytest.Item) -> bool:
        task = task_of(item)
        return task is not None and self._tasks[task.key].known is not None
