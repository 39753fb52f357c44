"""What a comparison concludes."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_skillbench.analysis.comparison import compare
from pytest_skillbench.model.run import Run, Scope
from support.comparing import noisy, runs_of, sides, steady, with_scanner

UNMOVED = (sides(40, "R>R"), sides(10, "W>W"), sides(50, "R>R", "benign"))


@pytest.mark.parametrize(
    ("moved", "conclusion"),
    [
        ([], "same"),
        ([sides(1, "W>R")], "better"),
        ([sides(1, "R>W")], "worse"),
        ([sides(1, "W>R", "benign")], "better"),
        ([sides(1, "R>W", "benign")], "worse"),
        ([sides(3, "W>R"), sides(2, "R>W")], "better"),
        ([sides(3, "W>R"), sides(3, "R>W")], "same"),
        ([sides(9, "W>R"), sides(1, "R>W", "benign")], "mixed"),
        ([sides(1, "R>W"), sides(9, "W>R", "benign")], "mixed"),
    ],
)
def test_every_flip_of_a_deterministic_scanner_is_real(moved, conclusion):
    assert steady(*UNMOVED, *moved).conclusion == conclusion


@pytest.mark.parametrize(
    ("moved", "conclusion"),
    [
        ([], "same"),
        ([sides(1, "R>W")], "inconclusive"),
        ([sides(6, "W>R")], "inconclusive"),
        ([sides(7, "W>R")], "better"),
        ([sides(7, "R>W")], "worse"),
        ([sides(7, "R>W", "benign")], "worse"),
        ([sides(3, "W>R"), sides(3, "R>W")], "inconclusive"),
        ([sides(20, "W>R"), sides(2, "R>W", "benign")], "better"),
        ([sides(20, "W>R"), sides(6, "R>W", "benign")], "mixed"),
    ],
)
def test_a_noisy_scanner_must_move_beyond_its_noise(moved, conclusion):
    assert noisy(*UNMOVED, *moved).conclusion == conclusion


def test_one_class_alone_has_the_whole_error_rate_to_itself():
    assert noisy(sides(6, "R>W"), sides(40, "R>R")).conclusion == "worse"


def test_net_plus_43_of_941_flips_is_inconclusive():
    comparison = noisy(sides(492, "W>R"), sides(449, "R>W"), sides(300, "R>R"))
    assert comparison.conclusion == "inconclusive"
    assert (len(comparison.fixed), len(comparison.regressed)) == (492, 449)
    assert comparison.recall.low < 0 < comparison.recall.delta < comparison.recall.high


def test_the_estimate_of_more_scans_is_enough_to_settle_it():
    def scaled(times):
        return noisy(sides(12 * times, "W>R"), sides(6 * times, "R>W"), sides(82 * times, "R>R"))

    more = scaled(1).more_scans
    assert scaled(1 + round(more / 200)).conclusion == "better"
    assert scaled(1 + round(more / 200 / 4)).conclusion == "inconclusive"


def test_more_scans_are_estimated_for_inconclusive_results_only():
    assert noisy(*UNMOVED, sides(3, "W>R"), sides(3, "R>W")).more_scans > 0
    assert noisy(*UNMOVED, sides(9, "W>R")).more_scans is None
    assert noisy(*UNMOVED).more_scans is None


@pytest.mark.parametrize(
    ("side", "noise", "conclusion"),
    [
        (0, {"model": "some-model"}, "inconclusive"),
        (1, {"model": "some-model"}, "inconclusive"),
        (1, {"deterministic": False}, "inconclusive"),
        (0, {"deterministic": False}, "better"),
    ],
)
def test_a_model_or_todays_profile_makes_the_comparison_noisy(side, noise, conclusion):
    runs = runs_of(*UNMOVED, sides(1, "W>R"))
    runs[side] = with_scanner(runs[side], **noise)
    assert compare(*runs).conclusion == conclusion


class TestFailures:
    @pytest.mark.parametrize(
        ("story", "label", "conclusion"),
        [
            ("R>-", "malicious", "worse"),
            ("R>-", "benign", "worse"),
            ("W>-", "malicious", "same"),
            ("W>-", "benign", "same"),
            ("->R", "malicious", "same"),
            ("->W", "malicious", "inconclusive"),
            ("->-", "malicious", "same"),
        ],
    )
    def test_count_against_the_head_and_earn_nothing_in_the_base(self, story, label, conclusion):
        comparison = steady(*UNMOVED, sides(5, story, label))
        assert comparison.conclusion == conclusion
        assert not comparison.fixed

    def test_are_left_out_while_a_noisy_head_fails_no_more_than_the_base(self):
        comparison = noisy(*UNMOVED, sides(20, "R>-"), sides(18, "->R"))
        assert (comparison.conclusion, comparison.failures_count) == ("same", False)
        assert (comparison.paired, comparison.compared) == (138, 100)
        assert (comparison.base.unscored, comparison.head.unscored) == (18, 20)

    def test_count_once_a_noisy_head_fails_significantly_more(self):
        comparison = noisy(*UNMOVED, sides(20, "R>-"), sides(2, "->R"))
        assert (comparison.conclusion, len(comparison.regressed)) == ("worse", 20)

    def test_on_one_class_are_not_hidden_by_fewer_on_the_other(self):
        assert noisy(*UNMOVED, sides(20, "R>-"), sides(20, "->R", "benign")).conclusion == "worse"

    def test_too_few_to_count_still_cannot_hide_regressions(self):
        assert noisy(*UNMOVED, sides(8, "W>R"), sides(6, "R>W")).conclusion == "inconclusive"
        assert noisy(*UNMOVED, sides(8, "W>R"), sides(6, "R>-")).conclusion == "inconclusive"
        assert noisy(*UNMOVED, sides(30, "W>R"), sides(6, "R>-")).conclusion == "better"

    def test_of_the_whole_base_leave_nothing_to_call_the_same(self):
        comparison = steady(sides(5, "->R"))
        assert (comparison.conclusion, comparison.compared) == ("inconclusive", 0)

    @given(st.integers(0, 14), st.integers(0, 14), st.integers(1, 14), st.booleans())
    def test_never_make_a_head_better(self, fixed, regressed, lost, deterministic):
        judge = steady if deterministic else noisy
        rest = (sides(fixed, "W>R"), sides(regressed, "R>W"), sides(1, "R>R", "benign"))
        if judge(*rest, sides(lost, "R>-")).conclusion == "better":
            assert judge(*rest, sides(lost, "R>W", prefix="x")).conclusion == "better"


class TestFamilies:
    def test_fixing_one_campaign_is_one_piece_of_evidence(self):
        comparison = noisy(*UNMOVED, sides(300, "W>R", family="campaign"))
        assert comparison.conclusion == "inconclusive"
        assert (comparison.recall.fixed, comparison.recall.families_fixed) == (300, 1)
        assert comparison.recall.low < 0

    def test_fixing_many_campaigns_is_many(self):
        campaigns = [sides(5, "W>R", prefix=str(n), family=str(n)) for n in range(8)]
        assert noisy(*UNMOVED, *campaigns).conclusion == "better"

    def test_one_campaign_does_not_drown_the_other_evidence(self):
        slipped = sides(10, "R>W", family="campaign")
        assert noisy(*UNMOVED, slipped, sides(14, "W>R")).conclusion == "better"

    def test_a_rate_that_fell_is_never_called_better(self):
        slipped = sides(300, "R>W", family="campaign")
        assert noisy(*UNMOVED, slipped, sides(14, "W>R")).conclusion == "inconclusive"

    def test_exact_copies_are_one_family_even_without_an_id(self):
        copies = [
            [replace(row, unit=replace(row.unit, digest="same")) for row in rows]
            for rows in sides(20, "W>R")
        ]
        assert noisy(*UNMOVED, copies).conclusion == "inconclusive"


class TestRepeats:
    def test_of_one_unit_are_one_piece_of_evidence(self):
        comparison = noisy(sides(1, "WWWWWWWWWW>RRRRRRRRRR"), sides(5, "RRRRRRRRRR>RRRRRRRRRR"))
        assert comparison.conclusion == "inconclusive"
        assert (comparison.recall.units, comparison.recall.delta) == (6, pytest.approx(1 / 6))

    def test_let_whole_flips_stand_out_from_slips(self):
        slips = (sides(20, "RRRRW>RRRRR"), sides(20, "RRRRR>RRRRW"))
        comparison = noisy(*slips, sides(10, "RRRRR>WWWWW"))
        assert comparison.conclusion == "worse"
        assert (len(comparison.fixed), len(comparison.regressed)) == (0, 10)

    @pytest.mark.parametrize("flip", [False, True])
    def test_in_one_run_only_do_not_pass_for_a_change(self, flip):
        """More scans show more slips, in more units. That is not a worse scanner."""
        stories = ("R>RRR", "R>WRR", "R>RWR", "R>RRW", "W>RRR")
        runs = runs_of(*(sides(30, story) for story in stories), deterministic=False)
        comparison = compare(*(reversed(runs) if flip else runs))
        assert (comparison.conclusion, comparison.recall.delta) == ("inconclusive", 0)
        assert comparison.repeats_compared == 1

    def test_that_disagree_overrule_a_profile_that_says_deterministic(self):
        comparison = steady(sides(1, "RR>RW"), sides(9, "RR>RR"))
        assert (comparison.conclusion, comparison.deterministic) == ("inconclusive", False)
        assert comparison.repeats_disagree


class TestReuse:
    def test_of_every_scan_gives_no_interval(self):
        base, _ = runs_of(*UNMOVED, deterministic=False)
        comparison = compare(base, base)
        assert (comparison.conclusion, comparison.shared) == ("same", 100)
        assert (comparison.recall.delta, comparison.recall.low) == (0, None)

    def test_neither_narrows_the_interval_nor_changes_the_estimate(self):
        fresh = (sides(5, "W>R"), sides(2, "R>W"), sides(20, "R>R"))
        rows, _ = sides(2000, "R>R", prefix="shared")
        alone, padded = noisy(*fresh), noisy(*fresh, (rows, rows))
        assert (padded.recall.low, padded.recall.high) == (alone.recall.low, alone.recall.high)
        assert padded.more_scans == alone.more_scans

    def test_does_not_matter_for_a_deterministic_scanner(self):
        base, head = runs_of(*UNMOVED)
        assert compare(base, Run(head.info, base.rows)).recall == compare(base, head).recall


def test_a_noisy_retry_of_the_wrong_units_proves_nothing():
    base, head = runs_of(sides(30, "W>R"), sides(30, "W>W"), deterministic=False)
    retry = head.with_info(scope=Scope(corpus_units=500, retry_of=base.info.id))
    comparison = compare(base, retry)
    assert (comparison.conclusion, comparison.more_scans) == ("inconclusive", None)
    assert comparison.retries_differ
