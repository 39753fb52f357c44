"""Set-ups kept side by side, in pytest's @file arguments."""

import shlex

import pytest

from support.projects import BENCH


@pytest.fixture(autouse=True)
def corpus(project):
    project.skills({"malicious/a": "malicious", "malicious/b": "benign", "benign/c": "benign"})
    project.write("common.args", "\n".join(BENCH))


def test_a_set_up_runs_on_workers_and_is_recorded_in_full(project):
    lines = ["@common.args", "", "--skillbench-gate=recall >= 0.9", "-k", "a or b", "-n2", "", ""]
    project.write("pr.args", "\r\n".join(lines))
    session = project.pytest("@pr.args", "--skillbench-name=pr")
    assert (session.code, "FAILED recall >= 0.9" in session.out) == (1, True), session.out
    assert project.store.find("pr").provenance.command == (
        f"pytest {' '.join(BENCH)} --skillbench-gate='recall >= 0.9' -k 'a or b' -n2 "
        "--skillbench-name=pr"
    )


def test_the_advice_to_resume_works(project):
    project.write("smoke.args", "@common.args\n--skillbench-strict\n-x\n")
    project.skills({"malicious/a": "benign"})
    stopped = project.pytest("@smoke.args")
    advice = stopped.out.split("every finished scan kept:\n")[1].splitlines()[0]
    (project.path / "smoke.args").unlink()
    project.pytest(*shlex.split(advice)[1:])
    assert [run.status for run in project.store.runs()] == ["complete"]


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("--skillbench-min-recall=0.9\n", "needs a corpus"),
        ("--skillbench\ncorpus\n", "with = and no space"),
        ("\ufeff--skillbench=demo\n", "Line 1 of it.args starts with a byte-order mark"),
        ("# Smoke\n--skillbench=demo\n", "Line 1 of it.args is a comment"),
        ("--skillbench=demo \n", "has a space at its start or end"),
        ("--skillbench=demo --skillbench-limit=5\n", "has several words"),
        ("@common.args\n--skillbench-limit 5\n", "Line 2 of it.args has several words"),
        ("@common.args\n--skillbench-gate='recall>=0.9'\n", "has quotes"),
    ],
)
def test_a_mistake_in_a_file_is_named(project, text, phrase):
    project.write("it.args", text)
    project.pytest("@it.args").assert_refused(phrase)


def test_an_empty_baseline_clears_the_ini_key_and_the_gates_that_need_it(project):
    gates = "skillbench_gates =\n  regressions<=0\n  recall>=0.5\n"
    project.write("pytest.ini", f"[pytest]\nskillbench_baseline = base.json\n{gates}")
    project.write("smoke.args", "@common.args\n--skillbench-baseline=\n")
    assert project.pytest("@smoke.args").code == 0
    run = project.store.find("latest")
    assert (run.criteria.baseline, run.criteria.gates) == (None, ("recall>=0.5",))
    typed = project.pytest("@smoke.args", "--skillbench-gate=regressions<=0")
    typed.assert_refused("needs a baseline")
    # The ini file's path starts from the ini file, even before the baseline exists.
    project.write("docs/index.md", "")
    update = ("--skillbench=../corpus", BENCH[1], "--skillbench-update-baseline")
    assert project.pytest(*update, cwd="docs").code == 0
    assert project.json("base.json")["planned"] == 3


def test_a_second_scanner_is_warned_of(project):
    session = project.pytest("@common.args", "--skillbench-scanner=baseline", "-q")
    assert "only baseline is measured, and not scripted" in session.text
