import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import duckdb
import pytest

from pytest_skillbench.store.database import Store
from support.cli import skillbench
from support.corpora import jsonl, make_clawhub, write_files
from support.runs import make_row, make_run

DB = Path(".skillbench/results.duckdb")
LABELS = "id,label,risk\n007,malicious,T01;T02\n=1+1,suspicious,@x\nc,benign,\nd,benign,\n"
PREDICTIONS = "id,prediction,score,risks\n007,malicious,0.9,T01\n=1+1,benign,-1,\nc,timeout,,\n"


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    files = {"labels.csv": LABELS, "theirs.csv": PREDICTIONS, "pytest.ini": ""}
    project = write_files(tmp_path_factory.mktemp("project"), files)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SKILLBENCH_CACHE", str(project / "cache"))
        patch.chdir(project)
        skillbench("score", "labels.csv", "theirs.csv")
    return project


@pytest.fixture(autouse=True)
def own_copy(scored, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(scored, tmp_path / "project"))


def test_predictions_use_the_official_words_and_a_failure_is_no_verdict():
    finished = skillbench("export", "latest")
    first, *others = map(json.loads, finished.out.splitlines())
    assert first == {
        "id": "007",
        "scanner": "theirs",
        "prediction": "malicious",
        "score": 0.9,
        "risk_labels": ["T01"],
    }
    assert [it["prediction"] for it in others] == ["normal", "scan_error", "scan_error"]
    assert "all 4 units" in finished.err


def test_the_confusion_matrix_is_in_the_official_form():
    skillbench("export", "latest", "--confusion=out/matrix.csv")
    assert Path("out/matrix.csv").read_bytes() == (
        b"gold\\pred,normal,suspicious,malicious\r\n"
        b"normal,0,0,0\r\nsuspicious,1,0,0\r\nmalicious,0,0,1\r\n"
    )


def test_a_csv_cell_that_starts_like_a_formula_stays_text():
    skillbench("export", "latest", "--rows=rows.csv")
    rows = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    assert [row["unit_id"] for row in rows] == ["007", "'=1+1", "c", "d"]
    assert [row["facet_risk"] for row in rows] == ["T01;T02", "'@x", "", ""]
    assert [row["score"] for row in rows] == ["0.9", "-1.0", "", ""]


def test_parquet_keeps_types_and_follows_the_policy():
    skillbench("export", "latest", "--rows=rows.parquet", "--positive=suspicious")
    query = "SELECT unit_id, outcome, score, cell, facet_risk FROM 'rows.parquet'"
    assert duckdb.sql(query).fetchall() == [
        ("007", "scored", 0.9, "tp", ["T01", "T02"]),
        ("=1+1", "scored", -1.0, "fn", ["@x"]),
        ("c", "timeout", None, None, None),
        ("d", "not_scanned", None, None, None),
    ]


@pytest.mark.parametrize("option", ["--predictions=p.jsonl", "--rows=r.csv", "--rows=r.parquet"])
def test_an_export_scores_as_the_run_did(option):
    before = Store(DB).load("latest")
    skillbench("export", "latest", option)
    skillbench("score", "labels.csv", option.partition("=")[2])
    after = Store(DB).load("latest")
    assert after.info.id != before.info.id
    for old, new in zip(before.rows, after.rows, strict=True):
        wording = {"said", "message"}
        assert new.result.model_dump(exclude=wording) == old.result.model_dump(exclude=wording)


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["--threshold=-1", "--threshold=1", "--positive=suspicious"])
@pytest.mark.parametrize("option", ["--predictions=p.jsonl", "--rows=r.csv", "--rows=r.parquet"])
def test_an_export_comes_back_with_the_counts_of_its_policy(option, policy):
    def cells():
        run = Store(DB).load("latest")
        return list(map(run.cell, run.rows))

    by_default = cells()
    skillbench("score", "labels.csv", "theirs.csv", policy)
    before = cells()
    skillbench("export", "latest", option)
    assert skillbench("score", "labels.csv", option.partition("=")[2]).code != 4
    assert cells() == before != by_default


def test_rows_that_have_lost_their_threshold_are_refused():
    Path("r.csv").write_text("unit_id,verdict,score,cell\n007,malicious,0.9,fn\nc,benign,0,tn\n")
    assert "Give the --threshold" in skillbench("score", "labels.csv", "r.csv").err
    assert skillbench("score", "labels.csv", "r.csv", "--threshold=1").code == 1


def test_repeats_give_one_prediction_for_each_unit(monkeypatch):
    first = make_row("a", "malicious", "malicious")
    run = make_run([first, replace(make_row("a", "malicious", "benign"), repeat=2)], repeats=2)
    monkeypatch.setattr(Store, "load", lambda *_: run)
    finished = skillbench("export", "latest")
    assert json.loads(finished.out)["prediction"] == "malicious"
    assert "they get the first" in finished.err


@pytest.mark.parametrize(
    "options", [["--rows=rows.xlsx"], ["--rows=a.csv", "--confusion=a.csv"], [f"--confusion={DB}"]]
)
def test_a_wrong_destination_is_refused_and_the_run_is_kept(options):
    assert skillbench("export", "latest", *options).code == 4
    assert len(Store(DB).load("latest").rows) == 4


def score_clawhub(*splits, skip=0):
    """Scores a scanner that repeats the labels of these splits, but for the first few units."""
    files = (make_clawhub(Path("hub")) / "data" / f"{split}.jsonl" for split in splits)
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    said = [{"id": row["id"], "prediction": row["clawscan_verdict"]} for row in rows][skip:]
    write_files(Path(), {"mine.jsonl": jsonl(said)})
    skillbench("score", "hub", "mine.jsonl", "--targets=mine.jsonl")
    return sorted(said, key=lambda row: row["id"])


def test_a_submission_has_the_leaderboards_files_and_words():
    said = score_clawhub("eval_holdout")
    assert skillbench("export", "latest", "--submission=out", "--revision=abc").code == 0
    assert list(map(json.loads, Path("out/predictions.jsonl").read_text().splitlines())) == said
    assert {row["prediction"] for row in said} == {"clean", "suspicious", "malicious"}
    assert json.loads(Path("out/metadata.json").read_text()) == {
        "schemaVersion": "clawscan-security-signals-submission-v1",
        "benchmark": {
            "dataset": "clawhub-security-signals",
            "split": "eval_holdout",
            "revision": "abc",
        },
        "system": {"name": "mine", "role": "community"},
        "verificationStatus": "artifact-validated",
    }


def test_each_split_is_a_submission_of_its_own():
    score_clawhub("train", "test")
    skillbench("export", "latest", "--submission=out", "--revision=abc")
    for split in ("train", "test"):
        assert (
            json.loads(Path("out", split, "metadata.json").read_text())["benchmark"]["split"]
            == split
        )
        assert Path("out", split, "predictions.jsonl").read_text().count("\n") == 1


def test_what_the_leaderboard_would_refuse_is_not_written():
    def refusal(*options):
        finished = skillbench("export", "latest", "--submission=out", "--rows=r.csv", *options)
        assert (finished.code, Path("out").exists(), Path("r.csv").exists()) == (4, False, False)
        return finished.err

    assert "Use --predictions for any other corpus" in refusal()
    score_clawhub("eval_holdout", skip=1)
    assert "with --revision" in refusal()
    assert "lacks 1 of the 3 units of eval_holdout" in refusal("--revision=abc")
    skillbench("score", "hub/data/eval_holdout.jsonl", "mine.jsonl")
    assert "no verdict for 1 unit" in refusal("--revision=abc")


def test_a_submission_needs_the_units_that_corrections_exclude():
    gone = score_clawhub("eval_holdout")[0]["id"]
    row = f'{{id = "{gone}", exclude = true, reason = "Hard"}}'
    Path("datasets.toml").write_text(f'[datasets.mine]\npath = "hub"\ncorrections = [{row}]')
    for options in ([], ["--targets=mine.jsonl"]):
        assert "for no unit" not in skillbench("score", "mine", "mine.jsonl", *options).out
        refused = skillbench("export", "latest", "--submission=out", "--revision=abc")
        assert (refused.code, "on mine@published" in refused.err.splitlines()[-1]) == (4, True)
    skillbench("score", "mine@published", "mine.jsonl", "--targets=mine.jsonl")
    assert skillbench("export", "latest", "--submission=out", "--revision=abc").code == 0
