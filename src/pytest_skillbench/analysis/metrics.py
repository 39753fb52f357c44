"""Counts, the rates that follow from them, and their 95% confidence intervals."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from pytest_skillbench.model.policy import Cell, Policy
from pytest_skillbench.model.run import Row

METRICS = ("precision", "recall", "f1", "fpr", "accuracy", "mcc")
COVERAGE = "coverage"
RIGHT_REASON = "right_reason"
RATES = (*METRICS, COVERAGE, RIGHT_REASON)

Marks = tuple[str, ...]
"""The fields of a tally to which one row adds one."""

Interval = tuple[float, float]

Z95 = 1.959963984540054


@dataclass(frozen=True, slots=True)
class RateEstimate:
    value: float
    low: float
    high: float


def proportion(hits: int, total: int, repeats: int = 1) -> RateEstimate:
    """Repeats of a unit are no new evidence about other units, so the interval counts units."""
    return RateEstimate(hits / total, *wilson(hits / repeats, total / repeats))


@dataclass(frozen=True, slots=True)
class Rate:
    """None wherever there is no denominator."""

    value: float | None
    """Over scored units."""
    low: float | None
    high: float | None
    worst: float | None
    """Over all planned units, had every unscored one gone wrong."""
    best: float | None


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
    repeats: int = 1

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
            COVERAGE: self.planned,
            RIGHT_REASON: self.reason_met + self.reason_unmet + self.reason_unscored,
        }
        return needed.get(metric, min(self.positives, self.negatives)) > 0

    def rate(self, metric: str) -> Rate:
        seen = self.estimate(metric)
        worst, best = self.extremes(metric) if self.unscored else (seen, seen)
        return Rate(
            value=seen.value if seen else None,
            low=seen.low if seen else None,
            high=seen.high if seen else None,
            worst=worst.value if worst else None,
            best=best.value if best else None,
        )

    def extremes(self, metric: str) -> tuple[RateEstimate | None, RateEstimate | None]:
        """The estimate had every unscored unit gone wrong, and had every one gone right."""
        if metric == COVERAGE:
            return self.estimate(metric), self.estimate(metric)
        settled = replace(self, unscored_positives=0, unscored_negatives=0, reason_unscored=0)
        worst = replace(
            settled,
            fn=self.fn + self.unscored_positives,
            fp=self.fp + self.unscored_negatives,
            reason_unmet=self.reason_unmet + self.reason_unscored,
        )
        best = replace(
            settled,
            tp=self.tp + self.unscored_positives,
            tn=self.tn + self.unscored_negatives,
            reason_met=self.reason_met + self.reason_unscored,
        )
        return worst.estimate(metric), best.estimate(metric)

    def estimate(self, metric: str) -> RateEstimate | None:
        """Over the scored units."""
        tp, fp, tn, fn = self.tp, self.fp, self.tn, self.fn
        if metric == "recall":
            return self._share(tp, fn)
        if metric == "fpr":
            return self._share(fp, tn)
        if metric == COVERAGE:
            return self._share(tp + fp + tn + fn, self.unscored)
        if metric == RIGHT_REASON:
            return self._share(self.reason_met, self.reason_unmet)
        # With one class alone, the rest would flatter: no false alarm is possible, or no miss.
        return self._of_both_classes(metric) if tp + fn and tn + fp else None

    def _of_both_classes(self, metric: str) -> RateEstimate | None:
        tp, fp, tn, fn = self.tp, self.fp, self.tn, self.fn
        if metric == "precision":
            return self._share(tp, fp)
        if metric == "accuracy":
            return self._share(tp + tn, fp + fn)
        k = self.repeats
        if metric == "f1":
            interval = f1_interval(tp / k, fp / k, fn / k)
            return RateEstimate(2 * tp / (2 * tp + fp + fn), *interval)
        if (value := mcc(tp, fp, tn, fn)) is None:
            return None
        return RateEstimate(value, *mcc_interval(tp / k, fp / k, tn / k, fn / k))

    def _share(self, hits: int, others: int) -> RateEstimate | None:
        return proportion(hits, hits + others, self.repeats) if hits + others else None


def marks(row: Row, policy: Policy) -> Marks:
    cell = policy.cell(row.unit.label, row.result)
    if not policy.is_positive(row.unit.label):
        return (cell or "unscored_negatives",)
    if not row.unit.expect:
        return (cell or "unscored_positives",)
    if cell is None:
        return ("unscored_positives", "reason_unscored")
    return (cell, "reason_met" if cell is Cell.TP and row.as_expected else "reason_unmet")


def tally(marked: Iterable[Marks], repeats: int = 1) -> Tally:
    counts: Counter[str] = Counter()
    for fields, rows in Counter(marked).items():
        for field in fields:
            counts[field] += rows
    return Tally(**counts, repeats=repeats)


def wilson(hits: float, total: float) -> Interval:
    """The Wilson score interval of a proportion. ``total`` must be above zero.

    Counts may be fractions, as when repeats are scaled down to units.
    """
    centre = (hits + Z95**2 / 2) / (total + Z95**2)
    half = Z95 * math.sqrt(hits * (total - hits) / total + Z95**2 / 4) / (total + Z95**2)
    # At the ends, rounding must not leave the value outside its own interval.
    return (centre - half if hits > 0 else 0.0, centre + half if hits < total else 1.0)


def f1_interval(tp: float, fp: float, fn: float) -> Interval:
    """F1 is 2J / (1 + J) for the proportion J = TP / (TP + FP + FN), so J's interval maps to it."""
    low, high = wilson(tp, tp + fp + fn)
    return 2 * low / (1 + low), 2 * high / (1 + high)


def mcc(tp: float, fp: float, tn: float, fn: float) -> float | None:
    margins = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
    return (tp * tn - fp * fn) / math.sqrt(margins) if margins else None


def mcc_interval(tp: float, fp: float, tn: float, fn: float) -> Interval:
    """The delta method on Fisher's z, with half a unit added so that no cell is empty."""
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
