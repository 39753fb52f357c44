"""Sends a live call to the model: in its turn, within the budget, and again if that may help."""

import asyncio
import json
import math
import random
import time
from dataclasses import replace

from pytest_skillbench.gateway.access import Access
from pytest_skillbench.gateway.asking import Asked, Tried, refusal
from pytest_skillbench.gateway.dialects import CHAT, Dialect, at
from pytest_skillbench.gateway.faults import Cause, Fault, fault_of
from pytest_skillbench.gateway.ledger import UNANSWERED
from pytest_skillbench.gateway.meter import BudgetSpentError, Meter
from pytest_skillbench.gateway.protocol import GatewaySetup
from pytest_skillbench.gateway.replies import Reply, parsed
from pytest_skillbench.gateway.throttle import Pace
from pytest_skillbench.gateway.upstream import Incoming, NoReplyError, Outgoing, Upstream
from pytest_skillbench.model.calls import Usage
from pytest_skillbench.model.secrets import Secrets

MAX_TRIES = 5


class Forwarder:
    def __init__(
        self,
        setup: GatewaySetup,
        upstream: Upstream | None,
        access: Access,
        meter: Meter,
        secrets: Secrets,
    ) -> None:
        self.access, self.meter = access, meter
        # One call is a much smaller thing to try again than a whole scan.
        self.pace = Pace(setup.backoff_seconds / (1 if setup.direct else 5))
        self.host = upstream.host if upstream else "The model"
        self._backoff, self._upstream, self._secrets = setup.backoff_seconds, upstream, secrets
        self._halted: Fault | None = None
        self._may_ask_for_usage = True

    @property
    def stop(self) -> str | None:
        """Why the whole run must stop."""
        return self._halted.words if self._halted else self.access.stop

    def halt(self, reason: str, cause: Cause = Cause.STOPPED) -> None:
        """No further call goes out. The first reason stands."""
        self._halted = self._halted or Fault(cause, reason)

    async def until_answered(self, asked: Asked) -> Tried:
        exchange, tried, renewals = asked.exchange, None, 0
        while await self._take_turn(asked):
            await self.access.keep_fresh()
            generation, sent = self.access.generation, time.monotonic()
            tried = await self._try(asked)
            if (fault := tried.fault) is None:
                self.pace.speed_up(time.monotonic())
                return tried
            if fault.cause is Cause.KEY_REFUSED and renewals < 2:
                # A second new key is tried only if another call has got one meanwhile.
                renewed = await self.access.call_refused(
                    generation, -math.inf if renewals else sent
                )
                renewals += 1
                if renewed:
                    continue
            if not fault.may_pass:
                return tried
            if fault.cause is Cause.THROTTLED or fault.retry_after is not None:
                self.pace.slow_down(time.monotonic(), fault.retry_after, sent)
            longest = self._backoff / 10 * 2 ** (exchange.tries - 1)
            wait = fault.retry_after or random.uniform(longest / 2, longest)
            if exchange.tries >= MAX_TRIES or not await self._sleep(asked, wait):
                return tried
        held = self.pace.held_for(time.monotonic())
        return tried or refusal(Fault(Cause.THROTTLED, "The model asked all calls to wait.", held))

    async def _take_turn(self, asked: Asked) -> bool:
        while wait := self.pace.wait(time.monotonic()):
            if not await self._sleep(asked, wait):
                return False
        return True

    async def _sleep(self, asked: Asked, seconds: float) -> bool:
        """False if the scanner would not wait so long, or has gone meanwhile."""
        if time.monotonic() + seconds > asked.patient_until:
            return False
        asked.exchange.held += seconds
        await asyncio.sleep(seconds)
        return asked.exchange.served is None

    async def _try(self, asked: Asked) -> Tried:
        try:
            async with self.meter.allowance(asked.size):
                if self.stop is not None:
                    return refusal(self._halted or Fault(Cause.STOPPED, self.stop))
                if asked.exchange.served is not None:
                    return refusal(UNANSWERED)
                return await self._send_asking_for_usage(asked)
        except BudgetSpentError as error:
            self.halt(str(error), Cause.BUDGET)
            return refusal(Fault(Cause.BUDGET, str(error)))

    async def _send_asking_for_usage(self, asked: Asked) -> Tried:
        """OpenAI's streams tell their tokens only on request, which some other servers refuse."""
        silent = at(asked.body, "stream") and not at(asked.body, "stream_options", "include_usage")
        if asked.dialect is CHAT and silent and self._may_ask_for_usage:
            options = asked.body.get("stream_options")
            options = (options if isinstance(options, dict) else {}) | {"include_usage": True}
            body = json.dumps(asked.body | {"stream_options": options}).encode()
            tried = await self._send(asked, replace(asked.request, body=body))
            if tried.reply is not None and tried.fault is None:
                reply = tried.reply.without_usage()
                return Tried(replace(tried.answer, body=reply.encoded()), reply=reply)
            if tried.fault is None or tried.fault.cause is not Cause.BAD_REQUEST:
                return tried
            tried = await self._send(asked, asked.request)
            self._may_ask_for_usage = tried.fault is not None
            return tried
        return await self._send(asked, asked.request)

    async def _send(self, asked: Asked, request: Outgoing) -> Tried:
        assert self._upstream is not None
        exchange = asked.exchange
        exchange.tries += 1
        exchange.unmetered += 1  # for as long as it is in flight
        try:
            answer = await self._upstream.send(request, self.access.key, asked.keep_alive)
        except NoReplyError as error:
            tried, billed = refusal(Fault(Cause.UNAVAILABLE, str(error))), error.begun
        else:
            tried, billed = self._judged(asked.dialect, answer), answer.status == 200
        usage = tried.reply.usage if tried.reply else Usage()
        if asked.dialect is None and billed:  # only some routes use tokens at all
            usage = CHAT.usage([{"usage": at(parsed(tried.answer.body), "usage")}])
            billed = usage.prompt_tokens is not None
        if billed:
            self.meter.charge(asked.size, usage)
        if billed and None not in (usage.prompt_tokens, usage.completion_tokens):
            exchange.usage = exchange.usage.plus(usage)
            exchange.cost = self.meter.cost(exchange.usage)
            billed = False
        exchange.unmetered -= not billed
        return tried

    def _judged(self, dialect: Dialect | None, answer: Incoming) -> Tried:
        def fault_in(body: str) -> Fault:
            return fault_of(answer.status, answer.headers, self._secrets.mask(body))

        if 300 <= answer.status < 400:  # the scanner's client would follow it to any host
            words = f"HTTP {answer.status}: a redirect, which is not followed. Check base_url."
            return refusal(Fault(Cause.BAD_REQUEST, words))
        if answer.status >= 400:
            return Tried(answer, fault_in(answer.body.decode(errors="replace")))
        if dialect is None:
            return Tried(answer)
        reply = Reply.read(dialect, answer.streamed, answer.body)
        endings, fault = dialect.endings(reply.parts), None
        if reply.error is not None:
            fault = fault_in(json.dumps(reply.error))
        elif not reply.is_whole and reply.streamed:
            cut_off = refusal(Fault(Cause.UNAVAILABLE, "The model's stream was cut off."))
            return replace(cut_off, reply=reply)
        elif not reply.is_whole:
            fault = Fault(Cause.BAD_REPLY, "The reply is not what this API gives.")
        elif "content_filter" in endings:
            fault = Fault(Cause.CONTENT_FILTER, "The provider's filter withheld the reply.")
        elif "refusal" in endings:
            fault = Fault(Cause.BAD_REPLY, "The model refused to answer.")
        return Tried(answer, fault, reply)
