import json
import os
import subprocess
from dataclasses import replace
from datetime import timedelta

import pytest

from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import Scope, Status
from pytest_skillbench.model.scan import Effort
from pytest_skillbench.reports import charts
from pytest_skillbench.reports.document import Paragraph, ReportTable
from support.cli import skillbench
from support.comparing import with_scanner
from support.listings import listing
from support.querying import store_run
from support.runs import make_info, make_row, make_run

WORDS = {"m": "malicious", "s": "suspicious", "b": "benign", "t": "timeout"}
HOSTILE = "<script>alert(1)</script>\x1b[2J|@all"


@pytest.fixture
def db(tmp_path, monkeypatch):
    (tmp_path / "pytest.ini").write_text("[pytest]\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    return tmp_path / ".skillbench/results.duckdb"


def measured(day, verdicts, labels="mmmmbb", *, commit=None, cost=None, scanner="fake", **fields):
    """A letter for each unit's label and verdict."""
    effort = Effort(seconds=1, cost=cost)
    rows = [
        make_row(f"u{n}", WORDS[label], WORDS[said], effort=effort)
        for n, (label, said) in enumerate(zip(labels, verdicts, strict=True))
    ]
    fields |= {"git_commit": commit or f"{day}" * 40, "corpus_digest": labels}
    started = make_info().provenance.started_at + timedelta(days=day)
    run = make_run(rows, id=f"run{day}", started_at=started, finished_at=started, **fields)
    return with_scanner(run, name=scanner)


def trend(*args):
    shown = listing("trend", *args)
    assert (shown.code, shown.err) == (0, "")
    return shown


def figures(shown):
    """Each row of the first table."""
    return [" ".join(row) for row in shown.blocks(ReportTable)[0].rows]


def note(shown):
    return shown.blocks(ReportTable)[0].note


def test_it_gives_the_figures_by_commit_from_runs_and_from_scorecards(db):
    store_run(db, measured(1, "mbbbmb", cost=0.5))
    store_run(db, measured(2, "mmmtbb", cost=0.25, git_dirty=True))
    expected = [
        "1111111 run1 6 0.250 0.250 0.500 1.000 $3.00",
        "2222222-dirty run2 6 1.000 0.750 0.000 0.833 $1.50",
    ]
    assert figures(trend()) == expected
    for run in ("run1", "run2"):
        skillbench("report", run, f"--report={run}.json")
    assert figures(trend("run1.json", "run1", "run2")) == expected
    assert figures(trend("run2.json", "run1.json", "--db=none.duckdb")) == expected
    assert figures(out := trend("--last=1")) == expected[1:]
    assert "1 earlier step" in note(out)


def test_a_scorecard_without_its_cost_does_not_read_as_free(db, tmp_path):
    store_run(db, with_scanner(measured(1, "mbbbmb", cost=0.5), model="some-model"))
    skillbench("report", "--report=card.json")
    card = json.loads((tmp_path / "card.json").read_text())
    (tmp_path / "card.json").write_text(json.dumps(card | {"spending": None}))
    assert figures(trend("card.json"))[0].endswith(" unknown")


def test_only_like_runs_share_a_table(db):
    subset = Scope(corpus_units=6, filters=("-k u0",))
    for run in (
        measured(1, "mbbbbb"),
        measured(2, "mmmmmm", scanner="rival"),
        measured(3, "m", "m", scope=subset),
        measured(4, "mmmmbb", voided="It changed."),
        measured(5, "mmmmbb", status=Status.INTERRUPTED),
        measured(6, "mm", "mm", scope=Scope(corpus_units=6, retry_of="run1")),
        measured(7, "mmbbbb"),
    ):
        store_run(db, run)
    shown = trend()
    assert shown.titles[1:] == ["fake on corpus", "rival on corpus", ""]
    assert [row.split()[1] for row in figures(shown)] == ["run1", "run7"]
    *left_out, _ = shown.blocks(Paragraph)
    assert sorted(it.text.split()[-1] for it in left_out) == ["run3.", "run4.", "run5.", "run6."]
    assert "fake on corpus, selected by -k u0" in trend("run1", "run3").titles
    refused = skillbench("trend", "run4")
    assert (refused.code, "run4: void" in refused.err) == (4, True)


def test_all_runs_are_scored_by_one_policy(db):
    store_run(db, measured(1, "mssbbb"))
    store_run(db, measured(2, "mssbbb", policy=Policy(positive="suspicious")))
    out = trend()
    assert [row.split()[3] for row in figures(out)] == ["0.750", "0.750"]
    assert "All are scored by one policy" in note(out)
    assert [row.split()[3] for row in figures(trend("--positive=malicious"))] == ["0.250"] * 2


def test_a_changed_corpus_is_marked_and_cannot_pass_for_a_gain(db):
    store_run(db, measured(1, "mbbbbb"))
    later = measured(2, "mbbbbbmm", "mmmbbbmm")
    edited = replace(later.rows[5], unit=replace(later.rows[5].unit, digest="other"))
    store_run(db, replace(later, rows=(*later.rows[:5], edited, *later.rows[6:])))
    out = trend()
    assert figures(out)[1].startswith("2222222 run2 * 8 0.600")
    assert (
        "The corpus changed at 2222222 (units: 2 added, 1 edited, 1 relabelled). On the 4 units in "
        "both runs, recall stayed at 0.333"
    ) in out.blocks(Paragraph)[0].text


def test_commits_come_in_their_own_order_and_a_repeat_adds_only_its_cost(db):
    def git(*args, **env):
        return subprocess.check_output(["git", *args], text=True, env=os.environ | env).strip()

    git("init", "-q")
    commits = []
    for year in (2020, 2021):
        author = ("-c", "user.name=A", "-c", "user.email=a@example.com")
        when = f"{year}-01-01T00:00:00"
        git(*author, "commit", "-q", "--allow-empty", "-m", "Edit", GIT_COMMITTER_DATE=when)
        commits.append(git("rev-parse", "HEAD"))
    for day, (commit, cost) in enumerate([(commits[1], 1), (commits[0], 2), (commits[1], 0)], 1):
        store_run(db, measured(day, "mbbbbb", commit=commit, cost=cost))
    rows = [row.split() for row in figures(trend())]
    assert [(row[1], row[-1]) for row in rows] == [("run2", "$12.00"), ("run3", "$6.00")]


def test_a_commit_is_listed_once_by_its_latest_clean_run(db):
    first, second = "a" * 40, "b" * 40
    for day, (commit, dirty) in enumerate(
        [(first, False), (second, True), (first, False), (first, True), (second, True)], 1
    ):
        run = measured(day, "mbbbbb", commit=commit, git_dirty=dirty)
        store_run(db, with_scanner(run, fingerprint=f"build{day}"))
    shown = [row.split()[:2] for row in figures(trend())]
    assert shown == [["aaaaaaa", "run3"], ["bbbbbbb-dirty", "run5"]]


def test_reports_hold_the_table_and_charts_and_text_stays_text(db, tmp_path):
    store_run(db, measured(1, "mbbbbb", scanner=HOSTILE, commit="<b>--all</b>"))
    store_run(db, measured(2, "mmbbbbb", "mmmmbbb", scanner=HOSTILE, cost=1))
    assert "\x1b" not in trend("--report=out/trend.md", "--report=out/trend.html").out
    text, page = ((tmp_path / f"out/trend.{end}").read_text() for end in ("md", "html"))
    for report in (text, page):
        assert "0.500 (0.150 to 0.850)" in report
        assert "The corpus changed at 2222222" in report
        assert not any(markup in report for markup in ("<script>alert", "<b>", "\x1b"))
    assert page.count("<svg") == (3 if charts.can_draw() else 0)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "There are no runs"),
        (["--report=trend.json"], "End its name in .md or .html"),
        (["gone.json"], "gone.json"),
        (["--last=0"], "--last"),
    ],
)
def test_a_mistake_gets_a_message(db, args, message):
    finished = skillbench("trend", *args)
    assert (finished.code, message in finished.err) == (4, True)
