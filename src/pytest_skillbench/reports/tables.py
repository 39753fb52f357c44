"""Rows of values as an aligned table, CSV, JSON or Markdown. Text stays text in each."""

import csv
import io
import json
import math
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

from rich.cells import cell_len
from rich.text import Text

from pytest_skillbench.model.text import printable
from pytest_skillbench.reports.lines import clipped
from pytest_skillbench.reports.markdown import inline, table_row

Rows = Sequence[Sequence[object]]

_GAP = "  "
_NARROWEST = 16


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


def as_markdown(names: Sequence[str], rows: Rows) -> str:
    rule = ["---:" if numeric else "---" for numeric in _numeric_columns(names, rows)]
    header, *body = ([inline(_shown(value)) for value in row] for row in (names, *rows))
    return "".join(f"{table_row(row)}\n" for row in (header, rule, *body))


def as_table(names: Sequence[str], rows: Rows, width: int | None = None) -> str:
    """With a width, the longest texts are cut until the table fits. Numbers never are."""
    numeric = _numeric_columns(names, rows)
    header, *body = ([_shown(value) for value in row] for row in (names, *rows))
    widths = [max(map(cell_len, column)) for column in zip(header, *body, strict=True)]
    if width:
        widths = _fitted(widths, numeric, width - len(_GAP) * (len(names) - 1))

    # Cell by cell, since rich's Table would take seconds over a query's thousands of rows.
    def aligned(text: str, room: int, right: bool) -> str:
        cell = Text(clipped(text, room))
        cell.align("right" if right else "left", room)
        return cell.plain

    table = (header, ["-" * room for room in widths], *body)
    return "".join(_GAP.join(map(aligned, row, widths, numeric)).rstrip() + "\n" for row in table)


def _fitted(widths: list[int], numeric: list[bool], room: int) -> list[int]:
    def capped(cap: int) -> list[int]:
        return [w if number else min(w, cap) for w, number in zip(widths, numeric, strict=True)]

    caps = range(room, _NARROWEST, -1)
    return capped(next((cap for cap in caps if sum(capped(cap)) <= room), _NARROWEST))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _numeric_columns(names: Sequence[str], rows: Rows) -> list[bool]:
    return [
        all(row[index] is None or _is_number(row[index]) for row in rows)
        for index in range(len(names))
    ]


def _shown(value: object) -> str:
    """For people: one printable line, with fractions rounded."""
    if isinstance(value, str):
        return printable(value)
    if value is None:
        return "n/a"
    if isinstance(value, float):
        return f"{value:.2g}" if 0 < abs(value) < 0.001 else f"{value:.3f}"
    if isinstance(value, list | tuple):
        return ",".join(map(_shown, value))
    if isinstance(value, dict):
        return " ".join(f"{_shown(key)}={_shown(each)}" for key, each in value.items())
    return str(value).lower() if isinstance(value, bool) else printable(str(value))


def _csv_cell(value: object) -> object:
    if value is None or _is_number(value):
        return value
    plain = _plain(value)
    text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    # CSV is often printed, so it may hold line breaks but no terminal escapes.
    return "\n".join(map(printable, _inert_cell(text).split("\n")))


def _plain(value: object) -> object:
    """As JSON can hold it, which has no NaN, date or decimal."""
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
