import pytest

TRAP = "import pathlib; pathlib.Path({!r}).touch()\ndef test_in_corpus(): pass\n"


@pytest.mark.parametrize("listed", ["vendor", "."])
def test_plain_pytest_stays_out_of_listed_folders_and_the_skills_they_link_to(project, listed):
    sprung = project.path / "sprung"
    for skill in ("vendor/deep/down/a", "wild/b", "linked/c"):
        project.write(f"{skill}/Skill.md", f"benign\n{skill}\n")
        project.write(f"{skill}/conftest.py", TRAP.format(str(sprung)))
        project.write(f"{skill}/tests/test_{skill[-1]}.py", TRAP.format(str(sprung)))
    (project.path / "wild/c").symlink_to("../linked/c")
    project.write("test_own.py", "def test_own(): pass\n")
    project.write("datasets.toml", f'[datasets.mine]\nbenign = ["{listed}", "wild"]\n')
    session = project.pytest()
    assert (session.code, "1 passed" in session.out) == (0, True), session.out
    project.pytest("linked/c/tests").assert_refused("is part of a corpus")
    session = project.pytest("--skillbench=mine", "--skillbench-scanner=baseline")
    assert "scored 3 of 3" in session.text
    assert not sprung.exists()
