"""A flip on the baseline's own answers is real, and any other must pass the test."""

from dataclasses import replace

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.comparison import compare
from pytest_skillbench.model.scan import Effort, Failed, Outcome
from pytest_skillbench.reports.comparison import qualifiers
from pytest_skillbench.reports.scorecard import scorecard_text
from pytest_skillbench.store.scorecard_reader import read_scorecard
from support.comparing import runs_of, sides, with_scanner


def heard(answers, count, story, **fields):
    """The base heard a and b, and the head heard ``answers``."""
    both = sides(count, story, prefix=f"{answers}/", **fields)
    return [
        [replace(row, effort=Effort(answers=said)) for row in rows]
        for rows, said in zip(both, ("a b", answers), strict=True)
    ]


def replayed(count, story, **fields):
    return heard("a b", count, story, **fields)


def live(count, story, **fields):
    return heard("a c", count, story, **fields)


def failing(group, outcome, reason):
    failure = Failed(outcome=outcome, reason=reason, message="")
    return [group[0], [replace(row, result=failure) for row in group[1]]]


def edited(*groups, **fields):
    base, head = runs_of(replayed(100, "R>R"), *groups, deterministic=False, **fields)
    return base, with_scanner(head, fingerprint="e" * 64, reusable=True)


@pytest.mark.parametrize(
    ("groups", "conclusion"),
    [
        ([], "same"),
        ([replayed(1, "R>W")], "worse"),
        ([replayed(1, "W>R")], "better"),
        ([replayed(1, "W>R"), replayed(1, "R>W")], "same"),
        ([replayed(1, "W>R"), replayed(1, "R>W", label="benign")], "mixed"),
        ([replayed(1, "RRR>RRW"), live(1, "RRR>RRR")], "worse"),
        ([heard("a", 1, "R>W")], "worse"),
        ([heard("a b c", 1, "R>W")], "inconclusive"),
        ([heard(None, 1, "R>W")], "inconclusive"),
        ([live(2, "R>-")], "inconclusive"),
        ([live(5, "R>W")], "inconclusive"),
        ([live(7, "R>W")], "worse"),
        # Luck cannot hide a certain loss, but a proven gain outweighs it.
        ([replayed(1, "R>W"), live(4, "W>R")], "worse"),
        ([replayed(1, "R>W"), live(9, "W>R")], "better"),
        ([replayed(12, "R>W"), live(9, "W>R")], "worse"),
        # A certain gain must exceed what the live units may have lost.
        ([replayed(1, "W>R"), live(1, "W>R")], "better"),
        ([replayed(3, "W>R"), live(2, "R>W")], "better"),
        ([replayed(1, "W>R"), live(50, "W>R"), live(48, "R>W")], "inconclusive"),
        ([replayed(25, "W>R"), live(50, "W>R"), live(48, "R>W")], "better"),
        ([replayed(1, "W>R"), live(9, "R>W")], "worse"),
        ([replayed(1, "W>R"), live(1, "R>-"), live(9, "->R")], "inconclusive"),
    ],
)
def test_the_conclusion_is_the_same_from_runs_and_from_scorecards(groups, conclusion, tmp_path):
    runs = edited(*groups)
    assert compare(*runs).conclusion == conclusion
    for name, run in zip("ab", runs, strict=True):
        (tmp_path / name).write_text(scorecard_text(assess(run)))
    assert compare(*(read_scorecard(tmp_path / name) for name in "ab")).conclusion == conclusion


def test_a_loss_that_luck_has_covered_is_explained():
    said = " ".join(
        it.text for it in qualifiers(compare(*edited(replayed(1, "R>W"), live(4, "W>R"))))
    )
    assert "101 scans replayed the base's own answers" in said
    assert "A change in the other 4 must pass an exact test." in said
    assert "1 fewer right on replayed answers. The gains elsewhere may be luck" in said


def test_a_build_that_disagrees_with_itself_on_the_same_answers_is_noisy():
    base, head = edited(replayed(2, "R>W"))
    unchanged = with_scanner(head, fingerprint=base.info.scanner.fingerprint)
    comparison = compare(base, unchanged)
    assert (comparison.conclusion, comparison.replayed) == ("inconclusive", 0)
    assert comparison.unsteady_on_replay
    # Without `watch`, an edit leaves the fingerprint as it was.
    assert compare(base, with_scanner(unchanged, reusable=False)).conclusion == "worse"


def test_the_bases_lost_calls_do_not_hide_the_heads_crashes():
    crashes = failing(replayed(12, "R>R"), Outcome.ERROR, "exception")
    comparison = compare(*edited(crashes, live(40, "->R")))
    assert (comparison.conclusion, len(comparison.regressed)) == ("worse", 12)


@pytest.mark.parametrize("count", [1, 20])
def test_units_that_lack_a_call_are_not_blamed_and_not_passed(count):
    missing = failing(live(count, "R>R"), Outcome.NOT_SCANNED, "not_recorded")
    for gates, passed in (((), False), (("regressions<=0",), False), (("paired>=0.5",), True)):
        base, head = edited(missing, replayed(1, "W>R"), gates=("coverage>=0.5", *gates))
        assessment = assess(head, baseline=base)
        comparison, gate = assessment.comparison, assessment.gates[-1]
        assert (comparison.conclusion, comparison.regressed) == ("inconclusive", ())
        assert gate.passed is passed
        assert passed or f"without live calls for {count} unit" in gate.detail


def test_a_unit_that_the_base_never_scored_lacks_no_call():
    missing = failing(live(5, "->R"), Outcome.NOT_SCANNED, "not_recorded")
    comparison = compare(*edited(missing))
    assert (comparison.conclusion, comparison.unrecorded) == ("same", 0)
