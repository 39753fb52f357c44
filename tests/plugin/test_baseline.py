"""--skillbench-baseline, in real sessions."""

import json

import pytest

from support.cli import skillbench
from support.projects import SCRIPTED

SCORECARD = "--skillbench-baseline=base.json"


def record_main(project):
    project.skills({"malicious/a": "malicious", "malicious/b": "malicious", "benign/c": "benign"})
    session = project.bench("--skillbench-name=main", "--skillbench-report=base.json")
    assert session.code == 0, session.out


def make_the_scanner_miss_b(project):
    source = (project.path / "scripted.py").read_text()
    broken = '["benign"] if name.strip() == "b" else script.split()'
    project.write("scripted.py", source.replace("script.split()", broken))


def test_a_regression_fails_the_run_unless_a_gate_accepts_it(project):
    record_main(project)
    make_the_scanner_miss_b(project)
    project.skills({"benign/c": "suspicious"})
    session = project.bench("--skillbench-baseline=latest", "--junitxml=junit.xml")
    assert session.code == 1, session.out
    assert "Comparison: worse" in session.text
    assert "against main" in session.text
    assert "malicious/b malicious -> benign -R1" in session.text
    assert "1 unit with changed content: benign/c" in session.text
    assert "failure" in [case["ending"] for case in project.junit().values()]

    session = project.bench(
        SCORECARD, "--skillbench-gate=regressions<=1", "--skillbench-gate=paired>=0"
    )
    assert session.code == 0, session.out
    assert "Comparison: worse" in session.text


@pytest.mark.slow
def test_a_scorecard_needs_no_database_but_must_share_units(project):
    record_main(project)
    make_the_scanner_miss_b(project)
    project.write("scanners.toml", SCRIPTED.replace("true", "false"))
    session = project.bench(SCORECARD, "--skillbench-db=new.duckdb", "--skillbench-report=new.json")
    assert session.code == 1, session.out
    comparison = project.json("new.json")["comparison"]
    assert comparison["conclusion"] == "worse"  # its rule vanished on every rescan
    assert [unit["id"] for unit in comparison["regressed"]] == ["malicious/b"]

    project.scanned()
    project.skills({"malicious/new": "malicious"})
    project.bench(SCORECARD, "-k", "new").assert_refused("share no unit id")
    assert project.scanned() == []


@pytest.mark.slow
def test_a_failed_run_replaces_neither_the_file_nor_the_name_of_its_baseline(project, monkeypatch):
    record_main(project)
    monkeypatch.chdir(project.path)
    source, before = (project.path / "scripted.py").read_text(), project.json("base.json")
    make_the_scanner_miss_b(project)
    session = project.bench(SCORECARD, "--skillbench-report=base.json", "--skillbench-report=a.md")
    assert session.code == 1, session.out
    assert "Kept base.json as it was" in session.text
    assert "Wrote a.md" in session.text
    (project.path / "link.json").symlink_to("base.json")
    for command in (
        ["report"],
        ["report", "--baseline=main"],
        ["compare", "link.json", "latest"],
    ):
        finished = skillbench(*command, "--report=base.json")
        assert (finished.code, "Kept base.json" in finished.out) == (1, True), command
    assert project.json("base.json") == before

    by_name = ("--skillbench-name=main", "--skillbench-baseline=main")
    assert [project.bench(*by_name).code for _ in range(2)] == [1, 1]
    project.write("scripted.py", source)
    assert project.bench(SCORECARD, "--skillbench-report=base.json").code == 0
    assert project.json("base.json")["run"]["id"] == project.store.find("latest").id
    assert skillbench("report").code == 0  # the database still has the run that the file held


def test_an_unfinished_or_void_run_is_no_baseline(project):
    record_main(project)
    card = project.json("base.json")
    project.scanned()
    for change, phrase in (({"status": "interrupted"}, "not finished"), ({"voided": "X."}, "void")):
        project.write("base.json", json.dumps(card | {"run": card["run"] | change}))
        project.bench(SCORECARD, "--skillbench-fresh").assert_refused("a baseline", phrase)
    assert project.scanned() == []


def test_a_sample_is_the_sampled_baselines_own_units(project):
    def label(malicious):
        rows = (f"{n},u/{n},{'malicious' if n in malicious else 'benign'}\n" for n in range(40))
        project.write("corpus/labels.csv", "id,path,label\n" + "".join(rows))

    bench = ("--skillbench=corpus/labels.csv", "--skillbench-scanner=scripted")
    bench += ("--skillbench-limit=4",)
    project.skills({f"u/{n}": "benign" for n in range(40)})
    label(range(20))
    project.pytest(*bench, "--skillbench-report=base.json")
    drawn = set(project.outcomes())
    label(range(1, 30))
    assert project.pytest(*bench, SCORECARD, "--skillbench-seed=7").code == 1  # for the labels
    assert set(project.outcomes()) == drawn
