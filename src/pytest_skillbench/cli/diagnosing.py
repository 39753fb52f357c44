"""The commands that say why a scanner went wrong: show, scan and clusters."""

import json
import sys
from contextlib import suppress
from pathlib import Path

import click

from pytest_skillbench.cli.options import (
    TypedPath,
    chosen_policy,
    db_option,
    holdout_option,
    policy_options,
    rootdir,
)
from pytest_skillbench.cli.presenting import echo_lines, terminal_width
from pytest_skillbench.clusters.diagnosis import find_clusters
from pytest_skillbench.clusters.listing import CLUSTERS_SHOWN, cluster_lines
from pytest_skillbench.explain import printing as story
from pytest_skillbench.explain.evidence import find_unit, unit_details
from pytest_skillbench.explain.foreground import ForegroundScan
from pytest_skillbench.explain.printing import RAW_NOTICE, raw_report, story_lines, what_next
from pytest_skillbench.explain.targets import find_target
from pytest_skillbench.model.errors import EXIT_FAILED, EXIT_PASSED
from pytest_skillbench.model.scan import Scored
from pytest_skillbench.model.text import printable
from pytest_skillbench.runs.latest import partial_run_note
from pytest_skillbench.runs.rootdir import database_to_name
from pytest_skillbench.scanners.process import OutputRelay
from pytest_skillbench.store.database import LATEST, Store


@click.command("show")
@click.argument("unit")
@click.option("--run", "ref", metavar="RUN", help="Default: the newest run that has the unit.")
@click.option("--raw", is_flag=True, help="Print only the scanner's own report.")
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

    UNIT is an id, or a part that only one id has. It prints sample text.
    """
    store = Store(db)
    info, unit_id = find_unit(store, unit, ref, holdout=holdout)
    story = unit_details(store, info, unit_id, rootdir(), holdout=holdout)
    if raw:
        click.echo(raw_report(story, for_reading=sys.stdout.isatty()))
        click.echo(RAW_NOTICE, err=True)
    elif form == "json":
        click.echo(json.dumps(story.model_dump(mode="json"), indent=2))
    else:
        echo_lines(story_lines(story, terminal_width()))
        echo_lines(what_next(story, database_to_name(db), holdout=holdout))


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
@click.option("--run", "ref", metavar="RUN", help="Default: the newest run that has the unit.")
@holdout_option
@db_option
def scan_command(
    unit: str,
    scanner: str | None,
    keep: Path | None,
    pdb: bool,
    ref: str | None,
    holdout: bool,
    db: Path,
) -> int:
    """Scan one unit or folder, and show the scanner's output, its report and how we read that.

    It stores no run and has no deadline. breakpoint() works in a Python scanner. It prints sample
    text, and exits with 1 if the scan gives no verdict.
    """
    store, width = Store(db), terminal_width()
    target = find_target(unit, store, ref, rootdir(), holdout=holdout)
    job = ForegroundScan.of(target, scanner, store, rootdir(), pdb=pdb)
    kept = job.keep(keep) if keep else None
    echo_lines(story.foreground_heading(target.name, target.label, job.scanner.info))
    try:
        onlooker = OutputRelay(
            lambda line: click.echo(story.quoted_line(line)), _ask, post_mortem=pdb
        )
        scan, on_disk = job.run(onlooker, lambda text: click.echo(printable(text), err=True))
        echo_lines(story.foreground_lines(scan, on_disk, width))
    finally:  # a scanner that hangs, or does not start, is the one to try by hand
        if kept:
            echo_lines(story.kept_lines(kept, job.by_hand(kept)))
    return EXIT_PASSED if isinstance(scan.result, Scored) else EXIT_FAILED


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
    info = store.find(ref)
    run = store.load(info.id, chosen_policy(positive, threshold, info.policy))
    found = find_clusters(store, run, rootdir(), holdout=holdout)
    echo_lines(cluster_lines(found, terminal_width(), database_to_name(db), in_full=in_full))
    if note := partial_run_note(store, ref, info):
        click.echo(note, err=True)
