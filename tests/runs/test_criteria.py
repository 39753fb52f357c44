"""A stored run is judged again as pytest judged it."""

import json

import pytest

from pytest_skillbench.model.run import Scope
from support.assessments import rows_of
from support.cli import skillbench
from support.querying import store_run
from support.runs import make_run

BROKEN_FIXTURE = """
import pytest
@pytest.fixture(autouse=True)
def broken():
    yield
    raise OSError("not the scanner's fault")
"""


@pytest.fixture(autouse=True)
def in_the_project(project, monkeypatch):
    project.skills({"malicious/a": "malicious", "malicious/b": "benign", "benign/c": "benign"})
    monkeypatch.chdir(project.path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "conftest", "phrase"),
    [
        (["--skillbench-strict"], "", "--skillbench-strict: 1 wrong verdict"),
        (["--skillbench-strict", "-x", "skillbench::test_scan[malicious/b]"], "", "1 wrong"),
        (["-x"], BROKEN_FIXTURE, "its limit of failures"),
        (["--skillbench-min-recall=10%"], BROKEN_FIXTURE, "outside the scan"),
    ],
)
def test_what_failed_pytest_fails_the_commands_too(project, options, conftest, phrase):
    project.write("conftest.py", conftest)
    session = project.bench(*options, "--skillbench-report=card.json")
    again = skillbench("report")
    assert (session.code, again.code, project.json("card.json")["exit_code"]) == (1, 1, 1)
    assert phrase in session.text
    assert phrase in " ".join(again.out.split())


@pytest.mark.slow
def test_merge_keeps_the_shards_strictness_and_baseline(project):
    project.bench("--skillbench-report=base.json", "--skillbench-db=elsewhere.duckdb")
    options = ("--skillbench-baseline=base.json", "--skillbench-prevalence=5%")
    for shard in "12":
        project.bench(*options, f"--skillbench-shard={shard}/2")
    merged = skillbench("merge", project.store.path)
    assert (merged.code, "PASSED no worse than baseline" in merged.out) == (0, True)
    assert "precision at 5% prevalence" in " ".join(merged.out.split())

    (project.path / "base.json").rename("moved.json")
    for command in (["report"], ["merge", project.store.path]):
        lost = skillbench(*command)
        assert lost.code == 1
        assert "no worse than baseline: cannot be judged: its baseline base.json is gone" in (
            " ".join(lost.out.split())
        )
    assert skillbench("report", "--baseline=moved.json").code == 0
    project.bench("--skillbench-strict", "--skillbench-shard=2/2")
    assert skillbench("merge", project.store.path, "--baseline=moved.json").code == 1


@pytest.mark.parametrize(
    ("fields", "phrase"),
    [
        ({"strict": True}, "--skillbench-strict: 1 wrong verdict"),
        ({"baseline": "base.json"}, "no worse than baseline: cannot be judged"),
        ({"baseline": "base.json", "gates": ("regressions<=0",)}, "<=0: cannot be judged"),
    ],
)
def test_no_gate_of_an_old_record_is_dropped(project, fields, phrase):
    store_run(project.store.path, make_run(rows_of(tp=1, fn=1), format=1, **fields))
    finished = skillbench("report")
    assert (finished.code, phrase in " ".join(finished.out.split())) == (1, True)


@pytest.mark.slow
def test_a_void_run_never_passes_nor_is_it_merged_or_resumed_into_one_that_does(project):
    for shard in "12":
        project.bench(f"--skillbench-shard={shard}/2", "--skillbench-gate=coverage>=0")
    assert skillbench("merge", project.store.path, "--db=whole.duckdb").code == 0
    shard = project.store.load("latest")
    project.store.remove([shard.info.id])
    store_run(project.store.path, shard.with_info(id="0" * 12, voided="The scanner changed."))
    for command in (["report"], ["merge", project.store.path, "--db=whole.duckdb"]):
        finished = skillbench(*command)
        assert (finished.code, "The scanner changed." in finished.out) == (1, True)
        assert "PASSED" not in finished.out
    project.pytest("--skillbench-resume=latest").assert_refused("because it is void")


def test_a_retry_is_no_baseline_for_a_whole_run(project):
    retry = Scope(corpus_units=9, retry_of="f" * 12, filters=("--skillbench-retry=f",))
    store_run(project.store.path, make_run(rows_of(fn=2), id="1" * 12, scope=retry))
    store_run(project.store.path, make_run(rows_of(fn=9), id="2" * 12))
    finished = skillbench("compare", "1", "2")
    assert (finished.code, "is a retry" in " ".join(finished.out.split())) == (1, True)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pytest.ini", "[pytest]\nskillbench_prevalence = 2%\nskillbench_min_recall = 50%\n"),
        (
            "pyproject.toml",
            "[tool.pytest.ini_options]\n"
            "skillbench_prevalence = 0.02\nskillbench_min_recall = 0.5\n",
        ),
        pytest.param(
            "pyproject.toml",
            '[tool.pytest]\nskillbench_prevalence = "2%"\nskillbench_min_recall = 0.5\n',
            marks=pytest.mark.skipif(pytest.version_tuple < (9,), reason="Needs native TOML."),
        ),
    ],
)
def test_a_share_in_an_ini_key_is_a_number_or_a_percentage(project, file, text):
    (project.path / "pytest.ini").unlink()
    project.write(file, text)
    session = project.bench("--skillbench-report=card.json")
    assert session.code == 0, session.out
    run = json.loads((project.path / "card.json").read_text())["run"]
    assert (run["prevalence"], run["gates"]) == (0.02, ["recall>=0.5"])


def test_a_stopped_run_that_was_to_be_the_first_baseline_can_be_resumed(project):
    options = ("--skillbench-baseline=b.json", "--skillbench-update-baseline")
    project.write("conftest.py", BROKEN_FIXTURE)
    project.bench(*options, "-x")
    project.write("conftest.py", "")
    assert not (project.path / "b.json").exists()
    session = project.pytest("--skillbench-resume=latest")
    assert (session.code, project.store.find("latest").status) == (0, "complete"), session.out
    assert "does not carry over to a resume" in " ".join(session.out.split())


def test_a_report_is_not_written_inside_a_unit(project):
    project.bench("--skillbench-report=corpus/benign/c/r.md").assert_refused("inside a unit")
