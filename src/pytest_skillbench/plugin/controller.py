"""The process that the user started. It ties the life cycle of its runs to pytest's hooks."""

import sys
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from urllib.parse import quote

import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.pair import naming
from pytest_skillbench.model.run import longest_deadline
from pytest_skillbench.model.text import counted, printable
from pytest_skillbench.plugin import outcomes
from pytest_skillbench.plugin.collection import ItemNames, task_of
from pytest_skillbench.plugin.conclusion import CommandEnd, closing_lines, report_the_rest
from pytest_skillbench.plugin.console import (
    Console,
    dry_run_lines,
    dry_run_total,
    header_lines,
    opening_lines,
    warning_lines,
)
from pytest_skillbench.plugin.details import ItemDetails
from pytest_skillbench.plugin.items import ItemRunner
from pytest_skillbench.plugin.monitor import RunItems, RunMonitor
from pytest_skillbench.plugin.selection import UnitSelector
from pytest_skillbench.plugin.settings import (
    displayed,
    item_deadline,
    read_request,
    session_deadline,
    usage_errors,
)
from pytest_skillbench.plugin.xdist.controller import XdistController, prepare_dealing, worker_count
from pytest_skillbench.reports.lines import Line
from pytest_skillbench.reports.saving import check_report_paths
from pytest_skillbench.reports.scorecard import scorecard
from pytest_skillbench.runs.benchmark import Benchmark
from pytest_skillbench.runs.forecast import Forecast, forecast
from pytest_skillbench.runs.lifecycle import RunLifecycle, RunSequence
from pytest_skillbench.runs.loaded_corpora import Corpora
from pytest_skillbench.runs.pairs import check_budget, requests_for
from pytest_skillbench.runs.plan import listed_tasks
from pytest_skillbench.runs.request import Request
from pytest_skillbench.runs.scanning import in_dealing_order
from pytest_skillbench.scanners.stopping import INTERRUPTED, on_stop_signal
from pytest_skillbench.staging.copy import sweep_abandoned

_LISTING_OPTIONS = (
    "collectonly",
    "setuponly",
    "setupplan",
    "showfixtures",
    "show_fixtures_per_test",
)
_ORDERING_OPTIONS = ("failedfirst", "newfirst", "stepwise")


class Controller:
    """Plans the runs after collection, starts them before the first item, and ends them last."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._console = config, Console(config)
        self._resources = ExitStack()
        self._sequence = self._resources.enter_context(closing(RunSequence(self._console.notify)))
        self._only_listing = any(config.getoption(name, False) for name in _LISTING_OPTIONS)
        self._workers = worker_count(config)
        self._header: list[str] = []
        self._planned: list[RunItems] = []
        self._unselected: list[RunLifecycle] = []
        self._end: CommandEnd | None = None
        self._failures: list[pytest.TestReport] = []
        with usage_errors():
            self._asked = asked = read_request(config)
            self._dry_run = asked.execution.dry_run
            check_report_paths(asked.reports)
            if self._workers:
                prepare_dealing(
                    config,
                    nothing_runs=self._dry_run or self._only_listing,
                    must_stop_on_time=asked.criteria.stop_early
                    or asked.execution.budget is not None,
                )
                xdist = XdistController(
                    self._start_for_workers,
                    self._sequence.stop,
                    self._console.notify,
                    self._resources,
                )
                config.pluginmanager.register(xdist, "skillbench-xdist")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        sweep_abandoned()
        with usage_errors():
            corpora = Corpora()
            requests = requests_for(self._asked, corpora)
            check_report_paths(requests[0].reports)
            benchmarks = [self._sequence.add(self._load(it, corpora)).benchmark for it in requests]
            if not self._only_listing:
                for run in self._sequence.runs:
                    with naming(run.benchmark.request.pair):
                        run.load_base()
                    self._header += [run.base.benchmark.header] if run.base else []
                check_budget([it.benchmark for run in self._sequence.runs for it in run.with_base])
            self._names = [_item_names(it, alone=len(benchmarks) == 1) for it in benchmarks]
            self._selector = UnitSelector(self._config, benchmarks, self._names)
        self._config.pluginmanager.register(self._selector, "skillbench-selector")

    def pytest_report_header(self) -> list[str]:
        return [*dict.fromkeys(self._header)]

    def pytest_report_collectionfinish(self) -> list[str]:
        listed = self._sequence.runs if self._only_listing else []
        warnings = (line for run in listed for line in warning_lines(run.benchmark.corpus.info))
        return [*dict.fromkeys(warnings)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if sys.exception() is None:  # pytest calls this after a failed collection too
            with usage_errors():
                session.items[:] = self._plan_all(session.items)

    @pytest.hookimpl(wrapper=True, specname="pytest_collection")
    def pytest_collection_then_start(
        self, session: pytest.Session
    ) -> Generator[None, object, object]:
        result = yield
        if self._planned and self._dry_run:
            session.items.clear()
        elif self._planned and not self._sequence.started:
            with usage_errors():
                self._start_all()
            assignments = {it.run.position: it.assignment() for it in self._running}
            left_out = {it.position for run in self._sequence.refused for it in run.with_base}
            session.items[:] = [it for it in session.items if _run_of(it) not in left_out]
            stops = {run.position: run.stop for run in self._sequence.started}
            runner = ItemRunner(assignments, stops, "main", self._console.notify)
            self._config.pluginmanager.register(runner, "skillbench-items")
            self._resources.callback(runner.close)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """Rescans after the last item. However the loop ends, runs end without a traceback."""
        if not (started := self._sequence.started):
            return (yield)
        try:
            yield
            for run in started:
                run.rescan()
        except (KeyboardInterrupt, session.Failed):
            self._stop_with(session)
        stopped = [run.why_never_began for run in self._sequence.runs if run in started]
        if all(stopped) and not any(run.live.scanned_any for run in started):
            reasons = dict.fromkeys([*self._sequence.refused.values(), *map(str, stopped)])
            raise pytest.UsageError(*map(displayed, reasons))
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(
        self, report: pytest.TestReport | pytest.CollectReport
    ) -> pytest.TestShortLogReport | None:
        return outcomes.status(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        self._resources.close()
        scanned_any = any(run.live.scanned_any for run in self._sequence.started)
        if exitstatus == pytest.ExitCode.USAGE_ERROR and not scanned_any:
            self._sequence.discard()
        if not self._sequence.started:
            return
        for items in self._running:
            if items.unreported:  # xdist gives up in silence once too many workers have died
                items.run.stop.request("pytest ended before every item had run.")
        self._end = CommandEnd.saving(self._sequence.finish(), self._asked.reports)
        # Every run is stored by now, so a hook that raises costs none of them.
        finished = self._config.hook.pytest_skillbench_finished
        for items in self._heads:
            end = self._end.runs[items.run]
            if end.assessment and finished.get_hookimpls():
                finished(config=self._config, run=scorecard(end.assessment))
            self._failures += report_the_rest(self._config, items, end)
        if exitstatus != pytest.ExitCode.INTERNAL_ERROR:
            session.exitstatus = pytest.ExitCode(self._end.exit_code)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        console = self._console
        if self._dry_run and self._planned:
            with usage_errors():
                self._show_forecasts(terminalreporter)
        if self._end:
            terminalreporter.section("skillbench")
            console.write(closing_lines(self._config, self._end, console.width))
        for run in self._unselected if self._planned else ():
            console.notify(f"{run.benchmark.request.pair} has no run, since no unit was selected.")
        # Added only now, so that they turn the last line red without a FAILURES section.
        # The stats are undocumented.
        if self._failures:
            terminalreporter.stats.setdefault("failed", []).extend(self._failures)

    def pytest_unconfigure(self) -> None:
        self._resources.close()

    @property
    def _running(self) -> list[RunItems]:
        return [items for items in self._planned if items.run in self._sequence.started]

    @property
    def _heads(self) -> list[RunItems]:
        return [items for items in self._planned if items.run in self._sequence.runs]

    def _show_forecasts(self, reporter: pytest.TerminalReporter) -> None:
        console = self._console
        forecasts: list[Forecast] = []
        for run in (items.run for items in self._planned):
            request = run.benchmark.request
            before = [items.run.plan for items in self._planned[: len(forecasts)]]
            forecasts.append(
                forecast(run.plan, run.benchmark.store, request.execution.calls, before)
            )
            whose = f": {request.pair}" if request.pair else ""
            whose += f", its base {ref}" if (ref := run.plan.info.provenance.base_ref) else ""
            reporter.section(printable(f"skillbench dry run{whose}"))
            console.write(opening_lines(run.plan, run.earlier_runs, None))
            console.write(dry_run_lines(run.plan, forecasts[-1], console.width))
        if len(forecasts) > 1:
            reporter.section(f"skillbench dry run: all {len(forecasts)} runs")
            console.write(dry_run_total(forecasts, self._workers or 1, console.width))
        console.write([Line("Nothing was scanned.")])

    def _load(self, request: Request, corpora: Corpora) -> Benchmark:
        with naming(request.pair):
            benchmark = Benchmark(request, corpora)
            scanner = None if self._only_listing else benchmark.scanner  # a listing needs none
        if scanner:
            for leaf in scanner.leaves:
                allowed = session_deadline(self._config, leaf.profile.allowance())
                own = longest_deadline([benchmark.request.deadline, allowed])
                benchmark.deadlines[leaf.info.name] = own
            deadline = longest_deadline(benchmark.deadlines.values())
            benchmark.request = replace(benchmark.request, deadline=deadline)
            self._header += header_lines(benchmark)
        return benchmark

    def _plan_all(self, picked: list[pytest.Item]) -> list[pytest.Item]:
        """Plans each run on the items that pytest's options left, and returns those to run."""
        self._planned, self._unselected, items = [], [], []
        for run in self._sequence.runs:
            with naming(run.benchmark.request.pair):
                items += self._plan(run, picked)
        for run in self._unselected if self._planned else ():
            criteria, request = run.benchmark.judge.criteria, run.benchmark.request
            if (criteria.gates or criteria.baseline) and not request.subset.retry:
                raise SetupError(
                    f"{request.pair}: no unit is selected, so its gates or baseline could not be "
                    "judged. Select some, or leave that corpus or scanner out."
                )
        return items

    def _plan(self, run: RunLifecycle, picked: list[pytest.Item]) -> list[pytest.Item]:
        config, names = self._config, self._names[run.position]
        selection = self._selector.selection(run.position, picked)
        items = self._selector.items_by_key(run.position)
        keys = [(unit.id, n) for unit in selection.units for n in range(1, names.repeats + 1)]
        unwanted = set(items.values()).difference(items[key] for key in keys)
        if dropped := [item for item in picked if item in unwanted]:
            config.hook.pytest_deselected(items=dropped)
        if selection.all_shards and not self._only_listing:  # a merge needs an empty shard too
            default = run.benchmark.request.deadline
            deadlines = {item_deadline(items[key], default) for key in keys}
            run.make_plan(
                selection,
                workers=self._workers or 1,
                deadline=longest_deadline(deadlines or [default]),
                keep_order=any(config.getoption(name, False) for name in _ORDERING_OPTIONS),
            )
            variants = self._selector.variant_items(self._session, run.position, run.plan.tasks)
            items, keys = items | variants, [*keys, *variants]
            dealt = {(run.position, key): items[key] for key in keys}
            if base := run.base:
                own = self._selector.further_items(self._session, run.position, base.item_tasks)
                dealt |= {(base.position, key): item for key, item in own.items()}
                node_ids = {key: item.nodeid for key, item in own.items()}
                self._planned.append(RunItems(base, names.of_base, node_ids))
            self._planned.append(RunItems(run, names, {key: items[key].nodeid for key in keys}))
            tasks = in_dealing_order(task for each in run.with_base for task in each.item_tasks)
            return [dealt[task.run, task.key] for task in tasks]
        if not selection.all_shards:
            self._unselected.append(run)
        elif run.benchmark.variants:
            tasks = listed_tasks(run.benchmark, selection, run.position)
            items |= self._selector.variant_items(self._session, run.position, tasks)
            keys = [task.key for task in tasks]
        return [items[key] for key in keys]

    def _start_for_workers(self) -> list[RunItems]:
        """Plans and starts the runs before xdist starts any worker."""
        self._plan_all(self._selector.collect_without_running(self._session))
        self._selector.release_items()
        self._start_all()
        return self._running

    def _start_all(self) -> None:
        sequence, console, plugins = self._sequence, self._console, self._config.pluginmanager
        interactive = bool(console.reporter and console.reporter.isatty)
        sequence.start([items.run for items in self._heads], interactive=interactive)
        self._resources.enter_context(on_stop_signal(sequence.stop))
        plugins.register(RunMonitor(sequence, self._running, console), "skillbench-monitor")
        for items in (it for it in self._heads if it.run in sequence.started):
            run = items.run
            details = ItemDetails(run.live, items.node_ids, run.benchmark, console)
            plugins.register(details, f"skillbench-details-{run.position}")
            console.write(opening_lines(run.plan, run.earlier_runs, run.benchmark.request.pair))

    def _stop_with(self, session: pytest.Session) -> None:
        """Stops every run, for the reason that pytest's loop ended."""
        reason = str(session.shouldfail or session.shouldstop or INTERRUPTED)
        maxfail = session.config.getoption("maxfail")
        if maxfail and session.testsfailed >= maxfail:
            for items in self._running:
                if not items.run.stop.reason and (items.saw_failure or items.unreported):
                    items.run.live.note(hit_maxfail=True)
            reason = (
                f"pytest stops after {counted(maxfail, 'failed item')}, as --maxfail or -x "
                "asks (see addopts too). --maxfail=0 lifts that limit."
            )
        elif session.shouldstop and session.config.getoption("stepwise", False):
            reason = "--stepwise stops at a failed item. Leave it out to get past one."
        self._sequence.stop.request(reason, cancel=True)


def _run_of(item: pytest.Item) -> int | None:
    return task.run if (task := task_of(item)) else None


def _item_names(benchmark: Benchmark, *, alone: bool) -> ItemNames:
    pair, repeats = benchmark.request.pair, benchmark.request.setup.repeats
    prefix = f"{quote(pair.scanner)}@{quote(pair.corpus)}:" if pair and not alone else ""
    return ItemNames(prefix, repeats)
