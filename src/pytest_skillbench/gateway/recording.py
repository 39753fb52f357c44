"""Says when two requests are the same, and finds the recording that answers one."""

import asyncio
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Container, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from typing import Any
from weakref import WeakValueDictionary

import regex

from pytest_skillbench.gateway.dialects import at, with_texts
from pytest_skillbench.gateway.protocol import GatewaySetup, Subject
from pytest_skillbench.model.calls import CallMode
from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.store.journal import RecordingEntry
from pytest_skillbench.store.recordings import Recordings

# Each matches the tag around the nonce as well, since a hash in a skill has the same shape.
NONCES = (
    r"<!---(?:SKILL_CONTENT|UNTRUSTED_INPUT)_(?:START|END)_\K[0-9a-f]{32}(?=--->)",  # Cisco
    r"\ntruncated_in_history=true\ncache_id=\K[0-9a-f]{8}(?=\n)",  # aig-skill-scan
)
# Any other header counts, since a proxy may choose the model by one.
_IRRELEVANT = re.compile(
    r"user-agent|accept.*|content-.*|x-stainless-.*|.*request-id|idempotency-key|trace.*|baggage"
    r"|authorization|.*api-key"
)
_CONTEXT = ("model", "system", "instructions", "prompt", "previous_response_id", "conversation")
MODEL_IN_PATH = re.compile(r"/(?:deployments|models)/([^/:?]+)")
_PATTERN_SECONDS = 1
# A shorter value, such as a counter, would be found in a reply by chance.
_SHORTEST_CARRIED = 8
_MARK = re.compile("⟦volatile (\\d{1,9})⟧")
Slot = tuple[str, int]
"""A request's hash, and how many equal requests came before it in the scan."""


class RequestMatcher:
    """Gives requests the same key if they differ only in nonces and the staging folder."""

    def __init__(self, base_url: str, volatile: Sequence[str]) -> None:
        self._base_url = base_url
        self._patterns = [regex.compile(each) for each in (*NONCES, *volatile)]

    def key(
        self, path: str, headers: Mapping[str, str], body: Any, staging: str | None
    ) -> "RequestKey":
        """The request's key. The order of fields counts, as a model fills a schema in order."""
        values: list[str] = []

        def take(match: "regex.Match[str]") -> str:
            if not match[0]:
                return ""
            values.append(match[0])
            return "\0volatile\0"

        def blanked(text: str) -> str:
            text = text.replace(staging, "\0staging\0") if staging else text
            for pattern in self._patterns:
                taken = len(values)
                try:
                    text = pattern.sub(take, text, timeout=_PATTERN_SECONDS)
                except TimeoutError:  # the text stays as it is, so at worst the call is live
                    del values[taken:]
            return text

        names = sorted(name for name in headers if not _IRRELEVANT.fullmatch(name))
        sent = with_texts([path, {name: headers[name] for name in names}, body], blanked)
        values = [value.replace("\0staging\0", staging or "") for value in values]
        return RequestKey(
            _hash([self._base_url, sent]), _question(sent[0], sent[2]), [staging, *values]
        )


class RequestKey:
    """A request's hash, and the volatile values that were left out of it."""

    def __init__(self, request: str, question: str, values: Sequence[str | None]) -> None:
        self.request = request
        self.question = question
        """Of the model and all that is said to it, but not of options such as a schema."""
        self._values = values
        self._carried = {
            value: number
            for number, value in reversed(list(enumerate(values)))
            if value and len(value) >= _SHORTEST_CARRIED
        }
        longest_first = sorted(self._carried, key=len, reverse=True)
        self._any_value = "|".join(map(re.escape, longest_first))

    def marked(self, text: str) -> str:
        """Replaces each volatile value that a reply repeats with a numbered mark."""
        if not self._carried:
            return text
        return re.sub(self._any_value, lambda it: f"⟦volatile {self._carried[it[0]]}⟧", text)

    def filled(self, text: str) -> str:
        """Puts this request's own values in the place of the marks."""

        def value(mark: re.Match[str]) -> str:
            number = int(mark[1])
            return (self._values[number] if number < len(self._values) else None) or mark[0]

        return _MARK.sub(value, text)


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _question(path: str, body: Any) -> str:
    if not (said := at(body, "messages") or at(body, "input") or at(body, "prompt")):
        return _hash([path, body])
    return _hash([MODEL_IN_PATH.findall(path), said, [body.get(key) for key in _CONTEXT]])


class UnitRecordings:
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

    def find(
        self, slot: Slot, unit_id: str, suits: Callable[[RecordingEntry], bool] = lambda each: True
    ) -> RecordingEntry | None:
        """The best recording for a call: the newest, and the unit's own before its twin's.

        Those of a retry run come last, since it asked again only after mistakes and is biased.
        """
        return max(
            (
                it
                for it in self._slots.get(slot, ())
                if self._recordings.is_usable(it) and suits(it)
            ),
            key=lambda each: (
                each.run_id not in self._retries,
                each.unit_id == unit_id,
                each.recorded_at,
            ),
            default=None,
        )

    def slots_from(self, runs: Container[str | None]) -> set[Slot]:
        found = ((slot, self.find(slot, "")) for slot in self._slots)
        return {slot for slot, recording in found if recording and recording.run_id in runs}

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


class RecordingCache:
    """Loads recordings, and keeps in memory only those of the scans under way."""

    def __init__(
        self, recordings: Recordings, setup: GatewaySetup, on_trouble: Callable[[str], None]
    ) -> None:
        self.recordings, self._retries = recordings, frozenset(setup.retries)
        self._replays, self._on_trouble = setup.mode is not CallMode.LIVE, on_trouble
        self._oldest = datetime.min.replace(tzinfo=UTC)
        if not self._replays:
            self._oldest = setup.started
        elif setup.reuse_days is not None:
            self._oldest = setup.started - timedelta(days=min(setup.reuse_days, 36_500))
        self._by_unit: WeakValueDictionary[tuple[str, int], UnitRecordings] = WeakValueDictionary()
        self.scored_with: set[str] = set()
        """The recordings that this run's scored scans have used."""
        self._to_load: list[UnitRecordings] = []
        self._loader: asyncio.Task[None] | None = None
        if self._replays:  # DuckDB is loaded while the scanners start
            self._loader = asyncio.create_task(self._load(warm_up=True))

    def for_subject(self, subject: Subject) -> UnitRecordings:
        """A unit's recordings, which load while the scanner gets to its first call."""
        key = subject.digest, subject.repeat
        if (recorded := self._by_unit.get(key)) is None:
            recorded = self._by_unit[key] = UnitRecordings(self.recordings, self._retries, *key)
            if self._replays:
                self._to_load.append(recorded)
                if self._loader is None or self._loader.done():
                    self._loader = asyncio.create_task(self._load())
            else:  # a scan's next attempt still gets the replies that the scan has paid for
                self.fill(recorded, self.recordings.journalled(subject.digest))
                recorded.loaded.set()
        return recorded

    def fill(self, recorded: UnitRecordings, found: Iterable[RecordingEntry]) -> None:
        recorded.add(
            it for it in found if it.repeat == recorded.repeat and it.recorded_at >= self._oldest
        )

    async def bar(self, suspects: set[str], replayed: set[str]) -> None:
        """Bars suspect recordings from replay, except those that a scored scan has used."""
        try:
            if older := (suspects & replayed) - self.scored_with:
                suspects = suspects - await asyncio.to_thread(self.recordings.scored_with, older)
            if unusable := suspects - self.scored_with:
                self.recordings.bar(unusable)
        except Exception as error:
            self._report(error)

    async def was_refused(self, subject: Subject) -> bool:
        """Whether the provider turned these bytes away in an earlier run, and served others."""
        try:
            return await asyncio.to_thread(self.recordings.was_refused, subject.digest)
        except Exception as error:
            self._report(error)
            return False

    def _report(self, error: Exception) -> None:
        known = isinstance(error, SetupError | RunStoppedError)
        self._on_trouble(str(error) if known else f"Cannot read the recordings: {error!r}")

    async def _load(self, *, warm_up: bool = False) -> None:
        """Loads the recordings of all waiting scans, with one opening of the database."""
        while (waiting := self._to_load) or warm_up:
            self._to_load, warm_up = [], False
            try:
                digests = {recorded.digest for recorded in waiting}
                folded = await asyncio.to_thread(self.recordings.folded, digests)
                self.recordings.catch_up()
                for recorded in waiting:
                    self.fill(recorded, folded.get(recorded.digest, []))
                    self.fill(recorded, self.recordings.journalled(recorded.digest))
            except Exception as error:  # going on would pay again for all that is recorded
                self._report(error)
            for recorded in waiting:
                recorded.loaded.set()
