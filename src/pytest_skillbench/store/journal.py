"""Append-only files that hold results until they are folded into the database.

Each process writes its own, and holds a lock on it for as long as it lives. So a torn line is
always a file's last, and anyone can tell a live journal from one that a killed process left.
"""

import fcntl
import os
import re
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from pytest_skillbench.model.base import Record, Text
from pytest_skillbench.model.calls import Usage
from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.run import FORMAT, PlannedUnit, RunInfo
from pytest_skillbench.model.scan import Scan

_UNITS_PER_LINE = 2000
CONTROLLER = "controller"
_SUFFIX = f".v{FORMAT}.jsonl"
_NAME = re.compile(r"[^.]+\.([^.]+)\.([^.]+)\.v([0-9]+)\.jsonl")
_ENTRY_TYPE = re.compile(rb'\{"type":"(\w+)"')


class RunEntry(Record):
    """A run's record. A later one replaces it."""

    type: Literal["run"] = "run"
    run: RunInfo


class PlanEntry(Record):
    type: Literal["plan"] = "plan"
    run_id: str
    units: tuple[PlannedUnit, ...]


class ReuseEntry(Record):
    type: Literal["reuse"] = "reuse"
    run_id: str
    scans: tuple[tuple[str, int, str], ...]
    """Unit id, repeat and scan id."""


class MemberLink(Record):
    """A scan from which another was derived."""

    member: Text
    member_scan_id: str
    reused: bool


class ScanEntry(Record):
    type: Literal["scan"] = "scan"
    scan_id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    run_id: str | None
    """None for a fixture's scan, or a member's: it can be reused, and is no run's result."""
    unit_id: str
    repeat: int = 1
    fingerprint: str
    digest: str | None = None
    staged_as: Text | None = None
    finished_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    scan: Scan
    members: tuple[MemberLink, ...] = ()
    """In the order in which they were asked."""
    reused: bool = False
    """It is another run's scan, or is derived from reused scans alone."""
    unsaved_members: tuple[str, ...] = ()
    """The entries of its members' scans as JSON, if its worker could not journal them."""

    @property
    def was_paid_for(self) -> bool:
        """False if it is reused, or if it asked only members that cost nothing."""
        return not self.reused and not (self.members and self.scan.effort.cost == 0)

    def journalled(self) -> Iterator["Entry"]:
        """The entries that store it."""
        yield from map(ScanEntry.model_validate_json, self.unsaved_members)
        if self.members or not self.reused:
            run_id = None if self.reused else self.run_id
            yield self.model_copy(update={"run_id": run_id, "unsaved_members": ()})
        if self.reused and self.run_id:
            yield ReuseEntry(run_id=self.run_id, scans=((self.unit_id, self.repeat, self.scan_id),))


class RecordingEntry(Record):
    """A model's reply to one call."""

    type: Literal["recording"] = "recording"
    recording_id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    run_id: str | None
    unit_id: str
    digest: str
    repeat: int
    request: str
    occurrence: int
    recorded_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    usage: Usage
    cost: float | None
    streamed: bool
    reply: str


class UnusableEntry(Record):
    """Recordings that are never to be replayed."""

    type: Literal["unusable"] = "unusable"
    recording_ids: tuple[str, ...]


Entry = RunEntry | PlanEntry | ReuseEntry | ScanEntry | RecordingEntry | UnusableEntry


def plan_entries(run: RunInfo, units: Sequence[PlannedUnit]) -> Iterator[Entry]:
    """The record comes last, so that a run is never seen with half its plan."""
    for start in range(0, len(units), _UNITS_PER_LINE):
        yield PlanEntry(run_id=run.id, units=tuple(units[start : start + _UNITS_PER_LINE]))
    yield RunEntry(run=run)


def journal_folder(database: Path) -> Path:
    return database.with_name(database.name + ".journals")


class Journal:
    """The writing end."""

    def __init__(self, database: Path, run_id: str, writer: str) -> None:
        folder = journal_folder(database)
        check_no_older_run(database)
        # Names sort by age, so that a resumed run's record is folded after its first one.
        stem = f"{time.time_ns():020}-{os.getpid()}.{run_id}.{_file_safe(writer)}"
        self.path = folder / f"{stem}{_SUFFIX}"
        unlocked = self.path.with_suffix(".new")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            ignore = database.parent / ".gitignore"
            if database.parent.name == ".skillbench" and not ignore.exists():
                ignore.write_text("# Results quote the samples, which may be malware.\n*\n")
            self._file = unlocked.open("xb", buffering=0)
            fcntl.flock(self._file, fcntl.LOCK_EX)
            unlocked.rename(self.path)
        except OSError as error:
            raise _cannot_write(folder, error) from None
        self._size = 0
        self._appending = threading.Lock()

    def append(self, entry: Entry, *, durable: bool = False) -> None:
        """Any entry survives a kill. A durable one is also flushed to the disk itself."""
        unwritten = memoryview(entry.model_dump_json().encode() + b"\n")
        with self._appending:
            try:
                while unwritten:
                    unwritten = unwritten[self._file.write(unwritten) :]
                if durable:
                    os.fsync(self._file.fileno())
            except OSError as error:
                with suppress(OSError):  # or the next entry would be joined to half of this one
                    self._file.truncate(self._size)
                    self._file.seek(self._size)
                raise _cannot_write(self.path.parent, error) from None
            self._size = self._file.tell()

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _cannot_write(folder: Path, error: OSError) -> RunStoppedError:
    return RunStoppedError(
        f"Cannot write results to {folder}: {error.strerror}. "
        "Make room there, or choose another place with --skillbench-db=PATH."
    )


class JournalFile:
    """The reading end. A later format only adds fields, so one reader serves all formats."""

    def __init__(self, path: Path, run_id: str, writer: str, format: int) -> None:
        self.path = path
        self.run_id, self.writer, self.format = run_id, writer, format
        # Asked before any line is read: once its writer is gone, a journal cannot grow.
        self.live = _is_locked(path)

    def lines(self, start: int = 0) -> Iterator[tuple[str | None, bytes]]:
        """Each whole line from that offset on, with the type of entry that it holds."""
        with self.path.open("rb") as file:
            file.seek(start)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                match = _ENTRY_TYPE.match(line)
                yield match[1].decode() if match else None, line


def live_runs(journals: Iterable[JournalFile]) -> set[str]:
    return {it.run_id for it in journals if it.live and it.writer == CONTROLLER}


def check_no_older_run(database: Path) -> None:
    """An older release could not end its run once the file, or a journal, had a newer format."""
    if any(journal.live and journal.format < FORMAT for journal in find_journals(database)):
        raise RunStoppedError(
            f"An older pytest-skillbench has a run going in {database}. Wait for it to end, "
            "or choose another database with --skillbench-db=PATH."
        )


def find_journals(database: Path) -> list[JournalFile]:
    """Oldest first."""
    journals = []
    for path in sorted(journal_folder(database).glob("*.*.*.v*.jsonl")):
        if not (name := _NAME.fullmatch(path.name)):
            continue
        if int(name[3]) > FORMAT:
            raise SetupError(
                f"{path} was written by a newer pytest-skillbench. Upgrade to read it, "
                "or use another database."
            )
        with suppress(FileNotFoundError):  # another process has just folded it
            journals.append(JournalFile(path, name[1], name[2], int(name[3])))
    return journals


def last_scan(database: Path, run_id: str, writer: str) -> ScanEntry | None:
    """The last thing that a worker journalled, whether or not it lived to report it."""
    last = None
    for journal in find_journals(database):
        if (journal.run_id, journal.writer) == (run_id, _file_safe(writer)):
            for kind, line in journal.lines():
                last = line if kind == "scan" else last
    entry = ScanEntry.model_validate_json(last) if last else None
    return entry if entry and entry.run_id == run_id else None  # a member's is not the run's


def _file_safe(writer: str) -> str:
    """Users may name xdist workers as they like."""
    return re.sub(r"\W", "_", writer)


def _is_locked(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
