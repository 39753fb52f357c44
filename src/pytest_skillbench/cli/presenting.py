"""Ends a command that has runs to show."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from pytest_skillbench.analysis.assessment import Assessment, leaderboard
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.reports.document import Block, Document, Section
from pytest_skillbench.reports.lines import Line, as_lines
from pytest_skillbench.reports.saving import save
from pytest_skillbench.reports.terminal import leaderboard_summary, summary
from pytest_skillbench.runs.criteria import Judge
from pytest_skillbench.runs.rootdir import database_to_name
from pytest_skillbench.store.loading import Quotes

MAX_WIDTH = 100


def present(
    assessments: Sequence[Assessment],
    judges: Sequence[Judge],
    reports: Sequence[Path],
    *,
    lines: Iterable[Line] | None = None,
    quotes: Quotes | None = None,
    db: Path | None = None,
) -> int:
    """Writes the reports, prints ``lines`` or else the summary, and returns the exit code."""
    if lines is None:
        lines = _summary(assessments, db and database_to_name(db))
    # First, since a closed pipe ends the command.
    saved = save(
        assessments,
        reports,
        baselines=[file for judge in judges for file in judge.baseline_files],
        accept_into=judges[0].file_to_update,
        quotes=quotes,
    )
    echo_lines([*lines, *map(Line, saved.lines())])
    if saved.problems:
        raise SetupError("\n".join(saved.problems))
    return max(assessment.exit_code for assessment in assessments)


def _summary(assessments: Sequence[Assessment], db: Path | None) -> list[Line]:
    if len(assessments) > 1:
        return leaderboard_summary(leaderboard(assessments), width=terminal_width(), db=db)
    return summary(assessments[0], width=terminal_width(), db=db)


def echo(content: Document | Iterable[Section | Block]) -> None:
    """Prints it at the terminal's width."""
    echo_lines(as_lines(content, terminal_width()))


def echo_lines(lines: Iterable[Line]) -> None:
    for line in lines:
        bold = line.style == "bold"
        click.secho(line.text, bold=bold or None, fg=None if bold else line.style or None)


def terminal_width() -> int:
    return min(shutil.get_terminal_size().columns, MAX_WIDTH)
