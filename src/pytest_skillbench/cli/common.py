"""Options that several subcommands share."""

import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import click

from pytest_skillbench.model.policy import Policy
from pytest_skillbench.runs.rootdir import DEFAULT_DATABASE, find_project

_Command = TypeVar("_Command", bound=Callable[..., Any])


def rootdir() -> Path:
    """The folder that pytest, started here, would take as its rootdir."""
    return find_project(Path.cwd()).rootdir


def _project_database() -> Path:
    """The one that pytest, started here with no option, would write to."""
    root, ini = find_project(Path.cwd())
    words = [*_words(ini.get("addopts")), *_words(os.environ.get("PYTEST_ADDOPTS"))]
    for word, following in reversed([*zip(words, [*words[1:], ""], strict=False)]):
        option, equals, value = word.partition("=")
        if option == "--skillbench-db":
            return Path(os.path.expanduser(value if equals else following))
    path = ini.get("skillbench_db")
    return root / (os.path.expanduser(str(path)) if path else DEFAULT_DATABASE)


def _words(options: object) -> list[str]:
    if isinstance(options, list):
        return list(map(str, options))
    with suppress(ValueError):  # pytest will not start either
        return shlex.split(str(options or ""))
    return []


class TypedPath(click.Path):
    """A shell leaves the ~ in ``--report=~/x.md`` as it is."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)


def _kinds(_: click.Context, __: click.Parameter, typed: tuple[str, ...]) -> tuple[str, ...]:
    kinds = " ".join(typed).lower().replace(",", " ").split()
    return tuple(dict.fromkeys(kinds)) or ("skill",)


FILE = TypedPath(dir_okay=False, path_type=Path)

db_option = click.option(
    "--db",
    type=FILE,
    default=_project_database,
    help="The database. Default: the project's, as for pytest.",
)
name_option = click.option("--name", help="A name for the run.")
kinds_option = click.option(
    "--kinds",
    metavar="KINDS",
    multiple=True,
    callback=_kinds,
    help="Any of skill,code,prompt. Default: skill.",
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
