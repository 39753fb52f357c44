import pytest

from pytest_skillbench.reports.document import Bullets
from support.cli import skillbench
from support.corpora import write_files, write_skills
from support.hosts import commit_all
from support.listings import listing


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"pytest.ini": ""}))
    monkeypatch.setenv("COLUMNS", "80")


def listed(*corpus):
    shown = listing("list", *corpus)
    assert shown.code == 0, shown.err
    assert max(map(len, shown.out.splitlines())) <= 80
    assert "\x1b" not in shown.out
    return shown


def test_it_shows_what_is_ready_and_how_to_get_the_rest():
    shown = listed()
    assert list(shown.facts("Datasets that are ready")) == ["demo"]
    assert "malskillbench" in shown.facts("Datasets to download, with skillbench fetch")
    assert "baseline" in shown.facts("Scanners that are ready")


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
    before = listed()
    assert "gone" in before.facts("Datasets that are not ready")
    assert "remote" in before.facts("Datasets to download")
    assert "mine" in before.facts("Scanners that are not ready")
    assert "\\x1b[2J" in before.out
    skillbench("fetch", "remote")
    assert "remote" in listed().facts("Datasets that are ready")


def test_a_joined_dataset_is_ready_only_when_its_parts_are(tmp_path):
    datasets = """
        datasets.here.benign = ["skills"]
        datasets.gone.benign = ["skills", "absent"]
        datasets.fine.include = ["here", "demo"]
        datasets.waiting.include = ["here", "clawhub-security-signals"]
        datasets.circle.include = ["circle"]
    """
    write_files(write_skills(tmp_path, "skills/a"), {"datasets.toml": datasets})
    shown = listed()
    assert set(shown.facts("Datasets that are ready")) == {"demo", "here", "fine"}
    broken = shown.facts("Datasets that are not ready")
    assert set(broken) == {"gone", "waiting", "circle"}
    assert broken["waiting"].endswith("skillbench fetch clawhub-security-signals")
    assert listed("fine").facts("Datasets") == {
        "here": "listed folders: 1 benign",
        "demo": "table: 24 malicious, 6 suspicious, 20 benign",
    }


def test_it_shows_how_a_corpus_was_read(tmp_path):
    table = (
        "Name,Folder,Truth,vector,cost_usd,notes\n"
        "a,skills/a,1,[red]CI\x1b,0.5,Odd.\nb,skills/gone,0,,1.5,\nc,skills,0,,2,\n"
    )
    write_files(write_skills(tmp_path, "skills/a", "skills/b"), {"labels.csv": table})
    shown = listed("labels.csv")
    assert shown.facts()["Format"] == "table"
    assert shown.facts()["Units"] == "3 (1 malicious, 2 benign)"
    assert shown.facts("Columns") == {
        "name": "id",
        "folder": "path",
        "truth": "label",
        "vector": "facet vector",
        "cost_usd": "not used (numbers)",
        "notes": "not used (prose)",
    }
    assert "[red]CI\\x1b (1)" in shown.out
    assert "vector (main)" in shown.facts("Facets")
    assert shown.blocks(Bullets, "Missing units")[0].items[0].startswith("b: ")
    assert "one unit in c (2 skills)" in shown.blocks(Bullets, "Warnings")[0].items[0]
    assert not (tmp_path / ".skillbench").exists()


def test_labels_without_files_are_shown_and_what_pytest_refuses_is_refused(tmp_path):
    write_files(write_skills(tmp_path, "elsewhere/a"), {"labels.csv": "id,label\nx,1\n"})
    assert "has no path or text column" in listed("labels.csv").blocks(Bullets)[-1].items[0]
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/benign").symlink_to("../elsewhere")
    for corpus in ("corpus", "elsewhere"):
        finished = skillbench("list", corpus)
        assert finished.code == 4
        assert "under malicious, suspicious or benign" in finished.err
