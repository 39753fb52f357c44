"""A scanner that is ready to run, and how its attempts on a unit become one scan, fit to store."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

from pytest_skillbench.gateway.protocol import CallReport
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.calls import Call, Price, Served, Usage, cost_of
from pytest_skillbench.model.scan import Effort, Failed, Outcome, Scan, ScannerInfo
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import first_few, shortened
from pytest_skillbench.scanners.profile import Profile
from pytest_skillbench.scanners.providers import Endpoint
from pytest_skillbench.scanners.reader import THROTTLED, UNAVAILABLE, number, total
from pytest_skillbench.scanners.sandbox.bubblewrap import Sandbox
from pytest_skillbench.scanners.sources import Sources

_RecordT = TypeVar("_RecordT", bound=Record)
_MAX_FIELD = 2000
_NOT_SHORTENED = ("report", "log", "traceback")  # each has a limit of its own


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
    sandbox: Sandbox | None = None
    members: tuple["Scanner", ...] = ()
    """The scanners from whose scans it derives its own, as a combination does."""

    @property
    def leaves(self) -> list["Scanner"]:
        """The scanners that really scan for it, each once: itself, unless it has members."""
        by_name = {leaf.info.name: leaf for member in self.members for leaf in member.leaves}
        return [*by_name.values()] or [self]

    @property
    def uses_gateway(self) -> bool:
        return any(leaf.profile.uses_gateway(leaf.endpoint) for leaf in self.leaves)

    @property
    def price(self) -> Price | None:
        return self.profile.price_at(self.endpoint)

    def secrets(self) -> Secrets:
        return self.profile.masker(self.endpoint)

    def require_key(self) -> None:
        """Raises SetupError if its key should be in the environment and is not."""
        for leaf in self.leaves:
            if leaf.endpoint is not None and leaf.endpoint.key_variables:
                leaf.endpoint.key_variable()

    def edit_notice(self) -> str | None:
        """Says which files changed since the fingerprint was taken. Cheap enough for each scan."""
        files = [file for leaf in self.leaves if leaf.sources for file in leaf.sources.changed()]
        if not files:
            return None
        return (
            f"The scanner changed while the run was going ({first_few(files)}). If that is its own "
            "output, narrow its watch."
        )

    def parse_report(self, text: str) -> Scan:
        scan = self.profile.report_reader().read(text)
        return storable_scan(scan, [scan], self.price, self.secrets())


def storable_scan(
    scan: Scan, attempts: Sequence[Scan], price: Price | None, secrets: Secrets, staged: str = ""
) -> Scan:
    """The scan with all attempts' effort, and without secrets or the ``staged`` folder's path."""
    calls = tuple(call for each in attempts for call in each.calls)
    effort = _total_effort(attempts, price)
    if any(each.effort.live_calls is not None for each in attempts):
        unmatched = {"unmatched_calls": attempts[0].effort.unmatched_calls or 0}
        counts = _of_calls(calls, attempts[-1].calls, effort.seconds) | unmatched
        effort = effort.model_copy(update=counts)
    scan = _cleaned(scan.model_copy(update={"effort": effort, "calls": ()}), secrets, staged)
    return scan.model_copy(update={"calls": calls}) if calls else scan


def with_call_report(scan: Scan, report: CallReport) -> Scan:
    """One attempt, with its tokens from the wire, and with any failure that the scanner hid."""
    paid = [call for call in report.calls if call.served in (Served.LIVE, Served.FAILED)]
    usage = reduce(Usage.plus, paid, Usage(prompt_tokens=0, completion_tokens=0))
    counts = (usage if report.metered else Usage()).model_dump()
    # It may have its own way to a model, or read a reply that we cannot. But it would count a
    # replayed call as paid for, and know nothing of a try that failed.
    saw_all = all(call.served is Served.LIVE and call.tries == 1 for call in report.calls)
    knows_more = (scan.effort.prompt_tokens or 0) > (usage.prompt_tokens or 0)
    if saw_all and knows_more and not (report.calls and report.metered):
        counts = {}
    counts |= {"live_calls": len(paid), "unmatched_calls": report.unmatched}
    effort = scan.effort.model_copy(update=counts)
    result = report.failure or scan.result
    return scan.model_copy(update={"result": result, "effort": effort, "calls": report.calls})


def _of_calls(
    calls: Sequence[Call], last_attempt: Sequence[Call], seconds: float | None
) -> dict[str, object]:
    """The fields of a scan's effort that count and price its calls."""
    live, replayed, missing = (
        [call for call in calls if call.served is served]
        for served in (Served.LIVE, Served.REPLAYED, Served.MISSING)
    )
    made_here = {call.recording_id for call in live}
    refused = [call for call in calls if call.served is Served.FAILED and call.tries]
    is_own_time = not missing and all(call.recording_id in made_here for call in replayed)
    answered = [it for it in last_attempt if it.served in (Served.LIVE, Served.REPLAYED)]
    answers = sorted((call.recording_id or "")[:8] for call in answered)
    return {
        "seconds": seconds if is_own_time else None,
        "live_calls": len(live) + len(refused),
        "replayed_calls": len(replayed),
        "missing_calls": len(missing),
        "saved": _worth(replayed),
        "missing_cost": _worth(missing),
        "answers": " ".join(answers) if answers and all(answers) else None,
    }


def _worth(calls: Sequence[Call]) -> float | None:
    return _sum([call.cost for call in calls])


def _sum(costs: Sequence[float | None]) -> float | None:
    return None if None in costs else number(math.fsum(filter(None, costs)))


def _cost(attempt: Scan, price: Price | None) -> float | None:
    """What one attempt cost: call by call where the gateway counted them, else by its totals."""
    effort, counted = attempt.effort, [it for it in attempt.calls if it.tries and it.tokens]
    is_priced = counted or any(call.cost is not None for call in attempt.calls)
    if is_priced and effort.prompt_tokens == sum(call.prompt_tokens or 0 for call in counted):
        return _worth(counted)
    tokens = Usage.model_validate(effort, from_attributes=True).tokens
    return cost_of(tokens, price.rates()) if price else None


def _total_effort(attempts: Sequence[Scan], price: Price | None) -> Effort:
    """The sum over all attempts. It is unknown if one that the model served is unknown."""
    served = [each for each in attempts if not _was_never_served(each)]
    billed, costs = [each.effort for each in served], [_cost(each, price) for each in served]
    prompt = total(each.prompt_tokens for each in billed)
    completion = total(each.completion_tokens for each in billed)
    cached = total(each.cached_tokens for each in billed if each.cached_tokens is not None)
    usage = Usage(prompt_tokens=prompt, completion_tokens=completion, cached_tokens=cached)
    timed = [each.effort.seconds for each in attempts if each.effort.seconds is not None]
    return Effort(
        seconds=sum(timed) if timed else None,
        attempts=len(attempts),
        cost=_sum(costs) if costs else None,
        **usage.model_dump(),
    )


def _was_never_served(attempt: Scan) -> bool:
    result = attempt.result
    return (
        attempt.effort.prompt_tokens is None
        and attempt.effort.live_calls is None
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
        is_log = field in _NOT_SHORTENED or (field == "message" and isinstance(record, Failed))
        value = secrets.mask(value) if is_log else secrets.mask_evidence(value)
        if field == "file" and staged:
            value = value.removeprefix("file://").removeprefix(f"{staged}/")
        return value if field in _NOT_SHORTENED else shortened(value, _MAX_FIELD)

    fields = vars(record).items()
    changed = {name: new for name, old in fields if old and (new := clean(name, old)) != old}
    return record.model_copy(update=changed) if changed else record
