"""Reads and writes Parquet files, through DuckDB."""

import glob
import json
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.store.file import connect_in_memory


def read_parquet(
    file: Path, check_size: Callable[[int, int], None]
) -> tuple[list[str], list[tuple[Any, ...]]]:
    """The columns' names, and the records. Plain values are text; records in a cell are dicts.

    ``check_size`` is given the numbers of rows and columns before any row is read.
    """
    try:
        with connect_in_memory() as db:
            stored = db.read_parquet(glob.escape(str(file.absolute())), hive_partitioning=False)
            check_size(len(stored), len(stored.columns))
            casts = (_as_text(number, it) for number, it in enumerate(stored.types, start=1))
            return stored.columns, stored.project(", ".join(casts)).fetchall()
    except (duckdb.Error, UnicodeError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise SetupError(f"Cannot read {file} as Parquet: {cause}. Write it again.") from None


def _as_text(position: int, kind: Any) -> str:
    if str(kind).startswith(("STRUCT", "MAP")):
        # DuckDB needs pytz to give Python a time with a zone.
        return f"to_json(#{position})" if "WITH TIME ZONE" in str(kind) else f"#{position}"
    if kind.id == "blob":
        return f"decode(#{position})"
    return f"#{position}::VARCHAR{'[]' if kind.id == 'list' else ''}"


def parquet_bytes(columns: Mapping[str, str], records: Iterable[Sequence[object]]) -> bytes:
    """A Parquet file of the records. ``columns`` maps each name to its DuckDB type."""
    with tempfile.TemporaryDirectory() as folder, connect_in_memory() as db:
        lines, parquet = Path(folder, "rows.jsonl"), Path(folder, "rows.parquet")
        # Through a file, since DuckDB binds Python values one at a time.
        with lines.open("w") as file:
            file.writelines(
                json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in records
            )
        rows = db.read_json(str(lines), columns=dict(columns), format="newline_delimited")
        rows.write_parquet(str(parquet))
        return parquet.read_bytes()
