"""skillbench check: whether a scanner's profile can be trusted."""

from functools import partial

import click

from pytest_skillbench.check.checking import check_scanner
from pytest_skillbench.check.checkup_listing import checkup_lines
from pytest_skillbench.cli.common import rootdir
from pytest_skillbench.cli.presenting import echo_lines, terminal_width
from pytest_skillbench.runs.rootdir import project_asks_for_sandbox, project_database


@click.command("check")
@click.argument("scanner")
@click.option("--corpus", metavar="CORPUS", default="demo", help="What to sample. Default: demo.")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help="Units of each label. Default: what fits in about a minute, or 1 with a model.",
)
@click.option("--sandbox", is_flag=True, help="Run the scanner confined.")
def command(scanner: str, corpus: str, limit: int | None, sandbox: bool) -> int:
    """Say whether a scanner's profile can be trusted. Exit 1 unless every check passed."""
    checkup = check_scanner(
        scanner,
        corpus,
        rootdir(),
        limit=limit,
        database=project_database(),
        sandbox=sandbox or project_asks_for_sandbox(),
        notify=partial(click.echo, err=True),
    )
    echo_lines(checkup_lines(checkup, terminal_width()))
    return checkup.exit_code
