"""The commands that list, query and remove stored runs."""

import shutil
import sys
from collections.abc import Container
from pathlib import Path

import click

from pytest_skillbench.cli.options import db_option, policy_options, rootdir
from pytest_skillbench.clusters.listing import effects_note, held_out_note
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import LATEST, Status
from pytest_skillbench.model.text import counted, printable
from pytest_skillbench.reports.document import ReportTable
from pytest_skillbench.reports.lines import as_text
from pytest_skillbench.reports.markdown import markdown_table
from pytest_skillbench.reports.tables import as_csv, as_json
from pytest_skillbench.runs.opening import OpenedRun, open_run
from pytest_skillbench.runs.rescoring import RunRescorer
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.queries import (
    QueryResult,
    find_query,
    named_queries,
    reads_one_run,
    reads_rule_effects,
    reads_variable,
)
from pytest_skillbench.store.rescored import Rescored, as_variable, other_runs_in_queue

_NO_AGREEMENT = (
    "Where agreed is false, only one scanner has judged the unit, which says little of its label."
    " Run another scanner on the corpus."
)


@click.command("runs")
@db_option
def runs_command(db: Path) -> None:
    """List the stored runs, newest first."""
    store = Store(db)
    if store.runs():
        echo_runs(store)
    else:
        click.echo(printable(f"There are no runs in {store.path}."))


def echo_runs(store: Store, only: Container[str] | None = None) -> None:
    sql = find_query("runs")
    answer = store.ask(sql).for_people(sql)
    rows = [row for row in answer.rows if only is None or row[0] in only]
    click.echo(_written(QueryResult(answer.columns, rows), "table"), nl=False)


@click.command("query")
@click.argument("query", metavar="[NAME|SQL]", required=False)
@click.option("--run", "ref", default=LATEST, metavar="RUN", help="The run. Default: latest.")
@click.option("--by", "facet", metavar="FACET", help="The facet, for metrics and behaviors.")
@click.option("--holdout", is_flag=True, help="Let a named query list held-out units too.")
@policy_options
@click.option(
    "--format",
    "layout",
    type=click.Choice(["table", "csv", "json", "markdown"], case_sensitive=False),
    default="table",
    help="Default: table. CSV and JSON do not round.",
)
@click.option("--show-sql", is_flag=True, help="Print the query's SQL, and do not run it.")
@db_option
def query_command(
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
    store = Store(db)
    needs = "the tables that a query reads"
    opened = open_run(ref, store, positive=positive, threshold=threshold, needs=needs)
    info = opened.info
    if facet is not None:
        facet = store.find_facet(info.id, facet)
    # Read before the query: a user's SQL seals DuckDB, which would have to be started again.
    note = opened.note() if reads_one_run(sql) else None
    held = store.held_out_count(info.id) if not holdout and reads_variable(sql, "holdout") else 0
    policy: dict[str, str | float | None] = {"positive": positive, "threshold": threshold}
    unkept, doubts = _rescore(store, sql, opened) if reads_rule_effects(sql) else (None, [])
    answer = store.ask(sql, run=info.id, facet=facet, holdout=holdout, unkept=unkept, **policy)
    if layout in ("table", "markdown"):
        answer = answer.for_people(sql)
    click.echo(_written(answer, layout), nl=False)
    if not answer.rows and layout == "table":
        click.echo("No rows.")
    if note:
        click.echo(note, err=True)
    if held:
        click.echo(held_out_note(held), err=True)
    for doubt in doubts if answer.rows else ():
        click.echo(printable(doubt), err=True)
    if sql == find_query("disputed") and not all(answer.column("agreed")):
        click.echo(_NO_AGREEMENT, err=True)


def _rescore(store: Store, sql: str, opened: OpenedRun) -> tuple[str, list[str]]:
    """Works out the effects of rules. Returns those that could not be stored, and any doubts."""
    runs = [opened.run]
    if sql == find_query("queue"):
        runs += map(store.load, other_runs_in_queue(store, opened.info.id))
    unkept: list[Rescored] = []
    doubts = []
    for run in runs:
        with RunRescorer(store, run, rootdir()) as rescorer:
            doubts.append(effects_note(run, rescorer.each_rule()))
        unkept += rescorer.unkept
    return as_variable(unkept), [*dict.fromkeys(filter(None, doubts))]


def _catalogue() -> QueryResult:
    rows = [
        (name, sql.splitlines()[0].removeprefix("-- ")) for name, sql in named_queries().items()
    ]
    return QueryResult(["name", "shows"], rows)


def _written(answer: QueryResult, layout: str) -> str:
    """The answer in one of the formats. A table is cut to fit a terminal, but never a pipe."""
    if layout in ("csv", "json"):
        return (as_csv if layout == "csv" else as_json)(answer.columns, answer.rows)
    table = ReportTable("", answer.columns, answer.rows, text_columns=None)
    if layout == "markdown":
        return markdown_table(table) + "\n"
    return as_text([table], shutil.get_terminal_size().columns if sys.stdout.isatty() else None)


@click.command("remove")
@click.argument("refs", metavar="RUN...", nargs=-1, required=True)
@db_option
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
def remove_command(refs: tuple[str, ...], db: Path, yes: bool) -> None:
    """Delete runs, and the scans that no other run uses.

    RUN is an id prefix, a name or latest.
    """
    store = Store(db)
    named = (open_run(ref, store, needs="any scans to remove").info for ref in refs)
    runs = {run.id: run for run in named}
    for run in runs.values():
        if run.status is Status.RUNNING:
            raise SetupError(f"The run {run.id} is still going. Wait for it, or stop it first.")
    if not yes:
        echo_runs(store, only=runs)
        question = f"Remove {counted(len(runs), 'run')}? Scans that no other run uses go too"
        click.confirm(question, abort=True)
    store.remove(runs)
    click.echo(f"Removed {', '.join(runs)}.")
