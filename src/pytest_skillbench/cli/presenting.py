"""Ends a command that has runs to show."""

import shutil
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import click

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.leaderboard import leaderboard
from pytest_skillbench.cli.options import rootdir
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.reports.comparison import comparison_in_full
from pytest_skillbench.reports.document import Block, Code, Document, Section, sections
from pytest_skillbench.reports.leaderboard import leaderboard_summary
from pytest_skillbench.reports.lines import as_lines
from pytest_skillbench.reports.results import gates
from pytest_skillbench.reports.saving import save_runs
from pytest_skillbench.reports.summary import summary
from pytest_skillbench.reports.unlabelled import flag_rate_change
from pytest_skillbench.runs.criteria import Judge
from pytest_skillbench.runs.rescoring import rescore
from pytest_skillbench.runs.rootdir import database_to_name
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.loading import Quotes

MAX_WIDTH = 100

verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Add the other rates, examples and time to the summary."
)


def present(
    assessments: Sequence[Assessment],
    judges: Sequence[Judge],
    reports: Sequence[Path],
    *,
    compared: int | None = None,
    verbose: bool = False,
    quotes: Quotes | None = None,
    db: Path | None = None,
) -> int:
    """Writes the reports, prints the summary, and returns the exit code.

    With ``compared`` it prints the comparison instead, with that many entries in each list.
    """
    shown: Document | list[Section]
    if compared is None:
        shown = _summary(assessments, db and database_to_name(db), verbose=verbose)
    else:
        (head,) = assessments
        parts = (("", [block]) for block in comparison_in_full(head, compared))
        shown = sections(*parts, ("", flag_rate_change(head)), ("", gates(head)))
    # First, since a closed pipe ends the command.
    saved = save_runs(
        assessments,
        reports,
        baselines=[file for judge in judges for file in judge.baseline_files],
        accept_into=[judge.file_to_update for judge in judges],
        quotes=quotes,
        rescore=partial(rescore, Store(db), rootdir()) if db else None,
    )
    echo(shown)
    echo([Code([*saved.lines()])])
    if saved.problems:
        raise SetupError("\n".join(saved.problems))
    return max(assessment.exit_code for assessment in assessments)


def _summary(assessments: Sequence[Assessment], db: Path | None, *, verbose: bool) -> Document:
    if len(assessments) > 1:
        return leaderboard_summary(leaderboard(assessments), db=db, verbose=verbose)
    return summary(assessments[0], db=db, verbose=verbose)


def echo(content: Document | Iterable[Section | Block]) -> None:
    """Prints it at the terminal's width."""
    for line in as_lines(content, min(shutil.get_terminal_size().columns, MAX_WIDTH)):
        bold = line.style == "bold"
        click.secho(line.text, bold=bold or None, fg=None if bold else line.style or None)
