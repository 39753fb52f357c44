import pytest
from rich.cells import cell_len

from pytest_skillbench.analysis.comparison import compare
from pytest_skillbench.reports.comparison import comparison_lines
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
