import pytest

from pytest_skillbench.corpora.registry import load_corpus
from support.corpora import labels_of, load, load_dataset, refusal, write_files, write_skills

FORMAT = """
from pytest_skillbench.corpora.format import Listing
from pytest_skillbench.model.unit import Inline, Label, Unit

def recognises(path):
    return path.suffix == ".lines"

def read(request):
    lines = request.path.read_text().splitlines()
    return Listing([Unit(it, Label.BENIGN, Inline({"SKILL.md": it}), {}, "file") for it in lines])
"""


@pytest.fixture
def corpus(tmp_path):
    return write_skills(tmp_path / "corpus", "malicious/a", "benign/b")


@pytest.fixture
def install_format(tmp_path, monkeypatch, request):
    def install(source):
        module = request.node.originalname
        files = {
            f"{module}.py": source,
            "lines-1.dist-info/METADATA": "Name: lines\nVersion: 1\n",
            "lines-1.dist-info/entry_points.txt": f"[pytest_skillbench.formats]\nlines = {module}",
        }
        monkeypatch.syspath_prepend(write_files(tmp_path / "site", files))

    return install


def test_a_path_starts_from_the_current_folder(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(corpus / "benign")
    loaded = load_corpus(r"..\..\corpus", tmp_path)
    assert (loaded.info.name, loaded.info.location) == ("corpus", str(corpus))


def test_a_folder_is_never_recorded_under_a_datasets_name(tmp_path):
    assert load(write_skills(tmp_path / "demo", "benign/a")).info.name == "./demo"


def test_a_count_that_differs_is_a_warning(corpus, tmp_path):
    loaded = load_dataset(
        tmp_path, "path = 'corpus'\nformat = 'Folders'\nexpected = { malicious = 2, benign = 1 }"
    )
    assert loaded.info.warnings == ("Expected 2 malicious skills, and found 1.",)


@pytest.mark.parametrize("place", ["", "malicious"])
def test_a_datasets_path_keeps_what_it_hides_and_forbids(corpus, tmp_path, place):
    load_dataset(tmp_path, "path = 'corpus'\nhide = ['answers.txt']\nallow_upload = false")
    loaded = load_corpus(str(corpus / place), tmp_path)
    assert (loaded.units[0].hide, loaded.allow_upload) == (("answers.txt",), False)


def test_a_missing_download_gives_the_command_that_gets_it(tmp_path):
    assert "Run: skillbench fetch malskills\n" in refusal(load_corpus, "malskills", tmp_path)


@pytest.mark.parametrize(
    ("spec", "kinds", "expected"),
    [
        ("malskilbench", ["skill"], "Did you mean 'malskillbench'?"),
        ("", ["skill"], "neither a dataset nor an existing path"),
        ("demo", ["prompts"], "Did you mean 'prompt'?"),
        ("demo", ["code"], "--skillbench-kinds=skill"),
    ],
)
def test_a_mistyped_name_gets_a_suggestion(tmp_path, spec, kinds, expected):
    assert expected in refusal(load_corpus, spec, tmp_path, kinds)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("path = 'corpus'\nformat = 'folder'", "Did you mean 'folders'?"),
        ("path = 'corpus'\nmain_facets = ['kinds']", "Did you mean 'kind'?"),
        ("path = 'gone'", "gone, which does not exist"),
        ("path = 'corpus/benign/b'", "not a corpus in any known format"),
    ],
)
def test_a_wrong_entry_is_named(corpus, tmp_path, keys, expected):
    assert expected in refusal(load_dataset, tmp_path, keys)


@pytest.mark.parametrize("path", ["empty", "empty.csv"])
@pytest.mark.parametrize(
    "name",
    [
        "folders",
        "table",
        "expected",
        "malskillbench",
        "skilltrustbench",
        "maliciousskillbench",
        "malskills",
        "clawhub",
    ],
)
def test_every_format_refuses_what_is_not_in_it(tmp_path, name, path):
    (write_files(tmp_path, {"empty.csv": ""}) / "empty").mkdir()
    assert "empty" in refusal(load_dataset, tmp_path, f"path = '{path}'\nformat = '{name}'")


def test_a_third_party_adds_a_format(tmp_path, install_format):
    install_format(FORMAT)
    corpus = load(write_files(tmp_path, {"a.lines": "two\x1b\none"}) / "a.lines")
    assert (corpus.info.format, list(labels_of(corpus))) == ("lines", ["one", "two\\x1b"])
    assert corpus.units[0].facets == {"kind": ("skill",)}
    write_files(tmp_path, {"a.lines": "one\none"})
    assert "two units have the id 'one'" in refusal(load, tmp_path / "a.lines")


def test_a_format_that_lacks_a_function_is_named(corpus, install_format):
    install_format("def read(request): ...")
    assert "format lines" in refusal(load, corpus)
