"""CSV and TSV, as spreadsheets and editors save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product, zip_longest
from pathlib import Path

from pytest_skillbench.corpora.tables.rows import SourceTable, TableRow, check_size, column_key
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import counted

HeaderTest = Callable[[Sequence[str]], bool]

_DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 50
_FORCED_TEXT = re.compile(r'="([^"]*)"')  # how a spreadsheet is told to leave 007 alone


def read_delimited(file: Path, text: str, is_header: HeaderTest) -> SourceTable:
    """The header is the first line whose column keys pass ``is_header``."""
    limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))  # a cell may be a skill
    try:
        skipped, delimiter = _find_header(text, is_header)
        try:
            records = list(_records(file, text, skipped, delimiter))
        except SetupError:
            records = list(_records(file, _unpadded(text, delimiter), skipped, delimiter))
    finally:
        csv.field_size_limit(limit)
    header = tuple(map(column_key, records[0][1])) if records else ()
    return SourceTable(file, list(_rows(file, records, delimiter)), flat=True, header=header)


def _find_header(text: str, is_header: HeaderTest) -> tuple[int, str]:
    """Failing a match, the widest line, so that the caller can say which column is missing."""
    widest, most_keys = (0, ","), 0
    lines = enumerate(islice(io.StringIO(text), MAX_TITLE_LINES))
    for (index, line), delimiter in product(lines, _DELIMITERS):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        keys = [key for cell in cells if (key := column_key(cell))]
        if is_header(keys):
            return index, delimiter
        if len(keys) > most_keys:
            widest, most_keys = (index, delimiter), len(keys)
    return widest


def _records(
    file: Path, text: str, skipped: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    lines = islice(io.StringIO(text), skipped, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = skipped + 1
    try:
        for cells in reader:
            is_comment = len(cells) == 1 and cells[0].startswith("#")
            if any(cell.strip() for cell in cells) and not is_comment:
                yield number, cells
            number = skipped + reader.line_num + 1
    except csv.Error:
        raise SetupError(
            f"{file}, line {number}: a quote opens a cell and does not close it."
            ' Close it, and write a quote inside a cell twice ("").'
        ) from None


def _unpadded(text: str, delimiter: str) -> str:
    """Drops the spaces after each quoted cell, which a strict reader refuses."""
    return re.sub(rf'(?<![^{delimiter}\n ])("(?:[^"]++|"")*+") *', r"\1", text)


def _rows(file: Path, records: list[tuple[int, list[str]]], delimiter: str) -> Iterator[TableRow]:
    if not records:
        return
    (number, header), *body = records
    check_size(file, len(body), len(header))
    TableRow.of(file, f"line {number}", zip_longest(header, ()))  # refuses a repeated column
    keys = [column_key(name) for name in header]
    while keys and not keys[-1]:
        keys.pop()
    for number, cells in body:
        if cells == header:  # two files were joined
            continue
        values = {key: _unwrapped(cell) for key, cell in zip(keys, cells, strict=False) if key}
        row = TableRow(file, f"line {number}", dict.fromkeys(filter(None, keys), "") | values)
        if any(cell.strip() for cell in cells[len(keys) :]):
            raise row.error(
                f"it has {counted(len(cells), 'cell')}, and the header names {len(keys)}."
                f" Name every column, and put quotes around a cell that holds {delimiter!r}."
            )
        yield row


def _unwrapped(cell: str) -> str:
    forced = _FORCED_TEXT.fullmatch(cell)
    return forced[1] if forced else cell
