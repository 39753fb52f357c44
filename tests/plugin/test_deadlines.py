import psutil
import pytest

from support.projects import wait_until


@pytest.mark.slow
def test_a_scanner_that_spins_in_c_and_leaves_children_costs_one_timeout(project, workers):
    project.skills({"malicious/stuck": "child spin malicious", "malicious/fine": "malicious"})
    session = project.bench(workers, "--timeout=2.5", "--timeout-method=thread")
    assert project.outcomes() == {"malicious/stuck": "timeout", "malicious/fine": "scored"}
    assert "crashed" not in session.out
    child = int((project.path / "child.pid").read_text())
    wait_until(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie")
    assert (project.leftovers(), project.processes()) == ([], [])


def test_start_up_counts_toward_neither_the_deadline_nor_the_time(project):
    project.skills({"malicious/a": "malicious"})
    scanner = project.path / "scripted.py"
    scanner.write_text(scanner.read_text() + "\ntime.sleep(2.5)\n")
    project.write("pytest.ini", "[pytest]\ntimeout = 2\n")
    assert project.bench().code == 0
    assert project.sql("SELECT deadline, seconds < 2 FROM runs, scans") == [(2, True)]


@pytest.mark.parametrize(
    ("args", "said", "recorded"),
    [([], "deadline 300 s", 300), (["--timeout=0", "-o", "timeout=0.01"], "no deadline", None)],
)
def test_the_header_and_the_record_state_the_deadline(project, args, said, recorded):
    project.skills({"malicious/a": "sleep=0.05 malicious"})
    session = project.bench(*args)
    assert (session.code, said in session.out) == (0, True)
    assert project.store.find("latest").provenance.deadline == recorded
