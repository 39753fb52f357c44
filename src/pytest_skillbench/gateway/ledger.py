"""The calls of one attempt at a scan, and what they say of its result."""

import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass, field
from typing import Any

from pytest_skillbench.gateway.dialects import Dialect, at, parsed, token_limit
from pytest_skillbench.gateway.faults import OUTCOMES, Cause, Fault
from pytest_skillbench.gateway.protocol import Begin
from pytest_skillbench.gateway.recording import MODEL_IN_PATH, RequestKey, Slot, UnitRecordings
from pytest_skillbench.gateway.upstream import Outgoing
from pytest_skillbench.model.calls import Call, Served, Usage
from pytest_skillbench.model.scan import Failed, Outcome, Result, Scored

# If the gateway kept a call waiting for this long, a scan that runs out of time is not to blame.
_NOTICEABLE_SECONDS = 0.5
_USUAL_TIMEOUT_SECONDS = 60.0
_ENQUIRIES = ("/api/show", "tokenize", "/count_tokens", ":countTokens", "/input_tokens")
UNANSWERED = Fault(Cause.UNANSWERED, "The scanner stopped waiting for the model's reply.")
# Failures for which no reply is to blame. For any other error or degraded scan, one may be.
_NOT_FROM_A_REPLY = ("crashed", "osv_unreachable", Cause.THROTTLED, Cause.UNAVAILABLE)


@dataclass(eq=False)
class Exchange:
    """One call, from when it is asked."""

    key: RequestKey
    occurrence: int
    model: str = ""
    asked_at: float = field(default_factory=time.monotonic)
    ended_at: float = math.inf
    served: Served | None = None
    fault: Fault | None = None
    tries: int = 0
    held: float = 0.0
    """The time that it spent waiting for its turn, and between tries."""
    usage: Usage = field(default_factory=Usage)
    cost: float | None = None
    unmetered: int = 0
    """Its tries that the model may bill for, and whose tokens are unknown."""
    recording_id: str | None = None

    @property
    def slot(self) -> Slot:
        return self.key.request, self.occurrence


class Ledger:
    """The calls of one attempt at a scan."""

    def __init__(
        self, begin: Begin, recorded: UnitRecordings | None, suspects: Container[str] = ()
    ) -> None:
        self.begin, self.recorded = begin, recorded
        self.suspects = suspects
        """The recordings that the scan's earlier attempts may have choked on."""
        self.ends_at = time.monotonic() + (begin.deadline or math.inf)
        self.exchanges: list[Exchange] = []
        self._taken: dict[str, set[int]] = defaultdict(set)

    def open(self, key: RequestKey) -> Exchange:
        taken = self._taken[key.request]
        occurrence = next(n for n in itertools.count() if n not in taken)
        taken.add(occurrence)
        self.exchanges.append(exchange := Exchange(key, occurrence))
        return exchange

    def close(self, exchange: Exchange, fault: Fault | None, served: Served = Served.LIVE) -> None:
        """Notes how a call ended, unless it has ended already."""
        if exchange.served is not None:
            return
        if fault is not None:
            served = Served.MISSING if fault.cause is Cause.NOT_RECORDED else Served.FAILED
            # The scanner's own retry takes its place, as it would in a run with no failure.
            self._taken[exchange.key.request].discard(exchange.occurrence)
        exchange.served, exchange.fault, exchange.ended_at = served, fault, time.monotonic()

    def finish(self) -> tuple[Call, ...]:
        """Closes open calls as unanswered, and returns all calls as they are stored."""
        calls, missing = [], set()
        for each in self.exchanges:
            self.close(each, UNANSWERED)
            assert each.served is not None
            if each.served is Served.MISSING:
                if each.slot in missing:  # the scanner's retries would not have been needed
                    continue
                missing.add(each.slot)
            calls.append(
                Call(
                    attempt=self.begin.attempt,
                    request=each.key.request,
                    model=each.model,
                    served=each.served,
                    reason=each.fault.cause.value if each.fault else None,
                    recording_id=each.recording_id,
                    tries=each.tries,
                    seconds=each.ended_at - each.asked_at if each.tries else None,
                    cost=each.cost,
                    **each.usage.model_dump(),
                )
            )
        return tuple(calls)

    def unmatched(self, calls: tuple[Call, ...], comparable_runs: Container[str | None]) -> int:
        """How many calls found no recording, while as many recordings went unused."""
        if self.recorded is None:
            return 0
        unused = self.recorded.slots_from(comparable_runs) - {each.slot for each in self.exchanges}
        return min(len(unused), sum(it.served in (Served.LIVE, Served.MISSING) for it in calls))

    @property
    def reached_the_model(self) -> bool:
        return any(each.served is Served.LIVE for each in self.exchanges)

    @property
    def replayed(self) -> set[str]:
        return {str(it.recording_id) for it in self.exchanges if it.served is Served.REPLAYED}

    def worst_fault(self) -> Fault | None:
        """The gravest fault among the calls that failed and were never made good."""
        last_asked: dict[str, float] = {}
        for each in self.exchanges:
            if each.fault is None:
                last_asked[each.key.request] = last_asked[each.key.question] = each.asked_at
        lasting = []
        for each in self.exchanges:
            if (fault := each.fault) is not None:
                # A scanner may ask again without a refused schema, or with a higher token limit.
                of_options = fault.cause in (Cause.BAD_REQUEST, Cause.BAD_REPLY)
                same = each.key.question if of_options else each.key.request
                since = each.asked_at if fault is UNANSWERED else each.ended_at
                if last_asked.get(same, -math.inf) < since:
                    lasting.append(fault)
        return min(lasting, key=lambda fault: list(Cause).index(fault.cause), default=None)

    def overrule(self, result: Result) -> Failed | None:
        """The failure that takes the place of the scanner's result, if there is one."""
        if result.outcome is Outcome.NOT_SCANNED:
            return None
        fault = self.worst_fault()
        if fault is UNANSWERED and isinstance(result, Failed):
            fault = None  # it crashed or ran out of time, which says more
        timed_out = fault is UNANSWERED or (fault is None and result.outcome is Outcome.TIMEOUT)
        if timed_out and any(each.held >= _NOTICEABLE_SECONDS for each in self.exchanges):
            fault = Fault(Cause.THROTTLED, "Its time ran out while its calls were held back.")
        if fault is None:
            return None
        failure = {"outcome": OUTCOMES[fault.cause], "reason": fault.cause.value}
        return Failed.model_validate(failure | {"message": fault.words, "said": result.said})

    def unusable(self, result: Result, *, another_try: bool) -> set[str]:
        """The recordings that the scanner may have been unable to use.

        They look sound, and it does not say which it choked on. An error most likely comes of the
        last, and a degraded scan of one that was asked for again. Failing that, the new ones are
        suspected if it gets ``another_try``, and otherwise all, so that none is replayed for ever.
        """
        if isinstance(result, Scored) or self.worst_fault() or result.reason in _NOT_FROM_A_REPLY:
            return set()
        answered = [each for each in self.exchanges if each.recording_id and not each.fault]
        suspects = []
        if result.outcome is Outcome.ERROR:
            suspects = sorted(answered, key=lambda each: each.ended_at)[-1:]
        elif result.outcome is Outcome.DEGRADED:
            asked = Counter(each.key.request for each in answered)
            asked_again = [each for each in answered if asked[each.key.request] > 1]
            new = [each for each in answered if each.served is Served.LIVE and another_try]
            suspects = asked_again or new or answered
        return {str(each.recording_id) for each in suspects}


@dataclass(eq=False)
class PendingCall:
    """A scanner's request, and the scan that it belongs to."""

    request: Outgoing
    body: Any
    dialect: Dialect | None
    """None for a request that is passed through."""
    ledger: Ledger
    exchange: Exchange
    keep_alive: Callable[[], Awaitable[None]]
    """Tells a scanner that waits for a stream that the model is still speaking."""
    reserved: float = 0.0
    """What the budget sets aside for it while it is in flight."""

    @property
    def size(self) -> int:
        return len(self.request.body)

    @property
    def model(self) -> str:
        in_path = MODEL_IN_PATH.search(self.request.path)
        return str(at(self.body, "model") or (in_path[1] if in_path else ""))[:200]

    @property
    def token_limit(self) -> float:
        return token_limit(self.body)

    @property
    def is_enquiry(self) -> bool:
        """True for a free request that only asks about the model. A server may lack it."""
        route = self.request.path.partition("?")[0].rstrip("/")
        return self.request.method != "POST" or route.endswith(_ENQUIRIES)

    @property
    def wait_deadline(self) -> float:
        """When waiting must end: after half of the scanner's time, to leave some for a reply."""
        stated = (
            self.request.headers.get(f"x-stainless-{it}") for it in ("read-timeout", "timeout")
        )
        limits = [it for it in map(parsed, filter(None, stated)) if isinstance(it, int | float)]
        limit = min(limits, default=_USUAL_TIMEOUT_SECONDS)
        asked_at = self.exchange.asked_at
        return asked_at + min(limit, self.ledger.ends_at - asked_at) / 2
