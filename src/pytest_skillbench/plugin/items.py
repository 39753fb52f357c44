"""Runs the test items, in an xdist worker or in the only process."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any

import pytest

from pytest_skillbench.model.scan import Failed, Result
from pytest_skillbench.model.text import printable
from pytest_skillbench.model.unit import is_held_out
from pytest_skillbench.plugin.collection import ItemNames, task_of
from pytest_skillbench.plugin.outcomes import (
    PASSED,
    PROPERTY_NAMES,
    ItemEnding,
    OutcomeRules,
    asks_for_sample_text,
)
from pytest_skillbench.plugin.settings import item_deadline
from pytest_skillbench.runs.scanning import Job, ScanWorker, Task
from pytest_skillbench.scanners.stopping import Stop

# Attributes of a test report, for the controller. They are plain values, which xdist can carry.
SCAN_ENTRY = "skillbench_scan"
UNSAVED = "skillbench_unsaved"
STOP_REASON = "skillbench_stop"

_ATTRIBUTES = pytest.StashKey[dict[str, Any]]()
_ONLY_FOR_THE_STORE = {"scan": {"findings", "components", "report", "log", "traceback"}}


def _xfail_if_marked(item: pytest.Item, ending: ItemEnding) -> None:
    """Makes a marked item's wrong verdict an XFAIL, where pytest would see a pass and say XPASS."""
    for mark in item.iter_markers("xfail"):
        # pytest has no public way to evaluate a condition that is a string.
        conditions = [mark.kwargs["condition"]] if "condition" in mark.kwargs else mark.args
        if not conditions or any(it and not isinstance(it, str) for it in conditions):
            pytest.xfail(mark.kwargs.get("reason") or ending.message)


def _may_quote(item: pytest.Item, task: Task) -> bool:
    """True if the report, which goes into logs and JUnit files, may hold the scanner's words."""
    return asks_for_sample_text(item.config) and not is_held_out(task.unit.facets)


@dataclass(frozen=True)
class Assignment:
    """All that is needed to run one run's items. Workers get it frozen, so all collect alike."""

    job: Job
    tasks: tuple[Task, ...]
    names: ItemNames
    rules: OutcomeRules
    deadline: float | None


class ItemRunner:
    """Runs the items of every run. ``assignments`` and ``stops`` are by the run's position.

    Only the scanner of the latest item is kept warm, with a base that is scanned beside it.
    """

    def __init__(
        self,
        assignments: Mapping[int, Assignment],
        stops: Mapping[int, Stop],
        name: str,
        notify: Callable[[str], None],
        on_all_stopped: Callable[[str], None] = lambda reason: None,
    ) -> None:
        self._assignments, self._stops, self._on_all_stopped = assignments, stops, on_all_stopped
        self._workers = {
            run: ScanWorker(it.job, name, stops[run], notify) for run, it in assignments.items()
        }
        self._tasks = {(it.run, it.key): it for each in assignments.values() for it in each.tasks}
        self._last: tuple[Task, Result] | None = None
        """The last scan, which a rerun plugin may ask for again."""

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        if (task := self._planned_task(pyfuncitem)) is None:
            return None
        ending = self._run(pyfuncitem, task)
        ending.raise_unless_passed()
        if ending.category != PASSED:
            _xfail_if_marked(pyfuncitem, ending)
        return True

    def _run(self, item: pytest.Item, task: Task) -> ItemEnding:
        rules = self._assignments[task.run].rules
        attributes = item.stash.setdefault(_ATTRIBUTES, {})
        result = task.known or self._stands(task) or self._scan(item, task, attributes)
        ending = rules.ending(task.unit.label, result, quoting=_may_quote(item, task))
        attributes |= ending.attributes()
        if item.config.getoption("xmlpath", None):
            others = [each for each in item.user_properties if each[0] not in PROPERTY_NAMES]
            item.user_properties[:] = others + rules.properties(task.unit.label, result)
        return ending

    def _stands(self, task: Task) -> Result | None:
        """The result that a rerun must keep: a verdict, or anything once the run is stopping."""
        if self._last is None or self._last[0] is not task:
            return None
        result = self._last[1]
        return None if isinstance(result, Failed) and not self._stops[task.run].reason else result

    def _scan(self, item: pytest.Item, task: Task, attributes: dict[str, Any]) -> Result:
        worker, deadline = self._workers[task.run], self._assignments[task.run].deadline
        for run in self._workers.keys() - {task.run, ~task.run if task.turn else task.run}:
            self._workers[run].end_scanner()
        entry, unsaved = worker.scan(task, item_deadline(item, deadline))
        left_out = None if unsaved else _ONLY_FOR_THE_STORE
        attributes[SCAN_ENTRY] = entry.model_dump_json(exclude=left_out)
        if _may_quote(item, task) and item.config.getoption("xmlpath", None):
            printed = filter(None, (entry.scan.log, entry.scan.traceback))
            lines = map(printable, "\n".join(printed).splitlines())
            item.add_report_section("call", "stdout", "\n".join(lines))
        if unsaved:
            attributes[UNSAVED] = True
        if reason := self._stops[task.run].reason:
            attributes[STOP_REASON] = reason
        self._last = task, entry.scan.result
        return entry.scan.result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """Passes over, in silence, the scans that are still queued when their run has stopped."""
        if (task := self._planned_task(item)) is None:
            return None
        stop = self._stops[task.run]
        if stop.reason is None or (task.known and not stop.cancelled):
            return None
        if all(each.reason for each in self._stops.values()):
            self._on_all_stopped(stop.reason)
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
        """Takes over the deadline, since pytest-timeout's methods hang on, or lose, real scans."""
        return True

    def _planned_task(self, item: pytest.Item) -> Task | None:
        """The item's task as the plan has it. Without xdist, the item is older than the plan."""
        task = task_of(item)
        return self._tasks[task.run, task.key] if task else None
