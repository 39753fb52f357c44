"""A scan is served again only if the scanner's files were as fingerprinted when it ended."""

import os
import signal

import pytest

from support.cli import skillbench
from support.projects import BENCH, SCRIPTED, finish, wait_until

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
            "malicious/early": "sleep=0 sleep=0 sleep=0 sleep=0 malicious",
            "malicious/during": "wait=go malicious",
            "benign/late": "wait=end benign",
        }
    )
    return project.write("rules.txt", "old")


def edit(file, text):
    """Keeps the size and the time."""
    before = file.stat()
    file.write_text(text)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def reach(project, name):
    wait_until(lambda: name in [scan["name"] for scan in project.scans()])


def scanned_by_the_next_run(project):
    project.write("go", "")
    project.write("end", "")
    project.scanned()
    assert project.bench().code == 0
    return sorted(project.scanned())


def test_an_edit_stops_the_run_which_cannot_pass_and_only_good_scans_are_reused(
    project, rules, workers
):
    with project.start(*BENCH, workers, "--skillbench-gate=recall>=0") as process:
        reach(project, "during")
        wait_until(lambda: project.outcomes()["malicious/early"] == "scored")
        edit(rules, "new")
        project.write("go", "")
        session = finish(process)
    assert session.code != 0, session.out
    assert "The scanner changed while the run was going (rules.txt)" in session.text
    assert "--skillbench-resume" not in session.out
    report = skillbench("report", "--db", project.store.path)
    assert (report.code, "rules.txt" in report.out) == (session.code, True)
    tainted = "SELECT outcome, reason FROM selected WHERE unit_id = 'malicious/during'"
    assert project.sql(tainted) == [("not_scanned", "scanner_changed")]

    edit(rules, "old")
    project.bench("--skillbench-resume=latest").assert_refused("scanner changed")
    assert scanned_by_the_next_run(project) == ["during", "late"]


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL], ids=lambda it: it.name)
def test_a_run_that_never_reports_the_edit_leaves_no_tainted_scan(project, rules, number):
    # The signal comes when the tainted scan is journalled, and the controller has yet to hear.
    project.write(
        "strike.py",
        "import os\ndef pytest_runtest_makereport(item, call):\n"
        f"    if call.when == 'call' and 'during' in item.name: os.kill(os.getpid(), {number:d})\n",
    )
    with project.start(*BENCH, "-pstrike") as process:
        reach(project, "during")
        edit(rules, "new")
        project.write("go", "")
        assert finish(process).code != 0
    edit(rules, "old")
    assert scanned_by_the_next_run(project) == ["during", "late"]


def test_an_edit_that_is_undone_within_one_scan_counts(project, rules):
    with project.start(*BENCH) as process:
        reach(project, "during")
        rules.write_text("new")
        rules.write_text("old")
        project.write("go", "")
        project.write("end", "")
        assert "The scanner changed" in finish(process).text


def test_an_edit_after_the_last_scan_still_fails_the_run(project):
    project.write("edit.py", "def pytest_runtest_teardown(): open('rules.txt', 'w').write('new')")
    session = project.bench("-pedit", "-k", "early")
    assert (session.code, project.outcomes()) == (1, {"malicious/early": "scored"})
    assert "The scanner changed while the run was going" in session.text


def test_a_fixtures_scan_by_an_edited_scanner_is_an_error_and_is_not_reused(project, rules):
    project.write("test_own.py", OWN_TEST)
    with project.start("-k", "during") as process:
        reach(project, "during")
        edit(rules, "new")
        project.write("go", "")
        session = finish(process)
    assert (session.code, "The scanner changed" in session.text) == (1, True)
    edit(rules, "old")
    assert scanned_by_the_next_run(project) == ["during", "early", "late"]
