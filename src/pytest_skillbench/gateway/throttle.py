"""What holds calls back: the pace that the model asks for, the budget, and an outage."""

import asyncio
import math
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pytest_skillbench.gateway.faults import Cause, Fault
from pytest_skillbench.gateway.protocol import MAX_HOLD_SECONDS
from pytest_skillbench.model.calls import Price, Usage

_FAILED_ATTEMPTS, _FAILED_UNITS = 5, 3
_BYTES_PER_TOKEN = 4
_USUAL_COMPLETION_TOKENS = 500


class Pace:
    """After throttling, everyone holds off, then starts one by one until the model serves again."""

    def __init__(self, first_hold: float) -> None:
        self._first_hold = first_hold
        self._hold = 0.0
        self._held_until = self._next_start = -math.inf

    def held_for(self, now: float) -> float:
        return max(self._held_until - now, 0.0)

    def wait(self, now: float) -> float:
        """Zero lets the caller start, and takes its turn."""
        if now < self._next_start:
            return self._next_start - now + random.uniform(0, self._hold / 8)
        self._next_start = now + self._hold / 8
        return 0.0

    def slow_down(self, now: float, asked: float | None = None, sent: float | None = None) -> None:
        """``asked`` is the model's own Retry-After, and ``sent`` when the refused work began."""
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


class Meter:
    def __init__(self, price: Price | None, budget: float | None, spent: float = 0.0) -> None:
        self._price, self._budget, self._spent = price, budget, spent
        self._in_flight: dict[object, int] = {}
        self._landed = asyncio.Event()
        self._calls = self._bytes = self._prompt_tokens = self._completion_tokens = 0

    def cost(self, usage: Usage) -> float | None:
        return self._price.of(usage) if self._price else None

    def learn(self, size: int, usage: Usage) -> None:
        """A request of this many bytes used these tokens, live or when it was recorded."""
        if usage.prompt_tokens is not None and usage.completion_tokens is not None:
            self._calls += 1
            self._bytes += size
            self._prompt_tokens += usage.prompt_tokens
            self._completion_tokens += usage.completion_tokens

    def guess(self, size: int) -> Usage:
        """What a request of this many bytes is likely to use."""
        if not self._bytes:
            prompt, completion = size // _BYTES_PER_TOKEN, _USUAL_COMPLETION_TOKENS
        else:
            prompt = round(size * self._prompt_tokens / self._bytes)
            completion = self._completion_tokens // self._calls
        return Usage(prompt_tokens=prompt, completion_tokens=completion)

    def charge(self, size: int, usage: Usage) -> None:
        """A call whose tokens are unknown counts as a typical one."""
        self.learn(size, usage)
        cost = self.cost(usage)
        self._spent += (self.cost(self.guess(size)) or 0) if cost is None else cost

    @asynccontextmanager
    async def allowance(self, size: int) -> AsyncIterator[None]:
        """Waits while the calls in flight might use up the budget. Raises BudgetSpentError."""
        while self._budget is not None:
            left = self._budget - self._spent - 1e-9  # sums of prices are not exact
            if left <= 0:
                raise BudgetSpentError(f"The budget of ${self._budget:g} is spent.")
            if self._expected() < left:
                break
            self._landed.clear()
            await self._landed.wait()
        self._in_flight[ticket := object()] = size
        try:
            yield
        finally:
            del self._in_flight[ticket]
            self._landed.set()

    def _expected(self) -> float:
        if not (count := len(self._in_flight)):
            return 0.0
        return count * (self.cost(self.guess(sum(self._in_flight.values()) // count)) or 0)


class Outage:
    """Tells when an endpoint fails every call. One that has served is given time to come back."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._has_served = False
        self._since = 0.0
        self._units: list[object] = []

    def served(self) -> None:
        self._has_served, self._units = True, []

    def interrupted(self) -> None:
        """The failures are not in a row, though nothing shows that the endpoint works."""
        self._units = []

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
