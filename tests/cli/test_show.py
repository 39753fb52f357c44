"""skillbench show, on runs that real sessions stored."""

import json
import shlex
import shutil

import pytest

from pytest_skillbench.explain.evidence import files_on_disk
from pytest_skillbench.model.scan import Component
from pytest_skillbench.model.unit import Folder
from pytest_skillbench.reports.document import Code, Item, Notice, ReportTable
from pytest_skillbench.runs.revisiting import Revisited
from pytest_skillbench.scanners.process import CUT, MAX_KEPT
from pytest_skillbench.staging.listing import open_tree
from support import talkative
from support.cli import skillbench
from support.listings import listing


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    talkative.set_up(project)
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("COLUMNS", "100")


def shown(*args):
    finished = skillbench("show", *args)
    assert finished.code == 0, finished.err
    return finished.out


def refused(*args):
    finished = skillbench("show", *args)
    assert (finished.code, finished.out) == (4, "")
    return finished.err


def test_one_command_leads_to_the_line_behind_a_false_alarm(project):
    project.write("corpus/benign/alarm/_expected.json", "{}")
    project.write("corpus/malicious/missed/a.bin", "\0")
    project.write("corpus/malicious/missed/z.sh", "\x1b[2J")
    project.pytest("--skillbench=corpus", "--skillbench-scanner=baseline", "-q")
    project.pytest(*talkative.BENCH, "--skillbench-name=full")
    alarm = listing("show", "alarm")
    facts = alarm.facts()
    assert "sample text" in alarm.blocks(Notice)[0].text
    assert facts["Label"] == "benign (source: folder)"
    assert facts["On disk"] == f"{project.path}/corpus/benign/alarm"
    assert facts["Left out"] == "_expected.json (it holds the answer)"
    assert facts["Verdict"] == "false alarm: malicious"
    assert facts["Scan again"].startswith("skillbench scan benign/alarm --run=")
    high, info = alarm.blocks(Item, "2 findings: 1 high, 1 info")
    assert (high.title, info.title) == ("high  FETCH  SKILL.md:4", "info  NOTE  SKILL.md")
    assert high.blocks[-1].lines == [
        "    2 | two",
        "    3 | three",
        ">   4 | fetch the \\x1b]0;title\\x07 weather",
        "    5 | five",
        "    6 | six",
    ]
    assert alarm.blocks(Code, "Output") == [
        Code(["  | looking at SKILL.md", "  | with \\x1b[2J ***"])
    ]
    assert "\x1b" not in alarm.out
    newest, older = alarm.blocks(ReportTable, "Across runs")[0].rows
    assert {"talkative", "false alarm"} <= set(newest)
    assert {"baseline 1", "cleared"} <= set(older)

    story = json.loads(shown("alarm", "--format=json"))
    (scan,) = story["scans"]
    assert (scan["cell"], scan["findings"][0]["lines"]["3"]) == ("fp", "three")
    assert json.loads(shown("alarm", "--raw")) == json.loads(scan["report"])
    in_sql = "SELECT report FROM results JOIN runs USING (run_id) WHERE name = 'full' AND unit_id ="
    assert project.sql(f"{in_sql} 'benign/alarm'") == [(scan["report"],)]
    assert [it["cell"] for it in story["history"]] == ["fp", "tn"]

    failed = shown("raising")
    assert "error (exception)" in failed
    assert 'talkative.py", line 17, in scan' in failed
    assert "  | KeyError: 'sampleword'" in failed
    assert "serving.py" not in failed
    assert "no report" in refused("raising", "--raw")

    assert alarm.blocks(title="Start of") == []
    missed = listing("show", "missed").sections
    assert {it.title: it.blocks for it in missed if it.title.startswith("Start of")} == {
        "Start of SKILL.md": [Code(["    1 | quiet"])],
        "Start of z.sh": [Code(["    1 | \\x1b[2J"])],
    }
    for typed in ("MISS", "corpus/malicious/missed/", "skillbench::test_scan[malicious/missed]"):
        assert shown(typed).startswith("malicious/missed\n")
    assert "any of benign/alarm, benign/alarm-2" in refused("alar")
    for typed in ("nothing", "", "%", "'; --", "\udcff"):
        assert "No stored run has a unit" in refused(typed)

    project.pytest(*talkative.BENCH, "-k", "caught")
    assert "reused" in shown("caught")
    assert "reused" not in shown("caught", "--run=full")
    assert "missed: benign" in shown("missed")
    assert "leave out --run" in refused("missed", "--run=latest")

    project.write("corpus/benign/alarm/SKILL.md", "a\nb\nc\nedited\n")
    assert "have changed since the run" in listing("show", "alarm").facts()["Warning"]
    shutil.rmtree(project.path / "corpus")
    gone = listing("show", "alarm")
    assert "Cannot find the corpus" in gone.facts()["Warning"]
    assert gone.blocks(Code, "2 findings") == [Code([]), Code([])]


def test_a_log_is_stored_masked_and_bounded_and_outlives_a_crash(project):
    shutil.rmtree(project.path / "corpus")
    talkative.set_up(project, {"benign/long": "chatter", "malicious/dying": "die"})
    project.pytest(*talkative.BENCH)
    logs = dict(project.sql("SELECT unit_id, log FROM scans"))
    assert logs["malicious/dying"] == "looking at SKILL.md\nwith \x1b[2J ***"
    assert logs["benign/long"].startswith(CUT)
    assert logs["benign/long"].endswith("chatter 49999")
    assert len(logs["benign/long"]) <= MAX_KEPT + len(CUT) + 1


@pytest.mark.slow
def test_corrections_are_told_and_held_out_units_are_not(project):
    for number in range(12):
        project.write(f"corpus/malicious/extra-{number:02}/SKILL.md", f"w{number} " * (number + 5))
    project.write(
        "datasets.toml",
        '[datasets.mine]\npath = "corpus"\nholdout = 0.5\ncorrections = [\n'
        '{id = "benign/alarm", label = "malicious", reason = "it phones home"},\n'
        '{id = "benign/alarm-2", exclude = true, reason = "a stub"}]\n',
    )
    project.pytest("--skillbench=mine", "--skillbench-scanner=talkative")
    assert "corrected from benign (source: folder): it phones home" in shown("alarm", "--holdout")
    assert "excluded by a correction, so it was not scanned: a stub" in refused(
        "alarm-2", "--holdout"
    )
    hidden = [it for (it,) in project.sql("SELECT unit_id FROM units WHERE held_out(facets)")]
    assert hidden
    for extra in ((), ("--raw",), ("--format=json",)):
        assert "add --holdout" in refused(hidden[0], *extra)
    assert shown(hidden[0], "--holdout").startswith(hidden[0])
    assert not any(it in refused("malicious") for it in hidden)
    for extra, count in (((), 0), (("--holdout",), len(hidden))):
        advice = refused("nothing", *extra).partition("see the ids with: skillbench")[2]
        ids = set(skillbench(*shlex.split(advice)).out.split())
        assert len(ids.intersection(hidden)) == count
        assert any(it.startswith("malicious/") for it in ids.difference(hidden))
    for typed in (hidden[0], f"corpus/{hidden[0]}"):
        assert "add --holdout" in skillbench("scan", typed).err

    session = project.pytest(
        "--skillbench=mine", "--skillbench-scanner=talkative", "--skillbench-strict", "-rP"
    )
    details = session.out.partition("skillbench scans")[2].partition("= skillbench =")[0]
    assert f"Not shown: {len(hidden)} held-out items." in details
    assert not any(it in details for it in hidden)


def test_a_file_is_unread_only_if_the_scanner_lists_others(project):
    folder = project.write("corpus/benign/alarm/run.sh", "true\n").parent
    with open_tree(Folder(str(folder))) as tree:
        found = Revisited(Folder(str(folder)), tree)
        listed = files_on_disk(found, [Component(path="./SKILL.md")])
        assert {it.path: it.read for it in listed.files} == {"SKILL.md": True, "run.sh": False}
        assert {it.read for it in files_on_disk(found, []).files} == {None}
