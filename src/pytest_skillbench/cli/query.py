"""skillbench query: asks the database."""

import shutil
import sys
from pathlib import Path

import click

from pytest_skillbench.cli.common import chosen_policy, db_option, policy_options
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.reports import tables
from pytest_skillbench.store.database import LATEST, Store
from pytest_skillbench.store.queries import QueryResult, find_query, named_queries

_WRITERS = {"csv": tables.as_csv, "json": tables.as_json, "markdown": tables.as_markdown}


@click.command("query")
@click.argument("query", metavar="[NAME|SQL]", required=False)
@click.option("--run", "ref", default=LATEST, metavar="RUN", help="The run. Default: latest.")
@click.option("--by", "facet", metavar="FACET", help="The facet, for metrics and behaviors.")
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
    if facet is not None and "getvariable('facet')" not in sql:
        raise click.UsageError("This query does not use --by. Try 'metrics' or 'behaviors'.")
    chosen_policy(positive, threshold, Policy())  # refuses a threshold that is not finite
    store = Store(db)
    run_id = store.find(ref).id
    if facet is not None:
        facet = store.find_facet(run_id, facet)
    answer = store.ask(sql, run=run_id, facet=facet, positive=positive, threshold=threshold)
    click.echo(_written(answer, layout), nl=False)
    if not answer.rows and layout == "table":
        click.echo("No rows.")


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
