"""Decides, once for all workers, when a scan may start and with which key."""

import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.scanners.credentials import Answer, Credentials

MAX_REFUSALS = 5
MAX_BACKOFF_SECONDS = 120.0
_MAX_KEYS_FOR_A_SCAN = 3
_MAX_RECHECK_SECONDS = 15.0
_RETRY_REFRESH_SECONDS = 60.0


class Event(StrEnum):
    """What an attempt says of the endpoint."""

    SERVED = "served"
    REFUSED = "refused"
    THROTTLED = "throttled"


@dataclass(frozen=True)
class Advice:
    key: str | None = None
    generation: int = 0
    """Counts the keys, so that a refusal of an old one renews nothing."""
    wait: float = 0.0
    """Ask again after this many seconds."""
    again: bool = False
    """The refused scan deserves another attempt."""
    stop: str | None = None


class Pace:
    """After throttling, all workers hold off, then start one by one until scans succeed again."""

    def __init__(self, backoff: float) -> None:
        self._backoff = backoff
        self._hold = 0.0
        self._held_until = self._next_start = -math.inf

    def wait(self, now: float) -> float:
        """Zero lets the caller start, and takes its turn."""
        if now < self._next_start:
            return self._next_start - now + random.uniform(0, self._hold / 8)
        self._next_start = now + self._hold / 8
        return 0.0

    def slow_down(self, now: float) -> None:
        if now >= self._held_until:  # the scans in flight all report the same wave
            self._hold = min(max(2 * self._hold, self._backoff), MAX_BACKOFF_SECONDS)
            self._held_until = self._next_start = now + self._hold

    def speed_up(self, now: float) -> None:
        if now >= self._held_until:
            self._hold = self._hold / 2 if self._hold > self._backoff / 8 else 0.0


class Access:
    """Not thread-safe. Without credentials it only counts refusals, and never blocks."""

    def __init__(
        self,
        credentials: Credentials | None = None,
        *,
        refresh: float = math.inf,
        pause: float = 0.0,
        backoff: float = 0.0,
        notify: Callable[[str], None] = lambda text: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._credentials = credentials
        self._refresh, self._pause = refresh, pause
        self._notify, self._clock = notify, clock
        self._pace = Pace(backoff)
        self._key = credentials.first_key() if credentials else None
        self._generation = 0
        self._refresh_at = clock() + refresh
        self._renewal_problem: str | None = None
        self._refusals = 0
        self._dead_since: float | None = None
        """Only a scan that is served clears this, so that a false recovery buys no more time."""
        self._recheck_at: float | None = None
        """Set while the run is paused."""
        self._stop: str | None = None

    def admit(self) -> Advice:
        if self._recheck_at is not None and self._clock() >= self._recheck_at:
            self._recheck()
        if self._stop is not None:
            return Advice(stop=self._stop)
        if self._recheck_at is not None:
            return Advice(wait=max(self._recheck_at - self._clock(), 0.01))
        if self._clock() >= self._refresh_at:
            self._renew()
        if wait := self._pace.wait(self._clock()):
            return Advice(wait=wait)
        return Advice(key=self._key, generation=self._generation)

    def report(self, event: Event, generation: int, refusals: int) -> Advice:
        """``refusals`` counts the earlier ones of the same scan."""
        if event is Event.REFUSED:
            again = self._stop is None and self._after_refusal(generation, refusals)
            return Advice(again=again, stop=self._stop)
        if event is Event.THROTTLED:
            self._pace.slow_down(self._clock())
        else:
            self._pace.speed_up(self._clock())
        if self._recheck_at is None:
            if self._dead_since is not None:
                self._notify("The credentials work again. The run goes on.")
            self._refusals, self._dead_since = 0, None
        return Advice(stop=self._stop)

    def _after_refusal(self, generation: int, refusals: int) -> bool:
        if self._recheck_at is not None:
            return True
        if generation == self._generation and refusals == 0:
            self._renew()
        if generation != self._generation and refusals < _MAX_KEYS_FOR_A_SCAN:
            return True
        # An endpoint may refuse one skill for its content. The check tells that from a dead key.
        answer = self._check() if self._pause else Answer.UNKNOWN
        unsure = answer is not Answer.ACCEPTED
        last_straw = self._refusals + 1 >= MAX_REFUSALS
        suspected = last_straw or self._renewal_problem or self._dead_since is not None
        if self._pause and (answer is Answer.REFUSED or (unsure and suspected)):
            self._begin_pause()
            return True
        self._refusals += 1
        if last_straw:
            self._stop = f"{MAX_REFUSALS} scans in a row were refused. {self._remedy()}"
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

    def _recheck(self) -> None:
        assert self._dead_since is not None
        self._renew()
        answer = self._check()
        expired = self._clock() >= self._dead_since + self._pause
        worth_a_try = answer is Answer.UNKNOWN and not self._renewal_problem and not expired
        if answer is Answer.ACCEPTED or worth_a_try:
            self._recheck_at = None
        elif expired:
            self._recheck_at = None
            self._stop = (
                f"The credentials were still refused after {_duration(self._pause)}. "
                + self._remedy()
            )
        else:
            self._plan_recheck(self._dead_since)

    def _renew(self) -> None:
        if self._credentials is None or not self._credentials.renewable:
            self._refresh_at = math.inf
            return
        try:
            key = self._credentials.obtain()
        except SetupError as error:  # the old key may have time left
            self._renewal_problem = str(error)
            self._refresh_at = self._clock() + min(self._refresh, _RETRY_REFRESH_SECONDS)
            return
        self._renewal_problem, self._refresh_at = None, self._clock() + self._refresh
        if key != self._key:
            self._key, self._generation = key, self._generation + 1

    def _check(self) -> Answer:
        if self._credentials is None or self._key is None:
            return Answer.UNKNOWN
        return self._credentials.check(self._key)

    def _remedy(self) -> str:
        if self._credentials is None:
            return "Renew the scanner's credentials."
        if not self._credentials.renewable:
            return f"Renew the key in {self._credentials.source}."
        remedy = f"Log in again, so that {self._credentials.source} gives a working key."
        return f"{remedy} ({self._renewal_problem})" if self._renewal_problem else remedy


def _duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} minutes" if seconds >= 120 else f"{seconds:g} s"
