"""Follows the runs from the controller: takes in the test reports, and shows progress."""

import time
from collections.abc import Sequence

import pytest

from pytest_skillbench.plugin.collection import ItemNames
from pytest_skillbench.plugin.console import Console, progress_line
from pytest_skillbench.plugin.items import SCAN_ENTRY, STOP_REASON, UNSAVED, Assignment
from pytest_skillbench.plugin.outcomes import CATEGORY, OWN_FAILURE, RERUN, OutcomeRules
from pytest_skillbench.runs.lifecycle import RunLifecycle, RunSequence
from pytest_skillbench.runs.scanning import TaskKey
from pytest_skillbench.store.journal import ScanEntry

PROGRESS_SECONDS = 20.0


class RunItems:
    """The test items of one planned run, and what their reports have said so far."""

    def __init__(self, run: RunLifecycle, names: ItemNames, node_ids: dict[TaskKey, str]) -> None:
        self.run, self.names, self.node_ids = run, names, node_ids
        judge = run.benchmark.judge
        gated, of_base = bool(judge.gates), run.position < 0
        self.rules = OutcomeRules(judge.policy, gated, judge.criteria.strict, of_base)
        self.unreported = {node_ids[task.key]: task for task in run.item_tasks}
        """By node id."""
        self.saw_failure = False
        self._last_tries: dict[str, ScanEntry] = {}
        self._rerunning: set[str] = set()

    def assignment(self) -> Assignment:
        run, deadline = self.run, self.run.benchmark.request.deadline
        return Assignment(run.job, tuple(run.item_tasks), self.names, self.rules, deadline)

    def take_report(self, report: pytest.TestReport) -> None:
        # Taken off, since the terminal plugin keeps every report to the end.
        carried = vars(report)
        self.run.stop.request(carried.pop(STOP_REASON, None))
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
        """Takes in one try at an item. It counts once the item's last report has come."""
        if self.run.live.add(entry, unsaved=unsaved):
            self._last_tries[node_id] = entry

    def _settle(self, report: pytest.TestReport) -> None:
        live = self.run.live
        self.unreported.pop(report.nodeid, None)
        self._rerunning.discard(report.nodeid)
        self.saw_failure |= report.failed
        if report.failed and not getattr(report, OWN_FAILURE, False):
            live.note(other_failures=live.info.ending.other_failures + 1)
        if entry := self._last_tries.pop(report.nodeid, None):
            live.settle(entry)


class RunMonitor:
    """Hands each test report to the run that it belongs to."""

    def __init__(self, sequence: RunSequence, runs: Sequence[RunItems], console: Console) -> None:
        self._sequence, self._runs, self._console = sequence, runs, console
        self._run_of = {node_id: items for items in runs for node_id in items.unreported}
        self._last_progress = time.monotonic()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        own = self._run_of.get(report.nodeid)
        for items in [own] if own else self._runs:  # another plugin's failure fails them all
            items.take_report(report)
        self._sequence.keep_to_budget()

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if len(self._runs) > 1:
            self._sequence.preload_in_turn()
        items = self._run_of.get(nodeid)
        if items and time.monotonic() - self._last_progress >= PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            if (so_far := items.run.live.progress.so_far()).done < so_far.planned:
                self._console.write([progress_line(so_far, items.run.benchmark.request.pair)])
