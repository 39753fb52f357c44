"""skillbench query: asks the database."""

import shutil
import sys
from pathlib import Path

import click

from pytest_skillbench.cli.common import chosen_policy, db_option, policy_options
from pytest_skillbench.clusters.listing import SOLE_IS_AN_ESTIMATE, held_out_note
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.reports import tables
from pytest_skillbench.runs.latest import partial_run_note
from pytest_skillbench.store.database import LATEST, Store
from pytest_skillbench.store.overview import held_out_units
from pytest_skillbench.store.queries import (
    QueryResult,
    find_query,
    named_queries,
    reads_one_run,
    reads_variable,
)

_WRITERS = {"csv": tables.as_csv, "json": tables.as_json, "markdown": tables.as_markdown}


@click.command("query")
@click.argument("query", metavar="[NAME|SQL]", required=False)
@click.option("--run", "ref", default=LATEST, metavar="RUN", help="The run. Default: latest.")
@click.option("--by", "facet", metavar="FACET", help="The facet, for metrics and behaviors.")
@click.option("--holdout", is_flag=True, help="Let a named query list held-out units too.")
@policy_options
@click.option(
    "--format",
    "layout",
    type=click.Choice(["table", *_WRITERS], case_sensitive=False),
    default="table",
    help="Default: table. CSV and JSON do not round.",
)
@click.option("--show-sql", is_flag=True, help="Print the query's SQL, and do not run it.")
@db_option
def command(
    query: str | None,
    ref: str,
    facet: str | None,
    holdout: bool,
    positive: str | None,
    threshold: float | None,
    layout: str,
    show_sql: bool,
    db: Path,
) -> None:
    """Ask the database: a named query, or your own SQL.

    Without an argument, list the named queries. In your own SQL, the view `selected` has a row
    for each scan of --run, scored by --positive and --threshold. A query can change nothing.
    """
    if query is None:
        click.echo(_written(_catalogue(), layout), nl=False)
        return
    sql = find_query(query)
    if show_sql:
        click.echo(sql.rstrip())
        return
    if facet is not None and not reads_variable(sql, "facet"):
        raise click.UsageError("This query does not use --by. Try 'metrics' or 'behaviors'.")
    chosen_policy(positive, threshold, Policy())  # refuses a threshold that is not finite
    store = Store(db)
    info = store.find(ref)
    if facet is not None:
        facet = store.find_facet(info.id, facet)
    answer = store.ask(
        sql, run=info.id, facet=facet, holdout=holdout, positive=positive, threshold=threshold
    )
    if layout in ("table", "markdown"):
        answer = answer.for_people(sql)
    click.echo(_written(answer, layout), nl=False)
    if not answer.rows and layout == "table":
        click.echo("No rows.")
    if reads_one_run(sql) and (note := partial_run_note(store, ref, info)):
        click.echo(note, err=True)
    if not holdout and reads_variable(sql, "holdout") and (held := held_out_units(store, info.id)):
        click.echo(held_out_note(held), err=True)
    if sql == find_query("rules") and any(answer.column("estimate")):
        click.echo(SOLE_IS_AN_ESTIMATE, err=True)


def _catalogue() -> QueryResult:
    rows = [
        (name, sql.splitlines()[0].removeprefix("-- ")) for name, sql in named_queries().items()
    ]
    return QueryResult(["name", "shows"], rows)


def _written(answer: QueryResult, layout: str) -> str:
    if layout in _WRITERS:
        return _WRITERS[layout](answer.columns, answer.rows)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    return tables.as_table(answer.columns, answer.rows, width)
