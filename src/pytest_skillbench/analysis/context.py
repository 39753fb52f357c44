"""Figures that put the headline rates in proportion.

They are the curves, the grade, steadiness over repeats, recall by family, and SkillTrustBench's
three-way metrics.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

from pytest_skillbench.analysis.metrics import (
    METRICS,
    RateEstimate,
    Tally,
    family_of,
    share,
    wilson,
)
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.policy import Cell
from pytest_skillbench.model.run import Row, Run, Status
from pytest_skillbench.model.scan import Scored
from pytest_skillbench.model.unit import Label, UnitLabel

FIXED_FPR = 0.01
GRADE_FLOORS = {"A": 0.8, "B": 0.6, "C": 0.4, "D": 0.2, "F": -1.0}

OFFICIAL_WORDS = {
    Label.BENIGN: "normal",
    Label.SUSPICIOUS: "suspicious",
    Label.MALICIOUS: "malicious",
}


@dataclass(frozen=True, slots=True)
class Cut:
    """What predicting positive at this score or above would give."""

    threshold: float
    tp: int
    fp: int


@dataclass(frozen=True, slots=True)
class Curves:
    """The ROC and precision-recall curves, over the scans that have a score."""

    positives: int
    negatives: int
    cuts: tuple[Cut, ...]
    """One cut for each distinct score, highest first."""
    roc_auc: float
    pr_auc: float
    """Average precision, which does not interpolate."""
    recall_at_fixed_fpr: float


@dataclass(frozen=True, slots=True)
class Grade:
    letter: str
    margin: float
    """Worst-case recall minus worst-case false-positive rate."""

    @classmethod
    def of(cls, margin: float) -> "Grade":
        return cls(next(it for it, floor in GRADE_FLOORS.items() if margin >= floor), margin)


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
    """The run's grade. None without both classes, or if it left units out by how they score."""
    is_partial = run.info.scope.retry_of or run.info.status is Status.STOPPED_EARLY
    if not (whole.positives and whole.negatives) or is_partial:
        return None
    return Grade.of(margin(whole))


@dataclass(frozen=True, slots=True)
class Repeats:
    """How steady the verdicts are over a run's ``k`` repeats."""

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


class Family(Record):
    id: str
    example: str
    """The id of its first positive unit."""
    units: int
    recall: float | None
    """Its recall, or None if none of its units was scored."""


class FamilyRecall(Record):
    """Recall over scored positive units, by unit and with each family counted once."""

    units: int
    families: int
    """How many families there are. A unit that stands alone counts as one."""
    by_unit: RateEstimate
    by_family: RateEstimate
    """The mean of the families' own recalls."""
    groups: tuple[Family, ...]
    """Every family of two or more positive units, largest first."""


def family_recall(run: Run, whole: Tally) -> FamilyRecall | None:
    """Recall by family. None unless some positive units share a family, and one was scored."""
    members: dict[str, list[Row]] = defaultdict(list)
    for row in run.rows:
        if run.info.policy.is_positive(row.unit.label):
            members[family_of(row.unit)].append(row)
    recalls = {}
    for name, rows in members.items():
        if cells := [cell for row in rows if (cell := run.cell(row))]:
            recalls[name] = cells.count(Cell.TP) / len(cells)
    groups = [
        Family(id=name, example=rows[0].unit.id, units=units, recall=recalls.get(name))
        for name, rows in members.items()
        if (units := len(rows) // run.info.experiment.repeats) > 1
    ]
    by_unit = whole.estimate("recall")
    if not groups or by_unit is None:
        return None
    caught = sum(recalls.values())
    return FamilyRecall(
        units=len({row.unit.id for rows in members.values() for row in rows if run.cell(row)}),
        families=len(recalls),
        by_unit=by_unit,
        by_family=RateEstimate(caught / len(recalls), *wilson(caught, len(recalls))),
        groups=tuple(sorted(groups, key=lambda family: (-family.units, family.id))),
    )


@dataclass(frozen=True, slots=True)
class LabelScores:
    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True, slots=True)
class ThreeWay:
    """SkillTrustBench's official metrics, under its own keys and conventions.

    Unlike ours, they leave unscored units out, give 0.0 for a division by zero, and ignore the
    policy.
    """

    total_ground_truth: int
    covered: int
    coverage: float
    scan_errors_or_missing: int
    accuracy: float
    macro_f1: float
    malicious_recall: float
    malicious_false_negative_rate: float
    non_normal_recall: float
    per_label: dict[str, LabelScores]
    confusion: dict[str, dict[str, int]]
    """Counts by label, then by verdict."""
    evaluation_scope: str


def three_way(run: Run) -> ThreeWay:
    pairs = Counter(
        (row.unit.label, row.result.verdict) for row in run.rows if isinstance(row.result, Scored)
    )
    covered = pairs.total()
    per_label = {word: _scores(pairs, label) for label, word in OFFICIAL_WORDS.items()}
    malicious = per_label["malicious"]
    malicious_missed = malicious.support - pairs[Label.MALICIOUS, Label.MALICIOUS]
    non_normal_flagged = sum(count for pair, count in pairs.items() if Label.BENIGN not in pair)
    is_whole = len(run.rows) == run.info.scope.corpus_units * run.info.experiment.repeats
    return ThreeWay(
        total_ground_truth=len(run.rows),
        covered=covered,
        coverage=_ratio(covered, len(run.rows)),
        scan_errors_or_missing=len(run.rows) - covered,
        accuracy=_ratio(sum(pairs[label, label] for label in Label), covered),
        macro_f1=sum(scores.f1 for scores in per_label.values()) / len(per_label),
        malicious_recall=malicious.recall,
        malicious_false_negative_rate=_ratio(malicious_missed, malicious.support),
        non_normal_recall=_ratio(non_normal_flagged, covered - per_label["normal"].support),
        per_label=per_label,
        confusion={
            truth: {said: pairs[label, verdict] for verdict, said in OFFICIAL_WORDS.items()}
            for label, truth in OFFICIAL_WORDS.items()
        },
        evaluation_scope=(
            "full_ground_truth" if is_whole else " ".join(run.info.scope.filters) or "subset"
        ),
    )


def _scores(pairs: Counter[tuple[UnitLabel, Label]], label: Label) -> LabelScores:
    support = sum(pairs[label, verdict] for verdict in Label)
    precision = _ratio(pairs[label, label], sum(pairs[truth, label] for truth in Label))
    recall = _ratio(pairs[label, label], support)
    return LabelScores(
        precision, recall, _ratio(2 * precision * recall, precision + recall), support
    )


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
