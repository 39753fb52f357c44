"""Combinations in real sessions: whom they ask, what they reuse, and what they cost."""

import json
import os
import signal

import pytest

from pytest_skillbench.analysis.spending import per_scan
from support.cli import skillbench
from support.projects import wait_until

# A skill says what each member is to answer, as in "a=benign b=wait,malicious".
MEMBER = """
import os, pathlib, time
NAME = pathlib.Path(__file__).stem
open("started", "a").write(NAME)

def scan(path):
    script, unit = pathlib.Path(path, "SKILL.md").read_text().splitlines()
    *steps, answer = dict(it.split("=") for it in script.split())[NAME].split(",")
    open("asked", "a").write(f"{NAME}:{unit}\\n")
    while steps and not os.path.exists("go"):
        time.sleep(0.02)
    scores = {"benign": 10, "suspicious": 60, "malicious": 90}
    if answer not in scores:
        return {"outcome": answer, "message": "told to"}
    findings = [{"rule": NAME.upper(), "file": "SKILL.md", "line": 1}] * (answer != "benign")
    usage = {"usage": {"prompt_tokens": 1000, "completion_tokens": 0}} if NAME == "paid" else {}
    return {"verdict": answer, "score": scores[answer], "findings": findings, **usage}
"""
PROFILES = """
[scanners.a]
callable = "a:scan"
watch = ["a.py"]
[scanners.b]
callable = "b:scan"
watch = ["b.py"]
[scanners.unwatched]
command = ["sh", "-c", '''echo u >> asked; echo '{"verdict": "benign"}' ''', "{path}"]
[scanners.paid]
callable = "paid:scan"
watch = ["paid.py"]
price = { prompt = 1000, completion = 0 }
[scanners.ours]
all = ["a>=50", "b"]
[scanners.either]
any = ["ours", "b"]
[scanners.dear]
all = ["a", "paid"]
[scanners.late]
all = ["paid", "b"]
[scanners.loose]
any = ["a", "unwatched"]
"""
UNITS = {
    "malicious/both": "a=suspicious b=malicious paid=malicious",
    "malicious/second": "a=benign b=malicious paid=malicious",
    "benign/first": "a=malicious b=benign paid=benign",
    "benign/none": "a=benign b=benign paid=benign",
}
BY_A = ["a:both", "a:first", "a:none", "a:second"]
BY_OURS = [*BY_A, "b:both", "b:first"]
OURS = {"both": "malicious", "second": "benign", "first": "benign", "none": "benign"}


@pytest.fixture(autouse=True)
def scanners(project, monkeypatch):
    for name in ("a", "b", "paid"):
        project.write(f"{name}.py", MEMBER)
    project.write("scanners.toml", PROFILES)
    project.skills(UNITS)
    monkeypatch.chdir(project.path)


def run(project, scanner, *args, code=0):
    session = project.pytest("--skillbench=corpus", f"--skillbench-scanner={scanner}", *args)
    assert session.code == code, session.out
    return session


def asked(project):
    """Who scanned what since the last call."""
    log = project.path / "asked"
    lines = log.read_text().split() if log.exists() else []
    log.unlink(missing_ok=True)
    return sorted(lines)


def rows(project, run="latest"):
    return {row.unit.id.partition("/")[2]: row for row in project.store.load(run).rows}


def verdicts(project, run="latest"):
    found = rows(project, run).items()
    return {name: getattr(row.result, "verdict", row.result.outcome) for name, row in found}


def test_it_asks_until_the_answer_is_known_and_its_members_reuse_that(project, workers):
    run(project, "ours", workers, "--skillbench-gate=recall>=0.9", code=1)
    assert asked(project) == BY_OURS
    assert verdicts(project) == OURS
    assert rows(project)["both"].rules == ("A", "B")
    shown = " ".join(skillbench("show", "first").out.split())
    assert "a>=50: malicious, b: benign" in shown
    assert shown.index("Member a") < shown.index("A SKILL.md:1") < shown.index("Member b")
    assert "Member b" not in skillbench("show", "none").out
    run(project, "b", workers)
    assert asked(project) == ["b:none", "b:second"]
    assert project.processes() == project.leftovers() == []


def test_after_its_members_a_nested_one_starts_nothing_and_stores_each_scan_once(project):
    run(project, "a")
    run(project, "b")
    asked(project)
    (project.path / "started").unlink()
    for _ in range(2):
        assert "4 reused" in run(project, "either").text
        assert project.sql("SELECT count(*) FROM scans") == [(12,)]
    assert not (project.path / "started").exists()
    assert verdicts(project) == OURS | {"second": "malicious"}


def test_a_needed_members_failure_is_its_own_and_only_that_scan_is_made_again(project):
    project.skills({"benign/first": "a=malicious b=degraded", "benign/none": "a=benign b=error"})
    project.bench("--skillbench-scanner=ours")
    assert verdicts(project) == OURS | {"first": "degraded"}
    assert rows(project)["first"].result.message == "b: told to"
    asked(project)
    project.pytest("--skillbench-resume=latest")
    assert asked(project) == ["b:first"]


@pytest.mark.slow
def test_a_member_that_is_never_needed_never_starts(project):
    run(project, "ours", "-k", "none or second")
    assert (project.path / "started").read_text() == "a"


@pytest.mark.slow
def test_an_edited_member_alone_scans_again(project):
    run(project, "ours")
    asked(project)
    project.write("b.py", MEMBER + "# Edited.\n")
    assert "not reused" not in run(project, "ours").text
    assert asked(project) == ["b:both", "b:first"]
    run(project, "ours", "--skillbench-fresh")
    assert asked(project) == BY_OURS


@pytest.mark.slow
def test_a_member_that_is_not_reusable_is_asked_again(project):
    run(project, "loose")
    asked(project)
    run(project, "loose")
    assert asked(project) == ["u"] * 3
    assert not project.store.find("latest").scanner.reusable


@pytest.mark.slow
def test_removing_a_run_keeps_the_scans_that_another_rests_on(project):
    run(project, "a", "--skillbench-name=alone")
    run(project, "ours", "--skillbench-name=joined")
    asked(project)
    project.store.remove([project.store.find("alone").id])
    run(project, "a")
    assert asked(project) == []
    project.store.remove([project.store.find("joined").id])
    assert project.sql("SELECT count(*) FROM scans") == [(4,)]
    assert project.sql("FROM member_scans") == []


@pytest.mark.slow
def test_a_kill_between_members_loses_no_scan(project):
    project.skills({"malicious/both": "a=suspicious b=wait,malicious"})
    log = project.path / "asked"
    with project.start("--skillbench=corpus", "--skillbench-scanner=ours") as process:
        wait_until(lambda: log.exists() and "b:both" in log.read_text())
        os.killpg(process.pid, signal.SIGKILL)
    before = asked(project)
    project.write("go", "")
    assert project.pytest("--skillbench-resume=latest").code == 0
    assert sorted(before + asked(project)) == sorted([*BY_OURS, "b:both"])
    assert verdicts(project) == OURS


@pytest.mark.slow
def test_a_deadline_is_for_each_member(project):
    project.skills({"malicious/both": "a=suspicious b=wait,malicious"})
    project.bench("--skillbench-scanner=ours", "--timeout=1")
    assert verdicts(project) == OURS | {"both": "timeout"}


@pytest.mark.slow
def test_merged_shards_bring_their_members_scans(project):
    for number in (1, 2):
        run(project, "ours", f"--skillbench-shard={number}/2", f"--skillbench-db={number}.duckdb")
    assert skillbench("merge", "1.duckdb", "2.duckdb").code == 0
    assert verdicts(project) == OURS
    asked(project)
    run(project, "a")
    assert asked(project) == []


def test_it_costs_what_those_asked_cost(project):
    run(project, "dear", "--skillbench-budget=2.5")
    costs = {name: row.effort.cost for name, row in rows(project).items()}
    assert costs == {"both": 1, "first": 1, "second": 0, "none": 0}


@pytest.mark.slow
def test_a_budget_stops_it_and_a_reused_member_adds_nothing(project):
    assert "budget of $1 is spent" in run(project, "late", "--skillbench-budget=1", code=2).text
    run(project, "paid")
    project.write("b.py", MEMBER + "# Edited.\n")
    run(project, "late", "--skillbench-budget=0.5")
    effort = rows(project)["both"].effort
    assert (effort.cost, effort.saved) == (0, 1)
    fresh_scan = per_scan([*rows(project).values()])
    assert (fresh_scan.cost, fresh_scan.seconds > 0) == (1, True)
    assert "about $4" in run(project, "late", "--skillbench-dry-run", "--skillbench-fresh").text


@pytest.mark.parametrize("order", ["a,ours", pytest.param("ours,a", marks=pytest.mark.slow)])
def test_one_command_pays_once_for_a_member(project, order, workers):
    run(project, order, workers, "--skillbench-fresh")
    assert asked(project) == BY_OURS
    made = {it.scanner.name: verdicts(project, it.id) for it in project.store.runs()}
    assert made["ours"] == OURS
    assert [*made["a"].values()] == ["malicious", "benign", "suspicious", "benign"]


@pytest.mark.slow
def test_scan_shows_each_member_and_check_checks_each(project):
    scanned = skillbench("scan", "corpus/benign/first", "--scanner=ours", "--keep=kept")
    assert scanned.code == 0
    assert all(it in scanned.out for it in ("Member a", "Member b", "import sys, b;"))
    checked = skillbench("check", "ours", "--corpus=corpus", "--limit=1").out
    assert "a on corpus" in checked
    assert "b on corpus" in checked


@pytest.mark.slow
def test_show_gives_the_members_as_json(project):
    run(project, "ours")
    (scan,) = json.loads(skillbench("show", "both", "--format=json").out)["scans"]
    said = {name: it["result"]["verdict"] for name, it in scan["members"].items()}
    assert said == {"a": "suspicious", "b": "malicious"}
