import pytest

from pytest_skillbench.corpora.datasets import load_datasets
from pytest_skillbench.corpora.download.source import Source
from pytest_skillbench.model.base import parse_settings
from pytest_skillbench.model.errors import SetupError

COMMIT = "a" * 40
WEB = {"url": "https://example.com/data"}
FILES = {"files": [{"path": "a.zip"}]}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({}, "exactly one of"),
        ({"git": "x", **WEB}, "exactly one of"),
        ({"git": "x"}, "needs a 'revision'"),
        ({"git": "x", "revision": "--upload-pack=x"}, "a commit id, a tag or a branch"),
        ({"git": "x", "revision": "main", **FILES}, "not 'files'"),
        ({"git": "x", "revision": "main", "folders": ["../x"]}, "inside the source"),
        ({"git": "x", "revison": "main"}, "Did you mean 'revision'"),
        (WEB, "need 'files'"),
        ({"url": "example.com", **FILES}, "must start with https://"),
        ({"huggingface": "https://example.com/a/b", "revision": "v1", **FILES}, "owner/name"),
        ({**WEB, "files": [{"path": "/a.zip"}]}, "inside the source"),
        ({**WEB, "files": [{"path": "a.zip", "sha256": "abc"}]}, "64 hexadecimal digits"),
    ],
)
def test_a_mistake_is_named(table, message):
    with pytest.raises(SetupError, match=message):
        parse_settings(Source, table, "datasets.toml")


def test_paths_and_checksums_are_read_as_people_paste_them():
    typed = {"path": " .\\data\\a.zip", "sha256": f"SHA256:{'AB' * 32} "}
    (file,) = Source(**WEB, files=[typed]).files
    assert (file.path, file.sha256) == ("data/a.zip", "ab" * 32)


def test_the_address_holds_no_password():
    source = Source(git="https://me:hunter22@example.com/a.git", revision=COMMIT)
    assert source.address == "https://example.com/a.git"


@pytest.mark.parametrize(
    ("table", "pinned"),
    [
        ({"git": "x", "revision": COMMIT}, True),
        ({"git": "x", "revision": "main"}, False),
        ({"huggingface": "a/b", "revision": COMMIT, **FILES}, True),
        ({**WEB, "revision": COMMIT, **FILES}, False),
        ({**WEB, "files": [{"path": "a.zip", "sha256": "0" * 64}]}, True),
    ],
)
def test_only_a_commit_id_or_checksums_pin_a_source(table, pinned):
    assert Source(**table).pinned is pinned


def test_each_public_dataset_is_pinned_counted_and_credited(tmp_path):
    public = {name: it for name, it in load_datasets(tmp_path).items() if it.source}
    assert {name: sum(it.expected.values()) for name, it in public.items()} == {
        "malskillbench": 7944,
        "skilltrustbench": 5520,
        "skilltrustbench-556": 556,
        "maliciousskillbench": 9740,
        "malskills": 200,
        "clawhub-security-signals": 67453,
    }
    for dataset in public.values():
        assert dataset.source.pinned
        assert all([dataset.terms, dataset.citation, dataset.url])
        for file in dataset.source.files:
            assert file.sha256 or file.path.split("/")[-1] in dataset.source.note
