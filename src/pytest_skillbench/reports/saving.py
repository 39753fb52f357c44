"""Writes reports to files, choosing the format by the name's ending."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.holdout import hidden
from pytest_skillbench.analysis.leaderboard import leaderboard
from pytest_skillbench.analysis.ratchet import why_not_accepted, why_not_advanced
from pytest_skillbench.analysis.rules import Rescore
from pytest_skillbench.model.errors import EXIT_PASSED, SetupError
from pytest_skillbench.model.files import check_writable, read_text, write_atomically
from pytest_skillbench.model.pair import Pair, has_placeholder
from pytest_skillbench.model.text import printable
from pytest_skillbench.reports.scorecard import baseline_text, leaderboard_text, scorecard_text
from pytest_skillbench.store.loading import Quotes
from pytest_skillbench.store.scorecard_reader import read_scorecard

STEP_SUMMARY = "GITHUB_STEP_SUMMARY"
_SUFFIXES = (".json", ".md", ".html", ".csv", ".tex")


def check_report_paths(paths: Sequence[Path]) -> None:
    """So that a mistyped path is found before an hour of scans, not after."""
    for path in paths:
        if path.suffix.lower() not in _SUFFIXES:
            raise SetupError(
                f"Cannot tell the format of the report {path}. End its name in .json (the "
                "scorecard), .md, .html, .csv or .tex."
            )
        check_writable(path, "report")


@dataclass
class Saved:
    notes: dict[Path, str | None] = field(default_factory=dict)
    """Each file, with why it was kept as it was. None if it was written."""
    baselines: set[Path] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        for path, kept in self.notes.items():
            shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
            if kept:
                verb = f"Kept {shown} as it was" if path.exists() else f"Did not write {shown}"
                yield printable(f"{verb}: {kept}.")
            else:
                advice = ". Commit it: it is the baseline now." * (path in self.baselines)
                yield printable(f"Wrote {shown}{advice}")


def save_runs(
    assessments: Sequence[Assessment],
    reports: Sequence[Path],
    *,
    baselines: Sequence[Path],
    accept_into: Sequence[Path | None],
    quotes: Quotes | None = None,
    rescore: Rescore | None = None,
) -> Saved:
    """Writes each run's own reports and baseline. A path with no placeholder gets the table."""
    alone, parts = len(assessments) == 1, []
    guarded = [Pair.of(each.run.info).path(file) for each in assessments for file in baselines]
    write = partial(save, baselines=[*dict.fromkeys(guarded)], quotes=quotes, rescore=rescore)
    for each, file in zip(assessments, accept_into, strict=True):
        own = [Pair.of(each.run.info).path(it) for it in reports if alone or has_placeholder(it)]
        parts.append(write([each], own, accept_into=file, step_summary=alone))
    if len(assessments) > 1:
        parts.append(write(assessments, [it for it in reports if not has_placeholder(it)]))
    return Saved(
        {path: note for part in parts for path, note in part.notes.items()},
        {path for part in parts for path in part.baselines},
        [problem for part in parts for problem in part.problems],
    )


def save(
    assessments: Sequence[Assessment],
    reports: Sequence[Path],
    *,
    baselines: Sequence[Path] = (),
    accept_into: Path | None = None,
    quotes: Quotes | None = None,
    rescore: Rescore | None = None,
    step_summary: bool = True,
) -> Saved:
    """Writes the reports, and the baseline that the user asked to ``accept_into``.

    Several runs make a leaderboard. Only HTML takes ``quotes``. A file that cannot be written does
    not cost the others.
    """
    saved = Saved()
    paths = [it for it in reports if not (accept_into and _is_one_file(it, accept_into))]
    for path in dict.fromkeys([*paths, *filter(None, [accept_into])]):
        try:
            if path is accept_into or _is_baseline(path, baselines):
                saved.notes[path] = _write_baseline(assessments, path, accept=path is accept_into)
                saved.baselines.add(path)
            else:
                write_atomically(path, _text(assessments, path.suffix.lower(), quotes, rescore))
                saved.notes[path] = None
        except SetupError as problem:
            saved.problems.append(str(problem))
    if step_summary and (job_page := os.environ.get(STEP_SUMMARY)):
        try:
            with open(job_page, "a", encoding="utf-8") as file:
                file.write(f"\n{_text(assessments, '.md', None, rescore)}")
        except OSError as error:
            # Nobody asked for this file, so a runner that hides it must not fail the run.
            message = f"Cannot add to {STEP_SUMMARY} ({job_page}): {error.strerror}."
            print(printable(message), file=sys.stderr)
    return saved


def _write_baseline(assessments: Sequence[Assessment], path: Path, *, accept: bool) -> str | None:
    """The one writer of baselines. Returns why the file was kept instead."""
    if len(assessments) > 1:
        return "it is a baseline, which a leaderboard cannot replace"
    (assessment,) = assessments
    run, base = assessment.run, None
    # Read again, since the run may have been judged against another baseline, or an older one.
    if os.path.isfile(path) and path.stat().st_size:
        run, base = hidden(run, read_scorecard(path))
    if accept or base is None:
        refusal = assessment.not_accepted or why_not_accepted(run, base)
    else:
        passed = assessment.exit_code == EXIT_PASSED
        refusal = why_not_advanced(run, base, passed=passed)
    if refusal:
        return f"the run {refusal}"
    keeps_form = not accept and not _is_in_baseline_form(path)
    write_atomically(path, (scorecard_text if keeps_form else baseline_text)(assessment))
    return None


def _is_baseline(path: Path, baselines: Sequence[Path]) -> bool:
    is_named = os.path.isfile(path) and any(_is_one_file(path, it) for it in baselines)
    return is_named or _is_in_baseline_form(path)


def _is_in_baseline_form(path: Path) -> bool:
    """Such a file was accepted as a baseline, even if this command does not name it as one."""
    with suppress(SetupError, ValueError, RecursionError):
        card = json.loads(read_text(path)) if path.suffix.lower() == ".json" else None
        return isinstance(card, dict) and "units" in card and "gates" not in card
    return False


def _is_one_file(one: Path, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _text(
    assessments: Sequence[Assessment], suffix: str, quotes: Quotes | None, rescore: Rescore | None
) -> str:
    first, *others = assessments
    if suffix == ".json":
        return leaderboard_text(leaderboard(assessments)) if others else scorecard_text(first)
    # Imported late: most runs write no such report, and should not wait for jinja2.
    from pytest_skillbench.reports.html import html
    from pytest_skillbench.reports.leaderboard import (
        leaderboard_csv,
        leaderboard_latex,
        leaderboard_report,
    )
    from pytest_skillbench.reports.markdown import markdown
    from pytest_skillbench.reports.run_report import run_report

    if as_table := {".csv": leaderboard_csv, ".tex": leaderboard_latex}.get(suffix):
        return as_table(leaderboard(assessments))
    render, quotes = (html, quotes) if suffix == ".html" else (markdown, None)
    if others:
        return render(leaderboard_report(leaderboard(assessments)))
    return render(run_report(first, quotes, rescore))
