"""The commands that say why a scanner went wrong: show, scan and clusters."""

import json
import sys
from contextlib import nullcontext, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path

import click

from pytest_skillbench.cli.options import (
    TypedPath,
    db_option,
    holdout_option,
    policy_options,
    rootdir,
)
from pytest_skillbench.cli.presenting import echo
from pytest_skillbench.clusters.diagnosis import find_clusters
from pytest_skillbench.clusters.listing import CLUSTERS_SHOWN, clusters_document
from pytest_skillbench.explain import printing
from pytest_skillbench.explain.evidence import find_unit, unit_details
from pytest_skillbench.explain.foreground import ForegroundScan
from pytest_skillbench.explain.targets import find_target
from pytest_skillbench.model.errors import EXIT_FAILED, EXIT_PASSED, SetupError
from pytest_skillbench.model.run import LATEST
from pytest_skillbench.model.scan import Scored
from pytest_skillbench.model.text import printable
from pytest_skillbench.reports.wording import result_in_brief
from pytest_skillbench.runs.opening import open_run
from pytest_skillbench.runs.rootdir import database_to_name
from pytest_skillbench.scanners.process import OutputRelay
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.unit_details import ScanDetails

_raw_option = click.option("--raw", is_flag=True, help="Print only the scanner's own report.")
_run_option = click.option(
    "--run", "ref", metavar="RUN", help="Default: the newest run that has the unit."
)


@click.command("show")
@click.argument("unit")
@_run_option
@_raw_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    help="json has everything, the raw report too. Default: text.",
)
@holdout_option
@db_option
def show_command(unit: str, ref: str | None, raw: bool, form: str, holdout: bool, db: Path) -> None:
    """Show a unit's label, files, verdict and findings, with the lines behind them.

    UNIT is an id, or a part that only one id has. Add ~NAME for one of its variants. It prints
    sample text.
    """
    store = Store(db)
    info, unit_id = find_unit(store, unit, ref, holdout=holdout)
    details = unit_details(store, info, unit_id, rootdir(), holdout=holdout)
    if raw:
        if not _echo_reports(*details.scans):
            raise SetupError(
                f"The run {info.id} has no report for {unit_id}, which ended as "
                f"{result_in_brief(details.scans[0].result)}. Leave out --raw to see what is known."
            )
    elif form == "json":
        click.echo(json.dumps(details.model_dump(mode="json"), indent=2))
    else:
        document = printing.unit_document(details)
        steps = printing.next_steps(details, database_to_name(db), holdout=holdout)
        echo(replace(document, sections=[*document.sections, *steps]))


def _echo_reports(*scans: ScanDetails) -> bool:
    """Prints the scanner's own reports, and says whether there were any."""
    if text := printing.raw_reports(scans, for_reading=sys.stdout.isatty()):
        click.echo(text)
        click.echo(printing.RAW_NOTICE, err=True)
    return bool(text)


@click.command("scan")
@click.argument("unit", metavar="UNIT|PATH")
@click.option("--scanner", metavar="NAME", help="Default: that of the unit's run, or the latest.")
@click.option(
    "--keep",
    type=TypedPath(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Leave the staged copy in DIR, and print how to scan it by hand.",
)
@click.option("--pdb", is_flag=True, help="Start the debugger if a Python scanner raises.")
@_raw_option
@_run_option
@holdout_option
@db_option
def scan_command(
    unit: str,
    scanner: str | None,
    keep: Path | None,
    pdb: bool,
    raw: bool,
    ref: str | None,
    holdout: bool,
    db: Path,
) -> int:
    """Scan one unit or folder, and show the scanner's output, its findings and its verdict.

    Add ~NAME to scan a variant of it. It stores no run and has no deadline. breakpoint() works in a
    Python scanner. It prints sample text, and exits with 1 if the scan gives no verdict.
    """
    store = Store(db)
    target = find_target(unit, store, ref, rootdir(), holdout=holdout)
    job = ForegroundScan.of(target, scanner, store, rootdir(), pdb=pdb)
    with redirect_stdout(sys.stderr) if raw else nullcontext():
        scan = _scan_in_view(job, keep, pdb=pdb)
    if raw and not _echo_reports(scan):
        click.echo("The scanner gave no report.", err=True)
    return EXIT_PASSED if isinstance(scan.result, Scored) else EXIT_FAILED


def _scan_in_view(job: ForegroundScan, keep: Path | None, *, pdb: bool) -> ScanDetails:
    """Scans, printing the scanner's output as it comes, and then the result."""
    kept = job.keep(keep) if keep else None
    echo(printing.before_scan(job.target.name, job.target.label, job.scanner.info))
    try:
        relay = OutputRelay(lambda it: click.echo(printing.quoted_line(it)), _ask, post_mortem=pdb)
        scan, on_disk = job.run(relay, lambda text: click.echo(printable(text), err=True))
        click.echo()
        echo(printing.after_scan(scan, on_disk))
    finally:  # a scanner that hangs, or does not start, is the one to try by hand
        if kept:
            click.echo()
            echo(printing.kept_copy(kept, job.by_hand(kept)))
    return scan


def _ask(prompt: str) -> str:
    if sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401 (it gives input() line editing and history)
    try:
        return input(printable(prompt)) + "\n"
    except EOFError:
        return ""


@click.command("clusters")
@click.option("--run", "ref", default=LATEST, metavar="RUN", help="The run. Default: latest.")
@click.option("--holdout", is_flag=True, help="Read and name held-out units too.")
@click.option(
    "--all",
    "in_full",
    is_flag=True,
    help=f"Go past {CLUSTERS_SHOWN} clusters, and name every unit.",
)
@policy_options
@db_option
def clusters_command(
    ref: str, holdout: bool, in_full: bool, positive: str | None, threshold: float | None, db: Path
) -> None:
    """Group a run's misses and false alarms by what they share.

    Misses are grouped by the lines, hosts and file names that benign units lack, and false alarms
    by rule and matched line. It reads the corpus again, and prints sample text.
    """
    store = Store(db)
    needs = "the scanner's findings"
    opened = open_run(ref, store, positive=positive, threshold=threshold, needs=needs)
    found = find_clusters(store, opened.run, rootdir(), holdout=holdout)
    echo(clusters_document(found, database_to_name(db), in_full=in_full))
    if note := opened.note():
        click.echo(note, err=True)
