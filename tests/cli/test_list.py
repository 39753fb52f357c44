import re

import pytest

from support.cli import skillbench
from support.corpora import write_files, write_skills
from support.hosts import commit_all


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"pytest.ini": ""}))
    monkeypatch.setenv("COLUMNS", "80")


def states(output):
    return dict(re.findall(r"^  (\S+) +(ready|missing)\b", output, re.MULTILINE))


def test_it_shows_what_is_ready_and_how_to_get_the_rest():
    finished = skillbench("list")
    assert finished.code == 0
    expected = {"demo": "ready", "malskillbench": "missing", "baseline": "ready"}
    assert states(finished.out).items() >= expected.items()
    assert "Run: skillbench fetch skilltrustbench-556\n" in finished.out
    assert max(map(len, finished.out.splitlines())) <= 80


def test_a_users_entries_are_listed_and_a_download_becomes_ready(tmp_path):
    commit_all(write_skills(tmp_path / "origin", "benign/a"))
    datasets = """
        [datasets.gone]
        path = "absent"
        description = "\\u001b[2J"
        [datasets.remote.source]
        git = "origin"
        revision = "main"
    """
    scanners = "[scanners.mine]\ncommand = ['./absent', '{path}']\n"
    write_files(tmp_path, {"datasets.toml": datasets, "scanners.toml": scanners})
    before = skillbench("list").out
    assert [states(before)[name] for name in ("gone", "remote", "mine")] == ["missing"] * 3
    assert "\\x1b[2J" in before
    skillbench("fetch", "remote")
    assert states(skillbench("list").out)["remote"] == "ready"


def test_a_joined_dataset_is_ready_only_when_its_parts_are(tmp_path):
    datasets = """
        datasets.here.benign = ["skills"]
        datasets.gone.benign = ["skills", "absent"]
        datasets.fine.include = ["here", "demo"]
        datasets.waiting.include = ["here", "clawhub-security-signals"]
        datasets.circle.include = ["circle"]
    """
    write_files(write_skills(tmp_path, "skills/a"), {"datasets.toml": datasets})
    out = skillbench("list").out
    assert {name for name, state in states(out).items() if state == "ready"} >= {"here", "fine"}
    assert [states(out)[name] for name in ("gone", "waiting", "circle")] == ["missing"] * 3
    assert out.count("Run: skillbench fetch clawhub-security-signals\n") == 2
    assert "here listed folders 1 benign demo table 24 malicious" in words("fine")


def words(corpus):
    finished = skillbench("list", corpus)
    assert finished.code == 0, finished.err
    assert max(map(len, finished.out.splitlines())) <= 80
    return " ".join(finished.out.split())


def test_it_shows_how_a_corpus_was_read(tmp_path):
    table = (
        "Name,Folder,Truth,vector,cost_usd,notes\n"
        "a,skills/a,1,[red]CI\x1b,0.5,Odd.\nb,skills/gone,0,,1.5,\nc,skills,0,,2,\n"
    )
    write_files(write_skills(tmp_path, "skills/a", "skills/b"), {"labels.csv": table})
    shown = words("labels.csv")
    for phrase in (
        "Format table",
        "Units 3 (1 malicious, 2 benign)",
        "Columns name id folder path truth label vector facet vector cost_usd not used (numbers)",
        "notes not used (prose)",
        "vector (main) [red]CI\\x1b (1)",
        "Missing units - b: ",
        "Warnings - Several skills count as one unit in c (2 skills).",
    ):
        assert phrase in shown
    assert not (tmp_path / ".skillbench").exists()


def test_labels_without_files_are_shown_and_what_pytest_refuses_is_refused(tmp_path):
    write_files(write_skills(tmp_path, "elsewhere/a"), {"labels.csv": "id,label\nx,1\n"})
    assert "has no path or text column" in words("labels.csv")
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/benign").symlink_to("../elsewhere")
    for corpus in ("corpus", "elsewhere"):
        finished = skillbench("list", corpus)
        assert finished.code == 4
        assert "under malicious, suspicious or benign" in finished.err
