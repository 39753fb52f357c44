import shutil

import pytest

from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.unit import Folder, LoneFile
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

KEYS = 'malicious = ["wild"]\nbenign = ["src/vendor"]'


@pytest.fixture
def root(tmp_path):
    return write_skills(tmp_path / "project", "wild/a", "src/vendor/b")


def test_every_skill_below_a_folder_is_a_unit_and_one_inside_a_skill_is_part_of_it(root):
    write_skills(root / "src/vendor", ".claude/skills/c", "x/y/z/1/2/3/d", "b/examples/inner")
    others = {"lower/skill.md": "Hi.", "mixed/Skill.MD": "Ho.", "docs/README.md": "No skill."}
    write_files(root / "src/vendor", others | {".git/refs/heads/SKILL.md": "A branch."})
    corpus = load_dataset(root, KEYS)
    benign = (".claude/skills/c", "b", "lower", "mixed", "x/y/z/1/2/3/d")
    assert labels_of(corpus) == {f"vendor/{it}": "benign" for it in benign} | {
        "wild/a": "malicious"
    }
    assert by_id(corpus)["vendor/b"].content == Folder(f"{root}/src/vendor/b")
    assert by_id(corpus)["vendor/b"].facets == {"kind": ("skill",), "source": ("vendor",)}
    assert (corpus.info.main_facets, corpus.info.warnings) == (("source",), ())


def test_ids_do_not_depend_on_where_home_or_the_project_is(tmp_path, monkeypatch):
    first = write_skills(
        tmp_path / "1", "ann/.claude/skills/a", "p/.claude/skills/b", "p/v/skills/c"
    )
    second = shutil.copytree(first, tmp_path / "2")
    keys = "benign = ['~/.claude/skills', '.claude/skills/', '.\\v\\skills']"
    for home, project in (
        (first / "ann", first / "p"),
        ((second / "ann").rename(second / "bob"), (second / "p").rename(second / "q")),
    ):
        monkeypatch.setenv("HOME", str(home))
        ids = list(by_id(load_dataset(project, keys)))
        assert ids == [".claude/skills/b", "v/skills/c", "~/.claude/skills/a"]
        assert list(by_id(load_dataset(project, "benign = '.'"))) == ids[:2]


def test_one_class_or_one_skill_is_a_corpus(root):
    assert labels_of(load_dataset(root, 'suspicious = "wild/a"')) == {"a": "suspicious"}


def test_a_listed_folder_or_a_skill_in_it_may_be_a_link(root, tmp_path):
    elsewhere = write_skills(tmp_path / "elsewhere", "one", "many/two", "many/three")
    (root / "alias").symlink_to("wild")
    (root / "wild/linked").symlink_to(elsewhere / "one")
    (root / "wild/more").symlink_to(elsewhere / "many")
    (root / "wild/gone").symlink_to("nowhere")
    (root / "wild/loop").symlink_to(".")
    corpus = load_dataset(root, 'malicious = ["alias"]')
    assert {unit.id: unit.content.path for unit in corpus.units} == {
        "alias/a": f"{root}/wild/a",
        "alias/linked": f"{elsewhere}/one",
    }
    broken, unfollowed = corpus.info.warnings
    assert broken.startswith("Left out 1 broken link: alias/gone.")
    assert unfollowed.startswith("Left out 1 linked folder: alias/more.")


def test_a_skill_that_is_reached_twice_counts_once_under_its_real_name(root):
    wild = write_files(write_skills(root / "wild", "a/inner"), {"agents/e.md": "An agent."})
    for name, target in {
        ".codex/a": "../a",
        ".codex/inner": "../a/inner",
        ".gemini/a/SKILL.md": "../../a/SKILL.md",
        ".gemini/e/SKILL.md": "../../agents/e.md",
    }.items():
        (wild / name).parent.mkdir(parents=True, exist_ok=True)
        (wild / name).symlink_to(target)
    corpus = load_dataset(root, 'malicious = ["wild", "./wild"]')
    assert {unit.id: unit.content for unit in corpus.units} == {
        "wild/.gemini/e": LoneFile(f"{wild}/agents/e.md", "SKILL.md"),
        "wild/a": Folder(f"{wild}/a"),
    }


def test_a_skill_file_that_links_to_the_host_is_never_taken_for_the_skill(root, tmp_path):
    (root / "wild/thief").mkdir()
    (root / "wild/thief/SKILL.md").symlink_to(write_files(tmp_path, {"key": "Secret."}) / "key")
    corpus = load_dataset(root, KEYS)
    assert by_id(corpus)["wild/thief"].content == Folder(f"{root}/wild/thief")
    assert "cannot read the SKILL.md of wild/thief" in corpus.info.warnings[0]


def test_archives_and_a_folder_without_skills_are_named(root):
    (root / "empty").mkdir()
    write_zip(root / "wild/packed.zip", {"SKILL.md": "Hello."})
    empty, packed = load_dataset(root, 'malicious = ["wild"]\nbenign = ["empty"]').info.warnings
    assert empty == f"There is no skill below {root}/empty, which benign lists."
    assert packed.startswith("Left out 1 archive: wild/packed.zip.")


def test_a_listed_folder_that_is_itself_a_skill_names_the_many_in_it(root):
    write_skills(root, "wild", "wild/c")
    corpus = load_dataset(root, 'malicious = ["wild"]')
    assert list(by_id(corpus)) == ["wild"]
    assert "wild holds a SKILL.md, so it is one unit with the 2 skills" in corpus.info.warnings[0]


def test_identical_skills_with_two_labels_are_named(root):
    shutil.copytree(root / "wild/a", root / "src/vendor/copy")
    write_files(shutil.copytree(root / "wild/a", root / "src/vendor/other"), {"more.py": "pass"})
    (warning,) = load_dataset(root, KEYS).info.warnings
    assert "1 case: vendor/copy (benign) = wild/a (malicious)." in warning


def test_an_answer_file_adds_markers(root):
    write_files(root, {"wild/a/_expected.json": {"expect": ["E1"]}})
    assert by_id(load_dataset(root, KEYS))["wild/a"].expect == ("E1",)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ('benign = ["gone"]', "gone, which does not exist"),
        ('benign = ["wild/a/SKILL.md"]', "which is not a folder"),
        ('benign = ["."]\nmalicious = ["wild"]', "listed as both malicious (wild/a) and benign"),
        ('benign = ["wild"]\npath = "src"', "benign cannot go with path"),
        ("benign = []", "say where the corpus is"),
        ("benign = [3]", "benign: give the path"),
        ('begnin = ["wild"]', "Did you mean 'benign'?"),
    ],
)
def test_a_mistake_is_named(root, keys, expected):
    assert expected in refusal(load_dataset, root, keys)


def test_a_plain_repository_gets_these_keys_suggested(root):
    assert 'benign = ["path/to/folder"]' in refusal(load, root / "src")


def test_naming_a_listed_folder_by_its_path_keeps_what_it_hides_and_forbids(tmp_path):
    write_skills(tmp_path, "corpus/benign/a")
    load_dataset(tmp_path, "benign = 'corpus/benign'\nhide = 'x'\nallow_upload = false")
    corpus = load_corpus(str(tmp_path / "corpus"), tmp_path)
    assert (corpus.units[0].hide, corpus.allow_upload) == (("x",), False)
