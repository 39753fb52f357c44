"""Decides, once for all workers, which key is used, and when a refusal pauses or stops a run."""

import asyncio
import math
import time
from collections.abc import Callable

from pytest_skillbench.gateway.credentials import Credentials, KeyStatus
from pytest_skillbench.model.errors import SetupError

MAX_REFUSALS = 5
_MAX_KEYS_FOR_A_SCAN = 3
_MAX_RECHECK_SECONDS = 15.0
_RETRY_REFRESH_SECONDS = 60.0


class Access:
    def __init__(
        self,
        credentials: Credentials,
        key: str,
        *,
        refresh: float = math.inf,
        pause: float = 0.0,
        notify: Callable[[str], None] = lambda text: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.key = key
        self.generation = 0
        """Counts the keys, so that a refusal of an old one renews nothing."""
        self.stop: str | None = None
        self._credentials = credentials
        self._refresh, self._pause = refresh, pause
        self._notify, self._clock = notify, clock
        self._deciding = asyncio.Lock()
        self._refresh_at = clock() + refresh
        self._renewed_at = -math.inf
        self._renewal_problem: str | None = None
        self._refusals = 0
        self._words = ""
        self._dead_since: float | None = None
        """Only a scan that is served clears this, so that a false recovery buys no more time."""
        self._recheck_at: float | None = None
        """Set while the run is paused."""

    async def wait(self) -> float:
        """How long a scan must wait before it asks again. Zero lets it start, unless stopped."""
        async with self._deciding:
            if self._recheck_at is not None and self._clock() >= self._recheck_at:
                await self._recheck()
            if self._recheck_at is not None:
                return max(self._recheck_at - self._clock(), 0.01)
        await self.keep_fresh()
        return 0.0

    async def keep_fresh(self) -> None:
        """While one caller renews the key, the others go on with the old one."""
        if self._clock() >= self._refresh_at and not (self._deciding.locked() or self.stop):
            async with self._deciding:
                await self._renew()

    async def call_refused(self, generation: int, sent: float) -> bool:
        """Whether there is now another key to try. Calls that were refused together renew once."""
        async with self._deciding:
            untried = generation == self.generation and self._renewed_at < sent
            if untried and self._recheck_at is None:
                await self._renew()
            return generation != self.generation

    def scan_served(self) -> None:
        if self._recheck_at is None:
            if self._dead_since is not None:
                self._notify("The credentials work again. The run goes on.")
            self._refusals, self._dead_since = 0, None

    async def scan_refused(self, generation: int, refusals: int, words: str = "") -> bool:
        """Whether it deserves another attempt. ``refusals`` counts its earlier ones."""
        async with self._deciding:
            self._words = f" ({words})" if words else ""
            return self.stop is None and await self._after_refusal(generation, refusals)

    async def _after_refusal(self, generation: int, refusals: int) -> bool:
        if self._recheck_at is not None:
            return True
        if generation == self.generation and refusals == 0:
            await self._renew()
        if generation != self.generation and refusals < _MAX_KEYS_FOR_A_SCAN:
            return True
        # An endpoint may refuse one skill for its content. The check tells that from a dead key.
        status = await self._check() if self._pause else KeyStatus.UNKNOWN
        unsure = status is not KeyStatus.ACCEPTED
        last_straw = self._refusals + 1 >= MAX_REFUSALS
        suspected = last_straw or self._renewal_problem or self._dead_since is not None
        if self._pause and (status is KeyStatus.REFUSED or (unsure and suspected)):
            self._begin_pause()
            return True
        self._refusals += 1
        if last_straw:
            self.stop = f"{MAX_REFUSALS} scans in a row were refused. {self._remedy()}{self._words}"
        return False

    def _begin_pause(self) -> None:
        if self._dead_since is None:
            self._dead_since = self._clock()
            self._notify(
                f"The credentials are refused. Pausing for up to {_duration(self._pause)}. "
                f"{self._remedy()} The run then goes on by itself; Ctrl-C stops it."
            )
        self._plan_recheck(self._dead_since)

    def _plan_recheck(self, dead_since: float) -> None:
        now = self._clock()
        interval = min(max((now - dead_since) / 4, 0.5), _MAX_RECHECK_SECONDS)
        self._recheck_at = min(now + interval, dead_since + self._pause)

    async def _recheck(self) -> None:
        assert self._dead_since is not None
        await self._renew()
        status = await self._check()
        expired = self._clock() >= self._dead_since + self._pause
        worth_a_try = status is KeyStatus.UNKNOWN and not self._renewal_problem and not expired
        if status is KeyStatus.ACCEPTED or worth_a_try:
            self._recheck_at = None
        elif expired:
            self._recheck_at = None
            self.stop = (
                f"The credentials were still refused after {_duration(self._pause)}. "
                f"{self._remedy()}{self._words}"
            )
        else:
            self._plan_recheck(self._dead_since)

    async def _renew(self) -> None:
        if not self._credentials.renewable:
            self._refresh_at = math.inf
            return
        try:
            key = await self._credentials.obtain()
        except SetupError as error:  # the old key may have time left
            self._renewal_problem = str(error)
            self._refresh_at = self._clock() + min(self._refresh, _RETRY_REFRESH_SECONDS)
            return
        finally:
            self._renewed_at = self._clock()
        self._renewal_problem, self._refresh_at = None, self._clock() + self._refresh
        if key != self.key:
            self.key, self.generation = key, self.generation + 1

    async def _check(self) -> KeyStatus:
        return (await self._credentials.check(self.key))[0]

    def _remedy(self) -> str:
        if not self._credentials.renewable:
            return f"Renew the key in {self._credentials.source}."
        remedy = f"Log in again, so that {self._credentials.source} gives a working key."
        return f"{remedy} ({self._renewal_problem})" if self._renewal_problem else remedy


def _duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} minutes" if seconds >= 120 else f"{seconds:g} s"
