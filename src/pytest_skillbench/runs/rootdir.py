"""Finds pytest's rootdir and configuration file by pytest's rules, without starting pytest."""

import configparser
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from pytest_skillbench.model.files import read_text, read_toml
from pytest_skillbench.runs.options import (
    INI_KEY,
    OPTIONS,
    PYTEST_OPTION,
    Option,
    Source,
    read_settings,
    source_of,
)

DEFAULT_DATABASE = ".skillbench/results.duckdb"
# These configure pytest even when empty. The others do only if they have a section for it.
_DEDICATED_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
_SHARED_FILES = ("pyproject.toml", "tox.ini", "setup.cfg")
# With no configuration, the nearest of each in turn. The last is ours: pytest was run there.
_LANDMARKS = ("pyproject.toml", "setup.py", ".skillbench")
_OVERRIDE = re.compile(r"(?:-o=?|--override-ini=)(\w+)=(.*)")


class Project(NamedTuple):
    rootdir: Path
    ini: Mapping[str, Any]
    file: Path | None = None
    typed: Sequence[str] = ()
    """The words of the command line, if there is one."""

    @property
    def sources(self) -> tuple[Source, Source]:
        """The options in ``addopts`` and PYTEST_ADDOPTS, and then the ini keys."""
        words, keys = [*_added_options(self.ini), *self.typed], _overridden(self.ini, self.typed)
        added = {it: _values_among(words, it) for it in OPTIONS.values()}
        lines = {it: _lines(keys.get(f"skillbench_{it.key}")) for it in OPTIONS.values() if it.ini}
        return source_of(added, PYTEST_OPTION), source_of(lines, INI_KEY, self.rootdir)

    def setting(self, name: str) -> Any:
        """A setting as pytest would have it, if started here with no option. None if not given."""
        return read_settings(*self.sources, only=[name]).get(name)


def _values_among(words: list[str], option: Option) -> list[str]:
    return [
        "true" if not option.metavar else word.partition("=")[2] if "=" in word else following
        for word, following in pairwise([*words, ""])
        if word.partition("=")[0] == PYTEST_OPTION.format(option)
    ]


def _lines(value: object) -> list[str]:
    lines = value if isinstance(value, list) else str("" if value is None else value).split("\n")
    return [line for line in (str(it).strip() for it in lines) if line]


def find_project(here: Path) -> Project:
    folders = (here, *here.parents)
    dedicated: tuple[str, ...] = _DEDICATED_FILES
    shared: tuple[str, ...] = _SHARED_FILES
    if _is_pytest_8():  # it knows fewer dedicated files
        dedicated, shared = ("pytest.ini",), (".pytest.ini", *shared)
    for folder in folders:
        for name in (*dedicated, *shared):
            if (folder / name).is_file():
                keys = ini_keys(folder / name)
                if keys is not None or name in dedicated:
                    return Project(folder, keys or {}, folder / name)
    found = (folder for name in _LANDMARKS for folder in folders if (folder / name).exists())
    return Project(next(found, here), {})


def _is_pytest_8() -> bool:
    return metadata.version("pytest").startswith("8.")


def ini_keys(file: Path) -> Mapping[str, Any] | None:
    """pytest's section of the file, or None if it has none."""
    if file.suffix == ".toml":
        document = read_toml(file)
        if file.name != "pyproject.toml" and "pytest" in document:
            return _table(document, "pytest")
        tool = _table(_table(document, "tool") or {}, "pytest") or {}
        native = {key: value for key, value in tool.items() if key != "ini_options"}
        return native or _table(tool, "ini_options")
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    with suppress(configparser.Error):  # it keeps what it could read
        parser.read_string(read_text(file))
    section = "tool:pytest" if file.suffix == ".cfg" else "pytest"
    return parser[section] if parser.has_section(section) else None


def _table(parent: Mapping[str, Any], key: str) -> Mapping[str, Any] | None:
    table = parent.get(key)
    return table if isinstance(table, dict) else None


def project_database() -> Path:
    """The one that pytest, started here with no option, would write to."""
    project = find_project(Path.cwd())
    return Path(project.setting("db") or project.rootdir / DEFAULT_DATABASE)


def project_asks_for_sandbox() -> bool:
    """Whether pytest, started here with no option, would confine the scanner."""
    return bool(find_project(Path.cwd()).setting("sandbox"))


def _overridden(ini: Mapping[str, Any], typed: Sequence[str]) -> Mapping[str, Any]:
    """With the keys that ``-o KEY=VALUE`` sets in the added or typed options."""
    keys = dict(ini)
    words = _added_options({} if _is_pytest_8() else ini)  # it ignores -o in the file's addopts
    for before, word in pairwise(["", *words, *typed]):
        joined = f"-o{word}" if before in ("-o", "--override-ini") else word
        if found := _OVERRIDE.fullmatch(joined):
            keys[found[1]] = found[2]
    return keys


def _added_options(ini: Mapping[str, Any]) -> list[str]:
    return [*_words(ini.get("addopts")), *_words(os.environ.get("PYTEST_ADDOPTS"))]


def _words(options: object) -> list[str]:
    if isinstance(options, list):
        return list(map(str, options))
    with suppress(ValueError):  # pytest will not start either
        return shlex.split(str(options or ""))
    return []


def database_to_name(database: Path) -> Path | None:
    """The --db that a command started here needs to find this database. None if it needs none."""
    path, here = database.resolve(), Path.cwd()
    if path == project_database().resolve():
        return None
    return path.relative_to(here) if path.is_relative_to(here) else path
