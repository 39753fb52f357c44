"""Copies the shards of a run into one database, as one run."""

from collections.abc import Sequence
from pathlib import Path

from pytest_skillbench.model.run import RunInfo
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.folding import put_run

_OF_SCANS = ("findings", "components", "scans")
_OF_RUNS = ("units", "run_scans")


def store_merged(
    target: Store, merged: RunInfo, shards: Sequence[tuple[Store, str]], scratch: Path
) -> None:
    """Rows pass through Parquet files in ``scratch``, so no two databases are ever open at once."""
    for index, (source, run_id) in enumerate(shards):
        _export(source, run_id, scratch / str(index))
    with target.writing() as connection:
        for index in range(len(shards)):
            folder = scratch / str(index)
            for table in _OF_SCANS:  # scans last, as they tell which the target has already
                connection.execute(
                    f"""INSERT INTO {table} BY NAME FROM read_parquet(?)
                    WHERE scan_id NOT IN (SELECT scan_id FROM scans)""",
                    [str(folder / table)],
                )
            for table in _OF_RUNS:
                connection.execute(
                    f"""INSERT INTO {table} BY NAME
                    SELECT * REPLACE (? AS run_id) FROM read_parquet(?)""",
                    [merged.id, str(folder / table)],
                )
        put_run(connection, merged)


def _export(source: Store, run_id: str, folder: Path) -> None:
    folder.mkdir()
    of_run = "run_id = $run"
    of_scans = f"scan_id IN (SELECT scan_id FROM run_scans WHERE {of_run})"
    with source.reading() as connection:
        for table in (*_OF_SCANS, *_OF_RUNS):
            rows = f"FROM {table} WHERE {of_run if table in _OF_RUNS else of_scans}"
            connection.execute(
                f"COPY ({rows}) TO $file (FORMAT parquet)",
                {"run": run_id, "file": str(folder / table)},
            )
