import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pytest_skillbench.analysis.metrics import f1_interval, mcc, mcc_interval, wilson

counts = st.integers(0, 5000)


@given(counts, counts.map(lambda others: others + 1), st.booleans())
def test_wilson_agrees_with_scipy(some, others, swap):
    hits, total = others if swap else some, some + others
    expected = stats.binomtest(hits, total).proportion_ci(method="wilson")
    assert wilson(hits, total) == pytest.approx((expected.low, expected.high), abs=1e-12)


@pytest.mark.parametrize("total", [1, 3, 10, 4000])
def test_wilson_holds_a_perfect_or_an_empty_score_exactly(total):
    assert wilson(0, total)[0] == 0
    assert wilson(total, total)[1] == 1


def f1_of(tp, fp, tn, fn):
    return 2 * tp / (2 * tp + fp + fn)


INTERVALS = [(f1_of, lambda tp, fp, tn, fn: f1_interval(tp, fp, fn)), (mcc, mcc_interval)]


@pytest.mark.parametrize(("statistic", "interval"), INTERVALS)
def test_f1_and_mcc_intervals_agree_with_a_bootstrap(statistic, interval):
    cells = np.array([356, 96, 904, 644])
    draws = np.random.default_rng(0).multinomial(cells.sum(), cells / cells.sum(), 5000)
    expected = np.quantile([statistic(*draw) for draw in draws.tolist()], [0.025, 0.975])
    assert interval(*cells.tolist()) == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize(("statistic", "interval"), INTERVALS)
@pytest.mark.parametrize("shares", [(0.3, 0.07, 0.43, 0.2), (0.48, 0.01, 0.49, 0.02)])
def test_f1_and_mcc_intervals_cover_the_truth_on_a_small_corpus(statistic, interval, shares):
    draws = np.random.default_rng(0).multinomial(60, shares, 2000).tolist()
    ends = [interval(*draw) for draw in draws]
    assert np.mean([low <= statistic(*shares) <= high for low, high in ends]) > 0.935


@given(counts, counts, counts, counts)
def test_the_mcc_interval_holds_its_value_and_is_never_a_point(tp, fp, tn, fn):
    low, high = mcc_interval(tp, fp, tn, fn)
    value = mcc(tp, fp, tn, fn)
    assert -1 <= low < high <= 1
    assert value is None or low <= value <= high
