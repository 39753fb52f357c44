"""What a reader must know before believing a run's figures."""

import math
from collections.abc import Iterator
from itertools import pairwise

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.context import Curves
from pytest_skillbench.model.run import Status
from pytest_skillbench.model.scan import Outcome, Scored
from pytest_skillbench.model.text import counted
from pytest_skillbench.model.unit import Label
from pytest_skillbench.reports.wording import METRIC_NAMES, figure, p_value

_SAFER = "higher_is_safer"
_LEAST_GAP, _LEAST_SCANS = 0.05, 3


def notices(assessment: Assessment) -> list[str]:
    """One sentence or two for each. Every view of the run shows them all."""
    info = assessment.run.info
    said = [_ending(assessment)]
    if info.ending.voided:
        said.insert(0, f"Void, so these figures prove nothing: {info.ending.voided.rstrip('.')}.")
    if info.scope.retry_of:
        said.append(
            f"Biased subset: only the units that run {info.scope.retry_of} got wrong or did not "
            "score. These are not the scanner's rates on the corpus."
        )
    if info.scope.shard:
        index, shards = info.scope.shard
        said.append(f"Shard {index} of {shards}: merge the shards for the figures of the whole.")
    said += [_corrections(assessment), *_holdout_gaps(assessment)]
    if not info.experiment.blind:
        said.append("Unblinded: the scanner saw original names and files, which may show labels.")
    if assessment.presumed:
        said.append(
            f"Presumed labels: {counted(assessment.presumed, 'unit')} with no label but that of "
            "the collection."
        )
    said += profile_hints(assessment)
    said.append(_missing_class(assessment))
    said += info.provenance.warnings
    # One that starts with an option is about the command line.
    said += [it if it.startswith("--") else f"Corpus warning: {it}" for it in info.corpus.warnings]
    return [notice for notice in said if notice]


def _corrections(assessment: Assessment) -> str | None:
    if not (corrected := assessment.corrected):
        as_published = assessment.run.info.corpus.as_published
        return "Published labels: the corrections are set aside." if as_published else None
    published = corrected.published
    rates = []
    for metric, name in (("recall", "recall"), ("fpr", "FPR")):
        if published.in_scope(metric):
            rate = published.rate(metric)
            worst = "" if rate.worst == rate.value else f" (worst case {figure(rate.worst)})"
            rates.append(f"{name} {figure(rate.value)}{worst}")
    return (
        f"Corrections: {counted(corrected.relabelled, 'unit')} relabelled, "
        f"{corrected.excluded:,} excluded."
    ) + f" On the published labels: {', '.join(rates)}." * bool(rates)


def _holdout_gaps(assessment: Assessment) -> Iterator[str]:
    if not (holdout := assessment.holdout):
        return
    carried = assessment.comparison.carry_over if assessment.comparison else ()
    if any(each.answer == "no" for each in carried):
        yield "The gain over the baseline does not carry over to the holdout."
    for gap in holdout.gaps:
        dev, held_out = (
            figure(part.rate(gap.metric).value) for part in (holdout.dev, holdout.held_out)
        )
        yield (
            f"Fitted to the units in sight: {METRIC_NAMES[gap.metric]} is {dev} on them and "
            f"{held_out} on the holdout, a gap too wide for luck ({p_value(gap.p_value)}). On new "
            "skills, expect the holdout's figure."
        )


def _ending(assessment: Assessment) -> str | None:
    info, planned = assessment.run.info, assessment.planned_scans
    done = f"{planned - assessment.outcomes[Outcome.NOT_SCANNED]:,} of {planned:,} scans"
    if info.status is Status.STOPPED_EARLY:
        decided = ", ".join(
            f"{decision.gate} {'passed' if decision.passed else 'failed'}"
            for decision in info.ending.early_decisions
        )
        return (
            f"Stopped early, after {done}"
            + (f", once a sequential test had decided: {decided}. " if decided else ". ")
            + "Rates are rough, and worst cases count the skipped units as wrong."
        )
    if info.status is Status.INTERRUPTED:
        # A void run's own notice has given the cause.
        reason = (
            f": {info.ending.stop_reason.rstrip('.')}"
            if info.ending.stop_reason and not info.ending.voided
            else ""
        )
        return f"Interrupted after {done}{reason}."
    return f"Still running, at {done}." if info.status is Status.RUNNING else None


def _missing_class(assessment: Assessment) -> str | None:
    whole, info = assessment.whole, assessment.run.info
    if bool(whole.positives) == bool(whole.negatives) or whole.planned == 1:
        return None
    absent, rate, flagging = "benign", "recall", "everything"
    if whole.negatives:
        absent, rate, flagging = "malicious", f"the {METRIC_NAMES['fpr']}", "nothing"
    notice = (
        f"No {absent} unit is in scope, so only {rate} is measured. A scanner that flags "
        f"{flagging} would look perfect."
    )
    for option in info.scope.filters:
        if option.startswith("-k"):
            expression = option.removeprefix("-k").strip(" =").strip("'\"")
            return f'{notice} For the other rates, use -k "{expression} or {absent}".'
    return notice


def profile_hints(assessment: Assessment) -> list[str]:
    """Signs in the results that the scanner's profile is wrong, though it gave a number."""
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
