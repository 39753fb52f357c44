"""A table as CSV, JSON or LaTeX, for programs, spreadsheets and papers. Text stays text in each."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

from pytest_skillbench.model.text import printable
from pytest_skillbench.reports.document import Marked, ReportTable, cell_text, is_number

Rows = Sequence[Sequence[object]]

_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "#$%&_{}"}
    # After a row's end, [ and * would be read as its options. Babel gives " a meaning.
    | {char: f"{{{char}}}" for char in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
)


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


def as_latex(tables: Iterable[ReportTable], remarks: Iterable[str], comment: str) -> str:
    """A ``tabular`` for each, which needs no package. Notes and remarks are in small type."""
    lines = [f"% {printable(comment)}"]
    for table in tables:
        columns = "".join("r" if is_figure else "l" for is_figure in table.figure_columns)
        header, *rows = (" & ".join(map(_latex, it)) + r" \\" for it in (table.header, *table.rows))
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows]
        lines += [r"\hline", r"\end{tabular}", _small_type(table.note)]
    return "\n".join([*lines, *map(_small_type, remarks)]) + "\n"


def _small_type(text: str) -> str:
    return rf"\par{{\footnotesize {_latex(text)}\par}}"


def _latex(value: object) -> str:
    """Two hyphens are kept apart, or they would be set as a dash."""
    return re.sub("-(?=-)", "-{}", cell_text(value).translate(_LATEX))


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
