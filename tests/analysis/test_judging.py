from dataclasses import replace

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.metrics import wilson
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import EarlyDecision, Status
from support.assessments import rows_of
from support.runs import make_row, make_run, result_of

LOSSY = rows_of(tp=8, fn=1, lost_malicious=1, fp=1, tn=8, lost_benign=1)


def judged(gate, rows, baseline=None):
    (result,) = assess(make_run(rows, gates=(gate,)), baseline=baseline).gates
    return result


def answering(rows, **words):
    """The same units, with other verdicts for those named."""
    changed = {name.replace("_", "-"): result_of(word) for name, word in words.items()}
    return [replace(row, result=changed.get(row.unit.id, row.result)) for row in rows]


@pytest.mark.parametrize(
    ("gate", "passed"),
    [
        ("recall>=0.8", True),
        ("recall>0.8", False),
        ("recall>=0.85", False),
        ("fpr<=0.2", True),
        ("fpr<0.2", False),
        ("precision>=0.81", False),
        ("coverage>=0.9", True),
        ("coverage>=0.91", False),
        (f"recall.low>={wilson(8, 10)[0]}", True),
        (f"recall.low>{wilson(8, 10)[0]}", False),
        (f"fpr.high<={wilson(2, 10)[1]}", True),
        (f"fpr.high<{wilson(2, 10)[1]}", False),
    ],
)
def test_gates_judge_the_worst_case(gate, passed):
    assert judged(gate, LOSSY).passed is passed


def test_failures_cannot_help_a_gate_that_points_the_other_way():
    assert not judged("recall<=0.89", LOSSY).passed
    assert judged("recall<=0.9", LOSSY).passed


def test_the_detail_says_when_unscored_units_decided():
    assert judged("recall>=0.85", LOSSY).detail == "0.800 in the worst case"
    assert judged("recall>=0.85", rows_of(tp=8, fn=2)).detail == "0.800"


def test_a_narrow_failure_does_not_print_as_the_limit():
    assert judged("recall>=0.667", rows_of(tp=2, fn=1)).detail == "0.6667"


@pytest.mark.parametrize(
    ("gate", "rows"),
    [
        ("fpr<=1", rows_of(tp=3)),
        ("precision>=0", rows_of(tp=3)),
        ("precision>=0", rows_of(fn=3, tn=3)),
        ("recall>=0", rows_of(lost_malicious=3)),
        ("recall[vector=*]>=0", rows_of(tp=3)),
        ("recall[vector=*]>=0", rows_of(lost_malicious=1, facets={"vector": "PI"})),
    ],
)
def test_an_undefined_rate_fails_its_gate(gate, rows):
    result = judged(gate, rows)
    assert not result.passed
    assert "n/a" in result.detail


BY_BEHAVIOR = [
    *rows_of(tp=3, fn=1, prefix="a", facets={"behavior": ("B1", "B2")}),
    *rows_of(fn=2, prefix="b", facets={"behavior": "B2"}),
    *rows_of(tp=1, prefix="c", facets={"behavior": "B10"}),
    *rows_of(tn=5, facets={"behavior": "none"}),
]


def test_a_facet_gate_takes_its_value_exactly_in_any_letter_case():
    assert judged("recall[Behavior=b1]>=0.7", BY_BEHAVIOR).detail == "0.750"


def test_a_star_gate_needs_each_value_that_has_the_rate_and_names_the_weakest():
    assert judged("recall[behavior=*]>=0.5", BY_BEHAVIOR).passed
    failed = judged("recall[behavior=*]>=0.6", BY_BEHAVIOR)
    assert (failed.passed, failed.detail) == (False, "2 of 3 pass; B2 is 0.500")


@pytest.mark.parametrize(
    ("rows", "fields", "code"),
    [
        (rows_of(fn=2, fp=2), {}, 0),
        (LOSSY, {}, 1),
        (rows_of(lost_malicious=2, lost_benign=2), {}, 1),
        (LOSSY, {"gates": ("recall>=0.5",)}, 0),
        (LOSSY, {"gates": ("recall>=0.5", "fpr<=0.1")}, 1),
        (LOSSY, {"gates": ("recall>=0.5",), "status": Status.INTERRUPTED}, 2),
        (LOSSY, {"status": Status.RUNNING}, 2),
    ],
)
def test_exit_codes(rows, fields, code):
    assert assess(make_run(rows, **fields)).exit_code == code


@pytest.mark.parametrize(("passed", "code"), [(True, 0), (False, 1)])
def test_an_early_decision_stands_for_its_gate_under_its_own_policy_only(passed, code):
    run = make_run(
        rows_of(tp=9, lost_malicious=90),
        status=Status.STOPPED_EARLY,
        gates=("recall>=0.5",),
        early_decisions=(EarlyDecision(gate="recall>=0.5", passed=passed, scans=9),),
    )
    assert assess(run).exit_code == code
    assert assess(run).gates[0].detail == "decided after 9 scans"
    assert "worst case" in assess(run.under(Policy(positive="suspicious"))).gates[0].detail


BASE = rows_of(tp=70, fn=30, fp=5, tn=5)


@pytest.mark.parametrize(
    ("changes", "conclusion", "code"),
    [
        ({}, "same", 0),
        ({"fn_0": "malicious"}, "better", 0),
        ({"tp_0": "benign"}, "worse", 1),
        ({"tp_0": "benign", "fp_0": "benign"}, "mixed", 1),
    ],
)
def test_a_baseline_alone_fails_worse_and_mixed(changes, conclusion, code):
    assessment = assess(make_run(answering(BASE, **changes)), baseline=make_run(BASE))
    assert [(g.gate, g.detail) for g in assessment.gates] == [
        ("no worse than baseline", conclusion)
    ]
    assert assessment.exit_code == code


def test_a_gate_on_a_rate_does_not_excuse_a_worse_run():
    head = make_run(answering(BASE, tp_0="benign"), gates=("recall>=0.5",))
    assert assess(head, baseline=make_run(BASE)).exit_code == 1


def test_a_baseline_alone_does_not_excuse_unscored_units():
    assessment = assess(make_run(LOSSY), baseline=make_run(LOSSY))
    assert (assessment.gates[0].passed, assessment.exit_code) == (True, 1)


@pytest.mark.parametrize(
    ("gate", "passed"),
    [
        ("regressions<=1", True),
        ("regressions<=0", False),
        ("recall.delta>=-0.01", True),
        ("recall.delta>=-0.005", False),
        ("fpr.delta<=-0.1", True),
        ("fpr.delta<-0.1", False),
    ],
)
def test_gates_on_the_comparison_replace_the_implicit_one(gate, passed):
    head = answering(BASE, tp_0="benign", fp_0="benign")
    assert judged(gate, head, make_run(BASE)).passed is passed


@pytest.mark.parametrize("gates", [(), ("regressions<=0",), ("recall.delta>=-1",)])
def test_a_baseline_that_shares_nothing_passes_nothing(gates):
    stranger = make_run(rows_of(tp=3, prefix="other-"))
    assert assess(make_run(BASE, gates=gates), baseline=stranger).exit_code == 1


def test_a_scanner_that_fails_on_a_class_is_not_advised_a_new_baseline():
    base = make_run(rows_of(tp=3, tn=3), deterministic=False)
    rows = answering(base.rows, tp_0="error", tp_1="error", tp_2="error")
    (gate,) = assess(make_run(rows, deterministic=False), baseline=base).gates
    assert not gate.passed
    assert "3 scans of this run unscored" in gate.detail
    assert "baseline again" not in gate.detail


@pytest.mark.parametrize(("threshold", "score", "passes"), [(50, 1, False), (0.6, 0.9, True)])
def test_a_new_scale_of_scores_does_not_leave_a_baseline_that_anything_beats(
    threshold, score, passes
):
    base, head = (
        make_run(
            [make_row(f"m{n}", "malicious", "malicious", score=each) for n in range(10)],
            policy=Policy(threshold=at),
        )
        for each, at in ((0.9, 0.5), (score, threshold))
    )
    (gate,) = assess(head, baseline=base).gates
    assert (gate.passed, gate.detail) == (passes, "same" if passes else "worse")


@pytest.mark.parametrize(
    ("gate", "passed"),
    [
        ("review<=0.375", True),
        ("review<0.375", False),
        ("review>=0.275", True),
        ("review>0.275", False),
    ],
)
def test_the_review_load_weighs_the_classes_and_an_unscored_unit_of_either_may_add_to_it(
    gate, passed
):
    (result,) = assess(make_run(LOSSY, gates=(gate,), prevalence=0.25)).gates
    assert result.passed is passed


def test_the_review_load_has_an_interval_and_needs_both_classes():
    load = assess(make_run(rows_of(tp=10, tn=100))).review
    assert (load.value, load.high) == pytest.approx((0.01, 0.01 + 0.99 * wilson(0, 100)[1]))
    assert load.low == pytest.approx(0.01 * wilson(10, 10)[0])
    assert judged("review<=2%", rows_of(tp=10, tn=100)).passed
    assert not judged("review.high<=2%", rows_of(tp=10, tn=100)).passed
    assert not judged("review<=2%", rows_of(tn=100)).passed
