"""Serves scanners over HTTP. Each call is answered from a recording, or else by the model."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from dataclasses import replace

from aiohttp import web

from pytest_skillbench.gateway.dialects import (
    STREAM_TYPE,
    Reply,
    dialect_of,
    parsed,
)
from pytest_skillbench.gateway.faults import Cause, Fault, fault_in_reply
from pytest_skillbench.gateway.forwarding import (
    MAX_TRIES,
    Forwarder,
    TryResult,
    key_in,
    own_keys,
    refusal,
)
from pytest_skillbench.gateway.ledger import UNANSWERED, Ledger, PendingCall
from pytest_skillbench.gateway.protocol import (
    SHORTEST_TOKEN,
    Begin,
    FaultInjection,
    GatewaySetup,
)
from pytest_skillbench.gateway.recording import RequestMatcher
from pytest_skillbench.gateway.upstream import (
    KEY_HEADERS,
    MAX_BODY_BYTES,
    Incoming,
    Outgoing,
    end_to_end,
)
from pytest_skillbench.gateway.workers import Caller, WorkerServer
from pytest_skillbench.model.calls import CallMode, Served
from pytest_skillbench.model.errors import RunStoppedError
from pytest_skillbench.store.journal import RecordingEntry
from pytest_skillbench.store.recordings import Recordings

_GARBLED = "this is {not what was asked for"
_NOT_RECORDED = Fault(
    Cause.NOT_RECORDED, "It needs a call that is not recorded, and no live call is allowed."
)
_KEEP_ALIVE_SECONDS = 1.0
_STRANGER = Fault(Cause.KEY_REFUSED, "This gateway serves only the scanners of its own run.")
_TOO_LARGE = Fault(Cause.CONTEXT_LIMIT, f"A request is over {MAX_BODY_BYTES >> 20} MB.")


def answer_of(reply: Reply) -> Incoming:
    """The HTTP answer that gives a scanner this reply."""
    kind = STREAM_TYPE if reply.streamed else "application/json"
    return Incoming(200, reply.encoded(), {"content-type": kind})


def injected_failure(call: PendingCall, injection: FaultInjection) -> TryResult:
    """The made-up failure that a check asked for, in place of a call to the model."""
    if injection is FaultInjection.THROTTLE:
        tried = refusal(Fault(Cause.THROTTLED, "Rate limit reached."))
        headers = tried.answer.headers | {"retry-after-ms": "1"}  # keeps clients' retries short
        return replace(tried, answer=replace(tried.answer, headers=headers))
    if injection is FaultInjection.REFUSE or call.dialect is None:
        return refusal(Fault(Cause.KEY_REFUSED, "Incorrect API key provided."))
    streamed = bool(call.body.get("stream"))
    parts = call.dialect.saying(_GARBLED, str(call.body.get("model")), streamed)
    reply = Reply(call.dialect, streamed, parts)
    return TryResult(answer_of(reply), Fault(Cause.BAD_REPLY, "The reply was garbled on purpose."))


class Answerer:
    """Answers a call from a recording if one suits, and otherwise forwards and records it."""

    def __init__(
        self, setup: GatewaySetup, forwarder: Forwarder, recordings: Recordings | None
    ) -> None:
        self.in_flight: set[asyncio.Task[Incoming]] = set()
        self._setup, self._forwarder, self._recordings = setup, forwarder, recordings
        self._matcher = RequestMatcher(
            setup.target.base_url if setup.target else "", setup.volatile
        )
        self._meter = forwarder.meter

    async def serve(
        self, request: Outgoing, ledger: Ledger, keep_alive: Callable[[], Awaitable[None]]
    ) -> Incoming:
        """Answers one request and enters it in the ledger. Cancelled if the scanner hangs up."""
        body = parsed(request.body)
        is_call = request.method == "POST" and isinstance(body, dict) and not body.get("background")
        dialect = dialect_of(request.path) if is_call else None
        content = request.body.decode("latin-1") if body is None else body
        key = self._matcher.key(request.path, request.headers, content, ledger.begin.staging)
        call = PendingCall(request, body, dialect, ledger, ledger.open(key), keep_alive)
        call.exchange.model = call.model
        may_replay = self._setup.mode is not CallMode.LIVE or ledger.begin.attempt > 1
        recorded = ledger.recorded if dialect and may_replay else None
        try:
            if ledger.begin.injection is not None:
                return self._ended(call, injected_failure(call, ledger.begin.injection))
            async with recorded.turn(call.exchange.slot) if recorded else nullcontext():
                if recorded and (recording := self._recorded(call)):
                    return self._replay(call, recording)
                if self._setup.mode is CallMode.REPLAY:
                    call.exchange.usage = self._meter.guess(call.size)
                    call.exchange.cost = self._meter.cost(call.exchange.usage.tokens, call.model)
                    return self._ended(call, refusal(_NOT_RECORDED))
                # A call that is sent is paid for, so its reply is kept even if nobody waits.
                task = asyncio.create_task(self._live(call))
                self.in_flight.add(task)
                task.add_done_callback(self.in_flight.discard)
                return await asyncio.shield(task)
        finally:
            ledger.close(call.exchange, UNANSWERED)

    def turn_away(self, ledger: Ledger, fault: Fault) -> None:
        """Counts a request that could not even be read."""
        ledger.close(ledger.open(self._matcher.key("", {}, None, None)), fault)

    def _recorded(self, call: PendingCall) -> RecordingEntry | None:
        recorded, subject = call.ledger.recorded, call.ledger.begin.subject
        if recorded is None or subject is None:
            return None

        def suits(recording: RecordingEntry) -> bool:
            if recording.recording_id in call.ledger.suspects:
                return False
            is_own = (recording.run_id, recording.unit_id) == (self._setup.run_id, subject.unit_id)
            if not is_own and self._setup.mode is CallMode.LIVE:
                return False
            # An earlier release recorded replies that are not fit to use.
            return not fault_in_reply(call.body, _restored(call, recording), recording.usage)

        return recorded.find(call.exchange.slot, subject.unit_id, suits)

    def _replay(self, call: PendingCall, recording: RecordingEntry) -> Incoming:
        exchange, reply = call.exchange, _restored(call, recording)
        exchange.recording_id, exchange.usage = recording.recording_id, recording.usage
        cost = recording.cost or self._meter.cost(recording.usage.tokens, call.model, reply.model)
        exchange.cost = cost
        self._meter.learn(call.size, recording.usage)
        call.ledger.close(exchange, None, Served.REPLAYED)
        return answer_of(reply)

    async def _live(self, call: PendingCall) -> Incoming:
        tried = await self._forwarder.until_answered(call)
        if tried.fault is None and tried.reply is not None:
            self._record(call, tried.reply)
        probe = call.is_enquiry and tried.answer.status in (404, 405)
        if probe or call.request.method != "POST":  # such as a list of models, which is no call
            call.ledger.exchanges.remove(call.exchange)
        elif tried.fault:
            self._forwarder.halt_if_fatal(call, tried.fault)
        return self._ended(call, tried)

    def _ended(self, call: PendingCall, tried: TryResult) -> Incoming:
        """Closes the call in the ledger, and tells the scanner if a retry would be futile."""
        call.ledger.close(call.exchange, tried.fault)
        answer, fault = tried.answer, tried.fault
        if fault and not (fault.is_transient and call.exchange.tries < MAX_TRIES):
            return replace(answer, headers=answer.headers | {"x-should-retry": "false"})
        return answer

    def _record(self, call: PendingCall, reply: Reply) -> None:
        exchange, recorded, subject = call.exchange, call.ledger.recorded, call.ledger.begin.subject
        if recorded is None or subject is None or self._recordings is None:
            return
        secrets = self._forwarder.secrets
        # A short one may be an ordinary word, without which the reply would mean something else.
        if any(len(it) < SHORTEST_TOKEN and it in reply.said() for it in secrets.distinctive):
            return
        recording = RecordingEntry(
            run_id=self._setup.run_id,
            **subject.model_dump(),
            request=exchange.key.request,
            occurrence=exchange.occurrence,
            usage=exchange.usage,
            cost=exchange.cost,
            streamed=reply.streamed,
            reply=reply.stored(lambda text: secrets.mask_evidence(exchange.key.marked(text))),
        )
        try:
            self._recordings.keep(recording)
            if exchange.served is not None and self._recorded(call):
                # The scanner gave up on it, asked again, and has gone on with the other answer.
                self._recordings.bar([recording.recording_id])
        except RunStoppedError as error:
            self._forwarder.halt(str(error))
            return
        recorded.add([recording])
        exchange.recording_id = recording.recording_id


def _restored(call: PendingCall, recording: RecordingEntry) -> Reply:
    assert call.dialect is not None
    filled = call.exchange.key.filled
    return Reply.restore(call.dialect, recording.streamed, recording.reply, filled)


class ModelServer:
    """The HTTP server that a scanner takes for its model."""

    def __init__(self, workers: WorkerServer, answerer: Answerer, *, keyless: bool) -> None:
        self._workers, self._answerer, self._keyless = workers, answerer, keyless

    def runner(self) -> web.ServerRunner:
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        return web.ServerRunner(server)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        headers = end_to_end(request.headers)
        keys = {name: headers.pop(name) for name in KEY_HEADERS if name in headers}
        caller, path = self._identify(keys, request.rel_url.raw_path_qs)
        if caller is None:
            return _response(refusal(_STRANGER).answer)
        # A scanner may ask something as it starts, which belongs to no scan.
        ledger = caller.ledger or Ledger(Begin(), None)
        body = bytearray()
        async for chunk in request.content.iter_any():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                self._answerer.turn_away(ledger, _TOO_LARGE)
                return _response(refusal(_TOO_LARGE).answer)
        if self._keyless:  # the profile names no key, so the scanner may have found one itself
            own = {k: v for k, v in keys.items() if key_in(v) not in self._workers.callers}
            headers, keys = headers | own, {name: keys[name] for name in keys.keys() - own}
        outgoing = Outgoing(request.method, path, headers, bytes(body), tuple(keys))
        self._workers.note_keys(caller, [*own_keys(outgoing), *map(key_in, keys.values())])
        stream = _HeldStream(request)
        try:
            answer = await self._answerer.serve(outgoing, ledger, stream.keep_alive)
        finally:
            stream.waiting = False
        return await stream.finish(answer) if stream.response is not None else _response(answer)

    def _identify(self, keys: dict[str, str], path: str) -> tuple[Caller | None, str]:
        """The caller whose stand-in key is in a header or the path, and the path without it."""
        callers = self._workers.callers
        first, _, rest = path.removeprefix("/").partition("/")
        if first in callers:
            return callers[first], f"/{rest}"
        offered = map(key_in, keys.values())
        return next((callers[key] for key in offered if key in callers), None), path


class _HeldStream:
    """Holds a streamed reply back until it is whole and journalled.

    Until then the scanner gets comments whenever the model speaks, so that its clock runs as it
    would without us.
    """

    def __init__(self, request: web.BaseRequest) -> None:
        self.response: web.StreamResponse | None = None
        self.waiting = True
        self._request = request
        self._last_sign = time.monotonic()

    async def keep_alive(self) -> None:
        if self.waiting and time.monotonic() - self._last_sign >= _KEEP_ALIVE_SECONDS:
            self._last_sign = time.monotonic()
            with suppress(ConnectionError):
                if self.response is None:
                    self.response = web.StreamResponse(headers={"content-type": STREAM_TYPE})
                    await self.response.prepare(self._request)
                await self.response.write(b": waiting\n\n")

    async def finish(self, answer: Incoming) -> web.StreamResponse:
        assert self.response is not None
        body = answer.body
        if not answer.streamed:  # it is too late for a status
            error = parsed(body) or {"error": {"message": f"HTTP {answer.status}"}}
            body = f"event: error\ndata: {json.dumps(error)}\n\n".encode()
        with suppress(ConnectionError):
            await self.response.write_eof(body)
        return self.response


def _response(answer: Incoming) -> web.Response:
    return web.Response(status=answer.status, body=answer.body, headers=answer.headers)
