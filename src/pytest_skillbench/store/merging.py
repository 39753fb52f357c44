"""Copies the shards of a run into one database, as one run."""

from collections.abc import Sequence
from pathlib import Path

from duckdb import DuckDBPyConnection

from pytest_skillbench.model.run import RunInfo
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.folding import put_run

_OF_SCANS = ("findings", "components", "calls", "scans")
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
            _import_recordings(connection, folder, merged.id)
        put_run(connection, merged)


def _import_recordings(connection: DuckDBPyConnection, folder: Path, run_id: str) -> None:
    """They become the merged run's, since the target may not hold the runs that made them."""
    connection.execute(
        """INSERT INTO recordings BY NAME SELECT * REPLACE (? AS run_id) FROM read_parquet(?)
        WHERE recording_id NOT IN (SELECT recording_id FROM recordings)""",
        [run_id, str(folder / "recordings")],
    )
    connection.execute(
        "INSERT INTO unusable_recordings FROM read_parquet(?) EXCEPT FROM unusable_recordings",
        [str(folder / "unusable_recordings")],
    )


def _export(source: Store, run_id: str, folder: Path) -> None:
    folder.mkdir()
    of_run = "run_id = $run"
    of_scans = f"scan_id IN (SELECT scan_id FROM run_scans WHERE {of_run})"
    # A call that was paid for is kept even if its scan never ended.
    of_calls = f"""recording_id IN (
        SELECT recording_id FROM recordings WHERE {of_run}
        UNION SELECT recording_id FROM calls WHERE {of_scans})"""
    wanted = (
        dict.fromkeys(_OF_SCANS, of_scans)
        | dict.fromkeys(_OF_RUNS, of_run)
        | dict.fromkeys(("recordings", "unusable_recordings"), of_calls)
    )
    with source.reading() as connection:
        for table, condition in wanted.items():
            connection.execute(
                f"COPY (FROM {table} WHERE {condition}) TO $file (FORMAT parquet)",
                {"run": run_id, "file": str(folder / table)},
            )
