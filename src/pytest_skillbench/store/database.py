"""The store: many runs in one DuckDB file, with journals beside it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from duckdb import DuckDBPyConnection

from pytest_skillbench.model.errors import RunStoppedError, SetupError, suggestion
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import LATEST, PlannedUnit, Run, RunInfo, Status
from pytest_skillbench.model.scan import Effort, Finding, Scan, ScannerInfo
from pytest_skillbench.store import earlier_scans, queries
from pytest_skillbench.store.file import DatabaseFile
from pytest_skillbench.store.folding import put_run
from pytest_skillbench.store.journal import (
    CONTROLLER,
    Journal,
    RunEntry,
    ScanEntry,
    find_journals,
    plan_entries,
)
from pytest_skillbench.store.loading import (
    Quotes,
    holds_text,
    read_models,
    read_quotes,
    read_run,
    read_runs,
)

# Scans come last: while a merge fills the others, they tell which scans were there already.
_SCAN_TABLES = ("findings", "components", "calls", "member_scans", "rescored", "scans")
_RUN_TABLES = ("planned_units", "run_scans")
# Recordings whose run is gone, and that no scan uses. A fixture's recordings never had a run.
_REMOVE_RECORDINGS = """
    DELETE FROM recordings WHERE recording_id IN (
        SELECT recording_id FROM recordings
        ANTI JOIN run_records USING (run_id) ANTI JOIN calls USING (recording_id)
        WHERE run_id IS NOT NULL
    );
    DELETE FROM unusable_recordings WHERE recording_id NOT IN (SELECT recording_id FROM recordings)
"""


class Store:
    """Reads, adds and removes runs. It holds the file only while a method runs."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self._file = DatabaseFile(self.path)

    def has_content(self) -> bool:
        """False if there is nothing to read yet, not even a journal."""
        return self._file.exists or bool(find_journals(self.path))

    def reading(self) -> AbstractContextManager[DuckDBPyConnection]:
        """A read-only connection that sees every journalled scan, for this package alone."""
        return self._file.reading()

    def writing(self, patience: float = 5) -> AbstractContextManager[DuckDBPyConnection]:
        return self._file.writing(patience)

    def try_folding(self) -> bool:
        """Folds the journals in. False if they must wait: the file is taken, or the disk full."""
        return self._file.try_folding()

    def runs(self) -> list[RunInfo]:
        """Every run's record, newest first."""
        if not self.has_content():
            return []
        with self.reading() as connection:
            return read_runs(connection)

    def find(self, ref: str) -> RunInfo:
        return self._pick(ref, self.runs())

    def load(self, ref: str, policy: Policy | None = None) -> Run:
        with self.reading() as connection:
            info = self._pick(ref, read_runs(connection))
            return read_run(connection, info).under(policy or info.policy)

    def models_called(self, run_id: str) -> list[str]:
        with self.reading() as connection:
            return read_models(connection, run_id)

    def quotes(self, run_id: str) -> Quotes:
        with self.reading() as connection:
            return read_quotes(connection, run_id)

    def ask(self, sql: str, **variables: str | float | None) -> queries.QueryResult:
        """Any SQL, with no way to change anything. It reads the variables with getvariable()."""
        with self.reading() as connection:
            queries.set_variables(connection, variables)
            return queries.ask(connection, sql)

    def find_facet(self, run_id: str, typed: str) -> str:
        with self.reading() as connection:
            return queries.find_facet(connection, run_id, typed)

    def reusable_scans(self, scanner: ScannerInfo) -> list[earlier_scans.EarlierScan]:
        if not self.has_content():
            return []
        with self.reading() as connection:
            return earlier_scans.reusable_scans(connection, scanner)

    def typical_scan(self, scanner: ScannerInfo) -> earlier_scans.TypicalScan | None:
        if not self.has_content():
            return None
        with self.reading() as connection:
            return earlier_scans.typical_scan(connection, scanner)

    def flipped_digests(self, scanner: ScannerInfo) -> set[str]:
        if not self.has_content():
            return set()
        with self.reading() as connection:
            return earlier_scans.flipped_digests(connection, scanner)

    def findings_by_scan(self, fingerprint: str) -> dict[str, list[Finding]]:
        with self.reading() as connection:
            return earlier_scans.findings_by_scan(connection, fingerprint)

    def efforts_by_scan(self, fingerprint: str) -> dict[str, Effort]:
        with self.reading() as connection:
            return earlier_scans.efforts_by_scan(connection, fingerprint)

    def derived_scans(self, fingerprint: str) -> dict[tuple[str, ...], str]:
        with self.reading() as connection:
            return earlier_scans.derived_scans(connection, fingerprint)

    def unit_counts(self) -> dict[str, int]:
        """How many units each run has, by run id."""
        with self.reading() as connection:
            sql = "SELECT run_id, count(*) FILTER (variant IS NULL) FROM planned_units GROUP BY 1"
            return dict(connection.execute(sql).fetchall())

    def held_out_count(self, run_id: str) -> int:
        with self.reading() as connection:
            sql = """SELECT count(*) FROM planned_units
                WHERE run_id = ? AND variant IS NULL AND held_out(facets)"""
            return int(connection.execute(sql, [run_id]).fetchall()[0][0])

    def runs_that_scanned(self) -> set[str]:
        """The ids of the runs that did more than reuse earlier scans."""
        with self.reading() as connection:
            rows = connection.execute("SELECT DISTINCT run_id FROM run_scans WHERE NOT reused")
            return {run_id for (run_id,) in rows.fetchall()}

    def find_texts(self, run_ids: list[str], texts: Mapping[str, str]) -> list[str]:
        """The names of those texts that stand anywhere in these runs' records or scans."""
        with self.reading() as connection:
            return [name for name, text in texts.items() if holds_text(connection, run_ids, text)]

    def add(self, info: RunInfo, units: Sequence[PlannedUnit], scans: Mapping[str, Scan]) -> None:
        """Stores a whole run at once. Its scans carry no digest, so nothing reuses them."""
        self.runs()  # refuses a file that is not ours before anything is written beside it
        fingerprint = info.scanner.fingerprint
        try:
            with Journal(self.path, info.id, CONTROLLER) as journal:
                for entry in plan_entries(info.changed(status=Status.RUNNING), units):
                    journal.append(entry)
                for unit_id, scan in scans.items():
                    journal.append(
                        ScanEntry(
                            run_id=info.id, unit_id=unit_id, fingerprint=fingerprint, scan=scan
                        )
                    )
                journal.append(RunEntry(run=info), durable=True)
        except RunStoppedError as error:
            raise SetupError(str(error)) from None
        self.try_folding()

    def add_merged(
        self, merged: RunInfo, shards: Sequence[tuple["Store", str]], scratch: Path
    ) -> None:
        """Copies in the rows of each shard, given as its store and run id, as one run.

        They pass through Parquet files in ``scratch``, so no two databases are open at once.
        """
        folders = [scratch / str(index) for index in range(len(shards))]
        for (source, run_id), folder in zip(shards, folders, strict=True):
            with source.reading() as connection:
                _export_run(connection, run_id, folder)
        with self.writing() as connection:
            for folder in folders:
                _import_run(connection, merged.id, folder)
            put_run(connection, merged)

    def remove(self, run_ids: Iterable[str], *, keep_reused: bool = False) -> None:
        """Deletes the runs, with the scans and recordings that no other run uses."""
        with self.writing() as connection:
            for run_id in run_ids:
                connection.execute(
                    """CREATE OR REPLACE TEMP TABLE unused AS
                    SELECT scan_id FROM used_scans GROUP BY scan_id
                    HAVING bool_and(run_id = ? AND NOT (reused AND ?))""",
                    [run_id, keep_reused],
                )
                for table in _SCAN_TABLES:
                    connection.execute(f"DELETE FROM {table} WHERE scan_id IN (FROM unused)")
                for table in (*_RUN_TABLES, "run_records"):
                    connection.execute(f"DELETE FROM {table} WHERE run_id = ?", [run_id])
            if not keep_reused:
                connection.execute(_REMOVE_RECORDINGS)

    def _pick(self, ref: str, runs: Sequence[RunInfo]) -> RunInfo:
        """The run that an id, its start or a name means. A shared name means the newest."""
        if not runs:
            raise SetupError(
                f"There are no runs in {self.path}. Make one with pytest --skillbench=demo, "
                "or name another database."
            )
        for run in runs:
            if run.answers_to(ref):
                return run
        matches = [run for run in runs if ref and run.id.startswith(ref)]
        if len(matches) > 1:
            ids = ", ".join(run.id for run in matches[:5])
            raise SetupError(f"{ref!r} starts several run ids ({ids}). Type more of it.")
        if not matches:
            known = {LATEST, *(run.name or run.id for run in runs)} - {ref}
            raise SetupError(f"There is no run {ref!r} in {self.path}. {suggestion(ref, known)}")
        return matches[0]


def _export_run(connection: DuckDBPyConnection, run_id: str, folder: Path) -> None:
    folder.mkdir()
    of_run = "run_id = $run"
    of_scans = f"scan_id IN (SELECT scan_id FROM used_scans WHERE {of_run})"
    # A call that was paid for is kept even if its scan never ended.
    of_calls = f"""recording_id IN (
        SELECT recording_id FROM recordings WHERE {of_run}
        UNION SELECT recording_id FROM calls WHERE {of_scans})"""
    wanted = (
        dict.fromkeys(_SCAN_TABLES, of_scans)
        | dict.fromkeys(_RUN_TABLES, of_run)
        | dict.fromkeys(("recordings", "unusable_recordings"), of_calls)
    )
    for table, condition in wanted.items():
        connection.execute(
            f"COPY (FROM {table} WHERE {condition}) TO $file (FORMAT parquet)",
            {"run": run_id, "file": str(folder / table)},
        )


def _import_run(connection: DuckDBPyConnection, run_id: str, folder: Path) -> None:
    """Inserts exported rows as this run's. So are the recordings, whose own runs may be absent."""

    def insert(table: str, query: str, *values: str) -> None:
        connection.execute(f"INSERT INTO {table} BY NAME {query}", [*values, str(folder / table)])

    for table in _SCAN_TABLES:
        insert(table, "FROM read_parquet(?) WHERE scan_id NOT IN (SELECT scan_id FROM scans)")
    of_this_run = "SELECT * REPLACE (? AS run_id) FROM read_parquet(?)"
    for table in _RUN_TABLES:
        insert(table, of_this_run, run_id)
    new = "recording_id NOT IN (SELECT recording_id FROM recordings)"
    insert("recordings", f"{of_this_run} WHERE {new}", run_id)
    insert("unusable_recordings", "FROM read_parquet(?) EXCEPT FROM unusable_recordings")
