"""What a comparison pairs, and what it says besides its conclusion."""

from dataclasses import replace

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.comparison import check_baseline, compare
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import Status
from support.comparing import runs_of, sides, steady, with_scanner
from support.runs import make_row, make_run


def with_digest(row, digest):
    return replace(row, unit=replace(row.unit, digest=digest))


def test_units_pair_by_id_and_content_and_the_rest_are_named():
    base = [make_row(name, "malicious", "benign") for name in ("kept", "edited", "dropped")]
    head = [
        make_row("kept", "malicious", "benign"),
        with_digest(make_row("edited", "malicious", "malicious"), "other"),
        make_row("added", "malicious", "malicious"),
    ]
    comparison = compare(make_run(base), make_run(head))
    assert (comparison.conclusion, comparison.paired) == ("same", 1)
    assert comparison.unpaired.model_dump(exclude={"relabelled"}) == {
        "only_in_base": ("dropped",),
        "only_in_head": ("added",),
        "changed": ("edited",),
        "skipped": (),
    }


def test_a_unit_that_the_head_rejects_cannot_slip_out_of_the_pairing():
    base = make_run([make_row("a", "malicious", "malicious")])
    head = make_run([with_digest(make_row("a", "malicious", "rejected"), None)])
    comparison = compare(base, head)
    assert comparison.conclusion == "worse"
    assert comparison.paired_by_id == comparison.paired > 0


def test_a_new_label_is_not_a_fix():
    base = make_run([make_row("a", "malicious", "benign")])
    comparison = compare(base, make_run([make_row("a", "benign", "benign")]))
    assert (comparison.conclusion, comparison.fixed) == ("inconclusive", ())
    assert comparison.unaccepted.relabelled == ("a",)


def test_rivals_keep_their_own_thresholds_are_tested_by_family_and_get_no_gate():
    def rival(name, threshold, scores):
        rows = [
            make_row(f"m{n}", "malicious", "benign", score=score, family="f" if n > 1 else None)
            for n, score in enumerate(scores)
        ]
        return with_scanner(make_run(rows, id=name, policy=Policy(threshold=threshold)), name=name)

    assessment = assess(rival("wide", 50, [0] * 20), baseline=rival("narrow", 4, [5] * 20))
    recall = assessment.comparison.recall
    assert (recall.base, recall.head, recall.p_value) == (1, 0, pytest.approx(0.25))
    assert (assessment.comparison.conclusion, assessment.gates) == ("inconclusive", [])


def test_the_heads_policy_scores_both_runs():
    rows = [make_row("a", "malicious", "suspicious")]
    comparison = compare(make_run(rows), make_run(rows, policy=Policy(positive="suspicious")))
    assert (comparison.conclusion, comparison.recall.base) == ("same", 1)
    assert [each.what for each in comparison.differences] == ["positive"]


@pytest.mark.parametrize(
    ("status", "conclusion", "skipped"),
    [(Status.STOPPED_EARLY, "inconclusive", ("b",)), (Status.INTERRUPTED, "worse", ())],
)
def test_only_units_skipped_on_purpose_are_excused(status, conclusion, skipped):
    base = make_run([make_row(name, "malicious", "malicious") for name in "ab"])
    head = make_run([base.rows[0], make_row("b", "malicious", "not_scanned")], status=status)
    comparison = compare(base, head)
    assert (comparison.conclusion, comparison.unpaired.skipped) == (conclusion, skipped)


def test_differences_in_the_set_up_are_named():
    base, head = runs_of(sides(1, "R>R"))
    assert compare(base, head).differences == ()
    head = with_scanner(head, version="2", settings={"llm": "on"}, fingerprint="0" * 64)
    found = compare(base, head.with_info(blind=False, deadline=30.0)).differences
    assert {each.what: (each.base, each.head) for each in found} == {
        "scanner version": (None, "2"),
        "scanner setting llm": (None, "on"),
        "blind": ("yes", "no"),
        "deadline": (None, "30 s"),
    }


def test_a_fingerprint_that_differs_for_no_stated_reason_is_named():
    base, head = runs_of(sides(1, "R>R"))
    (difference,) = compare(base, with_scanner(head, fingerprint="0" * 64)).differences
    assert difference.what == "scanner fingerprint"


def test_rates_and_deltas_have_their_usual_direction():
    comparison = steady(
        sides(6, "R>R"), sides(4, "W>R"), sides(15, "R>R", "benign"), sides(5, "R>W", "benign")
    )
    recall, fpr = comparison.recall, comparison.fpr
    assert (recall.base, recall.head, recall.delta, recall.fixed) == (0.6, 1, 0.4, 4)
    assert (fpr.base, fpr.head, fpr.delta, fpr.regressed) == (0, 0.25, 0.25, 5)
    assert 0 < fpr.low < fpr.delta < fpr.high


def test_an_absent_class_has_no_figures():
    fpr = steady(sides(3, "W>R")).fpr
    assert (fpr.units, fpr.base, fpr.delta, fpr.low, fpr.real) == (0, None, None, None, False)


def test_facets_describe_and_do_not_decide():
    comparison = steady(
        sides(4, "W>R", facets={"vector": "CI", "risk": ("a", "b")}),
        sides(4, "R>W", facets={"vector": "PI", "risk": "b", "note": "free text " * 20}),
        sides(2, "R>R"),
    )
    assert comparison.conclusion == "same"
    assert {(each.facet, each.value): each.recall.delta for each in comparison.facets} == {
        ("risk", "a"): 1,
        ("risk", "b"): 0,
        ("vector", "CI"): 1,
        ("vector", "PI"): -1,
    }


def test_rules_that_appeared_or_vanished_are_given_for_changed_units():
    base = [
        make_row("fixed", "malicious", "benign", rules=("A",)),
        make_row("lost", "malicious", "malicious", rules=("A", "OLD")),
        make_row("noisy", "benign", "benign"),
        make_row("slow", "malicious", "malicious", rules=("A",)),
        make_row("still", "malicious", "malicious", rules=("OLD",)),
    ]
    head = [
        make_row("fixed", "malicious", "malicious", rules=("A", "NEW")),
        make_row("lost", "malicious", "suspicious", rules=("A",)),
        make_row("noisy", "benign", "malicious", rules=("NEW",)),
        make_row("slow", "malicious", "timeout"),
        make_row("still", "malicious", "malicious", rules=("NEW",)),
    ]
    comparison = compare(make_run(base), make_run(head))
    assert [(c.id, c.base, c.head, c.appeared, c.vanished) for c in comparison.regressed] == [
        ("lost", "malicious", "suspicious", (), ("OLD",)),
        ("noisy", "benign", "malicious", ("NEW",), ()),
        ("slow", "malicious", "timeout", (), ()),
    ]
    assert [tuple(rule.model_dump().values()) for rule in comparison.rules] == [
        ("NEW", 1, 1, 0, 0),
        ("OLD", 0, 0, 0, 1),
    ]


def test_rivals_show_what_each_alone_catches_and_what_both_would():
    stories = {"R>R": 4, "R>W": 3, "W>R": 2, "W>W": 1}
    base, head = runs_of(
        *(sides(count, story) for story, count in stories.items()),
        *(sides(count, story, "benign") for story, count in stories.items()),
    )
    assert compare(base, head).rivals is None
    rivals = compare(base, with_scanner(head, name="rival")).rivals
    assert (rivals.both, rivals.only_base, rivals.only_head, rivals.neither) == (4, 3, 2, 1)
    assert (rivals.either_flags.recall.value, rivals.either_flags.fpr.value) == (0.9, 0.6)
    assert (rivals.both_flag.recall.value, rivals.both_flag.fpr.value) == (0.4, 0.1)


def test_a_baseline_that_shares_no_unit_is_refused():
    row = make_row("a", "malicious", "malicious")
    base = make_run([row])
    check_baseline(base, [row.unit, make_row("b", "benign", "benign").unit])
    with pytest.raises(SetupError, match="share no unit id"):
        check_baseline(base, [make_row("b", "benign", "benign").unit])
    with pytest.raises(SetupError, match="content of every shared unit changed"):
        check_baseline(base, [with_digest(row, "other").unit])
