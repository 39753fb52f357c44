"""Which rows of a results table are one scanner's, and the nested fields that the user names."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytest_skillbench.corpora.datasets import folded
from pytest_skillbench.corpora.tables.rows import SourceTable, TableRow, column_key
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import first_few, shortened

Conditions = Mapping[str, str]
"""The value of ``--where``: what each of these columns must hold."""

# A column that has such a word tells scanners or their settings apart...
_SETTING = re.compile(
    r"(^|[._])(scanner|tool|engine|model|provider|config|settings?|profile|policy|mode|version"
    r"|temperature|threshold|repeat|prompt_idx|prompt_id)([._](id|name|label))?$"
)
# ...and one with such a word may differ between two tries of the same scanner.
_OF_ONE_TRY = re.compile(
    r"(^|[._])(attempt|try|tries|retry|retries|time|timestamp|date|at|started|finished|second|ms"
    r"|duration|elapsed|latency|cost|token|usage|message|reason|reasoning|explanation|note|log"
    r"|finding|said|request|response|output|stdout|stderr|exit|returncode)s?([._]|$)"
)
_MAX_DEPTH = 3


def parse_where(typed: Sequence[str]) -> Conditions:
    conditions: dict[str, str] = {}
    for pair in typed:
        column, equals, value = (part.strip() for part in pair.partition("="))
        if not (column and equals) or conditions.setdefault(column, value) != value:
            raise SetupError(
                f"--where takes one value for each column, as in --where=model=small, not {pair!r}."
            )
    return conditions


def with_nested(table: SourceTable, names: Iterable[str]) -> SourceTable:
    """Gives each name such as ``vars.id`` a column, wherever a row has that field."""
    paths = {column_key(it): it.split(".") for it in names if "." in it}
    if not paths:
        return table
    rows = []
    for row in table.rows:
        found = {key: _nested(row.cells, path) for key, path in paths.items()}
        added = {key: value for key, value in found.items() if value is not None}
        rows.append(replace(row, cells=row.cells | added))
    return replace(table, rows=rows)


def _nested(value: Any, path: Sequence[str]) -> Any:
    for step in map(column_key, path):
        if isinstance(value, str):  # a model's answer, or a cell of a CSV file, may be JSON
            with suppress(ValueError, RecursionError):
                value = json.loads(value, parse_int=str, parse_float=str)
        if isinstance(value, list):
            value = dict(enumerate(value))
        fields = value.items() if isinstance(value, dict) else ()
        value = next((each for key, each in fields if column_key(str(key)) == step), None)
    return value


def chosen_rows(table: SourceTable, where: Conditions, scanner: str | None) -> SourceTable:
    """The rows that meet the conditions. Of several scanners, ``scanner`` picks one."""
    for column, value in where.items():
        table = _rows_with(table, column, value)
    if len(names := scanners_in(table)) < 2:
        return table
    if scanner is None:
        raise SetupError(
            f"{table.file} has the rows of several scanners: {first_few(names)}. Choose one, as in"
            f" {shlex.quote(f'--scanner={shortened(names[0], 60)}')}."
        )
    return _rows_with(table, "scanner", scanner)


def scanners_in(table: SourceTable) -> list[str]:
    names = (it.strip() for row in table.rows if isinstance(it := row.cells.get("scanner"), str))
    return list({folded(name): name for name in names if name}.values())


def _rows_with(table: SourceTable, column: str, value: str) -> SourceTable:
    key = column_key(column)
    if key not in table.columns:
        raise table.lacks(repr(column), "Correct --where.")
    if rows := [row for row in table.rows if folded(row.spelled(key)) == folded(value)]:
        return replace(table, rows=rows)
    present = dict.fromkeys(repr(shortened(row.spelled(key), 60)) for row in table.rows)
    raise SetupError(
        f"{table.file} has no row whose {column} is {value!r}. It has: {first_few(list(present))}."
    )


def refuse_if_told_apart(
    unit_id: str, earlier: TableRow, later: TableRow, read: Iterable[str], *, agree: bool
) -> None:
    """Two rows of a unit are a retry only if nothing shows that different scanners made them.

    ``read`` are the columns that hold the result, and ``agree`` says that both rows give the same.
    """
    skipped = set(read)
    old, new = (
        dict(_leaves({key: it for key, it in row.cells.items() if key not in skipped}))
        for row in (earlier, later)
    )
    differing = [it for it in old | new if folded(old.get(it, "")) != folded(new.get(it, ""))]
    telling = [it for it in differing if _SETTING.search(it) and not _OF_ONE_TRY.search(it)]
    if not agree:  # a failed scan often leaves cells empty
        telling += [
            it for it in differing if old.get(it) and new.get(it) and not _OF_ONE_TRY.search(it)
        ]
    if telling:
        column = telling[0]
        option = shlex.quote(f"--where={column}={shortened(old.get(column, ''), 100)}")
        raise later.error(
            f"{unit_id!r} is also at {earlier.place}, with another {column}. Choose the rows of"
            f" one, as in {option}. If this is a retry, remove the row that it replaces."
        )


def _leaves(fields: Mapping[Any, Any], parents: Sequence[str] = ()) -> Iterator[tuple[str, str]]:
    """Each cell as text, and each nested field under a name such as ``provider.id``."""
    for key, value in fields.items():
        path = (*parents, column_key(str(key)))
        if isinstance(value, dict) and len(path) < _MAX_DEPTH:
            yield from _leaves(value, path)
        elif value is not None:
            yield ".".join(path), str(value)
