from dataclasses import replace
from itertools import permutations

import pytest
from scipy.stats import binomtest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.leaderboard import Overlap, leaderboard
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import Scope, Status
from support.assessments import corpus_info
from support.runs import make_row, make_run

HIT, MISS = ["malicious"], ["benign"]


def entrant(name, verdicts, *, extra=(), on="corpus", family=None, **fields):
    rows = [make_row(f"{on}-{n}", "malicious", it, family=family) for n, it in enumerate(verdicts)]
    fields = {"name": name, "corpus": corpus_info(name=on)} | fields
    return assess(make_run([*rows, *extra], **fields))


def name_of(each):
    return each.assessment.run.info.name


def claims(*entrants):
    leads = leaderboard(entrants).leads
    return {(name_of(it.leader), name_of(it.other)) for it in leads if it.significant}


def test_failing_on_the_hard_units_does_not_win():
    evasive = entrant("evasive", HIT + ["error"] * 2)
    honest, twin = entrant("honest", HIT * 2 + MISS), entrant("twin", MISS + HIT * 2)
    ranks = [(it.rank, name_of(it)) for it in leaderboard([evasive, honest, twin]).entrants]
    assert ranks == [(1, "honest"), (1, "twin"), (3, "evasive")]


def test_a_small_run_shrinks_no_other_row_and_no_other_gap():
    runs = [entrant("a", HIT * 30), entrant("b", MISS * 30), entrant("small", HIT + MISS)]
    board = leaderboard(runs)
    assert [it.assessment.units for it in board.entrants] == [30, 2, 30]
    assert sorted(lead.change.units for lead in board.leads) == [2, 2, 30]


def test_only_units_with_the_same_id_label_and_content_are_compared():
    edited = make_row("edited", "malicious", "malicious")
    first = entrant("first", HIT, extra=[edited, make_row("moved", "benign", "benign")])
    others = [
        replace(edited, unit=replace(edited.unit, digest="another")),
        make_row("moved", "malicious", "benign"),
    ]
    (lead,) = leaderboard([first, entrant("second", HIT + MISS, extra=others)]).leads
    assert (lead.metric, lead.change.units, lead.change.delta) == ("recall", 1, 0)


def test_a_gap_is_mcnemars_exact_test_in_either_order():
    runs = entrant("a", HIT * 12 + MISS * 2), entrant("b", MISS * 12 + HIT * 2)
    for order in permutations(runs):
        (lead,) = leaderboard(order).leads
        assert (name_of(lead.leader), lead.significant) == ("a", True)
        assert lead.change.p_value == pytest.approx(binomtest(2, 14).pvalue)


def test_the_correction_covers_the_comparisons_on_every_corpus():
    pair = entrant("a", HIT * 6), entrant("b", MISS * 6)
    assert claims(*pair) == {("a", "b")}
    assert not claims(*pair, entrant("a", HIT, on="other"), entrant("b", HIT, on="other"))


def test_a_lead_on_one_family_is_not_significant():
    assert not claims(entrant("a", HIT * 30, family="f"), entrant("b", MISS * 30, family="f"))


def test_failures_make_no_lead_for_either_side():
    assert not claims(entrant("a", HIT * 30), entrant("dead", HIT + ["auth_failed"] * 29))
    evasive = entrant("evasive", HIT * 10 + ["error"] * 10)
    assert not claims(evasive, entrant("b", MISS * 10 + HIT * 10))


def test_two_thresholds_on_the_same_scans_are_compared():
    run = make_run([make_row(f"u{n}", "malicious", "benign", score=40) for n in range(10)])
    low = run.under(Policy(threshold=30)).with_info(name="low")
    assert claims(assess(run.with_info(name="own")), assess(low)) == {("low", "own")}


@pytest.mark.parametrize(
    "fields",
    [
        {"voided": "The scanner changed."},
        {"scope": Scope(corpus_units=30, retry_of="abc")},
        {"status": Status.STOPPED_EARLY},
    ],
)
def test_a_void_or_biased_run_is_not_tested(fields):
    assert not leaderboard([entrant("a", HIT * 30, **fields), entrant("b", MISS * 30)]).leads


def test_each_corpus_has_its_own_ranks_and_says_what_it_shares():
    def copy(unit_id, label, digest):
        row = make_row(unit_id, label, "benign")
        return replace(row, unit=replace(row.unit, digest=digest))

    copies = [copy("x", "malicious", "digest-one-0"), copy("y", "benign", "digest-one-1")]
    one = entrant("a", HIT * 3, on="one", extra=[copy("rejected", "benign", None)])
    two = entrant("a", MISS, on="two", extra=[*copies, copy("rejected", "benign", None)])
    board = leaderboard([one, two, entrant("a", HIT, on="three")])
    assert [it.rank for it in board.entrants] == [1, 1, 1]
    assert board.overlaps == [Overlap("one", "two", units=4, copies=2, relabelled=1)]


def test_two_folders_with_one_name_are_two_corpora_unless_they_hold_the_same_units():
    def at(path, on):
        return entrant("a", HIT, on=on, corpus=corpus_info(name="skills", dataset=path))

    board = leaderboard([at("a/skills", "a"), at("b/skills", "b"), at("/moved/skills", "a")])
    sizes = {it.corpus: len(it.entrants) for it in board.rankings}
    assert sizes == {"a/skills": 2, "b/skills": 1}
