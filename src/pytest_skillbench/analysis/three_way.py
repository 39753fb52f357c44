"""SkillTrustBench's official metrics, under its own keys and conventions.

Unlike ours, they leave unscored units out, give 0.0 for a division by zero, and ignore the policy.
"""

from collections import Counter
from dataclasses import dataclass

from pytest_skillbench.model.run import Run
from pytest_skillbench.model.scan import Scored
from pytest_skillbench.model.unit import Label

OFFICIAL_WORDS = {
    Label.BENIGN: "normal",
    Label.SUSPICIOUS: "suspicious",
    Label.MALICIOUS: "malicious",
}


@dataclass(frozen=True, slots=True)
class LabelScores:
    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True, slots=True)
class ThreeWay:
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
    """By label, then by verdict."""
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


def _scores(pairs: Counter[tuple[Label, Label]], label: Label) -> LabelScores:
    support = sum(pairs[label, verdict] for verdict in Label)
    precision = _ratio(pairs[label, label], sum(pairs[truth, label] for truth in Label))
    recall = _ratio(pairs[label, label], support)
    return LabelScores(
        precision, recall, _ratio(2 * precision * recall, precision + recall), support
    )


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
