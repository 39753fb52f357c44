"""Opens the DuckDB file: only if it is ours and whole, only briefly, and in today's format.

Starting DuckDB takes ten times as long as attaching a file to it. So a process starts it once, and
attaches the file for each read or write. In between, other runs are free to use the file.
"""

import ctypes
import os
import resource
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection
from filelock import FileLock, Timeout

from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.run import FORMAT
from pytest_skillbench.store import schema
from pytest_skillbench.store.folding import fold
from pytest_skillbench.store.journal import (
    check_no_older_run,
    find_journals,
    journal_folder,
    live_runs,
)

_MAGIC = (8, b"DUCK")
_TURN_SECONDS = 300
_M_ARENA_MAX = -8
# How DuckDB says that it could not get at a file, whatever the file holds.
_OUT_OF_REACH = ("Could not set lock", "Cannot open file")
# Another program has the file open, the disk is full or read-only, or memory is short.
_UNAVAILABLE = (
    RunStoppedError,
    duckdb.IOException,
    duckdb.ConnectionException,
    duckdb.TransactionException,
    duckdb.FatalException,
    duckdb.OutOfMemoryException,
    OSError,
)
_idle_engines: list[DuckDBPyConnection] = []
os.register_at_fork(before=_idle_engines.clear)  # their threads would not survive a fork


class DatabaseFile:
    """Gives connections to the file, and takes turns at it with other processes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._verified = False
        self._state_file = journal_folder(path) / "whole"

    @property
    def exists(self) -> bool:
        return self.path.exists() and (self.path.is_dir() or self.path.stat().st_size > 0)

    def try_folding(self) -> bool:
        """Folds the journals in. False if they have to wait for the next command."""
        with self._turn():
            return self._fold()

    @contextmanager
    def reading(self) -> Iterator[DuckDBPyConnection]:
        """A read-only connection that sees the journals too, to a copy if the file is taken."""
        with ExitStack() as opened:
            with self._turn():
                connection = None
                if self._fold() and self.exists:
                    with suppress(*_UNAVAILABLE):
                        connection = opened.enter_context(self._open_to_read())
                connection = connection or opened.enter_context(self.snapshot())
            try:
                yield connection
            except duckdb.IOException as error:
                rotten = "checksum" in str(error)  # on the disk, since the file was last checked
                raise self._damaged(error) if rotten else self._cannot("read", error) from None

    @contextmanager
    def reading_without_folding(self) -> Iterator[DuckDBPyConnection | None]:
        """A read-only connection to the file as it is, or None if another program has taken it."""
        with self._turn(), ExitStack() as opened:
            connection = None
            with suppress(*_UNAVAILABLE):
                connection = opened.enter_context(self._open_to_read())
            yield connection

    @contextmanager
    def writing(self, patience: float = 5) -> Iterator[DuckDBPyConnection]:
        """One transaction, after the journals have been folded."""
        with self._turn(creating=True), ExitStack() as opened:
            give_up = time.monotonic() + patience
            while True:
                try:
                    connection = opened.enter_context(self._open_to_write())
                    break
                except _UNAVAILABLE as error:
                    if time.monotonic() > give_up:
                        raise self._cannot("change", error) from None
                    time.sleep(0.1)
            try:
                self._fold_into(connection)
                connection.begin()
                yield connection
                connection.commit()
            except _UNAVAILABLE as error:
                raise self._cannot("change", error) from None

    @contextmanager
    def _turn(self, *, creating: bool = False) -> Iterator[None]:
        """Waits for our other processes, where DuckDB would turn all but one away."""
        folder = journal_folder(self.path)
        if self.exists:
            self._check_magic()
            if not (self._verified or folder.exists()):  # leave no lock beside a stranger's file
                with suppress(*_UNAVAILABLE):
                    self._verify(self.path)
        with ExitStack() as held:
            try:
                if creating or self.exists or folder.exists():
                    held.enter_context(FileLock(folder / "lock", _TURN_SECONDS))
            except Timeout as error:
                raise self._cannot("open", error) from None
            except OSError:
                pass  # a folder that we cannot write to can still be read
            yield

    def _fold(self) -> bool:
        if not find_journals(self.path):
            return True
        try:
            with self._open_to_write() as connection:
                self._fold_into(connection)
        except _UNAVAILABLE:
            return False
        return True

    def _fold_into(self, connection: DuckDBPyConnection) -> None:
        journals = find_journals(self.path)
        fold(connection, journals)
        # A dead worker's journal stays while its run goes on: the controller may ask for its end.
        going = live_runs(journals)
        for journal in journals:
            if not journal.live and journal.run_id not in going:
                journal.path.unlink(missing_ok=True)

    @contextmanager
    def _open_to_read(self) -> Iterator[DuckDBPyConnection]:
        with self._open_verified(self.path) as connection:
            if schema.is_current(connection):
                self._save_state()
                yield connection
                return
        with self._open_to_write():  # which brings it up to date
            pass
        with _connect(self.path, read_only=True) as connection:
            yield connection

    @contextmanager
    def _open_to_write(self) -> Iterator[DuckDBPyConnection]:
        check_no_older_run(self.path)
        if not self.exists:
            _create(self.path)
            self._verified = True
        if not self._verified:
            self._verify(self.path)
        with _connect(self.path, read_only=False) as connection:
            self._update(connection)
            yield connection
        self._save_state()

    def _update(self, connection: DuckDBPyConnection) -> None:
        if not schema.is_current(connection):
            self._check_format(connection)  # a newer release may have been here meanwhile
            schema.migrate(connection)

    def _verify(self, file: Path) -> None:
        with self._open_verified(file):
            pass

    @contextmanager
    def _open_verified(self, file: Path) -> Iterator[DuckDBPyConnection]:
        """Refuses a stranger's file or a damaged one, which opening it to write might change."""
        with ExitStack() as opened:
            try:
                connection = opened.enter_context(_connect(file, read_only=True))
                if not self._verified:
                    self._check_format(connection)
                    if not self._is_unchanged():
                        _read_every_block(connection)
            except (duckdb.ConnectionException, duckdb.OutOfMemoryException):
                raise
            except (duckdb.Error, UnicodeError) as error:
                if any(words in str(error) for words in _OUT_OF_REACH):
                    raise
                raise self._damaged(error) from None
            self._verified = True
            yield connection

    def _is_unchanged(self) -> bool:
        """True if the file is as we last saw it whole, so that no block needs checking."""
        try:
            return self._state_file.read_text() == self._state()
        except (OSError, UnicodeError):
            return False

    def _save_state(self) -> None:
        with suppress(OSError):
            if not self._is_unchanged():
                self._state_file.write_text(self._state())

    def _state(self) -> str:
        status = self.path.stat()
        return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    @contextmanager
    def snapshot(self) -> Iterator[DuckDBPyConnection]:
        """A private copy with the journals folded in, for when the file itself is taken."""
        with ExitStack() as opened:
            try:
                # The copy is deleted while it is open, so even a kill leaves nothing behind.
                with tempfile.TemporaryDirectory() as folder:
                    self._copy_folded(copy := Path(folder, "results.duckdb"))
                    connection = opened.enter_context(_connect(copy, read_only=True))
            except _UNAVAILABLE as error:
                raise self._cannot("read", error) from None
            yield connection

    def _copy_folded(self, copy: Path) -> None:
        if self.exists:
            shutil.copyfile(self.path, copy)
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{self.path}.wal", f"{copy}.wal")
            self._verify(copy)
        else:
            _create(copy)
        with _connect(copy, read_only=False) as connection:
            self._update(connection)
            fold(connection, find_journals(self.path))

    def _check_magic(self) -> None:
        offset, magic = _MAGIC
        try:
            with self.path.open("rb") as file:
                start = file.read(offset + len(magic))
        except OSError as error:
            raise SetupError(
                f"Cannot open the database {self.path}: {error.strerror}. Name another file."
            ) from None
        if start[offset:] != magic:
            raise self._not_ours()

    def _check_format(self, connection: DuckDBPyConnection) -> None:
        found = schema.stored_format(connection)
        if found is None:
            raise self._not_ours()
        if found > FORMAT:
            raise SetupError(
                f"{self.path} has format {found}, and this pytest-skillbench reads up to format "
                f"{FORMAT}. It was left untouched. Upgrade pytest-skillbench, or name another file."
            )

    def _damaged(self, error: Exception) -> SetupError:
        cause = str(error).partition("\n")[0].rstrip(".")
        return SetupError(
            f"The database {self.path} is damaged or cut short ({cause}). It was left untouched. "
            "Restore it from a copy, or move it away to start a new one."
        )

    def _not_ours(self) -> SetupError:
        return SetupError(
            f"{self.path} is not a skillbench database. It was left untouched. Name another file."
        )

    def _cannot(self, verb: str, error: Exception) -> SetupError:
        return SetupError(
            f"Cannot {verb} the database {self.path}: {str(error).rstrip('.')}. Close any program "
            "that has it open, check that disk and memory have room, and try again. "
            "No scan is lost."
        )


def _start_engine() -> DuckDBPyConnection:
    # glibc reserves 64 MB for each of DuckDB's threads, which is most of a 1 GB ``ulimit -v``.
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        with suppress(AttributeError):  # other C libraries have neither the habit nor the call
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "enable_external_file_cache": False,  # a Parquet file may change between two reads
            # The oldest DuckDB that we allow. Left alone, DuckDB 2 writes what that cannot open.
            "storage_compatibility_version": "v1.4.0",
        }
    )


@contextmanager
def _engine() -> Iterator[DuckDBPyConnection]:
    """Lends a running DuckDB that holds no file. One that met an error is not lent again."""
    try:
        engine = _idle_engines.pop()
    except IndexError:
        engine = _start_engine()
    with ExitStack() as unless_reusable:
        yield unless_reusable.enter_context(engine)
        # This fails once a user's query has sealed the engine, or a large one has spilled to disk.
        with suppress(duckdb.Error):
            engine.execute("DETACH store; SET temp_directory = ''")
            unless_reusable.pop_all()
            _idle_engines.append(engine)


@contextmanager
def connect_in_memory() -> Iterator[DuckDBPyConnection]:
    """A connection to an empty database that is gone when the context ends."""
    with _engine() as engine, engine.cursor() as connection:
        yield connection.execute("ATTACH ':memory:' AS store; USE store")


@contextmanager
def _connect(path: Path, *, read_only: bool) -> Iterator[DuckDBPyConnection]:
    """Holds the file, and DuckDB's lock on it, until the context ends."""
    quoted = str(path).replace("'", "''")
    mode = "READ_ONLY" if read_only else "READ_WRITE"
    with _engine() as engine, engine.cursor() as connection:
        try:
            connection.execute(f"ATTACH '{quoted}' AS store (TYPE duckdb, {mode})")
        except duckdb.Error as error:
            if "file handle conflict" in str(error):  # this very process has it open
                raise duckdb.ConnectionException(str(error)) from None
            raise
        connection.execute(
            f"USE store; SET temp_directory = '{quoted}.tmp'; SET enable_progress_bar = false"
        )
        yield connection


def _read_every_block(connection: DuckDBPyConnection) -> None:
    """Finds damage: DuckDB tests a block's checksum only when a query needs the block."""
    tables = "SELECT table_name FROM duckdb_tables() WHERE schema_name = 'main' AND NOT temporary"
    for (name,) in connection.execute(tables).fetchall():
        quoted = name.replace('"', '""')
        connection.execute(f'SELECT bit_xor(hash(COLUMNS(*))) FROM main."{quoted}"').fetchall()


def _create(path: Path) -> None:
    """Makes an empty database, under another name first so that nobody finds half of one."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with _connect(partial, read_only=False) as connection:
            schema.migrate(connection)
            connection.execute("CHECKPOINT")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
        Path(f"{partial}.wal").unlink(missing_ok=True)
