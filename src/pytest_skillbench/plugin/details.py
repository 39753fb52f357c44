"""What pytest's users expect of an item: its details when it fails, and its xfail mark honoured."""

from collections.abc import Generator

import pytest

from pytest_skillbench.plugin.console import Console
from pytest_skillbench.runs.benchmark import Benchmark
from pytest_skillbench.runs.recorder import LiveRun
from pytest_skillbench.runs.task import TaskKey


class ItemDetails:
    def __init__(
        self, live: LiveRun, node_ids: dict[TaskKey, str], benchmark: Benchmark, console: Console
    ) -> None:
        self._live, self._node_ids = live, node_ids
        self._benchmark, self._console = benchmark, console
        self._xfailed: set[str] = set()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.skipped and hasattr(report, "wasxfail"):
            self._xfailed.add(report.nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        """Before the run is stored, so that it gives the same exit code without the marks."""
        keys = sorted(key for key, node_id in self._node_ids.items() if node_id in self._xfailed)
        self._live.note(xfailed=tuple(keys))
        return (yield)
