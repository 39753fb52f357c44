"""95% intervals for the areas under a run's ROC and precision-recall curves."""

import numpy as np
from numpy.typing import NDArray

from pytest_skillbench.analysis.context import curves
from pytest_skillbench.analysis.metrics import RateEstimate, family_of
from pytest_skillbench.model.run import Run
from pytest_skillbench.model.scan import Scored

_DRAWS = 1000
_SEED = 0

Weights = NDArray[np.float64]


def areas(run: Run, draws: int = _DRAWS) -> tuple[RateEstimate, RateEstimate] | None:
    """The ROC area and the average precision. None if the run has no curves.

    This is a Bayesian bootstrap, in which each draw gives each family one random weight. Each class
    also gets half a made-up family, scored wrongly for the low end and rightly for the high end.
    Without it, a few units that happen to be in perfect order would give an interval of no width.
    """
    if not (found := curves(run)):
        return None
    # The first and the last place are kept for the made-up families.
    places = {cut.threshold: place for place, cut in enumerate(found.cuts, 1)}
    size = len(places) + 2
    families: dict[str, int] = {}
    scans = [
        (
            run.info.policy.is_positive(row.unit.label),
            places[row.result.score],
            families.setdefault(family_of(row.unit), len(families)),
        )
        for row in run.rows
        if isinstance(row.result, Scored) and row.result.score is not None
    ]
    positive, place, family = np.array(scans).T
    cell = positive * size + place
    # For each class, the size of the average scan's family.
    copies = [np.bincount(it)[it].mean() for it in (family[positive == n] for n in (0, 1))]
    random = np.random.default_rng(_SEED)
    lows: list[tuple[float, float]] = []
    highs: list[tuple[float, float]] = []
    for _ in range(draws):
        weights = random.exponential(size=len(families))[family]
        drawn = np.bincount(cell, weights, 2 * size).astype(np.float64).reshape(2, size)
        made_up = random.gamma(0.5, copies)
        for ends, where in ((lows, [0, -1]), (highs, [-1, 0])):
            padded = drawn.copy()
            padded[[0, 1], where] = made_up
            ends.append(weighted_areas(*padded))
    low, high = np.quantile(lows, 0.025, axis=0), np.quantile(highs, 0.975, axis=0)
    roc, pr = (
        RateEstimate(value, min(float(low[n]), value), min(max(float(high[n]), value), 1.0))
        for n, value in enumerate((found.roc_auc, found.pr_auc))
    )
    return roc, pr


def weighted_areas(negatives: Weights, positives: Weights) -> tuple[float, float]:
    """Both areas, from the weight of each class at each score, highest first."""
    tp, fp = positives.cumsum(), negatives.cumsum()
    precision = np.divide(tp, tp + fp, out=np.zeros_like(tp), where=tp > 0)
    return negatives @ (tp - positives / 2) / (tp[-1] * fp[-1]), positives @ precision / tp[-1]
