"""Sends one call to the model, judges the reply, and tries again if that may help."""

import asyncio
import json
import math
import random
import re
import time
from dataclasses import dataclass, replace

from pytest_skillbench.gateway.credentials import KeyManager
from pytest_skillbench.gateway.dialects import (
    CHAT,
    MESSAGES,
    Json,
    Reply,
    at,
    parsed,
)
from pytest_skillbench.gateway.faults import Cause, Fault, cut_prompt, fault_in_reply, fault_of
from pytest_skillbench.gateway.ledger import UNANSWERED, PendingCall
from pytest_skillbench.gateway.protocol import GatewaySetup
from pytest_skillbench.gateway.throttle import BudgetSpentError, CostMeter, Pacer
from pytest_skillbench.gateway.upstream import (
    KEY_HEADERS,
    Incoming,
    NoReplyError,
    Outgoing,
    Upstream,
)
from pytest_skillbench.model.calls import Tokens, Usage, bare_name
from pytest_skillbench.model.secrets import MIN_SECRET_LENGTH, Secrets

# Any other failure is a 400, which no client tries again.
_STATUSES = {Cause.KEY_REFUSED: 401, Cause.THROTTLED: 429, Cause.UNAVAILABLE: 502}
MAX_TRIES = 5
# The same for every run, so that a provider can block the benchmark and spare the organisation.
_SAFETY_IDENTIFIER = "pytest-skillbench"
_OPENAI_MODEL = re.compile(r"gpt-(?!oss)|o\d|codex")
_MAX_STRIKES = 3
_FATAL = {
    Cause.NO_CREDIT: "will not serve this account. Add credit or raise its quota.",
    Cause.UNKNOWN_MODEL: "does not know the model. Check model and base_url.",
}


@dataclass(frozen=True)
class TryResult:
    """How one try at a call ended."""

    answer: Incoming
    """What the scanner gets, unless there is another try."""
    fault: Fault | None = None
    reply: Reply | None = None


def refusal(fault: Fault) -> TryResult:
    """An error of our own, in a shape that OpenAI's and Anthropic's clients both read."""
    error = {"type": fault.cause.value, "code": fault.cause.value, "message": fault.words}
    headers = {"content-type": "application/json"}
    if fault.retry_after is not None:
        headers["retry-after"] = str(math.ceil(fault.retry_after))
    body = json.dumps({"type": "error", "error": error}).encode()
    return TryResult(Incoming(_STATUSES.get(fault.cause, 400), body, headers), fault)


def key_in(header: str) -> str:
    return header.rpartition(" ")[2]


def own_keys(request: Outgoing) -> list[str]:
    """The keys in a request that the scanner found by itself, as in a .env file."""
    keys = [key_in(request.headers[name]) for name in KEY_HEADERS & request.headers.keys()]
    keys += re.findall(r"(?i)[?&][\w-]*(?:key|token)=([^&]+)", request.path)
    return [key for key in keys if len(key) >= MIN_SECRET_LENGTH]


def _extras(call: PendingCall) -> Json:
    """The fields that the gateway adds to a request, unless the scanner has set them."""
    extras: Json = {}
    body, model = call.body, bare_name(call.model)
    if call.dialect is MESSAGES:
        if model.startswith("claude") and "metadata" not in body:
            extras["metadata"] = {"user_id": _SAFETY_IDENTIFIER}
    elif call.dialect and _OPENAI_MODEL.match(model) and not body.get("safety_identifier"):
        extras["safety_identifier"] = _SAFETY_IDENTIFIER
    # OpenAI's streams tell their tokens only on request.
    options = at(body, "stream_options")
    if call.dialect is CHAT and body.get("stream") and not at(options, "include_usage"):
        options = options if isinstance(options, dict) else {}
        extras["stream_options"] = options | {"include_usage": True}
    return extras


def _tokens_of_another_api(body: bytes) -> Tokens:
    """The token counts in a reply of no known dialect. Ollama has them on the last line."""
    reply = parsed(body) or parsed(body.rstrip().rpartition(b"\n")[2])
    usage = at(reply, "usage") or {
        "prompt_tokens": at(reply, "prompt_eval_count"),
        "completion_tokens": at(reply, "eval_count"),
    }
    return CHAT.tokens([{"usage": usage}])


class Forwarder:
    """Sends calls to the model, within the pace and the budget, and stops the run if it must."""

    def __init__(
        self,
        setup: GatewaySetup,
        upstream: Upstream | None,
        keys: KeyManager,
        meter: CostMeter,
        secrets: Secrets,
    ) -> None:
        self.keys, self.meter, self.secrets = keys, meter, secrets
        # One call is a much smaller thing to try again than a whole scan.
        self.pace = Pacer(setup.backoff_seconds / (1 if setup.direct else 5))
        self.host = upstream.host if upstream else "The model"
        self._backoff, self._upstream = setup.backoff_seconds, upstream
        self._halted: Fault | None = None
        self._refused_extras: set[str] = set()
        self._struck: set[object] = set()

    @property
    def stop(self) -> str | None:
        """Why the whole run must stop."""
        return self._halted.words if self._halted else self.keys.stop

    @property
    def stop_code(self) -> str:
        return self._halted.cause.value if self._halted else "credentials"

    def halt(self, reason: str, cause: Cause = Cause.STOPPED) -> None:
        """Stops all further calls. The first reason stands."""
        self._halted = self._halted or Fault(cause, reason)

    def halt_if_fatal(self, call: PendingCall, fault: Fault) -> None:
        if fault.cause in _FATAL:
            self.halt(f"{self.host} {_FATAL[fault.cause]} ({fault.words})")
        elif fault.is_strike:
            self._struck.add(call.ledger.begin.subject or call.ledger)
            if len(self._struck) >= _MAX_STRIKES:
                self.halt(
                    f"{self.host} refused {_MAX_STRIKES} scans under its usage policy, and more "
                    "could cost your organisation its access. Ask the provider to approve "
                    f"security testing, or choose another model. ({fault.words})"
                )

    async def until_answered(self, call: PendingCall) -> TryResult:
        """Tries a call until it is answered, fails for good, or runs out of time."""
        exchange, tried, renewals = call.exchange, None, 0
        while await self._take_turn(call):
            await self.keys.keep_fresh()
            generation, sent = self.keys.generation, time.monotonic()
            tried = await self._try(call)
            if (fault := tried.fault) is None:
                self.pace.speed_up(time.monotonic())
                return tried
            if fault.cause is Cause.KEY_REFUSED and renewals < 2:
                # A second new key is tried only if another call has got one meanwhile.
                renewed = await self.keys.call_refused(generation, -math.inf if renewals else sent)
                renewals += 1
                if renewed:
                    continue
            if not fault.is_transient:
                return tried
            if fault.cause is Cause.THROTTLED or fault.retry_after is not None:
                self.pace.slow_down(time.monotonic(), fault.retry_after, sent)
            longest = self._backoff / 10 * 2 ** (exchange.tries - 1)
            wait = fault.retry_after or random.uniform(longest / 2, longest)
            if exchange.tries >= MAX_TRIES or not await self._sleep(call, wait):
                return tried
        held = self.pace.held_for(time.monotonic())
        return tried or refusal(Fault(Cause.THROTTLED, "The model asked all calls to wait.", held))

    async def _take_turn(self, call: PendingCall) -> bool:
        while wait := self.pace.wait(time.monotonic()):
            if not await self._sleep(call, wait):
                return False
        return True

    async def _sleep(self, call: PendingCall, seconds: float) -> bool:
        """Waits, and returns whether the scanner is still waiting for the call."""
        if time.monotonic() + seconds > call.wait_deadline:
            return False
        call.exchange.held += seconds
        await asyncio.sleep(seconds)
        return call.exchange.served is None

    async def _try(self, call: PendingCall) -> TryResult:
        try:
            async with self.meter.allowance(call):
                if self.stop is not None:
                    return refusal(self._halted or Fault(Cause.STOPPED, self.stop))
                if call.exchange.served is not None:
                    return refusal(UNANSWERED)
                return await self._send_with_extras(call)
        except BudgetSpentError as error:
            self.halt(str(error), Cause.BUDGET)
            return refusal(Fault(Cause.BUDGET, str(error)))

    async def _send_with_extras(self, call: PendingCall) -> TryResult:
        """Sends a call with the extra fields, and again without any that are refused."""
        extras = {k: v for k, v in _extras(call).items() if k not in self._refused_extras}
        if not extras:
            return await self._send(call, call.request)
        body = json.dumps(call.body | extras).encode()
        tried = await self._send(call, replace(call.request, body=body))
        if tried.fault and tried.fault.cause is Cause.BAD_REQUEST:
            named = {key for key in extras if key.encode() in tried.answer.body}
            self._refused_extras |= named
            if named:
                return await self._send_with_extras(call)
            if (tried := await self._send(call, call.request)).reply is not None:
                self._refused_extras |= extras.keys()
        elif "stream_options" in extras and tried.reply and tried.answer.streamed:
            reply = tried.reply.without_usage()
            return TryResult(replace(tried.answer, body=reply.encoded()), tried.fault, reply)
        return tried

    async def _send(self, call: PendingCall, request: Outgoing) -> TryResult:
        assert self._upstream is not None
        exchange = call.exchange
        exchange.tries += 1
        exchange.unmetered += 1  # for as long as it is in flight
        try:
            answer = await self._upstream.send(request, self.keys.key, call.keep_alive)
        except NoReplyError as error:
            tried, billed = refusal(Fault(Cause.UNAVAILABLE, str(error))), error.begun
        else:
            tried, billed = self._judged(call, answer), answer.status == 200
        tokens = tried.reply.tokens if tried.reply else {}
        if call.dialect is None and billed:
            billed = not call.is_enquiry
            tokens = _tokens_of_another_api(tried.answer.body) if billed else {}
            tried = replace(tried, fault=tried.fault or cut_prompt(call.body, Usage.of(tokens)))
        elif tried.reply and tried.fault is None:
            tried = replace(tried, fault=fault_in_reply(call.body, tried.reply, tried.reply.usage))
        if billed:
            cost = self.meter.charge(call, tokens, tried.reply.model if tried.reply else None)
            if tokens:
                exchange.usage, billed = exchange.usage.plus(Usage.of(tokens)), False
                exchange.cost = None if cost is None else cost + (exchange.cost or 0)
        exchange.unmetered -= not billed
        return tried

    def _judged(self, call: PendingCall, answer: Incoming) -> TryResult:
        """Reads the model's answer, and finds any fault in its status or its form."""

        def fault_in(body: str) -> Fault:
            return fault_of(answer.status, answer.headers, self.secrets.mask(body))

        if 300 <= answer.status < 400:  # the scanner's client would follow it to any host
            words = f"HTTP {answer.status}: a redirect, which is not followed. Check base_url."
            return refusal(Fault(Cause.BAD_REQUEST, words))
        if answer.status >= 400:
            for key in own_keys(call.request):
                answer = answer.without(key)
            return TryResult(answer, fault_in(answer.body.decode(errors="replace")))
        if (dialect := call.dialect) is None:
            return TryResult(answer)
        reply = Reply.read(dialect, answer.streamed, answer.body)
        endings, fault = dialect.endings(reply.parts), None
        if reply.error is not None:
            fault = fault_in(json.dumps(reply.error))
        elif "content_filter" in endings:  # such a reply may have no message at all
            fault = Fault(Cause.CONTENT_FILTER, "The provider's filter withheld the reply.")
        elif "error" in endings or (not reply.is_whole and reply.streamed):
            cut_off = refusal(Fault(Cause.UNAVAILABLE, "The model's reply was cut off."))
            return replace(cut_off, reply=reply)
        elif not reply.is_whole:
            fault = Fault(Cause.BAD_REPLY, "The reply is not what this API gives.")
        return TryResult(answer, fault, reply)
