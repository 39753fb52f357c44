"""Signs in a run's results that its scanner's profile is wrong, though it gave a number."""

import math
from itertools import pairwise

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.context import Curves
from pytest_skillbench.model.scan import Scored
from pytest_skillbench.model.unit import Label

_SAFER = "higher_is_safer"
_LEAST_GAP, _LEAST_SCANS = 0.05, 3


def profile_hints(assessment: Assessment) -> list[str]:
    hints = (_backwards_score(assessment), _threshold_sign(assessment))
    return [hint for hint in hints if hint]


def _is_negated(assessment: Assessment) -> bool:
    return assessment.run.info.scanner.settings.get("score_direction") == _SAFER


def _backwards_score(assessment: Assessment) -> str | None:
    curves, info = assessment.curves, assessment.run.info
    # A built-in adapter knows its scanner's direction, and has no key to turn it.
    if curves is None or info.scanner.gives_score or info.scope.retry_of:
        return None
    gap = 0.5 - curves.roc_auc
    is_enough = min(curves.positives, curves.negatives) >= _LEAST_SCANS
    is_far_below = is_enough and gap > max(
        _chance_spread(curves, info.experiment.repeats), _LEAST_GAP
    )
    if not (is_far_below or (gap > 0 and _falls_as_verdicts_rise(assessment))):
        return None
    remedy = f'If a high score means safe, add score_direction = "{_SAFER}" to its profile'
    if _is_negated(assessment):
        remedy = "If a high score means dangerous, remove score_direction from its profile"
    if info.scanner.adapter == "predictions":
        remedy = "If a high score means safe, negate the scores"
    return (
        f"The score may point the wrong way: its ROC area is {curves.roc_auc:.2f}, and chance "
        f"gives 0.5. {remedy}."
    )


def _chance_spread(curves: Curves, repeats: int) -> float:
    """Mann and Whitney's standard deviation of a useless score's area. Ties narrow it."""
    positives, negatives = curves.positives / repeats, curves.negatives / repeats
    totals = [0, *(cut.tp + cut.fp for cut in curves.cuts)]
    tied = sum(((high - low) / totals[-1]) ** 3 for low, high in pairwise(totals))
    return math.sqrt((positives + negatives + 1) * (1 - tied) / (12 * positives * negatives))


def _falls_as_verdicts_rise(assessment: Assessment) -> bool:
    """This needs no labels, so it shows in a few scans, and for a weak scanner too."""
    scores: dict[Label, list[float]] = {verdict: [] for verdict in Label}
    for row in assessment.run.rows:
        if isinstance(row.result, Scored) and row.result.score is not None:
            scores[row.result.verdict].append(row.result.score)
    mildest_first = [each for each in scores.values() if each]
    return len(mildest_first) > 1 and max(mildest_first[-1]) < min(mildest_first[0])


def _threshold_sign(assessment: Assessment) -> str | None:
    threshold, curves = assessment.run.info.policy.threshold, assessment.curves
    if threshold is None or not _is_negated(assessment):
        return None
    if threshold <= 0 or (curves and curves.cuts[0].threshold >= threshold):
        return None
    return (
        "This scanner's scores are stored negated, so that higher is more dangerous. To flag its "
        f"scores of {threshold:g} and below, give the threshold as {-threshold:g}."
    )
