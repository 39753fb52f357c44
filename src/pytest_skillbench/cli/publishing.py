"""The commands that write figures for others: export and trend."""

from pathlib import Path

import click

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.cli.options import (
    FILE,
    TypedPath,
    db_option,
    policy_options,
    report_option,
    rootdir,
)
from pytest_skillbench.cli.presenting import echo
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import write_atomically
from pytest_skillbench.model.text import printable
from pytest_skillbench.predictions.export import (
    confusion_csv,
    for_leaderboards,
    leaderboard_notes,
    predictions_jsonl,
    rows_table,
    submission_files,
)
from pytest_skillbench.reports.notices import notices
from pytest_skillbench.reports.wording import scope
from pytest_skillbench.runs.opening import open_run
from pytest_skillbench.runs.outputs import check_exports, check_outputs, check_reports
from pytest_skillbench.store.database import Store
from pytest_skillbench.trend.rendering import check_trend_paths, trend_document, write_trend
from pytest_skillbench.trend.series import gather_trend


@click.command("export")
@click.argument("ref", metavar="RUN")
@click.option("--predictions", type=FILE, help="Write SkillTrustBench's predictions JSONL.")
@click.option("--confusion", type=FILE, help="Write SkillTrustBench's confusion CSV.")
@click.option("--rows", type=FILE, help="Write one row for each scan, as .csv or .parquet.")
@click.option(
    "--submission",
    type=TypedPath(file_okay=False, path_type=Path),
    help="Write a submission to the leaderboard of ClawHub Security Signals.",
)
@click.option("--revision", help="The dataset's commit id, for a submission from a local copy.")
@policy_options
@db_option
def export_command(
    ref: str,
    predictions: Path | None,
    confusion: Path | None,
    rows: Path | None,
    submission: Path | None,
    revision: str | None,
    positive: str | None,
    threshold: float | None,
    db: Path,
) -> None:
    """Write a run's results for other tools.

    With no file named, it prints the predictions.
    """
    store = Store(db)
    paths = [path for path in (predictions, confusion, rows, submission) if path]
    if len({store.path, *(path.resolve() for path in paths)}) <= len(paths):
        raise SetupError("Give each export a file of its own, and not the database.")
    if revision and not submission:
        raise SetupError("--revision is only for --submission. Add that, or leave it out.")
    needs = None if paths == [confusion] else "some of what the scanner said of each unit"
    opened = open_run(ref, store, positive=positive, threshold=threshold, needs=needs)
    run = opened.run
    # The files have no place for the scope, or for a warning.
    assessment = assess(run)
    notes = [f"Run {run.info.id}: {scope(assessment)}.", *notices(assessment)]
    notes += filter(None, [opened.note("skillbench export {}")])
    for text in (*notes, *(leaderboard_notes(run) if paths != [rows] else ())):
        _note(text)
    firsts = for_leaderboards(run)
    files: dict[Path, str | bytes] = {}  # all are made before any is written
    if predictions:
        files[predictions] = predictions_jsonl(firsts)
    if confusion:
        files[confusion] = confusion_csv(firsts)
    if rows:
        files[rows] = rows_table(run, rows)
    if submission:
        files |= submission_files(firsts, submission, revision, rootdir())
    if not files:
        click.echo(predictions_jsonl(firsts), nl=False)
    check_outputs(list(files), rootdir(), [opened.scorecard], corpora=[run.info.corpus.location])
    check_exports(list(files))
    for path, content in files.items():
        write_atomically(path, content)
        _note(f"Wrote {path}")


def _note(text: str) -> None:
    click.echo(printable(text), err=True)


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
def trend_command(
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
    trend = gather_trend(refs, Store(db), rootdir(), last, positive, threshold)
    corpora = {it.info.corpus.location for series in trend.series for it in series.points}
    check_reports(reports, rootdir(), [db], corpora)
    for path in reports:
        write_trend(trend, path)
    echo(trend_document(trend))
    for path in reports:
        click.echo(printable(f"Wrote {path}"))
