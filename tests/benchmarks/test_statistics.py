"""Quick versions of the simulations, with the promises that docs/explanation/comparing.md makes."""

import pytest
import statistics_replay
import statistics_scale
from statistics_comparison import Scenario, conclusions
from statistics_replay import Edit
from statistics_stopping import stops
from statistics_stopping_baseline import broken_rules, flips

from pytest_skillbench.store.queries import named_queries

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario(150, 150),
        Scenario(150, 150, failures=0.08),
        Scenario(100, 100, family_size=10, flips=0.3),
        Scenario(50, 50, repeats=3),
    ],
    ids=["plain", "failures", "families", "repeats"],
)
def test_a_noisy_scanner_is_rarely_said_to_differ_from_itself(scenario):
    seen = conclusions(scenario, trials=200)
    assert seen["better"] + seen["worse"] + seen["mixed"] <= 0.05 * 200


def test_leaving_out_unmoved_units_changes_no_conclusion():
    scenario = Scenario(100, 100, drop=0.1, failures=0.05, family_size=2, repeats=2)
    seen = conclusions(scenario, trials=15)
    assert seen == conclusions(scenario, trials=15, every_unit=True)
    assert len(seen) > 1


def test_a_three_point_drop_on_4000_units_is_caught():
    assert conclusions(Scenario(drop=0.03), trials=20)["worse"] >= 18


def test_early_stopping_takes_at_most_seven_percent_of_the_scans():
    share, wrong = stops(caught=2859, trials=31)
    assert (share <= 0.07, wrong) == (True, 0)


@pytest.mark.parametrize("caught", [130, 129])
def test_early_stopping_is_rarely_wrong_next_to_the_gate(caught):
    _, wrong = stops(caught, trials=300, malicious=200, benign=0)
    assert wrong <= 0.01


def test_a_removed_rule_fails_within_five_percent_of_the_scans():
    shares = broken_rules(max, "is removed")
    assert sum(share <= 0.05 for share in shares) >= 0.95 * len(shares) > 30


def test_a_harmless_edit_passes_within_a_fifth_of_the_scans():
    shares, wrong = flips(0, 0, trials=5)
    assert (max(shares) <= 0.2, wrong) == (True, 0)


@pytest.mark.parametrize(("lost", "fixed"), [(3, 0), (2, 0), (10, 7), (9, 7)])
def test_a_change_next_to_the_tolerance_is_rarely_decided_wrongly(lost, fixed):
    _, wrong = flips(lost, fixed, trials=500, noisy=bool(fixed), size=200)
    assert wrong <= 0.01 * 500


def test_the_benchmark_of_scale_measures_every_named_query():
    measured = dict(statistics_scale.measure(40))
    assert {f"query {name}" for name in named_queries()} < measured.keys()


@pytest.mark.parametrize(
    "edit",
    [
        Edit(300, live=0.5),
        Edit(300, live=1, after_a_flag=True),
        Edit(300, live=0.5, elsewhere=True),
        Edit(150, live=0.5, failures=0.08),
    ],
    ids=["plain", "selected", "elsewhere", "failures"],
)
def test_noise_on_the_live_units_rarely_passes_for_a_change(edit):
    seen = statistics_replay.conclusions(edit, trials=200)
    assert seen["better"] + seen["worse"] + seen["mixed"] <= 0.05 * 200
    assert seen["inconclusive"] > 150


def test_leaving_out_unmoved_units_changes_no_conclusion_under_replay():
    edit = Edit(100, live=0.5, broken_live=7, failures=0.05)
    seen = statistics_replay.conclusions(edit, trials=15)
    assert seen == statistics_replay.conclusions(edit, trials=15, every_unit=True)
    assert len(seen) > 1


def test_replay_catches_one_broken_unit_in_4000():
    seen = statistics_replay.conclusions(Edit(broken_replayed=1), trials=20)
    assert seen["worse"] + seen["mixed"] >= 19
