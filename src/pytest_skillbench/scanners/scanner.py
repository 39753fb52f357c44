"""A scanner that is ready to run, and how its attempts on a unit become one scan, fit to store."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pytest_skillbench.model.base import Record
from pytest_skillbench.model.scan import Effort, Failed, Outcome, Scan, ScannerInfo
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import first_few, shortened
from pytest_skillbench.scanners.credentials import key_variable
from pytest_skillbench.scanners.endpoint import Endpoint
from pytest_skillbench.scanners.parsing.values import THROTTLED, UNAVAILABLE, number, total
from pytest_skillbench.scanners.profile import Price, Profile
from pytest_skillbench.scanners.sources import Sources

_RecordT = TypeVar("_RecordT", bound=Record)
_MAX_FIELD = 2000


@dataclass(frozen=True)
class Scanner:
    """A profile, with what was found for it on this machine. Picklable, and holds no key."""

    info: ScannerInfo
    profile: Profile
    rootdir: Path
    python: str
    endpoint: Endpoint | None
    sources: Sources | None = field(default=None, compare=False)
    """The files that the fingerprint covers. None for a scanner that only reads reports."""

    def secrets(self) -> Secrets:
        return self.profile.masker(self.endpoint)

    def require_key(self) -> None:
        """Raises SetupError if its key should be in the environment and is not."""
        if self.endpoint is not None and self.endpoint.key_variables:
            key_variable(self.endpoint)

    def edit_notice(self) -> str | None:
        """Says which files changed since the fingerprint was taken. Cheap enough for each scan."""
        if not (files := self.sources.changed() if self.sources else ()):
            return None
        return (
            f"The scanner changed while the run was going ({first_few(files)}). If that is its own "
            "output, narrow its watch."
        )

    def parse_report(self, text: str) -> Scan:
        scan = self.profile.report_reader().read(text)
        return storable_scan(scan, [scan], self.profile.model_calls().price, self.secrets())


def storable_scan(
    scan: Scan, attempts: Sequence[Scan], price: Price | None, secrets: Secrets, staged: str = ""
) -> Scan:
    """With the effort of all the attempts, and without secrets or the ``staged`` folder's path."""
    scan = scan.model_copy(update={"effort": _total_effort(attempts, price)})
    return _cleaned(scan, secrets, staged)


def _total_effort(attempts: Sequence[Scan], price: Price | None) -> Effort:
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


def _cleaned(record: _RecordT, secrets: Secrets, staged: str) -> _RecordT:
    """Masks secrets in every field, and only then shortens it. Files become relative."""

    def clean(field: str, value: Any) -> Any:
        if isinstance(value, Record):
            return _cleaned(value, secrets, staged)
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
