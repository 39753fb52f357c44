"""Every listing takes a run's name, its id, latest or a scorecard."""

import re
import sys

import pytest

from support.cli import skillbench
from support.projects import Project

# Each command's words, and what it needs that a scorecard lacks.
COMMANDS = {
    "trend {}": None,
    "clusters --run={}": "findings",
    "show bucket-sizes --run={}": "findings",
    "scan bucket-sizes --run={}": "files",
    "query metrics --run={}": "tables",
    "remove {}": "scans",
}


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("naming"), tmp_path_factory.mktemp("temp"))
    bench = ("--skillbench=demo", "--skillbench-scanner=baseline", "--skillbench-name=first")
    assert project.pytest(*bench, "--skillbench-report=card.json").code == 0
    return project


@pytest.mark.parametrize(("words", "lacking"), COMMANDS.items())
def test_a_command_takes_every_name_of_a_run(scanned, monkeypatch, words, lacking):
    monkeypatch.chdir(scanned.path)
    monkeypatch.setattr("click.confirm", lambda *_, **__: sys.exit(0))  # so nothing is removed
    run_id = scanned.store.find("first").id

    def output(ref):
        finished = skillbench(*words.format(ref).split())
        assert (finished.code, finished.err) == (0, "")
        return re.sub(r"(?m)^Scan .*", "", finished.out)  # how long it took

    by_name = output("first")
    assert by_name
    assert [output(ref) for ref in (run_id, run_id[:6], "latest")] == [by_name] * 3
    if lacking:
        refused = skillbench(*words.format("card.json").split())
        assert (refused.code, refused.out) == (4, "")
        assert all(it in refused.err for it in ("is a scorecard", lacking, run_id))
    else:
        assert output("card.json") == by_name
    unknown = skillbench(*words.format("frist").split())
    assert (unknown.code, "Did you mean 'first'?" in unknown.err) == (4, True)
