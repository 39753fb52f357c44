"""What calls cost, and whether the budget allows another."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pytest_skillbench.model.calls import Price, Usage

_BYTES_PER_TOKEN = 4
_USUAL_COMPLETION_TOKENS = 500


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
