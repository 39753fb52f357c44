"""Parquet, through DuckDB, with every value cast to text."""

import glob
from pathlib import Path

import duckdb

from pytest_skillbench.corpora.tables.rows import SourceTable, TableRow, check_size
from pytest_skillbench.model.errors import SetupError


def read_parquet(file: Path) -> SourceTable:
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
            stored = db.read_parquet(glob.escape(str(file.absolute())), hive_partitioning=False)
            check_size(file, len(stored), len(stored.columns))
            casts = (_as_text(number, it.id) for number, it in enumerate(stored.types, start=1))
            names, records = stored.columns, stored.project(", ".join(casts)).fetchall()
    except (duckdb.Error, UnicodeError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise SetupError(f"Cannot read {file} as Parquet: {cause}. Write it again.") from None
    rows = [
        TableRow.of(file, f"row {number}", zip(names, record, strict=True))
        for number, record in enumerate(records, start=1)
    ]
    return SourceTable(file, rows)


def _as_text(position: int, type_id: str) -> str:
    if type_id in ("struct", "map"):
        return "NULL"
    if type_id == "blob":
        return f"decode(#{position})"
    return f"#{position}::VARCHAR{'[]' if type_id == 'list' else ''}"
