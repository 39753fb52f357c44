"""Recorded model calls: kept in a journal at once, and looked up one unit at a time."""

import os
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from pytest_skillbench.store.journal import (
    Journal,
    JournalFile,
    RecordingEntry,
    UnusableEntry,
    find_journals,
)

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from pytest_skillbench.store.file import DatabaseFile

GATEWAY = "gateway"

# The digest is the only condition, or DuckDB would read the table in place of the index.
_OF_DIGEST = """
    SELECT recording_id, json_object(
        'recording_id', recording_id, 'run_id', run_id, 'unit_id', unit_id, 'digest', digest,
        'repeat', repeat, 'request', request, 'occurrence', occurrence,
        'recorded_at', recorded_at::VARCHAR || 'Z',
        'usage', json_object(
            'prompt_tokens', prompt_tokens, 'completion_tokens', completion_tokens,
            'cached_tokens', cached_tokens),
        'cost', cost, 'streamed', streamed, 'reply', reply)
    FROM recordings WHERE digest = ?
"""
_UNUSABLE_AMONG = """
    SELECT recording_id FROM unusable_recordings
    WHERE recording_id IN (SELECT unnest(string_split(?, ' ')))
"""
_SCORED_AMONG = """
    SELECT DISTINCT recording_id FROM calls JOIN scans USING (scan_id)
    WHERE outcome = 'scored' AND recording_id IN (SELECT unnest(string_split(?, ' ')))
"""
_WAS_REFUSED = """
    SELECT EXISTS (
        FROM scans WHERE digest = ? AND reason IN ('key_refused', 'request_refused')
            AND fingerprint IN (SELECT fingerprint FROM scans WHERE outcome = 'scored')
    )
"""


class Recordings:
    """Keeps and finds replies. It holds none in memory, and opens the database only to look.

    What gateways have journalled is read from their journals, so nothing needs to be folded.
    The methods that read the database are slow, and may run in other threads than the rest.
    """

    def __init__(self, database: Path, run_id: str | None, started: datetime) -> None:
        self.spent = 0.0
        """What this run's earlier gateways paid since ``started``, before they were killed."""
        self._database, self._run_id, self._started = database, run_id, started
        self._resources = ExitStack()
        self._places: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
        """By digest: a descriptor, an offset and a length for each line."""
        self._unusable: set[str] = set()
        self._reading = threading.Lock()
        self._file: DatabaseFile | None = None
        self._copy: DuckDBPyConnection | None = None
        self._others = {it: (-1, 0) for it in find_journals(database) if it.writer == GATEWAY}
        """The other gateways' journals, each with its descriptor and how far it has been read."""
        self.catch_up()
        self._journal = self._resources.enter_context(Journal(database, run_id or "none", GATEWAY))
        self._descriptor, self._news_from = self._open(self._journal.path), 0

    def close(self) -> None:
        self._resources.close()

    def catch_up(self) -> None:
        """Takes in what the gateways that started earlier, as a base's does, have journalled."""
        for journal in self._others:
            with suppress(FileNotFoundError):  # it has just been folded
                self._index(journal)

    def keep(self, recording: RecordingEntry) -> None:
        """Journals a reply, so that it survives a kill. Raises RunStoppedError."""
        start = os.fstat(self._descriptor).st_size
        self._journal.append(recording)
        length = os.fstat(self._descriptor).st_size - start
        self._places[recording.digest].append((self._descriptor, start, length))

    def bar(self, recording_ids: Collection[str]) -> None:
        """Marks recordings as never to be replayed. Raises RunStoppedError."""
        self._unusable.update(recording_ids)
        self._journal.append(UnusableEntry(recording_ids=tuple(recording_ids)))

    def take_news(self) -> tuple[str, ...]:
        """The lines journalled since the last time, for a database on another machine."""
        start, self._news_from = self._news_from, os.fstat(self._descriptor).st_size
        lines = os.pread(self._descriptor, self._news_from - start, start).splitlines()
        return tuple(line.decode() for line in lines)

    def add_news(self, lines: Iterable[str]) -> None:
        """Journals what ``take_news`` gave elsewhere. Raises RunStoppedError or SetupError."""
        for line in lines:
            if line.startswith('{"type":"unusable"'):
                suspects = UnusableEntry.model_validate_json(line).recording_ids
                # That machine's gateway could not see the earlier scans.
                if unusable := set(suspects) - self.scored_with(suspects):
                    self.bar(unusable)
            else:
                self.keep(RecordingEntry.model_validate_json(line))

    def usable_lines(self, digest: str) -> list[str]:
        """A unit's usable recordings as JSON, for a remote worker. Raises SetupError."""
        found = self.folded([digest]).get(digest, []) + self.journalled(digest)
        return [each.model_dump_json() for each in found if self.is_usable(each)]

    def is_usable(self, recording: RecordingEntry) -> bool:
        return recording.recording_id not in self._unusable

    def journalled(self, digest: str) -> list[RecordingEntry]:
        """A unit's recordings that are in a gateway's journal."""
        return [
            RecordingEntry.model_validate_json(os.pread(descriptor, length, start))
            for descriptor, start, length in self._places.get(digest, ())
        ]

    def folded(self, digests: Collection[str]) -> dict[str, list[RecordingEntry]]:
        """These units' recordings that are in the database, by digest. Raises SetupError."""
        if not self._database.exists():
            return {}
        with self._connected() as connection:
            return {digest: self._read(connection, digest) for digest in digests}

    def scored_with(self, recording_ids: Collection[str]) -> set[str]:
        """Those that a scored scan in the database has used. Raises SetupError."""
        if not self._database.exists():
            return set()
        with self._connected() as connection:
            found = connection.execute(_SCORED_AMONG, [" ".join(recording_ids)]).fetchall()
        return {recording_id for (recording_id,) in found}

    def was_refused(self, digest: str) -> bool:
        """Whether a scanner that scored other units was refused this one. Raises SetupError."""
        if not self._database.exists():
            return False
        with self._connected() as connection:
            return connection.execute(_WAS_REFUSED, [digest]).fetchone() == (True,)

    @contextmanager
    def _connected(self) -> Iterator["DuckDBPyConnection"]:
        from pytest_skillbench.store.file import DatabaseFile  # a first run needs no DuckDB here

        with self._reading:
            if self._copy is None:
                file = self._file = self._file or DatabaseFile(self._database)
                with file.reading_without_folding() as connection:
                    if connection is not None:
                        yield connection
                        return
                self._copy = self._resources.enter_context(file.snapshot())
            yield self._copy

    def _read(self, connection: "DuckDBPyConnection", digest: str) -> list[RecordingEntry]:
        found = dict(connection.execute(_OF_DIGEST, [digest]).fetchall())
        if found:
            unusable = connection.execute(_UNUSABLE_AMONG, [" ".join(found)]).fetchall()
            self._unusable.update(recording_id for (recording_id,) in unusable)
        return [RecordingEntry.model_validate_json(each) for each in found.values()]

    def _index(self, journal: JournalFile) -> None:
        descriptor, start = self._others[journal]
        if descriptor < 0:
            descriptor = self._open(journal.path)
        for kind, line in journal.lines(start):
            with suppress(ValidationError):  # a power cut damaged it
                if kind == "unusable":
                    self._unusable.update(UnusableEntry.model_validate_json(line).recording_ids)
                else:
                    entry = RecordingEntry.model_validate_json(line)
                    self._places[entry.digest].append((descriptor, start, len(line)))
                    if entry.run_id == self._run_id and entry.recorded_at >= self._started:
                        self.spent += entry.cost or 0
            start += len(line)
        self._others[journal] = descriptor, start

    def _open(self, path: Path) -> int:
        """Opens a journal, which stays readable after another process has folded and deleted it."""
        return self._resources.enter_context(path.open("rb")).fileno()
