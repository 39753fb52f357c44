"""Finds the unit that someone means by an id or a path, and reads lists of such names."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from pytest_skillbench.corpora.tables.reader import (
    DELIMITED_SUFFIXES,
    MAX_TITLE_LINES,
    TABLE_SUFFIXES,
    read_lines,
    read_table,
)
from pytest_skillbench.corpora.tables.rows import ID, PATH, column_key, names_units
from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.run import is_opaque, opaque_id
from pytest_skillbench.model.text import first_few, folded, printable, shortened
from pytest_skillbench.model.unit import Unit, is_held_out, is_skill_file

_Parts = tuple[str, ...]
_MAX_PARTS = 8
_QUOTED = re.compile(r'"(.*)"')


class UnitLookup:
    """Finds a unit by its id, by the end of its id, or by a path."""

    def __init__(self, units: Iterable[Unit]) -> None:
        self._units = {unit.id: unit for unit in units}

    def __contains__(self, unit_id: str) -> bool:
        return unit_id in self._units

    def find(self, name: str, where: str) -> str | None:
        """The id of the unit with that name, or None. A name that fits several is an error."""
        if name in self._units:
            return name
        if is_opaque(name):
            return self._by_opaque_id.get(name)
        parts = _parts(name)
        found = self._matches(parts)
        if not found and parts and is_skill_file(parts[-1]):
            found = self._matches(parts[:-1])
        if len(found) > 1:  # letter case counts only where it tells units apart
            found = {it for it in found if f"/{it}".endswith(f"/{name}")} or found
        if len(found) > 1:
            raise SetupError(
                f"{where}: {shortened(name, 200)!r} could be any of"
                f" {first_few(sorted(found))}. Give the whole id."
            )
        return next(iter(found), None)

    def require(self, name: str, where: str) -> str:
        if unit_id := self.find(name, where):
            return unit_id
        name = shortened(name, 200)
        shown = [it.id for it in self._units.values() if not is_held_out(it.facets)]
        raise SetupError(f"{where}: no unit is called {name!r}. {suggestion(name, shown)}")

    def require_id(self, name: str, where: str) -> str:
        """Like ``require``, but refuses a path longer than the id, which may be a typo."""
        unit_id, parts = self.require(name, where), _parts(name)
        if _parts(unit_id)[-len(parts) :] != parts and not is_opaque(name):
            name = shortened(name, 200)
            raise SetupError(f"{where}: no unit has the id {name!r}. Did you mean {unit_id!r}?")
        return unit_id

    def _matches(self, parts: _Parts) -> set[str]:
        """The ids that the name equals, is the end of, or ends in. Units' paths count too."""
        if found := self._by_id.get(parts) or self._by_ending.get(parts):
            return found
        for start in range(1, len(parts)):
            if found := self._by_id.get(parts[start:]):
                return found
        return self._by_flat_id.get(parts[-1], set()) if parts else set()

    @cached_property
    def _by_opaque_id(self) -> dict[str, str]:
        return {opaque_id(unit_id): unit_id for unit_id in self._units}

    @cached_property
    def _by_id(self) -> dict[_Parts, set[str]]:
        index = defaultdict(set)
        for unit_id in self._units:
            index[_parts(unit_id)].add(unit_id)
        return index

    @cached_property
    def _by_flat_id(self) -> dict[str, set[str]]:
        """Ids by their spelling as a file's name, with underscores for slashes."""
        index: dict[str, set[str]] = defaultdict(set)
        for parts, unit_ids in self._by_id.items():
            for joint in ("_", "__"):
                index[joint.join(parts)] |= unit_ids
        return index

    @cached_property
    def _by_ending(self) -> dict[_Parts, set[str]]:
        index = defaultdict(set)
        for unit in self._units.values():
            for parts in map(_parts, filter(None, [unit.id, unit.path])):
                for start in range(len(parts)):
                    index[parts[start:]].add(unit.id)
        return index


def _parts(name: str) -> _Parts:
    parts = printable(folded(name)).replace("\\", "/").split("/")
    return tuple(part.strip() for part in parts if part not in ("", "."))[-_MAX_PARTS:]


def listed_names(file: Path) -> list[tuple[str, str]]:
    """Reads ids or paths, one on each line or in an id column, each with its place in the file."""
    lines = [line.strip() for line in read_lines(file).split("\n")]
    if not _is_table(file, lines):
        return [
            (quoted[1] if (quoted := _QUOTED.fullmatch(line)) else line, f"{file}, line {number}")
            for number, line in enumerate(lines, start=1)
            if line and not line.startswith("#")
        ]
    table = read_table(file, names_units, "value")
    column = ID.column(table) or PATH.column(table)
    if column is None:
        raise SetupError(f"{file} has no id column. Add one, or list one id on each line.")
    return [(row.word(column), row.where) for row in table.rows]


def _is_table(file: Path, lines: list[str]) -> bool:
    if file.suffix.lower() not in DELIMITED_SUFFIXES:
        return file.suffix.lower() in TABLE_SUFFIXES
    headers = (re.split("[,;|\t]", line) for line in lines[:MAX_TITLE_LINES])
    return any(names_units([column_key(cell) for cell in cells]) for cells in headers)
