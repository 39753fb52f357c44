"""--skillbench-update-baseline, and the advice that leads to it."""

import shlex
import subprocess

import pytest

from pytest_skillbench.store.scorecard_reader import read_scorecard
from support.cli import skillbench

GATED = "--skillbench-baseline=base.json"
UPDATE = (GATED, "--skillbench-update-baseline")


@pytest.fixture(autouse=True)
def corpus(project, monkeypatch):
    monkeypatch.chdir(project.path)
    project.skills({f"malicious/m{n}": "malicious" for n in range(5)})
    project.skills({"malicious/hard": "suspicious", "benign/a": "benign", "benign/b": "benign"})


def edit_scanner(project, line):
    with (project.path / "scripted.py").open("a") as file:
        file.write(f"{line}\n")


def answer(project, said, instead):
    edit_scanner(
        project,
        "def scan(path, before=scan):\n    report = before(path)\n"
        f"    if report['verdict'] == {said!r}: report['verdict'] = {instead!r}\n"
        "    return report",
    )


def advised(session):
    """The arguments of the command that follows the advice."""
    return shlex.split(session.out.split("To lock the gain in:\n")[1].splitlines()[0])[1:]


def git(*words):
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    return subprocess.check_output(["git", *author, *words], text=True)


def test_a_gain_is_locked_in_and_a_loss_can_be_accepted(project):
    project.bench(GATED).assert_refused("no such file", "--skillbench-update-baseline")
    created = project.bench(*UPDATE, "--skillbench-gate=regressions<=0")
    assert (created.code, "Wrote base.json" in created.out) == (0, True), created.out
    assert skillbench("report").code == 0

    original = (project.path / "scripted.py").read_text()
    answer(project, "suspicious", "malicious")
    better = project.bench(GATED)
    assert "This run fixed 1 unit. To lock the gain in:" in better.out
    assert "scan all the baseline's units" in project.bench(GATED, "-k", "hard").text
    project.scanned()
    assert project.pytest(*advised(better)).code == 0
    assert project.scanned() == []

    project.write("scripted.py", original)
    worse = project.bench(GATED)
    assert (worse.code, "lock the gain" in worse.out) == (1, False)
    replaced = project.json("base.json")["run"]["id"]
    accepted = project.bench(*UPDATE)
    assert (accepted.code, "Comparison: worse" in accepted.out) == (0, True), accepted.out
    assert skillbench("report").code == 0
    assert skillbench("report", f"--baseline={replaced}").code == 1
    # Its other gates still decide the exit code.
    assert project.bench(*UPDATE, "--skillbench-min-recall=1").code == 1
    assert read_scorecard(project.path / "base.json").info.id == project.store.find("latest").id


@pytest.mark.slow
def test_a_run_that_cannot_be_reused_is_locked_in_as_it_is(project):
    project.bench(*UPDATE)
    answer(project, "suspicious", "malicious")
    better = project.bench(GATED, "--skillbench-fresh")
    run_id = project.store.find("latest").id
    project.scanned()
    locked = project.pytest(*advised(better))
    assert (locked.code, project.scanned()) == (0, []), locked.out
    assert read_scorecard(project.path / "base.json").info.id == run_id


@pytest.mark.slow
def test_the_file_diffs_by_what_changed(project):
    project.write(".gitignore", "*.log\n")
    git("init", "-q")
    project.bench(*UPDATE)
    git("add", ".")
    git("commit", "-qm", "Add a baseline")

    def changed_lines(option):
        assert project.bench(GATED, option, "--skillbench-name=again").code == 0
        lines = git("diff", "-U0", "base.json").splitlines()[4:]
        return [line for line in lines if line[0] in "+-"]

    edit_scanner(project, "# A comment.")
    assert len(changed_lines(UPDATE[1])) == 2 * 4
    assert len(project.scanned()) == 2 * 8
    answer(project, "suspicious", "malicious")
    units = [line for line in changed_lines("--skillbench-report=base.json") if '"outcome"' in line]
    assert [line.split('"')[3] for line in units] == ["malicious/hard"] * 2
    assert project.json("base.json")["metrics"]["recall"]["value"] == 1


@pytest.mark.slow
def test_a_run_that_proves_less_does_not_replace_the_baseline(project):
    project.bench(*UPDATE)
    kept = (project.path / "base.json").read_text()
    project.bench(*UPDATE, "-k", "benign").assert_refused("leaves out 6 units")
    project.bench(*UPDATE, "--skillbench-shard=1/2").assert_refused("is only a shard")
    project.bench(*UPDATE, "--skillbench=demo").assert_refused("is of demo, and the baseline of")
    project.bench(UPDATE[1], "--skillbench-baseline=latest").assert_refused("needs a file")
    project.write("package.json", '{"name": "mine"}')
    project.bench(UPDATE[1], "--skillbench-baseline=package.json").assert_refused("delete it")

    edit_scanner(project, "scan = lambda path: {'outcome': 'error'}")
    for stop, why in (([], "scored nothing"), (["-x"], "did not finish")):
        session = project.bench(*UPDATE, *stop)
        assert (session.code, f"Kept base.json as it was: the run {why}" in session.out) == (
            1,
            True,
        )
    assert (project.path / "base.json").read_text() == kept


@pytest.mark.slow
def test_a_baseline_with_nothing_left_to_compare_is_replaced(project):
    project.bench(*UPDATE)
    for skill in project.path.glob("corpus/*/*/SKILL.md"):
        skill.write_text(skill.read_text() + "Edited.\n")
    assert project.bench(*UPDATE).code == 0
    assert "PASSED no worse than baseline: same" in project.bench(GATED).out
