"""A table as CSV or JSON, for programs and spreadsheets. Text stays text in each."""

import csv
import io
import json
import math
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

from pytest_skillbench.model.text import printable
from pytest_skillbench.reports.document import Marked, is_number

Rows = Sequence[Sequence[object]]


def _inert_cell(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    first = unicodedata.normalize("NFKC", text.lstrip()[:1])
    return f"'{text}" if first in ("=", "+", "-", "@") or text[:1] in ("\t", "\r") else text


def as_csv(names: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Numbers are not rounded, and NULL is an empty cell."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(_csv_cell, names))
    writer.writerows(map(_csv_cell, row) for row in rows)
    return out.getvalue()


def as_json(names: Sequence[str], rows: Rows) -> str:
    """An array of objects, one on each line."""
    lines = (json.dumps(dict(zip(names, map(_plain, row), strict=True))) for row in rows)
    return "[\n" + ",\n".join(lines) + "\n]\n" if rows else "[]\n"


def _csv_cell(value: object) -> object:
    if value is None or is_number(value):
        return value
    plain = _plain(value)
    text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    # CSV is often printed, so it may hold line breaks but no terminal escapes.
    return "\n".join(map(printable, _inert_cell(text).split("\n")))


def _plain(value: object) -> object:
    """As JSON can hold it, which has no NaN, date or decimal."""
    if isinstance(value, Marked):
        return value.text
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
