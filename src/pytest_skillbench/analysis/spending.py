"""The time, tokens and money that a run spent. Reused scans add nothing; unknown is not zero."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pytest_skillbench.model.run import PerScan, Row, Run
from pytest_skillbench.model.scan import Effort, Outcome


@dataclass(frozen=True, slots=True)
class Total:
    total: float | None
    """None unless every scan reported its part."""
    at_least: float
    """The sum over those that did."""
    unknown_scans: int


@dataclass(frozen=True, slots=True)
class Timing:
    """Seconds for each scored scan. A failure's time says little about the scanner's speed."""

    scans: int
    mean: float
    median: float
    p95: float
    longest: float


@dataclass(frozen=True, slots=True)
class CallCounts:
    """The calls that passed through the gateway."""

    live: int
    replayed: int
    missing: int
    """Not recorded, in a run that may make no live call."""
    unmatched: int
    """Live or missing, although a recording for the same bytes went unused."""
    saved: float | None
    """What the replayed calls would have cost. None if they have no price."""
    missing_cost: float | None


@dataclass(frozen=True, slots=True)
class Spending:
    wall_seconds: float | None
    timing: Timing | None
    scan_seconds: Total
    prompt_tokens: Total
    completion_tokens: Total
    cached_tokens: Total
    cost: Total
    mean_tokens: float | None
    """Prompt and completion, over the scans that reported both and replayed nothing."""
    cached_token_rate: float | None
    """The share of prompt tokens that came from the provider's cache."""
    per_scan: PerScan
    calls: CallCounts | None = None


def per_scan(rows: Sequence[Row]) -> PerScan:
    """Counts a reused scan as it was first made, so that two scanners can be set side by side."""
    efforts = [row.effort or Effort() for row in rows if row.result.outcome is Outcome.SCORED]
    seconds = sorted(e.seconds for e in efforts if e.seconds is not None)
    paid = _total([*(e.cost for e in efforts), *(e.saved for e in efforts if e.replayed_calls)])
    return PerScan(
        seconds=_quantile(seconds, 0.5) if seconds else None,
        cost=paid.total / len(efforts) if efforts and paid.total is not None else None,
    )


def spending(run: Run) -> Spending:
    efforts = [row.effort or Effort() for row in run.all_rows if _was_paid_for(row)]
    efforts += [*run.replaced, *run.rescanned]
    tokens = [
        each.prompt_tokens + each.completion_tokens
        for each in efforts
        if each.prompt_tokens is not None
        and each.completion_tokens is not None
        and not (each.replayed_calls or each.missing_calls)
    ]
    caching = [each for each in efforts if each.cached_tokens is not None and each.prompt_tokens]
    cacheable = sum(each.prompt_tokens or 0 for each in caching)
    cached = sum(each.cached_tokens or 0 for each in caching)
    started, finished = run.info.provenance.started_at, run.info.ending.finished_at
    return Spending(
        wall_seconds=(finished - started).total_seconds() if finished else None,
        timing=_timing(scored_seconds(run)),
        scan_seconds=_total(each.seconds for each in efforts),
        prompt_tokens=_total(each.prompt_tokens for each in efforts),
        completion_tokens=_total(each.completion_tokens for each in efforts),
        cached_tokens=_total(each.cached_tokens for each in efforts),
        cost=_total(each.cost for each in efforts),
        mean_tokens=sum(tokens) / len(tokens) if tokens else None,
        cached_token_rate=cached / cacheable if cacheable else None,
        per_scan=run.stated_per_scan or per_scan([*run.rows, *run.unlabelled_rows]),
        calls=_call_counts([each for each in efforts if each.live_calls is not None]),
    )


def _call_counts(efforts: Sequence[Effort]) -> CallCounts | None:
    if not efforts:
        return None
    return CallCounts(
        live=sum(each.live_calls or 0 for each in efforts),
        replayed=sum(each.replayed_calls or 0 for each in efforts),
        missing=sum(each.missing_calls or 0 for each in efforts),
        unmatched=sum(each.unmatched_calls or 0 for each in efforts),
        saved=_total(each.saved for each in efforts).total,
        missing_cost=_total(each.missing_cost for each in efforts).total,
    )


def scored_seconds(run: Run) -> list[float]:
    """Of this run's own scored scans, shortest first."""
    fresh = (r.effort for r in run.all_rows if not r.reused and r.result.outcome is Outcome.SCORED)
    return sorted(effort.seconds for effort in fresh if effort and effort.seconds is not None)


def _was_paid_for(row: Row) -> bool:
    if row.reused:
        return False
    if row.effort is not None and (row.effort.seconds, row.effort.live_calls) != (None, None):
        return True
    never_staged = row.result.outcome is Outcome.REJECTED and row.unit.digest is None
    return not never_staged and row.result.outcome is not Outcome.NOT_SCANNED


def _total(parts: Iterable[float | None]) -> Total:
    every = list(parts)
    known = [part for part in every if part is not None]
    unknown = len(every) - len(known)
    return Total(None if unknown else sum(known), sum(known), unknown)


def _timing(seconds: Sequence[float]) -> Timing | None:
    if not seconds:
        return None
    mean = sum(seconds) / len(seconds)
    return Timing(
        len(seconds), mean, _quantile(seconds, 0.5), _quantile(seconds, 0.95), seconds[-1]
    )


def _quantile(ordered: Sequence[float], share: float) -> float:
    position = share * (len(ordered) - 1)
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return below + (above - below) * (position % 1)
