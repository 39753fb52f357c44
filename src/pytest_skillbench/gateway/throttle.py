"""One pace for all workers, so that they slow down together when the model asks for it."""

import math
import random

MAX_HOLD_SECONDS = 120.0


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
