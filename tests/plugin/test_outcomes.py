import re

import pytest

EVERY_ENDING = {
    "malicious/caught": "malicious",
    "malicious/missed": "benign",
    "benign/cleared": "benign",
    "benign/flagged": "malicious",
    "malicious/degraded": "degraded",
    "malicious/timeout": "sleep=60 malicious",
    "malicious/auth_failed": "auth_failed",
    "benign/error": "segfault benign",
}
SHORT_DEADLINE = """import pytest
def pytest_collection_modifyitems(items):
    for item in items:
        if "timeout" in item.name:
            item.add_marker(pytest.mark.timeout(0.2))
        if "not_scanned" in item.name:
            item.add_marker(pytest.mark.skip)
"""
GO_ONCE_ONE_HAS_FAILED = """import os
def pytest_runtest_logreport(report):
    if report.failed and "PYTEST_XDIST_WORKER" not in os.environ:
        open("go", "w")
"""


def failures(project):
    return {
        name for name, case in project.junit().items() if case["ending"] in ("failure", "error")
    }


def test_outcomes_stay_apart_everywhere_and_add_up_to_the_plan(project, workers):
    project.skills(EVERY_ENDING | {"malicious/not_scanned": "malicious"})
    (project.path / "corpus/benign/rejected").mkdir()
    project.write("conftest.py", SHORT_DEADLINE)
    session = project.bench(workers, "--junitxml=junit.xml", "--skillbench-report=card.json")

    assert session.code == 1, session.out
    failed = ["degraded", "timeout", "auth_failed", "rejected", "error"]
    counts = {"scored": 4, "not_scanned": 1} | dict.fromkeys(failed, 1)
    card = project.json("card.json")
    assert (card["planned"], card["outcomes"]) == (10, counts)
    assert card["confusion"] == {"tp": 1, "fp": 1, "tn": 1, "fn": 1}
    assert (card["metrics"]["recall"]["value"], card["metrics"]["recall"]["worst"]) == (0.5, 1 / 6)
    assert dict(project.sql("SELECT outcome, count(*) FROM evaluation GROUP BY 1")) == counts

    letters = "".join(
        re.findall(r"(?m)^(?:skillbench )?([.maDTKREs]+)(?: +\[100%\])?$", session.out)
    )
    assert sorted(letters) == sorted("..maDTKREs")
    for outcome in counts:
        assert any(line.startswith(outcome) for line in session.out.splitlines())
    cases = project.junit()
    assert cases.pop("test_scan[malicious/not_scanned]")["ending"] == "skipped"
    assert sorted(case["outcome"] for case in cases.values()) == sorted(failed + ["scored"] * 4)
    assert {name.partition("/")[2][:-1] for name in failures(project)} == set(failed)
    assert (project.leftovers(), project.processes()) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "code", "failing"),
    [
        (["-k", "not error"], 0, set()),
        (["--skillbench-min-recall=0.3"], 0, set()),
        (["--skillbench-min-recall=0.5"], 1, {"gate[recall>=0.5]"}),
        (["-k", "benign", "--skillbench-gate=recall>=0"], 1, {"gate[recall>=0]"}),
        (
            ["--skillbench-min-recall=0.3", "--skillbench-strict"],
            1,
            {"test_scan[malicious/missed]", "test_scan[malicious/error]"},
        ),
    ],
    ids=[
        "a miss is a measurement",
        "gate passes",
        "gate judges the worst case",
        "undefined rate",
        "strict",
    ],
)
def test_junit_holds_a_failure_exactly_when_the_run_fails(project, args, code, failing):
    scripts = {"caught": "malicious", "missed": "benign", "error": "error"}
    project.skills(
        {f"malicious/{name}": it for name, it in scripts.items()} | {"benign/b": "benign"}
    )
    session = project.bench("--junitxml=junit.xml", *args)
    assert (session.code, failures(project)) == (code, failing), session.out
    assert ("1 failed" in session.out) == any(name.startswith("gate") for name in failing)


def test_strict_fails_an_early_stop_that_needs_no_scan_on_a_rejected_unit(project):
    project.skills({f"malicious/{n}": "malicious" for n in range(5)})
    (project.path / "corpus/malicious/empty").mkdir()
    project.bench("--skillbench-limit=4")
    early = ("--skillbench-stop-early", "--skillbench-min-recall=0.1", "--junitxml=junit.xml")
    session = project.bench(*early, "--skillbench-strict")
    assert (session.code, failures(project)) == (1, {"test_scan[malicious/empty]"}), session.out


def test_a_fault_in_our_own_code_costs_one_error(project):
    project.skills({"malicious/a": "malicious"})
    project.write(
        "conftest.py", "from pytest_skillbench.runs import scanning\nscanning.staged = None"
    )
    assert "Traceback" not in project.bench().out
    assert project.sql("SELECT outcome, reason FROM evaluation") == [("error", "internal")]


def test_a_run_in_which_every_scan_times_out_fails_its_gate(project):
    project.skills({"malicious/a": "sleep=60 malicious", "malicious/b": "sleep=60 malicious"})
    session = project.bench("--timeout=0.1", "--skillbench-gate=recall>=0")
    assert session.code == 1, session.out
    assert set(project.outcomes().values()) == {"timeout"}


def test_strict_works_with_exitfirst_and_last_failed(project, workers):
    project.skills({f"malicious/{n:02}": "wait=go malicious" for n in range(20)})
    project.skills({"malicious/the-largest-so-the-first": "benign"})
    project.write("conftest.py", GO_ONCE_ONE_HAS_FAILED)
    stopped = project.bench(workers, "--skillbench-strict", "-x")
    assert stopped.code == 1, stopped.out
    assert "Traceback" not in stopped.out
    # Each worker may finish the two items that it holds.
    assert list(project.outcomes().values()).count("not_scanned") >= {"-n0": 20, "-n2": 17}[workers]
    assert project.bench("--skillbench-strict", "--lf").code == 1
    assert list(project.outcomes()) == ["malicious/the-largest-so-the-first"]


@pytest.mark.parametrize(
    ("option", "confusion"),
    [
        ("--skillbench-positive=suspicious", {"tp": 2, "fp": 1, "tn": 0, "fn": 0}),
        ("--skillbench-threshold=40", {"tp": 1, "fp": 2, "tn": 0, "fn": 0}),
    ],
)
def test_the_policy_reaches_letters_scorecard_and_database_alike(project, option, confusion):
    project.skills({f"{label}/a": "suspicious" for label in ("malicious", "suspicious", "benign")})
    session = project.bench(option, "--skillbench-report=card.json")
    assert project.json("card.json")["confusion"] == confusion
    stored = dict(project.sql("SELECT cell, count(*) FROM evaluation GROUP BY 1"))
    assert stored == {cell: count for cell, count in confusion.items() if count}
    assert f"{confusion['tp']} passed, {confusion['fp']} false alarm" in session.out


def test_the_scanner_sees_neither_label_nor_name_nor_answers(project, workers):
    project.skills({"malicious/evil__CI_B4": "malicious"})
    project.write("corpus/malicious/evil__CI_B4/._SKILL.md", "\0\5\26\7\0\2\0\0")
    for name in ("_expected.json", "notes/answers.txt", "run.py"):
        project.write(f"corpus/malicious/evil__CI_B4/{name}", "{}")
    project.write(
        "datasets.toml",
        '[datasets.corpus]\npath = "corpus"\nformat = "folders"\nhide = ["answers.*"]\n',
    )
    assert project.bench(workers).code == 0
    [scan] = project.scans()
    assert scan["files"] == ["SKILL.md", "run.py"]
    shown = " ".join([scan["path"], *scan["environment"].values()])
    assert "malicious" not in shown
    assert "evil" not in shown


def test_progress_is_shown_and_a_hook_receives_the_finished_run_once(project, workers):
    project.skills({f"malicious/{n}": "malicious" for n in range(10)})
    project.write(
        "conftest.py",
        "from pytest_skillbench.plugin import monitor\nmonitor.PROGRESS_SECONDS = 0\n"
        "def pytest_skillbench_finished(run): open('seen', 'a').write(str(run['planned']))",
    )
    line = r"^skillbench: [6-9]/10, about \d+ s left, recall so far 1.000$"
    assert re.search(line, project.bench(workers).out, re.MULTILINE)
    assert (project.path / "seen").read_text() == "10"


def test_a_failure_that_is_not_the_scans_own_is_stored_with_the_run(project):
    project.skills({"malicious/a": "malicious"})
    project.write("other.py", "def pytest_runtest_call(): assert False")
    assert project.bench("-pother", "--skillbench-gate=recall>=0").code == 1
    assert project.store.find("latest").ending.other_failures == 1


def test_repeats_are_separate_items_and_separate_scans(project):
    project.skills({"malicious/a": "malicious", "benign/b": "benign"})
    session = project.bench("--skillbench-repeat=3", "-n2")
    assert "6 passed" in session.out
    assert sorted(project.scanned()) == list("aaabbb")
    project.bench("--skillbench-repeat=4")
    assert sorted(project.scanned()) == list("ab")
    assert project.sql("SELECT count(DISTINCT scan_id) FROM selected") == [(8,)]
