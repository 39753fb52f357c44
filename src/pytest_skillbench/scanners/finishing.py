"""Makes one scan, fit to store, out of its attempts."""

from collections.abc import Sequence
from typing import Any, TypeVar

from pytest_skillbench.model.base import Record
from pytest_skillbench.model.scan import Effort, Failed, Outcome, Scan
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import shortened
from pytest_skillbench.scanners.endpoint import Price
from pytest_skillbench.scanners.parsing.values import THROTTLED, UNAVAILABLE, number, total

_RecordT = TypeVar("_RecordT", bound=Record)
_MAX_FIELD = 2000


def effort_of(attempts: Sequence[Scan], price: Price | None) -> Effort:
    """One attempt of unknown usage makes the sum unknown, unless the model never served it."""
    billed = [each.effort for each in attempts if not _turned_away(each)]
    prompt = total(each.prompt_tokens for each in billed)
    completion = total(each.completion_tokens for each in billed)
    cached = total(each.cached_tokens for each in billed if each.cached_tokens is not None)
    cost = None
    if price is not None and prompt is not None and completion is not None:
        cheap = 0 if price.cached is None else min(cached or 0, prompt)
        cost = (prompt - cheap) * price.prompt + completion * price.completion
        cost = number((cost + cheap * (price.cached or 0)) / 1e6)
    timed = [each.effort.seconds for each in attempts if each.effort.seconds is not None]
    return Effort(
        seconds=sum(timed) if timed else None,
        attempts=len(attempts),
        prompt_tokens=prompt,
        completion_tokens=completion,
        cached_tokens=cached,
        cost=cost,
    )


def _turned_away(attempt: Scan) -> bool:
    result = attempt.result
    return (
        attempt.effort.prompt_tokens is None
        and isinstance(result, Failed)
        and (result.outcome is Outcome.AUTH_FAILED or result.reason in (THROTTLED, UNAVAILABLE))
    )


def cleaned(record: _RecordT, secrets: Secrets, staged: str = "") -> _RecordT:
    """Masks secrets in every field, and only then shortens it. Files become relative."""

    def clean(field: str, value: Any) -> Any:
        if isinstance(value, Record):
            return cleaned(value, secrets, staged)
        if isinstance(value, tuple):
            return tuple(clean(field, each) for each in value)
        if type(value) is not str:
            return value
        value = secrets.mask(value)
        if field == "file" and staged:
            value = value.removeprefix("file://").removeprefix(f"{staged}/")
        return value if field == "report" else shortened(value, _MAX_FIELD)

    fields = vars(record).items()
    changed = {name: new for name, old in fields if old and (new := clean(name, old)) != old}
    return record.model_copy(update=changed) if changed else record
