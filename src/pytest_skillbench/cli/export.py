"""skillbench export: writes a run for other tools."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.cli.common import FILE, chosen_policy, db_option, policy_options
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import write_atomically
from pytest_skillbench.model.run import Run
from pytest_skillbench.model.text import printable
from pytest_skillbench.predictions.export import (
    confusion_csv,
    predictions_jsonl,
    rows_csv,
    rows_parquet,
)
from pytest_skillbench.reports.wording import notices, scope
from pytest_skillbench.store.database import Store

_ROW_WRITERS: dict[str, Callable[[Run], str | bytes]] = {".csv": rows_csv, ".parquet": rows_parquet}


@click.command("export")
@click.argument("ref", metavar="RUN")
@click.option("--predictions", type=FILE, help="Write SkillTrustBench's predictions JSONL.")
@click.option("--confusion", type=FILE, help="Write SkillTrustBench's confusion CSV.")
@click.option("--rows", type=FILE, help="Write one row for each scan, as .csv or .parquet.")
@policy_options
@db_option
def command(
    ref: str,
    predictions: Path | None,
    confusion: Path | None,
    rows: Path | None,
    positive: str | None,
    threshold: float | None,
    db: Path,
) -> None:
    """Write a run's results for other tools.

    With no file named, it prints the predictions.
    """
    store = Store(db)
    paths = [path for path in (predictions, confusion, rows) if path]
    if len({store.path, *(path.resolve() for path in paths)}) <= len(paths):
        raise SetupError("Give each export a file of its own, and not the database.")
    if rows and rows.suffix.lower() not in _ROW_WRITERS:
        raise SetupError(f"Cannot tell the format of {rows}. End its name in .csv or .parquet.")
    run = store.load(ref, chosen_policy(positive, threshold, store.find(ref).policy))
    assessment = assess(run)  # the files have no place for the scope, or for a warning
    for text in (f"Run {run.info.id}: {scope(assessment)}.", *notices(assessment)):
        _note(text)
    if rows:
        write_atomically(rows, _ROW_WRITERS[rows.suffix.lower()](run))
    if run.info.repeats > 1 and paths != [rows]:
        _note("SkillTrustBench's formats hold one verdict for each unit, so they get the first.")
        run = _first_repeat(run)
    if predictions:
        write_atomically(predictions, predictions_jsonl(run))
    if confusion:
        write_atomically(confusion, confusion_csv(run))
    if not paths:
        click.echo(predictions_jsonl(run), nl=False)
    for path in paths:
        _note(f"Wrote {path}")


def _first_repeat(run: Run) -> Run:
    return replace(run, rows=tuple(row for row in run.rows if row.repeat == 1))


def _note(text: str) -> None:
    click.echo(printable(text), err=True)
