import shutil

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.reports import charts
from pytest_skillbench.reports.saving import save
from support.assessments import hostile_run, lifelike_run, rows_of
from support.browser import Browser
from support.runs import make_row, make_run

HOSTILE = (
    "</script></title></text>'\"><script>window.ran=1</script>"
    "<img src=missing.png onerror=window.ran=1>{{7*7}}&amp;"
)

needs_charts = pytest.mark.skipif(not charts.can_draw(), reason="the charts extra is not installed")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("chromium is not on PATH")
    started = Browser(executable, tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    assessment = assess(lifelike_run(8000, gates=("recall[behavior=*]>=0.5",)))
    with pytest.MonkeyPatch.context() as patch:  # it is set up before isolated_environment
        patch.delenv("GITHUB_STEP_SUMMARY", raising=False)
        save([assessment], [path])
    return assessment, path


def written(folder, *assessments):
    save(assessments, [folder / "report.html"])
    return folder / "report.html"


def listed(browser):
    return browser.evaluate(
        "[...document.querySelectorAll('#cases summary')].map(s => s.innerText)"
    )


def search(browser, text):
    browser.evaluate("document.getElementById('search').select()")
    browser.call("Input.insertText", text=text)


def choose(browser, result):
    browser.evaluate(
        f"var menu = document.getElementById('result'); menu.value = {result!r};"
        "menu.dispatchEvent(new Event('change'))"
    )


@pytest.mark.slow
def test_the_table_is_searched_filtered_and_paged(browser, large):
    assessment, path = large
    browser.open(path)
    assert listed(browser) == [row.unit.id for row in assessment.misses[:10]]

    choose(browser, "false alarm")
    search(browser, "sc2 TM1")
    expected = [r.unit.id for r in assessment.false_alarms if {"SC2", "TM1"} <= set(r.rules)]
    assert listed(browser) == expected[:10]
    assert browser.evaluate("shown.textContent") == f"Showing 10 of {len(expected)}"
    browser.evaluate("more.click()")
    assert listed(browser) == expected[:40]

    choose(browser, "timeout")
    assert listed(browser) == []


@pytest.mark.slow
def test_a_large_report_builds_only_the_rows_on_show(browser, large):
    browser.open(large[1])
    assert len(large[0].misses) > 1000
    assert browser.evaluate("document.querySelectorAll('tr').length") < 300


@pytest.mark.slow
def test_a_row_opens_to_the_rules_that_fired(browser, tmp_path):
    run = make_run([make_row("noisy", "benign", "malicious", rules=("E1", "PE3"))])
    browser.open(written(tmp_path, assess(run)))
    assert "E1, PE3" not in browser.evaluate("document.body.innerText")
    browser.evaluate("document.querySelector('#cases summary').click()")
    assert "E1, PE3" in browser.evaluate("document.body.innerText")


@pytest.mark.slow
def test_without_scripts_every_row_shows(browser, tmp_path):
    browser.open(written(tmp_path, assess(make_run(rows_of(fn=30)))), scripts=False)
    assert browser.evaluate("document.body.innerText").count("fn-") == 30


@pytest.mark.slow
@pytest.mark.parametrize("runs", [1, 2], ids=["report", "leaderboard"])
def test_hostile_names_run_nothing_and_no_request_is_made(browser, tmp_path, runs):
    assessment = assess(hostile_run(HOSTILE), baseline=hostile_run(HOSTILE, name="base"))
    path = written(tmp_path, *[assessment] * runs)
    browser.open(path)
    assert browser.evaluate("window.ran") is None
    assert browser.evaluate("document.querySelectorAll('img, [onerror], svg script').length") == 0
    assert browser.evaluate("document.scripts.length") == (2 if runs == 1 else 0)
    assert browser.evaluate("document.title").endswith(HOSTILE)
    requests = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert requests == [path.as_uri()]
    # A request or a script that the page's own policy had to block would be logged.
    assert browser.seen("Log.entryAdded") == browser.seen("Runtime.exceptionThrown") == []
    if runs == 1:
        assert HOSTILE in listed(browser)


@pytest.mark.slow
def test_the_page_for_200_units_is_a_few_screens_long(browser, tmp_path):
    browser.open(written(tmp_path, assess(lifelike_run(200))))
    assert browser.evaluate("document.documentElement.scrollHeight") < 3300


@pytest.mark.slow
def test_nothing_overflows_a_phone(browser, large, tmp_path):
    for path in (large[1], written(tmp_path, assess(hostile_run("W" * 80)))):
        browser.open(path, width=360)
        browser.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        assert browser.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.slow
@needs_charts
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_and_charts_follow_the_colour_scheme(browser, large, scheme):
    def brightness(selector, style):
        colour = browser.evaluate(f"getComputedStyle(document.querySelector('{selector}')).{style}")
        return sum(map(int, colour.removeprefix("rgb(").removesuffix(")").split(","))) / 3

    browser.open(large[1], scheme=scheme)
    page = brightness("body", "backgroundColor")
    assert (page > 128) == (scheme == "light")
    assert abs(page - brightness("h1", "color")) > 180
    assert abs(page - brightness("svg text", "fill")) > 180


CHARTS = (
    "Recall by vector",
    "Recall by behavior",
    "Precision and recall",
    "Threshold sweep",
    "Scores of malicious units",
    "Scores of benign units",
    "Time for each scored scan",
)


@needs_charts
def test_each_chart_is_drawn(large):
    page = large[1].read_text(encoding="utf-8")
    assert [title for title in CHARTS if f'{title}. The figures follow."><svg' not in page] == []


def test_without_the_charts_extra_every_table_is_still_there(large, tmp_path, monkeypatch):
    monkeypatch.setattr(charts, "can_draw", lambda: False)
    page = written(tmp_path, large[0]).read_text(encoding="utf-8")
    assert "<svg" not in page
    assert page.count("<table") == large[1].read_text(encoding="utf-8").count("<table")
    for title in (*CHARTS, "Confusion matrix", "Recall by vector and behavior"):
        assert f">{title}<" in page


@needs_charts
@pytest.mark.parametrize("scores", [(0, 0), (1e308, -1e308), (5e-324, 0), (1e16, 1e16 + 2)])
def test_extreme_scores_are_charted(tmp_path, scores):
    run = make_run([*rows_of(tp=1, score=scores[0]), *rows_of(tn=1, score=scores[1])])
    assert "Scores of benign units" in written(tmp_path, assess(run)).read_text(encoding="utf-8")
