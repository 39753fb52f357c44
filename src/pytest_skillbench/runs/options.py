"""Declares each option once, and parses its value, for pytest, the ini file and the commands.

Every pytest run loads this module, so it imports nothing heavy until a value is parsed.
"""

import math
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pytest_skillbench.model.errors import SetupError, suggestion

MAX_REPEATS = 1000
# How a message names an option in each place where it can be given.
PYTEST_OPTION = "--skillbench-{0.name}"
COMMAND_OPTION = "--{0.name}"
INI_KEY = "The ini key skillbench_{0.key}"
_TRUE, _FALSE = ("y", "yes", "t", "true", "on", "1"), ("n", "no", "f", "false", "off", "0")


def _switch(text: str) -> bool:
    if text.lower() not in (*_TRUE, *_FALSE):
        raise ValueError(f"is {text!r}. Write true or false.")
    return text.lower() in _TRUE


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if (word := text.strip().lower()) not in choices:
            raise ValueError(f"cannot be {word!r}. {suggestion(word, choices)}")
        return word

    return parse


def _number(
    convert: Callable[[str], float], wanted: str, fits: Callable[[float], bool] = math.isfinite
) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if fits(number := convert(text)):
                return number
        except (ValueError, OverflowError):
            pass
        raise ValueError(f"must be {wanted}, not {text!r}.")

    return parse


def _share(text: str) -> float:
    from pytest_skillbench.analysis.gates import parse_number

    if (number := parse_number(text.strip())) is None:
        raise ValueError(text)
    return number


def _gate(text: str) -> tuple[str]:
    from pytest_skillbench.analysis.gates import parse_gate

    return (parse_gate(text).text,)


def _recall_gate(text: str) -> tuple[str]:
    return _gate(f"recall>={_number(_share, 'a number such as 0.9 or 90%')(text):.12g}")


def _kinds(text: str) -> tuple[str, ...]:
    return _names(text) or ("skill",)


def _names(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"""[^,\s'"]+""", text.lower()))


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"must be I/N with I from 1 to N, such as 1/4, not {text!r}.")
    return int(match[1]), int(match[2])


class Option(NamedTuple):
    name: str
    """``gate`` is pytest's --skillbench-gate and a command's --gate."""
    metavar: str | None
    """None for a switch."""
    help: str
    parse: Callable[[str], Any] = str
    """Raises ValueError with words that follow the option's name."""
    sets: str = ""
    """The setting, if it has another name. Two options may add to one that is repeatable."""
    ini: bool = False
    """It is an ini key too."""
    repeatable: bool = False
    path: Literal["always", "if_a_file", "never"] = "never"
    may_be_empty: bool = False
    """An empty value clears the ini key. Elsewhere it is likely to be an unset shell variable."""
    fixtures: bool = False
    """It serves the fixtures too, so pytest takes it without --skillbench."""

    @property
    def key(self) -> str:
        """What follows ``skillbench_`` in the ini key and in pytest's namespace of options."""
        return self.setting if self.repeatable else self.name.replace("-", "_")

    @property
    def setting(self) -> str:
        """The field that it fills, in a request or its criteria."""
        return self.sets or self.name.replace("-", "_")


_TABLE = (
    Option(
        "scanner",
        "NAME",
        "The scanner to measure, or several, as in a,b. Default: skillspector.",
        ini=True,
        fixtures=True,
    ),
    Option(
        "db",
        "PATH",
        "The results database. Default: .skillbench/results.duckdb.",
        Path,
        ini=True,
        path="always",
        fixtures=True,
    ),
    Option("name", "TEXT", "A name for the run.", may_be_empty=True),
    Option("min-recall", "X", "Short for the gate 'recall>=X'.", _recall_gate, "gates", ini=True),
    Option(
        "gate",
        "EXPR",
        "A condition that decides the exit code, such as 'recall>=0.9'. Repeatable.",
        _gate,
        "gates",
        ini=True,
        repeatable=True,
    ),
    Option(
        "strict", None, "Every wrong verdict and unscored unit is a failure.", _switch, ini=True
    ),
    Option(
        "positive",
        "LABEL",
        "The mildest label and verdict that is positive: malicious (default) or suspicious.",
        _one_of("malicious", "suspicious"),
        ini=True,
        may_be_empty=True,
    ),
    Option(
        "threshold",
        "N",
        "Predict positive at this score or above.",
        _number(float, "a finite number"),
        ini=True,
    ),
    Option(
        "prevalence",
        "X",
        "Also give precision at this share of positives. Default: 0.01.",
        _number(_share, "a share between 0 and 1, such as 0.01 or 1%", lambda n: 0 < n < 1),
        ini=True,
    ),
    Option(
        "report",
        "PATH",
        "Write a .json scorecard, a .md or .html report, or a .csv or .tex table. Repeatable.",
        lambda text: (Path(text),),
        "reports",
        ini=True,
        repeatable=True,
        path="always",
    ),
    Option(
        "fetch", None, "Download the dataset if it is missing.", _switch, ini=True, fixtures=True
    ),
    Option(
        "kinds",
        "KINDS",
        "Any of skill,code,prompt. Default: skill.",
        _kinds,
        ini=True,
        repeatable=True,
        may_be_empty=True,
    ),
    Option(
        "limit",
        "N",
        "A stratified sample of N units for each label.",
        _number(int, "a whole number, 1 or more", lambda n: n >= 1),
        ini=True,
    ),
    Option(
        "seed",
        "N",
        "Seeds the sample and any random order. Default: 0.",
        _number(int, "a whole number"),
        ini=True,
    ),
    Option(
        "targets", "FILE", "Only the ids or paths in this file, one a line.", Path, path="always"
    ),
    Option("retry", "RUN", "Only the units that this run got wrong or did not score."),
    Option(
        "unblinded",
        None,
        "Scan with the original folder name and files.",
        lambda text: not _switch(text),
        "blind",
    ),
    Option(
        "sandbox",
        None,
        "Run the scanner confined, with bubblewrap (Linux).",
        _switch,
        ini=True,
        fixtures=True,
    ),
    Option(
        "sample-text",
        None,
        "Show lines of samples, and the scanner's own words, in logs and JUnit files too.",
        _switch,
        fixtures=True,
    ),
    Option("fresh", None, "Reuse no earlier scan.", _switch, fixtures=True),
    Option(
        "calls",
        "MODE",
        "Model calls: auto replays what is recorded, replay makes no live call, and live replays "
        "nothing.",
        _one_of("auto", "replay", "live"),
        fixtures=True,
    ),
    Option("resume", "RUN", "Finish this run."),
    Option("dry-run", None, "Print the plan and its likely time and cost. Scan nothing.", _switch),
    Option(
        "budget",
        "USD",
        "Stop, resumably, once this much is spent.",
        _number(float, "0 or more dollars", lambda n: 0 <= n < math.inf),
        ini=True,
    ),
    Option("shard", "I/N", "One of N disjoint parts, with I from 1.", _shard),
    Option(
        "repeat",
        "K",
        "Scan each unit K times.",
        _number(int, f"from 1 to {MAX_REPEATS}", lambda n: 1 <= n <= MAX_REPEATS),
        "repeats",
        ini=True,
    ),
    Option(
        "variants",
        "all|NAME,...",
        "Also scan each unit after these harmless changes, such as crlf.",
        _names,
        ini=True,
        repeatable=True,
        may_be_empty=True,
    ),
    Option(
        "baseline",
        "RUN|FILE|git:REF",
        "Compare with a run, a scorecard or a commit, and fail if worse.",
        ini=True,
        path="if_a_file",
        may_be_empty=True,
    ),
    Option("update-baseline", None, "Accept the run: write it to the baseline's file.", _switch),
    Option(
        "stop-early",
        None,
        "Stop as soon as every gate is statistically decided.",
        _switch,
        ini=True,
    ),
)
OPTIONS = {option.name: option for option in _TABLE}
SETTINGS = frozenset(option.setting for option in _TABLE)


class Source(NamedTuple):
    """One place where options are given, such as the command line or the ini file."""

    texts: Mapping[Option, Sequence[str]]
    spelling: str
    folder: Path = Path()
    """Where its relative paths start."""

    def gives(self, setting: str) -> bool:
        return any(option.setting == setting for option in self.texts)

    def only(self, settings: Collection[str]) -> "Source":
        return self._replace(
            texts={it: v for it, v in self.texts.items() if it.setting in settings}
        )


def source_of(values: Mapping[Option, Any], spelling: str, folder: Path = Path()) -> Source:
    """Makes a source of values as argparse, click or an ini file has them. None is not given."""
    texts = {
        option: [*map(str, value if isinstance(value, list | tuple) else [value])]
        for option, value in values.items()
        if value is not None
    }
    return Source({option: its for option, its in texts.items() if its}, spelling, folder)


def read_settings(*sources: Source, only: Collection[str] = SETTINGS) -> dict[str, Any]:
    """Parses each setting from the first source that gives it, and leaves out those not given.

    An empty baseline clears that of a later source, and with it that source's comparison gates.
    """
    settings: dict[str, Any] = {}
    wanted = set(only)
    for source in sources:
        for option in _TABLE:
            if option.setting in wanted and option in source.texts:
                _add(settings, option, source)
        cleared = "baseline" in only and "baseline" not in wanted and "baseline" not in settings
        if cleared and source.gives("baseline") and "gates" in wanted and "gates" in settings:
            settings["gates"] = without_comparisons(settings["gates"])
        wanted -= {option.setting for option in source.texts}
    return settings


def _add(settings: dict[str, Any], option: Option, source: Source) -> None:
    name, texts = source.spelling.format(option), source.texts[option]
    for text in texts if option.repeatable else texts[-1:]:
        if not text and option.may_be_empty:
            continue
        if not text:
            raise SetupError(f"{name}= is empty. Give it a value, or leave it out.")
        path = source.folder / os.path.expanduser(text)
        is_path = option.path == "always" or (option.path == "if_a_file" and _is_file(path))
        try:
            value = option.parse(str(path) if is_path else text)
        except ValueError as problem:
            raise SetupError(f"{name} {problem}") from None
        if option.repeatable:
            value = tuple(dict.fromkeys((*settings.get(option.setting, ()), *value)))
        settings[option.setting] = value


def _is_file(path: Path) -> bool:
    return path.suffix.lower() == ".json" or os.path.isfile(path)


def without_comparisons(gates: Sequence[str]) -> tuple[str, ...]:
    """The gates that need no baseline."""
    from pytest_skillbench.analysis.gates import parse_gate

    return tuple(gate for gate in gates if not parse_gate(gate).on_comparison)
