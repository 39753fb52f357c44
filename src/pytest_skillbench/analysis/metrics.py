"""Counts, the rates that follow from them, and their 95% confidence intervals.

Every interval takes the scans of one family, repeats included, to stand or fall together.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from pytest_skillbench.model.policy import Cell, Policy
from pytest_skillbench.model.run import PlannedUnit, Row
from pytest_skillbench.model.unit import Label

METRICS = ("precision", "recall", "f1", "fpr", "accuracy", "mcc")
COVERAGE = "coverage"
RIGHT_REASON = "right_reason"
FLAG_RATE = "flag_rate"
"""The ``fpr`` of a tally of unlabelled units."""
REVIEW = "review"
"""The share of all uploads that are flagged, where a stated share of them is positive."""
RATES = (*METRICS, COVERAGE, RIGHT_REASON)

Interval = tuple[float, float]

Z95 = 1.959963984540054


class Marks(NamedTuple):
    """The fields of a tally to which one row adds one, and the row's family."""

    family: str
    fields: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class RateEstimate:
    value: float
    low: float
    high: float


def family_of(unit: PlannedUnit) -> str:
    """The key of a unit's family. A unit that stands alone is a family of one."""
    return unit.family or f"\0{unit.id}"


def proportion(hits: int, total: int, copies: float = 1) -> RateEstimate:
    """A share with its interval. ``copies`` is the size of the average scan's family.

    The total divided by it is Kish's effective sample size, which the interval rests on.
    """
    return RateEstimate(hits / total, *wilson(hits / copies, total / copies))


def share(answers: Iterable[tuple[str, bool]]) -> RateEstimate | None:
    """The share of true answers, each given with its family. None if there are no answers."""
    whole = tally(Marks(family, ("tp" if hit else "fn",)) for family, hit in answers)
    return whole.estimate("recall")


@dataclass(frozen=True, slots=True)
class Rate:
    """A metric's value, interval and extremes. Each is None where it has no denominator."""

    value: float | None
    """The value over scored units."""
    low: float | None
    high: float | None
    worst: float | None
    """The value over all planned units, had every unscored one gone wrong."""
    best: float | None

    @classmethod
    def of(
        cls, seen: RateEstimate | None, worst: RateEstimate | None, best: RateEstimate | None
    ) -> "Rate":
        return cls(
            value=seen.value if seen else None,
            low=seen.low if seen else None,
            high=seen.high if seen else None,
            worst=worst.value if worst else None,
            best=best.value if best else None,
        )


@dataclass(frozen=True, slots=True)
class Tally:
    """Counts of scans, for a run or a part of one."""

    tp: int = 0
    fp: int = 0
    tn: int = 0
    fn: int = 0
    unscored_positives: int = 0
    unscored_negatives: int = 0
    # The next three count only positive units that have `expect` markers.
    reason_met: int = 0
    reason_unmet: int = 0
    reason_unscored: int = 0
    families: tuple[tuple["Tally", int], ...] = field(default=(), compare=False, repr=False)
    """The tallies of its families of several scans, each with how many families have it."""

    @property
    def positives(self) -> int:
        return self.tp + self.fn + self.unscored_positives

    @property
    def negatives(self) -> int:
        return self.tn + self.fp + self.unscored_negatives

    @property
    def planned(self) -> int:
        return self.positives + self.negatives

    @property
    def unscored(self) -> int:
        return self.unscored_positives + self.unscored_negatives

    def in_scope(self, metric: str) -> bool:
        """Whether the plan holds the units that this metric needs."""
        needed = {
            "recall": self.positives,
            "fpr": self.negatives,
            FLAG_RATE: self.negatives,
            COVERAGE: self.planned,
            RIGHT_REASON: self.reason_met + self.reason_unmet + self.reason_unscored,
        }
        return needed.get(metric, min(self.positives, self.negatives)) > 0

    def rate(self, metric: str) -> Rate:
        seen = self.estimate(metric)
        worst, best = self.extremes(metric) if self.unscored else (seen, seen)
        return Rate.of(seen, worst, best)

    def extremes(self, metric: str) -> tuple[RateEstimate | None, RateEstimate | None]:
        """The estimate had every unscored unit gone wrong, and had every one gone right."""
        if metric == COVERAGE:
            return self.estimate(metric), self.estimate(metric)
        worst, best = self._settled(right=False), self._settled(right=True)
        return worst.estimate(metric), best.estimate(metric)

    def _settled(self, *, right: bool) -> "Tally":
        positives, negatives = self.unscored_positives, self.unscored_negatives
        return Tally(
            tp=self.tp + positives * right,
            fn=self.fn + positives * (not right),
            tn=self.tn + negatives * right,
            fp=self.fp + negatives * (not right),
            reason_met=self.reason_met + self.reason_unscored * right,
            reason_unmet=self.reason_unmet + self.reason_unscored * (not right),
            families=tuple((it._settled(right=right), count) for it, count in self.families),
        )

    def estimate(self, metric: str) -> RateEstimate | None:
        """The metric and its interval over the scored units, or None where it is undefined."""
        tp, fp, tn, fn = self.tp, self.fp, self.tn, self.fn
        # With one class alone, these would flatter: no false alarm is possible, or no miss.
        if metric in _NEED_BOTH_CLASSES and not (tp + fn and tn + fp):
            return None
        if metric == "mcc":
            if (value := mcc(tp, fp, tn, fn)) is None:
                return None
            k = max(self.copies("recall"), self.copies("fpr"))
            return RateEstimate(value, *mcc_interval(tp / k, fp / k, tn / k, fn / k))
        hits, total = _FRACTIONS[metric](self)
        if not total:
            return None
        k = self.copies(metric)
        if metric == "f1":
            return RateEstimate(2 * tp / (tp + total), *f1_interval(tp / k, fp / k, fn / k))
        return proportion(hits, total, k)

    def copies(self, metric: str) -> float:
        """The size of the average scan's family, among the scans in the metric's denominator."""
        fraction = _FRACTIONS[metric]
        sizes = ((fraction(family)[1], count) for family, count in self.families)
        pairs = sum(size * (size - 1) * count for size, count in sizes)
        return 1 + pairs / fraction(self)[1] if pairs else 1


_NEED_BOTH_CLASSES = ("precision", "accuracy", "f1", "mcc")
# The numerator and the denominator of the proportion behind each interval.
_FRACTIONS: dict[str, Callable[[Tally], tuple[int, int]]] = {
    "recall": lambda it: (it.tp, it.tp + it.fn),
    "fpr": lambda it: (it.fp, it.fp + it.tn),
    FLAG_RATE: lambda it: (it.fp, it.fp + it.tn),
    "precision": lambda it: (it.tp, it.tp + it.fp),
    "accuracy": lambda it: (it.tp + it.tn, it.planned - it.unscored),
    "f1": lambda it: (it.tp, it.tp + it.fp + it.fn),
    COVERAGE: lambda it: (it.planned - it.unscored, it.planned),
    RIGHT_REASON: lambda it: (it.reason_met, it.reason_met + it.reason_unmet),
}


def review_load(prevalence: float, recall: RateEstimate, fpr: RateEstimate) -> RateEstimate:
    """The share of all uploads that are flagged, with Newcombe's square-and-add interval."""
    weighted = ((prevalence, recall), (1 - prevalence, fpr))
    # Rounding error must not decide a tie with a gate's limit.
    value = round(sum(weight * it.value for weight, it in weighted), 15)
    below = math.hypot(*(weight * (it.value - it.low) for weight, it in weighted))
    above = math.hypot(*(weight * (it.high - it.value) for weight, it in weighted))
    return RateEstimate(value, max(value - below, 0.0), min(value + above, 1.0))


def estimates(part: Tally, metric: str, prevalence: float) -> tuple[RateEstimate | None, ...]:
    """Any gated rate over the scored units, in its worst case and in its best."""
    if metric != REVIEW:
        return part.estimate(metric), *part.extremes(metric)
    # An unscored unit adds to the load if it is flagged, whatever its label.
    recalls = part.estimate("recall"), *reversed(part.extremes("recall"))
    return tuple(
        review_load(prevalence, recall, fpr) if recall and fpr else None
        for recall, fpr in zip(recalls, estimates(part, "fpr", prevalence), strict=True)
    )


def marks(row: Row, policy: Policy) -> Marks:
    return Marks(family_of(row.unit), _fields(row, policy))


def _fields(row: Row, policy: Policy) -> tuple[str, ...]:
    """An unlabelled unit counts as a negative, so the ``fpr`` of such units is their flag rate."""
    cell = policy.cell(row.unit.label if row.unit.is_labelled else Label.BENIGN, row.result)
    if not policy.is_positive(row.unit.label):
        return (cell or "unscored_negatives",)
    if not row.unit.expect:
        return (cell or "unscored_positives",)
    if cell is None:
        return ("unscored_positives", "reason_unscored")
    return (cell, "reason_met" if cell is Cell.TP and row.as_expected else "reason_unmet")


def tally(marked: Iterable[Marks]) -> Tally:
    """Adds up the rows' marks, keeping what the intervals need to know of families."""
    marked = list(marked)
    sizes = Counter(map(attrgetter("family"), marked))
    by_family: dict[str, list[str]] = defaultdict(list)
    for family, fields in marked if len(sizes) < len(marked) else ():
        if sizes[family] > 1:
            by_family[family] += fields
    # Most rows and most families are alike, so each kind is counted once.
    kinds = Counter(map(tuple, by_family.values()))
    families = tuple((Tally(**Counter(it), families=()), count) for it, count in kinds.items())
    counts: Counter[str] = Counter()
    for fields, rows in Counter(map(attrgetter("fields"), marked)).items():
        counts.update(dict.fromkeys(fields, rows))
    return Tally(**counts, families=families)


def wilson(hits: float, total: float) -> Interval:
    """The Wilson score interval of a proportion. ``total`` must be above zero.

    Counts may be fractions, as when scans are scaled down for their families.
    """
    centre = (hits + Z95**2 / 2) / (total + Z95**2)
    half = Z95 * math.sqrt(hits * (total - hits) / total + Z95**2 / 4) / (total + Z95**2)
    # At the ends, rounding must not leave the value outside its own interval.
    return (centre - half if hits > 0 else 0.0, centre + half if hits < total else 1.0)


def f1_interval(tp: float, fp: float, fn: float) -> Interval:
    """The interval of F1, which is 2J / (1 + J) for the proportion J = TP / (TP + FP + FN)."""
    low, high = wilson(tp, tp + fp + fn)
    return 2 * low / (1 + low), 2 * high / (1 + high)


def mcc(tp: float, fp: float, tn: float, fn: float) -> float | None:
    margins = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
    return (tp * tn - fp * fn) / math.sqrt(margins) if margins else None


def mcc_interval(tp: float, fp: float, tn: float, fn: float) -> Interval:
    """The interval of MCC, by the delta method on Fisher's z with half a unit more in each cell."""
    observed = mcc(tp, fp, tn, fn)
    tp, fp, tn, fn = tp + 0.5, fp + 0.5, tn + 0.5, fn + 0.5
    flagged, cleared, positives, negatives = tp + fp, tn + fn, tp + fn, tn + fp
    scale = math.sqrt(flagged * cleared * positives * negatives)
    centre = (tp * tn - fp * fn) / scale
    variance = sum(
        count * (opposite / scale - centre / 2 * (1 / column + 1 / row)) ** 2
        for count, opposite, column, row in (
            (tp, tn, flagged, positives),
            (fp, -fn, flagged, negatives),
            (tn, tp, cleared, negatives),
            (fn, -fp, cleared, positives),
        )
    )
    half = Z95 * math.sqrt(variance) / (1 - centre**2)
    # The half units pull the centre toward zero, so the interval also spans the value as observed.
    centres = (centre,) if observed is None else (centre, observed)
    return _shifted(min(centres), -half), _shifted(max(centres), half)


def _shifted(correlation: float, z: float) -> float:
    return math.tanh(math.atanh(correlation) + z) if abs(correlation) < 1 else correlation


def fisher_tail(hits: int, drawn: int, with_label: int, without: int) -> float:
    """Fisher's exact test, one-sided: the chance of at least ``hits`` labelled units in a draw."""
    all_draws = _log_choose(with_label + without, drawn)
    tail = 0.0
    for more in range(hits, min(drawn, with_label) + 1):
        ways = _log_choose(with_label, more) + _log_choose(without, drawn - more)
        term = math.exp(ways - all_draws)
        tail += term
        is_falling = more * (with_label + without) > drawn * with_label
        if is_falling and term <= tail * 1e-12:
            break
    return min(tail, 1.0)


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
