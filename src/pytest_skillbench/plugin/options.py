"""Declares the options and their ini keys, and reads the arguments as they were typed."""

import argparse
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import pytest

_IniType = Literal["string", "args", "linelist", "bool", "int", "float"]

# The settings that a project would keep. Each is an ini key too, and the command line wins.
INI_TYPES: dict[str, _IniType] = {
    "scanner": "string",
    "db": "string",
    # The criteria stay text, which runs/criteria.py reads as it does for the commands.
    "gates": "linelist",
    "min_recall": "string",
    "strict": "bool",
    "positive": "string",
    "threshold": "string",
    "prevalence": "string",
    "reports": "linelist",
    "fetch": "bool",
    "kinds": "args",
    "limit": "int",
    "seed": "int",
    "budget": "float",
    "repeat": "int",
    "baseline": "string",
    "stop_early": "bool",
    "sandbox": "bool",
}
# These serve the fixtures too, so they may be typed without a benchmark.
_STANDALONE = (
    "--skillbench-scanner",
    "--skillbench-db",
    "--skillbench-fetch",
    "--skillbench-fresh",
    "--skillbench-calls",
    "--skillbench-sandbox",
    "--skillbench-sample-text",
)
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
        "Write it with =, as in --skillbench=demo.",
    )

    def add(name: str, metavar: str | None, help: str, key: str = "", **more: Any) -> None:
        key = key or name.replace("-", "_")
        more |= {"metavar": metavar} if metavar else {"action": "store_true"}
        dest = f"skillbench_{key}"
        group.addoption(f"--skillbench-{name}", dest=dest, default=None, help=help, **more)
        if key in INI_TYPES:
            parser.addini(dest, f"As --skillbench-{name}.", type=INI_TYPES[key], default=None)

    add("scanner", "NAME", "The scanner to measure. Default: skillspector.", action=_LastWins)
    add("db", "PATH", "The results database. Default: .skillbench/results.duckdb.")
    add("name", "TEXT", "A name for the run.")
    add("gate", "EXPR", "A condition such as 'recall>=0.9'. Repeatable.", "gates", action="append")
    add("min-recall", "X", "Short for --skillbench-gate='recall>=X'.")
    add("strict", None, "Every wrong verdict and unscored unit is a test failure.")
    add("positive", "LABEL", "The mildest positive label: malicious (default) or suspicious.")
    add("threshold", "N", "Predict positive at this score or above.")
    add("prevalence", "X", "Also give precision at this share of positives (0.01).")
    add(
        "report",
        "PATH",
        "Write a .json, .md or .html report. Repeatable.",
        "reports",
        action="append",
    )
    add("fetch", None, "Download the dataset if it is missing.")
    add("kinds", "KINDS", "Any of skill,code,prompt. Default: skill.", action="append")
    add("limit", "N", "A stratified sample of N units for each label.", type=int)
    add("seed", "N", "Seeds the sample and any random order. Default: 0.", type=int)
    add("targets", "FILE", "Only the ids or paths in this file, one a line.")
    add("retry", "RUN", "Only the units that this run got wrong or did not score.")
    add("unblinded", None, "Scan with the original folder name and files.")
    add("sandbox", None, "Run the scanner confined, with bubblewrap (Linux).")
    add(
        "sample-text",
        None,
        "Show lines of samples, and the scanner's own words, in logs and JUnit files too.",
    )
    add("fresh", None, "Reuse no earlier scan.")
    add(
        "calls",
        "MODE",
        "Model calls: auto replays what is recorded, replay makes no live call, and live replays "
        "nothing.",
        choices=("auto", "replay", "live"),
    )
    add("resume", "RUN", "Finish this run.")
    add("dry-run", None, "Print the plan and its likely time and cost. Scan nothing.")
    add("budget", "USD", "Stop, resumably, once this much is spent.", type=float)
    add("shard", "I/N", "One of N disjoint parts, with I from 1.")
    add("repeat", "K", "Scan each unit K times.", type=int)
    add("baseline", "RUN|FILE", "Compare with a run or a scorecard, and fail if worse.")
    add("update-baseline", None, "Accept this run: write it to the --skillbench-baseline file.")
    add("stop-early", None, "Stop as soon as every gate is statistically decided.")


def asks_for_a_run(config: pytest.Config) -> bool:
    if config.getoption("help"):
        return False
    if config.option.skillbench is not None or config.option.skillbench_resume is not None:
        return True
    # A gate that was typed and never judged would look like one that passed.
    for argument in typed_arguments(config):
        if argument.startswith(("--skillbench-", "skillbench::")) and not argument.startswith(
            _STANDALONE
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
