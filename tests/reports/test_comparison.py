import re

import pytest
from rich.cells import cell_len

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.comparison import compare
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.reports.comparison import brief_comparison_lines, comparison_lines
from pytest_skillbench.reports.markdown import markdown
from pytest_skillbench.reports.run_report import run_report
from support.comparing import noisy, runs_of, sides, steady, with_scanner
from support.runs import make_row, make_run


def text_of(comparison, **options):
    lines = comparison_lines(comparison, 100, **options)
    return " ".join(" ".join(line.text for line in lines).split())


def test_a_net_gain_within_noise_is_not_green():
    comparison = noisy(sides(492, "W>R"), sides(449, "R>W"), sides(3000, "R>R"))
    assert comparison_lines(comparison, 80)[0].style == "yellow"
    text = text_of(comparison)
    assert "Comparison: inconclusive" in text
    assert "+0.011 [-0.004, +0.026] 492 fixed, 449 regressed p=0.171" in text
    assert f"Roughly {comparison.more_scans:,} more scans" in text


def test_lists_are_cut_and_say_so():
    comparison = steady(sides(8, "R>W", facets={"vector": "PI"}), sides(2, "R>R"))
    assert "Regressed (5 of 8): malicious/R>W/0 malicious -> benign" in text_of(comparison)
    assert "R>W/7" not in text_of(comparison)
    assert "R>W/7" in text_of(comparison, shown=8)
    assert "vector=PI recall -1.000" in text_of(comparison)


def test_families_failures_and_shared_scans_are_explained():
    rows, _ = sides(4, "R>R")
    text = text_of(noisy(sides(30, "W>R", family="f"), sides(2, "R>-"), (rows, rows)))
    assert "each family counted once: 1 fixed, 0 regressed" in text
    assert "0 in the base, 2 in the head. The head does not fail significantly more" in text
    assert "share 4 scans through reuse" in text


def test_rivals_are_named():
    base, head = runs_of(sides(3, "R>W"), sides(1, "W>R"), sides(4, "R>R", "benign"))
    text = text_of(compare(base, with_scanner(head, name="other")))
    assert "Only by fake: 3. Only by other: 1." in text
    assert "if either flags: recall 1.000 (0.510 to 1.000), fpr 0.000 (0.000 to 0.490)" in text
    assert "scanner: fake -> other" in text


def written(base, head):
    return markdown(run_report(assess(head, baseline=base), None))


def test_rivals_neither_fix_nor_regress():
    groups = sides(3, "R>W", family="f", facets={"vector": "PI"}), sides(1, "W>R", rules=("R1",))
    base, head = runs_of(*groups, gates=("regressions<=0",))
    head = with_scanner(head, name="other")
    comparison = compare(base, head)
    brief = " ".join(line.text for line in brief_comparison_lines(comparison, 200))
    for text in (text_of(comparison), brief, written(base, head)):
        assert "3 right only in fake" in text or "3 units right only in fake" in text
        assert not re.search(r"fixed\b|regressed", text, re.IGNORECASE)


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
    assessment = assess(head, baseline=base)
    brief = " ".join(line.text for line in brief_comparison_lines(assessment.comparison, 200))
    for text in (text_of(assessment.comparison), brief, written(base, head)):
        assert "Below the line: 50 benign units from benign to suspicious" in text
    assert "Drifted (5 of 50): b0 benign -> suspicious +R1" in text_of(assessment.comparison)
    assert assessment.gates[0].detail == "same, and 50 verdicts drifted below the line"
    assert assessment.exit_code == 0
    assert compare(base, head.under(Policy(positive="suspicious"))).drift == ()


def test_a_rate_that_is_not_the_runs_own_says_why():
    steady_part = sides(3, "R>R", "benign"), sides(1, "W>W", "benign")
    assert "own report" not in text_of(steady(*steady_part))
    assert (
        "In its own report, the head's fpr is 0.250. The rates here count the head's unscored "
        "scans as wrong."
    ) in text_of(steady(*steady_part, sides(1, "R>-", "benign")))
    assert (
        "the head's fpr is 0.400. The rates here cover only the units that both runs have."
    ) in text_of(steady(*steady_part, ([], sides(1, "W>W", "benign", "new/")[1])))
    base, head = runs_of(*steady_part, [[make_row("s", "benign", "suspicious")]] * 2)
    assert "the base's fpr is 0.200. The rates here use the head's positive labels." in text_of(
        compare(base, head.under(Policy(positive="suspicious")))
    )


@pytest.mark.parametrize("width", [40, 80])
def test_hostile_names_stay_printable_and_within_the_width(width):
    name = "\x1b[2J\n\u202e" + "\u6280" * 60
    fields = {"facets": {name[:9]: name[:9]}}
    base = [make_row(name, "malicious", "malicious", rules=(name,), **fields)]
    head = [make_row(name, "malicious", "benign", **fields)]
    still, extra = make_row("x", "benign", "benign"), make_row(name * 2, "benign", "benign")
    rival = with_scanner(make_run([*head, still, extra], name=name), name=name)
    lines = comparison_lines(compare(make_run([*base, still]), rival), width)
    assert all(line.text.isprintable() and cell_len(line.text) <= width for line in lines)
    assert any("Not paired: 1 unit only in" in line.text for line in lines)
