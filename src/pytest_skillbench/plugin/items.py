"""Runs the test items, in an xdist worker or in the only process."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

import pytest

from pytest_skillbench.model.scan import Failed, Result
from pytest_skillbench.model.text import printable
from pytest_skillbench.model.unit import Unit, is_held_out
from pytest_skillbench.plugin.outcomes import (
    PASSED,
    PROPERTY_NAMES,
    Ending,
    OutcomeRules,
    asks_for_sample_text,
)
from pytest_skillbench.plugin.settings import item_deadline
from pytest_skillbench.runs.scanning import Job, ScanWorker, Task, TaskKey
from pytest_skillbench.scanners.stopping import Stop

INTERRUPTED = "A signal stopped the run."

# Attributes of a test report, for the controller. They are plain values, which xdist can carry.
SCAN_ENTRY = "skillbench_scan"
UNSAVED = "skillbench_unsaved"
STOP_REASON = "skillbench_stop"

_ATTRIBUTES = pytest.StashKey[dict[str, Any]]()
_ONLY_FOR_THE_STORE = {"scan": {"findings", "components", "report", "log", "traceback"}}


@dataclass(frozen=True, slots=True)
class ScanCase:
    """The parameter of a test item. Items are collected before the plan and its tasks exist."""

    unit: Unit = field(repr=False)  # pytest prints parameters, and a unit may hold its text
    repeat: int

    @property
    def key(self) -> TaskKey:
        return self.unit.id, self.repeat


def case_of(item: pytest.Item) -> ScanCase | None:
    """None for the one skipped item that pytest makes of an empty list."""
    callspec = getattr(item, "callspec", None)
    case = callspec.params.get("case") if callspec else None
    return case if isinstance(case, ScanCase) else None


def _xfail_if_marked(item: pytest.Item, ending: Ending) -> None:
    """Outside strict mode a wrong verdict passes its item, and pytest would call that XPASS."""
    for mark in item.iter_markers("xfail"):
        # pytest has no public way to evaluate a condition that is a string.
        conditions = [mark.kwargs["condition"]] if "condition" in mark.kwargs else mark.args
        if not conditions or any(it and not isinstance(it, str) for it in conditions):
            pytest.xfail(mark.kwargs.get("reason") or ending.message)


def _may_quote(item: pytest.Item, task: Task) -> bool:
    """A test report goes into logs and JUnit files, so it has a scanner's words only on request."""
    return asks_for_sample_text(item.config) and not is_held_out(task.unit.facets)


@dataclass(frozen=True)
class Assignment:
    """All that is needed to run a plan's items. Workers get it frozen, so all collect alike."""

    job: Job
    tasks: tuple[Task, ...]
    repeats: int
    rules: OutcomeRules
    deadline: float | None


class ItemRunner:
    def __init__(
        self,
        assignment: Assignment,
        name: str,
        stop: Stop,
        notify: Callable[[str], None],
        on_passing_over: Callable[[], None] = lambda: None,
    ) -> None:
        self._assignment, self._stop, self._on_passing_over = assignment, stop, on_passing_over
        self._worker = ScanWorker(assignment.job, name, stop, notify)
        self._tasks = {task.key: task for task in assignment.tasks}
        self._last: tuple[TaskKey, Result] | None = None
        """The last scan, which a rerun plugin may ask for again."""

    def close(self) -> None:
        self._worker.close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        if (case := case_of(pyfuncitem)) is None:
            return None
        ending = self._run(pyfuncitem, case)
        ending.raise_unless_passed()
        if ending.category != PASSED:
            _xfail_if_marked(pyfuncitem, ending)
        return True

    def _run(self, item: pytest.Item, case: ScanCase) -> Ending:
        task, rules = self._tasks[case.key], self._assignment.rules
        attributes = item.stash.setdefault(_ATTRIBUTES, {})
        result = task.known or self._stands(task) or self._scan(item, task, attributes)
        ending = rules.ending(task.unit.label, result, quoting=_may_quote(item, task))
        attributes |= ending.attributes()
        if item.config.getoption("xmlpath", None):
            others = [each for each in item.user_properties if each[0] not in PROPERTY_NAMES]
            item.user_properties[:] = others + rules.properties(task.unit.label, result)
        return ending

    def _stands(self, task: Task) -> Result | None:
        """A rerun gets no second try at a verdict, and none at all once the run is stopping."""
        if self._last is None or self._last[0] != task.key:
            return None
        result = self._last[1]
        return None if isinstance(result, Failed) and self._stop.reason is None else result

    def _scan(self, item: pytest.Item, task: Task, attributes: dict[str, Any]) -> Result:
        entry, unsaved = self._worker.scan(task, item_deadline(item, self._assignment.deadline))
        left_out = None if unsaved else _ONLY_FOR_THE_STORE
        attributes[SCAN_ENTRY] = entry.model_dump_json(exclude=left_out)
        if _may_quote(item, task) and item.config.getoption("xmlpath", None):
            printed = filter(None, (entry.scan.log, entry.scan.traceback))
            lines = map(printable, "\n".join(printed).splitlines())
            item.add_report_section("call", "stdout", "\n".join(lines))
        if unsaved:
            attributes[UNSAVED] = True
        if self._stop.reason:
            attributes[STOP_REASON] = self._stop.reason
        self._last = task.key, entry.scan.result
        return entry.scan.result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """After a stop, the scans that are still queued are passed over in silence."""
        if self._stop.reason is None or (not self._stop.cancelled and self._is_known(item)):
            return None
        self._on_passing_over()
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
        case = case_of(item)
        return case is not None and self._tasks[case.key].known is not None
