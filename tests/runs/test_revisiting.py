import shutil

import pytest

from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.unit import Inline
from pytest_skillbench.runs.revisiting import UnitsOnDisk, reported_member
from pytest_skillbench.runs.survey import survey
from pytest_skillbench.staging.listing import open_tree
from support.runs import make_info

FOLDERS = "[datasets.mine]\npath = '{}'\nhide = ['answer.txt']\n"
LISTED = "[datasets.mine]\nmalicious = ['corpus/malicious']\nbenign = ['corpus/benign']\n"


@pytest.fixture
def root(tmp_path):
    for unit_id in ("malicious/a", "malicious/b", "benign/c", "benign/d"):
        (folder := tmp_path / "project/corpus" / unit_id).mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"This is {unit_id}.\n")
        (folder / "answer.txt").write_text("the label\n")
    return tmp_path / "project"


def recorded(spec, root):
    corpus = load_corpus(str(spec), root)
    return make_info(corpus=corpus.info), [it.planned for it in survey(corpus, corpus.units)]


def revisit(info, planned, root):
    """Each unit's problem, or else the names of its files."""
    disk, seen = UnitsOnDisk(info, root), []
    for unit in planned:
        with disk.open(unit) as found:
            seen.append(found.problem or [member.name for member in found.tree.members])
    return seen


def test_each_unit_says_what_has_become_of_it(root):
    info, planned = recorded(root / "corpus", root)
    shutil.rmtree(root / "corpus/benign/d")
    (root / "corpus/malicious/a/SKILL.md").write_text("Edited.\n")
    assert revisit(info, planned, root) == [
        ["SKILL.md", "answer.txt"],
        "The corpus no longer has this unit.",
        "Its files have changed since the run.",
        ["SKILL.md", "answer.txt"],
    ]


def test_a_corpus_is_followed_by_its_datasets_name_and_still_hides_its_answers(root):
    (root / "datasets.toml").write_text(FOLDERS.format("corpus"))
    info, planned = recorded("mine", root)
    assert revisit(info, planned, root) == [["SKILL.md"]] * 4
    (root / "corpus").rename(root / "elsewhere")
    assert "Correct its path in datasets.toml" in revisit(info, planned, root)[0]
    (root / "datasets.toml").write_text(FOLDERS.format("elsewhere"))
    assert revisit(info, planned, root) == [["SKILL.md"]] * 4


@pytest.mark.parametrize("datasets", ["", LISTED], ids=["path", "listed folders"])
def test_a_corpus_in_the_project_moves_with_it(root, datasets):
    (root / "datasets.toml").write_text(datasets)
    info, planned = recorded("mine" if datasets else root / "corpus", root)
    moved = root.rename(root.with_name("moved"))
    assert revisit(info, planned, moved) == [["SKILL.md", "answer.txt"]] * 4


def test_a_corpus_that_is_gone_is_named_with_the_remedy(root):
    info, planned = recorded(root / "corpus", root)
    shutil.rmtree(root / "corpus")
    (problem,) = set(revisit(info, planned, root))
    assert f"no longer at {root / 'corpus'}. Put it back" in problem


@pytest.mark.parametrize(
    ("reported", "name"),
    [
        ("./run.sh", "run.sh"),
        ("bin/run.sh", "bin/run.sh"),
        ("/tmp/1a2b/tool/bin/run.sh", "bin/run.sh"),
        ("file:///tmp/1a2b/tool/run.sh", "run.sh"),
        ("tool/run.sh", "run.sh"),
        ("inner.zip/run.sh", None),
        ("../run.sh", None),
    ],
)
def test_a_findings_file_is_found_however_the_scanner_spells_it(reported, name):
    files = {"SKILL.md": "---\nname: tool\n---\n", "run.sh": "a", "bin/run.sh": "b"}
    with open_tree(Inline(files)) as tree:
        member = reported_member(tree, reported)
    assert (member and member.name) == name
