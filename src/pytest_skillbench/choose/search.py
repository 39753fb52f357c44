"""Picks among the candidates. Of the unseen units it knows how many there are, and no verdict."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist
from typing import Literal, NamedTuple

from pytest_skillbench.analysis.gates import Gate
from pytest_skillbench.analysis.metrics import (
    COVERAGE,
    REVIEW,
    RateEstimate,
    family_of,
    review_load,
    wilson,
)
from pytest_skillbench.choose.candidates import MAX_MEMBERS, Candidate, Candidates, bits
from pytest_skillbench.choose.evidence import Answers, Evidence
from pytest_skillbench.model.combination import Combination
from pytest_skillbench.model.run import PlannedUnit

LUCK = 0.05
"""How often luck alone may win a combination its place."""
# Standard errors of room for the unseen families to do worse, or half of all proofs would fail.
_ROOM = 1.5
_BUDGETS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)

_Reading = Literal["hopeful", "face value", "proof"]


class Counts(NamedTuple):
    """Of one part of the searched scans, with every unscored one going the worse way."""

    missed: int
    positives_held: int
    """Flagged or unscored."""
    negatives_held: int
    unscored: int


class _Entry(NamedTuple):
    counts: tuple[Counts, ...]
    """For the whole, and then for each part that a gate is about."""
    candidate: Candidate


@dataclass(frozen=True)
class Picks:
    choice: Combination
    single: Combination
    combination: Combination | None
    """The best of several members, whether or not it won."""
    may_be_luck: bool
    """That combination caught more in the search, by too little to be believed."""
    curve: Sequence[Combination]
    """The choice for each of a range of review budgets, taking the figures at face value."""
    tried: int


class _Pool:
    """The searched scans that one share is counted over."""

    def __init__(self, evidence: Evidence, has: Callable[[PlannedUnit], bool]) -> None:
        self.scans = bits(has(it.unit) for it in evidence.searched)
        self.size = self.scans.bit_count()
        self._searched, self._unseen = (
            independent([it for it in part if has(it.unit)])
            for part in (evidence.searched, evidence.unseen)
        )
        self.share = cache(self._share)

    def _share(self, hits: int, reading: _Reading) -> RateEstimate:
        """Its ``high`` is what a gate is judged by. A proof must come from the unseen families."""
        if not self.size or (reading == "proof" and not self._unseen):
            return RateEstimate(1.0, 0.0, 1.0)
        value = hits / self.size
        if reading == "hopeful":
            value = foreseen(value, self._searched).low
        if reading != "proof":
            return RateEstimate(value, value, value)
        error = math.sqrt(value * (1 - value) * (1 / self._searched + 1 / self._unseen))
        return foreseen(min(value + _ROOM * error, 1.0), self._unseen)


def independent(answers: Iterable[Answers]) -> float:
    """How many unrelated units these scans are worth, as every interval counts them."""
    sizes = Counter(family_of(it.unit) for it in answers).values()
    return sum(sizes) ** 2 / sum(size**2 for size in sizes) if sizes else 0.0


def foreseen(value: float, units: float) -> RateEstimate:
    return RateEstimate(value, *wilson(value * units, units))


class _Part:
    """The units that a gate is about, or those with one value of its facet."""

    def __init__(self, evidence: Evidence, has: Callable[[PlannedUnit], bool]) -> None:
        is_positive = evidence.criteria.policy.is_positive
        self._prevalence = evidence.criteria.prevalence
        self._all = _Pool(evidence, has)
        self.scans = self._all.scans
        self._positives = _Pool(evidence, lambda it: has(it) and is_positive(it.label))
        self._negatives = _Pool(evidence, lambda it: has(it) and not is_positive(it.label))

    def has_rate(self, metric: str) -> bool:
        positives, negatives = self._positives.size, self._negatives.size
        needed = {"recall": positives, "fpr": negatives, REVIEW: min(positives, negatives)}
        return needed.get(metric, self._all.size) > 0

    def count(self, flagged: int, failed: int) -> Counts:
        held, positives = flagged | failed, self._positives.scans
        return Counts(
            self._positives.size - (flagged & positives).bit_count(),
            (held & positives).bit_count(),
            (held & self._negatives.scans).bit_count(),
            (failed & self._all.scans).bit_count(),
        )

    def figure(self, metric: str, counts: Counts, reading: _Reading = "face value") -> float:
        if metric == "recall":
            return round(1 - self._positives.share(counts.missed, reading).high, 15)
        if metric == COVERAGE:
            return round(1 - self._all.share(counts.unscored, reading).high, 15)
        fpr = self._negatives.share(counts.negatives_held, reading)
        if metric == "fpr":
            return fpr.high
        recall = self._positives.share(counts.positives_held, reading)
        return review_load(self._prevalence, recall, fpr).high


class Search:
    def __init__(self, evidence: Evidence, gates: Sequence[Gate]) -> None:
        self._evidence = evidence
        self._parts = [_Part(evidence, lambda _: True)]
        self._gated = [(gate, place) for gate in gates for place in self._add_parts(gate)]
        self._candidates = Candidates(evidence, (part.scans for part in self._parts))
        self._tried: Counter[int] = Counter()
        plainest: dict[tuple[int, tuple[Counts, ...]], Candidate] = {}
        for it in self._candidates:
            flagged, failed = self._candidates.outcome(it)
            self._tried[len(it.votes)] += 1
            key = len(it.votes), tuple([part.count(flagged, failed) for part in self._parts])
            if (rival := plainest.setdefault(key, it)) is not it and it.plainness < rival.plainness:
                plainest[key] = it
        entries = [_Entry(counts, it) for (_, counts), it in plainest.items()]
        # What catches nothing keeps any budget, and is no answer.
        positives = self._candidates.positives.bit_count()
        useful = [it for it in entries if it.counts[0].missed < positives] or entries
        self._singles = [it for it in entries if len(it.candidate.votes) == 1]
        self._ranked = sorted(useful, key=_rank)

    def picks(self) -> Picks:
        choice, best = self._choose(self._ranked)
        singles = [it for it in self._ranked if len(it.candidate.votes) == 1]
        several = [it for it in self._ranked if len(it.candidate.votes) > 1]
        combination = choice if len(choice.candidate.votes) > 1 else None
        if several and not combination:
            combination = self._choose(several)[1]
        return Picks(
            choice=choice.candidate.rule,
            single=self._choose(singles or self._singles)[0].candidate.rule,
            combination=combination.candidate.rule if combination else None,
            may_be_luck=best is not choice and best is combination,
            curve=[*dict.fromkeys(it.candidate.rule for it in self._curve())],
            tried=self._tried.total(),
        )

    def _add_parts(self, gate: Gate) -> Iterable[int]:
        if gate.facet is None:
            yield 0
            return
        for name in sorted({n for it in self._evidence.searched for n in gate.parts_of(it.unit)}):

            def has(unit: PlannedUnit, name: str = name) -> bool:
                return name in gate.parts_of(unit)

            if (part := _Part(self._evidence, has)).has_rate(gate.metric):
                self._parts.append(part)
                yield len(self._parts) - 1

    def _choose(self, ranked: Sequence[_Entry]) -> tuple[_Entry, _Entry]:
        """The one to deploy and the one that catches most, of those that could be proven.

        Failing any, they are of those that seem to meet the gates, or else the nearest.
        """
        meeting = [it for it in ranked if self._meets(it, _unproven_reading(it.candidate))]
        if fit := [it for it in meeting if self._meets(it, "proof")] or meeting:
            return self._plainest_as_good(fit), fit[0]
        nearest = min(ranked, key=self._shortfall)
        return nearest, nearest

    def _meets(self, entry: _Entry, reading: _Reading) -> bool:
        return all(
            gate.holds(self._parts[place].figure(gate.metric, entry.counts[place], reading))
            for gate, place in self._gated
        )

    def _shortfall(self, entry: _Entry) -> float:
        figures = (
            (gate, self._parts[place].figure(gate.metric, entry.counts[place]))
            for gate, place in self._gated
        )
        return sum(abs(figure - gate.limit) for gate, figure in figures if not gate.holds(figure))

    def _plainest_as_good(self, ranked: Sequence[_Entry]) -> _Entry:
        """A member more must earn its place."""
        best = {len(it.candidate.votes): it for it in reversed(ranked)}
        choice, *larger = (best[size] for size in range(1, MAX_MEMBERS + 1) if size in best)
        for it in larger:
            choice = it if self._is_real_gain(it.candidate, choice.candidate) else choice
        return choice

    def _is_real_gain(self, larger: Candidate, smaller: Candidate) -> bool:
        """A sign test of the catches by family, allowing for all that were tried of this size."""
        mine, theirs = (self._candidates.outcome(it)[0] for it in (larger, smaller))
        differing = (mine ^ theirs) & self._candidates.positives
        gains: Counter[str] = Counter()
        for place, it in enumerate(self._evidence.searched):
            if differing >> place & 1:
                gains[family_of(it.unit)] += 1 if mine >> place & 1 else -1
        needed = NormalDist().inv_cdf(1 - LUCK / self._tried[len(larger.votes)])
        return gains.total() > needed * math.hypot(*gains.values())

    def _curve(self) -> Iterable[_Entry]:
        # Only one that is lighter than all above it, of its size, can be the best for a budget.
        front, lightest = [], dict.fromkeys(self._tried, math.inf)
        for it in self._ranked:
            load, size = self._parts[0].figure(REVIEW, it.counts[0]), len(it.candidate.votes)
            if load < lightest[size]:
                lightest[size] = load
                front.append((load, it))
        for budget in _BUDGETS:
            if within := [it for load, it in front if load <= budget]:
                yield self._plainest_as_good(within)


def _unproven_reading(candidate: Candidate) -> _Reading:
    """One stray false alarm must not lose a scanner, as it comes, to something fitted around it."""
    is_untuned = len(candidate.votes) == 1 and not candidate.votes[0].tuning
    return "hopeful" if is_untuned else "face value"


def _rank(entry: _Entry) -> tuple[float, ...]:
    whole = entry.counts[0]
    return whole.missed, *entry.candidate.plainness, whole.negatives_held
