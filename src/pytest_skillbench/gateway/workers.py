"""Serves workers on a private socket: admits each attempt at a scan, and reports on its calls."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, TypeAdapter

from pytest_skillbench.gateway.faults import Cause
from pytest_skillbench.gateway.forwarding import Forwarder
from pytest_skillbench.gateway.ledger import Ledger
from pytest_skillbench.gateway.protocol import (
    SHORTEST_TOKEN,
    Admission,
    Admit,
    Begin,
    CallReport,
    End,
    GatewaySetup,
)
from pytest_skillbench.gateway.recording import RecordingCache
from pytest_skillbench.gateway.throttle import OutageDetector
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.calls import CallMode
from pytest_skillbench.model.scan import Failed, Outcome, Result
from pytest_skillbench.store.journal import RecordingEntry

_MESSAGE: TypeAdapter[Admit | Begin | End] = TypeAdapter(
    Annotated[Admit | Begin | End, Field(discriminator="type")]
)
# These say something of the endpoint. A filter or a context limit says something of the unit.
_ENDPOINT_FAULTS = (Cause.BAD_REQUEST, Cause.THROTTLED, Cause.UNAVAILABLE, Cause.UNANSWERED)
_OUTAGE_IN_BACKOFFS = 60


@dataclass
class Caller:
    """A worker's scanner."""

    ledger: Ledger | None = None
    """None between scans."""
    generation: int = 0
    """Of the key with which its attempt began."""
    suspects: set[str] = field(default_factory=set)
    """The recordings that it may have choked on in earlier attempts of this scan."""
    keys: set[str] = field(default_factory=set)
    """Those that it found by itself."""


class WorkerServer:
    """Answers the workers' messages, and decides from each attempt whether the run goes on."""

    def __init__(
        self, setup: GatewaySetup, forwarder: Forwarder, cache: RecordingCache | None
    ) -> None:
        self.callers: dict[str, Caller] = {}
        """By stand-in key."""
        self._setup, self._forwarder, self._cache = setup, forwarder, cache
        self._keys, self._pace = forwarder.keys, forwarder.pace
        self._outage = OutageDetector(_OUTAGE_IN_BACKOFFS * setup.backoff_seconds)
        # Once the scanner has used this model, the calls left to go out may be just those that
        # are always refused. Until then, a request that can never work must stop the run.
        self._trust_check = bool(setup.comparable_runs) and not setup.direct

    def note_keys(self, caller: Caller, keys: Iterable[str]) -> None:
        """Remembers keys that a scanner sent, so that they are masked."""
        for key in keys:
            if len(key) >= SHORTEST_TOKEN and key not in caller.keys and key not in self.callers:
                caller.keys.add(key)
                self._forwarder.secrets.add(key)

    async def attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serves one worker until it hangs up."""
        caller = Caller()
        try:
            with suppress(ConnectionError, asyncio.CancelledError):
                while (line := await reader.readline()).endswith(b"\n"):
                    answer = await self._answer(caller, _MESSAGE.validate_json(line))
                    writer.write(answer.model_dump_json().encode() + b"\n")
        finally:
            self.callers = {key: it for key, it in self.callers.items() if it is not caller}
            writer.close()

    async def _answer(self, caller: Caller, message: Admit | Begin | End) -> Record:
        if isinstance(message, Admit):
            if message.stand_in not in self.callers:
                for secret in message.secrets:
                    self._forwarder.secrets.add(secret)
            self.callers[message.stand_in] = caller
            return await self._admit(caller)
        if isinstance(message, End):
            return await self._end(caller, message)
        subject = None if message.injection else message.subject
        recorded = self._cache.for_subject(subject) if self._cache and subject else None
        if self._cache and recorded and message.carried:
            self._cache.fill(recorded, map(RecordingEntry.model_validate_json, message.carried))
        if message.attempt == 1:
            caller.suspects = set()
        caller.ledger = Ledger(message, recorded, caller.suspects)
        return Admission()

    async def _admit(self, caller: Caller) -> Admission:
        # A scan through the gateway takes its turns call by call.
        paced = self._pace.wait if self._setup.direct else self._pace.held_for
        while self._forwarder.stop is None:
            if wait := await self._keys.wait() or paced(time.monotonic()):
                await asyncio.sleep(wait)
            elif self._forwarder.stop is None:
                caller.generation = self._keys.generation
                return Admission(key=self._keys.key if self._setup.direct else None)
        return Admission(stop=self._forwarder.stop, reason=self._forwarder.stop_code)

    async def _end(self, caller: Caller, end: End) -> CallReport:
        ledger, caller.ledger = caller.ledger or Ledger(Begin(), None), None
        calls, failure = ledger.finish(), ledger.overrule(end.result)
        result, again = failure or end.result, False
        if ledger.begin.injection is None and self._setup.mode is not CallMode.REPLAY:
            if self._cache and result.outcome is Outcome.SCORED:
                self._cache.scored_with.update(it.recording_id for it in calls if it.recording_id)
            await self._bar_unusable(caller, ledger, end)
            if result.outcome is Outcome.SCORED and ledger.replayed:
                self._note_replay()
            if not await self._is_always_refused(ledger, result):
                await self._watch_for_outage(ledger)
                again = await self._learn_from_attempt(caller, ledger, result, end.refusals)
        return CallReport(
            calls=calls,
            unmatched=ledger.unmatched(calls, self._setup.comparable_runs),
            metered=not any(each.unmetered for each in ledger.exchanges),
            failure=failure,
            again=again,
            stop=self._forwarder.stop,
            keys=tuple(caller.keys),
            to_carry=self._recordings_to_carry(ledger),
        )

    def _recordings_to_carry(self, ledger: Ledger) -> tuple[str, ...]:
        """This machine's new recordings, for a worker to carry to the run's database."""
        if self._cache is None or ledger.begin.carried is None:
            return ()
        return self._cache.recordings.take_news()

    async def _bar_unusable(self, caller: Caller, ledger: Ledger, end: End) -> None:
        another_try = end.retries_left and not caller.suspects
        if self._cache and (unusable := ledger.unusable(end.result, another_try=another_try)):
            caller.suspects |= unusable
            await self._cache.bar(unusable, ledger.replayed)

    def _note_replay(self) -> None:
        self._trust_check = True
        if self._setup.target is None or self._setup.target.check is None:
            self._outage.interrupted()
            self._keys.interrupted()

    async def _is_always_refused(self, ledger: Ledger, result: Result) -> bool:
        """True if this unit was refused before too, and no check can vouch for the key."""
        cache, subject, target = self._cache, ledger.begin.subject, self._setup.target
        if not (cache and subject and target and isinstance(result, Failed)) or target.check:
            return False
        is_refused = result.reason in (Cause.KEY_REFUSED, Cause.BAD_REQUEST)
        return is_refused and await cache.was_refused(subject)

    async def _watch_for_outage(self, ledger: Ledger) -> None:
        fault, unit = ledger.worst_fault(), ledger.begin.subject or ledger.begin.staging
        if ledger.reached_the_model:
            self._outage.served()
        elif (
            fault is not None
            and fault.cause in _ENDPOINT_FAULTS
            and self._outage.is_hopeless(unit, fault, time.monotonic())
        ):
            # One token may slip through a rate limit that no real call does.
            trusted = self._trust_check and fault.cause is not Cause.THROTTLED
            if trusted and await self._keys.passes_check():
                self._outage.served()
            else:
                self._forwarder.halt(f"{self._forwarder.host} fails every call. ({fault.words})")

    async def _learn_from_attempt(
        self, caller: Caller, ledger: Ledger, result: Result, refusals: int
    ) -> bool:
        """Learns what the attempt says of the key and the pace. True if it deserves another."""
        reason = result.reason if isinstance(result, Failed) else None
        if isinstance(result, Failed) and result.outcome is Outcome.AUTH_FAILED:
            if self._setup.direct:
                return await self._keys.scan_refused(caller.generation, refusals)
            if reason == Cause.NO_CREDIT:
                return False
            # Its calls have tried a new key already.
            return await self._keys.scan_refused(
                self._keys.generation, refusals + 1, result.message, trust_check=self._trust_check
            )
        if ledger.reached_the_model:
            self._keys.scan_served()
        elif self._setup.direct and result.outcome in (Outcome.SCORED, Outcome.DEGRADED):
            self._keys.scan_served()
            if reason in (Cause.THROTTLED, Cause.UNAVAILABLE):
                self._pace.slow_down(time.monotonic())
            else:
                self._pace.speed_up(time.monotonic())
        return False
