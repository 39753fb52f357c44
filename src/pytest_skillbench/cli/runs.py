"""skillbench runs: lists what a database holds."""

from collections.abc import Container
from pathlib import Path

import click

from pytest_skillbench.cli.common import db_option
from pytest_skillbench.model.text import printable
from pytest_skillbench.reports.tables import as_table
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.queries import find_query


@click.command("runs")
@db_option
def command(db: Path) -> None:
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
    click.echo(as_table(answer.columns, rows), nl=False)
