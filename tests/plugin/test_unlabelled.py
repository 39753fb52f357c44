import csv
import json
import shutil

import pytest

from support.cli import skillbench

MINE = ("--skillbench=mine", "--skillbench-scanner=scripted")
DATASET = '[datasets.mine]\npath = "corpus"\nunlabelled = ["uploads"]\n'


@pytest.fixture
def field(project, monkeypatch):
    project.skills({"malicious/a": "malicious", "benign/b": "benign"})
    for name, script in {"loud": "malicious", "mild": "suspicious", "quiet": "benign"}.items():
        project.write(f"uploads/{name}/SKILL.md", f"{script}\n{name}\n")
    project.write("datasets.toml", DATASET)
    monkeypatch.chdir(project.path)
    return project


def test_uploads_are_scanned_gated_queued_and_in_no_labelled_rate(field):
    session = field.pytest(*MINE, "--skillbench-gate=flag_rate<=2%", "--skillbench-report=r.json")
    assert session.code == 1, session.out
    assert "all 5 units (1 malicious, 1 benign, 3 unlabelled)" in session.text
    assert "FAILED flag_rate<=2%: 0.333" in session.text
    assert field.json("r.json")["confusion"] == {"tp": 1, "fp": 0, "tn": 1, "fn": 0}
    (queued,) = json.loads(skillbench("query", "queue", "--format=json").out)
    # Its findings have no severity, so the effect of the rule is unknown.
    assert (queued["unit_id"], queued["rules"]) == ("uploads/loud", ["scripted=R1?"])
    assert "unlabelled" in skillbench("show", "loud").out


def test_plain_pytest_runs_no_test_of_an_upload(field):
    field.write("uploads/loud/test_inert.py", "def test_it():\n    assert False\n")
    assert field.pytest().code == 5


@pytest.mark.slow
def test_a_baseline_holds_while_the_folder_changes(field):
    baseline = (*MINE, "--skillbench-baseline=b.json", "--skillbench-gate=flag_rate.delta<=0")
    assert field.pytest(*baseline, "--skillbench-update-baseline").code == 0
    shutil.rmtree(field.path / "uploads/quiet")
    field.write("uploads/new/SKILL.md", "malicious\nnew\n")
    for more in ([], ["-k", "unlabelled"], ["--skillbench-limit=1"], ["--skillbench-stop-early"]):
        session = field.pytest(*baseline, *more)
        assert session.code == 0, session.out
    louder = field.pytest(*baseline, "--skillbench-threshold=40")
    assert louder.code == 1
    assert "Newly flagged uploads/mild" in louder.text
    narrower = field.pytest(*baseline, "--skillbench-update-baseline", "-k", "not unlabelled")
    narrower.assert_refused()


@pytest.mark.slow
def test_shards_merge_and_a_resume_scans_only_the_unscored_upload(field):
    field.write("uploads/flaky/SKILL.md", "crash_once=crashed benign\nflaky\n")
    assert field.pytest(*MINE).code == 1
    field.scanned()
    field.write("uploads/later/SKILL.md", "benign\nlater\n")
    assert field.pytest("--skillbench-resume=latest").code == 0
    assert field.scanned() == ["flaky"]
    for index in (1, 2):
        field.pytest(*MINE, f"--skillbench-shard={index}/2", "-n2")
    merged = skillbench("merge", field.store.path, "--gate=flag_rate<=0.2", "--name=whole")
    assert (merged.code, len(field.store.load("whole").unlabelled_rows)) == (0, 5)


@pytest.mark.slow
def test_a_correction_labels_an_upload_without_a_scan(field):
    field.pytest(*MINE)
    field.scanned()
    correction = 'corrections = [{ id = "loud", label = "benign", reason = "Read it" }]\n'
    field.write("datasets.toml", DATASET + correction)
    session = field.pytest(*MINE)
    assert ("false alarms (FP) 1" in session.text, field.scanned()) == (True, [])
    assert "No rows" in skillbench("query", "queue").out
    published = skillbench("report", "--published").out
    assert "all 5 units (1 malicious, 1 benign, 3 unlabelled)" in published


@pytest.mark.slow
def test_uploads_alone_go_through_every_command(field):
    field.write("datasets.toml", '[datasets.mine]\nunlabelled = ["uploads"]\n')
    session = field.pytest(*MINE, "--skillbench-strict", "--skillbench-name=first")
    assert (session.code, "recall" in session.out) == (0, False)
    assert "all 1/3 0.333" in session.text
    assert skillbench("export", "first", "--rows=rows.csv", "--predictions=said.jsonl").code == 0
    with (field.path / "rows.csv").open(encoding="utf-8-sig") as file:
        assert {(it["label"], it["cell"]) for it in csv.DictReader(file)} == {("unlabelled", "")}
    assert "1/3" in skillbench("score", "mine", "said.jsonl", "--scanner=scripted").out
    for words in ("list mine", "audit mine", "report first latest --report=r.html", "trend"):
        finished = skillbench(*words.split())
        assert finished.code == 0, finished


@pytest.mark.slow
def test_several_scanners_on_uploads_alone_end_with_their_flag_rates(field):
    field.write("datasets.toml", '[datasets.mine]\nunlabelled = ["uploads"]\n')
    session = field.pytest("--skillbench=mine", "--skillbench-scanner=scripted,baseline")
    assert (session.code, "0.333" in session.text) == (0, True), session.out
    (queued,) = json.loads(skillbench("query", "queue", "--format=json").out)
    assert queued["verdicts"] == ["baseline=benign", "scripted=malicious"]


@pytest.mark.slow
def test_held_out_uploads_are_not_named(field):
    field.write("datasets.toml", DATASET + "holdout = 0.999\n")
    field.pytest(*MINE, "--skillbench-baseline=b.json", "--skillbench-update-baseline")
    reports = [f"--skillbench-report=r.{it}" for it in ("json", "md", "html")]
    more = ("--skillbench-baseline=b.json", "--skillbench-threshold=40", "-v")
    session = field.pytest(*MINE, *more, *reports)
    assert "Newly flagged 1 held out" in session.text
    files = [(field.path / it).read_text() for it in ("b.json", "r.json", "r.md", "r.html")]
    assert "uploads/" not in "".join([session.out, skillbench("query", "queue").out, *files])
    assert "uploads/mild" in skillbench("query", "queue", "--holdout").out
