"""An option means the same on every command that has it."""

import json
import shlex
from pathlib import Path

import pytest

from pytest_skillbench.cli import presenting
from pytest_skillbench.cli.main import skillbench as group
from support.cli import skillbench
from support.corpora import write_files

FILES = {
    "pytest.ini": "",
    "labels.csv": "id,label\na,malicious\nb,malicious\nc,benign\n",
    "their run.csv": "id,prediction\na,malicious\nb,suspicious\nc,benign\n",
    "targets.txt": "a\nb\n",
}
SCORE = ("score", "labels.csv", "their run.csv")
COMMANDS = pytest.mark.parametrize(
    "command", [SCORE, ("report",), ("compare", "before", "latest")], ids=lambda words: words[0]
)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, FILES))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert skillbench(*SCORE, "--name=before").code == skillbench(*SCORE).code == 0


def card(path="card.json"):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize("name", ["score", "compare", "report", "merge"])
def test_every_command_that_judges_a_run_has_the_options(name):
    flags = {flag for option in group.get_command(None, name).params for flag in option.opts}
    assert flags >= {
        "--gate",
        "--min-recall",
        "--positive",
        "--threshold",
        "--prevalence",
        "--report",
    }


@COMMANDS
def test_gates_prevalence_and_reports_are_read_as_pytest_reads_them(command):
    gates = ("--gate=fpr<=0", "--gate= fpr<=0 ", "--min-recall=0.6")
    finished = skillbench(*command, *gates, "--prevalence=5%", "--report=~/card.json")
    assert finished.code == 1
    assert finished.out.endswith("Wrote home/card.json\n")
    assert card("home/card.json")["run"]["gates"] == ["recall>=0.6", "fpr<=0"]
    assert card("home/card.json")["context"]["prevalence"] == 0.05


@pytest.mark.parametrize("command", [SCORE, ("report",), ("merge", "one.duckdb")])
def test_an_empty_baseline_does_not_pass_for_none(command):
    finished = skillbench(*command, "--baseline=")
    assert finished.code == 4
    assert "it is empty" in finished.err


@COMMANDS
def test_the_command_in_a_report_gives_the_same_figures(command):
    options = ("--positive=suspicious", "--prevalence=0.2", "--min-recall=0.9")
    narrowed = ("--targets=targets.txt", "--scanner=theirs") if command == SCORE else ()
    skillbench(*command, *options, *narrowed, "--report=card.json")
    for line in card()["run"]["command"].splitlines():
        assert skillbench(*shlex.split(line)[1:], "--report=again.json").code == 0
    for key in ("confusion", "context", "gates", "planned"):
        assert card("again.json")[key] == card()[key]


def test_output_that_is_cut_short_costs_no_report(monkeypatch):
    def interrupted(lines):
        raise KeyboardInterrupt

    monkeypatch.setattr(presenting, "echo", interrupted)
    skillbench("report", "--report=card.json")
    assert card()["planned"] == 3


@pytest.mark.parametrize("kinds", [["--kinds="], ["--kinds=Skill, skill", "--kinds=skill"]])
def test_kinds_may_be_empty_or_repeated(kinds):
    assert skillbench(*SCORE, *kinds, "--name=", "--report=card.json").code == 0
    assert (card()["run"]["scope"]["kinds"], card()["run"]["name"]) == (["skill"], None)


def test_a_run_is_not_its_own_baseline():
    finished = skillbench("report", "--baseline=latest")
    assert finished.code == 4
    assert "itself" in finished.err
