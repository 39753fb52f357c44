import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact
from sklearn.metrics import balanced_accuracy_score

from pytest_skillbench.audit.leaks import OneVersusRest, unit_set


def units_where(flags):
    return unit_set((index for index, flag in enumerate(flags) if flag), len(flags))


@given(st.tuples(*[st.integers(0, 60)] * 4).filter(lambda c: c[0] + c[1] and c[2] + c[3]))
def test_scores_agree_with_scipy_and_scikit_learn(counts):
    tp, fn, fp, tn = counts
    truth = [True] * (tp + fn) + [False] * (fp + tn)
    guesses = [True] * tp + [False] * fn + [True] * fp + [False] * tn
    score = OneVersusRest(truth).score(units_where(guesses))
    assert score.balanced_accuracy == pytest.approx(balanced_accuracy_score(truth, guesses))
    assert score.chance == pytest.approx(fisher_exact([[tp, fn], [fp, tn]], "greater").pvalue)


def test_memorising_units_earns_nothing():
    contest = OneVersusRest([True] * 10 + [False] * 10)
    one_for_each_unit = [1 << index for index in range(20)]
    assert contest.cross_validate(one_for_each_unit).balanced_accuracy == 0.5


def test_partial_clues_add_up_and_noise_is_left_out():
    rng = random.Random(0)
    contest = OneVersusRest([True] * 90 + [False] * 90)
    clues = [unit_set(range(start, start + 30), 180) for start in (0, 30, 60)]
    features = [*clues, *(unit_set(rng.sample(range(180), 20), 180) for _ in range(200))]
    assert sorted(contest.rules(features)) == clues
    assert contest.cross_validate(features).balanced_accuracy == 1


def test_the_best_of_many_features_is_discounted_by_those_that_could_have_matched_it():
    contest = OneVersusRest([True] * 20 + [False] * 20)
    lucky = unit_set(range(8), 40)
    as_common = [unit_set(range(start, start + 8), 40) for start in range(15, 24)]
    too_rare = [unit_set(range(start, start + 3), 40) for start in range(30)]
    score = contest.score(lucky)
    assert contest.chance_among(score, [lucky, *as_common, *too_rare]) == pytest.approx(
        10 * score.chance
    )
