"""The named queries, on a real database."""

from collections import Counter
from dataclasses import replace
from datetime import timedelta

import duckdb
import pytest
from sklearn import metrics as sklearn

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.scan import Effort, Finding, Scored
from pytest_skillbench.store.queries import named_queries
from support.assessments import lifelike_run, rows_of
from support.comparing import with_scanner
from support.querying import query, store_run
from support.runs import make_info, make_row, make_run

LIFELIKE = lifelike_run(300, id="lifelike")
CELLS = ("tp", "fp", "tn", "fn")


def spent(seconds, tokens=None, cost=None):
    return Effort(seconds=seconds, prompt_tokens=tokens, completion_tokens=tokens, cost=cost)


def small_run():
    wild = {"facets": {"behavior": ("B1", "B2")}, "family": "twins"}
    with_caveat = Scored(verdict="benign", score=0.3, caveats=("large_file",))
    rows = [
        make_row("m1", "malicious", "malicious", score=0.9, rules=("E1", "P1"), **wild),
        make_row("m2", "malicious", "suspicious", score=0.4, rules=("P1",), **wild),
        make_row("m3", "malicious", "benign", score=0.0, facets={"behavior": "B2"}),
        make_row("m4", "malicious", "timeout", rules=("E1",), facets={"behavior": "B3"}),
        make_row("m5", "malicious", "degraded", rules=("E1",)),
        make_row("b1", "benign", "malicious", score=0.8, rules=("P1", "TM1")),
        replace(make_row("b2", "benign", "benign"), result=with_caveat),
        make_row("b3", "benign", "not_scanned"),
    ]
    efforts = [*(spent(n, 10, 0.5) for n in (1, 2, 3)), spent(600), spent(9, 10, 0.5)]
    efforts += [spent(4, 10, 0.5), spent(5, 0, 0), None]
    rows = [replace(row, effort=effort) for row, effort in zip(rows, efforts, strict=True)]
    rows[5] = replace(rows[5], unit=replace(rows[5].unit, label_source="folder", presumed=True))
    return with_scanner(make_run(rows, id="small"), model="some-model")


OTHERS = {
    "one-class": rows_of(tp=2, fn=1),
    "all-failed": rows_of(lost_malicious=2, lost_benign=1),
    # The scanner's verdict does not follow from its score alone.
    "overruled": [
        make_row("a", "malicious", "malicious", score=10),
        make_row("b", "benign", "benign", score=30),
    ],
}


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    path = tmp_path_factory.mktemp("queries") / "results.duckdb"
    for run_id, rows in OTHERS.items():
        store_run(path, make_run(rows, id=run_id))
    store_run(path, LIFELIKE)
    latest = small_run().with_info(started_at=make_info().provenance.started_at + timedelta(days=1))
    noise = (Finding(rule="SC4", artefact=True), Finding(message="no rule"))
    return store_run(path, latest, extra_findings=noise)


def picked(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def test_each_file_runs_unchanged_in_plain_duckdb_on_any_run(db):
    with duckdb.connect(db, read_only=True) as shell:
        for name, sql in named_queries().items():
            assert bool(shell.execute(sql).fetchall()) is (name != "queue"), name  # all have labels
        shell.execute("SET VARIABLE run = 'all-failed'")
        empty = {name for name, sql in named_queries().items() if not shell.execute(sql).fetchall()}
    assert {"false-negatives", "rules", "scores", "verdicts"} <= empty
    assert not {"failures", "metrics", "sweep", "timing"} & empty


def test_runs_lists_every_run_newest_first(db):
    rows = query(db, "runs")
    assert picked(rows, "run_id", "planned", "unscored", "fpr")[0] == ("small", 8, 3, 0.5)
    assert ("one-class", 2 / 3, None, None) in picked(rows, "run_id", "recall", "fpr", "f1")
    assert len(rows) == 5


@pytest.mark.parametrize(
    "policy", [{}, {"positive": "suspicious"}, {"threshold": 35}], ids=lambda policy: str(policy)
)
def test_metrics_agree_with_the_summary_under_any_policy(db, policy):
    assessment = assess(LIFELIKE.under(Policy(**policy)))
    parts = {("all", "all"): assessment.whole} | {
        (facet, value): part
        for facet, values in assessment.facets.items()
        for value, part in values.items()
    }
    options = [f"--{name}={value}" for name, value in policy.items()]
    rows = query(db, "metrics", "--run=lifelike", *options)
    assert sorted(picked(rows, "facet", "value")) == sorted(parts)
    for row in rows:
        part = parts[row.pop("facet"), row.pop("value")]
        expected = {name: getattr(part, name) for name in (*CELLS, "unscored")}
        for metric in ("recall", "fpr", "precision", "f1", "accuracy", "mcc"):
            expected[metric] = part.rate(metric).value
        for end in ("low", "high", "worst"):
            expected[f"recall_{end}"] = getattr(part.rate("recall"), end)
        assert row == pytest.approx(expected)


def test_intervals_allow_for_families_and_repeats_as_the_summary_does(tmp_path):
    rows = []
    for repeat in (1, 2):
        common = {"facets": {"behavior": "B1"}, "repeat": repeat}
        rows += rows_of(tp=30, fn=2, lost_malicious=3, tn=4, family="campaign", **common)
        rows += rows_of(tp=2, fn=9, prefix="lone-", **common)
    run = make_run(rows, repeats=2)
    db, recall = store_run(tmp_path / "results.duckdb", run), assess(run).rates["recall"]
    for row in (*query(db, "metrics"), *query(db, "behaviors")):
        assert (row["recall_low"], row["recall_high"]) == pytest.approx((recall.low, recall.high))


def test_metrics_by_one_facet_in_any_letter_case(db):
    rows = query(db, "metrics", "--run=lifelike", "--by=Vector")
    assert picked(rows, "value", "precision") == [("CI", None), ("MIXED", None), ("PI", None)]


def test_behaviors_come_worst_first_and_count_a_unit_under_each(db):
    assert picked(query(db, "behaviors"), "value", "caught", "missed", "unscored", "recall") == [
        ("B2", 1, 2, 0, 1 / 3),
        ("B1", 1, 1, 0, 0.5),
        ("B3", 0, 0, 1, None),
    ]
    assert query(db, "behaviors", "--run=lifelike", "--by=vector")[0]["value"] == "PI"


def test_wrong_verdicts_come_with_their_rules_and_without_artefacts(db):
    assert picked(query(db, "false-negatives"), "unit_id", "verdict", "rules") == [
        ("m2", "suspicious", ["P1"]),
        ("m3", "benign", []),
    ]
    assert picked(query(db, "false-positives"), "unit_id", "rules") == [("b1", ["P1", "TM1"])]


def test_failures_are_split_by_outcome_reason_and_label(db):
    assert picked(query(db, "failures"), "outcome", "reason", "malicious", "benign", "example") == [
        ("degraded", "some_degraded", 1, 0, "m5"),
        ("not_scanned", "not_reached", 0, 1, "b3"),
        ("timeout", "some_timeout", 1, 0, "m4"),
    ]


def test_verdicts_say_how_they_were_produced(db):
    assert picked(query(db, "verdicts"), "analysis", "caveats", "scans", "missed") == [
        ("model", [], 4, 2),
        ("degraded", [], 1, 0),
        ("static", ["large_file"], 1, 0),
    ]
    assert picked(query(db, "verdicts", "--run=one-class"), "analysis") == [("static",)]


def test_scores_fall_in_round_bands(db):
    assert picked(query(db, "scores"), "score_from", "score_below", "malicious", "benign") == [
        (0.0, 0.1, 1, 0),
        (0.3, 0.4, 0, 1),
        (0.4, 0.5, 1, 0),
        (0.8, 0.9, 0, 1),
        (0.9, 1.0, 1, 0),
    ]
    assert picked(query(db, "scores", "--run=one-class"), "score_from", "malicious") == [(None, 3)]


def test_the_sweep_agrees_with_scikit_learn(db):
    scored = [row for row in LIFELIKE.rows if LIFELIKE.cell(row)]
    fpr, recall, thresholds = sklearn.roc_curve(
        [row.unit.label == "malicious" for row in scored],
        [row.result.score for row in scored],
        drop_intermediate=False,
    )
    expected = list(zip(thresholds, recall, fpr, strict=True))[:0:-1]
    assert picked(query(db, "sweep", "--run=lifelike"), "threshold", "recall", "fpr") == expected


@pytest.mark.parametrize(
    ("run", "options", "threshold"),
    [
        (LIFELIKE, {}, 52),  # the cut is 51, which no unit scores
        (LIFELIKE, {"positive": "suspicious"}, 21),
        (LIFELIKE, {"threshold": 33.5}, 33.5),
        (LIFELIKE, {"threshold": 200}, 200),
        (make_run(OTHERS["overruled"], id="overruled"), {}, None),
        (make_run(OTHERS["one-class"], id="one-class"), {}, None),
    ],
)
def test_the_sweep_at_the_runs_own_cut_is_the_recorded_confusion(db, run, options, threshold):
    rows = query(db, "sweep", "--run", run.info.id, *(f"--{k}={v}" for k, v in options.items()))
    (own,) = [row for row in rows if row["recorded"]]
    run = run.under(Policy(**options))
    recorded = Counter(run.cell(row) for row in run.rows)
    assert own["threshold"] == threshold
    assert [own[name] for name in (*CELLS, "unscored")] == [recorded[c] for c in (*CELLS, None)]


def test_failures_do_not_distort_the_timing(db):
    assert picked(query(db, "timing"), "outcome", "scans", "timed", "mean", "p95") == [
        ("scored", 5, 5, 3, 4.8),
        ("degraded", 1, 1, 9, 9),
        ("not_scanned", 1, 0, None, None),
        ("timeout", 1, 1, 600, 600),
    ]
    assert picked(query(db, "slowest"), "unit_id", "seconds")[:2] == [("m4", 600), ("m5", 9)]


def test_labels_show_their_source(db):
    assert picked(query(db, "labels"), "label", "label_source", "presumed", "units", "wrong") == [
        ("benign", "unknown", False, 2, 0),
        ("benign", "folder", True, 1, 1),
        ("malicious", "unknown", False, 5, 2),
    ]


def test_rules_count_scored_units_of_each_label(db):
    assert picked(query(db, "rules"), "rule", "malicious", "benign", "benign_rate") == [
        ("P1", 2, 1, 0.5),
        ("TM1", 0, 1, 0.5),
        ("E1", 1, 0, 0),
    ]


def test_an_unknown_cost_is_not_zero(db):
    assert picked(query(db, "cost"), "outcome", "prompt_tokens", "cost", "cost_at_least") == [
        ("all", None, None, 2.5),
        ("degraded", 10, 0.5, 0.5),
        ("scored", 40, 2, 2),
        ("timeout", None, None, None),
    ]


def test_families_have_their_own_recall(db):
    assert picked(query(db, "families"), "family", "units", "recall") == [("twins", 2, 0.5)]
