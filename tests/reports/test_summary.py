from dataclasses import replace

import pytest
from rich.cells import cell_len

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.model.run import Scope
from pytest_skillbench.model.scan import Effort, Scored
from pytest_skillbench.reports.document import Facts, Notice, Paragraph, ReportTable
from pytest_skillbench.reports.lines import as_lines, as_text, clipped
from pytest_skillbench.reports.summary import summary
from pytest_skillbench.reports.wording import figure
from pytest_skillbench.scanners.adapters.skillspector import OSV_OFF
from support.assessments import corpus_info, hostile_run, lifelike_run, rows_of
from support.comparing import runs_of, sides, with_scanner
from support.documents import blocks_of, facts_of, table_of
from support.runs import make_row, make_run


def brief(run, **options):
    return summary(assess(run, **options))


def verbose(run):
    return summary(assess(run), verbose=True)


def ordinary_run():
    rows = [
        *rows_of(tp=6, fn=1, lost_malicious=1, prefix="ci-", facets={"vector": "CI"}),
        *rows_of(tp=1, fn=3, prefix="pi-", facets={"vector": "PI"}),
        *rows_of(fp=1, tn=10, reused=True),
        make_row("empty", "benign", "rejected"),
    ]
    return make_run(rows, gates=("recall>=0.6", "fpr<=0.2"))


def test_the_summary_of_an_ordinary_run():
    """The one test of the summary's layout."""
    document = brief(ordinary_run())
    assert [line.style for line in as_lines(document)[-5:-3]] == ["red", "green"]
    assert as_text(document) == EXPECTED


EXPECTED = """\
fake on corpus: all 24 units (12 malicious, 12 benign)
Run 0123456789ab. Positive means malicious.

caught (TP) 7  missed (FN) 4  false alarms (FP) 1  cleared (TN) 10
                            value    95% interval  worst case
recall                      0.636  0.354 to 0.848       0.583
false-positive rate         0.091  0.016 to 0.377       0.167
precision                   0.875  0.529 to 0.978       0.778
F1                          0.737  0.484 to 0.893       0.667
precision at 1% prevalence         0.009 to 0.346

scored            22 of 24 (11 reused from earlier runs)
timeout           1 (1 malicious): some_timeout 1
rejected          1 (1 benign): some_rejected 1
Recall by vector  PI 0.250 (1/4)  CI 0.857 (6/7)

FAILED recall>=0.6: 0.583 in the worst case
PASSED fpr<=0.2: 0.167 in the worst case

See why       skillbench show fp-0 --run=0123456789ab
Group misses  skillbench clusters --run=0123456789ab
"""


def test_verbose_adds_the_other_rates_examples_and_time():
    document = verbose(ordinary_run())
    rates, found = table_of(document, "flag everything"), facts_of(document)
    assert (rates["accuracy"]["value"], rates["MCC"]["value"]) == ("0.773", "0.567")
    assert rates["F1"]["flag everything"] == "0.667"
    assert found["Missed"] == "ci-fn-0, pi-fn-0, pi-fn-1, and 1 more"
    assert found["False alarms"] == "fp-0"
    assert {"Time", "Per scan", "Grade"} <= found.keys()


def test_a_large_run_fits_one_screen():
    assert len(as_lines(brief(lifelike_run(2000, gates=("recall>=0.5",))))) <= 24


@pytest.mark.parametrize(
    ("counts", "warned"),
    [
        ({"tp": 10, "fp": 10}, True),
        ({"tp": 2, "fn": 8, "tn": 10}, True),
        ({"tp": 9, "fn": 1, "fp": 1, "tn": 9}, False),
    ],
)
def test_a_scanner_no_better_than_flagging_everything_is_called_so(counts, warned):
    notices = blocks_of(brief(make_run(rows_of(**counts))), Notice)
    assert ["flagging everything" in it.text for it in notices] == [True] * warned


@pytest.mark.parametrize("width", [40, 80, 120])
@pytest.mark.parametrize("text", ["\x1b[2J\u202e\r\n[bold]", "x" * 80, "\u4e2d" * 80, "a b " * 200])
def test_every_line_is_printable_and_fits(text, width):
    assessment = assess(hostile_run(text), baseline=hostile_run(text))
    for line in as_lines(summary(assessment, verbose=True), width):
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
    document = brief(make_run(rows_of(tp=3), scope=Scope(corpus_units=9, filters=("-k PI",))))
    assert '-k "PI or benign"' in document.notices[0]
    assert facts_of(document)[""] == "caught (TP) 3, missed (FN) 0"
    assert blocks_of(document, ReportTable)[0].rows == [["recall", "1.000", "0.439 to 1.000"]]


def test_it_says_why_a_run_without_gates_fails():
    (failure,) = blocks_of(brief(make_run(rows_of(lost_malicious=2))), Paragraph)
    assert (failure.tone, failure.text.startswith("FAILED 2 scans unscored")) == ("bad", True)


def test_it_counts_the_verdicts_that_switched_off_osv_look_ups_touched():
    caveats = [("a", "b", "c"), ("a", "b", "c"), ("a", "b", "c", OSV_OFF)]
    rows = [
        replace(row, result=Scored(verdict="suspicious", caveats=each))
        for row, each in zip(rows_of(tn=3), caveats, strict=True)
    ]
    found = facts_of(brief(make_run(rows)))
    assert found["caveats"] == "a 3, b 3, c 3"
    assert found["caveat"].startswith("1 verdict with osv_off (no OSV")


def test_cost_is_a_floor_while_any_scan_has_none():
    effort = Effort(seconds=2, prompt_tokens=1000, completion_tokens=50, cost=0.25)
    known = rows_of(tp=2, effort=effort)
    assert facts_of(brief(make_run(known)))["Cost"] == "$0.50"
    tokens = facts_of(verbose(make_run(known)))["Tokens"]
    assert tokens == "prompt 2,000, completion 100; mean 1,050 per scan"
    partial = facts_of(brief(make_run([*known, *rows_of(fn=1)])))
    assert partial["Cost"] == "at least $0.50 (1 scan with no known cost)"
    assert "Cost" not in facts_of(verbose(make_run(rows_of(tp=2))))


def test_three_way_metrics_show_where_the_corpus_is_scored_so():
    rows = rows_of(tp=1, tn=1)
    three_way = verbose(make_run(rows, corpus=corpus_info(three_way=True)))
    assert [row["macro F1"] for row in table_of(three_way, "macro F1").values()] == ["0.667"]
    assert len(blocks_of(verbose(make_run(rows)), ReportTable)) == 1


def test_repeats_families_and_risks_show():
    rows = [
        make_row("a", "malicious", "malicious", repeat=1),
        make_row("a", "malicious", "benign", repeat=2),
    ]
    found = facts_of(brief(make_run(rows, repeats=2)))
    assert [found[name].split(":")[0] for name in ("pass@2", "pass^2", "flip rate")] == [
        "1.000 (0.207 to 1.000)",
        "0.000 (0.000 to 0.793)",
        "1.000 (0.207 to 1.000)",
    ]
    campaign = make_run([*rows_of(tp=9, family="campaign"), *rows_of(fn=1)])
    assert facts_of(verbose(campaign))["Recall by family"].startswith("0.500")
    risks = table_of(verbose(hostile_run("T01")), "Risk")
    assert [*risks["T01"].values()] == ["T01", "2", "1.000", "0.500", "0.667"]


def test_the_comparison_is_brief_and_says_where_the_rest_is():
    base, head = runs_of(
        sides(40, "R>W", facets={"vector": "PI"}),
        sides(30, "W>R", family="f"),
        sides(9, "R>-"),
        sides(50, "W>R", "benign"),
        deterministic=False,
    )
    document = brief(with_scanner(head, version="2"), baseline=base)
    (compared,) = (it for it in document.sections if "Comparison:" in as_text([it]))
    assert len(as_lines([compared])) <= 17
    assert facts_of(document)["Set-up differs in"] == "scanner version"
    assert len(facts_of(document, "Regressed (3 of 49)")) == 3
    assert facts_of(document)["In full"] == "skillbench compare ba5e00000000 4ead00000000"


def test_a_scorecard_is_named_by_its_file_since_its_run_may_not_be_stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    base, head = runs_of(sides(1, "W>R"))
    document = brief(head, baseline=replace(base, scorecard=tmp_path / "my base.json"))
    assert "Fixed (1)" in [block.title for block in blocks_of(document, Facts)]
    assert facts_of(document)["In full"] == "skillbench compare 'my base.json' 4ead00000000"


def test_one_scan_gets_no_rates():
    document = brief(make_run(rows_of(fn=1)))
    assert facts_of(document)[""] == "caught (TP) 0, missed (FN) 1"
    assert blocks_of(document, ReportTable) == []
