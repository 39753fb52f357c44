"""Writes reports to files, choosing the format by the name's ending."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from pytest_skillbench.analysis.assessment import Assessment, leaderboard
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.exit_codes import EXIT_PASSED
from pytest_skillbench.model.files import read_text, write_atomically
from pytest_skillbench.model.text import printable
from pytest_skillbench.reports.scorecard import baseline_text, leaderboard_text, scorecard_text
from pytest_skillbench.store.loading import Quotes

STEP_SUMMARY = "GITHUB_STEP_SUMMARY"
_SUFFIXES = (".json", ".md", ".html")


def check_report_paths(paths: Sequence[Path]) -> None:
    """So that a mistyped path is found before an hour of scans, not after."""
    for path in paths:
        if path.suffix.lower() not in _SUFFIXES:
            raise SetupError(
                f"Cannot tell the format of the report {path}. End its name in .json (the "
                "scorecard), .md or .html."
            )
        check_writable(path, "report")


def check_writable(path: Path, what: str) -> None:
    if os.path.isdir(path):
        raise SetupError(f"Cannot write the {what} {path}: it is a folder. Name a file.")
    nearest = next(folder for folder in path.absolute().parents if os.path.exists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise SetupError(
            f"Cannot write the {what} {path}: {nearest} is not a folder that you can write "
            "to. Choose another path."
        )


def write_reports(
    assessments: Sequence[Assessment], paths: Sequence[Path], quotes: Quotes | None = None
) -> list[Path]:
    """Returns the files written. Several runs make a leaderboard. Only HTML takes ``quotes``.

    One file that cannot be written does not cost the others.
    """
    problems = []
    paths = [path for path in paths if not _is_kept_baseline(path, assessments)]
    for path in paths:
        try:
            if _is_in_baseline_form(path, assessments):
                write_baseline(assessments[0], path)
            else:
                write_atomically(path, _text(assessments, path.suffix.lower(), quotes))
        except SetupError as problem:
            problems.append(str(problem))
    if step_summary := os.environ.get(STEP_SUMMARY):
        try:
            with open(step_summary, "a", encoding="utf-8") as file:
                file.write(f"\n{_text(assessments, '.md', None)}")
        except OSError as error:
            # Nobody asked for this file, so a runner that hides it must not fail the run.
            message = f"Cannot add to {STEP_SUMMARY} ({step_summary}): {error.strerror}."
            print(printable(message), file=sys.stderr)
    if problems:
        raise SetupError("\n".join(problems))
    return paths


def write_baseline(assessment: Assessment, path: Path) -> None:
    write_atomically(path, baseline_text(assessment))


def what_was_written(path: Path, written: Sequence[Path], shown: Path | None = None) -> str:
    if path in written:
        return printable(f"Wrote {shown or path}")
    return printable(
        f"Kept {shown or path} as it was: only a run that passes replaces its baseline."
    )


def _is_kept_baseline(path: Path, assessments: Sequence[Assessment]) -> bool:
    """Or a run would fail once, become the baseline, and pass from then on."""
    return any(
        os.path.exists(path) and os.path.exists(file) and path.samefile(file)
        for each in assessments
        if each.exit_code != EXIT_PASSED or each.not_judged or not each.run.rows
        for file in each.baseline_files
    )


def _is_in_baseline_form(path: Path, assessments: Sequence[Assessment]) -> bool:
    """A run that replaces its own baseline keeps the file's form, so that the diff is short."""
    file = base.scorecard if (base := assessments[0].baseline) else None
    if len(assessments) > 1 or not file or not (path.exists() and file.exists()):
        return False
    return path.samefile(file) and '\n  "gates": ' not in read_text(file)


def _text(assessments: Sequence[Assessment], suffix: str, quotes: Quotes | None) -> str:
    placings = leaderboard(assessments) if len(assessments) > 1 else None
    if suffix == ".json":
        return leaderboard_text(placings) if placings else scorecard_text(assessments[0])
    # Imported late: most runs write no such report, and should not wait for jinja2.
    from pytest_skillbench.reports.html import html
    from pytest_skillbench.reports.markdown import markdown
    from pytest_skillbench.reports.ranking import leaderboard_report
    from pytest_skillbench.reports.run_report import run_report

    render, quotes = (html, quotes) if suffix == ".html" else (markdown, None)
    return render(leaderboard_report(placings) if placings else run_report(assessments[0], quotes))
