"""Corpora as cloning and copying leave them: with empty submodules, and with wrapper folders."""

import json

import pytest

from pytest_skillbench.corpora.download.fetch import fetch
from pytest_skillbench.corpora.download.source import Source
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.staging.listing import open_tree
from support.corpora import load, load_dataset, refusal, write_files, write_skills, write_zip
from support.hosts import commit_all, git


def with_submodule(root, path):
    write_files(root, {".gitmodules": f'[submodule "v"]\r\n\tpath = {path}\r\n\turl = ../v\r\n'})
    (root / path).mkdir(parents=True)


@pytest.mark.parametrize(
    ("keys", "clone", "submodule"),
    [
        ('benign = "c"', "c", "vendor/more skills"),
        ('benign = "c"', "c/deep/clone", "vendor"),
        ('benign = ["c", "vendor"]', ".", "vendor"),
        ('path = "c"', ".", "c/malicious"),
        ('path = "c"', "c", "benign/vendor"),
        ('path = "c"', "c/benign/a", "scripts"),
        ('path = "labels.csv"', ".", "c/benign/a/scripts"),
    ],
)
def test_an_empty_submodule_is_refused_until_it_is_skipped_or_filled(
    tmp_path, keys, clone, submodule
):
    write_skills(tmp_path, "c/benign/a")
    write_files(tmp_path, {"labels.csv": "path,label\nc/benign/a,benign\n"})
    with_submodule(tmp_path / clone, submodule)
    message = refusal(load_dataset, tmp_path, keys)
    assert f"missing: {submodule}. In the clone, run: git submodule update" in message
    assert len(load_dataset(tmp_path, f"{keys}\n{message.rpartition(': ')[2]}").units) == 1
    write_skills(tmp_path / clone / submodule, "b")
    assert load_dataset(tmp_path, keys).units


@pytest.mark.parametrize("keys", ['path = "c"', 'path = "labels.csv"', 'benign = "c"'])
def test_the_projects_other_submodules_are_no_concern(tmp_path, keys):
    write_skills(tmp_path, "c/benign/a")
    write_files(tmp_path, {"labels.csv": "path,label\nc/benign/a,benign\n"})
    with_submodule(tmp_path, "c2")
    assert len(load_dataset(tmp_path, keys).units) == 1


def test_a_corpus_that_is_itself_an_empty_submodule_says_so(tmp_path):
    with_submodule(tmp_path, "c")
    assert "git submodule update" in refusal(load, tmp_path / "c")


def test_a_download_does_not_lose_a_submodule_silently(tmp_path):
    origin = tmp_path / "origin"
    write_skills(origin, "c/benign/a")
    with_submodule(origin, "c/malicious")
    git(origin, "update-index", "--add", "--cacheinfo", f"160000,{commit_all(origin)},c/malicious")
    git(origin, "commit", "-qm", "Add a submodule")
    source = Source(git=origin.as_uri(), revision="main", folders=["c"])
    assert "missing: c/malicious" in refusal(load, fetch("sample", source, None) / "c")


def staged_names(corpus):
    [unit] = corpus.units
    with open_tree(unit.content, unit.hide) as tree:
        return [member.name for member in tree.members]


WRAPPED = {"owner/latest_0a/skill.md": "A.", "owner/latest_0a/key/a.txt": "benign"}


@pytest.mark.parametrize("layout", ["folders", "table", "expected", "zip", "inline"])
def test_a_folder_that_holds_only_a_skill_is_that_skill(tmp_path, layout):
    corpus, answer = tmp_path / "c", {"_expected.json": '{"label": "benign"}'}
    if layout == "zip":
        (corpus / "benign").mkdir(parents=True)
        write_zip(corpus / "benign/a.zip", WRAPPED)
    elif layout == "inline":
        files = [{"path": name, "content": text} for name, text in WRAPPED.items()]
        write_files(corpus, {"labels.jsonl": json.dumps({"label": 0, "files": files})})
    else:
        folder = corpus / ("benign/a" if layout == "folders" else "a")
        write_files(folder, WRAPPED | answer | {".DS_Store": "\0\0\0\1Bud1"})
        if layout == "table":
            write_files(corpus, {"labels.csv": "path,label\na,benign\n"})
    assert staged_names(load(corpus)) == ["key/a.txt", "skill.md"]


@pytest.mark.parametrize("other", ["run.sh", "._run.sh", "owner/b/run.sh"])
def test_nothing_beside_the_skill_is_lost(tmp_path, other):
    write_files(tmp_path / "benign/a", WRAPPED | {other: "exit"})
    assert staged_names(load(tmp_path)) == sorted([*WRAPPED, other])


@pytest.mark.parametrize("pattern", ["key/a.txt", "owner/latest_*/key/a.txt"])
def test_a_hidden_path_may_start_from_the_wrapper_or_the_skill(tmp_path, pattern):
    write_files(tmp_path / "c/benign/a", WRAPPED)
    assert staged_names(load_dataset(tmp_path, f'path = "c"\nhide = "{pattern}"')) == ["skill.md"]


def test_a_wrapped_skill_keeps_its_markers(tmp_path):
    answer = {"owner/latest_0a/_expected.json": '{"expect": ["E1"]}'}
    write_files(tmp_path / "malicious/a", WRAPPED | answer)
    assert load(tmp_path).units[0].expect == ("E1",)


@pytest.mark.parametrize("place", ['path = "c"', 'path = "labels.csv"', 'benign = "c"'])
def test_a_part_that_is_named_by_its_path_is_no_way_around_a_datasets_rules(tmp_path, place):
    write_skills(tmp_path, "c/benign/a", "other/benign/b")
    write_files(tmp_path, {"labels.csv": "path,label\nc/benign/a,benign\n"})

    def part(keys, path="c/benign"):
        write_files(tmp_path, {"datasets.toml": f"[datasets.mine]\n{place}\n{keys}"})
        return load_corpus(f"{tmp_path}/{path}", tmp_path)

    assert not part("allow_upload = false").allow_upload
    assert "mine, whose holdout would not apply" in refusal(part, "holdout = 0.5")
    assert "whose corrections would not apply" in refusal(part, 'corrections = "fixes.csv"')
    assert part('corrections = "fixes.csv"', "c/benign@published").units
    assert part("allow_upload = false\nholdout = 0.5", "other").allow_upload


def test_an_answered_skill_is_found_however_deep_it_lies(tmp_path):
    for folder in ("a", "1/2/3/4/5/6/7/b"):
        write_files(tmp_path / folder, {"SKILL.md": "A.", "_expected.json": '{"label": 0}'})
    assert len(load(tmp_path).units) == 2
