"""A scan is served again only if the scanner's files were as fingerprinted when it ended."""

import signal

import pytest

from support.cli import skillbench
from support.projects import SCRIPTED

# A plugin that edits the rules once "early" is done, and before "during" is scanned.
EDITOR = """
import os, pathlib, time

rules = pathlib.Path("rules.txt")

def pytest_runtest_setup(item):
    if "during" in item.name:
        while not os.path.exists("early-is-done"):
            time.sleep(0.01)
        before = rules.stat()
        rules.write_text("new")
        {then}

def pytest_runtest_teardown(item):
    open("early-is-done", "w").close()
"""
KEEP_THE_TIME = "os.utime(rules, ns=(before.st_atime_ns, before.st_mtime_ns))"
OWN_TEST = """
import pytest

@pytest.mark.skillbench("corpus", scanner="scripted")
def test_scans(skill_scan):
    pass
"""


@pytest.fixture(autouse=True)
def rules(project):
    """The units are scanned in the order early, during, late."""
    project.write("scanners.toml", SCRIPTED + 'watch = ["rules.txt"]\n')
    project.skills(
        {
            "malicious/early": "sleep=0 sleep=0 sleep=0 malicious",
            "malicious/during": "sleep=0 sleep=0 malicious",
            "benign/late": "wait=go benign",
        }
    )
    project.write("rules.txt", "old")
    project.write("editor.py", EDITOR.format(then=KEEP_THE_TIME))


def scanned_once_the_edit_is_undone(project):
    project.write("rules.txt", "old")
    project.write("go", "")
    project.scanned()
    assert project.bench().code == 0
    return sorted(project.scanned())


def test_an_edit_stops_the_run_which_cannot_pass_and_only_good_scans_are_reused(project, workers):
    session = project.bench("-peditor", workers, "--skillbench-gate=recall>=0")
    assert session.code != 0, session.out
    assert "The scanner changed while the run was going (rules.txt)" in session.text
    assert "--skillbench-resume" not in session.out
    report = skillbench("report", "--db", project.store.path)
    assert (report.code, "rules.txt" in report.out) == (session.code, True)
    tainted = "SELECT outcome, reason FROM selected WHERE unit_id = 'malicious/during'"
    assert project.sql(tainted) == [("not_scanned", "scanner_changed")]

    project.write("rules.txt", "old")
    project.bench("--skillbench-resume=latest").assert_refused("scanner changed")
    assert scanned_once_the_edit_is_undone(project) == ["during", "late"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL], ids=lambda it: it.name)
def test_a_run_that_never_reports_the_edit_leaves_no_tainted_scan(project, number):
    # The signal comes when the tainted scan is journalled, and the controller has yet to hear.
    project.write(
        "strike.py",
        "import os\ndef pytest_runtest_makereport(item, call):\n"
        f"    if call.when == 'call' and 'during' in item.name: os.kill(os.getpid(), {number:d})\n",
    )
    assert project.bench("-peditor", "-pstrike").code not in (0, 4)
    assert project.scanned() == ["early", "during"]
    assert scanned_once_the_edit_is_undone(project) == ["during", "late"]


def test_an_edit_that_is_undone_before_the_scan_ends_counts(project):
    project.write("editor.py", EDITOR.format(then='rules.write_text("old")'))
    assert "The scanner changed" in project.bench("-peditor", "-k", "malicious").text


def test_an_edit_after_the_last_scan_still_fails_the_run(project):
    project.write("edit.py", "def pytest_runtest_teardown(): open('rules.txt', 'w').write('new')")
    session = project.bench("-pedit", "-k", "early")
    assert (session.code, project.outcomes()) == (1, {"malicious/early": "scored"})
    assert "The scanner changed while the run was going" in session.text


def test_a_fixtures_scan_by_an_edited_scanner_is_an_error_and_is_not_reused(project):
    project.write("test_own.py", OWN_TEST)
    order = (f"test_own.py::test_scans[malicious/{name}]" for name in ("early", "during"))
    session = project.pytest("-peditor", *order)
    assert "1 passed, 1 error" in session.out
    assert "The scanner changed" in session.text
    assert scanned_once_the_edit_is_undone(project) == ["during", "late"]


def test_a_run_is_refused_if_another_copy_than_the_projects_would_run(project):
    for folder, rule in (("../installed", "old"), ("src", "new")):
        project.write(f"{folder}/acme/__init__.py", "def scan(path): ...")
        project.write(f"{folder}/acme/rules.txt", rule)
    project.write("scanners.toml", '[scanners.scripted]\ncallable = "acme:scan"\n')
    project.environment["PYTHONPATH"] = str(project.path.parent / "installed")
    project.bench().assert_refused("another copy would run", "acme/rules.txt")
