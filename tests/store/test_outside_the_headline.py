"""Unlabelled units and variants are planned scans like any other, and move no main figure."""

import json

import pytest

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.model.run import opaque_id
from pytest_skillbench.model.scan import Scan
from pytest_skillbench.reports.scorecard import baseline_text, scorecard, scorecard_text
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.scorecard_reader import read_scorecard
from support.runs import make_row, make_run, make_variant

BAD = make_row("bad", "malicious", "malicious")
SECRET = make_row("secret", "benign", "benign", facets={"part": "holdout"})
OTHERS = [
    make_variant(BAD, "crlf", "benign"),
    make_variant(SECRET, "crlf", "timeout"),
    make_row("upload", "unlabelled", "malicious"),
    make_row("secret-upload", "unlabelled", "not_scanned", facets={"part": "holdout"}),
]
RUN = make_run([BAD, SECRET, *OTHERS])


def test_the_database_keeps_them_out_of_the_documented_views(tmp_path):
    store = Store(tmp_path / "results.duckdb")
    scans = {row.unit.id: Scan(result=row.result) for row in RUN.all_rows if row.scan_id}
    store.add(RUN.info, [row.unit for row in RUN.all_rows], scans)
    stored = store.load("latest")
    assert [it.unit for it in stored.all_rows] == [it.unit for it in RUN.all_rows]
    assert [len(it) for it in (stored.rows, stored.unlabelled_rows, stored.variant_rows)] == [2] * 3
    with store.reading() as connection:
        for view in ("units", "facets", "results", "evaluation", "selected"):
            ids = connection.execute(f"SELECT DISTINCT unit_id FROM {view} ORDER BY 1").fetchall()
            assert ids == [("bad",), ("secret",)]
        cells = dict(connection.execute("SELECT unit_id, cell FROM selected_all").fetchall())
    assert cells == {row.unit.id: stored.cell(row) for row in stored.all_rows}
    store.remove([RUN.info.id])
    with store.reading() as connection:
        assert connection.execute("FROM planned_units").fetchall() == []


def test_they_count_among_the_outcomes_and_in_no_rate():
    card, plain = scorecard(assess(RUN)), scorecard(assess(make_run([BAD, SECRET])))
    for key in ("labels", "confusion", "metrics", "facets", "units", "grade", "holdout"):
        assert card[key] == plain[key]
    assert sum(card["outcomes"].values()) == card["planned"] == 6
    assert (card["exit_code"], plain["exit_code"]) == (1, 0)


@pytest.mark.parametrize("text", [scorecard_text, baseline_text])
def test_a_scorecard_holds_them_and_names_none_that_is_held_out(tmp_path, text):
    (path := tmp_path / "card.json").write_text(text(assess(RUN)))
    assert '"secret' not in path.read_text()
    assert len(json.loads(path.read_text())["units"]) == 2
    read = read_scorecard(path)
    assert [it.unit.id for it in read.unlabelled_rows] == [opaque_id("secret-upload"), "upload"]
    assert [(it.unit.variant, it.unit.original) for it in read.variant_rows] == [
        ("crlf", "bad"),
        ("crlf", opaque_id("secret")),
    ]


def test_many_scored_uploads_do_not_hide_unscored_labelled_units_nor_the_reverse():
    for many, one in (("unlabelled", "benign"), ("benign", "unlabelled")):
        rows = [make_row(str(n), many, "benign") for n in range(200)]
        run = make_run([*rows, make_row("lost", one, "error")], gates=("coverage>=0.99",))
        assert assess(run).exit_code == 1
