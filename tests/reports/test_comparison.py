import re
import sys
from dataclasses import replace

import pytest
from rich.cells import cell_len

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.scan import Effort
from pytest_skillbench.reports.comparison import comparison_in_brief, comparison_in_full
from pytest_skillbench.reports.lines import as_lines, as_text
from pytest_skillbench.reports.run_report import run_report
from support.assessments import rows_of
from support.comparing import runs_of, sides, with_scanner
from support.documents import facts_of, table_of
from support.runs import make_row, make_run


def in_full(base, head, shown=5):
    return [*comparison_in_full(assess(head, baseline=base), shown)]


def every_view(base, head):
    assessment = assess(head, baseline=base)
    return in_full(base, head), [*comparison_in_brief(assessment)], run_report(assessment)


def test_a_net_gain_within_noise_is_not_green():
    groups = sides(492, "W>R"), sides(449, "R>W"), sides(3000, "R>R")
    base, head = runs_of(*groups, deterministic=False)
    assessment = assess(head, baseline=base)
    blocks = [*comparison_in_full(assessment)]
    assert (blocks[0].tone, blocks[0].text.split(": ")[1]) == ("warn", "inconclusive")
    recall = table_of(blocks, "change")["recall"]
    assert [*recall.values()][3:] == ["+0.011", "-0.004 to +0.026", "492", "449", "0.171"]
    assert f"{assessment.comparison.more_scans:,} more scans" in facts_of(blocks)["To settle it"]


def test_lists_are_cut_and_say_so():
    runs = runs_of(sides(8, "R>W", facets={"vector": "PI"}), sides(2, "R>R"))
    listed = {f"malicious/R>W/{n}": "malicious -> benign" for n in range(8)}
    assert facts_of(in_full(*runs), "Regressed (5 of 8)") == dict([*listed.items()][:5])
    assert facts_of(in_full(*runs, shown=8), "Regressed (8)") == listed
    by_facet = facts_of(in_full(*runs), "By facet, most units first (1)")
    assert by_facet["vector=PI"].startswith("recall 1.000 -> 0.000, -1.000")


def test_it_shows_time_and_cost_as_if_no_scan_were_reused():
    base = make_run(rows_of(tp=2, effort=Effort(seconds=2, cost=0.25)))
    head = make_run(rows_of(tp=2, effort=Effort(seconds=4, cost=0.5), reused=True))
    for view in every_view(base, head)[:2]:
        assert facts_of(view)["Time"] == "2.00 s -> 4.00 s for the median scan"
        assert facts_of(view)["Cost"] == "$250.00 -> $500.00 for 1,000 fresh scans"
    unpriced = replace(head, rows=(head.rows[0], replace(head.rows[1], effort=Effort(seconds=4))))
    assert facts_of(in_full(base, unpriced))["Cost"].startswith("$250.00 -> unknown")


def test_families_failures_and_shared_scans_are_explained():
    rows, _ = sides(4, "R>R")
    groups = sides(30, "W>R", family="f"), sides(2, "R>-"), (rows, rows)
    for view in every_view(*runs_of(*groups, deterministic=False)):
        found = facts_of(view)
        assert "1 fixed, 0 regressed" in found["Families"]
        assert found["Unscored"].startswith("0 in the base, 2 in the head. The head does not fail")
        assert "share 4 scans" in found["Reuse"]


def test_rivals_are_named():
    base, head = runs_of(sides(3, "R>W"), sides(1, "W>R"), sides(4, "R>R", "benign"))
    blocks = in_full(base, with_scanner(head, name="other"))
    found = facts_of(blocks)
    assert found["Caught by"] == "both 0, only fake 3, only other 1, neither 0"
    assert found["If either flags"] == "recall 1.000 (0.510 to 1.000), FPR 0.000 (0.000 to 0.490)"
    assert facts_of(blocks, "Set-up (1)") == {"scanner": "fake -> other"}


def test_the_rates_of_rivals_together_allow_for_families():
    base, head = runs_of(sides(30, "R>W", family="f"))
    found = facts_of(in_full(base, with_scanner(head, name="other")))
    assert found["If either flags"] == "recall 1.000 (0.207 to 1.000)"  # Wilson on one of one


def test_rivals_get_short_lists_unless_all_is_asked_for():
    base, head = runs_of(sides(30, "R>W"))
    head = with_scanner(head, name="other", version="2")
    short, whole = (as_text(in_full(base, head, shown)) for shown in (15, sys.maxsize))
    assert "Right only in fake (5 of 30)" in short
    assert "Right only in fake (30)" in whole
    assert ("scanner version" in short, "scanner version" in whole) == (False, True)


def test_rivals_neither_fix_nor_regress():
    groups = sides(3, "R>W", family="f", facets={"vector": "PI"}), sides(1, "W>R", rules=("R1",))
    base, head = runs_of(*groups, gates=("regressions<=0",))
    for view in every_view(base, with_scanner(head, name="other")):
        assert len(facts_of(view, "Right only in fake (3)")) == 3
        assert not re.search(r"fixed\b|regressed|\+R1", as_text(view), re.IGNORECASE)


def test_drift_below_the_line_is_shown_and_fails_nothing():
    base, head = (
        make_run(
            [
                *(make_row(f"b{n}", "benign", verdict, rules=rules) for n in range(50)),
                make_row("m", "malicious", "malicious"),
            ]
        )
        for verdict, rules in (("benign", ()), ("suspicious", ("R1",)))
    )
    for view in every_view(base, head):
        assert "50 benign units from benign to suspicious" in facts_of(view)["Below the line"]
    assert facts_of(in_full(base, head), "Drifted (5 of 50)")["b0"] == "benign -> suspicious, +R1"
    assessment = assess(head, baseline=base)
    assert assessment.gates[0].detail == "same, and 50 verdicts drifted below the line"
    assert assessment.exit_code == 0
    assert assess(head.under(Policy(positive="suspicious")), baseline=base).comparison.drift == ()


def test_a_rate_that_is_not_the_runs_own_says_why():
    def own_rates(*groups, positive="malicious"):
        base, head = runs_of(sides(3, "R>R", "benign"), sides(1, "W>W", "benign"), *groups)
        return facts_of(in_full(base, head.under(Policy(positive=positive)))).get("Own rates")

    assert own_rates() is None
    assert own_rates(sides(1, "R>-", "benign")).endswith(
        "the head's fpr is 0.250. The rates here count the head's unscored scans as wrong."
    )
    assert own_rates(([], sides(1, "W>W", "benign", "new/")[1])).endswith(
        "the head's fpr is 0.400. The rates here cover only the units that both runs have."
    )
    assert own_rates([[make_row("s", "benign", "suspicious")]] * 2, positive="suspicious").endswith(
        "the base's fpr is 0.200. The rates here use the head's positive labels."
    )


@pytest.mark.parametrize("width", [40, 80])
def test_hostile_names_stay_printable_and_within_the_width(width):
    name = "\x1b[2J\n\u202e" + "\u6280" * 60
    fields = {"facets": {name[:9]: name[:9]}}
    base = [make_row(name, "malicious", "malicious", rules=(name,), **fields)]
    head = [make_row(name, "malicious", "benign", **fields)]
    still, extra = make_row("x", "benign", "benign"), make_row(name * 2, "benign", "benign")
    rival = with_scanner(make_run([*head, still, extra], name=name), name=name)
    blocks = in_full(make_run([*base, still]), rival)
    assert all(
        it.text.isprintable() and cell_len(it.text) <= width for it in as_lines(blocks, width)
    )
    assert facts_of(blocks)["Not paired"].startswith("1 unit only in the head")
