"""The built-in datasets, fetched from miniatures of their hosts."""

import json
from pathlib import Path

import pytest

from pytest_skillbench.corpora.datasets import load_datasets
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.unit import Unusable
from support import corpora
from support.cli import skillbench
from support.hosts import commit_all, pinned_file, running_server, stand_in_for_the_hub

MINIATURES = {
    "malskillbench": (corpora.make_malskillbench, 12),
    "skilltrustbench": (corpora.make_skilltrustbench, 5),
    "skilltrustbench-556": (corpora.make_skilltrustbench_556, 5),
    "maliciousskillbench": (corpora.make_maliciousskillbench, 4),
    "clawhub-security-signals": (corpora.make_clawhub, 6),
    "malskills": (corpora.make_malskills, 4),
}


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Serves a miniature under a dataset's own paths. Only the address and the pins change."""

    def serve(name, project):
        source = load_datasets(project)[name].source
        miniature = MINIATURES[name][0](tmp_path / "origin")
        if source.git:
            keys = f"git = '{miniature}'\nrevision = '{commit_all(miniature)}'"
        else:
            base = f"/datasets/{source.huggingface}/resolve/{source.revision}"
            files = []
            for path in (file.path for file in source.files if (miniature / file.path).exists()):
                server.serve(f"{base}/{path}", body := (miniature / path).read_bytes())
                pairs = (f"{key} = {value!r}" for key, value in pinned_file(path, body).items())
                files.append(f"{{ {', '.join(pairs)} }}")
            keys = f"files = [{', '.join(files)}]"
        entry = f"[datasets.{name}.source]\n{keys}"
        monkeypatch.chdir(corpora.write_files(project, {"pytest.ini": "", "datasets.toml": entry}))

    with running_server() as server:
        stand_in_for_the_hub(server, monkeypatch, tmp_path / "hub")
        yield serve


@pytest.mark.parametrize("name", MINIATURES)
def test_each_dataset_loads_from_what_its_entry_downloads(name, host, tmp_path):
    host(name, tmp_path)
    finished = skillbench("fetch", name)
    corpus = load_corpus(name, tmp_path)
    assert finished.code == 0
    assert Path(finished.out.strip()) == Path(corpus.info.location)
    assert len(corpus.units) == MINIATURES[name][1]
    assert not [unit for unit in corpus.units if isinstance(unit.content, Unusable)]
    assert corpus.info.terms in finished.err
    assert "Warning: Expected " in finished.err
    assert "Fetching" not in skillbench("fetch", name).err


def test_an_unknown_name_gets_a_suggestion():
    finished = skillbench("fetch", "malskilbench")
    assert finished.code == 4
    assert "Did you mean 'malskillbench'?" in finished.err


def test_a_local_dataset_needs_no_download():
    finished = skillbench("fetch", "demo")
    assert finished.code == 0
    assert "demo is ready, with 50 skills" in finished.err


def test_a_missing_dataset_gives_the_command_that_gets_it(host, tmp_path):
    host("malskills", tmp_path)
    finished = skillbench("audit", "malskills")
    assert finished.code == 4
    assert "Run: skillbench fetch malskills" in finished.err


@pytest.mark.slow
def test_one_pytest_command_goes_from_nothing_to_a_result(host, pytester):
    host("malskillbench", pytester.path)
    result = pytester.runpytest_subprocess(
        "--skillbench=malskillbench",
        "--skillbench-fetch",
        "--skillbench-scanner=baseline",
        "--skillbench-report=card.json",
        "-n2",
    )
    assert result.ret == 0
    assert json.loads(Path("card.json").read_text())["outcomes"]["scored"] == 12
    assert result.stderr.str().count("live malware") == 1
    result.stdout.fnmatch_lines(["*Expected 4,000 benign skills, and found 3*"])
