"""A scanner's calls to its model, as the gateway saw them."""

import math
from enum import StrEnum
from typing import Annotated

from pydantic import Field, FiniteFloat

from pytest_skillbench.model.base import Record, Settings, Text

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class CallMode(StrEnum):
    AUTO = "auto"
    """Replay what is recorded, and make the other calls live."""
    REPLAY = "replay"
    """Make no live call."""
    LIVE = "live"
    """Replay nothing."""


class Served(StrEnum):
    LIVE = "live"
    REPLAYED = "replayed"
    FAILED = "failed"
    MISSING = "missing"
    """It is not recorded, and no live call was allowed."""


class Usage(Record):
    """None is unknown, never zero."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    """A part of the prompt tokens."""

    def plus(self, other: "Usage") -> "Usage":
        """The sum of what is known."""
        counts = {}
        for name in Usage.model_fields:
            known = [n for n in (getattr(self, name), getattr(other, name)) if n is not None]
            counts[name] = sum(known) if known else None
        return Usage(**counts)


class Call(Usage):
    attempt: int = 1
    """The attempt of its scan."""
    request: str
    """The hash that it is matched by."""
    served: Served
    reason: Text | None = None
    """Why it failed, as a short code."""
    recording_id: str | None = None
    """The recording that it made or was answered from."""
    tries: int = 0
    """How often the gateway sent it to the model."""
    seconds: FiniteFloat | None = None
    cost: FiniteFloat | None = None
    """In US dollars. A replayed call saved this much, and a missing one would cost about this."""


class Price(Settings):
    """US dollars for a million tokens."""

    prompt: Dollars
    completion: Dollars
    cached: Dollars | None = None

    def of(self, usage: Usage) -> float | None:
        prompt, completion = usage.prompt_tokens, usage.completion_tokens
        if prompt is None or completion is None:
            return None
        cheap = 0 if self.cached is None else min(usage.cached_tokens or 0, prompt)
        cost = (prompt - cheap) * self.prompt + completion * self.completion
        cost = (cost + cheap * (self.cached or 0)) / 1e6
        return cost if math.isfinite(cost) else None
