import pytest

from pytest_skillbench.runs.survey import survey
from support.corpora import load, load_dataset, write_files, write_zip

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
SKILL = {"SKILL.md": "Zip things."}


def rejection(corpus):
    [surveyed] = survey(corpus, corpus.units)
    return surveyed.rejection


@pytest.mark.parametrize("write", [write_files, write_zip])
@pytest.mark.parametrize(
    ("name", "text", "remedy"),
    [
        ("SKILL.md", POINTER, "git lfs pull"),
        ("assets/tool.zip", POINTER.replace("\n", "\r\n"), "git lfs pull"),
        ("run.sh", "/annex/objects/SHA256E-s9--00.sh\n", "git annex get"),
        ("run.sh", "../.git/annex/objects/aa/bb/KEY/KEY", "git annex get"),
        ("tool.zip", f"#$# git-fat {'0' * 40}                 1234\n", "git fat pull"),
        ("run.sh", "\0GITCRYPT\0" + "x" * 2000, "git-crypt unlock"),
        ("scripts.dvc", "outs:\n- path: scripts\n", "dvc pull"),
        ("scripts/.run.sh.icloud", "bplist00", "Finder"),
        ("SKILL.md", "404: Not Found", "Download it again"),
        ("SKILL.md", "../../skills/a/SKILL.md", "Put the file"),
    ],
    ids=range(10),
)
def test_a_unit_with_a_stand_in_is_rejected_with_the_remedy(tmp_path, write, name, text, remedy):
    (tmp_path / "benign").mkdir()
    write(tmp_path / "benign" / ("a.zip" if write is write_zip else "a"), SKILL | {name: text})
    failed = rejection(load(tmp_path))
    assert (failed.outcome, failed.reason) == ("rejected", "not_fetched")
    assert failed.message.startswith(f"{name} is ")
    assert remedy in failed.message


def test_an_archive_may_itself_be_a_pointer(tmp_path):
    write_files(tmp_path, {"benign/a.zip": POINTER})
    assert "git lfs pull" in rejection(load(tmp_path)).message


@pytest.mark.parametrize(
    ("name", "target", "remedy"),
    [
        ("run.sh", "../../.git/annex/objects/aa/bb/KEY/KEY", "git annex get"),
        ("SKILL.md", "../../elsewhere.md", "Put the file"),
    ],
)
def test_a_link_may_be_a_stand_in(tmp_path, name, target, remedy):
    write_files(tmp_path, {"benign/a/README.md": "Hello."})
    (tmp_path / "benign/a" / name).symlink_to(target)
    assert remedy in rejection(load(tmp_path)).message


def test_a_pointer_that_is_quoted_fetched_or_hidden_is_no_obstacle(tmp_path):
    files = {
        "SKILL.md": f"{POINTER}That is a pointer.",
        "data.dvc": "outs: []",
        "data/a.csv": "a",
        "logo.png": POINTER,
    }
    write_files(tmp_path / "c/benign/a", files)
    assert rejection(load_dataset(tmp_path, 'path = "c"\nhide = "logo.png"')) is None
