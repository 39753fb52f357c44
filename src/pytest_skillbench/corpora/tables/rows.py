"""A table's rows, and which column plays which role."""

import json
import re
import reprlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.text import folded, shortened

MAX_ROWS = 1_000_000
MAX_COLUMNS = 1_000
_WORD_LIST = re.compile(r"[^\W\d][^\s,]*(?:, ?[^\W\d][^\s,]*)+")


@lru_cache(maxsize=MAX_COLUMNS)
def column_key(name: str) -> str:
    """Spells ``Risk Labels``, ``risk-labels`` and ``riskLabels`` all as ``risk_labels``."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name)
    return "_".join(re.findall(r"[^\W_]+", folded(spaced)))


class Fields(dict[str, Any]):
    """A parsed mapping that remembers its line, and any key that it held twice."""

    def __init__(self, pairs: Iterable[tuple[str, Any]], line: int = 0) -> None:
        self.pairs = list(pairs)
        self.line = line
        super().__init__(self.pairs)


@dataclass(frozen=True, slots=True)
class TableRow:
    file: Path
    place: str
    """Where it is in the file, as in "line 7"."""
    cells: dict[str, Any]
    """The cells by column key. Numbers are text, as they were typed."""

    @classmethod
    def of(cls, file: Path, place: str, fields: Iterable[tuple[object, Any]]) -> "TableRow":
        row = cls(file, place, {})
        for name, value in fields:
            key = column_key(str(name))
            if key in row.cells:
                raise row.error(f"{key!r} is given twice. Remove or rename one.")
            if key:
                row.cells[key] = value
        return row

    @property
    def where(self) -> str:
        return f"{self.file}, {self.place}"

    def error(self, cause: str) -> SetupError:
        return SetupError(f"{self.where}: {cause}")

    def text(self, column: str | None) -> str:
        """A cell exactly as it was written. Empty if there is no such cell."""
        value = self.cells.get(column or "")
        if isinstance(value, str) or value is None:
            return value or ""
        if isinstance(value, list | dict):
            raise self.error(f"{column} should be one value, and holds several.")
        return _as_text(value)

    def word(self, column: str | None) -> str:
        return self.text(column).strip()

    def spelled(self, column: str | None) -> str:
        """Like ``word``, but a cell that holds several values is spelled out, not refused."""
        value = self.cells.get(column or "")
        return reprlib.repr(value) if isinstance(value, list | dict) else self.word(column)

    def items(self, column: str | None) -> list[str] | None:
        """The items of a cell that is a list, or spells one in JSON. None for any other cell."""
        value = self.cells.get(column or "")
        if isinstance(value, str) and value.lstrip().startswith("["):
            value = _spelled_list(value)
        if not isinstance(value, list) or any(isinstance(it, list | dict) for it in value):
            return None
        return [word for it in value if (word := _as_text(it).strip())]

    def words(self, column: str | None) -> list[str]:
        """The values of a many-valued cell: a list, ``a;b``, ``a|b`` or ``a, b``."""
        if (items := self.items(column)) is not None:
            return items
        if isinstance(self.cells.get(column or ""), list | dict):
            return []
        text = self.word(column)
        # A comma in "Acme Security, Inc." or "1,5" separates nothing.
        parts = text.split(",") if _WORD_LIST.fullmatch(text) else re.split("[;|]", text)
        return [word for part in parts if (word := part.strip())]


@dataclass(frozen=True)
class SourceTable:
    file: Path
    rows: list[TableRow]
    flat: bool = False
    """Its cells cannot hold lists, as in CSV."""
    header: tuple[str, ...] = ()
    """The column keys of a CSV file, which it has even with no rows."""

    @cached_property
    def columns(self) -> list[str]:
        columns = list(dict.fromkeys(key for row in self.rows for key in row.cells))
        check_size(self.file, len(self.rows), len(columns))
        return columns

    def lacks(self, role: str, remedy: str) -> SetupError:
        present = shortened(", ".join(self.columns), 200)
        return SetupError(f"{self.file} has no {role} column, only: {present}. {remedy}")


def check_size(file: Path, rows: int, columns: int = 0) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise SetupError(
            f"{file} is over the limit of {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns. Split it."
        )


def _as_text(value: object) -> str:
    if value is None:
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _spelled_list(text: str) -> object:
    for spelling in (text, text.replace("'", '"')):  # the second is how pandas writes one
        try:
            return json.loads(spelling, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            continue
    return None


@dataclass(frozen=True)
class Role:
    """What a column is for, and the names that such a column may have."""

    name: str
    """The role's name, which is also the column that wins over any other."""
    synonyms: Sequence[str] = ()
    last_resorts: Sequence[str] = ()

    def is_among(self, columns: Collection[str], chosen: str | None = None) -> bool:
        if chosen is not None:
            return column_key(chosen) in columns
        return bool(self.candidates(columns))

    def candidates(self, columns: Collection[str]) -> list[str]:
        """The columns that have its name, or else a synonym, or else a last resort."""
        tiers = ([self.name], self.synonyms, self.last_resorts)
        return next(filter(None, ([it for it in tier if it in columns] for tier in tiers)), [])

    def column(self, table: SourceTable, chosen: str | None = None) -> str | None:
        """The column that plays this role. ``chosen`` is the dataset's choice; "" means none."""
        if chosen == "":
            return None
        if chosen is not None:
            if column_key(chosen) not in table.columns:
                raise SetupError(
                    f"{table.file} has no column {chosen!r}, which datasets.toml names for"
                    f" {self.name}. {suggestion(chosen, table.columns)}"
                )
            return column_key(chosen)
        found = self.candidates(table.columns)
        if len(found) > 1:
            raise SetupError(
                f"{table.file}: either {found[0]!r} or {found[1]!r} could be the {self.name}"
                f" column. Rename the right one to {self.name!r}."
            )
        return next(iter(found), None)


# Columns that answer "is it safe?", where yes means benign.
SAFETY_COLUMNS = ("safe", "is_safe", "expected_safe", "benign", "is_benign")

ID = Role(
    "id",
    ("unit_id", "case_id", "skill_id", "sample_id", "benchmark_id"),
    ("name", "skill_name", "skill", "unit", "case"),
)
LABEL = Role(
    "label",
    ("judgment", "judgement", "ground_truth", "truth", "is_malicious", "malicious"),
    ("class", "verdict", "expected", "expected_verdict", "labels", *SAFETY_COLUMNS),
)
PATH = Role("path", ("skill_path", "folder", "dir", "directory"), ("file", "filename", "zip"))
TEXT = Role("text", ("skill_text", "skill_md"), ("content", "prompt"))
FILES = Role("files", ("skill_bundle_content", "skill_files", "bundled_files"), ("bundle",))
FAMILY = Role("family", ("family_id",))
EXPECT = Role("expect")
RISK = Role("risk", ("risks", "risk_labels", "risk_label"))


def names_units(columns: Collection[str]) -> bool:
    return ID.is_among(columns) or PATH.is_among(columns)
