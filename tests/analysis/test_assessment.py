"""The figures beyond the headline rates."""

import random
from dataclasses import asdict, replace

import numpy as np
import pytest
from sklearn import metrics as oracle

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.breakdowns import patterns
from pytest_skillbench.analysis.context import flag_everything, precision_at
from pytest_skillbench.analysis.metrics import Tally
from pytest_skillbench.analysis.spending import Total
from pytest_skillbench.model.policy import Cell, Policy
from pytest_skillbench.model.run import Scope, Status
from pytest_skillbench.model.scan import Effort, Outcome, Scored
from support.assessments import lifelike_run, rows_of
from support.runs import make_row, make_run

LABELS = ("benign", "suspicious", "malicious")


def test_each_outcome_is_counted_apart_and_the_counts_add_up_to_the_plan():
    words = [outcome.value for outcome in Outcome if outcome is not Outcome.SCORED]
    rows = [make_row(word, "malicious", word) for word in [*words, "benign"]]
    assessment = assess(make_run([*rows, make_row("other", "benign", "rejected")]))
    assert assessment.outcomes == dict.fromkeys(Outcome, 1) | {Outcome.REJECTED: 2}
    (rejected,) = (each for each in assessment.failures if each.outcome == "rejected")
    assert rejected.labels == {"malicious": 1, "benign": 1}
    assert assessment.fresh == 7


def test_a_facet_of_one_class_has_no_precision():
    by_vector = assess(lifelike_run()).facets["vector"]
    assert by_vector["PI"].rate("recall").value < by_vector["CI"].rate("recall").value
    assert by_vector["PI"].rate("precision").value is None


def test_a_column_of_free_text_is_no_facet():
    rows = [
        make_row(
            str(n), "malicious", "benign", facets={"n": str(n), "why": "x" * 81, "odd": "ab"[n % 2]}
        )
        for n in range(201)
    ]
    assessment = assess(make_run(rows))
    assert (list(assessment.facets), assessment.main_facets) == (["kind", "odd"], ["odd"])


def test_three_way_metrics_reproduce_a_published_run():
    """ClawVet's static run on SkillTrustBench v1.1, whatever our own policy."""
    confusion = ((112, 40, 14), (36, 6, 32), (37, 30, 249))
    rows = [
        make_row(f"{label}-{verdict}-{n}", label, verdict)
        for label, counts in zip(LABELS, confusion, strict=True)
        for verdict, count in zip(LABELS, counts, strict=True)
        for n in range(count)
    ]
    official = assess(make_run(rows, policy=Policy(positive="suspicious"))).three_way
    figures = official.accuracy, official.macro_f1, official.malicious_recall
    assert [round(f, 3) for f in (*figures, official.non_normal_recall)] == [
        0.66,
        0.511,
        0.788,
        0.813,
    ]
    assert official.confusion["normal"] == {"normal": 112, "suspicious": 40, "malicious": 14}
    assert official.evaluation_scope == "full_ground_truth"
    truth, said = [r.unit.label.value for r in rows], [r.result.verdict.value for r in rows]
    expected = oracle.precision_recall_fscore_support(truth, said, labels=LABELS, average=None)
    ours = [list(asdict(scores).values()) for scores in official.per_label.values()]
    assert np.allclose(ours, np.transpose(expected), atol=1e-12)


def test_three_way_metrics_keep_the_official_conventions():
    official = assess(make_run(rows_of(tp=2, tn=2, lost_malicious=1))).three_way
    assert (official.accuracy, official.macro_f1, official.coverage) == (1, 2 / 3, 0.8)
    no_malicious = assess(make_run(rows_of(tn=1))).three_way
    assert no_malicious.malicious_recall == no_malicious.malicious_false_negative_rate == 0


def test_risk_label_metrics_agree_with_scikit_learn():
    chance, risks = random.Random(0), ["T01", "T02", "T03"]
    pairs = [(chance.sample(risks, n % 3), chance.sample(risks, n % 4)) for n in range(60)]
    rows = [
        replace(
            make_row(str(n), "malicious", "benign", facets={"risk": truth} if truth else {}),
            result=Scored(verdict="benign", risks=[risk.lower() for risk in named]),
        )
        for n, (truth, named) in enumerate(pairs)
    ]
    lost = make_row("lost", "malicious", "error", facets={"risk": "T01"})
    tallies = assess(make_run([*rows, lost])).risks
    truth, named = ([[r in pair[side] for r in risks] for pair in pairs] for side in (0, 1))
    ours = [[tallies[r].rate(m).value for r in risks] for m in ("precision", "recall", "f1")]
    assert np.allclose(ours, oracle.precision_recall_fscore_support(truth, named, average=None)[:3])
    assert tallies["T01"].rate("recall").worst < tallies["T01"].rate("recall").value


def test_a_scanner_that_names_no_risk_has_no_risk_metrics():
    assert assess(make_run(rows_of(tp=2, facets={"risk": "T01"}))).risks == {}


def test_areas_and_recall_at_a_fixed_rate_agree_with_scikit_learn():
    run = lifelike_run(1000)
    scored = [row for row in run.rows if run.cell(row)]
    data = [row.unit.label == "malicious" for row in scored], [row.result.score for row in scored]
    fprs, recalls, _ = oracle.roc_curve(*data, drop_intermediate=False)
    curves = assess(run).curves
    assert curves.roc_auc == pytest.approx(oracle.roc_auc_score(*data))
    assert curves.pr_auc == pytest.approx(oracle.average_precision_score(*data))
    assert curves.recall_at_fixed_fpr == recalls[fprs <= 0.01].max()


def test_each_cut_of_the_sweep_equals_scoring_at_that_threshold():
    run = lifelike_run(40)
    for cut in assess(run).curves.cuts:
        whole = assess(run.under(Policy(threshold=cut.threshold))).whole
        assert (whole.tp, whole.fp) == (cut.tp, cut.fp)


def test_curves_need_scores_and_both_classes():
    assert assess(make_run(rows_of(tp=2, tn=2))).curves is None
    assert assess(make_run(rows_of(tp=2, fn=2, score=5))).curves is None


def test_context_matches_figures_from_the_field():
    assert flag_everything(Tally(fn=3944, tn=4000))["f1"] == pytest.approx(0.664, abs=5e-4)
    assert precision_at(0.01, recall=0.93, fpr=0.07) == pytest.approx(0.118, abs=5e-4)
    balanced = assess(make_run(rows_of(tp=600, fn=400, fp=200, tn=800), prevalence=0.5))
    assert balanced.precision_at_prevalence.value == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("counts", "letter"),
    [
        ({"tp": 9, "fn": 1, "fp": 1, "tn": 9}, "A"),
        ({"tp": 7, "fn": 3, "fp": 1, "tn": 9}, "B"),
        ({"tp": 5, "lost_malicious": 5, "tn": 9, "lost_benign": 1}, "C"),
        ({"tp": 2, "fn": 8, "tn": 10}, "D"),
        ({"tp": 10, "fp": 10}, "F"),
        ({"fn": 10, "fp": 10}, "F"),
        ({"tp": 10}, None),
    ],
)
def test_the_grade_is_worst_case_recall_minus_false_positive_rate(counts, letter):
    grade = assess(make_run(rows_of(**counts))).grade
    assert (grade and grade.letter) == letter


@pytest.mark.parametrize(
    "fields", [{"status": Status.STOPPED_EARLY}, {"scope": Scope(corpus_units=9, retry_of="abc")}]
)
def test_a_run_that_chose_its_units_by_their_results_has_no_grade(fields):
    assert assess(make_run(rows_of(tp=2, tn=2), **fields)).grade is None


def test_repeats_give_pass_at_k_pass_hat_k_and_the_units_that_flip():
    answers = {
        "steady": ("malicious", "malicious", "malicious"),
        "flips": ("malicious", "benign", "malicious"),
        "always wrong": ("benign", "suspicious", "benign"),
        "fails once": ("malicious", "timeout", "malicious"),
        "scored once": ("error", "benign", "error"),
    }
    rows = [
        make_row(unit, "malicious", word, repeat=repeat)
        for unit, words in answers.items()
        for repeat, word in enumerate(words, 1)
    ]
    found = assess(make_run(rows, repeats=3)).repeats
    assert (found.pass_at_k.value, found.pass_hat_k.value) == (3 / 5, 1 / 5)
    assert (found.flip_rate.value, found.flipping) == (1 / 4, ("flips",))


def paid(name, word="malicious", reused=False, **effort):
    return make_row(name, "malicious", word, effort=Effort(**effort), reused=reused)


def test_timing_is_of_fresh_scored_scans_and_agrees_with_numpy():
    seconds = [0.1, 0.4, 0.2, 3.0, 0.7, 1.1]
    rows = [paid(str(each), seconds=each) for each in seconds]
    rows += [paid("a", "error", seconds=0), paid("b", "timeout", seconds=300)]
    spent = assess(make_run([*rows, paid("c", seconds=99, reused=True)])).spending
    timing = spent.timing
    assert (timing.scans, timing.mean) == (6, pytest.approx(np.mean(seconds)))
    assert [timing.median, timing.p95] == pytest.approx(np.quantile(seconds, [0.5, 0.95]))
    assert spent.scan_seconds.total == pytest.approx(305.5)


def test_failed_and_replaced_scans_cost_money_and_reused_ones_do_not():
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "cached_tokens": 25, "cost": 0.5}
    rows = [paid("a", **usage), paid("b", "degraded", **usage), paid("c", reused=True, **usage)]
    never_staged = make_row("d", "benign", "rejected", effort=Effort())
    rows += [replace(never_staged, unit=replace(never_staged.unit, digest=None))]
    run = make_run([*rows, make_row("e", "benign", "not_scanned")])
    spent = assess(replace(run, replaced=(Effort(**usage),))).spending
    assert (spent.cost.total, spent.prompt_tokens.total) == (1.5, 300)
    assert (spent.mean_tokens, spent.cached_token_rate) == (120, 0.25)


def test_unknown_usage_is_unknown_not_zero():
    rows = [paid("a", prompt_tokens=90, completion_tokens=10, cost=0.5), paid("b", "timeout")]
    spent = assess(make_run(rows)).spending
    assert spent.cost == Total(total=None, at_least=0.5, unknown_scans=1)
    assert (spent.mean_tokens, spent.cached_token_rate) == (100, None)


def test_patterns_are_the_traits_that_set_wrong_verdicts_apart():
    rows = [
        *rows_of(tp=5, fn=1, rules=("ALL",), facets={"vector": "CI"}),
        *rows_of(fn=3, prefix="pi-", facets={"vector": "PI"}),
        *rows_of(fp=2, rules=("ALL", "NOISY")),
        *rows_of(tn=4, rules=("ALL",)),
    ]
    found = patterns(make_run(rows), ["vector"])
    listed = {cell: [(p.kind, p.name, p.counts[cell]) for p in found[cell]] for cell in found}
    assert listed == {
        Cell.FN: [("facets", "vector=PI", 3), ("no_rule", "", 3)],
        Cell.FP: [("rule", "NOISY", 2)],
    }


def test_a_rule_that_fires_on_nearly_everything_is_set_aside():
    rows = [
        *rows_of(tp=2, fp=2, rules=("LICENCE", "REAL")),
        *rows_of(fn=3, tn=12, rules=("LICENCE",)),
        *rows_of(tn=1, prefix="clean-"),
    ]
    found = patterns(make_run(rows), [])
    assert [(each.kind, each.name) for each in found[Cell.FN]] == [("no_rule", "LICENCE")]
    assert [(each.kind, each.name) for each in found[Cell.FP]] == [("rule", "REAL")]
