"""The options that several commands share."""

import functools
import os
import shlex
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

import click

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import LATEST, Criteria
from pytest_skillbench.reports.saving import check_report_paths
from pytest_skillbench.runs.options import COMMAND_OPTION, OPTIONS, Source, read_settings, source_of
from pytest_skillbench.runs.rootdir import find_project, project_database

_Command = TypeVar("_Command", bound=Callable[..., Any])
_ASSESSING = ("gate", "min-recall", "positive", "threshold", "prevalence", "report")


def rootdir() -> Path:
    """The folder that pytest, started here, would take as its rootdir."""
    return find_project(Path.cwd()).rootdir


class TypedPath(click.Path):
    """A shell leaves the ~ in ``--report=~/x.md`` as it is."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)


FILE = TypedPath(dir_okay=False, path_type=Path)

db_option = click.option(
    "--db",
    type=FILE,
    default=project_database,
    help="The database. Default: the project's, as for pytest.",
)
holdout_option = click.option("--holdout", is_flag=True, help="Name held-out units too.")


def _declared(name: str, **more: Any) -> Callable[[_Command], _Command]:
    option = OPTIONS[name]
    how = {"metavar": option.metavar} if option.metavar else {"is_flag": True}
    return click.option(
        f"--{name}", option.key, multiple=option.repeatable, help=option.help, **how, **more
    )


def parsed_option(name: str, default: Any = None) -> Callable[[_Command], _Command]:
    """One of pytest's options, as a command's. The command gets its parsed value."""
    option = OPTIONS[name]

    def parse(_context: click.Context, _parameter: click.Parameter, value: Any) -> Any:
        settings = read_settings(source_of({option: value}, COMMAND_OPTION))
        return settings.get(option.setting, default)

    return _declared(name, callback=parse)


kinds_option = parsed_option("kinds", ("skill",))


def report_option(help: str, *default: str) -> Callable[[_Command], _Command]:
    return click.option(
        "--report", "reports", type=FILE, metavar="PATH", multiple=True, default=default, help=help
    )


def policy_options(command: _Command) -> _Command:
    return parsed_option("positive")(parsed_option("threshold")(command))


def assessment_options(*more: str) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Adds the options that judge and report a run, and ``more`` of pytest's.

    The command gets them all as ``typed``, for ``command_settings``, and ``holdout``.
    """
    options = [OPTIONS[name] for name in (*more, *_ASSESSING)]

    def decorate(command: Callable[..., int]) -> Callable[..., int]:
        @holdout_option
        @functools.wraps(command)
        def with_source(**values: Any) -> int:
            given = {it: values.pop(it.key) for it in options}
            given = {it: value for it, value in given.items() if value is not False}
            return command(typed=source_of(given, COMMAND_OPTION), **values)

        for option in reversed(options):
            _declared(option.name)(with_source)
        return with_source

    return decorate


def command_settings(typed: Source, from_project: Collection[str] = ()) -> dict[str, Any]:
    """Parses and checks a command's options. The project gives those ``from_project`` it lacks."""
    project = find_project(Path.cwd()).sources if from_project else ()
    settings = read_settings(typed, *(source.only(from_project) for source in project))
    is_cleared = typed.gives("baseline") and "baseline" not in settings
    if is_cleared and not read_settings(*project, only=["baseline"]):
        # An unset shell variable, most likely, which must not pass for no baseline.
        raise SetupError("--baseline=: it is empty. Give it a value, or leave it out.")
    check_report_paths(settings.setdefault("reports", ()))
    return settings


def as_options(given: Criteria) -> list[str]:
    """The options of a command that would give these criteria."""
    values = given.model_dump(include={"prevalence", "baseline"}, exclude_unset=True)
    single = spelled(**given.policy.model_dump(exclude_unset=True), **values)
    return [*single, *(f"--gate={gate}" for gate in given.gates)]


def reproduction(command: str, criteria: Criteria) -> str:
    """The run's own command, then the one that judges it as here."""
    if not command or not (options := as_options(criteria)):
        return command
    return f"{command}\n{shlex.join(['skillbench', 'report', LATEST, *options])}"


def spelled(**options: object) -> list[str]:
    return [f"--{name}={value}" for name, value in options.items() if value is not None]
