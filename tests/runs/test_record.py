import subprocess

import pytest


def git(project, *args):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *args], cwd=project.path, check=True, capture_output=True)


@pytest.mark.slow
def test_edits_make_a_run_dirty_and_our_own_outputs_do_not(project):
    def is_dirty():
        session = project.bench("--skillbench-report=card.json", "--junitxml=junit.xml")
        assert session.code == 0, session.out
        return project.json("card.json")["run"]["git_dirty"]

    def commit(*names):
        git(project, "add", *names)
        git(project, "commit", "--no-gpg-sign", "-m", "Save")

    project.skills({"malicious/a": "malicious"})
    assert is_dirty() is None
    git(project, "init")
    commit("corpus", "scanners.toml", "pytest.ini", "card.json")
    assert is_dirty() is True  # the scanner is not in the commit
    commit("scripted.py")
    assert is_dirty() is False
    project.write("pytest.ini", "[pytest]\n# edited\n")
    assert is_dirty() is True
    commit("pytest.ini")
    project.skills({"malicious/new": "malicious"})
    assert is_dirty() is True
