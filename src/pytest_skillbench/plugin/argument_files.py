"""pytest's @file arguments, as pytest reads them: each line is one argument, exactly as it is."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import pytest

_TYPED = pytest.StashKey[list[str]]()
# pytest would take each of these for a test path, or for a part of an option's value.
_MISTAKES = {
    r"\ufeff": "starts with a byte-order mark. Save the file as UTF-8 without one.",
    r"\s*#": "is a comment, which pytest does not allow there. Remove it.",
    r"\s|.*\s$": "has a space at its start or end. Remove it.",
    r"--[\w-]+\s|--\S+\s+--\w": "has several words. Write one option on each line, with =.",
    r"""(--[\w-]+=|-\w ?)?(['"]).*\2$""": "has quotes, which only a shell needs. Remove them.",
}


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
