"""The options of the commands that judge a run. Their values are read as pytest's are."""

import functools
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from pytest_skillbench.cli.common import holdout_option, report_option
from pytest_skillbench.model.run import DEFAULT_PREVALENCE
from pytest_skillbench.reports.saving import check_report_paths
from pytest_skillbench.runs.criteria import Criteria, parse_criteria
from pytest_skillbench.store.database import LATEST

_CRITERIA_OPTIONS = (
    "gates",
    "min_recall",
    "positive",
    "threshold",
    "prevalence",
    "baseline",
    "update_baseline",
)


def as_options(criteria: Criteria) -> list[str]:
    single = spelled(
        positive=criteria.positive,
        threshold=criteria.threshold,
        prevalence=criteria.prevalence,
        baseline=criteria.baseline,
    )
    return [*single, *(f"--gate={gate}" for gate in criteria.gates)]


def reproduction(command: str, criteria: Criteria) -> str:
    """The run's own command, then the one that judges it as here."""
    if not command or not (options := as_options(criteria)):
        return command
    return f"{command}\n{shlex.join(['skillbench', 'report', LATEST, *options])}"


def spelled(**options: object) -> list[str]:
    return [f"--{name}={value}" for name, value in options.items() if value is not None]


baseline_option = click.option(
    "--baseline",
    metavar="RUN|FILE",
    help="Compare with a run or a scorecard, and fail if worse.",
)


update_option = click.option(
    "--update-baseline", is_flag=True, help="Accept the run: write it to the baseline's file."
)


def assessment_options(command: Callable[..., int]) -> Callable[..., int]:
    """Gives the command ``criteria`` and ``reports``, both checked before it starts."""

    @click.option(
        "--gate",
        "gates",
        multiple=True,
        metavar="EXPR",
        help="A condition that decides the exit code, such as 'recall>=0.9'. Repeatable.",
    )
    @click.option("--min-recall", metavar="X", help="Short for --gate='recall>=X'.")
    @click.option(
        "--positive",
        metavar="LABEL",
        help="The mildest label and verdict that counts as positive: malicious or suspicious.",
    )
    @click.option("--threshold", metavar="N", help="Predict positive at this score or above.")
    @click.option(
        "--prevalence",
        metavar="X",
        help=f"Also give precision at this share of positives. Default: {DEFAULT_PREVALENCE}.",
    )
    @report_option("Write a .json scorecard, a .md or an .html report. Repeatable.")
    @holdout_option
    @functools.wraps(command)
    def with_criteria(reports: tuple[Path, ...], holdout: bool, **options: Any) -> int:
        check_report_paths(reports)
        given = {name: options.pop(name) for name in _CRITERIA_OPTIONS if name in options}
        criteria = replace(parse_criteria("--", **given), holdout=holdout)
        return command(criteria=criteria, reports=reports, **options)

    return with_criteria
