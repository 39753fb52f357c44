"""A scanner's request inside the gateway, and the answers that it can be given."""

import json
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from pytest_skillbench.gateway.dialects import Dialect, at
from pytest_skillbench.gateway.faults import Cause, Fault
from pytest_skillbench.gateway.ledger import Exchange, Ledger
from pytest_skillbench.gateway.protocol import Drill
from pytest_skillbench.gateway.replies import STREAM_TYPE, Reply, parsed
from pytest_skillbench.gateway.upstream import Incoming, Outgoing

_USUAL_TIMEOUT_SECONDS = 60.0
_GARBLED = "this is {not what was asked for"
# Any other failure is a 400, which no client tries again.
_STATUSES = {Cause.KEY_REFUSED: 401, Cause.THROTTLED: 429, Cause.UNAVAILABLE: 502}


@dataclass
class Asked:
    """A scanner's request, and the scan that it belongs to."""

    request: Outgoing
    body: Any
    dialect: Dialect | None
    """None for a request that is passed through."""
    ledger: Ledger
    exchange: Exchange
    keep_alive: Callable[[], Awaitable[None]]
    """Tells a scanner that waits for a stream that the model is still speaking."""

    @property
    def size(self) -> int:
        return len(self.request.body)

    @property
    def wants_json(self) -> bool:
        form = at(self.body, "response_format") or at(self.body, "text", "format")
        return str(at(form or at(self.body, "output_config", "format"), "type")).startswith("json")

    @property
    def patient_until(self) -> float:
        """Waiting may take half of the scanner's time, and leaves the rest for the reply."""
        stated = (
            self.request.headers.get(f"x-stainless-{it}") for it in ("read-timeout", "timeout")
        )
        limits = [it for it in map(parsed, filter(None, stated)) if isinstance(it, int | float)]
        limit = min(limits, default=_USUAL_TIMEOUT_SECONDS)
        asked_at = self.exchange.asked_at
        return asked_at + min(limit, self.ledger.ends_at - asked_at) / 2


@dataclass(frozen=True)
class Tried:
    answer: Incoming
    """What the scanner gets, unless there is another try."""
    fault: Fault | None = None
    reply: Reply | None = None


def refusal(fault: Fault) -> Tried:
    """An error of our own, in a shape that OpenAI's and Anthropic's clients both read."""
    error = {"type": fault.cause.value, "code": fault.cause.value, "message": fault.words}
    headers = {"content-type": "application/json"}
    if fault.retry_after is not None:
        headers["retry-after"] = str(math.ceil(fault.retry_after))
    body = json.dumps({"type": "error", "error": error}).encode()
    return Tried(Incoming(_STATUSES.get(fault.cause, 400), body, headers), fault)


def answer_of(reply: Reply) -> Incoming:
    kind = STREAM_TYPE if reply.streamed else "application/json"
    return Incoming(200, reply.encoded(), {"content-type": kind})


def drilled(asked: Asked, drill: Drill) -> Tried:
    if drill is Drill.THROTTLE:
        tried = refusal(Fault(Cause.THROTTLED, "Rate limit reached."))
        headers = tried.answer.headers | {"retry-after-ms": "1"}  # keeps clients' retries short
        return replace(tried, answer=replace(tried.answer, headers=headers))
    if drill is Drill.REFUSE or asked.dialect is None:
        return refusal(Fault(Cause.KEY_REFUSED, "Incorrect API key provided."))
    streamed = bool(asked.body.get("stream"))
    parts = asked.dialect.saying(_GARBLED, str(asked.body.get("model")), streamed)
    reply = Reply(asked.dialect, streamed, parts)
    return Tried(answer_of(reply), Fault(Cause.BAD_REPLY, "The reply was garbled on purpose."))
