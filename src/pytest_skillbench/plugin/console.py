"""Our own lines among pytest's, before and during a run: header, dry run, progress and notices."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from itertools import starmap

import pytest

from pytest_skillbench.model.pair import Pair
from pytest_skillbench.model.run import RunInfo
from pytest_skillbench.model.scan import ScannerInfo, sum_if_known
from pytest_skillbench.model.scanner_files import what_changed
from pytest_skillbench.model.text import counted, dollars, printable
from pytest_skillbench.model.unit import CorpusInfo, count_labels
from pytest_skillbench.plugin.settings import displayed
from pytest_skillbench.reports.document import Block, Document, Fact, Section, facts
from pytest_skillbench.reports.lines import Line, as_lines
from pytest_skillbench.reports.wording import by_label, duration, figure, with_version
from pytest_skillbench.runs.benchmark import Benchmark
from pytest_skillbench.runs.forecast import Forecast, ProgressSoFar
from pytest_skillbench.runs.plan import Plan

_MAX_WIDTH = 100


class Console:
    """Writes to pytest's terminal, if it has one."""

    def __init__(self, config: pytest.Config) -> None:
        self._plugins = config.pluginmanager
        self._config = config

    @property
    def reporter(self) -> pytest.TerminalReporter | None:
        reporter: pytest.TerminalReporter | None = self._plugins.get_plugin("terminalreporter")
        return reporter

    @property
    def width(self) -> int:
        return (
            min(self._config.get_terminal_writer().fullwidth, _MAX_WIDTH) if self.reporter else 80
        )

    def write(self, lines: Iterable[Line]) -> None:
        if reporter := self.reporter:
            writer = self._config.get_terminal_writer()
            reporter.ensure_newline()
            if writer.width_of_current_line:
                writer.line()
            for line in lines:
                writer.line(line.text, **{line.style: True} if line.style else {})
            writer.flush()

    def show(self, content: Document | Iterable[Section | Block]) -> None:
        self.write(as_lines(content, self.width))

    def notify(self, text: str) -> None:
        """Prints a notice, even from inside a test, where pytest captures output."""
        # pytest documents no way to pause capturing without a fixture.
        capture = self._plugins.get_plugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            self.write(Line(f"skillbench: {it}", "yellow") for it in displayed(text).splitlines())


def header_lines(benchmark: Benchmark) -> list[str]:
    request, corpus, scanner = benchmark.request, benchmark.corpus, benchmark.scanner.info
    name = with_version(scanner.name, scanner.version)
    deadline = f"deadline {request.deadline:g} s" if request.deadline else "no deadline (timeout 0)"
    blind = "blind" if request.setup.blind else "UNBLINDED"
    blind += ", sandboxed" if scanner.sandboxed else ""
    said = [
        f"{name} on {corpus.info.name} ({counted(len(corpus.units), 'unit')}), {blind}, {deadline}"
    ]
    if missing := benchmark.choice.not_installed:
        verb = "is" if len(missing) == 1 else "are"
        said.append(
            f"{' and '.join(missing)} {verb} not installed, so the demo uses {scanner.name}"
        )
    if scanner.model_backed:
        said.append(f"skill content is sent to {_destination(scanner)}")
    return [printable(f"skillbench: {line}") for line in said] + warning_lines(corpus.info, 3)


def warning_lines(corpus: CorpusInfo, shown: int | None = None) -> list[str]:
    said = [f"warning: {warning}" for warning in corpus.warnings[:shown]]
    if hidden := len(corpus.warnings) - len(said):
        said.append(f"{counted(hidden, 'more warning')}: skillbench list CORPUS shows them all")
    return [printable(f"skillbench: {line}") for line in said]


def opening_lines(plan: Plan, earlier: Sequence[RunInfo], pair: Pair | None) -> list[Line]:
    said = list(filter(None, [_why_nothing_is_reused(plan, earlier)]))
    said += plan.early_stop.limits() if plan.early_stop else ()
    start = f"skillbench: {pair}:" if pair else "skillbench:"
    return [Line(printable(f"{start} {line}")) for line in said]


def _why_nothing_is_reused(plan: Plan, earlier: Sequence[RunInfo]) -> str | None:
    scanner = plan.info.scanner
    if plan.reused or plan.info.provenance.fresh or not plan.to_scan:
        return None
    if not scanner.reusable:
        return scanner.no_reuse
    if any(task.of_members for task in plan.to_scan):
        return None
    last = next((run for run in earlier if run.scanner.name == scanner.name), None)
    if last and (change := what_changed(last.scanner, scanner)):
        return f"the scanner differs from run {last.id}'s, so its scans are not reused ({change})"
    return None


def progress_line(so_far: ProgressSoFar, pair: Pair | None = None) -> Line:
    parts = [*([printable(str(pair))] if pair else ()), f"{so_far.done:,}/{so_far.planned:,}"]
    if so_far.seconds_left is not None:
        parts.append(f"about {duration(max(so_far.seconds_left, 10))} left")
    if so_far.positives:
        parts.append(f"recall so far {figure(so_far.caught / so_far.positives)}")
    if so_far.unscored:
        parts.append(f"{so_far.unscored:,} unscored")
    return Line(f"skillbench: {', '.join(parts)}", "bold")


def dry_run_lines(plan: Plan, forecast: Forecast, width: int) -> list[Line]:
    info, typical = plan.info, forecast.typical
    labels = count_labels(forecast.labels.elements())
    originals = forecast.labels.total()
    varied = len(plan.units) - originals
    unvaried = len(info.experiment.variants) * sum(it.in_headline for it in plan.units) - varied
    scans = f"{forecast.to_scan:,} to make, {forecast.reused:,} reused"
    if forecast.rejected:
        scans += f", {forecast.rejected:,} rejected"
    if plan.early_stop:
        scans += "; stopping early may need fewer"
    time, cost = _time_and_cost([forecast], info.provenance.workers)
    rows = {
        "Units": f"{originals:,} of {info.scope.corpus_size:,} ({by_label(labels)})",
        "Variants": f"{varied:,} apply, and {unvaried:,} do not" if varied or unvaried else "",
        "Scans": scans,
        "Sent to": _destination(info.scanner),
        "Time": time,
        "Cost": cost,
    }
    if typical and forecast.to_scan:
        build = "this scanner" if typical.same_build else "other builds or settings of this scanner"
        rows["Based on"] = f"{counted(typical.scans, 'earlier scan')} by {build}"
    return as_lines(facts(*starmap(Fact, rows.items())), width)


def dry_run_total(forecasts: Sequence[Forecast], workers: int, width: int) -> list[Line]:
    time, cost = _time_and_cost(forecasts, workers)
    to_scan, reused = sum(it.to_scan for it in forecasts), sum(it.reused for it in forecasts)
    rows = {"Scans": f"{to_scan:,} to make, {reused:,} reused", "Time": time, "Cost": cost}
    return as_lines(facts(*starmap(Fact, rows.items())), width)


def _time_and_cost(forecasts: Sequence[Forecast], workers: int) -> tuple[str, str]:
    """Of all these runs together. What is unknown of one is unknown of all."""
    if not any(it.to_scan for it in forecasts):
        return "none", "none"
    time = cost = "unknown"
    if (seconds := sum_if_known(it.seconds for it in forecasts)) is not None:
        time = f"about {duration(seconds)} on {counted(workers, 'worker')}, plus start-up"
    if (most := sum_if_known(it.cost for it in forecasts)) is not None:
        cost = f"about {dollars(most)}" if most else "none"
    if (least := sum_if_known(it.least_cost for it in forecasts)) is not None and least != most:
        cost = f"from {dollars(least)}, if all recorded calls are replayed, to {cost}, if none is"
    return time, cost


def _destination(scanner: ScannerInfo) -> str:
    if scanner.model_backed:
        host = scanner.uploads_to or "an unknown host"
        return f"{host} (model {scanner.model})" if scanner.model else host
    if scanner.network == "unknown":
        return "unknown: the profile names no host"
    return f"nowhere (other network use: {scanner.network})"
