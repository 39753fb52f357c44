"""The files that a table's row carries beside its SKILL.md."""

import ast
import base64
import json
import posixpath
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress

from pytest_skillbench.corpora.bounds import is_leaving
from pytest_skillbench.corpora.tables.rows import TableRow, column_key
from pytest_skillbench.model.text import shortened
from pytest_skillbench.model.unit import SKILL_FILE, Inline, Unusable, is_skill_file

_KEYS = ("path", "content")
_SPELLED_RECORDS = re.compile(r"""\s*(\[\s*)?\{\s*["']""")
_SHAPE = 'a list such as [{"path": "scripts/run.sh", "content": "..."}]'


class _BundleError(Exception):
    def __init__(self, reason: str, cause: str) -> None:
        self.reason, self.cause = reason, cause


def holds_records(cell: object) -> bool:
    """Whether a cell holds records, and not a count of files or their names alone."""
    if isinstance(cell, str):
        return bool(_SPELLED_RECORDS.match(cell))
    return isinstance(cell, dict) or (isinstance(cell, list) and any(map(holds_records, cell[:1])))


def maps_files(cell: object) -> bool:
    """Whether a cell is a mapping, as from each path to its content."""
    return holds_records(cell) and not isinstance(cell, list) and str(cell).lstrip()[0] == "{"


def holds_files(cell: object) -> bool:
    """Whether a cell of any column starts with a record of a path and a content."""
    if isinstance(cell, str):
        return holds_records(cell) and all(re.search(f"{it}[\"']", cell) for it in _KEYS)
    first = cell[0] if isinstance(cell, list) and cell else None
    return isinstance(first, dict) and all(key in map(column_key, map(str, first)) for key in _KEYS)


def inline_content(row: TableRow, text: str, column: str | None) -> Inline | Unusable:
    """A row's files, with ``text`` as the SKILL.md in place of any among them.

    One bad row must not stop a table of thousands, so it gives a unit that is rejected.
    """
    try:
        files = _checked(_named_contents(row.cells.get(column or "")))
    except _BundleError as error:
        return Unusable(error.reason, f"{row.where}: in {column}, {error.cause}.")
    if text.strip():
        files = {SKILL_FILE: text} | {
            name: files[name] for name in files if not is_skill_file(name)
        }
    if not files:
        return Unusable("missing", f"{row.where}: the row names no files and holds no text.")
    return Inline(files)


def _named_contents(cell: object) -> Iterator[tuple[str, str]]:
    if isinstance(cell, str):
        cell = _parsed(cell) if cell.strip() else None
    if isinstance(cell, dict):
        is_one_file = set(_KEYS) <= set(map(column_key, map(str, cell)))
        cell = [cell] if is_one_file else [{"path": it, "content": cell[it]} for it in cell]
    if not isinstance(cell, list | None):
        raise _BundleError("unreadable", f"the cell should be {_SHAPE}")
    for item in cell or ():
        record = {column_key(str(it)): item[it] for it in item} if isinstance(item, dict) else {}
        path, content = record.get("path"), record.get("content")
        if not isinstance(path, str) or not isinstance(content, str | bytes):
            raise _BundleError("unreadable", f"a file lacks its path or content. Write {_SHAPE}")
        try:
            if str(record.get("encoding")).lower() == "base64":
                content = base64.b64decode(content)
            yield path, content if isinstance(content, str) else content.decode()
        except ValueError:
            cause = f"{shortened(path, 100)!r} is not text. Keep this skill in a folder or a zip"
            raise _BundleError("unreadable", cause) from None


def _parsed(cell: str) -> object:
    """Parses a cell as JSON or, as pandas writes a list, as Python. Otherwise it stays text."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell, strict=False)
    with (
        suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError),
        warnings.catch_warnings(action="ignore"),  # of odd escapes in the text
    ):
        return ast.literal_eval(cell.strip())
    return cell


def _checked(named: Iterator[tuple[str, str]]) -> dict[str, str]:
    files: dict[str, str] = {}
    for typed, content in named:
        name = posixpath.normpath(typed.replace("\\", "/"))
        if is_leaving(name):
            raise _BundleError("unsafe_path", f"the path {shortened(typed, 100)!r} leaves the unit")
        if files.setdefault(name, content) != content:
            raise _BundleError("unreadable", f"two different files are {shortened(name, 100)!r}")
    return files
