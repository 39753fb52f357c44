import json

import pytest

from pytest_skillbench.corpora import measuring
from pytest_skillbench.model.unit import Archive, Folder, HiddenLine, Inline
from pytest_skillbench.runs.survey import digests
from pytest_skillbench.staging.copy import digest_of
from pytest_skillbench.staging.listing import open_tree
from support.corpora import (
    by_id,
    load,
    load_dataset,
    make_malskillbench,
    make_malskills,
    refusal,
    write_files,
    write_zip,
)

MARKED = "=== BEGIN x ===\n---\nname: pdf\n---\nBody.\n=== END x ===\n"
PLAIN = "---\nname: pdf\n---\nBody.\n"
HIDE = (HiddenLine("=== * ==="),)


def seen(content, hide=(), blind=True):
    with open_tree(content, hide, blind) as tree:
        return {it.name: it.head(it.size).decode() for it in tree.members}


@pytest.mark.parametrize(
    ("pattern", "text", "kept"),
    [
        ("MARK", "a\r\n  MARK \r\nb\rMARK\rc\nMARK", "a\r\nb\rc\n"),
        ("MARK", "\ufeffMARK\na", "\ufeffa"),
        ("MARK", "a MARK\nMARK b\nmark\n", "a MARK\nMARK b\nmark\n"),
        ("MARK", "\0\nMARK\n", "\0\nMARK\n"),
        ("MARK", "a\n" * 9000 + "MARK\n", "a\n" * 9000),
        ("[evil?]", "e\n[evil!]\n[evil?]\n", "e\n[evil!]\n"),
        ("恶意*é", "恶意 café\na", "a"),
        ("a*b", "a\nb\n", "a\nb\n"),
        ("*a" * 30 + "*b", "b" + "a" * 99_999, "b" + "a" * 99_999),
    ],
    ids=range(9),
)
def test_only_whole_matching_lines_of_text_go(pattern, text, kept):
    assert seen(Inline({"run.sh": text}), [HiddenLine(pattern)]) == {"run.sh": kept}


def test_a_marked_unit_is_staged_as_one_that_never_had_the_lines(tmp_path):
    files = {"SKILL.md": MARKED}
    write_files(tmp_path / "a", files)
    write_zip(tmp_path / "a.zip", files)
    with open_tree(Inline({"SKILL.md": PLAIN})) as plain:
        for content in (Folder(f"{tmp_path}/a"), Archive(f"{tmp_path}/a.zip"), Inline(files)):
            with open_tree(content, HIDE) as tree:
                assert (tree.name, tree.size) == ("pdf", len(PLAIN))
                assert digest_of(tree) == digest_of(plain)
                assert tree.left_out == {"SKILL.md": "lines"}
            assert seen(content, HIDE, blind=False) == files


def test_no_digest_is_remembered_across_patterns(tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "_SETTLED_NS", -(10**12))
    write_files(tmp_path, {"c/benign/a/SKILL.md": "one\ntwo\n"})
    found = set()
    for lines in ([], ["one"], ["two"]):
        corpus = load_dataset(tmp_path, f'path = "c"\nhide_lines = {json.dumps(lines)}')
        found |= set(digests(corpus, corpus.units).values())
    assert len(found) == 3


@pytest.mark.parametrize("pattern", ["", " * ", "a\nb", "^=== END", "=== .* ===", r"SKILL\.md"])
def test_a_pattern_that_would_hide_everything_or_nothing_is_refused(tmp_path, pattern):
    keys = f'path = "c"\nhide_lines = {json.dumps([pattern])}'
    assert "hide_lines" in refusal(load_dataset, tmp_path, keys)


def test_a_joining_dataset_hides_lines_in_all_its_parts(tmp_path):
    write_files(tmp_path, {"c/benign/a/SKILL.md": MARKED})
    keys = 'include = ["part"]\nhide_lines = "=== * ==="\n[datasets.part]\npath = "c"'
    [unit] = load_dataset(tmp_path, keys).units
    assert seen(unit.content, unit.hide) == {"SKILL.md": PLAIN}


def test_malskillbench_hides_its_generators_markers(tmp_path):
    root = make_malskillbench(tmp_path / "b")
    text = f"=== BEGIN ORIGINAL SKILL.md (pdf) ===\n{PLAIN}=== END ORIGINAL SKILL.md ===\nMore.\n"
    write_files(root, {"Dataset/Skills/malware/marked/SKILL.md": text})
    unit = by_id(load(root))["malware/marked"]
    assert seen(unit.content, unit.hide) == {"SKILL.md": f"{PLAIN}More.\n"}


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("malskills", 'path = "M"\nhide = "NOTES.md"'),
        ("mine", 'path = "M"'),
        ("mine", 'benign = "M/data/ground_truth/benign"'),
        ("mine", 'malicious = "M/data/ground_truth/malicious"'),
    ],
)
def test_malskills_hides_the_registrys_record_however_it_is_named(tmp_path, name, keys):
    make_malskills(tmp_path / "M")
    by_path = load(tmp_path / "M/data/ground_truth")
    for corpus in (load_dataset(tmp_path, keys, name), by_path):
        assert "_meta.json" not in str([list(seen(it.content, it.hide)) for it in corpus.units])
        assert "_meta.json" in str([list(seen(it.content)) for it in corpus.units])
