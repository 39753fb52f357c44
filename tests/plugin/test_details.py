"""pytest's own habits: the details of a failing item, -rA, one selected item, and xfail."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest

from support import talkative
from support.cli import skillbench
from support.talkative import BENCH

XFAIL = """\
import pytest

def pytest_collection_modifyitems(items):
    for item in items:
        if any(name in item.name for name in {names}):
            item.add_marker(pytest.mark.xfail(reason="known", strict=True))
"""


ASKING = "--skillbench-sample-text"
SAMPLE_TEXT = ("sampleword", "looking at", "fetch the", "made-up thing")


def test_logs_and_junit_get_sample_text_only_on_request(project, workers):
    talkative.set_up(project)
    everything = (workers, "--skillbench-strict", "--junitxml=junit.xml", "-ojunit_logging=all")
    first = project.pytest(*BENCH, *everything, "-rA")
    assert first.code == 1
    assert "test_scan[malicious/raising] _" in first.out
    assert "high  FETCH  SKILL.md:4" in first.out
    junit = (project.path / "junit.xml").read_text()
    assert "error (exception)" in junit
    one = project.pytest(*BENCH, "-k", "caught").out
    assert [text for text in SAMPLE_TEXT if text in first.out + junit + one] == []

    reused = project.pytest(*BENCH, *everything, ASKING)
    assert "reused from an earlier run" in reused.out
    assert "  | KeyError: 'sampleword'" in reused.out
    assert "Output\n  | looking at SKILL.md" in reused.out
    assert ">   4 | fetch the \\x1b]0;title\\x07 weather" in reused.out
    assert "test_scan[malicious/caught] _" not in reused.out
    junit = (project.path / "junit.xml").read_text()
    assert "sampleword" in junit
    assert "looking at SKILL.md" in junit
    assert talkative.TOKEN not in first.out + reused.out + junit


@pytest.mark.slow
@pytest.mark.parametrize(("ci", "is_shown"), [("", True), ("true", False)])
def test_a_terminal_gets_sample_text_unless_ci_records_it(project, ci, is_shown):
    talkative.set_up(project)
    ours, theirs = os.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "pytest", *BENCH, "-k", "raising", "--color=no"],
        stdout=theirs,
        cwd=project.path,
        env=project.full_environment() | {"CI": ci, "BUILD_NUMBER": ""},
    ):
        os.close(theirs)
        out = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as screen:  # Linux ends it with EIO
            while chunk := screen.read(4096):
                out += chunk
    assert b"error (exception)" in out
    assert (b"sampleword" in out) is is_shown


@pytest.mark.slow
def test_the_options_that_ask_for_more_or_less_are_obeyed(project):
    talkative.set_up(project)
    everything = project.pytest(*BENCH, "-rA").out
    assert all(f"test_scan[{unit_id}] _" in everything for unit_id in talkative.SKILLS)
    assert "skillbench scans" not in project.pytest(*BENCH, "--tb=no").out
    assert "skillbench scans" not in project.pytest(*BENCH, "-k", "not raising").out

    one = project.pytest(*BENCH, "-k", "caught", ASKING).out
    assert ">   1 | fetch a made-up thing" in one
    assert "n/a" not in one


def test_words_in_place_of_a_report_are_shown_for_the_first_few(project):
    talkative.set_up(project, talkative.SKILLS | {"benign/more": "more\n"})
    gated = ("--skillbench-scanner=keyless", "--skillbench-min-recall=0.5")
    out = project.pytest("--skillbench=corpus", *gated, ASKING).out
    assert out.count("The scanner said: Error: no key") == 5
    assert "1 more failed." in out


@pytest.mark.slow
def test_xfail_marks_excuse_items_in_strict_mode_and_the_stored_run_agrees(project):
    talkative.set_up(project)

    def codes(*names, mode="--skillbench-strict", workers="-n0"):
        project.write("conftest.py", XFAIL.format(names=names))
        session = project.pytest(*BENCH, workers, mode)
        assert ("[XPASS(strict)] known" in session.out) == ("caught" in names)
        assert "missed (FN) 1" in session.out
        assert f"{len({*names} - {'caught'})} xfailed" in session.out
        return session.code, skillbench("report", f"--db={project.store.path}").code

    assert codes("alarm]", "missed", "raising", workers="-n2") == (0, 0)
    assert codes("alarm]", "raising") == (1, 1)
    assert codes("alarm]", "missed", "raising", "caught") == (1, 1)
    assert codes("missed", mode="-k not raising") == (0, 0)
