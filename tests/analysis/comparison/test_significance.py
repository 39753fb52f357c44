"""The paired statistics, against scipy and statsmodels."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.power import NormalIndPower

from pytest_skillbench.analysis.comparison.significance import (
    growth_needed,
    holm,
    net_interval,
    sign_flip_p,
)


@pytest.mark.parametrize(
    ("up", "down"), [(1, 0), (7, 0), (3, 3), (2, 11), (492, 449), (200, 0), (20_000, 20_500)]
)
def test_votes_of_one_give_mcnemars_exact_test(up, down):
    p_value = sign_flip_p([1] * up + [-1] * down + [0] * 5)
    assert p_value == pytest.approx(stats.binomtest(up, up + down).pvalue, abs=1e-10)
    assert p_value == pytest.approx(mcnemar([[9, up], [down, 9]]).pvalue, abs=1e-10)


@given(st.lists(st.integers(-5, 5), min_size=2, max_size=8))
def test_weighted_votes_give_the_exact_permutation_test(votes):
    expected = stats.permutation_test([votes], np.sum, permutation_type="samples").pvalue
    assert sign_flip_p(votes) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    "p_values", [[0.03], [0.05], [0.01, 0.03], [0.03, 0.01], [0.03, 0.03], [0.5, 0.019]]
)
def test_holm_agrees_with_statsmodels(p_values):
    assert holm(p_values, 0.04) == list(multipletests(p_values, 0.04, method="holm")[0])


def test_without_families_the_interval_is_that_of_a_mean_with_two_units_added():
    changes = [1] * 30 + [-1] * 12 + [0] * 158
    padded = [*changes, 1, -1]
    expected = stats.norm.interval(0.95, np.mean(padded), stats.sem(padded))
    assert net_interval((change, 1) for change in changes) == pytest.approx(expected)


def test_with_equal_families_the_interval_is_the_cluster_robust_one():
    chance = random.Random(0)
    families = [[chance.choice((-1, 0, 0, 1, 1)) for _ in range(3)] for _ in range(40)]
    padded = np.array([*families, [1] * 3, [-1] * 3])
    fit = OLS(padded.ravel(), np.ones(padded.size)).fit(
        cov_type="cluster", cov_kwds={"groups": np.repeat(range(len(padded)), 3)}, use_t=False
    )
    interval = net_interval(((sum(family), 3) for family in families), repeats=3)
    assert interval == pytest.approx(tuple(fit.conf_int()[0]))


def test_the_interval_covers_the_truth_as_often_as_it_says():
    draws = np.random.default_rng(0).multinomial(100, [0.06, 0.02, 0.92], size=1000)
    intervals = [net_interval([(1, 1)] * a + [(-1, 1)] * b + [(0, 1)] * c) for a, b, c in draws]
    assert 0.94 <= np.mean([low <= 0.04 <= high for low, high in intervals]) <= 0.99


def test_the_growth_needed_gives_80_percent_power():
    votes = [1] * 492 + [-1] * 449
    flips = len(votes) * growth_needed(sum(votes), votes, alpha=0.02)
    power = NormalIndPower().power(sum(votes) / len(votes), flips, alpha=0.02, ratio=0)
    assert power == pytest.approx(0.8, abs=1e-4)
