"""Moves journal entries into the database: in bulk, and exactly once."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from duckdb import DuckDBPyConnection
from pydantic import ValidationError

from pytest_skillbench.model.run import RunInfo, Status
from pytest_skillbench.store.journal import JournalFile, RunEntry, live_runs

_BATCH_BYTES = 8 << 20

# DuckDB takes a batch of lines apart by itself, from one parameter. Row by row is about seventy
# times slower. A line that a power cut damaged is passed over.
_UNPACK = """
    SELECT unnest(from_json(line, '{shape}'))
    FROM unnest(string_split(?, chr(10))) AS lines (line) WHERE json_valid(line)
"""
_PLAN = _UNPACK.format(
    shape="""{"run_id": "VARCHAR", "units": [{
        "id": "VARCHAR", "label": "VARCHAR", "facets": "MAP(VARCHAR, VARCHAR[])",
        "digest": "VARCHAR", "files": "BIGINT", "size": "BIGINT", "label_source": "VARCHAR",
        "presumed": "BOOLEAN", "family": "VARCHAR", "expect": ["VARCHAR"]}]}"""
)
_REUSE = _UNPACK.format(shape='{"run_id": "VARCHAR", "scans": [["VARCHAR"]]}')
_SCANS = _UNPACK.format(
    shape="""{
        "scan_id": "VARCHAR", "run_id": "VARCHAR", "unit_id": "VARCHAR", "repeat": "INTEGER",
        "fingerprint": "VARCHAR", "digest": "VARCHAR", "staged_as": "VARCHAR",
        "finished_at": "TIMESTAMP",
        "scan": {
            "result": {
                "outcome": "VARCHAR", "reason": "VARCHAR", "message": "VARCHAR",
                "verdict": "VARCHAR", "said": "VARCHAR", "score": "DOUBLE",
                "caveats": ["VARCHAR"], "risks": ["VARCHAR"]},
            "effort": {
                "seconds": "DOUBLE", "attempts": "BIGINT", "prompt_tokens": "BIGINT",
                "completion_tokens": "BIGINT", "cached_tokens": "BIGINT", "cost": "DOUBLE",
                "live_calls": "BIGINT", "replayed_calls": "BIGINT", "missing_calls": "BIGINT",
                "unmatched_calls": "BIGINT", "saved": "DOUBLE", "missing_cost": "DOUBLE",
                "answers": "VARCHAR"},
            "calls": [{
                "attempt": "INTEGER", "request": "VARCHAR", "model": "VARCHAR", "served": "VARCHAR",
                "reason": "VARCHAR", "recording_id": "VARCHAR", "tries": "INTEGER",
                "seconds": "DOUBLE", "prompt_tokens": "BIGINT", "completion_tokens": "BIGINT",
                "cached_tokens": "BIGINT", "cost": "DOUBLE"}],
            "findings": [{
                "rule": "VARCHAR", "severity": "VARCHAR", "file": "VARCHAR", "line": "BIGINT",
                "message": "VARCHAR", "artefact": "BOOLEAN"}],
            "components": [{
                "path": "VARCHAR", "type": "VARCHAR", "size": "BIGINT",
                "executable": "BOOLEAN"}],
            "report": "VARCHAR", "log": "VARCHAR", "traceback": "VARCHAR"}}"""
)
_RECORDINGS = _UNPACK.format(
    shape="""{
        "recording_id": "VARCHAR", "run_id": "VARCHAR", "unit_id": "VARCHAR", "digest": "VARCHAR",
        "repeat": "INTEGER", "request": "VARCHAR", "occurrence": "INTEGER",
        "recorded_at": "TIMESTAMP",
        "usage": {
            "prompt_tokens": "BIGINT", "completion_tokens": "BIGINT", "cached_tokens": "BIGINT"},
        "cost": "DOUBLE", "streamed": "BOOLEAN", "reply": "VARCHAR"}"""
)
_UNUSABLE = _UNPACK.format(shape='{"recording_ids": ["VARCHAR"]}')
_INSERTS = {
    "plan": f"""
        INSERT INTO units BY NAME SELECT id AS unit_id, * EXCLUDE (id)
        FROM (SELECT run_id, unnest(units, max_depth := 2) FROM ({_PLAN}))""",
    "reuse": f"""
        INSERT INTO run_scans BY NAME SELECT
            run_id, link[1] AS unit_id, link[2]::INTEGER AS repeat, link[3] AS scan_id,
            true AS reused
        FROM (SELECT run_id, unnest(scans) AS link FROM ({_REUSE}))""",
    "scan": f"CREATE OR REPLACE TEMP TABLE batch AS {_SCANS}",
    "recording": f"""
        INSERT INTO recordings BY NAME SELECT * EXCLUDE (usage), unnest(usage)
        FROM ({_RECORDINGS})""",
    "unusable": f"INSERT INTO unusable_recordings SELECT unnest(recording_ids) FROM ({_UNUSABLE})",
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
    INSERT INTO run_scans BY NAME
    SELECT run_id, unit_id, repeat, scan_id, false AS reused FROM batch WHERE run_id IS NOT NULL;
    DROP TABLE batch;
"""


def fold(connection: DuckDBPyConnection, journals: Sequence[JournalFile]) -> None:
    """Afterwards, a journal that is not live holds nothing that the database lacks."""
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
    connection.execute("DELETE FROM run_records WHERE run_id = ?", [run.id])
    connection.execute(
        "INSERT INTO run_records (run_id, record) VALUES (?, ?)", [run.id, run.model_dump_json()]
    )


class _Batch:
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
