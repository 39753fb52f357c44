"""Picks the reader for a table's file."""

import re
from pathlib import Path

from pytest_skillbench.corpora.bounds import refuse_lfs_pointer
from pytest_skillbench.corpora.tables.delimited import HeaderTest, read_delimited
from pytest_skillbench.corpora.tables.rows import SourceTable
from pytest_skillbench.corpora.tables.structured import read_json, read_toml, read_yaml
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import read_text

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


def read_table(file: Path, is_header: HeaderTest, value_column: str) -> SourceTable:
    """``value_column`` names the values in a file that only maps each id to one value."""
    suffix = file.suffix.lower()
    refuse_lfs_pointer(file)
    if suffix in _WORKBOOKS:
        raise SetupError(f"{file} is a spreadsheet's own file. Save it as CSV, and name that.")
    if suffix == ".parquet":
        from pytest_skillbench.corpora.tables.parquet import read_parquet

        table = read_parquet(file)
    else:
        text = read_lines(file)
        if suffix in _STRUCTURED:
            table = _STRUCTURED[suffix](file, text, value_column)
        elif re.match(r'\s*(\[\s*)?\{\s*"', text):
            table = read_json(file, text, value_column)
        else:
            table = read_delimited(file, text, is_header)
    if not table.rows:
        raise SetupError(f"{file} has no rows. It needs one for each unit.")
    return table


def read_lines(file: Path) -> str:
    """The text, with one kind of line ending and without the end-of-file mark of DOS."""
    return re.sub(r"\r\r\n|\r\n?", "\n", read_text(file)).removesuffix("\x1a")
