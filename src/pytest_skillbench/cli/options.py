"""The options that several commands share."""

import functools
import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import click

from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import DEFAULT_PREVALENCE
from pytest_skillbench.reports.saving import check_report_paths
from pytest_skillbench.runs.criteria import Criteria, parse_criteria
from pytest_skillbench.runs.rootdir import find_project, project_database
from pytest_skillbench.store.database import LATEST

_Command = TypeVar("_Command", bound=Callable[..., Any])
_CRITERIA_OPTIONS = (
    "gates",
    "min_recall",
    "positive",
    "threshold",
    "prevalence",
    "baseline",
    "update_baseline",
)


def rootdir() -> Path:
    """The folder that pytest, started here, would take as its rootdir."""
    return find_project(Path.cwd()).rootdir


class TypedPath(click.Path):
    """A shell leaves the ~ in ``--report=~/x.md`` as it is."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)


def parse_kinds(typed: Sequence[str]) -> tuple[str, ...]:
    kinds = " ".join(typed).lower().replace(",", " ").split()
    return tuple(dict.fromkeys(kinds)) or ("skill",)


FILE = TypedPath(dir_okay=False, path_type=Path)

db_option = click.option(
    "--db",
    type=FILE,
    default=project_database,
    help="The database. Default: the project's, as for pytest.",
)
holdout_option = click.option("--holdout", is_flag=True, help="Name held-out units too.")
name_option = click.option("--name", help="A name for the run.")
kinds_option = click.option(
    "--kinds",
    metavar="KINDS",
    multiple=True,
    callback=lambda _context, _parameter, typed: parse_kinds(typed),
    help="Any of skill,code,prompt. Default: skill.",
)


def report_option(help: str, *default: str) -> Callable[[_Command], _Command]:
    return click.option(
        "--report", "reports", type=FILE, metavar="PATH", multiple=True, default=default, help=help
    )


def policy_options(command: _Command) -> _Command:
    positive = click.option(
        "--positive",
        type=click.Choice(["malicious", "suspicious"], case_sensitive=False),
        help="The mildest label and verdict that counts as positive.",
    )
    threshold = click.option(
        "--threshold", type=float, help="Predict positive at this score or above."
    )
    return positive(threshold(command))


def chosen_policy(positive: str | None, threshold: float | None, base: Policy) -> Policy:
    """``base``, with whatever the options change."""
    from pytest_skillbench.runs.criteria import parse_criteria  # it loads all of the analysis

    return parse_criteria("--", positive=positive, threshold=threshold).policy(base)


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
