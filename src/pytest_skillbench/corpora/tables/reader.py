"""Picks the reader for a table's file, and reads CSV and TSV as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, product, zip_longest
from pathlib import Path

from pytest_skillbench.corpora.bounds import refuse_lfs_pointer
from pytest_skillbench.corpora.tables.rows import SourceTable, TableRow, check_size, column_key
from pytest_skillbench.corpora.tables.structured import json_lines, read_json, read_toml, read_yaml
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import read_text
from pytest_skillbench.model.text import counted

MAX_BYTES = 1 << 30
_STRUCTURED = {
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".toml": read_toml,
    ".yaml": read_yaml,
    ".yml": read_yaml,
}
DELIMITED_SUFFIXES = (".csv", ".tsv")
TABLE_SUFFIXES = (*DELIMITED_SUFFIXES, ".parquet", *_STRUCTURED)
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_UNPACK = "Unpack it, and name the folder or the table that it holds."
_SAVE = "Save the table as CSV, and name that."
# By how the file starts, since a name may hide what it is.
_NO_TABLES = {
    rb"PK\x03\x04.{26}(\[Content_Types\]|_rels/|xl/|mimetype)|\xd0\xcf\x11\xe0": (
        f"an office document, not a plain table. {_SAVE}"
    ),
    rb"PK(\x03\x04|\x05\x06)": f"a zip archive, not a table. {_UNPACK}",
    rb".{257}ustar(\x00|  \x00)": f"a tar archive, not a table. {_UNPACK}",
    rb"7z\xbc\xaf": f"a 7z archive, not a table. {_UNPACK}",
    rb"Rar!\x1a": f"a RAR archive, not a table. {_UNPACK}",
    rb"\x1f\x8b": f"a gzip-compressed {{packed}}. {_UNPACK}",
    rb"BZh\d1AY": f"a bzip2-compressed {{packed}}. {_UNPACK}",
    rb"\xfd7zXZ": f"an xz-compressed {{packed}}. {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"a Zstandard-compressed {{packed}}. {_UNPACK}",
    rb"PAR1\x15": "a Parquet file. End its name with .parquet.",
    rb"ARROW1|\xff\xff\xff\xff": f"an Arrow file. {_SAVE}",
    rb"SQLite format 3\x00|.{8}DUCK.\x00": f"a database. {_SAVE}",
}
HeaderTest = Callable[[Sequence[str]], bool]

_DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 50
_FORCED_TEXT = re.compile(r'="([^"]*)"')  # how a spreadsheet is told to leave 007 alone


def read_table(
    file: Path, is_header: HeaderTest, value_column: str, *, may_be_empty: bool = False
) -> SourceTable:
    """Reads a table of any supported kind.

    ``value_column`` names the values in a file that only maps each id to one value.
    """
    suffix = file.suffix.lower()
    refuse_lfs_pointer(file)
    if suffix in _WORKBOOKS:
        raise SetupError(f"{file} is a spreadsheet's own file. Save it as CSV, and name that.")
    if suffix == ".parquet":
        table = _read_parquet(file)
    elif rows := _streamed_rows(file):
        table = SourceTable(file, rows)
    else:
        text = read_lines(file)
        if suffix in _STRUCTURED:
            table = _STRUCTURED[suffix](file, text, value_column)
        elif re.match(r'\s*(\[\s*)?\{\s*"', text):
            table = read_json(file, text, value_column)
        else:
            table = read_delimited(file, text, is_header)
    # Neither a row that lacks its header, nor a file that was cut to nothing, is an empty table.
    if not table.rows and not (may_be_empty and (not table.flat or is_header(table.header))):
        raise SetupError(f"{file} has no rows. It needs a header, and a row for each unit.")
    return table


def read_lines(file: Path) -> str:
    """The text, without the end-of-file mark of DOS."""
    _refuse_other_files(file)
    return read_text(file, MAX_BYTES).removesuffix("\x1a")


def _refuse_other_files(file: Path) -> None:
    """Raises if the file's first bytes show it to be an archive, a database or the like."""
    head = b""
    with suppress(OSError):  # whoever reads the file next says why it cannot be read
        if file.is_file():  # a pipe can be read only once
            with file.open("rb") as opened:
                head = opened.read(512)
    for start, description in _NO_TABLES.items():
        if re.match(start, head, re.DOTALL):
            is_tar = re.search(r"\.(tar\.\w+|t[gbx]z2?)$", file.name.lower())
            packed = "tar archive, not a table" if is_tar else "file"
            raise SetupError(f"{file} is {description.format(packed=packed)}")


def _streamed_rows(file: Path) -> list[TableRow]:
    """Reads well-formed JSON Lines a line at a time. Empty for any other file.

    A table of whole skills may be a gigabyte, and read as one text would take several times that.
    """
    if file.suffix.lower() in (".jsonl", ".ndjson"):
        with suppress(SetupError, OSError):
            if file.is_file() and file.stat().st_size <= MAX_BYTES:
                return [row for _, row in json_lines(file)]
    return []


def _read_parquet(file: Path) -> SourceTable:
    from pytest_skillbench.store.parquet import read_parquet  # here, because it loads DuckDB

    names, records = read_parquet(file, partial(check_size, file))
    rows = [
        TableRow.of(file, f"row {number}", zip(names, record, strict=True))
        for number, record in enumerate(records, start=1)
    ]
    return SourceTable(file, rows)


def read_delimited(file: Path, text: str, is_header: HeaderTest) -> SourceTable:
    """Reads CSV or TSV. The header is the first line whose column keys pass ``is_header``."""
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
    """The header's line index and its delimiter.

    Failing a match it takes the widest line, so that the caller can say which column is missing.
    """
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
