import os
import random

import pytest

from pytest_skillbench.corpora import measuring as digests
from pytest_skillbench.model.files import cache_folder
from pytest_skillbench.model.unit import Corpus, CorpusInfo, Folder, Inline, Label, Unit
from pytest_skillbench.runs.survey import survey


def planned(contents, **fields):
    units = tuple(
        Unit(name, Label.MALICIOUS, content, {"kind": ("skill",)}, "folder", **fields.get(name, {}))
        for name, content in contents.items()
    )
    corpus = Corpus(CorpusInfo(name="c", location="c", format="folders"), units)
    return {it.unit.id: it.planned for it in survey(corpus, units)}


@pytest.fixture
def reads(monkeypatch):
    """Counts the units that are read, with every file taken as old enough to remember."""
    monkeypatch.setattr(digests, "_SETTLED_NS", 0)
    counted, digest_of = [], digests.digest_of
    monkeypatch.setattr(digests, "digest_of", lambda tree: counted.append(1) or digest_of(tree))
    return counted


def test_an_unchanged_unit_is_not_read_again_and_a_disguised_edit_is(tmp_path, reads):
    file = tmp_path / "SKILL.md"
    file.write_text("one")
    unit = {"a": Folder(str(tmp_path))}
    first = planned(unit)
    assert (planned(unit), len(reads)) == (first, 1)
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text("two")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert planned(unit)["a"].digest != first["a"].digest


@pytest.mark.parametrize("damage", ["", "[", "[1, 2]", "null"])
def test_a_damaged_cache_changes_no_result(tmp_path, reads, damage):
    (tmp_path / "SKILL.md").write_text("one")
    first = planned({"a": Folder(str(tmp_path))})
    [file] = cache_folder().rglob("*.json")
    file.write_text(damage)
    assert planned({"a": Folder(str(tmp_path))}) == first


def test_exact_and_near_copies_share_a_family_and_a_datasets_own_id_wins():
    def text(seed):
        chance = random.Random(seed)
        return " ".join(f"word{chance.randrange(9999)}" for _ in range(300))

    texts = {
        "a": text(1),
        "near": text(1) + " more",
        "b": text(2),
        "twin": text(2),
        "own": text(2),
        "alone": text(3),
    }
    units = planned(
        {name: Inline({"SKILL.md": it}) for name, it in texts.items()}, own={"family": "f7"}
    )
    family = {name: unit.family for name, unit in units.items()}
    assert family["a"] == family["near"] != family["b"] == family["twin"]
    assert None not in (family["a"], family["b"])
    assert (family["own"], family["alone"]) == ("f7", None)
