"""What pytest's users expect of an item: its details when it fails, and its xfail mark honoured.

The details are read from the store once the run has ended. So they cost nothing unless they are
shown, are the same under xdist and for reused scans, and never pass through a test report to JUnit.
"""

from collections.abc import Generator
from contextlib import suppress

import pytest

from pytest_skillbench.explain.evidence import scans_in_run, unit_details
from pytest_skillbench.explain.printing import SAMPLE_NOTICE, scan_sections, unit_document
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Failed, Outcome
from pytest_skillbench.model.text import counted, printable
from pytest_skillbench.model.unit import is_held_out
from pytest_skillbench.plugin.console import Console
from pytest_skillbench.plugin.outcomes import (
    CATEGORY,
    FALSE_ALARM,
    MISSED,
    PASSED,
    RERUN,
    WORDED_BY_US,
    may_print_sample_text,
)
from pytest_skillbench.reports.document import Notice, Paragraph
from pytest_skillbench.runs.benchmark import Benchmark
from pytest_skillbench.runs.recorder import LiveRun
from pytest_skillbench.runs.scanning import TaskKey
from pytest_skillbench.store.unit_details import ScanDetails

_MAX_FAILING = 5
_VERDICTS = (PASSED, MISSED, FALSE_ALARM)
_LEFT_OUT = (
    "Lines of samples, and the scanner's messages and output, are left out of logs. "
    "skillbench show has them, or add --skillbench-sample-text."
)


class ItemDetails:
    def __init__(
        self, live: LiveRun, node_ids: dict[TaskKey, str], benchmark: Benchmark, console: Console
    ) -> None:
        self._live, self._node_ids = live, node_ids
        self._benchmark, self._console = benchmark, console
        self._own_items = set(node_ids.values())
        self._xfailed: set[str] = set()
        self._failing: dict[str, str] = {}
        """The category of each item that failed, or whose scan did, by node id."""

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.nodeid not in self._own_items:
            return
        category = getattr(report, CATEGORY, None)
        if report.skipped and hasattr(report, "wasxfail"):
            self._xfailed.add(report.nodeid)
        elif category in (None, Outcome.NOT_SCANNED) or str(report.outcome) == RERUN:
            return
        elif report.failed or category not in _VERDICTS:
            self._failing[report.nodeid] = str(category)

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        """Records which items xfailed, so that the stored run gives the same exit code."""
        keys = sorted(key for key, node_id in self._node_ids.items() if node_id in self._xfailed)
        self._live.note(xfailed=tuple(keys))
        return (yield)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if terminalreporter.config.getoption("tbstyle") == "no" or not self._node_ids:
            return
        # If the store cannot be read, the summary that follows says so.
        with suppress(SetupError):
            is_one_unit = len({unit_id for unit_id, _ in self._node_ids}) == 1
            if is_one_unit and may_print_sample_text(terminalreporter.config):
                self._show_unit(terminalreporter)
            elif is_one_unit or terminalreporter.hasopt("P"):
                self._show_scans(terminalreporter, sorted(self._node_ids), limit=None)
            elif self._failing:
                self._show_scans(terminalreporter, self._failing_keys(), limit=_MAX_FAILING)

    def _failing_keys(self) -> list[TaskKey]:
        """The failing items. One of each category leads, so that misses do not hide a crash."""
        keys = sorted(key for key, node_id in self._node_ids.items() if node_id in self._failing)
        firsts = {self._failing[self._node_ids[key]]: key for key in reversed(keys)}
        return list(dict.fromkeys([*sorted(firsts.values()), *keys]))

    def _show_unit(self, reporter: pytest.TerminalReporter) -> None:
        unit = self._live.plan.units[0]
        reporter.section("skillbench unit")
        if is_held_out(unit.facets):
            self._console.show([Paragraph("The unit is held out. See skillbench show --holdout.")])
        else:
            store, rootdir = self._benchmark.store, self._benchmark.request.rootdir
            details = unit_details(store, self._live.info, unit.id, rootdir)
            self._console.show(unit_document(details))

    def _show_scans(
        self, reporter: pytest.TerminalReporter, keys: list[TaskKey], limit: int | None
    ) -> None:
        console, benchmark = self._console, self._benchmark
        units = {unit.id: unit for unit in self._live.plan.units}
        visible = [key for key in keys if not is_held_out(units[key[0]].facets)]
        shown = visible[:limit]
        details = scans_in_run(
            benchmark.store,
            self._live.info,
            [(units[unit_id], repeat) for unit_id, repeat in shown],
            benchmark.corpus,
        )
        reporter.section("skillbench scans")
        notice = SAMPLE_NOTICE
        if not may_print_sample_text(reporter.config):
            details, notice = map(_without_sample_text, details), _LEFT_OUT
        console.show([Notice(notice)] if shown else [])
        for key, scan in zip(shown, details, strict=True):
            name = self._node_ids[key].partition("::")[2]
            reporter.write_sep("_", printable(name), bold=True)
            console.show(scan_sections(scan))
        notes = []
        if more := len(visible) - len(shown):
            notes.append(
                f"{more:,} more failed. -rA shows every item, and skillbench show any one."
            )
        if hidden := len(keys) - len(visible):
            notes.append(f"Not shown: {counted(hidden, 'held-out item')}.")
        console.show(map(Paragraph, notes))


def _without_sample_text(scan: ScanDetails) -> ScanDetails:
    """What a scorecard may hold, with each finding's rule and place."""
    result = scan.result.model_copy(update={"said": None})
    if isinstance(result, Failed) and result.outcome not in WORDED_BY_US:
        result = result.model_copy(update={"message": ""})
    findings = (it.model_copy(update={"message": None, "lines": {}}) for it in scan.findings)
    return ScanDetails(
        result=result,
        findings=tuple(findings),
        effort=scan.effort,
        calls=scan.calls,
        cell=scan.cell,
        reused=scan.reused,
    )
