"""Turns pytest's options and ini keys into a request, and pytest-timeout's into deadlines.

Each xdist worker imports this module, so whatever would load DuckDB is imported on use.
"""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_skillbench.model.calls import CallMode
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.secrets import MASK, Secrets, is_secret_name, typed_secrets
from pytest_skillbench.model.text import printable
from pytest_skillbench.plugin.options import INI_TYPES, overridden, typed_arguments
from pytest_skillbench.runs.rootdir import DEFAULT_DATABASE, ini_keys

if TYPE_CHECKING:
    from pytest_skillbench.runs.benchmark import Request
    from pytest_skillbench.runs.criteria import Criteria

MAX_REPEATS = 1000
DEFAULT_SECONDS = 300.0
_SECONDS_TO_REPORT = 60
_REQUEST_FIELDS = {
    "skillbench": "corpus",
    "skillbench_min_recall": "gates",
    "skillbench_repeat": "repeats",
    "skillbench_unblinded": "blind",
    "timeout": "deadline",
}
_WORKER_VARIABLE = re.compile(r"(?<=//env:)(\w+)=.*?(?=//|$)")
_NUMERIC_CRITERIA = ("min_recall", "threshold", "prevalence")


@contextmanager
def usage_errors() -> Iterator[None]:
    """So that pytest prints our message alone, and exits with 4."""
    try:
        yield
    except SetupError as error:
        raise pytest.UsageError(displayed(str(error))) from None


def displayed(message: str) -> str:
    return "\n".join(map(printable, Secrets().mask(message).splitlines()))


def read_request(config: pytest.Config) -> Request:
    from pytest_skillbench.runs.benchmark import Request

    if config.option.skillbench == "":
        raise SetupError(
            "--skillbench= is empty. Name a dataset or a path, as in --skillbench=demo."
        )
    for key in ("resume", "retry", "targets", "scanner", "db"):
        if config.getoption(f"skillbench_{key}") == "":  # an unset shell variable, most likely
            raise SetupError(f"--skillbench-{key}= is empty. Give it a value, or leave it out.")
    targets = setting(config, "targets")
    kinds = re.findall(r"[^,\s]+", " ".join(setting(config, "kinds") or ()).lower())
    return Request(
        corpus=config.option.skillbench,
        overridden_corpora=overridden(config, "skillbench"),
        overridden_scanners=overridden(config, "skillbench_scanner"),
        scanner=setting(config, "scanner"),
        rootdir=config.rootpath,
        database=database(config),
        name=setting(config, "name") or None,
        command=command(typed_arguments(config)),
        kinds=tuple(dict.fromkeys(kinds)) or ("skill",),
        targets=_path(config, "targets", targets) if targets else None,
        retry=setting(config, "retry"),
        limit=_number(config, "limit", lambda n: n >= 1, "1 or more"),
        seed=setting(config, "seed") or 0,
        shard=_shard(setting(config, "shard")),
        repeats=_number(
            config, "repeat", lambda n: 1 <= n <= MAX_REPEATS, f"from 1 to {MAX_REPEATS}"
        )
        or 1,
        fetch=bool(setting(config, "fetch")),
        blind=not setting(config, "unblinded"),
        sandbox=bool(setting(config, "sandbox")),
        deadline=session_deadline(config),
        fresh=bool(setting(config, "fresh")),
        calls=call_mode(config),
        resume=setting(config, "resume"),
        dry_run=bool(setting(config, "dry_run")),
        budget=_number(config, "budget", lambda n: 0 <= n < math.inf, "0 or more dollars"),
        stop_early=bool(setting(config, "stop_early")),
        criteria=_criteria(config),
        reports=tuple(_path(config, "reports", it) for it in setting(config, "reports") or ()),
        typed=frozenset(_typed(config)),
    )


def _typed(config: pytest.Config) -> Iterator[str]:
    for option, value in vars(config.option).items():
        if value is not None and (option.startswith("skillbench") or option == "timeout"):
            yield _REQUEST_FIELDS.get(option, option.removeprefix("skillbench_"))


def setting(config: pytest.Config, key: str) -> Any:
    typed = config.getoption(f"skillbench_{key}")
    return _ini(config, key) if typed is None and key in INI_TYPES else typed


def call_mode(config: pytest.Config) -> CallMode:
    return CallMode(setting(config, "calls") or ("live" if setting(config, "fresh") else "auto"))


def database(config: pytest.Config) -> Path:
    typed = setting(config, "db")
    return _path(config, "db", typed) if typed else config.rootpath / DEFAULT_DATABASE


def command(arguments: list[str]) -> str:
    """Only an option's value is quoted, as people type it."""
    words, secrets = ["pytest"], Secrets()
    for secret in typed_secrets(each for each in arguments if "://" in each):
        secrets.add(secret)
    for argument in map(secrets.mask, arguments):
        argument = _WORKER_VARIABLE.sub(_masked_if_secret, argument)
        option, equals, value = argument.partition("=")
        has_value = equals and re.fullmatch(r"--[\w-]+", option)
        words.append(f"{option}={shlex.quote(value)}" if has_value else shlex.quote(argument))
    return " ".join(words)


def _masked_if_secret(variable: re.Match[str]) -> str:
    return f"{variable[1]}={MASK}" if is_secret_name(variable[1]) else variable[0]


def _ini(config: pytest.Config, key: str) -> Any:
    try:
        return config.getini(f"skillbench_{key}")
    except (TypeError, ValueError, pytest.UsageError) as error:
        if key in _NUMERIC_CRITERIA and config.inipath:
            # In native TOML, pytest gives a key one type. These take both 0.01 and "1%".
            return str((ini_keys(config.inipath) or {}).get(f"skillbench_{key}"))
        raise SetupError(f"Cannot read the ini key skillbench_{key}: {error}") from None


def _path(config: pytest.Config, key: str, typed: str) -> Path:
    """A typed path starts from the current folder, and an ini key's from the ini file."""
    from_ini = config.getoption(f"skillbench_{key}") is None and config.inipath
    base = from_ini.parent if from_ini else config.invocation_params.dir
    return base / os.path.expanduser(typed)


def _number(config: pytest.Config, key: str, is_valid: Callable[[float], bool], valid: str) -> Any:
    number = setting(config, key)
    if number is not None and not is_valid(number):
        raise SetupError(f"--skillbench-{key} must be {valid}, not {number:g}.")
    return number


def _criteria(config: pytest.Config) -> Criteria:
    from pytest_skillbench.analysis.gates import parse_gate
    from pytest_skillbench.runs.criteria import parse_criteria

    baseline = setting(config, "baseline") or None  # an empty option clears the ini key
    if baseline:
        file = _path(config, "baseline", baseline)
        if file.is_file() or file.suffix.lower() == ".json":
            baseline = str(file)
    gates, min_recall = config.option.skillbench_gates, config.option.skillbench_min_recall
    if gates is None and min_recall is None:  # any typed gate replaces all those of the ini file
        gates, min_recall = _ini(config, "gates"), _ini(config, "min_recall")
        if config.option.skillbench_baseline == "" and _ini(config, "baseline"):
            gates = [gate for gate in gates or () if not parse_gate(gate).on_comparison]
    return parse_criteria(
        "--skillbench-",
        gates=gates or (),
        min_recall=min_recall,
        positive=setting(config, "positive") or None,
        threshold=setting(config, "threshold"),
        strict=setting(config, "strict"),
        prevalence=setting(config, "prevalence"),
        baseline=baseline,
        update_baseline=bool(setting(config, "update_baseline")),
    )


def _shard(typed: str | None) -> tuple[int, int] | None:
    if typed is None:
        return None
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", typed)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise SetupError(
            f"--skillbench-shard must be I/N with I from 1 to N, such as 1/4, not {typed!r}."
        )
    return int(match[1]), int(match[2])


def session_deadline(config: pytest.Config, allowance: float = 0) -> float | None:
    """None is no deadline. The default outlasts the ``allowance`` that a scanner gives itself."""
    if (given := _given_timeout(config)) is not None:
        return _seconds(given)
    return max(DEFAULT_SECONDS, allowance + _SECONDS_TO_REPORT)


def _given_timeout(config: pytest.Config) -> str | float | None:
    """In pytest-timeout's order: the option, the environment, the ini key."""
    if config.getoption("timeout", "absent") == "absent":  # -p no:timeout
        return None
    places = (config.option.timeout, os.environ.get("PYTEST_TIMEOUT"), config.getini("timeout"))
    return next((given for given in places if given not in (None, "")), None)


def item_deadline(item: pytest.Item, default: float | None) -> float | None:
    marker = item.get_closest_marker("timeout")
    given = marker and (marker.args[0] if marker.args else marker.kwargs.get("timeout"))
    return default if given is None else _seconds(given)


def _seconds(given: str | float) -> float | None:
    try:
        seconds = float(given)
    except (TypeError, ValueError):
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise SetupError(f"The timeout must be a number of seconds, or 0 for none, not {given!r}.")
    return seconds or None
