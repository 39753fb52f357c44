"""A scanner's calls to its model, as the gateway saw them, and what they cost.

genai-prices has the list prices and does the sums, offline. It is imported only when it is needed.
"""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, FiniteFloat

from pytest_skillbench.model.base import Record, Settings, Text

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Tokens = Mapping[str, int]
"""Counts under the names of genai-prices, such as ``cache_write_tokens``. Empty if unknown."""
_TOKEN_NAMES = {
    "prompt_tokens": "input_tokens",
    "completion_tokens": "output_tokens",
    "cached_tokens": "cache_read_tokens",
}
# Nobody can run these on a machine of their own, so any server that offers one passes its bill on.
_HOSTED_ONLY = re.compile(r"gpt-\d|o\d|claude-|gemini-|grok-")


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
    """Counts of tokens. None is unknown, never zero."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    """A part of the prompt tokens."""

    @classmethod
    def of(cls, tokens: Tokens) -> Self:
        return cls(**{ours: tokens.get(theirs) for ours, theirs in _TOKEN_NAMES.items()})

    @property
    def tokens(self) -> Tokens:
        if self.prompt_tokens is None or self.completion_tokens is None:
            return {}
        return {theirs: getattr(self, ours) or 0 for ours, theirs in _TOKEN_NAMES.items()}

    def plus(self, other: "Usage") -> "Usage":
        """The sum of what is known."""
        counts = {}
        for name in Usage.model_fields:
            known = [n for n in (getattr(self, name), getattr(other, name)) if n is not None]
            counts[name] = sum(known) if known else None
        return Usage(**counts)


class Call(Usage):
    """One request from a scanner to its model."""

    attempt: int = 1
    """Which attempt of its scan made it."""
    request: str
    """The hash that it is matched by."""
    model: Text | None = None
    """The model that the request names. None if it names none, or if that was not stored."""
    served: Served
    reason: Text | None = None
    """Why it failed, as a short code."""
    recording_id: str | None = None
    """The recording that it made or was answered from."""
    tries: int = 0
    """How often the gateway sent it to the model."""
    seconds: FiniteFloat | None = None
    cost: FiniteFloat | None = None
    """Its cost in dollars. A replayed call saved this, and a missing one would cost about it."""


class Price(Settings):
    """US dollars for a million tokens."""

    prompt: Dollars
    completion: Dollars
    cached: Dollars | None = None

    @classmethod
    def listed(cls, model: str | None, base_url: str | None) -> Self | None:
        """The list price, without the dearer rates for long prompts that sums cannot show."""
        if (rates := list_rates(model, base_url)) is None:
            return None
        prompt, completion, cached = (
            getattr(it, "base", it)
            for it in (rates.input_mtok, rates.output_mtok, rates.cache_read_mtok)
        )
        return cls.model_validate(
            {"prompt": prompt or 0, "completion": completion or 0, "cached": cached}
        )

    def rates(self) -> "ModelPrice":
        """This price for genai-prices, with cache writes at the usual multiples of a prompt's."""
        from genai_prices.types import ModelPrice

        prompt = Decimal(str(self.prompt))
        return ModelPrice(
            input_mtok=prompt,
            output_mtok=Decimal(str(self.completion)),
            cache_read_mtok=prompt if self.cached is None else Decimal(str(self.cached)),
            cache_write_mtok=prompt * Decimal("1.25"),
            cache_write_1h_mtok=prompt * 2,
        )


def list_rates(model: str | None, base_url: str | None) -> "ModelPrice | None":
    """What that host asks for the model today, or else its maker, if only the maker can run it."""
    if not model:
        return None
    from genai_prices.data_snapshot import get_snapshot

    name = bare_name(model)
    places = [(model, base_url or "")] + [(name, None)] * bool(_HOSTED_ONLY.match(name))
    for known_as, url in places:
        with suppress(LookupError):
            _, found = get_snapshot().find_provider_model(known_as, None, None, url)
            return found.get_prices(datetime.now(UTC))
    return None


def bare_name(model: str) -> str:
    """A model's name without a prefix, as in openai/gpt-5 or us.anthropic.claude."""
    return re.sub(r"^(.*/)?([a-z]+\.)*", "", model.lower())


def cost_of(tokens: Tokens, rates: "ModelPrice | None") -> float | None:
    if rates is None or not tokens:
        return None
    try:
        price = rates.calc_price(tokens)
    except ValueError:  # the parts that the server reports are more than the whole
        price = rates.calc_price({it: tokens[it] for it in ("input_tokens", "output_tokens")})
    return cost if math.isfinite(cost := float(price["total_price"])) else None
