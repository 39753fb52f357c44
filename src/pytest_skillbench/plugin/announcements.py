"""What is said before and during a run: the header, the dry run and the progress line."""

from pytest_skillbench.model.scan import ScannerInfo
from pytest_skillbench.model.text import counted, dollars, printable
from pytest_skillbench.model.unit import Label
from pytest_skillbench.reports.lines import Line, wrapped
from pytest_skillbench.reports.wording import by_label, duration, figure
from pytest_skillbench.runs.benchmark import Benchmark
from pytest_skillbench.runs.estimate import Estimate
from pytest_skillbench.runs.plan import Plan
from pytest_skillbench.runs.forecast import Standing


def header(benchmark: Benchmark) -> list[str]:
    request, corpus, scanner = benchmark.request, benchmark.corpus, benchmark.scanner.info
    name = " ".join(filter(None, (scanner.name, scanner.version)))
    deadline = f"deadline {request.deadline:g} s" if request.deadline else "no deadline (timeout 0)"
    blind = "blind" if request.blind else "UNBLINDED"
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
    said += [f"warning: {warning}" for warning in corpus.info.warnings[:3]]
    return [printable(f"skillbench: {line}") for line in said]


def opening(plan: Plan) -> list[Line]:
    said = []
    if plan.early_stop and plan.early_stop.undecidable:
        gates = ", ".join(plan.early_stop.undecidable)
        said.append(f"no early stop, since only a whole run can decide {gates}")
    return [Line(printable(f"skillbench: {line}")) for line in said]


def progress(standing: Standing) -> Line:
    parts = [f"{standing.done:,}/{standing.planned:,}"]
    if standing.seconds_left is not None:
        parts.append(f"about {duration(max(standing.seconds_left, 10))} left")
    if standing.positives:
        parts.append(f"recall so far {figure(standing.caught / standing.positives)}")
    if standing.unscored:
        parts.append(f"{standing.unscored:,} unscored")
    return Line(f"skillbench: {', '.join(parts)}", "bold")


def dry_run(plan: Plan, estimate: Estimate, width: int) -> list[Line]:
    info, typical = plan.info, estimate.typical
    labels = {label: estimate.labels[label] for label in reversed(Label) if estimate.labels[label]}
    scans = f"{estimate.to_scan:,} to make, {estimate.reused:,} reused"
    if estimate.rejected:
        scans += f", {estimate.rejected:,} rejected"
    if plan.early_stop:
        scans += "; stopping early may need fewer"
    time = cost = "unknown"
    if estimate.seconds is not None:
        workers = counted(info.workers, "worker")
        time = f"about {duration(estimate.seconds)} on {workers}, plus start-up"
    if estimate.cost is not None:
        cost = f"about {dollars(estimate.cost)}"
    if not estimate.to_scan:
        time = cost = "none"
    rows = {
        "Units": f"{len(plan.units):,} of {info.scope.corpus_units:,} ({by_label(labels)})",
        "Scans": scans,
        "Sent to": _destination(info.scanner),
        "Time": time,
        "Cost": cost,
    }
    if typical and estimate.to_scan:
        build = "this scanner" if typical.same_build else "other builds or settings of this scanner"
        rows["Based on"] = f"{counted(typical.scans, 'earlier scan')} by {build}"
    lines = [it for name, text in rows.items() for it in wrapped(text, width, lead=f"{name:<10}")]
    return [*lines, Line("Nothing was scanned.")]


def _destination(scanner: ScannerInfo) -> str:
    if scanner.model_backed:
        host = scanner.uploads_to or "an unknown host"
        return f"{host} (model {scanner.model})" if scanner.model else host
    if scanner.network == "unknown":
        return "unknown: the profile names no host"
    return f"nowhere (other network use: {scanner.network})"
