"""Gives pytest the options and their ini keys, and reads the arguments as they were typed."""

import argparse
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_skillbench.runs.options import OPTIONS, PYTEST_OPTION

_FOR_FIXTURES = tuple(PYTEST_OPTION.format(it) for it in OPTIONS.values() if it.fixtures)
_TYPED = pytest.StashKey[list[str]]()
# pytest would take each of these for a test path, or for a part of an option's value.
_MISTAKES = {
    r"\ufeff": "starts with a byte-order mark. Save the file as UTF-8 without one.",
    r"\s*#": "is a comment, which pytest does not allow there. Remove it.",
    r"\s|.*\s$": "has a space at its start or end. Remove it.",
    r"--[\w-]+\s|--\S+\s+--\w": "has several words. Write one option on each line, with =.",
    r"""(--[\w-]+=|-\w ?)?(['"]).*\2$""": "has quotes, which only a shell needs. Remove them.",
}


class _LastWins(argparse.Action):
    """The last one wins, as with any option. All are kept, to warn of the others."""

    def __call__(self, _: Any, namespace: argparse.Namespace, value: Any, __: Any = None) -> None:
        given = f"all_{self.dest}"
        setattr(namespace, given, [*getattr(namespace, given, ()), value])
        setattr(namespace, self.dest, value)


def overridden(config: pytest.Config, dest: str) -> tuple[str, ...]:
    """The earlier values of an option that was given more than once."""
    given = dict.fromkeys(getattr(config.option, f"all_{dest}", ()))
    return tuple(value for value in given if value != config.getoption(dest))


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("skillbench", "measure a security scanner on labelled skills")
    group.addoption(
        "--skillbench",
        metavar="NAME|PATH",
        action=_LastWins,
        help="Scan this dataset, folder or label table, in place of the project's tests. "
        "Write it with =, as in --skillbench=demo. With x,y each has its own run.",
    )
    for option in OPTIONS.values():
        flag, dest = PYTEST_OPTION.format(option), f"skillbench_{option.key}"
        how: dict[str, Any] = {"action": "store_true"}
        if option.metavar:
            how = {
                "action": "append" if option.repeatable else _LastWins,
                "metavar": option.metavar,
            }
        group.addoption(flag, dest=dest, default=None, help=option.help, **how)
        if option.ini:
            kind: Any = "linelist" if option.repeatable else "string" if option.metavar else "bool"
            parser.addini(dest, f"As {flag}.", type=kind, default=None)


def asks_for_a_run(config: pytest.Config) -> bool:
    if config.getoption("help"):
        return False
    if config.option.skillbench is not None or config.option.skillbench_resume is not None:
        return True
    # A gate that was typed and never judged would look like one that passed.
    for argument in typed_arguments(config):
        if argument.startswith(("--skillbench-", "skillbench::")) and not argument.startswith(
            _FOR_FIXTURES
        ):
            raise pytest.UsageError(
                f"{argument} needs a corpus. Add --skillbench=NAME or --skillbench=PATH."
            )
    return False


def typed_arguments(config: pytest.Config) -> list[str]:
    """The command line with its files written out, so that it holds when they have changed."""
    if _TYPED not in config.stash:
        config.stash[_TYPED] = [*filter(None, expanded(map(str, config.invocation_params.args)))]
    return list(config.stash[_TYPED])


def expanded(arguments: Iterable[str]) -> Iterator[str]:
    for argument in arguments:
        if argument.startswith("@"):
            yield from expanded(_lines(argument))
        else:
            yield argument


def check_argument_files(arguments: Iterable[str]) -> None:
    """Only files with an option of ours are our business."""
    for argument in arguments:
        lines = _lines(argument) if argument.startswith("@") else []
        if any("--skillbench" in line for line in lines):
            for number, line in enumerate(lines, 1):
                for pattern, problem in _MISTAKES.items():
                    if re.match(pattern, line):
                        raise pytest.UsageError(f"Line {number} of {argument[1:]} {problem}")
        check_argument_files(lines)


def _lines(argument: str) -> list[str]:
    """pytest has read the file already, so it is there and does not include itself."""
    return Path(argument[1:]).read_text(errors="surrogateescape").splitlines()
