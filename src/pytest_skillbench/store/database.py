"""The store: many runs in one DuckDB file, with journals beside it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from duckdb import DuckDBPyConnection

from pytest_skillbench.model.errors import RunStoppedError, SetupError, suggestion
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import PlannedUnit, Run, RunInfo, Status
from pytest_skillbench.model.scan import Finding, Scan, ScannerInfo
from pytest_skillbench.store import earlier_scans, queries
from pytest_skillbench.store.file import DatabaseFile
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

LATEST = "latest"
# Those whose run is gone, and that no scan uses. A fixture's recordings never had a run.
_REMOVE_RECORDINGS = """
    DELETE FROM recordings WHERE recording_id IN (
        SELECT recording_id FROM recordings
        ANTI JOIN run_records USING (run_id) ANTI JOIN calls USING (recording_id)
        WHERE run_id IS NOT NULL
    );
    DELETE FROM unusable_recordings WHERE recording_id NOT IN (SELECT recording_id FROM recordings)
"""


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self._file = DatabaseFile(self.path)

    def has_content(self) -> bool:
        """False if there is nothing to read yet, not even a journal."""
        return self._file.exists or bool(find_journals(self.path))

    def reading(self) -> AbstractContextManager[DuckDBPyConnection]:
        """A read-only connection that sees every journalled scan, for this package alone."""
        return self._file.reading()

    def writing(self) -> AbstractContextManager[DuckDBPyConnection]:
        return self._file.writing()

    def try_folding(self) -> bool:
        """False if the file is taken or the disk is full. The journals then wait."""
        return self._file.try_folding()

    def runs(self) -> list[RunInfo]:
        """Newest first."""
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
            return queries.ask(connection, sql, variables)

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

    def findings_by_scan(self, fingerprint: str) -> dict[str, list[Finding]]:
        with self.reading() as connection:
            return earlier_scans.findings_by_scan(connection, fingerprint)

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
        """A whole run at once. Its scans carry no digest, so nothing reuses them."""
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

    def remove(self, run_ids: Iterable[str], *, keep_reused: bool = False) -> None:
        """Scans and recordings that another run uses stay."""
        with self.writing() as connection:
            for run_id in run_ids:
                connection.execute(
                    """CREATE OR REPLACE TEMP TABLE unused AS
                    SELECT scan_id FROM run_scans GROUP BY scan_id
                    HAVING bool_and(run_id = ? AND NOT (reused AND ?))""",
                    [run_id, keep_reused],
                )
                for table in ("scans", "findings", "components", "calls"):
                    connection.execute(f"DELETE FROM {table} WHERE scan_id IN (FROM unused)")
                for table in ("run_scans", "units", "run_records"):
                    connection.execute(f"DELETE FROM {table} WHERE run_id = ?", [run_id])
            if not keep_reused:
                connection.execute(_REMOVE_RECORDINGS)

    def _pick(self, ref: str, runs: Sequence[RunInfo]) -> RunInfo:
        """A name that several runs share means the newest of them."""
        if not runs:
            raise SetupError(
                f"There are no runs in {self.path}. Make one with pytest --skillbench=demo, "
                "or name another database."
            )
        for run in runs:
            if ref in (LATEST, run.name, run.id):
                return run
        matches = [run for run in runs if ref and run.id.startswith(ref)]
        if len(matches) > 1:
            ids = ", ".join(run.id for run in matches[:5])
            raise SetupError(f"{ref!r} starts several run ids ({ids}). Type more of it.")
        if not matches:
            known = [LATEST, *(run.name or run.id for run in runs)]
            raise SetupError(f"There is no run {ref!r} in {self.path}. {suggestion(ref, known)}")
        return matches[0]
