"""Signs in a run's results that its scanner's profile is wrong, though it gave a number."""

import math
from itertools import pairwise

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.model.exit_hint import mending_exit_codes
from pytest_skillbench.model.scan import Failed
from pytest_skillbench.model.text import counted

_SAFER = "higher_is_safer"
# "Far below 0.5" is further than one useless score in twenty would fall, and by this gap at least.
_SPREADS, _LEAST_GAP = 1.645, 0.05


def profile_hints(assessment: Assessment) -> list[str]:
    hints = (_backwards_score(assessment), _exit_codes(assessment), _threshold_sign(assessment))
    return [hint for hint in hints if hint]


def _is_negated(assessment: Assessment) -> bool:
    return assessment.run.info.scanner.settings.get("score_direction") == _SAFER


def _backwards_score(assessment: Assessment) -> str | None:
    curves, info = assessment.curves, assessment.run.info
    # A built-in adapter knows its scanner's direction, and has no key to turn it.
    if curves is None or info.scanner.gives_score or info.scope.retry_of:
        return None
    positives, negatives = curves.positives / info.repeats, curves.negatives / info.repeats
    scans = curves.positives + curves.negatives
    # The Mann-Whitney spread of a score that knows nothing. Many equal scores narrow it.
    totals = [0, *(cut.tp + cut.fp for cut in curves.cuts)]
    tied = sum(((high - low) / scans) ** 3 for low, high in pairwise(totals))
    spread = math.sqrt((positives + negatives + 1) * (1 - tied) / (12 * positives * negatives))
    if curves.roc_auc >= 0.5 - max(_SPREADS * spread, _LEAST_GAP):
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


def _exit_codes(assessment: Assessment) -> str | None:
    found = [
        mending
        for row in assessment.run.rows
        if isinstance(row.result, Failed)
        and row.result.reason == "exit_code"
        and (mending := mending_exit_codes(row.result.message))
    ]
    if not found:
        return None
    codes = sorted({code for each in found for code in each})
    return (
        f"The scanner's exit code voided a readable report in {counted(len(found), 'scan')}. If it "
        f"exits so for a finding, set exit_codes = {codes} in its profile."
    )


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
