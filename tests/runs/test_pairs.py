"""Which runs a command's lists and placeholders make, and which are refused."""

from pathlib import Path

import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.pair import Pair
from pytest_skillbench.runs.loaded_corpora import Corpora
from pytest_skillbench.runs.pairs import requests_for
from pytest_skillbench.runs.request import make_request


@pytest.fixture
def requests(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for corpus in ("x", "y", "y,x"):
        (skill := tmp_path / corpus / "malicious" / "one").mkdir(parents=True)
        (skill / "SKILL.md").write_text("Inert.")
    (tmp_path / "scanners.toml").write_text('[scanners."b,a"]\nextends = "baseline"\n')

    def make(**given):
        settings = {"corpus": "x,y", "scanner": "a,b"} | given
        return requests_for(make_request(settings, settings, tmp_path), Corpora())

    return make


def test_there_is_a_run_for_each_pair_scanner_by_scanner(requests):
    made = requests(scanner="a, b", name="{scanner}{corpus}", baseline="{corpus}/{scanner}.json")
    assert [(it.setup.scanner, it.setup.corpus, it.name, it.criteria.baseline) for it in made] == [
        (scanner, corpus, scanner + corpus, f"{corpus}/{scanner}.json")
        for scanner in "ab"
        for corpus in "xy"
    ]


def test_a_value_that_names_one_thing_is_not_split(requests):
    (only,) = requests(corpus="y,x", scanner="b,a")
    assert (only.setup.corpus, only.setup.scanner) == ("y,x", "b,a")


def test_a_lone_run_fills_its_placeholders_too(requests):
    (only,) = requests(corpus="x", scanner=None, reports=(Path("{scanner}-{corpus}.md"),))
    assert only.reports == (Path("skillspector-x.md"),)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"scanner": "a,"}, "has an empty part"),
        ({"corpus": "x,,y"}, "has an empty part"),
        ({"scanner": "a,b, a"}, "has a twice"),
        ({"corpus": "x,./x"}, "Two runs would be of a on x"),
        ({"name": "{corpus}"}, "both be called x. Put {scanner} in it"),
        ({"baseline": "base.json"}, "both have the baseline base.json"),
        ({"baseline": "main-{corpus}"}, "both have the baseline main-x"),
        ({"reports": (Path("{scanner}.md"),)}, "both write the report a.md.*Put {corpus}"),
        ({"reports": (Path("{scanner}{corpus}.md"), Path("by.md"))}, "both the table and"),
        ({"scanner": "a b,A/b", "reports": (Path("{scanner}{corpus}.md"),)}, "too alike"),
    ],
)
def test_runs_that_could_be_confused_are_refused(requests, given, message):
    with pytest.raises(SetupError, match=message):
        requests(**given)


@pytest.mark.parametrize(
    ("name", "safe"), [("../../etc", "etc"), ("..", "_"), ("a/b (only c)", "a-b-only-c")]
)
def test_a_name_leads_to_no_other_folder(name, safe):
    assert Pair("s", name).path(Path("out/{corpus}/r.md")) == Path(f"out/{safe}/r.md")


def test_two_datasets_of_one_folder_are_each_surveyed_by_their_own_rules(requests, tmp_path):
    (tmp_path / "x/malicious/one/answer.txt").write_text("malicious")
    (tmp_path / "fixes.csv").write_text("id,label,reason\nmalicious/one,benign,It is inert.\n")
    (tmp_path / "datasets.toml").write_text(
        '[datasets.plain]\npath = "x"\n'
        '[datasets.mended]\npath = "x"\nhide = ["answer.txt"]\ncorrections = "fixes.csv"\n'
    )
    corpora, found = Corpora(), []
    for name in ("plain", "mended"):
        corpus = corpora.load(name, tmp_path, ("skill",), fetch=False)
        found += [(it.unit.label, it.files) for it in corpora.survey(corpus, corpus.units, True)]
    assert found == [("malicious", 2), ("benign", 1)]
