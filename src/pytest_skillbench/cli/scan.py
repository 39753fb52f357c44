"""skillbench scan: one scan in the foreground."""

import sys
from contextlib import suppress
from pathlib import Path

import click

from pytest_skillbench.cli.common import TypedPath, db_option, holdout_option, rootdir
from pytest_skillbench.cli.presenting import echo_lines, terminal_width
from pytest_skillbench.explain import printing as story
from pytest_skillbench.explain.foreground import ForegroundScan
from pytest_skillbench.explain.targets import find_target
from pytest_skillbench.model.exit_codes import EXIT_FAILED, EXIT_PASSED
from pytest_skillbench.model.scan import Scored
from pytest_skillbench.model.text import printable
from pytest_skillbench.scanners.transcript import Onlooker
from pytest_skillbench.store.database import Store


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
def command(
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
        onlooker = Onlooker(lambda line: click.echo(story.quoted_line(line)), _ask, post_mortem=pdb)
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
