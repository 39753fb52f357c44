from dataclasses import replace

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.gates import check_gates, parse_gate
from pytest_skillbench.analysis.metrics import wilson
from pytest_skillbench.analysis.ratchet import why_not_advanced
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.unit import Correction
from pytest_skillbench.reports.scorecard import scorecard
from support.runs import make_row, make_run

WORDS = {"m": "malicious", "s": "suspicious", "b": "benign", "t": "timeout"}
LABELLED = [make_row("bad", "malicious", "malicious"), make_row("good", "benign", "benign")]


def uploads(said, start=0, **fields):
    """One unlabelled row for each letter. Every verdict but benign comes with the rule R1."""
    return [
        make_row(f"up{n}", "unlabelled", WORDS[it], rules=("R1",) * (it in "ms"), **fields)
        for n, it in enumerate(said, start)
    ]


def judged(rows, *gates, base=None):
    baseline = base and make_run(base, id="base")
    run = make_run(rows, gates=gates, baseline=base and "base")
    return {it.gate: (it.passed, it.detail) for it in assess(run, baseline=baseline).gates}


def test_the_interval_counts_a_family_once_and_the_worst_case_flags_the_unscored():
    rows = uploads("mmmm", family="a") + uploads("bbbb", 4, family="b") + uploads("tt", 8)
    found = scorecard(assess(make_run(rows)))["unlabelled"]
    low, high = wilson(1, 2)
    assert found["flag_rate"] == {"value": 0.5, "low": low, "high": high, "worst": 0.6, "best": 0.4}
    assert found["rules"]["R1"]["flag_rate"] == found["flag_rate"]
    assert (found["units"], found["flagged"], found["unscored"]) == (10, 4, 2)


@pytest.mark.parametrize(
    ("gate", "passed", "detail"),
    [
        ("flag_rate<=30%", True, "0.300 in the worst case"),
        ("flag_rate<=25%", False, "0.300 in the worst case"),
        ("flag_rate[source=partners]<=50%", False, "1.000"),
        ("flag_rate[rule=r1]<=20%", True, "0.200 in the worst case for R1"),
        ("flag_rate[rule=*]<=15%", False, "0 of 2 pass; (no rule) is 0.200 in the worst case"),
        ("flag_rate[rule=R2]<=1", False, "n/a: no scan shows that there is a rule R2."),
        ("fpr<=0", True, "0.000"),
    ],
)
def test_gates(gate, passed, detail):
    silent = make_row("x", "unlabelled", "malicious", facets={"source": "partners"})
    result = judged([*LABELLED, silent, *uploads("mstbbbbbb")], gate)[gate]
    assert (result[0], result[1][: len(detail)]) == (passed, detail)


def test_a_gate_is_refused_without_the_units_that_it_is_about():
    labelled, field = LABELLED[0].unit, uploads("b", facets={"source": "field"})[0].unit
    with pytest.raises(SetupError, match="no unlabelled unit is selected"):
        check_gates([parse_gate("flag_rate<=2%")], [labelled], has_baseline=False)
    with pytest.raises(SetupError, match="unknown facet"):
        check_gates([parse_gate("fpr[source=field]<=2%")], [labelled, field], has_baseline=False)


@pytest.mark.parametrize("gate", ["flag_rate.delta<=0", "flag_rate[rule=*].delta<=0"])
@pytest.mark.parametrize(
    ("now", "passed"),
    [
        (uploads("mbbbmmm"), True),  # new uploads, all flagged
        (uploads("b", 3), True),  # most have vanished
        (uploads("mbb", 1), False),  # a new flag, beside a flagged one that vanished
        (uploads("mmbb" + "b" * 50), False),  # a new flag, among many quiet new ones
        (uploads("mtbb"), False),
        (uploads("bbbb", 4), False),  # nothing to compare
        (uploads("bbbb", 3), False),  # too few to compare
        ([make_row("up1", "benign", "malicious", rules=("R1",)), *uploads("bb", 2)], False),
        ([make_row("up1", "malicious", "malicious", rules=("R1",)), *uploads("bb", 2)], True),
    ],
)
def test_uploads_that_come_and_go_neither_fail_nor_flatter_a_baseline(gate, now, passed):
    assert judged(LABELLED + now, gate, base=LABELLED + uploads("mbbb"))[gate][0] is passed


def test_excluding_an_upload_cannot_hide_its_new_flag():
    base, gate = make_run(LABELLED + uploads("mbb"), id="base"), "flag_rate.delta<=0"

    def after_excluding(unit_id):
        rows = [row for row in base.all_rows if row.unit.id != unit_id]
        run = make_run(rows, gates=(gate,), baseline="base")
        gone = Correction(id=unit_id, published="unlabelled", label=None, reason="A test")
        run = run.with_info(corpus=run.info.corpus.model_copy(update={"corrections": (gone,)}))
        passed = assess(run, baseline=base).gates[0].passed
        return passed, why_not_advanced(run, base, passed=True) is None

    assert after_excluding("up2") == (False, False)
    assert after_excluding("up0") == (True, True)  # it was flagged already


def test_an_edited_upload_is_not_compared():
    first, second = uploads("mb")
    edited = replace(first, unit=replace(first.unit, digest="other"))
    gates = judged([edited, second], "flag_rate.delta<=0", base=uploads("bb"))
    assert gates == {"flag_rate.delta<=0": (True, "+0.000 (1 unit paired)")}


def test_a_gate_on_the_flag_rate_leaves_the_labelled_units_guarded():
    base, gate = LABELLED + uploads("bb"), "flag_rate.delta<=0"
    missed = [make_row("bad", "malicious", "benign"), LABELLED[1], *uploads("bb")]
    assert not judged(missed, gate, base=base)["no worse than baseline"][0]
    assert judged(LABELLED + uploads("bm", 1), gate, base=base)["no worse than baseline"][0]
    # With no label, the baseline could fail nothing unless a gate says how.
    assert not judged(uploads("bb"), base=uploads("bb"))["no worse than baseline"][0]
    assert not judged(uploads("bb"), gate, base=base)["no worse than baseline"][0]


@pytest.mark.parametrize(
    ("now", "reason"),
    [
        (uploads("bbm", 1), None),
        (uploads("mmb"), "newly flags 1 unlabelled unit (up1)"),
        (uploads("tbb"), "has no verdict on 1 unit (up0) of the baseline"),
        ([], "shares no unlabelled unit with the baseline"),
    ],
)
def test_a_baseline_gets_no_louder_by_itself(now, reason):
    base = make_run(LABELLED + uploads("mbb"), id="base")
    assert why_not_advanced(make_run(LABELLED + now), base, passed=True) == reason
