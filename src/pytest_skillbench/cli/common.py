"""Options that several subcommands share."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from pytest_skillbench.model.policy import Policy
from pytest_skillbench.runs.rootdir import find_project, project_database

_Command = TypeVar("_Command", bound=Callable[..., Any])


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
