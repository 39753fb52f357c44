"""One session that holds two runs. No option asks for that, so a conftest does."""

import pytest

TWO_RUNS = """
from dataclasses import replace
from pytest_skillbench.plugin import controller

def read_requests(config):
    both = controller.read_request(config)
    names = both.setup.scanner.split(",")
    return [replace(both, setup=replace(both.setup, scanner=name)) for name in names]

controller.read_requests = read_requests
"""
# It notes the first scanner's processes that are alive while it scans.
OTHER = """
import os
def scan(path):
    for line in open("scans.pids"):
        if os.path.exists(f"/proc/{line.strip()}"):
            open("alive", "a").write(line)
    return {"verdict": "benign"}
"""
FIRST = """
import os
def scan(path):
    open("scans.pids", "a").write(f"{os.getpid()}\\n")
    return {"verdict": "malicious"}
"""
UNITS = [f"malicious/{name}" for name in "abcdef"]


@pytest.fixture(autouse=True)
def scanners(project):
    project.write("conftest.py", TWO_RUNS)
    project.write("first.py", FIRST)
    project.write("other.py", OTHER)
    project.write("scans.pids", "")
    project.write("broken.py", "raise RuntimeError('no rules')\ndef scan(path): pass")
    profiles = (
        f'[scanners.{it}]\ncallable = "{it}:scan"\ndeterministic = true\nwatch = ["{it}.py"]\n'
        for it in ("first", "other", "broken")
    )
    project.write("scanners.toml", "".join(profiles))
    project.skills(dict.fromkeys(UNITS, "malicious"))


def both(project, scanners, *args):
    return project.pytest("--skillbench=corpus", f"--skillbench-scanner={scanners}", *args)


def verdicts(project):
    runs = [project.store.load(info.id) for info in project.store.runs()]
    return {it.info.scanner.name: [row.result.verdict for row in it.rows] for it in runs}


def test_each_run_has_its_own_verdicts_and_gates_and_the_worst_exit_code_stands(project, workers):
    gate = ("--skillbench-min-recall=0.5", "--junitxml=junit.xml")
    session = both(project, "first,other", workers, *gate)
    assert session.code == 1, session.out
    assert verdicts(project) == {"first": ["malicious"] * 6, "other": ["benign"] * 6}
    cases = project.junit()
    assert cases["gate[first@corpus:recall>=0.5]"]["ending"] == "passed"
    assert cases["gate[other@corpus:recall>=0.5]"]["ending"] == "failure"
    assert cases["test_scan[other@corpus:malicious/a]"]["cell"] == "fn"
    assert len(cases) == 2 * (6 + 1)
    assert project.processes() == project.leftovers() == []


def test_a_worker_ends_one_scanner_before_it_uses_the_next(project):
    assert both(project, "first,other", "-n0").code == 0
    assert len((project.path / "scans.pids").read_text().split()) == 6
    assert not (project.path / "alive").exists()


def test_a_run_that_stops_does_not_stop_the_next(project, workers):
    session = both(project, "broken,first", workers)
    assert session.code == 4, session.out
    assert "no rules" in session.text
    assert verdicts(project) == {"first": ["malicious"] * 6}


def test_k_sees_the_units_ids_and_not_the_runs_names(project):
    listed = both(project, "first,other", "--co", "-q", "-k", "malicious/a or first").node_ids
    assert listed == [
        f"skillbench::test_scan[{it}@corpus:malicious/a]" for it in ("first", "other")
    ]
