"""Opaque ids change no figure, and pair with every form that a baseline may have."""

from dataclasses import replace

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.holdout import with_real_ids
from pytest_skillbench.analysis.leaderboard import leaderboard
from pytest_skillbench.model.run import Scope, id_marks, opaque_id
from pytest_skillbench.reports.leaderboard import leaderboard_summary
from pytest_skillbench.reports.lines import as_text
from pytest_skillbench.reports.scorecard import baseline_text, scorecard, scorecard_text
from pytest_skillbench.store.scorecard_reader import read_scorecard
from pytest_skillbench.trend.series import trend_point
from support.assessments import rows_of
from support.runs import make_row, make_run


def run_with(part, word="malicious", **fields):
    """Two malicious units of one family are in this part, or are gone if it is "gone"."""
    facets = {"author": "SECRET-author"} | ({"part": part} if part else {})
    twins = [
        make_row(f"SECRET-{n}", "malicious", word, facets=facets, family="SECRET-family")
        for n in range(0 if part == "gone" else 2)
    ]
    others = rows_of(tp=20, tn=20, facets={"part": "dev", "author": "ann"})
    return make_run([*twins, *others], **fields)


def leaks(text):
    """A real digest is a hash, and these made-up ones hold the id."""
    return "SECRET" in text.replace("digest-SECRET", "")


def committed(run, folder):
    (folder / "baseline.json").write_text(baseline_text(assess(run)))
    return read_scorecard(folder / "baseline.json")


def test_the_opaque_id_of_a_unit_never_changes():
    assert (
        opaque_id("malicious/m0") == opaque_id(opaque_id("malicious/m0")) == "held-out-d3bd0e394d7d"
    )


@pytest.mark.parametrize("is_file", [False, True])
@pytest.mark.parametrize("then", [None, "dev", "holdout"])
@pytest.mark.parametrize("now", [None, "dev", "holdout"])
def test_a_loss_is_seen_wherever_the_unit_was_and_is(then, now, is_file, tmp_path):
    base = committed(run_with(then), tmp_path) if is_file else run_with(then)
    found = assess(run_with(now, "benign"), baseline=base)
    ids = ["SECRET-0", "SECRET-1"]
    expected = sorted(map(opaque_id, ids)) if now == "holdout" else ids
    assert sorted(change.id for change in found.comparison.regressed) == expected
    assert (found.comparison.paired, found.exit_code) == (42, 1)
    assert leaks(scorecard_text(found)) is (now != "holdout")
    assert [row.unit for row in found.run.rows] == [
        replace(row.unit, facets=head.unit.facets)
        for row, head in zip(found.baseline.rows, found.run.rows, strict=True)
    ]


def test_a_held_out_unit_that_only_the_baseline_has_stays_hidden():
    found = assess(run_with("gone"), baseline=run_with("holdout"))
    assert len(found.baseline.rows) == 42
    assert not leaks(scorecard_text(found) + repr(found.baseline))


def test_hiding_changes_no_figure_and_no_gate():
    gates = ("recall[author=secret-AUTHOR]<=0", "recall[author=*]>=0.5", "recall.low>=0.5")
    run = run_with("holdout", "benign", gates=gates)
    hidden, named = scorecard(assess(run)), scorecard(assess(run, names_holdout=True))
    assert [gate["passed"] for gate in hidden["gates"]] == [True, False, True]
    assert named["units"][0]["id"] == "SECRET-0"
    for key in ("metrics", "confusion", "holdout", "gates", "grade", "family_intervals"):
        assert hidden[key] == named[key]


def test_a_baseline_gets_back_the_ids_that_the_corpus_knows(tmp_path):
    base = with_real_ids(committed(run_with("holdout"), tmp_path), ["SECRET-0"])
    assert {"SECRET-0", opaque_id("SECRET-1")} < {row.unit.id for row in base.rows}


def test_a_unit_that_was_left_out_is_known_by_its_opaque_id_too():
    was_unselected = Scope(corpus_units=2, unselected=id_marks(["a"])).was_unselected()
    assert [was_unselected(opaque_id(name)) for name in "ab"] == [True, False]


def test_a_run_from_before_the_holdout_is_compared_on_all_units():
    board = leaderboard([assess(run_with(None)), assess(run_with("holdout"))])
    assert sum(lead.change.units for lead in board.leads) == 42
    assert "differ in their units" not in as_text(leaderboard_summary(board))


def test_a_trend_sees_no_change_of_corpus_between_a_scorecard_and_a_stored_run(tmp_path):
    stored = run_with("holdout")
    card = committed(stored, tmp_path)
    assert trend_point(stored, card, []).change is trend_point(card, stored, []).change is None
