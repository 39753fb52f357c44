"""The process that the user started. It plans the run, starts it and concludes it."""

import sys
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_skillbench.model.run import RunInfo, longest_deadline
from pytest_skillbench.plugin import outcomes
from pytest_skillbench.plugin.conclusion import SessionEnd, closing_lines, conclude, report_the_rest
from pytest_skillbench.plugin.console import (
    Console,
    dry_run_lines,
    header_lines,
    opening_lines,
    warning_lines,
)
from pytest_skillbench.plugin.details import ItemDetails
from pytest_skillbench.plugin.items import Assignment, ItemRunner
from pytest_skillbench.plugin.monitor import RunMonitor
from pytest_skillbench.plugin.selection import UnitSelector
from pytest_skillbench.plugin.settings import (
    displayed,
    item_deadline,
    read_request,
    session_deadline,
    usage_errors,
)
from pytest_skillbench.plugin.xdist.controller import XdistController, prepare_dealing, worker_count
from pytest_skillbench.plugin.xdist.remote import Origin
from pytest_skillbench.reports.saving import check_report_paths
from pytest_skillbench.runs.benchmark import Benchmark
from pytest_skillbench.runs.forecast import forecast
from pytest_skillbench.runs.plan import Plan, make_plan
from pytest_skillbench.runs.recorder import LiveRun
from pytest_skillbench.runs.rescanning import rescan_flips
from pytest_skillbench.runs.scanning import Job, TaskKey
from pytest_skillbench.scanners.client import SharedSockets, preloaded_parent
from pytest_skillbench.scanners.routing import CallTerms, offer_gateway
from pytest_skillbench.scanners.stopping import Stop
from pytest_skillbench.staging.copy import sweep_abandoned, workspace

_LISTING_OPTIONS = (
    "collectonly",
    "setuponly",
    "setupplan",
    "showfixtures",
    "show_fixtures_per_test",
)
_ORDERING_OPTIONS = ("failedfirst", "newfirst", "stepwise")


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._console = config, Console(config)
        self._resources = ExitStack()
        self._stop = self._resources.enter_context(closing(Stop()))
        self._only_listing = any(config.getoption(name, False) for name in _LISTING_OPTIONS)
        self._workers = worker_count(config)
        self._plan: Plan | None = None
        self._node_ids: dict[TaskKey, str] = {}
        self._monitor: RunMonitor | None = None
        self._end: SessionEnd | None = None
        self._earlier_runs: list[RunInfo] = []
        self._parent: Path | None = None
        self._shared: SharedSockets | None = None
        with usage_errors():
            self._request = request = read_request(config)
            check_report_paths(request.reports)
            if self._workers:
                prepare_dealing(
                    config,
                    nothing_runs=request.dry_run or self._only_listing,
                    must_stop_on_time=request.stop_early or request.budget is not None,
                )
                fleet = XdistController(
                    self._start_for_workers, self._stop, self._console.notify, self._resources
                )
                config.pluginmanager.register(fleet, "skillbench-fleet")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        sweep_abandoned()
        self._resources.callback(sweep_abandoned)  # for workers that die on the way
        with usage_errors():
            self._benchmark = benchmark = Benchmark(self._request)
            if not self._only_listing:  # which needs no scanner
                allowed = session_deadline(self._config, benchmark.scanner.profile.allowance())
                deadline = longest_deadline([benchmark.request.deadline, allowed])
                benchmark.request = replace(benchmark.request, deadline=deadline)
            self._request, judge = benchmark.request, benchmark.judge
            self._header = [] if self._only_listing else header_lines(benchmark)
            self._picker = UnitSelector(self._config, benchmark)
        self._rules = outcomes.OutcomeRules(judge.policy, bool(judge.gates), judge.strict)
        self._config.pluginmanager.register(self._picker, "skillbench-picker")

    def pytest_report_header(self) -> list[str]:
        return self._header

    def pytest_report_collectionfinish(self) -> list[str]:
        return warning_lines(self._benchmark.corpus.info) if self._only_listing else []

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if sys.exception() is None:  # pytest calls this after a failed collection too
            with usage_errors():
                session.items[:] = self._freeze(session.items)

    @pytest.hookimpl(wrapper=True, specname="pytest_collection")
    def pytest_collection_then_start(
        self, session: pytest.Session
    ) -> Generator[None, object, object]:
        result = yield
        if self._plan and self._request.dry_run:
            session.items.clear()
        elif self._plan and not self._monitor:
            with usage_errors():
                assignment = self._start(self._plan)
            runner = ItemRunner(assignment, "main", self._stop, self._console.notify)
            self._config.pluginmanager.register(runner, "skillbench-items")
            self._resources.callback(runner.close)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        result = yield
        if self._monitor and self._monitor.live.never_began:
            raise pytest.UsageError(displayed(self._stop.reason or ""))
        if self._monitor:
            job = self._assignment(self._shared).job
            rescan_flips(self._benchmark, self._monitor.live, job, self._console.notify)
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(
        self, report: pytest.TestReport | pytest.CollectReport
    ) -> pytest.TestShortLogReport | None:
        return outcomes.status(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        monitor = self._monitor
        self._resources.close()
        if monitor is None:
            return
        if exitstatus == pytest.ExitCode.USAGE_ERROR and not monitor.live.scanned_any:
            monitor.live.discard()
            return
        monitor.check_all_reported()
        if notice := self._benchmark.scanner.edit_notice():
            monitor.live.void(notice)
        self._end = conclude(self._config, self._benchmark, monitor)
        report_the_rest(self._config, self._end, monitor, self._rules, self._node_ids)
        if exitstatus != pytest.ExitCode.INTERNAL_ERROR:
            session.exitstatus = pytest.ExitCode(self._end.exit_code)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        width = self._console.width
        if self._plan and self._request.dry_run:
            terminalreporter.section("skillbench dry run")
            with usage_errors():
                likely = forecast(self._plan, self._benchmark.store, self._request.calls)
                self._console.write(opening_lines(self._plan, self._earlier_runs))
            self._console.write(dry_run_lines(self._plan, likely, width))
        elif end := self._end:
            terminalreporter.section("skillbench")
            self._console.write(closing_lines(self._config, self._request, end, width))
            # Added only now, so that they turn the last line red without a FAILURES section.
            # The stats are undocumented.
            if end.failures:
                terminalreporter.stats.setdefault("failed", []).extend(end.failures)

    def pytest_unconfigure(self) -> None:
        self._resources.close()

    def _freeze(self, picked: list[pytest.Item]) -> list[pytest.Item]:
        """Makes the plan, and returns its items in order."""
        selection, items = self._picker.selection(picked), self._picker.items_by_key()
        repeats = range(1, self._request.repeats + 1)
        keys = [(unit.id, repeat) for unit in selection.units for repeat in repeats]
        self._node_ids = {key: items[key].nodeid for key in keys}
        kept = set(self._node_ids.values())
        if dropped := [item for item in picked if item.nodeid not in kept]:
            self._config.hook.pytest_deselected(items=dropped)
        if selection.all_shards and not self._only_listing:  # a merge needs an empty shard too
            deadlines = {item_deadline(items[key], self._request.deadline) for key in keys}
            self._earlier_runs = self._benchmark.store.runs()
            if self._scans_are_certain():
                self._preload()
            self._plan = make_plan(
                self._benchmark,
                selection,
                workers=self._workers or 1,
                deadline=longest_deadline(deadlines or [self._request.deadline]),
                keep_order=any(self._config.getoption(name, False) for name in _ORDERING_OPTIONS),
            )
            keys = [task.key for task in self._plan.tasks]
        return [items[key] for key in keys]

    def _scans_are_certain(self) -> bool:
        """Then the scanner may load while the corpus is surveyed, which also takes seconds."""
        scanner = self._benchmark.scanner.info
        known = any(run.scanner.fingerprint == scanner.fingerprint for run in self._earlier_runs)
        return not self._request.dry_run and (self._request.fresh or not known)

    def _preload(self) -> Path | None:
        enter = self._resources.enter_context
        if self._parent is None:
            self._parent = enter(preloaded_parent(self._benchmark.scanner, enter(workspace())))
        return self._parent

    def _start_for_workers(self) -> tuple[Assignment, Origin, RunMonitor | None]:
        """With workers, pytest collects nothing in this process, so we do."""
        self._freeze(self._picker.collect_without_running(self._session))
        self._picker.release_items()
        assignment = self._start(self._plan) if self._plan else self._assignment(None)
        request, location = self._request, self._benchmark.corpus.info.location
        origin = Origin(request.corpus or "", location, request.kinds, str(request.rootdir))
        return assignment, origin, self._monitor

    def _start(self, plan: Plan) -> Assignment:
        benchmark, console, enter = self._benchmark, self._console, self._resources.enter_context
        if plan.to_scan:
            interactive = bool(console.reporter and console.reporter.isatty)
            parent, folder = self._preload(), enter(workspace())
            terms = self._assignment(None).job.terms
            gateway = offer_gateway(
                benchmark.scanner, folder, terms, interactive=interactive, notify=console.notify
            )
            self._shared = SharedSockets(parent, enter(gateway))
        resumed = benchmark.resumed.info if benchmark.resumed else None
        live = LiveRun(
            plan, benchmark.store, self._stop, resumed=resumed, budget=self._request.budget
        )
        self._monitor = RunMonitor(live, self._node_ids, console)
        enter(self._monitor.watching(benchmark.store))
        self._config.pluginmanager.register(self._monitor, "skillbench-monitor")
        details = ItemDetails(live, self._node_ids, benchmark, console)
        self._config.pluginmanager.register(details, "skillbench-details")
        console.write(opening_lines(plan, self._earlier_runs))
        return self._assignment(self._shared)

    def _assignment(self, shared: SharedSockets | None) -> Assignment:
        request, benchmark, plan = self._request, self._benchmark, self._plan
        run_id, tasks = (plan.info.id, tuple(plan.tasks)) if plan else (None, ())
        terms = CallTerms(request.calls, request.budget)
        terms = terms.after(self._earlier_runs, benchmark.scanner.info)
        job = Job(run_id, benchmark.scanner, shared, request.blind, benchmark.store.path, terms)
        return Assignment(job, tasks, request.repeats, self._rules, request.deadline)
