"""Brings a database to today's format. A new file goes through the same steps as an old one.

Each ``format-N.sql`` takes the tables from the format before to format N, and never changes once it
is released. ``views.sql`` holds no data, so it may be corrected at any time.
"""

import hashlib
from contextlib import suppress
from functools import cache
from importlib import resources

import duckdb
from duckdb import DuckDBPyConnection
from pydantic import ValidationError

from pytest_skillbench.model.run import FORMAT, RunInfo


def stored_format(connection: DuckDBPyConnection) -> int | None:
    """None if the database is not ours."""
    try:
        formats = connection.execute("SELECT format FROM main.skillbench").fetchall()
    except (duckdb.CatalogException, duckdb.BinderException):
        return None
    is_ours = len(formats) == 1 and isinstance(formats[0][0], int) and formats[0][0] >= 1
    return formats[0][0] if is_ours else None


def is_current(connection: DuckDBPyConnection) -> bool:
    return connection.execute("FROM main.skillbench").fetchall() == [(FORMAT, _views_hash())]


def migrate(connection: DuckDBPyConnection) -> None:
    """In one transaction, so that a kill or a full disk leaves the file in the format it had."""
    start = stored_format(connection) or 0
    connection.begin()
    for number in range(start + 1, FORMAT + 1):
        connection.execute(_script(f"format-{number}.sql"))
    if start < FORMAT:
        _upgrade_records(connection)
    connection.execute(_script("views.sql"))
    connection.execute("UPDATE skillbench SET format = ?, views = ?", [FORMAT, _views_hash()])
    connection.commit()


def _upgrade_records(connection: DuckDBPyConnection) -> None:
    """Stores each run's record as it is read today, so that SQL and exports see the same.

    Older records hold the values of watched variables, where today's hold digests.
    """
    for run_id, record in connection.execute("SELECT run_id, record FROM run_records").fetchall():
        with suppress(ValidationError):  # a damaged one must not keep the others from opening
            upgraded = RunInfo.model_validate_json(record).model_dump_json()
            connection.execute(
                "UPDATE run_records SET record = ? WHERE run_id = ?", [upgraded, run_id]
            )


def _script(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


@cache
def _views_hash() -> str:
    return hashlib.sha256(_script("views.sql").encode()).hexdigest()
