import itertools
import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.gates import parse_gate
from pytest_skillbench.analysis.sequential import EarlyStop, SumTest
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.scan import NEVER_REACHED
from pytest_skillbench.model.unit import UNLABELLED
from support.assessments import rows_of
from support.runs import make_run

GOOD = rows_of(tp=450, fn=50, tn=490, fp=10)


def early_stop(gates, rows, seed=0, **options):
    units = [row.unit for row in rows]
    return EarlyStop([parse_gate(text) for text in gates], units, Policy(), seed, **options)


def scan(gates, rows, **options):
    """How many scans it took to stop (None if it never did), and what was decided."""
    stop = early_stop(gates, rows, **options)
    results = {row.unit.id: row.result for row in rows}
    scans = next((n for n, each in enumerate(stop.order, 1) if stop.add(each, results[each])), None)
    return scans, {decision.gate: decision.passed for decision in stop.decisions}


@pytest.mark.parametrize(
    ("gate", "passed"),
    [
        ("recall>=0.6", True),
        ("recall>=0.99", False),
        ("recall<0.5", False),
        ("fpr<=0.2", True),
        ("fpr>0.5", False),
        ("accuracy>=0.7", True),
        ("coverage>=0.9", True),
    ],
)
def test_a_clear_gate_is_decided_from_a_small_part(gate, passed):
    scans, decided = scan([gate], GOOD)
    assert decided == {gate: passed}
    assert scans < 150


def test_it_stops_only_once_every_gate_is_decided():
    first, _ = scan(["recall>=0.99"], GOOD)
    both, decided = scan(["recall>=0.99", "recall>=0.88"], GOOD)
    assert decided == {"recall>=0.99": False, "recall>=0.88": True}
    assert both > first


def test_only_the_units_that_the_gates_need_are_ordered():
    rows = rows_of(tp=2, tn=2) + rows_of(fn=1, prefix="pi-", facets={"vector": "PI"})
    assert sorted(early_stop(["recall>=0.5"], rows).order) == ["pi-fn-0", "tp-0", "tp-1"]
    assert sorted(early_stop(["fpr<=0.5"], rows).order) == ["tn-0", "tn-1"]
    assert early_stop(["recall[vector=pi]>=0.5"], rows).order == ["pi-fn-0"]
    assert len(early_stop(["recall>=0.5", "fpr<=0.5"], rows).order) == 5


def test_the_order_follows_from_the_seed_alone():
    order = early_stop(["recall>=0.5"], GOOD, seed=1).order
    assert order == early_stop(["recall>=0.5"], GOOD[::-1], seed=1).order
    assert sorted(order) != order != early_stop(["recall>=0.5"], GOOD, seed=2).order


def test_quick_scans_wait_for_the_slow_ones_before_them():
    """Here every catch is quick and every miss is slow."""
    rows = rows_of(tp=200, fn=200)
    stop = early_stop(["recall>=0.8"], rows)
    assert not any(stop.add(row.unit.id, row.result) for row in rows[:200])
    assert any(stop.add(row.unit.id, row.result) for row in rows[200:])
    in_order, _ = scan(["recall>=0.8"], rows)
    assert [(each.passed, each.scans) for each in stop.decisions] == [(False, in_order)]


def test_a_cancelled_scan_is_no_evidence():
    stop = early_stop(["recall>=0.5"], GOOD)
    assert not any(stop.add(unit_id, NEVER_REACHED) for unit_id in stop.order)


@pytest.mark.parametrize("gate", ["recall>=0.8", "fpr<=0.2", "accuracy>=0.8", "coverage>=0.8"])
def test_an_unscored_unit_counts_against_the_scanner(gate):
    rows = rows_of(tp=100, tn=100, lost_malicious=100, lost_benign=100)
    assert scan([gate], rows)[1] == {gate: False}


@pytest.mark.parametrize(
    "gate", ["f1>=0.1", "precision>=0.1", "mcc>=0", "recall.low>=0.1", "regressions<=0", "fpr<=1"]
)
def test_a_gate_that_cannot_be_decided_runs_to_the_end(gate):
    assert scan(["recall>=0.1", gate], GOOD) == (None, {})
    assert early_stop(["recall>=0.1", gate], GOOD).undecidable == [gate]


def test_a_gate_on_an_absent_class_is_left_to_fail_at_the_end():
    rows = rows_of(tp=50)
    assert scan(["fpr<=0.5"], rows) == scan(["accuracy>=0.1"], rows) == (None, {})
    assert len(early_stop(["fpr<=0.5"], rows).order) == 50


@pytest.mark.parametrize(("weakest", "passed"), [(90, True), (10, False)])
def test_a_gate_on_every_value_passes_only_if_each_does(weakest, passed):
    rows = rows_of(tp=900, facets={"vector": "CI"})
    rows += rows_of(tp=weakest, fn=100 - weakest, prefix="pi-", facets={"vector": "PI"})
    scans, decided = scan(["recall[vector=*]>=0.5"], rows)
    assert list(decided.values()) == [passed]
    assert scans < 500


@given(
    st.fixed_dictionaries(
        {name: st.integers(1, 2) for name in ("tp", "tn")}
        | {name: st.integers(0, 1) for name in ("fn", "fp", "lost_malicious", "lost_benign")}
    ),
    st.sampled_from(["recall", "fpr", "accuracy", "coverage"]),
    st.sampled_from([">=", ">", "<=", "<"]),
    st.sampled_from([0.25, 0.5, 0.75]),
)
def test_with_too_few_units_to_guess_it_decides_as_the_full_run(shape, metric, operator, limit):
    gate, rows = f"{metric}{operator}{limit}", rows_of(**shape)
    (in_full,) = assess(make_run(rows, gates=(gate,))).gates
    assert scan([gate], rows)[1] == {gate: in_full.passed}


def answer_on(values, needed, alpha):
    """The test's answer on values from -1 to 1 in this order, and how many it took."""
    test = SumTest({str(n): (-1, 1) for n in range(len(values))}, needed, alpha)
    for drawn, value in enumerate(values):
        test.add(str(drawn), (value, value), at_random=True)
        if test.answer is not None:
            return test.answer, drawn + 1
    raise AssertionError("The whole sum gave no answer.")


@pytest.mark.parametrize("needed", [-1.5, -0.5])
def test_over_every_order_it_is_wrong_no_more_often_than_alpha(needed):
    """The sum is -1, just on either side. With so large an alpha, it does guess."""
    answers = []
    for places in itertools.permutations(range(13), 3):
        flips = dict(zip(places, (-1, -1, 1), strict=True))
        values = [flips.get(n, 0) for n in range(13)]
        answers.append(answer_on(values, needed, alpha=0.6)[0])
    assert 0 < answers.count(needed > -1) / len(answers) <= 0.6


@pytest.mark.parametrize(("size", "allowed"), [(4000, 40), (500, 10), (100, 5)])
def test_with_no_flip_it_passes_a_little_after_scipy_first_allows_it(size, allowed):
    answer, drawn = answer_on([0] * size, -allowed - 0.5, alpha=0.01)
    unnoticed = stats.hypergeom.pmf(0, size, allowed + 1, [drawn, round(drawn / 1.5)])
    assert answer
    assert unnoticed[0] <= 0.01 < unnoticed[1]


def outside_the_headline(rows, **fields):
    return [replace(row, unit=replace(row.unit, **fields)) for row in rows]


@pytest.mark.parametrize("fields", [{"label": UNLABELLED}, {"variant": "crlf", "original": "a"}])
def test_units_outside_the_headline_flatter_no_rate_and_have_their_own_coverage(fields):
    rows = rows_of(tp=20, fn=20, tn=20, fp=20)
    rows += outside_the_headline(rows_of(tp=500, tn=500, prefix="other-"), **fields)
    for gate, passed in (("recall>=0.7", False), ("fpr<=0.3", False), ("coverage>=0.8", True)):
        assert scan([gate], rows)[1] == {gate: passed}
    lost = outside_the_headline(rows_of(lost_benign=20, prefix="other-"), **fields)
    assert scan(["coverage>=0.8"], GOOD + lost)[1] == {"coverage>=0.8": False}


def test_gates_share_the_error_rate():
    rows = rows_of(tp=10_000)
    (alone, _), (shared, _) = (
        scan([f"recall>={0.5 - n / 1000}" for n in range(gates)], rows) for gates in (1, 16)
    )
    assert shared - alone >= math.log2(16)  # each catch halves the odds
