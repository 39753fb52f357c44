"""The gateway's side of a worker's lane: admits attempts, and says how each went."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, TypeAdapter

from pytest_skillbench.gateway.faults import Cause, Fault
from pytest_skillbench.gateway.forwarding import Forwarder
from pytest_skillbench.gateway.ledger import Ledger
from pytest_skillbench.gateway.protocol import Admission, Admit, Begin, End, GatewaySetup, Tally
from pytest_skillbench.gateway.recording import Library
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.calls import CallMode
from pytest_skillbench.model.errors import RunStoppedError
from pytest_skillbench.model.scan import Failed, Outcome, Result
from pytest_skillbench.store.entries import RecordingEntry

_MESSAGE: TypeAdapter[Admit | Begin | End] = TypeAdapter(
    Annotated[Admit | Begin | End, Field(discriminator="type")]
)
# These say something of the endpoint. A filter or a context limit says something of the unit.
_ENDPOINT_FAULTS = (Cause.BAD_REQUEST, Cause.THROTTLED, Cause.UNAVAILABLE, Cause.UNANSWERED)
_FAILED_ATTEMPTS, _FAILED_UNITS = 5, 3
_OUTAGE_IN_BACKOFFS = 60


class Outage:
    """Tells when an endpoint fails every call. One that has served is given time to come back."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._has_served = False
        self._since = 0.0
        self._units: list[object] = []

    def served(self) -> None:
        self._has_served, self._units = True, []

    def is_hopeless(self, unit: object, fault: Fault, now: float) -> bool:
        """After one more attempt in which no live call was answered."""
        if not self._units:
            self._since = now
        self._units.append(unit)
        may_pass = self._has_served or fault.cause is Cause.THROTTLED
        return (
            len(self._units) >= _FAILED_ATTEMPTS
            and len(set(self._units)) >= _FAILED_UNITS
            and (not may_pass or now - self._since >= self._patience)
        )


@dataclass
class Caller:
    """A worker's scanner."""

    ledger: Ledger | None = None
    """None between scans."""
    generation: int = 0
    """Of the key with which its attempt began."""
    has_choked: bool = False
    """It could not use a reply in an earlier attempt of this scan."""


class Control:
    def __init__(self, setup: GatewaySetup, forwarder: Forwarder, library: Library | None) -> None:
        self.callers: dict[str, Caller] = {}
        """By stand-in key."""
        self._setup, self._forwarder, self._library = setup, forwarder, library
        self._access, self._pace = forwarder.access, forwarder.pace
        self._outage = Outage(_OUTAGE_IN_BACKOFFS * setup.backoff_seconds)

    async def attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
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
            self.callers[message.stand_in] = caller
            return await self._admit(caller)
        if isinstance(message, End):
            return await self._end(caller, message)
        subject = None if message.drill else message.subject
        shelf = self._library.shelf(subject) if self._library and subject else None
        if self._library and shelf and message.carried:
            self._library.stock(shelf, map(RecordingEntry.model_validate_json, message.carried))
        caller.ledger = Ledger(message, shelf)
        caller.has_choked &= message.attempt > 1
        return Admission()

    async def _admit(self, caller: Caller) -> Admission:
        # A scan through the gateway takes its turns call by call.
        paced = self._pace.wait if self._setup.direct else self._pace.held_for
        while self._forwarder.stop is None:
            if wait := await self._access.wait() or paced(time.monotonic()):
                await asyncio.sleep(wait)
            elif self._forwarder.stop is None:
                caller.generation = self._access.generation
                return Admission(key=self._access.key if self._setup.direct else None)
        return Admission(stop=self._forwarder.stop)

    async def _end(self, caller: Caller, end: End) -> Tally:
        ledger, caller.ledger = caller.ledger or Ledger(Begin(), None), None
        calls, failure = ledger.finish(), ledger.overrule(end.result)
        result, again = failure or end.result, False
        if ledger.begin.drill is None and self._setup.mode is not CallMode.REPLAY:
            self._bar_unusable(caller, ledger, end)
            self._watch_for_outage(ledger)
            again = await self._weigh(caller, ledger, result, end.refusals)
        return Tally(
            calls=calls,
            unmatched=0 if self._setup.mode is CallMode.LIVE else ledger.unmatched(calls),
            metered=not any(each.unmetered for each in ledger.exchanges),
            failure=failure,
            again=again,
            stop=self._forwarder.stop,
            to_carry=self._news(ledger),
        )

    def _news(self, ledger: Ledger) -> tuple[str, ...]:
        """All that is new on this machine, so that a reply that came late goes along too."""
        if self._library is None or ledger.begin.carried is None:
            return ()
        return self._library.recordings.take_news()

    def _bar_unusable(self, caller: Caller, ledger: Ledger, end: End) -> None:
        another_try = end.retries_left and not caller.has_choked
        if self._library and (unusable := ledger.unusable(end.result, another_try=another_try)):
            caller.has_choked = True
            try:
                self._library.recordings.bar(unusable)
            except RunStoppedError as error:
                self._forwarder.halt(str(error))

    def _watch_for_outage(self, ledger: Ledger) -> None:
        fault, unit = ledger.worst_fault(), ledger.begin.subject or ledger.begin.staging
        if ledger.reached_the_model:
            self._outage.served()
        elif (
            fault is not None
            and fault.cause in _ENDPOINT_FAULTS
            and self._outage.is_hopeless(unit, fault, time.monotonic())
        ):
            self._forwarder.halt(f"{self._forwarder.host} fails every call. ({fault.words})")

    async def _weigh(self, caller: Caller, ledger: Ledger, result: Result, refusals: int) -> bool:
        """Learns what the attempt says of the key and the pace. True if it deserves another."""
        reason = result.reason if isinstance(result, Failed) else None
        if isinstance(result, Failed) and result.outcome is Outcome.AUTH_FAILED:
            if self._setup.direct:
                return await self._access.scan_refused(caller.generation, refusals)
            if reason == Cause.NO_CREDIT:
                return False
            # Its calls have tried a new key already.
            generation = self._access.generation
            return await self._access.scan_refused(generation, refusals + 1, result.message)
        if ledger.reached_the_model:
            self._access.scan_served()
        elif self._setup.direct and result.outcome in (Outcome.SCORED, Outcome.DEGRADED):
            self._access.scan_served()
            if reason in (Cause.THROTTLED, Cause.UNAVAILABLE):
                self._pace.slow_down(time.monotonic())
            else:
                self._pace.speed_up(time.monotonic())
        return False
