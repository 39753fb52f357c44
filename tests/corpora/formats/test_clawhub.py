import pickle
from collections import Counter

import pytest

from pytest_skillbench.staging.listing import open_tree
from pytest_skillbench.staging.tree import RejectedError
from support.corpora import jsonl, load, make_clawhub, refusal, write_files


@pytest.fixture
def root(tmp_path):
    return make_clawhub(tmp_path / "hub")


def staged(unit):
    with open_tree(unit.content) as tree:
        return {member.name: member.open().read().decode() for member in tree.members}


@pytest.mark.parametrize("place", ["", "data"])
def test_splits_are_the_only_facet_and_the_labels_are_marked_as_machine_made(root, place):
    corpus = load(root / place)
    assert corpus.info.format == "clawhub"
    labels = Counter(unit.label for unit in corpus.units)
    assert labels == {"malicious": 2, "suspicious": 1, "benign": 3}
    splits = Counter(unit.facets["split"][0] for unit in corpus.units)
    assert splits == {"train": 1, "validation": 1, "test": 1, "eval_holdout": 3}
    assert {name for unit in corpus.units for name in unit.facets} == {"kind", "split"}
    assert {unit.label_source for unit in corpus.units} == {"machine"}
    assert "machine-made" in corpus.info.warnings[0]
    assert corpus.columns["virustotal_status"] == "kept out of sight"


def test_a_unit_is_its_text_and_its_bundle_and_nothing_else(root):
    units = {unit.label: unit for unit in load(root / "data/eval_holdout.jsonl").units}
    assert list(staged(units["benign"])) == ["SKILL.md"]
    sent = pickle.dumps(units["malicious"])
    assert b"inert" not in sent
    files = staged(pickle.loads(sent))
    assert list(files) == ["SKILL.md", "scripts/run.py"]
    assert "'12 2'" in files["SKILL.md"]
    assert files["scripts/run.py"] == "raise SystemExit('inert é')\n"


def test_a_table_that_changes_never_gives_a_unit_another_ones_files(root):
    (unit,) = load(root / "data/train.jsonl").units
    (root / "data/test.jsonl").replace(root / "data/train.jsonl")
    with pytest.raises(RejectedError, match="changed after it was listed"):
        staged(unit)


def test_a_path_that_leaves_its_unit_rejects_only_that_unit(root):
    bundle = [{"path": "../x", "content": ""}]
    row = {"id": "a", "clawscan_verdict": "clean", "split": "test", "skill_bundle_content": bundle}
    corpus = load(write_files(root, {"data/test.jsonl": jsonl([row])}))
    assert len(corpus.units) == 6
    assert "test.jsonl, line 1: in skill_bundle_content, the path '../x'" in corpus.info.warnings[1]


def test_a_download_that_was_cut_short_is_named(root):
    file = root / "data/eval_holdout.jsonl"
    file.write_bytes(file.read_bytes()[:-20])
    assert "eval_holdout.jsonl, line 3: not one JSON object" in refusal(load, root)
