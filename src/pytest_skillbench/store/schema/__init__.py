"""Brings a database to today's format. A new file goes through the same steps as an old one.

Each ``format-N.sql`` takes the tables from the format before to format N, and never changes once it
is released. ``views.sql`` holds no data, so it may be corrected at any time.
"""

import hashlib
from functools import cache
from importlib import resources

import duckdb
from duckdb import DuckDBPyConnection

from pytest_skillbench.model.run import FORMAT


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
    connection.execute(_script("views.sql"))
    connection.execute("UPDATE skillbench SET format = ?, views = ?", [FORMAT, _views_hash()])
    connection.commit()


def _script(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


@cache
def _views_hash() -> str:
    return hashlib.sha256(_script("views.sql").encode()).hexdigest()
