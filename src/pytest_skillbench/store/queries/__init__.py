"""The named queries in this folder, and a way to run any SQL that lets it change nothing."""

import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from importlib import resources
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection

from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.text import storable

# A read-only connection still lets COPY write any file, from inside a SELECT too. Switching off
# external access is not enough either: it leaves the database's own paths writable.
_SEAL = """
    SET temp_directory = '';
    SET enable_external_access = false;
    SET disabled_filesystems = 'LocalFileSystem';
    SET lock_configuration = true;
"""
_READ_ONLY = (
    "A query can only read the database. To write a file, redirect --format=csv; to read other "
    "files, use the duckdb shell."
)
_NAME = re.compile(r"[\w.-]*")
# Programs may read CSV by position, so a query's new columns come last. People see these first.
_LEADING = {
    "false-positives": ("unit_id", "rule", "severity", "file", "line"),
    "rules": ("rule", "sole_false_alarms", "sole_catches", "estimate"),
    "runs": ("run_id", "name", "started", "commit", "status"),
}


@dataclass(frozen=True, slots=True)
class QueryResult:
    columns: list[str]
    rows: list[tuple[Any, ...]]

    def column(self, name: str) -> list[Any]:
        index = self.columns.index(name)
        return [row[index] for row in self.rows]

    def for_people(self, sql: str) -> "QueryResult":
        """With the columns that matter most first, if it is the answer to a named query."""
        queries = named_queries()
        first = next((names for name, names in _LEADING.items() if queries[name] == sql), ())
        order = [*dict.fromkeys([*map(self.columns.index, first), *range(len(self.columns))])]
        rows = [tuple(row[index] for index in order) for row in self.rows]
        return QueryResult([self.columns[index] for index in order], rows)


def named_queries() -> dict[str, str]:
    """The SQL for each name. Its first line is a comment that says what it shows."""
    files = sorted(resources.files(__name__).iterdir(), key=lambda file: file.name)
    return {
        file.name.removesuffix(".sql"): file.read_text(encoding="utf-8")
        for file in files
        if file.name.endswith(".sql")
    }


def find_query(text: str) -> str:
    """The SQL of a named query. Anything that is more than one word is SQL already."""
    if not _NAME.fullmatch(name := text.strip()):
        return storable(text)
    queries = named_queries()
    if sql := queries.get(name.lower().replace("_", "-")):
        return sql
    raise SetupError(f"There is no query {name!r}. {suggestion(name, queries)}")


def reads_variable(sql: str, name: str) -> bool:
    return f"getvariable('{name}')" in sql


def reads_one_run(sql: str) -> bool:
    return bool(re.search(r"(?i)\b(selected|selected_all|selected_run|deciding|opinions)\b", sql))


def reads_rule_effects(sql: str) -> bool:
    return bool(re.search(r"(?i)\b(from|join)\s+(deciding|deciding_of|effects_of|rescored)\b", sql))


def find_facet(connection: DuckDBPyConnection, run_id: str, typed: str) -> str:
    """The run's own spelling of a facet's name."""
    sql = "SELECT DISTINCT unnest(map_keys(facets)) FROM units WHERE run_id = ? ORDER BY 1"
    names: list[str] = [name for (name,) in connection.execute(sql, [run_id]).fetchall()]
    if matches := [name for name in names if name.casefold() == typed.casefold()]:
        return typed if typed in matches else matches[0]
    raise SetupError(f"Run {run_id} has no facet {typed!r}. {suggestion(typed, names)}")


def set_variables(
    connection: DuckDBPyConnection, variables: Mapping[str, str | float | None]
) -> None:
    """Sets what queries and views read with getvariable(), until the connection is closed."""
    for name, value in variables.items():
        connection.execute(f"SET VARIABLE {name} = ?", [value])


def ask(connection: DuckDBPyConnection, sql: str) -> QueryResult:
    """Runs SQL on a read-only connection. SQL that is not ours first seals DuckDB for good."""
    if sql not in named_queries().values():
        connection.execute(_SEAL)
    # In a thread, since DuckDB would hold Ctrl-C back until the query had ended.
    with ThreadPoolExecutor(1) as thread:
        answer = thread.submit(_answer, connection, sql)
        try:
            return answer.result()
        finally:
            while not answer.done():
                connection.interrupt()
                wait([answer], timeout=0.1)


def _answer(connection: DuckDBPyConnection, sql: str) -> QueryResult:
    try:
        if (relation := connection.sql(sql)) is None:
            raise SetupError(f"That SQL selects nothing. {_READ_ONLY}")
        return QueryResult(_distinct(relation.columns), relation.fetchall())
    except duckdb.Error as error:
        refused = isinstance(error, duckdb.PermissionException) or "read-only mode" in str(error)
        remedy = _READ_ONLY if refused else "List the tables and views with 'SHOW TABLES'."
        raise SetupError(f"{str(error).rstrip()}\n{remedy}") from None


def _distinct(names: list[str]) -> list[str]:
    """Makes the names unique. A join can repeat one, and a JSON object would lose its value."""
    distinct: list[str] = []
    for name in names:
        while name in distinct:
            name += "_"
        distinct.append(name)
    return distinct
