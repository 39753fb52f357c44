"""Everything that could be deployed, and what each would say of the searched scans.

A set of scans is an int with one bit for each. ``Candidates.outcome`` is the rule of
``Combination.decide`` on such sets, and a test holds the two equal.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, pairwise, permutations, product
from operator import itemgetter, le
from typing import Literal, NamedTuple

from pytest_skillbench.choose.evidence import Evidence
from pytest_skillbench.model.combination import Combination, Member
from pytest_skillbench.model.run import PerScan
from pytest_skillbench.model.scan import Result, Scored
from pytest_skillbench.model.unit import Label

MAX_MEMBERS = 3
_KINDS: tuple[Literal["any", "all"], ...] = ("any", "all")
# Money counts before time. What is unknown counts as dear, and the dearer the longer it takes.
_SECONDS_PER_DOLLAR, _UNKNOWN_SECONDS = 1e9, 1e3
_UNKNOWN_DOLLARS, _UNKNOWN_DOLLARS_PER_SECOND = 100.0, 1e6


@dataclass(frozen=True, eq=False, slots=True)
class Votes:
    """One member's, on every scan."""

    member: Member
    price: float
    tuning: int
    """How many settings the search fitted: its threshold, and each rule that it ignores."""
    flagged: int
    failed: int
    goes_on: dict[str, int]
    """For each kind of combination, the scans on which the next member is asked."""


class Candidate(NamedTuple):
    kind: Literal["all", "any"]
    votes: tuple[Votes, ...]
    price: float
    """Of an upload, on a scale that serves only to compare."""

    @property
    def rule(self) -> Combination:
        return Combination(self.kind, tuple(it.member for it in self.votes))

    @property
    def plainness(self) -> tuple[int, int, float]:
        """Least for the simplest, and then for the cheapest."""
        return len(self.votes), sum(it.tuning for it in self.votes), self.price


class _Asked(NamedTuple):
    """Where the first members of a combination leave it."""

    open: int
    """The scans on which the next member is asked."""
    share: float
    """The share of uploads that those stand for."""
    failed: int
    price: float


def bits(answers: Iterable[bool]) -> int:
    return int("".join("01"[it] for it in answers)[::-1] or "0", 2)


class Candidates:
    """Single scanners at every threshold, and combinations at a few, each in its best orders."""

    def __init__(self, evidence: Evidence, parts: Iterable[int] = ()) -> None:
        """``parts`` are the sets of scans that gates are about, besides the whole."""
        self._evidence, policy = evidence, evidence.criteria.policy
        self._everything = (1 << len(evidence.searched)) - 1
        self.positives = bits(policy.is_positive(it.unit.label) for it in evidence.searched)
        self.negatives = self._everything ^ self.positives
        sides = (self.positives, self.negatives)
        self._pools = {part & side for part in (self._everything, *parts) for side in sides}
        self._after = cache(self._asking)

    def __iter__(self) -> Iterator[Candidate]:
        every = {name: [*self._votes(name)] for name in self._evidence.prices}
        yield from (Candidate("any", (it,), it.price) for each in every.values() for it in each)
        quiet = {it.parent: every.pop(name)[:1] for name, it in self._evidence.ignoring.items()}
        for size in range(2, MAX_MEMBERS + 1):
            few = [
                [own, *quiet.get(name, ()), *self._thinned(cuts, size - 1)]
                for name, (own, *cuts) in every.items()
            ]
            for scanners in combinations(few, size):
                for votes, kind in product(product(*scanners), _KINDS):
                    yield from self._best_orders(kind, votes)

    def outcome(self, candidate: Candidate) -> tuple[int, int]:
        """The scans that it flags, and those on which it has no verdict."""
        kind, (first, *rest), _ = candidate
        flagged, failed, asked = first.flagged, first.failed, first.goes_on[kind]
        for it in rest:
            failed |= asked & it.failed
            asked &= it.goes_on[kind]
            flagged = flagged & it.flagged if kind == "all" else flagged | it.flagged
        return flagged ^ (flagged & failed), failed

    def _best_orders(
        self, kind: Literal["all", "any"], votes: tuple[Votes, ...]
    ) -> Iterator[Candidate]:
        """Those that no other order beats in the worst case, and the cheapest of any that tie.

        Order decides only which scans have no verdict, and each of those can only make a
        worst-case figure worse. Where orders fail on different kinds of unit, the gates decide.
        """
        orders = []
        for order in permutations(votes):
            before, last = self._after(kind, order[:-1]), order[-1]
            failed = before.failed | before.open & last.failed
            unscored = [(failed & pool).bit_count() for pool in self._pools]
            orders.append((unscored, before.price + before.share * last.price, order))
        kept: list[list[int]] = []
        for unscored, price, order in sorted(orders, key=itemgetter(0, 1)):
            for other in kept:
                if all(map(le, other, unscored)):
                    break
            else:
                kept.append(unscored)
                yield Candidate(kind, order, price)

    def _asking(self, kind: str, votes: tuple[Votes, ...]) -> _Asked:
        if not votes:
            return _Asked(self._everything, 1.0, 0, 0.0)
        before, last = self._after(kind, votes[:-1]), votes[-1]
        left, prevalence = before.open & last.goes_on[kind], self._evidence.criteria.prevalence
        classes = ((prevalence, self.positives), (1 - prevalence, self.negatives))
        return _Asked(
            open=left,
            share=sum(share * (left & it).bit_count() / it.bit_count() for share, it in classes),
            failed=before.failed | before.open & last.failed,
            price=before.price + before.share * last.price,
        )

    def _votes(self, name: str) -> Iterator[Votes]:
        """By the scanner's own verdict, and then at each threshold from the highest down."""
        results = [it.results[name] for it in self._evidence.searched]
        price, policy = _weight(self._evidence.prices[name]), self._evidence.criteria.policy
        verdicts = [it.verdict if isinstance(it, Scored) else None for it in results]
        goes_on: dict[str, int] = {
            "all": bits(it not in (None, Label.BENIGN) for it in verdicts),
            "any": bits(it not in (None, Label.MALICIOUS) for it in verdicts),
        }
        flagged = bits(bool(policy.flags(it)) for it in results)
        failed, ignoring = bits(it is None for it in verdicts), self._evidence.ignoring.get(name)
        tuning = len(ignoring.rules) if ignoring else 0
        yield Votes(Member(name), price, tuning, flagged, failed, goes_on)

        by_score = _by_score(results)
        scored, flagged = sum(by_score.values()), 0
        scores = sorted(by_score, reverse=True)
        for score, lower in pairwise(scores):
            flagged |= by_score[score]
            # At any other score, a neighbour catches more or raises fewer false alarms for free.
            if by_score[score] & self.positives and by_score[lower] & self.negatives:
                member = Member(name, _round_number(lower, score))
                goes_on = {"all": flagged, "any": scored ^ flagged}
                yield Votes(member, price, tuning + 1, flagged, self._everything ^ scored, goes_on)

    def _thinned(self, cuts: Sequence[Votes], doublings: int) -> Iterable[Votes]:
        """The lowest threshold with no false alarm, and one each time they double so often."""
        alarms = ((it.flagged & self.negatives).bit_count() for it in cuts)
        steps = (math.ceil(count.bit_length() / doublings) for count in alarms)
        return dict(zip(steps, cuts, strict=True)).values()


def _by_score(results: Sequence[Result]) -> dict[float, int]:
    scans: dict[float, int] = {}
    for place, result in enumerate(results):
        if isinstance(result, Scored) and result.score is not None:
            scans[result.score] = scans.get(result.score, 0) | 1 << place
    return scans


def _round_number(above: float, up_to: float) -> float:
    """A short number near the middle of the gap."""
    rounded = (float(f"{above / 2 + up_to / 2:.{digits}g}") for digits in range(1, 16))
    return next((it for it in rounded if above < it <= up_to), up_to)


def _weight(price: PerScan) -> float:
    seconds = _UNKNOWN_SECONDS if price.seconds is None else price.seconds
    guess = max(_UNKNOWN_DOLLARS, _UNKNOWN_DOLLARS_PER_SECOND * seconds)
    dollars = guess if price.cost is None else price.cost
    return dollars * _SECONDS_PER_DOLLAR + seconds
