"""Figures that put the headline rates in proportion: curves, the grade, and steadiness."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from pytest_skillbench.analysis.metrics import METRICS, RateEstimate, Tally, family_of, share
from pytest_skillbench.model.run import Run, Status
from pytest_skillbench.model.scan import Scored

FIXED_FPR = 0.01
GRADE_FLOORS = {"A": 0.8, "B": 0.6, "C": 0.4, "D": 0.2, "F": -1.0}


@dataclass(frozen=True, slots=True)
class Cut:
    """What predicting positive at this score or above would give."""

    threshold: float
    tp: int
    fp: int


@dataclass(frozen=True, slots=True)
class Curves:
    """Over the scored scans that have a score."""

    positives: int
    negatives: int
    cuts: tuple[Cut, ...]
    """One for each distinct score, highest first."""
    roc_auc: float
    pr_auc: float
    """Average precision, which does not interpolate."""
    recall_at_fixed_fpr: float


@dataclass(frozen=True, slots=True)
class Grade:
    letter: str
    margin: float
    """Worst-case recall minus worst-case false-positive rate."""


def flag_everything(whole: Tally) -> dict[str, float | None]:
    """The metrics of a scanner that calls every planned unit positive."""
    flagged = Tally(tp=whole.positives, fp=whole.negatives)
    return {metric: flagged.rate(metric).value for metric in METRICS}


def precision_at(prevalence: float, recall: float | None, fpr: float | None) -> float | None:
    """The precision to expect where this share of all units is positive."""
    if recall is None or fpr is None:
        return None
    caught, false_alarms = prevalence * recall, (1 - prevalence) * fpr
    return caught / (caught + false_alarms) if caught + false_alarms else None


def curves(run: Run) -> Curves | None:
    is_positive = run.info.policy.is_positive
    counts = Counter(
        (row.result.score, is_positive(row.unit.label))
        for row in run.rows
        if isinstance(row.result, Scored) and row.result.score is not None
    )
    cuts = []
    tp = fp = 0
    roc_area = pr_area = 0.0
    for score in sorted({score for score, _ in counts}, reverse=True):
        more_tp, more_fp = counts[score, True], counts[score, False]
        roc_area += more_fp * (tp + more_tp / 2)
        tp, fp = tp + more_tp, fp + more_fp
        pr_area += more_tp * tp / (tp + fp)
        cuts.append(Cut(score, tp, fp))
    if not tp or not fp:
        return None
    affordable = max((cut.tp for cut in cuts if cut.fp / fp <= FIXED_FPR), default=0)
    return Curves(tp, fp, tuple(cuts), roc_area / (tp * fp), pr_area / tp, affordable / tp)


def margin(whole: Tally) -> float:
    """Worst-case recall minus false-positive rate. A rate that is out of scope adds nothing."""
    recall, fpr = whole.rate("recall").worst, whole.rate("fpr").worst
    return round((recall or 0) - (fpr or 0), 12)  # or 0.7 - 0.1 would fall short of 0.6


def grade(run: Run, whole: Tally) -> Grade | None:
    """None without both classes, and for runs that leave units out by how they score."""
    is_partial = run.info.scope.retry_of or run.info.status is Status.STOPPED_EARLY
    if not (whole.positives and whole.negatives) or is_partial:
        return None
    lead = margin(whole)
    return Grade(next(letter for letter, floor in GRADE_FLOORS.items() if lead >= floor), lead)


@dataclass(frozen=True, slots=True)
class Repeats:
    k: int
    pass_at_k: RateEstimate
    """Units that were right at least once. An unscored scan is not right."""
    pass_hat_k: RateEstimate
    """Units that were right every time."""
    flip_rate: RateEstimate | None
    """Units that were both right and wrong, of those scored at least twice."""
    flipping: tuple[str, ...]


def repeats(run: Run) -> Repeats | None:
    k = run.info.experiment.repeats
    if k == 1 or not run.rows:
        return None
    answers: dict[str, list[bool]] = defaultdict(list)
    for row in run.rows:
        right = answers[row.unit.id]
        if cell := run.cell(row):
            right.append(not cell.wrong)
    families = {row.unit.id: family_of(row.unit) for row in run.rows}
    units = [(families[unit], right) for unit, right in answers.items()]
    once = share((family, any(right)) for family, right in units)
    always = share((family, sum(right) == k) for family, right in units)
    assert once
    assert always
    return Repeats(
        k=k,
        pass_at_k=once,
        pass_hat_k=always,
        flip_rate=share((family, len(set(right)) > 1) for family, right in units if len(right) > 1),
        flipping=tuple(unit for unit, right in answers.items() if len(set(right)) > 1),
    )
