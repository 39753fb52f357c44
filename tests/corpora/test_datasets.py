import pytest

from pytest_skillbench.corpora.datasets import load_datasets
from support.corpora import refusal, write_files


def datasets(folder, text):
    return load_datasets(write_files(folder, {"datasets.toml": text}))


def test_an_entry_overrides_only_the_keys_that_it_gives(tmp_path):
    built_in = load_datasets(tmp_path)["malskills"]
    mirrored = datasets(tmp_path, '[datasets.malskills.source]\ngit = "/mirror"')["malskills"]
    assert mirrored.source.git == "/mirror"
    assert (mirrored.source.revision, mirrored.terms) == (built_in.source.revision, built_in.terms)


def test_paths_start_from_the_file_or_from_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    mine = datasets(tmp_path, "[datasets.mine]\npath = 'a\\b'\nroot = '~/c'")["mine"]
    assert (str(mine.path), str(mine.root)) == (f"{tmp_path}/a/b", "/home/someone/c")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = "[datasets.mine]\npath = 'café'\nhide = 'answers.txt'\nexpected = { Normal = 2 }\n"
    clean = datasets(tmp_path, text)["mine"]
    assert (clean.hide, clean.expected) == (("answers.txt",), {"benign": 2})
    for encoding in ("utf-8-sig", "utf-16"):
        assert datasets(tmp_path, text.replace("\n", "\r\n").encode(encoding))["mine"] == clean


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[datasets.a]\npth = 'x'", "[datasets.a]: unknown key 'pth'. Did you mean 'path'?"),
        ("[datasets.a]\npath = 'x'\ncolumns.lable = 'y'", "Did you mean 'label'?"),
        ("[datasets.a.source]\ngti = 'x'", "Did you mean 'git'?"),
        ("[dataset.a]\npath = 'x'", "Did you mean 'datasets'?"),
        ("[datasets]\npath = 'x'", "[datasets.NAME]"),
        ("[datasets.a]\nformat = 'folders'", "say where the corpus is"),
        ("[datasets.a]\npath = 3", "in quotes"),
        ('[datasets.a]\npath = "corpus\\new"', "'single quotes'"),
        ("[datasets.a]\npath = 'x'\nlabels = { bad = 'evil' }", "'evil' is not a label"),
        ("[datasets.a\n", "not valid TOML"),
        ("[datasets.a]\npath =\xa0'x'", "no-break space"),
        ("[datasets.a]\npath = \u201cx\u201d", "straight quotes"),
        ("[datasets.a]\ncorrections = [{ id = 007 }]", "an id such as 007"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, expected):
    message = refusal(datasets, tmp_path, text)
    assert "datasets.toml" in message
    assert expected in message


def test_a_copy_of_the_built_in_file_changes_no_dataset(tmp_path, pytestconfig):
    built_in = load_datasets(tmp_path)
    (tmp_path / "datasets.toml").write_bytes((pytestconfig.rootpath / "datasets.toml").read_bytes())
    assert load_datasets(tmp_path) == built_in
