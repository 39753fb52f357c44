"""skillbench trend: the figures over time."""

from pathlib import Path

import click

from pytest_skillbench.cli.common import db_option, policy_options, report_option, rootdir
from pytest_skillbench.cli.presenting import echo_lines, terminal_width
from pytest_skillbench.model.text import printable
from pytest_skillbench.runs.criteria import parse_criteria
from pytest_skillbench.runs.outputs import check_reports
from pytest_skillbench.store.database import Store
from pytest_skillbench.trend.rendering import check_trend_paths, trend_lines, write_trend
from pytest_skillbench.trend.series import gather_trend


@click.command("trend")
@click.argument("refs", metavar="[RUN|FILE]...", nargs=-1)
@click.option(
    "--last",
    type=click.IntRange(min=1),
    default=30,
    metavar="N",
    help="How many steps of each series to show. Default: 30.",
)
@policy_options
@report_option("Write a .md report, or an .html one with charts. Repeatable.")
@db_option
def command(
    refs: tuple[str, ...],
    last: int,
    positive: str | None,
    threshold: float | None,
    reports: tuple[Path, ...],
    db: Path,
) -> None:
    """Show recall, false alarms, coverage and cost by commit.

    Name runs or scorecard files, or nothing for every stored run. Each scanner, corpus and
    selection gets a table of its own, and a mark shows where the corpus changed.
    """
    check_trend_paths(reports)
    criteria = parse_criteria("--", positive=positive, threshold=threshold)
    trend = gather_trend(refs, Store(db), rootdir(), criteria, last)
    corpora = {it.info.corpus.location for series in trend.series for it in series.points}
    check_reports(reports, rootdir(), [db], corpora)
    for path in reports:
        write_trend(trend, path)
    echo_lines(trend_lines(trend, terminal_width()))
    for path in reports:
        click.echo(printable(f"Wrote {path}"))
