"""The HTTP server that a scanner takes for its model."""

import json
import time
from contextlib import suppress

from aiohttp import web

from pytest_skillbench.gateway.asking import refusal
from pytest_skillbench.gateway.control import Caller, Control
from pytest_skillbench.gateway.faults import Cause, Fault
from pytest_skillbench.gateway.ledger import Ledger
from pytest_skillbench.gateway.protocol import Begin
from pytest_skillbench.gateway.relay import Relay
from pytest_skillbench.gateway.replies import STREAM_TYPE, parsed
from pytest_skillbench.gateway.upstream import (
    KEY_HEADERS,
    MAX_BODY_BYTES,
    Incoming,
    Outgoing,
    end_to_end,
)

_KEEP_ALIVE_SECONDS = 1.0
_STRANGER = Fault(Cause.KEY_REFUSED, "This gateway serves only the scanners of its own run.")
_TOO_LARGE = Fault(Cause.CONTEXT_LIMIT, f"A request is over {MAX_BODY_BYTES >> 20} MB.")


class Front:
    def __init__(self, control: Control, relay: Relay, *, keyless: bool) -> None:
        self._control, self._relay, self._keyless = control, relay, keyless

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
                self._relay.turn_away(ledger, _TOO_LARGE)
                return _response(refusal(_TOO_LARGE).answer)
        if self._keyless:  # the profile names no key, so the scanner may have found one itself
            own = {k: v for k, v in keys.items() if _token(v) not in self._control.callers}
            headers, keys = headers | own, {name: keys[name] for name in keys.keys() - own}
        outgoing = Outgoing(request.method, path, headers, bytes(body), tuple(keys))
        stream = _HeldStream(request)
        try:
            answer = await self._relay.serve(outgoing, ledger, stream.keep_alive)
        finally:
            stream.waiting = False
        return await stream.finish(answer) if stream.response is not None else _response(answer)

    def _identify(self, keys: dict[str, str], path: str) -> tuple[Caller | None, str]:
        """By its stand-in key, which is in a header or else at the start of the path."""
        callers = self._control.callers
        first, _, rest = path.removeprefix("/").partition("/")
        if first in callers:
            return callers[first], f"/{rest}"
        offered = map(_token, keys.values())
        return next((callers[key] for key in offered if key in callers), None), path


class _HeldStream:
    """A stream is passed on only when it is whole and journalled.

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


def _token(header: str) -> str:
    return header.rpartition(" ")[2]


def _response(answer: Incoming) -> web.Response:
    return web.Response(status=answer.status, body=answer.body, headers=answer.headers)
