"""What the summary and both written reports must all say, so that none claims too much."""

import re
from dataclasses import replace
from html import unescape

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.leaderboard import leaderboard
from pytest_skillbench.model.run import Status
from pytest_skillbench.model.scan import UNKNOWN_REASON, Effort, Failed, Scored
from pytest_skillbench.reports import charts
from pytest_skillbench.reports.html import html
from pytest_skillbench.reports.leaderboard import leaderboard_report, leaderboard_summary
from pytest_skillbench.reports.lines import as_text
from pytest_skillbench.reports.markdown import markdown
from pytest_skillbench.reports.run_report import run_report
from pytest_skillbench.reports.summary import summary
from support.assessments import corpus_info, rows_of
from support.documents import facts_of, table_of
from support.runs import make_run


@pytest.fixture(autouse=True)
def without_charts(monkeypatch):
    monkeypatch.setattr(charts, "can_draw", lambda: False)


def views(*assessments, verbose=False):
    """The words of the summary, the Markdown and the HTML. Several runs make a leaderboard."""
    if len(assessments) == 1:
        brief, document = summary(*assessments, verbose=verbose), run_report(*assessments)
    else:
        placings = leaderboard(assessments)
        brief, document = leaderboard_summary(placings), leaderboard_report(placings)
    texts = (
        as_text(brief),
        unescape(markdown(document).replace("\\", "").replace("|", " ")),
        unescape(re.sub(r"(?s)<(style|script).*?</\1>|<[^>]*>", " ", html(document))),
    )
    return [" ".join(text.split()) for text in texts]


def tile(assessment, name):
    tiles = run_report(assessment).tiles
    return next((each.value, *each.notes) for each in tiles if each.name == name)


def documents(assessment):
    return summary(assessment, verbose=True), run_report(assessment)


def campaigns():
    """Two campaigns, one caught and one missed, outweigh the units that stand alone."""
    rows = [*rows_of(tp=50, family="a"), *rows_of(fn=50, family="b")]
    return assess(make_run([*rows, *rows_of(tp=5, fn=5, tn=20, prefix="lone-")]))


def test_every_view_gives_the_one_interval_that_allows_for_families():
    assessment = campaigns()
    table, *reports = views(assessment, assessment)
    assert ".11-.89" in table
    for text in (*views(assessment), *reports):
        assert "0.108 to 0.892" in text  # Wilson on 110 ** 2 / (2 * 50 ** 2 + 10) = 2.4 units
        assert "0.408 to 0.592" not in text


@pytest.mark.parametrize(
    ("counts", "said"),
    [
        ({"tn": 50}, ("", "0.070 to 1.000")),
        ({"fp": 20, "tn": 480}, ("0.137", "0.081 to 0.218")),
    ],
)
def test_precision_in_the_field_has_a_point_figure_only_where_the_data_can_tell(counts, said):
    assessment = assess(make_run(rows_of(tp=63, fn=37, **counts)))
    for document in (summary(assessment), run_report(assessment)):
        row = table_of(document, "value")["precision at 1% prevalence"]
        assert (row["value"], row["95% interval"]) == said
    assert tile(assessment, "Precision at 1% prevalence")[0] == (said[0] or "0.07 to 1.00")


def test_the_page_leads_with_the_rates_that_matter_in_use():
    report = run_report(assess(make_run(rows_of(tp=63, fn=37, fp=20, tn=480))))
    assert [(each.name, each.value) for each in report.tiles[:3]] == [
        ("Recall", "0.630"),
        ("False-positive rate", "0.040"),
        ("Precision at 1% prevalence", "0.137"),
    ]
    assert not {"Gates", "Outcomes", "Holdout"} & {section.title for section in report.sections}


def test_two_benign_units_prove_little():
    assessment = assess(make_run([*rows_of(tp=2, score=9), *rows_of(tn=2, score=1)]))
    for text in views(assessment, verbose=True):
        assert "precision at 1% prevalence 0.005 to 1.000" in text
        assert "PR area 1.000, from 2 positive and 2 negative scans" in text
    for document in documents(assessment):
        assert re.fullmatch("A: .* 1.000. .* from A to F.", facts_of(document)["Grade"])


@pytest.mark.parametrize(("benign", "is_shown"), [(99, False), (100, True)])
def test_recall_at_a_fixed_rate_needs_enough_units_to_measure_that_rate(benign, is_shown):
    run = make_run([*rows_of(tp=2, score=9), *rows_of(tn=benign, score=1)])
    texts = views(assess(run), verbose=True)
    assert ["recall 1.000 at 1% FPR" in text for text in texts] == [is_shown] * 3


def test_an_interval_is_never_rounded_to_certainty():
    assessment = assess(make_run(rows_of(tp=9000)))
    assert tile(assessment, "Recall") == ("1.000", "95%: >0.99 to 1.00")


@pytest.mark.parametrize(
    ("counts", "measured", "absent"),
    [
        ({"tp": 3, "fn": 1}, "only recall is measured", "alse.positive rate|alse alarm|Negative"),
        ({"tn": 3, "fp": 1}, "only the false-positive rate is measured", "[Rr]ecall|[Cc]aught"),
    ],
)
def test_one_class_shows_only_what_it_can_measure(counts, measured, absent):
    rows = [
        *rows_of(**counts, facets={"by": "a"}),
        *rows_of(**counts, prefix="b", facets={"by": "b"}),
    ]
    assessment = assess(make_run(rows))
    for text in views(assessment):
        assert measured in text
        assert not re.search(f"{absent}|n/a|recision|Grade", text)
    assert "n/a" not in views(assessment, assessment)[0]


def test_an_official_metric_of_no_units_is_not_shown_as_zero():
    run = make_run(rows_of(tn=2), corpus=corpus_info(three_way=True))
    for document in documents(assess(run)):
        (row,) = table_of(document, "macro F1").values()
        assert [*row.values()] == ["1.000", "0.333", "n/a", "n/a", "1.000"]


def test_retries_are_counted_apart_from_the_units():
    run = make_run(rows_of(tp=4, tn=4))
    assert not any("etried" in text for text in views(assess(run)))
    for text in views(assess(replace(run, replaced=(Effort(), Effort())))):
        assert "8 of 8" in text
        assert re.search("etried:? 2 failed scans", text)


@pytest.mark.parametrize(("dirty", "mark"), [(True, " (dirty"), (False, " T"), (None, " T")])
def test_a_commit_with_edits_on_top_is_marked(dirty, mark):
    assessment = assess(make_run(rows_of(tp=1), git_commit="abc123", git_dirty=dirty))
    for text in (*views(assessment)[1:], *views(assessment, assessment)[1:]):
        assert f"Project commit abc123{mark}" in text


def test_what_voids_a_run_is_said_everywhere():
    run = make_run(rows_of(tp=1, tn=1), voided="The scanner changed.", gates=("recall>=0.5",))
    assessment = assess(run)
    assert tile(assessment, "Result") == ("failed", "0 of 1 gate passed", "see Gates for why")
    for text in (*views(assessment), *views(assessment, assessment)):
        assert "Void, so these figures prove nothing: The scanner changed." in text
        assert re.search("(FAILED|failed) The run is void.", text)
        assert "Next steps" not in text


def test_a_comparison_says_how_much_of_each_class_of_the_baseline_it_saw():
    base, head = make_run(rows_of(tp=10, tn=5)), make_run(rows_of(tp=2, tn=6), id="4ead00000000")
    for text in views(assess(head, baseline=base)):
        assert "Paired 2 of 10 positive and 5 of 5 negative baseline units." in text


def test_an_unknown_code_is_named_with_its_remedy_however_rare():
    results = [
        *[Scored(verdict="benign", caveats=("a", "b", "c"))] * 2,
        Scored(verdict="benign", caveats=(f"{UNKNOWN_REASON}new_limit",)),
        Failed(outcome="error", reason=f"{UNKNOWN_REASON}new_crash", message=""),
    ]
    rows = [replace(row, result=it) for row, it in zip(rows_of(tn=4), results, strict=True)]
    assessment = assess(make_run(rows))
    for text in (*views(assessment), *views(assessment, assessment)):
        assert re.search(r'new_limit is unknown.*add caveats = \["new_limit"', text)
        assert re.search("new_crash is unknown.*Upgrade pytest-skillbench", text)


def test_the_top_of_a_report_does_not_pass_a_run_that_its_exit_code_does_not():
    run = make_run(rows_of(tp=1, tn=1), gates=("recall>=0.5",))
    assert tile(assess(run), "Result") == ("passed", "1 of 1 gate passed")
    assert tile(assess(run.with_info(status=Status.INTERRUPTED)), "Result")[0] == "unfinished"
    assert tile(assess(make_run(rows_of(lost_benign=1))), "Result")[0] == "failed"
