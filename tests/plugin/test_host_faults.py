"""What goes wrong with the machine, or is left on it, is never blamed on a unit."""

import pytest

pytestmark = pytest.mark.slow

NO_DESCRIPTORS = """
import os, resource

held = []

def pytest_runtest_setup(item):
    if "second" in item.name:
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        try:
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        except OSError:
            for _ in range({spare}):
                os.close(held.pop())

def pytest_runtest_teardown():
    while held:
        os.close(held.pop())
"""


@pytest.mark.parametrize("spare", [0, 3, 5], ids="{} to spare".format)
def test_with_no_file_descriptors_the_run_stops_and_can_go_on(project, spare):
    # The crash makes the second unit need a new scanner process.
    project.skills({"malicious/first": "sleep=0 crash_once=x malicious", "benign/second": "benign"})
    project.write("greedy.py", NO_DESCRIPTORS.format(spare=spare))
    session = project.bench("-pgreedy")
    assert (session.code, project.outcomes()["benign/second"]) == (2, "not_scanned"), session.out
    assert "Too many open files" in session.text
    assert "Traceback" not in session.out
    assert project.bench("--skillbench-resume=latest").code == 0
    assert (project.leftovers(), project.processes()) == ([], [])


def test_a_verdict_on_a_copy_that_vanished_with_its_workspace_is_not_kept(project):
    project.skills({"malicious/first": "lose_workspace benign", "benign/second": "benign"})
    session = project.bench()
    assert (session.code, set(project.outcomes().values())) == (2, {"not_scanned"})
    assert "has vanished" in session.text


@pytest.mark.parametrize("end", ["", "segfault"])
def test_a_scanner_that_leaves_1100_nested_folders_costs_nothing(project, end):
    project.skills({"malicious/first": f"sleep=0 nest {end} malicious", "benign/second": "benign"})
    session = project.bench()
    expected = {"malicious/first": "error" if end else "scored", "benign/second": "scored"}
    assert project.outcomes() == expected, session.out
    assert project.leftovers() == []
