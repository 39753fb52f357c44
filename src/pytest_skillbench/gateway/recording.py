"""Finds the recording that answers a call, and keeps new ones."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Container, Iterable
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from weakref import WeakValueDictionary

from pytest_skillbench.gateway.protocol import GatewaySetup, Subject
from pytest_skillbench.model.calls import CallMode
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.store.calls import Recordings
from pytest_skillbench.store.entries import RecordingEntry

Slot = tuple[str, int]
"""A request's hash, and how many equal requests came before it in the scan."""


class Shelf:
    """The recordings for one unit's bytes and one repeat. Units with the same bytes share it."""

    def __init__(
        self, recordings: Recordings, retries: Container[str | None], digest: str, repeat: int
    ) -> None:
        self._retries = retries
        self.digest, self.repeat = digest, repeat
        self.loaded = asyncio.Event()
        self._recordings = recordings
        self._slots: dict[Slot, list[RecordingEntry]] = defaultdict(list)
        self._asking: dict[Slot, asyncio.Event] = {}

    def add(self, entries: Iterable[RecordingEntry]) -> None:
        for entry in entries:
            self._slots[entry.request, entry.occurrence].append(entry)

    def find(self, slot: Slot, unit_id: str) -> RecordingEntry | None:
        """The newest, but the unit's own before its twin's, so that its answers do not change.

        A retry's comes last: it rolled the dice again for mistakes only, which would flatter.
        """
        return max(
            filter(self._recordings.is_usable, self._slots.get(slot, ())),
            key=lambda each: (
                each.run_id not in self._retries,
                each.unit_id == unit_id,
                each.recorded_at,
            ),
            default=None,
        )

    def usable_slots(self) -> set[Slot]:
        return {slot for slot in self._slots if self.find(slot, "")}

    @asynccontextmanager
    async def turn(self, slot: Slot) -> AsyncIterator[None]:
        """If a twin is asking the same right now, waits for its answer in place of paying twice."""
        await self.loaded.wait()
        while asking := self._asking.get(slot):
            await asking.wait()
        self._asking[slot] = asyncio.Event()
        try:
            yield
        finally:
            self._asking.pop(slot).set()


class Library:
    """Only the shelves of the scans under way are in memory."""

    def __init__(
        self, recordings: Recordings, setup: GatewaySetup, on_trouble: Callable[[str], None]
    ) -> None:
        self.recordings, self._retries = recordings, frozenset(setup.retries)
        self._replays, self._on_trouble = setup.mode is not CallMode.LIVE, on_trouble
        self._oldest = datetime.min.replace(tzinfo=UTC)
        if setup.reuse_days is not None:
            self._oldest = setup.started - timedelta(days=min(setup.reuse_days, 36_500))
        self._shelves: WeakValueDictionary[tuple[str, int], Shelf] = WeakValueDictionary()
        self._to_load: list[Shelf] = []
        self._loader: asyncio.Task[None] | None = None

    def shelf(self, subject: Subject) -> Shelf:
        """Returns at once. It loads while the scanner gets to its first call."""
        key = subject.digest, subject.repeat
        if (shelf := self._shelves.get(key)) is None:
            shelf = self._shelves[key] = Shelf(self.recordings, self._retries, *key)
            if self._replays:
                self._to_load.append(shelf)
                if self._loader is None or self._loader.done():
                    self._loader = asyncio.create_task(self._load())
        return shelf

    def stock(self, shelf: Shelf, found: Iterable[RecordingEntry]) -> None:
        shelf.add(
            it for it in found if it.repeat == shelf.repeat and it.recorded_at >= self._oldest
        )

    async def _load(self) -> None:
        """Opening the database takes longer than a look-up, so scans that wait share one."""
        while shelves := self._to_load:
            self._to_load = []
            try:
                digests = {shelf.digest for shelf in shelves}
                folded = await asyncio.to_thread(self.recordings.folded, digests)
                for shelf in shelves:
                    self.stock(shelf, folded.get(shelf.digest, []))
                    self.stock(shelf, self.recordings.journalled(shelf.digest))
            except Exception as error:  # going on would pay again for all that is recorded
                known = isinstance(error, SetupError)
                self._on_trouble(str(error) if known else f"Cannot read the recordings: {error!r}")
            for shelf in shelves:
                shelf.loaded.set()
