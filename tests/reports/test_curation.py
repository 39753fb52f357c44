import re
import shlex
from pathlib import Path

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.leaderboard import leaderboard
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import Scope
from pytest_skillbench.model.unit import Correction
from pytest_skillbench.reports import charts
from pytest_skillbench.reports.html import html
from pytest_skillbench.reports.leaderboard import leaderboard_report, leaderboard_summary
from pytest_skillbench.reports.lines import as_lines, as_text
from pytest_skillbench.reports.markdown import markdown
from pytest_skillbench.reports.run_report import run_report
from pytest_skillbench.reports.scorecard import baseline_text, leaderboard_text, scorecard_text
from pytest_skillbench.reports.summary import summary
from support.assessments import corpus_info, rows_of
from support.runs import make_row, make_run

NAME = re.compile("(?<!digest-)SECRET")  # a real digest is a hash


def secretive_run(words, **fields):
    """Every held-out name, in every place that could list one, has SECRET in it."""
    facets = {"part": "holdout", "author": "SECRET-author"}
    rows = []
    for repeat, word in enumerate(words, start=1):
        common = {"facets": facets, "repeat": repeat, "rules": (f"rule-{word}",)}
        rows += rows_of(tp=2, fn=2, tn=2, facets={"part": "dev", "author": "ann"}, repeat=repeat)
        rows += [
            make_row(f"SECRET-{n}", "malicious", word, family="SECRET-f", **common) for n in (1, 2)
        ]
        rows += rows_of(fp=1, lost_benign=1, prefix="SECRET-", **common)
    gone = Correction(id="SECRET-3", published="benign", label=None, reason="SECRET", held_out=True)
    corpus = corpus_info(holdout=True, main_facets=("author",), corrections=(gone,))
    xfailed, gates = (("SECRET-1", 1),), ("recall[author=*]>=0.9", "regressions<=0")
    own = {"corpus": corpus, "repeats": 2, "xfailed": xfailed, "gates": gates}
    return make_run(rows, **own | fields)


def texts(assessment):
    placings = leaderboard([assessment, assessment])
    documents = (run_report(assessment), leaderboard_report(placings))
    yield from (render(it) for it in documents for render in (markdown, html))
    yield from (scorecard_text(assessment), leaderboard_text(placings))
    yield from map(as_text, (summary(assessment, verbose=True), leaderboard_summary(placings)))


@pytest.mark.parametrize(("selected", "flag"), [(False, False), (True, False), (False, True)])
def test_held_out_names_show_only_on_request_and_never_in_a_baseline(selected, flag, monkeypatch):
    monkeypatch.setattr(charts, "can_draw", lambda: False)
    base = secretive_run(["malicious"] * 2, corpus=corpus_info())
    run = secretive_run(
        ["benign", "malicious"], scope=Scope(corpus_units=99, names_holdout=selected)
    )
    head = assess(run, baseline=base, names_holdout=flag)
    assert {bool(NAME.search(text)) for text in texts(head)} == {selected or flag}
    assert not NAME.search(baseline_text(head))


def test_a_reason_stays_text():
    reason = "<script>|[x](y)\x1b[2J"
    fix = Correction(id="tn-0", published="malicious", label="benign", reason=reason)
    report = run_report(
        assess(make_run(rows_of(tp=1, tn=1), corpus=corpus_info(corrections=[fix])))
    )
    for text in (markdown(report), html(report)):
        assert ("2J" in text, "<script>|" in text, "\x1b" in text) == (True, False, False)


def suggested(run, **options):
    lines = as_lines(summary(assess(run), **options), 40)
    return [
        shlex.split(it.text.partition(" skillbench ")[2]) for it in lines if " skillb" in it.text
    ]


def test_the_suggested_commands_can_be_pasted():
    rows = [make_row("-a b'; $(x)", "benign", "malicious", score=9), *rows_of(fn=2, score=1)]
    where = ["--run=0123456789ab", "--db=my db"]
    assert suggested(make_run(rows, policy=Policy(threshold=5)), db=Path("my db")) == [
        ["show", *where, "--", "-a b'; $(x)"],
        ["clusters", where[0], "--threshold=5.0", where[1]],
    ]
    assert suggested(make_run(rows_of(tp=1, tn=1))) == []
    assert suggested(make_run(rows, status="interrupted")) == []
