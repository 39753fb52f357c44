"""What holds calls back: the pace that the model asks for, the budget, and an outage."""

import asyncio
import math
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from pytest_skillbench.gateway.faults import Cause, Fault
from pytest_skillbench.gateway.ledger import PendingCall
from pytest_skillbench.gateway.protocol import MAX_HOLD_SECONDS, Target
from pytest_skillbench.gateway.purse import Purse
from pytest_skillbench.model.calls import Price, Tokens, Usage, bare_name, cost_of, list_rates

_FAILED_ATTEMPTS, _FAILED_UNITS = 5, 3
_BYTES_PER_TOKEN = 4
_USUAL_COMPLETION_TOKENS, _LONG_COMPLETION_TOKENS = 500, 8192


class Pacer:
    """After throttling, everyone holds off, then starts one by one until the model serves again."""

    def __init__(self, first_hold: float) -> None:
        self._first_hold = first_hold
        self._hold = 0.0
        self._held_until = self._next_start = -math.inf

    def held_for(self, now: float) -> float:
        return max(self._held_until - now, 0.0)

    def wait(self, now: float) -> float:
        """The seconds until the caller's turn. Zero means that it has taken its turn."""
        if now < self._next_start:
            return self._next_start - now + random.uniform(0, self._hold / 8)
        self._next_start = now + self._hold / 8
        return 0.0

    def slow_down(self, now: float, asked: float | None = None, sent: float | None = None) -> None:
        """Holds calls back. ``asked`` is the Retry-After; ``sent`` is when the call began."""
        # All that was in flight reports the same wave, which counts once.
        if (now if sent is None else sent) >= self._held_until:
            self._hold = min(max(2 * self._hold, self._first_hold), MAX_HOLD_SECONDS)
            asked = self._hold if asked is None else asked
        if asked is not None:
            self._held_until = max(self._held_until, now + asked)
            self._next_start = max(self._next_start, self._held_until)

    def speed_up(self, now: float) -> None:
        if now >= self._held_until:
            self._hold = self._hold / 2 if self._hold > self._first_hold / 8 else 0.0


class BudgetSpentError(Exception):
    pass


class CostMeter:
    """Prices calls, and keeps them within the budget."""

    def __init__(
        self,
        price: Price | None,
        budget: float | None,
        spent: float,
        target: Target | None = None,
        purse: Purse | None = None,
    ) -> None:
        self._own_rates = price.rates() if price else None
        self._budget, self._spent, self._purse = budget, spent, purse
        self._url = target.base_url if target else None
        self._model = (target.model if target else None) or ""
        self._in_flight: list[PendingCall] = []
        self._landed = asyncio.Event()
        self._calls = self._bytes = self._prompt_tokens = self._completion_tokens = 0
        self._longest = _LONG_COMPLETION_TOKENS
        self._tell_others()

    def cost(self, tokens: Tokens, model: str, answered_by: str | None = None) -> float | None:
        """What the tokens cost: at the profile's price for its model, or else at list price."""
        model = model or self._model
        if self._own_rates and bare_name(self._model or model) == bare_name(model):
            return cost_of(tokens, self._own_rates)
        return cost_of(tokens, list_rates(answered_by, self._url) or list_rates(model, self._url))

    def learn(self, size: int, usage: Usage) -> None:
        """Notes the tokens that a request of this many bytes used, to improve ``guess``."""
        if usage.prompt_tokens is not None and usage.completion_tokens is not None:
            self._calls += 1
            self._bytes += size
            self._prompt_tokens += usage.prompt_tokens
            self._completion_tokens += usage.completion_tokens
            self._longest = max(self._longest, usage.completion_tokens)

    def guess(self, size: int) -> Usage:
        """What a request of this many bytes is likely to use."""
        if not self._bytes:
            prompt, completion = size // _BYTES_PER_TOKEN, _USUAL_COMPLETION_TOKENS
        else:
            prompt = round(size * self._prompt_tokens / self._bytes)
            completion = self._completion_tokens // self._calls
        return Usage(prompt_tokens=prompt, completion_tokens=completion)

    def charge(self, call: PendingCall, tokens: Tokens, answered_by: str | None) -> float | None:
        """Counts a call against the budget, as a typical one if its cost is unknown."""
        self.learn(call.size, Usage.of(tokens))
        cost = self.cost(tokens, call.model, answered_by)
        likely = tokens or self.guess(call.size).tokens
        self._spent += self._estimate(likely, call.model) if cost is None else cost
        return cost

    @asynccontextmanager
    async def allowance(self, call: PendingCall) -> AsyncIterator[None]:
        """Waits while the calls in flight might use up the budget. Raises BudgetSpentError."""
        while self._budget is not None and call.exchange.served is None:
            elsewhere, reserved = self._purse.others() if self._purse else (0, 0)
            left = self._budget - self._spent - elsewhere - 1e-9  # sums of prices are not exact
            if left <= 0:
                raise BudgetSpentError(f"The budget of ${self._budget:g} is spent.")
            # Until a call's cost is known, one goes out at a time. One that hangs holds up none.
            unknown = not self._calls and any(not it.exchange.served for it in self._in_flight)
            if not unknown and reserved + sum(it.reserved for it in self._in_flight) < left:
                call.reserved = self._at_most(call)
                break
            self._landed.clear()
            since = time.monotonic()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._landed.wait(), 1)
            call.exchange.held += time.monotonic() - since
        self._in_flight.append(call)
        self._tell_others()
        try:
            yield
        finally:
            self._in_flight.remove(call)
            self._tell_others()
            self._landed.set()

    def _tell_others(self) -> None:
        if self._purse:
            self._purse.note(self._spent, sum(it.reserved for it in self._in_flight))

    def _at_most(self, call: PendingCall) -> float:
        """What a call would cost with a long reply."""
        prompt = max(self.guess(call.size).prompt_tokens or 0, call.size // _BYTES_PER_TOKEN)
        completion = int(min(call.token_limit, self._longest))
        usage = Usage(prompt_tokens=prompt, completion_tokens=completion)
        return self._estimate(usage.tokens, call.model)

    def _estimate(self, tokens: Tokens, model: str) -> float:
        cost = self.cost(tokens, model)
        return (self.cost(tokens, self._model) or 0) if cost is None else cost


class OutageDetector:
    """Tells when an endpoint fails every call. One that has served is given time to come back."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._has_served = False
        self._since = 0.0
        self._units: list[object] = []

    def served(self) -> None:
        self._has_served, self._units = True, []

    def interrupted(self) -> None:
        """Ends the current row of failures, without taking the endpoint to be working."""
        self._units = []

    def is_hopeless(self, unit: object, fault: Fault, now: float) -> bool:
        """Counts an attempt that got no live answer, and returns whether to stop the run."""
        if not self._units:
            self._since = now
        self._units.append(unit)
        is_transient = self._has_served or fault.cause is Cause.THROTTLED
        return (
            len(self._units) >= _FAILED_ATTEMPTS
            and len(set(self._units)) >= _FAILED_UNITS
            and (not is_transient or now - self._since >= self._patience)
        )
