import pytest

from pytest_skillbench.model.unit import Label
from support.corpora import by_id, load_dataset, refusal, skill_text, write_files, write_skills

PARTS = """
[datasets.own]
path = "corpus"
hide = ["_meta.json"]
allow_upload = false
terms = "Keep it in the team."
expected = { benign = 5 }
[datasets.sheet]
path = "labels.json"
citation = "A sheet, 2026."
[datasets.both]
include = ["own", "sheet"]
hide = ["notes.txt"]
terms = "Ask first."
"""


@pytest.fixture
def join(tmp_path):
    write_skills(tmp_path / "corpus", "malicious/a", "benign/b")
    rows = [{"id": "benign/b", "label": 0, "text": "Hi.", "family": "f", "dataset": "x"}]
    write_files(tmp_path, {"labels.json": rows})
    return lambda keys, **options: load_dataset(tmp_path, f"{keys}\n{PARTS}", **options)


def test_each_dataset_keeps_its_hidden_files_terms_and_upload_rule(join):
    corpus = join('include = ["own", "sheet"]')
    assert {unit.id: unit.hide for unit in corpus.units} == {
        "own/benign/b": ("_meta.json",),
        "own/malicious/a": ("_meta.json",),
        "sheet/benign/b": (),
    }
    row = by_id(corpus)["sheet/benign/b"]
    assert (row.facets["dataset"], row.facets["table_dataset"]) == (("sheet",), ("x",))
    assert (row.family, corpus.info.main_facets) == ("sheet/f", ("dataset",))
    assert corpus.info.terms == "own: Keep it in the team."
    assert corpus.info.citation == "sheet: A sheet, 2026."
    assert corpus.info.warnings == ("own: Expected 5 benign skills, and found 1.",)
    assert (corpus.allow_upload, corpus.forbidding_upload()) == (False, ["own"])
    assert join('include = "sheet"').allow_upload
    assert not join('include = "sheet"\nallow_upload = false').allow_upload


def test_a_dataset_that_is_included_twice_counts_once_with_every_rule(join):
    corpus = join('include = ["own", "both"]')
    assert len(corpus.units) == 3
    assert by_id(corpus)["own/benign/b"].hide == ("_meta.json", "notes.txt")
    assert corpus.info.terms == "own: Keep it in the team.\nboth: Ask first."


def test_own_folders_keep_their_ids_beside_what_is_included(join, tmp_path):
    write_skills(tmp_path, "more/c")
    corpus = join('include = ["sheet"]\nbenign = ["more"]\nexpected = { benign = 2 }')
    assert (list(by_id(corpus)), corpus.info.warnings) == (["more/c", "sheet/benign/b"], ())


def test_units_that_look_the_same_to_a_scanner_and_differ_in_label_are_named(join, tmp_path):
    rows = [{"id": "copy", "label": 0, "text": skill_text("a")}]
    write_files(tmp_path, {"labels.json": rows, "corpus/malicious/a/_meta.json": "{}"})
    corpus = join('include = ["own", "sheet"]')
    assert "own/malicious/a (malicious) = sheet/copy (benign)" in corpus.info.warnings[0]
    assert by_id(corpus)["sheet/copy"].label is Label.BENIGN


def test_a_dataset_without_the_wanted_kind_is_named_and_the_rest_are_read(join, tmp_path):
    write_files(tmp_path, {"labels.json": [{"id": "p", "label": 1, "text": "A", "kind": "prompt"}]})
    corpus = join('include = ["own", "sheet"]', kinds=["prompt"])
    assert list(by_id(corpus)) == ["sheet/p"]
    assert "corpus has no unit of the kind prompt" in corpus.info.warnings[0]
    assert "no unit of the kind code" in refusal(join, 'include = "both"', kinds=["code"])


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ('include = ["shet"]', "Did you mean 'sheet'?"),
        ('include = ["b"]\n[datasets.b]\ninclude = ["mine"]', "mine includes b includes mine"),
        ('include = ["malskills"]', "Run: skillbench fetch malskills"),
    ],
)
def test_a_mistake_is_named(join, keys, expected):
    assert expected in refusal(join, keys)
