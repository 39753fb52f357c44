"""Moves journal entries into the database: in bulk, and exactly once."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import datetime
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from duckdb import DuckDBPyConnection
from pydantic import BaseModel, ValidationError

from pytest_skillbench.model.run import RunInfo, Status
from pytest_skillbench.store.journal import (
    JournalFile,
    PlanEntry,
    RecordingEntry,
    ReuseEntry,
    RunEntry,
    ScanEntry,
    UnusableEntry,
    live_runs,
)

# Bounds the memory that folding takes, however long the journals are. See
# benchmarks/store_tuning.py.
_BATCH_BYTES = 8 << 20
_SQL_TYPES = {bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE", datetime: "TIMESTAMP"}


def _shape(kind: Any) -> Any:
    """The JSON form of a Python type, in the notation of DuckDB's ``from_json``."""
    origin, parts = get_origin(kind), [it for it in get_args(kind) if it is not NoneType]
    if origin in (Union, UnionType) and len(parts) > 1 and isinstance(_shape(parts[0]), dict):
        # Of records, such as Scored | Failed.
        return {name: field for part in parts for name, field in _shape(part).items()}
    if origin in (Union, UnionType, Annotated):
        return _shape(parts[0])
    if origin is tuple:
        return [_shape(parts[0])]
    if origin in (dict, Mapping):
        return "MAP(VARCHAR, VARCHAR[])"  # only facets are a mapping
    if is_dataclass(kind):
        return {name: _shape(field) for name, field in get_type_hints(kind).items()}
    if origin is None and issubclass(kind, BaseModel):
        return {name: _shape(field.annotation) for name, field in kind.model_fields.items()}
    return _SQL_TYPES.get(kind, "VARCHAR")


def _unpacked(entry: type[BaseModel]) -> str:
    """A query that turns journal lines, given as one parameter, into a row each.

    Inserting row by row is about seventy times slower. A line that a power cut damaged is skipped.
    """
    return f"""
        SELECT unnest(from_json(line, '{json.dumps(_shape(entry))}'))
        FROM unnest(string_split(?, chr(10))) AS lines (line) WHERE json_valid(line)"""


_INSERTS = {
    "plan": f"""
        INSERT INTO planned_units BY NAME SELECT id AS unit_id, * EXCLUDE (id)
        FROM (SELECT run_id, unnest(units, max_depth := 2) FROM ({_unpacked(PlanEntry)}))""",
    "reuse": f"""
        INSERT INTO run_scans BY NAME SELECT
            run_id, link[1] AS unit_id, link[2]::INTEGER AS repeat, link[3] AS scan_id,
            true AS reused
        FROM (SELECT run_id, unnest(scans) AS link FROM ({_unpacked(ReuseEntry)}))""",
    "scan": f"CREATE OR REPLACE TEMP TABLE batch AS {_unpacked(ScanEntry)}",
    "recording": f"""
        INSERT INTO recordings BY NAME SELECT * EXCLUDE (type, usage), unnest(usage)
        FROM ({_unpacked(RecordingEntry)})""",
    "unusable": f"""
        INSERT INTO unusable_recordings SELECT unnest(recording_ids)
        FROM ({_unpacked(UnusableEntry)})""",
}
_SPREAD_SCANS = """
    INSERT INTO scans BY NAME SELECT
        scan_id, unit_id, repeat, fingerprint, digest, staged_as, finished_at,
        unnest(scan.result), unnest(scan.effort), scan.report AS report,
        scan.log AS log, scan.traceback AS traceback
    FROM batch;
    INSERT INTO findings BY NAME SELECT scan_id, unnest(scan.findings, max_depth := 2) FROM batch;
    INSERT INTO components BY NAME
    SELECT scan_id, unnest(scan.components, max_depth := 2) FROM batch;
    INSERT INTO calls BY NAME SELECT
        scan_id, generate_subscripts(scan.calls, 1) AS number, unnest(scan.calls, max_depth := 2)
    FROM batch;
    INSERT INTO member_scans BY NAME
    SELECT scan_id, generate_subscripts(members, 1) AS number, unnest(members, max_depth := 2)
    FROM batch;
    INSERT INTO run_scans BY NAME
    SELECT run_id, unit_id, repeat, scan_id, false AS reused FROM batch WHERE run_id IS NOT NULL;
    DROP TABLE batch;
"""


def fold(connection: DuckDBPyConnection, journals: Sequence[JournalFile]) -> None:
    """Stores the lines that are new since the last fold, and closes the runs that were killed."""
    offsets = dict(connection.execute("SELECT name, folded_bytes FROM journals").fetchall())
    batch = _Batch(connection, {j.path.name: offsets.get(j.path.name, 0) for j in journals})
    for journal in journals:
        name = journal.path.name
        for kind, line in journal.lines(batch.offsets[name]):
            if kind in _INSERTS:
                batch.lines[kind].append(line)
            elif kind == "run":
                with suppress(ValidationError):
                    run = RunEntry.model_validate_json(line).run
                    batch.runs[run.id] = run
            batch.advance(name, len(line))
    batch.commit()
    _close_abandoned_runs(connection, live_runs(journals))


def put_run(connection: DuckDBPyConnection, run: RunInfo) -> None:
    """Stores a run's record in place of any earlier one."""
    connection.execute("DELETE FROM run_records WHERE run_id = ?", [run.id])
    connection.execute(
        "INSERT INTO run_records (run_id, record) VALUES (?, ?)", [run.id, run.model_dump_json()]
    )


class _Batch:
    """Lines that are stored in one transaction, with how far each journal has been read."""

    def __init__(self, connection: DuckDBPyConnection, offsets: dict[str, int]) -> None:
        self.offsets = offsets
        self.runs: dict[str, RunInfo] = {}
        self.lines: dict[str, list[bytes]] = defaultdict(list)
        self._connection = connection
        self._size = 0

    def advance(self, journal: str, size: int) -> None:
        self.offsets[journal] += size
        self._size += size
        if self._size >= _BATCH_BYTES:
            self.commit()

    def commit(self) -> None:
        if not self._size:
            return
        connection = self._connection
        connection.begin()
        for run in self.runs.values():
            put_run(connection, run)
        for kind, lines in self.lines.items():
            connection.execute(_INSERTS[kind], [b"".join(lines).decode(errors="replace")])
        if "scan" in self.lines:
            connection.execute(_SPREAD_SCANS)
        connection.execute("DELETE FROM journals")
        connection.execute(
            "INSERT INTO journals (name, folded_bytes) SELECT key, value::BIGINT FROM json_each(?)",
            [json.dumps(self.offsets)],
        )
        connection.commit()
        self.runs.clear()
        self.lines.clear()
        self._size = 0


def _close_abandoned_runs(connection: DuckDBPyConnection, live: set[str]) -> None:
    running = connection.execute("SELECT record FROM runs WHERE status = 'running'").fetchall()
    killed = {"status": Status.INTERRUPTED, "stop_reason": "The run was killed."}
    connection.begin()
    for (record,) in running:
        run = RunInfo.model_validate_json(record)
        if run.id not in live:
            put_run(connection, run.changed(**killed))
    connection.commit()
