"""Turns pytest's options and ini keys into a request, and pytest-timeout's into deadlines."""

import math
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from pytest_skillbench.model.calls import CallMode
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.secrets import MASK, Secrets, is_secret_name, typed_secrets
from pytest_skillbench.model.text import first_few, printable
from pytest_skillbench.plugin.options import overridden, typed_arguments
from pytest_skillbench.runs import request
from pytest_skillbench.runs.options import (
    INI_KEY,
    OPTIONS,
    PYTEST_OPTION,
    Option,
    Source,
    read_settings,
    source_of,
)
from pytest_skillbench.runs.rootdir import ini_keys

DEFAULT_SECONDS = 300.0
_SECONDS_TO_REPORT = 60
_WORKER_VARIABLE = re.compile(r"(?<=//env:)(\w+)=.*?(?=//|$)")
_SOURCES = pytest.StashKey[tuple[Source, Source]]()


@contextmanager
def usage_errors() -> Iterator[None]:
    """So that pytest prints our message alone, and exits with 4."""
    try:
        yield
    except SetupError as error:
        raise pytest.UsageError(displayed(str(error))) from None


def displayed(message: str) -> str:
    return "\n".join(map(printable, Secrets().mask(message).splitlines()))


def read_request(config: pytest.Config) -> request.Request:
    if (corpus := config.option.skillbench) == "":
        raise SetupError(
            "--skillbench= is empty. Name a dataset or a path, as in --skillbench=demo."
        )
    options, ini = _sources(config)
    typed = read_settings(options) | ({"corpus": corpus} if corpus else {})
    deadline = session_deadline(config)
    if config.getoption("timeout", None) is not None:
        typed["deadline"] = deadline
    session = {
        "corpus": corpus,
        "deadline": deadline,
        "own_variants": lambda: config.hook.pytest_skillbench_variants(config=config),
        "command": command(typed_arguments(config)),
        "inifile": config.inipath,
        "warnings": tuple(map(printable, _override_warnings(config))),
    }
    return request.make_request(read_settings(options, ini) | session, typed, config.rootpath)


def _override_warnings(config: pytest.Config) -> Iterator[str]:
    if corpora := overridden(config, "skillbench"):
        yield (
            f"--skillbench was given more than once, so only {config.option.skillbench} is "
            f"scanned, and not {first_few(corpora)}. To scan several, write --skillbench=x,y."
        )
    if scanners := overridden(config, "skillbench_scanner"):
        yield (
            "--skillbench-scanner was given more than once, so only "
            f"{config.option.skillbench_scanner} is measured, and not {first_few(scanners)}. To "
            "measure several, write --skillbench-scanner=a,b."
        )


def setting(config: pytest.Config, name: str) -> Any:
    """One setting, from the command line or else the ini file. None if neither gives it."""
    return _settings(config, name).get(name)


def call_mode(config: pytest.Config) -> CallMode:
    return request.call_mode(_settings(config, "calls", "fresh"))


def database(config: pytest.Config) -> Path:
    return request.database(_settings(config, "db"), config.rootpath)


def _settings(config: pytest.Config, *names: str) -> dict[str, Any]:
    return read_settings(*_sources(config), only=names)


def _sources(config: pytest.Config) -> tuple[Source, Source]:
    """The command line, whose paths start from the current folder, and the ini file."""
    if _SOURCES not in config.stash:
        here = config.invocation_params.dir
        options = {it: config.getoption(f"skillbench_{it.key}") for it in OPTIONS.values()}
        keys = {it: _ini(config, it) for it in OPTIONS.values() if it.ini}
        config.stash[_SOURCES] = (
            source_of(options, PYTEST_OPTION, here),
            source_of(keys, INI_KEY, config.inipath.parent if config.inipath else here),
        )
    return config.stash[_SOURCES]


def _ini(config: pytest.Config, option: Option) -> Any:
    key = f"skillbench_{option.key}"
    try:
        value = config.getini(key)
    except (TypeError, ValueError, pytest.UsageError) as error:
        # In native TOML, pytest gives a key one type. Ours take both 0.01 and "1%".
        value = (ini_keys(config.inipath) or {}).get(key) if config.inipath else None
        if not isinstance(value, int | float):
            raise SetupError(f"Cannot read the ini key {key}: {error}") from None
    return None if value == "" else value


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
