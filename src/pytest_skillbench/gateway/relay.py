"""Answers one call: from a recording if there is one, or else live, and then records it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import replace

from pytest_skillbench.gateway.asking import Asked, Tried, answer_of, drilled, refusal
from pytest_skillbench.gateway.dialects import dialect_of
from pytest_skillbench.gateway.faults import Cause, Fault
from pytest_skillbench.gateway.forwarding import MAX_TRIES, Forwarder
from pytest_skillbench.gateway.ledger import UNANSWERED, Ledger
from pytest_skillbench.gateway.matching import Matcher
from pytest_skillbench.gateway.protocol import GatewaySetup
from pytest_skillbench.gateway.replies import Reply, parsed
from pytest_skillbench.gateway.upstream import Incoming, Outgoing
from pytest_skillbench.model.calls import CallMode, Served
from pytest_skillbench.model.errors import RunStoppedError
from pytest_skillbench.store.calls import Recordings
from pytest_skillbench.store.entries import RecordingEntry

_NOT_RECORDED = Fault(
    Cause.NOT_RECORDED, "It needs a call that is not recorded, and no live call is allowed."
)
_HOPELESS = {
    Cause.NO_CREDIT: "will not serve this account. Add credit or raise its quota.",
    Cause.UNKNOWN_MODEL: "does not know the model. Check model and base_url.",
}


class Relay:
    def __init__(
        self, setup: GatewaySetup, forwarder: Forwarder, recordings: Recordings | None
    ) -> None:
        self.in_flight: set[asyncio.Task[Incoming]] = set()
        self._setup, self._forwarder, self._recordings = setup, forwarder, recordings
        self._matcher = Matcher(setup.target.base_url if setup.target else "", setup.volatile)
        self._meter = forwarder.meter

    async def serve(
        self, request: Outgoing, ledger: Ledger, keep_alive: Callable[[], Awaitable[None]]
    ) -> Incoming:
        """It is cancelled if the scanner hangs up."""
        body = parsed(request.body)
        is_call = request.method == "POST" and isinstance(body, dict) and not body.get("background")
        dialect = dialect_of(request.path) if is_call else None
        content = request.body.decode("latin-1") if body is None else body
        key = self._matcher.key(request.path, request.headers, content, ledger.begin.staging)
        asked = Asked(request, body, dialect, ledger, ledger.open(key), keep_alive)
        shelf = ledger.shelf if dialect and self._setup.mode is not CallMode.LIVE else None
        try:
            if ledger.begin.drill is not None:
                return self._ended(asked, drilled(asked, ledger.begin.drill))
            async with shelf.turn(asked.exchange.slot) if shelf else nullcontext():
                if shelf and (recording := self._recorded(asked)):
                    return self._replay(asked, recording)
                if self._setup.mode is CallMode.REPLAY:
                    asked.exchange.usage = self._meter.guess(asked.size)
                    asked.exchange.cost = self._meter.cost(asked.exchange.usage)
                    return self._ended(asked, refusal(_NOT_RECORDED))
                # A call that is sent is paid for, so its reply is kept even if nobody waits.
                task = asyncio.create_task(self._live(asked))
                self.in_flight.add(task)
                task.add_done_callback(self.in_flight.discard)
                return await asyncio.shield(task)
        finally:
            ledger.close(asked.exchange, UNANSWERED)

    def turn_away(self, ledger: Ledger, fault: Fault) -> None:
        """Counts a request that could not even be read."""
        ledger.close(ledger.open(self._matcher.key("", {}, None, None)), fault)

    def _recorded(self, asked: Asked) -> RecordingEntry | None:
        shelf, subject = asked.ledger.shelf, asked.ledger.begin.subject
        return shelf.find(asked.exchange.slot, subject.unit_id) if shelf and subject else None

    def _replay(self, asked: Asked, recording: RecordingEntry) -> Incoming:
        assert asked.dialect is not None
        exchange = asked.exchange
        reply = Reply.restore(
            asked.dialect, recording.streamed, recording.reply, exchange.key.filled
        )
        exchange.recording_id, exchange.usage = recording.recording_id, recording.usage
        exchange.cost = self._meter.cost(recording.usage)
        exchange.looks_unusable = reply.looks_unusable(asked.wants_json)
        self._meter.learn(asked.size, recording.usage)
        asked.ledger.close(exchange, None, Served.REPLAYED)
        return answer_of(reply)

    async def _live(self, asked: Asked) -> Incoming:
        tried = await self._forwarder.until_answered(asked)
        if tried.fault is None and tried.reply is not None:
            self._record(asked, tried.reply)
        probe = asked.dialect is None and tried.answer.status in (404, 405)
        if probe or asked.request.method != "POST":  # such as a list of models, which is no call
            asked.ledger.exchanges.remove(asked.exchange)
        elif tried.fault and tried.fault.cause in _HOPELESS:
            problem = _HOPELESS[tried.fault.cause]
            self._forwarder.halt(f"{self._forwarder.host} {problem} ({tried.fault.words})")
        return self._ended(asked, tried)

    def _ended(self, asked: Asked, tried: Tried) -> Incoming:
        asked.ledger.close(asked.exchange, tried.fault)
        answer, fault = tried.answer, tried.fault
        if fault and not (fault.may_pass and asked.exchange.tries < MAX_TRIES):
            return replace(answer, headers=answer.headers | {"x-should-retry": "false"})
        return answer

    def _record(self, asked: Asked, reply: Reply) -> None:
        exchange, shelf, subject = asked.exchange, asked.ledger.shelf, asked.ledger.begin.subject
        if shelf is None or subject is None or self._recordings is None:
            return
        recording = RecordingEntry(
            run_id=self._setup.run_id,
            **subject.model_dump(),
            request=exchange.key.request,
            occurrence=exchange.occurrence,
            usage=exchange.usage,
            cost=exchange.cost,
            streamed=reply.streamed,
            reply=reply.stored(exchange.key.marked),
        )
        try:
            self._recordings.keep(recording)
            if exchange.served is not None and self._recorded(asked):
                # The scanner gave up on it, asked again, and has gone on with the other answer.
                self._recordings.bar([recording.recording_id])
        except RunStoppedError as error:
            self._forwarder.halt(str(error))
            return
        shelf.add([recording])
        exchange.recording_id = recording.recording_id
        exchange.looks_unusable = reply.looks_unusable(asked.wants_json)
