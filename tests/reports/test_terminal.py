from dataclasses import replace

import pytest
from rich.cells import cell_len

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.model.run import Scope
from pytest_skillbench.model.scan import Effort, Scored
from pytest_skillbench.reports.lines import clipped
from pytest_skillbench.reports.terminal import summary
from pytest_skillbench.reports.wording import figure
from pytest_skillbench.scanners.adapters.skillspector import OSV_OFF
from support.assessments import corpus_info, hostile_run, lifelike_run, rows_of
from support.comparing import runs_of, sides, with_scanner
from support.runs import make_row, make_run


def shown(run, **options):
    return " ".join(" ".join(line.text for line in summary(assess(run, **options))).split())


def test_the_summary_of_an_ordinary_run():
    rows = [
        *rows_of(tp=6, fn=1, lost_malicious=1, prefix="ci-", facets={"vector": "CI"}),
        *rows_of(tp=1, fn=3, prefix="pi-", facets={"vector": "PI"}),
        *rows_of(fp=1, tn=10, reused=True),
        make_row("empty", "benign", "rejected"),
    ]
    lines = summary(assess(make_run(rows, gates=("recall>=0.6", "fpr<=0.2"))))
    assert [line.style for line in lines[-5:-3]] == ["red", "green"]
    assert "\n".join(line.text for line in lines) == EXPECTED


EXPECTED = """\
fake on corpus: all 24 units (12 malicious, 12 benign)
Run 0123456789ab. Positive means malicious.

caught (TP) 7  missed (FN) 4  false alarms (FP) 1  cleared (TN) 10
                     value    95% interval  worst case  flag everything
recall               0.636  0.354 to 0.848       0.583            1.000
false-positive rate  0.091  0.016 to 0.377       0.167            1.000
precision            0.875  0.529 to 0.978       0.778            0.500
F1                   0.737  0.484 to 0.893       0.667            0.667
accuracy             0.773  0.566 to 0.899       0.708            0.500
MCC                  0.567  0.121 to 0.798       0.430              n/a

scored        22 of 24 (11 reused from earlier runs)
timeout       1 (1 malicious): some_timeout 1
rejected      1 (1 benign): some_rejected 1

Recall by vector, lowest first
  PI 0.250 (1/4)   CI 0.857 (6/7)
Missed        ci-fn-0  pi-fn-0  pi-fn-1  and 1 more
False alarms  fp-0

In the field  precision from 0.009 to 0.346 if 1% of units were malicious
Time          60 s in all; per scan median 0.10 s, mean 0.10 s, P95 0.10 s

FAILED recall>=0.6: 0.583 in the worst case
PASSED fpr<=0.2: 0.167 in the worst case

See why       skillbench show fp-0 --run=0123456789ab
Group misses  skillbench clusters --run=0123456789ab"""


def test_a_large_run_fits_about_one_screen():
    assert len(summary(assess(lifelike_run(2000, gates=("recall>=0.5",))))) <= 35


@pytest.mark.parametrize("width", [40, 80, 120])
@pytest.mark.parametrize("text", ["\x1b[2J\u202e\r\n[bold]", "x" * 80, "\u4e2d" * 80, "a b " * 200])
def test_every_line_is_printable_and_fits(text, width):
    for line in summary(assess(hostile_run(text), baseline=hostile_run(text)), width=width):
        assert line.text.isprintable()
        # A command stays on one line, so that it can be pasted.
        assert cell_len(line.text) <= width or " skillbench " in line.text


def test_a_long_id_keeps_both_its_ends():
    assert clipped("malware/a-very-long-name__CI_B4", 19) == "malware/...e__CI_B4"


def test_a_figure_is_never_rounded_to_perfection():
    assert [figure(v) for v in (1, 0.9998, 0.0002, 0, None)] == [
        "1.000",
        ">0.999",
        "<0.001",
        "0.000",
        "n/a",
    ]


def test_one_class_gives_recall_alone_and_suggests_the_other():
    text = shown(make_run(rows_of(tp=3), scope=Scope(corpus_units=9, filters=("-k PI",))))
    assert '-k "PI or benign"' in text
    assert (
        "caught (TP) 3 missed (FN) 0 value 95% interval recall 1.000 0.439 to 1.000 scored" in text
    )


def test_it_says_why_a_run_without_gates_fails():
    assert "FAILED 2 scans unscored" in shown(make_run(rows_of(lost_malicious=2)))


def test_it_counts_the_verdicts_that_switched_off_osv_look_ups_touched():
    caveats = [("a", "b", "c"), ("a", "b", "c"), ("a", "b", "c", OSV_OFF)]
    rows = [
        replace(row, result=Scored(verdict="suspicious", caveats=each))
        for row, each in zip(rows_of(tn=3), caveats, strict=True)
    ]
    assert "a 3, b 3, c 3 caveat 1 verdict with osv_off (no OSV" in shown(make_run(rows))


def test_cost_is_a_floor_while_any_scan_has_none():
    effort = Effort(seconds=2, prompt_tokens=1000, completion_tokens=50, cost=0.25)
    known = rows_of(tp=2, effort=effort)
    assert shown(make_run(known)).endswith("completion 100; mean 1,050 per scan Cost $0.50")
    partial = shown(make_run([*known, *rows_of(fn=1)]))
    assert "Cost at least $0.50 (1 scan with no known cost)" in partial
    assert "Cost" not in shown(make_run(rows_of(tp=2)))


def test_three_way_metrics_show_where_the_corpus_is_scored_so():
    rows = rows_of(tp=1, tn=1)
    assert "macro F1 0.667" in shown(make_run(rows, corpus=corpus_info(three_way=True)))
    assert "macro F1" not in shown(make_run(rows))


def test_repeats_families_risks_and_the_comparison_show():
    rows = [
        make_row("a", "malicious", "malicious", repeat=1),
        make_row("a", "malicious", "benign", repeat=2),
    ]
    assert (
        "pass@2 1.000 (0.207 to 1.000) pass^2 0.000 (0.000 to 0.793) "
        "flip rate 1.000 (0.207 to 1.000)"
    ) in shown(make_run(rows, repeats=2))
    campaign = make_run([*rows_of(tp=9, family="campaign"), *rows_of(fn=1)])
    assert "Recall by family 0.500" in shown(campaign)
    assert "Comparison: same" in shown(campaign, baseline=campaign)
    assert "risk label planned precision recall F1 T01 2 1.000 0.500 0.667" in shown(
        hostile_run("T01")
    )


def test_the_comparison_is_brief_and_says_where_the_rest_is():
    base, head = runs_of(
        sides(40, "R>W", facets={"vector": "PI"}),
        sides(30, "W>R", family="f"),
        sides(9, "R>-"),
        sides(50, "W>R", "benign"),
        deterministic=False,
    )
    lines = [line.text for line in summary(assess(with_scanner(head, version="2"), baseline=base))]
    start = next(n for n, text in enumerate(lines) if text.startswith("Comparison:"))
    brief = lines[start : lines.index("", start)]
    assert len(brief) <= 17
    assert "  Set-up differs in: scanner version" in brief
    assert "  Regressed (3 of 49):" in brief
    assert brief[-1] == "  In full: skillbench compare ba5e00000000 4ead00000000"


def test_a_scorecard_is_named_by_its_file_since_its_run_may_not_be_stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    base, head = runs_of(sides(1, "W>R"))
    text = shown(head, baseline=replace(base, scorecard=tmp_path / "my base.json"))
    assert "Fixed (1):" in text
    assert "skillbench compare 'my base.json' 4ead00000000" in text


def test_one_scan_gets_no_rates():
    text = shown(make_run(rows_of(fn=1)))
    assert "missed (FN) 1 scored 1 of 1 Missed fn-0" in text
    assert "recall" not in text
