"""Finds pytest's rootdir and configuration file by pytest's rules, without starting pytest."""

import configparser
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pytest_skillbench.model.files import read_text, read_toml

DEFAULT_DATABASE = ".skillbench/results.duckdb"
# These configure pytest even when empty. The others do only if they have a section for it.
_DEDICATED_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
_SHARED_FILES = ("pyproject.toml", "tox.ini", "setup.cfg")
# With no configuration, the nearest of each in turn. The last is ours: pytest was run there.
_LANDMARKS = ("pyproject.toml", "setup.py", ".skillbench")


class Project(NamedTuple):
    rootdir: Path
    ini: Mapping[str, Any]


def find_project(here: Path) -> Project:
    folders = (here, *here.parents)
    for folder in folders:
        for name in (*_DEDICATED_FILES, *_SHARED_FILES):
            if (folder / name).is_file():
                keys = ini_keys(folder / name)
                if keys is not None or name in _DEDICATED_FILES:
                    return Project(folder, keys or {})
    found = (folder for name in _LANDMARKS for folder in folders if (folder / name).exists())
    return Project(next(found, here), {})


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
