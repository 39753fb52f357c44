import pytest

from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.runs.survey import survey


def write(root, texts):
    for name, text in texts.items():
        (root / name).mkdir(parents=True)
        (root / name / "SKILL.md").write_text(text)


def load(root, keys):
    (root / "datasets.toml").write_text(f"[datasets.mine]\n{keys}\n")
    return load_corpus("mine", root)


def labels(corpus):
    return {unit.id: unit.label for unit in corpus.units}


@pytest.mark.parametrize("keys", ['path = "all/known"', 'malicious = ["all/known/malicious"]'])
def test_a_skill_with_a_label_keeps_it_inside_an_unlabelled_folder(tmp_path, keys):
    write(tmp_path, {"all/known/malicious/a": "a", "all/new": "a"})
    corpus = load(tmp_path, f'{keys}\nunlabelled = "all"')
    assert labels(corpus) == {"malicious/a": "malicious", "all/new": "unlabelled"}
    assert corpus.info.warnings == ()


def test_uploads_change_no_id_family_or_part_of_a_labelled_unit(tmp_path):
    write(tmp_path, {f"vendor/skills/s{n}": f"text {n}" for n in range(12)})
    write(tmp_path, {f"field/skills/copy{n}": f"text {n}" for n in range(12)})
    keys = 'benign = ["vendor/skills"]\nholdout = 0.5\n'
    alone, beside = load(tmp_path, keys), load(tmp_path, keys + 'unlabelled = ["field/skills"]')
    assert [it for it in survey(beside, beside.units) if it.unit.is_labelled] == survey(
        alone, alone.units
    )
    parts = {unit.id: unit.facets["part"] for unit in beside.units}
    assert set(parts.values()) == {("dev",), ("holdout",)}
    assert all(parts[f"field/skills/copy{n}"] == parts[f"skills/s{n}"] for n in range(12))


def test_a_correction_gives_a_label_through_include(tmp_path):
    write(tmp_path, {"uploads/a": "a", "uploads/b": "b"})
    keys = """include = ["field"]
        corrections = [{ id = "a", label = "malicious", reason = "Read it" }]
        [datasets.field]
        unlabelled = ["uploads"]"""
    corpus = load(tmp_path, keys)
    assert labels(corpus) == {"field/uploads/a": "malicious", "field/uploads/b": "unlabelled"}
    assert set(labels(load_corpus("mine@published", tmp_path)).values()) == {"unlabelled"}


def test_an_upload_with_an_empty_submodule_stops_nothing(tmp_path):
    write(tmp_path, {"uploads/a": "a"})
    (tmp_path / "uploads/a/lib").mkdir()
    (tmp_path / "uploads/a/.gitmodules").write_text('[submodule "lib"]\n\tpath = lib\n')
    assert labels(load(tmp_path, 'unlabelled = ["uploads"]')) == {"uploads/a": "unlabelled"}
