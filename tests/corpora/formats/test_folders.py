import os

import pytest

from pytest_skillbench.model.unit import Archive, Folder
from support.corpora import (
    by_id,
    labels_of,
    load,
    load_dataset,
    refusal,
    write_files,
    write_skills,
    write_zip,
)


@pytest.fixture
def corpus(tmp_path):
    return write_skills(tmp_path / "corpus", "malicious/a", "benign/b")


def test_label_folders_have_several_names_in_any_case(tmp_path):
    names = ("Malware", "MALICIOUS", "Suspicious", "benign", "Normal", "SAFE")
    corpus = load(write_skills(tmp_path / "corpus", *(f"{name}/x" for name in names)))
    assert corpus.info.format == "folders"
    assert list(labels_of(corpus).items()) == [
        ("MALICIOUS/x", "malicious"),
        ("Malware/x", "malicious"),
        ("Normal/x", "benign"),
        ("SAFE/x", "benign"),
        ("Suspicious/x", "suspicious"),
        ("benign/x", "benign"),
    ]


def test_a_label_folder_inside_a_skill_makes_no_unit(corpus):
    write_skills(corpus, "malicious/a/tests/benign/x")
    assert labels_of(load(corpus)) == {"benign/b": "benign", "malicious/a": "malicious"}


def test_an_empty_folder_and_a_zip_are_units(corpus):
    (corpus / "benign/empty").mkdir()
    write_zip(corpus / "malicious/packed.ZIP", {"SKILL.md": "Hello."})
    units = by_id(load(corpus))
    assert units["benign/empty"].content == Folder(str(corpus / "benign/empty"))
    assert units["malicious/packed.ZIP"].content == Archive(str(corpus / "malicious/packed.ZIP"))


def test_debris_is_no_unit_but_a_hidden_skill_is(corpus):
    debris = (".DS_Store", "._a", "__MACOSX/a/._SKILL.md", ".git/HEAD", "Thumbs.db", "README.md")
    write_files(corpus / "malicious", dict.fromkeys(debris, ""))
    loaded = load(write_skills(corpus, "malicious/.hidden"))
    assert list(labels_of(loaded)) == ["benign/b", "malicious/.hidden", "malicious/a"]
    assert loaded.info.warnings == ()


def test_what_is_left_out_is_named(corpus):
    write_files(corpus, {"malicious/lone.txt": "Hello.", "drafts/c/SKILL.md": "Hello."})
    loose, unlabelled = load(corpus).info.warnings
    assert "1 loose file" in loose
    assert "malicious/lone.txt" in loose
    assert unlabelled == "Left out 1 folder not named for a label: drafts"


@pytest.mark.parametrize(
    ("file", "odd"),
    [
        ("malicious/lone.md", "malicious/lone.md"),
        ("malicious/packed.tar.gz", "malicious/packed.tar.gz"),
        ("malicous/c/SKILL.md", "malicous"),
        ("Benign_hard/c/SKILL.md", "Benign_hard"),
    ],
)
def test_a_likely_sample_is_left_out_only_on_purpose(corpus, file, odd):
    write_files(corpus, {file: "Hello."})
    assert refusal(load, corpus).startswith(f"{corpus / odd} ")
    (corpus / odd).rename((corpus / odd).with_name(f"_{(corpus / odd).name}"))
    assert len(load(corpus).units) == 2


def test_odd_names_get_distinct_printable_ids(corpus):
    names = ("a b[1]::c", "\x1b[31mred", os.fsdecode(b"caf\xe9"), "caf\\xe9", "two\nlines")
    units = load(write_skills(corpus, *(f"benign/{name}" for name in names))).units
    assert len(units) == len(names) + 2
    assert all(unit.id.isprintable() and os.path.isdir(unit.content.path) for unit in units)


def test_a_link_is_followed_only_inside_the_corpus(corpus, tmp_path):
    write_skills(tmp_path, "private/keys")
    (corpus / "benign/out").symlink_to(tmp_path / "private/keys")
    (corpus / "benign/top").symlink_to(corpus)
    (corpus / "benign/in").symlink_to("b")
    (corpus / "benign/broken").symlink_to("nowhere")
    (corpus / "benign/loop").symlink_to("loop")
    assert "2 units cannot be scanned" in load(corpus).info.warnings[0]
    (corpus / "suspicious").symlink_to(tmp_path / "private")
    content = {unit.id: unit.content for unit in load(corpus, need_files=False).units}
    assert content["benign/in"] == content["benign/b"]
    for escaping in ("benign/out", "benign/top", "suspicious/keys"):
        assert content[escaping].reason == "outside_corpus"
    assert content["benign/broken"].reason == "missing"
    assert content["benign/loop"].reason == "unreadable"


@pytest.mark.parametrize("link", ["benign", "benign/keys"])
def test_a_corpus_of_links_is_refused_with_the_keys_that_follow_them(tmp_path, link):
    private = write_skills(tmp_path / "private", "benign/keys")
    (tmp_path / "corpus" / link).parent.mkdir(parents=True)
    (tmp_path / "corpus" / link).symlink_to(private / link)
    message = refusal(load, tmp_path / "corpus")
    assert "a link that leaves the corpus" in message
    assert "under malicious, suspicious or benign in datasets.toml" in message


@pytest.mark.parametrize("also", [{}, {"SKILL.md": "An index.", ".git/HEAD": ""}])
def test_a_cloned_repository_is_not_taken_for_one_skill(corpus, also):
    write_files(write_skills(corpus / "benign/repo", "x", "deep/y", "deep/z"), also)
    write_skills(corpus, "benign/b/examples/1", "benign/b/examples/2")
    message = refusal(load, corpus)
    assert message.startswith("Several skills count as one unit in benign/repo (3 skills).")
    assert "under malicious, suspicious or benign in datasets.toml" in message


def test_nor_is_a_repository_that_was_downloaded_as_a_zip(corpus):
    write_zip(corpus / "benign/repo.zip", {f"repo-main/{it}/SKILL.md": it for it in "xy"})
    write_zip(corpus / "benign/one.zip", {"one/SKILL.md": "1", "one/example/SKILL.md": "2"})
    assert "one unit in benign/repo.zip (2 skills). To" in refusal(load, corpus)


def test_a_label_word_or_a_key_that_does_nothing_is_a_warning(corpus, tmp_path):
    write_skills(corpus, "Evil/c")
    keys = 'path = "corpus"\nroot = "corpus"\nlabels = { evil = "malware", Goood = "safe" }'
    root, word, *_ = load_dataset(tmp_path, keys).info.warnings
    assert "the key root has no effect" in root
    assert "labels maps 'Goood', which no unit is labelled with" in word


def test_the_corpus_itself_may_be_a_link(corpus, tmp_path):
    (tmp_path / "alias").symlink_to(corpus)
    assert load(tmp_path / "alias").units == load(corpus).units


def test_one_label_folder_is_a_corpus(corpus):
    assert labels_of(load(corpus / "malicious")) == {"malicious/a": "malicious"}


def test_a_skill_in_place_of_a_label_folder_is_refused(corpus):
    write_skills(corpus, "malicious")
    assert "a folder of its own" in refusal(load, corpus)


def test_a_dataset_maps_its_own_folder_names(tmp_path):
    write_skills(tmp_path / "corpus", "Evil/a", "good/b")
    keys = 'format = "folders"\npath = "corpus"\nlabels = { evil = "malicious", good = "safe" }'
    assert labels_of(load_dataset(tmp_path, keys)) == {"Evil/a": "malicious", "good/b": "benign"}


def test_an_answer_file_adds_markers_and_never_changes_the_label(corpus):
    answers = {
        "malicious/a/_expected.json": {"label": "benign", "expect": ["E1"]},
        "benign/b/_expected.json": "{broken",
    }
    loaded = load(write_files(corpus, answers))
    assert by_id(loaded)["malicious/a"].expect == ("E1",)
    assert labels_of(loaded) == {"benign/b": "benign", "malicious/a": "malicious"}
    unreadable, contradicted = loaded.info.warnings
    assert "line 1: not valid JSON" in unreadable
    assert contradicted == "malicious/a counts as malicious; its _expected.json says benign."
