"""The process that the user started. It plans the run, starts it and concludes it."""

import sys
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import pytest

from pytest_skillbench.plugin import announcements, outcomes
from pytest_skillbench.plugin.conclusion import Conclusion, closing_lines, conclude, report_the_rest
from pytest_skillbench.plugin.console import Console
from pytest_skillbench.plugin.deadlines import item_deadline
from pytest_skillbench.plugin.items import Assignment, Executor
from pytest_skillbench.plugin.monitor import Supervisor
from pytest_skillbench.plugin.selection import Picker
from pytest_skillbench.plugin.settings import displayed, read_request, usage_errors
from pytest_skillbench.plugin.xdist.fleet import Fleet, worker_count
from pytest_skillbench.plugin.xdist.remote import Origin
from pytest_skillbench.plugin.xdist.spool import spooled
from pytest_skillbench.reports.baseline import load_baseline
from pytest_skillbench.reports.files import check_report_paths
from pytest_skillbench.runs.benchmark import Benchmark
from pytest_skillbench.runs.estimate import estimate
from pytest_skillbench.runs.plan import Plan, make_plan
from pytest_skillbench.runs.recorder import LiveRun
from pytest_skillbench.runs.runner import Job
from pytest_skillbench.runs.task import Task, TaskKey
from pytest_skillbench.scanners.scanner import Shared
from pytest_skillbench.staging.workspace import sweep_abandoned, workspace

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
        self._only_listing = any(config.getoption(name, False) for name in _LISTING_OPTIONS)
        self._workers = worker_count(config)
        self._plan: Plan | None = None
        self._node_ids: dict[TaskKey, str] = {}
        self._supervisor: Supervisor | None = None
        self._conclusion: Conclusion | None = None
        with usage_errors():
            self._request = request = read_request(config)
            check_report_paths(request.reports)
            if self._workers and (request.dry_run or self._only_listing):
                config.option.dist = "no"
            elif self._workers:
                from pytest_skillbench.plugin.xdist.scheduling import (
                    tune_scheduling,  # imports xdist
                )

                may_stop = request.stop_early or request.budget is not None
                tune_scheduling(config, must_stop_on_time=may_stop)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        sweep_abandoned()
        self._resources.callback(sweep_abandoned)  # for workers that die on the way
        with usage_errors():
            self._benchmark = benchmark = Benchmark(self._request)
            self._request = request = benchmark.request
            self._header = [] if self._only_listing else announcements.header(benchmark)
            self._baseline = (
                load_baseline(request.baseline, benchmark.store) if request.baseline else None
            )
            self._picker = Picker(self._config, benchmark)
        self._rules = outcomes.Rules(request.policy, bool(request.gates), request.strict)
        self._config.pluginmanager.register(self._picker, "skillbench-picker")

    def pytest_report_header(self) -> list[str]:
        return self._header

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        with usage_errors():
            self._freeze(self._picker.collect_without_running(self._session))
            self._picker.release_items()
            if self._plan:
                self._start(self._plan)
            else:
                self._hire(None, (), None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if sys.exception() is None:  # pytest calls this after a failed collection too
            with usage_errors():
                session.items[:] = self._freeze(session.items)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        result = yield
        if self._supervisor and self._supervisor.live.never_began:
            raise pytest.UsageError(displayed(self._supervisor.live.stop_reason or ""))
        return result

    @pytest.hookimpl(wrapper=True, specname="pytest_collection")
    def pytest_collection_then_start(
        self, session: pytest.Session
    ) -> Generator[None, object, object]:
        result = yield
        if self._plan and self._request.dry_run:
            session.items.clear()
        elif self._plan and not self._supervisor:
            with usage_errors():
                self._start(self._plan)
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(
        self, report: pytest.TestReport | pytest.CollectReport
    ) -> pytest.TestShortLogReport | None:
        return outcomes.status(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        supervisor = self._supervisor
        self._resources.close()
        if supervisor is None:
            return
        if exitstatus == pytest.ExitCode.USAGE_ERROR and not supervisor.live.scanned_any:
            supervisor.live.discard()
            return
        supervisor.check_all_reported()
        self._conclusion = conclude(self._config, self._benchmark, supervisor, self._baseline)
        report_the_rest(self._config, self._conclusion, supervisor, self._rules, self._node_ids)
        if exitstatus != pytest.ExitCode.INTERNAL_ERROR:
            session.exitstatus = pytest.ExitCode(self._conclusion.exit_code)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        width = self._console.width
        if self._plan and self._request.dry_run:
            terminalreporter.section("skillbench dry run")
            with usage_errors():
                likely = estimate(self._plan, self._benchmark.store)
            self._console.write(announcements.dry_run(self._plan, likely, width))
        elif conclusion := self._conclusion:
            terminalreporter.section("skillbench")
            self._console.write(closing_lines(self._config, self._request, conclusion, width))
            # Added only now, so that they turn the last line red without a FAILURES section.
            # The stats are undocumented.
            if conclusion.failures:
                terminalreporter.stats.setdefault("failed", []).extend(conclusion.failures)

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
        if keys and not self._only_listing:
            deadlines = {item_deadline(items[key], self._request.deadline) for key in keys}
            self._plan = make_plan(
                self._benchmark,
                selection,
                self._baseline,
                workers=self._workers or 1,
                deadline=None if None in deadlines else max(filter(None, deadlines)),
                keep_order=any(self._config.getoption(name, False) for name in _ORDERING_OPTIONS),
            )
            keys = [task.key for task in self._plan.tasks]
        return [items[key] for key in keys]

    def _start(self, plan: Plan) -> None:
        config, request, benchmark, console = (
            self._config,
            self._request,
            self._benchmark,
            self._console,
        )
        shared = None
        if plan.to_scan:
            sharing = benchmark.scanner.share(
                self._resources.enter_context(workspace()),
                interactive=bool(console.reporter and console.reporter.isatty),
                notify=console.notify,
            )
            shared = self._resources.enter_context(sharing)
        workers = self._hire(plan.info.id, plan.tasks, shared)
        live = LiveRun(
            plan,
            benchmark.store,
            resumed=benchmark.resumed.info if benchmark.resumed else None,
            budget=request.budget,
        )
        self._supervisor = Supervisor(live, self._rules, self._node_ids, workers, console)
        self._resources.enter_context(self._supervisor.watching(benchmark.store))
        config.pluginmanager.register(self._supervisor, "skillbench-supervisor")
        console.write(announcements.opening(plan))

    def _hire(
        self, run_id: str | None, tasks: Sequence[Task], shared: Shared | None
    ) -> Fleet | Executor:
        request, benchmark, corpus = self._request, self._benchmark, self._benchmark.corpus
        job = Job(run_id, benchmark.scanner, shared, request.blind, benchmark.store.path)
        assignment = Assignment(job, tuple(tasks), request.repeats, self._rules, request.deadline)
        if self._workers:
            light = spooled(tasks, self._resources.enter_context(workspace()))
            assignment = replace(assignment, tasks=tuple(light))
            origin = Origin(
                request.corpus or "", corpus.info.location, request.kinds, str(request.rootdir)
            )
            fleet = Fleet(assignment, origin, self._console.notify)
            self._config.pluginmanager.register(fleet, "skillbench-fleet")
            return fleet
        executor = Executor(assignment, "main", self._console.notify)
        executor.register(self._config)
        self._resources.callback(executor.close)
        return executor
