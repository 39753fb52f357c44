from statistics import NormalDist

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from pytest_skillbench.analysis.areas import areas, weighted_areas
from support.assessments import rows_of
from support.runs import make_row, make_run


def drawn(random, families, shift, largest=1):
    """Scores are N(shift, 1) against N(0, 1), and a family shares 90% of their variance."""
    rows = []
    for label, mean in (("benign", 0), ("malicious", shift)):
        for number in range(families):
            centre, family = random.normal(mean, 0.9**0.5), f"{label}-{number}"
            scores = random.normal(centre, 0.1**0.5, random.integers(1, largest + 1))
            rows += [
                make_row(f"{family}-{n}", label, "benign", score=float(it), family=family)
                for n, it in enumerate(scores)
            ]
    return make_run(rows)


def test_weighted_areas_agree_with_scikit_learn():
    weights = np.random.default_rng(1).exponential(size=(2, 12))
    weights[:, 0] = weights[0, 3] = weights[1, 5] = 0
    data = [0] * 12 + [1] * 12, [*range(12, 0, -1)] * 2
    oracles = (roc_auc_score, average_precision_score)
    expected = [oracle(*data, sample_weight=weights.ravel()) for oracle in oracles]
    assert weighted_areas(*weights) == pytest.approx(expected)


def test_the_intervals_hold_the_values_and_are_the_same_every_time():
    run = drawn(np.random.default_rng(2), 20, 1)
    data = [it.unit.label == "malicious" for it in run.rows], [it.result.score for it in run.rows]
    roc, pr = areas(run, 100)
    assert roc.low < roc.value == pytest.approx(roc_auc_score(*data))
    assert pr.high > pr.value == pytest.approx(average_precision_score(*data))
    assert areas(run, 100) == (roc, pr)


def test_copies_do_not_narrow_an_interval_and_perfect_order_proves_little():
    def low(copies):
        rows = [
            row
            for n in range(5)
            for shape in ({"tp": copies, "score": 9}, {"tn": copies, "score": 1})
            for row in rows_of(**shape, prefix=str(n), family=f"{n}-{shape['score']}")
        ]
        return areas(make_run(rows), 200)[0].low

    assert low(10) == pytest.approx(low(1))
    assert low(1) < 0.8


def test_a_run_without_scores_has_no_areas():
    assert areas(make_run(rows_of(tp=2, tn=2))) is None


@pytest.mark.slow
@pytest.mark.parametrize(("families", "shift", "largest"), [(60, 1, 1), (25, 1, 8), (15, 3, 4)])
def test_the_intervals_cover_the_true_areas(families, shift, largest):
    random, normal = np.random.default_rng(3), NormalDist()
    cuts = np.linspace(12, -8, 4001)
    masses = (np.diff([normal.cdf(mean - cut) for cut in cuts]) for mean in (0, shift))
    truths = weighted_areas(*masses)
    assert truths[0] == pytest.approx(normal.cdf(shift / 2**0.5), abs=1e-3)
    trials = (areas(drawn(random, families, shift, largest), 300) for _ in range(150))
    covered = [
        [it.low <= truth <= it.high for it, truth in zip(found, truths, strict=True)]
        for found in trials
    ]
    shares = np.mean(covered, axis=0)
    print(shares)
    assert min(shares) >= 0.93
