"""skillbench scan: real scanner processes, and a real terminal for the debugger."""

import json
import os
import pty
import select
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from pytest_skillbench.reports.document import ReportTable
from support import talkative
from support.cli import skillbench
from support.listings import listing
from support.model_server import KEY, ModelServer
from support.projects import PATIENCE, wait_until

ASKING = """\
import json, os, urllib.request

def scan(path):
    text = open(f"{path}/SKILL.md").read()
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    headers = {"Authorization": "Bearer none", "Content-Type": "application/json"}
    url = os.environ["MY_URL"] + "/chat/completions"
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
    return {"verdict": "benign"}
"""


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    talkative.set_up(project)
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("MY_TOKEN", talkative.TOKEN)
    monkeypatch.setenv("COLUMNS", "100")


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self._descriptor = process, descriptor

    def read_until(self, wanted):
        seen = b""
        while wanted.encode() not in seen:
            assert select.select([self._descriptor], [], [], PATIENCE)[0], seen.decode()
            try:
                seen += os.read(self._descriptor, 1 << 16)
            except OSError:
                pytest.fail(f"It ended before {wanted!r}:\n{seen.decode()}")
        return seen.decode()

    def type(self, line, then="(Pdb) "):
        os.write(self._descriptor, f"{line}\n".encode())
        return self.read_until(then)


@contextmanager
def in_terminal(project, *args):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "pytest_skillbench", "scan", *args]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, env=project.full_environment(), **streams) as process:
        os.close(theirs)
        try:
            yield Terminal(process, ours)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            os.close(ours)


def test_a_unit_is_scanned_again_in_view_and_nothing_is_stored(project):
    project.pytest(*talkative.BENCH)
    stored = project.sql("SELECT (SELECT count(*) FROM runs), count(*) FROM scans")
    done = skillbench("scan", "alarm", "--keep=kept")
    assert done.code == 0
    places = [
        done.out.index(phrase)
        for phrase in (
            "scans benign/alarm, labelled benign",
            "sample text",
            "  | looking at SKILL.md\n  | with \\x1b[2J ***\n",
            ">   4 | fetch the \\x1b]0;title\\x07 weather",
            "false alarm: malicious",
        )
    ]
    assert places == sorted(places)
    assert "\x1b" not in done.out
    by_hand = subprocess.run(done.out.splitlines()[-1], shell=True, capture_output=True, check=True)
    assert b"'verdict': 'malicious'" in by_hand.stdout
    assert "exists already" in skillbench("scan", "alarm", "--keep=kept").err

    failed = skillbench("scan", "raising")
    assert failed.code == 1
    assert "in scan\n" in failed.out
    assert "  | KeyError: 'sampleword'" in failed.out

    other = skillbench("scan", "missed", "--scanner=keyless", "--keep=other")
    assert (other.code, "  | Error: no key" in other.out) == (1, True)
    by_hand = subprocess.run(
        other.out.splitlines()[-1], shell=True, capture_output=True, check=True
    )
    assert by_hand.stdout == b"Error: no key\n"
    assert "--pdb needs" in skillbench("scan", "missed", "--scanner=keyless", "--pdb").err
    assert project.sql("SELECT (SELECT count(*) FROM runs), count(*) FROM scans") == stored


def test_it_ends_with_the_findings_and_the_verdict_and_gives_the_report_on_request():
    args = ("scan", "corpus/malicious/caught", "--scanner=talkative")
    shown = listing(*args)
    findings, ending = shown.sections[-2:]
    assert [it.title for it in findings.blocks] == [
        "high  FETCH  SKILL.md:1",
        "info  NOTE  SKILL.md",
    ]
    assert [it.name for it in ending.blocks[0].facts] == ["Verdict", "Scan"]
    assert '"verdict"' not in shown.out
    raw = skillbench(*args, "--raw")
    assert json.loads(raw.out)["verdict"] == "malicious"
    assert "looking at SKILL.md" in raw.err


def test_a_path_needs_no_run_and_bad_input_is_explained(project):
    zipped = shutil.make_archive("skill", "zip", "corpus/malicious/caught")
    for path in ("corpus/malicious/caught/", "corpus/malicious/caught/SKILL.md", zipped):
        assert listing("scan", path, "--scanner=talkative").facts()["Verdict"] == "malicious"
    assert not (project.path / ".skillbench").exists()
    assert "no existing path" in skillbench("scan", "caught").err
    (project.path / "empty").mkdir()
    assert "cannot be scanned" in skillbench("scan", "empty", "--scanner=talkative").err
    project.write("talkative.py", "import no_such_module\n")
    broken = skillbench("scan", zipped, "--scanner=talkative")
    assert (broken.code, 'talkative.py", line 1' in broken.out) == (4, True)


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", [False, True], ids=["plain", "sandboxed"])
def test_breakpoint_and_pdb_work_in_a_terminal(project, sandbox):
    if sandbox:
        if not shutil.which("bwrap"):
            pytest.skip("bubblewrap is not installed")
        table = (project.path / "scanners.toml").read_text()
        project.write("scanners.toml", table.replace("watch =", "sandbox = true\nwatch ="))
    project.write("skill/SKILL.md", "pause and raise sampleword\n")
    with in_terminal(project, "skill", "--scanner=talkative", "--pdb") as terminal:
        assert ("(sandboxed)" in terminal.read_until("(Pdb) ")) == sandbox
        assert "['SKILL.md']" in terminal.type("p files")
        assert "'***'" in terminal.type(f"p {talkative.TOKEN[:5]!r} + {talkative.TOKEN[5:]!r}")
        if sys.version_info >= (3, 13):  # it stops on the breakpoint's own line, not the next one
            terminal.type("next")
        assert 'if "die" in text' in terminal.type("next")
        assert "KeyError: 'sampleword'" in terminal.type("continue")
        assert "{'known': 1}" in terminal.type("p rules")
        terminal.type("quit", then="error (exception)")
        assert terminal.process.wait(PATIENCE) == 1
    assert project.leftovers() == []


@pytest.mark.slow
def test_ctrl_c_in_the_debugger_leaves_nothing_behind(project):
    project.write("skill/SKILL.md", "pause\n")
    project.write("talkative.py", f"{talkative.SCANNER}breakpoint()  # while loading\n")
    with in_terminal(project, "skill", "--scanner=talkative") as terminal:
        terminal.read_until("(Pdb) ")
        # Python's input() misses a signal that comes between its prompt and its wait for a key.
        wait_until(lambda: psutil.Process(terminal.process.pid).status() == psutil.STATUS_SLEEPING)
        terminal.process.send_signal(signal.SIGINT)
        terminal.read_until("Stopped.")
        assert terminal.process.wait(PATIENCE) == 2
    wait_until(lambda: not project.processes())
    assert project.leftovers() == []


def served(shown):
    return [row[2] for row in shown.blocks(ReportTable, "1 model call")[0].rows]


@pytest.mark.slow
def test_a_model_is_reached_through_the_gateway_and_a_datasets_rules_hold(project, monkeypatch):
    project.write("asking.py", ASKING)
    project.write("corpus/malicious/missed/answer.txt", "malicious\n")
    dataset = '[datasets.mine]\npath = "corpus"\nhide = ["answer.txt"]\n'
    project.write("datasets.toml", dataset)
    monkeypatch.setenv("MY_KEY", KEY)
    project.environment["MY_KEY"] = KEY
    with ModelServer() as model, (project.path / "scanners.toml").open("a", buffering=1) as file:
        file.write(
            f'[scanners.asking]\ncallable = "asking:scan"\nbase_url = "{model.url}"\n'
            'model = "m"\nbase_url_variable = "MY_URL"\nkey_variable = "MY_KEY"\nsandbox = false\n'
        )
        first = listing("scan", "corpus/malicious/missed", "--scanner=asking")
        assert served(first) == ["live"], first.out + first.err
        project.pytest("--skillbench=mine", "--skillbench-scanner=asking", "-k", "missed")
        assert served(listing("show", "missed")) == ["replayed"]
        assert served(listing("scan", "missed")) == ["replayed"]
        assert len(model.scans) == 1

        project.write("datasets.toml", f"{dataset}allow_upload = false\n")
        os.symlink("corpus/malicious/caught", "link")
        asked = len(model.requests)
        for typed in ("missed", "corpus/benign/alarm/SKILL.md", "link"):
            assert "mine forbids upload" in skillbench("scan", typed, "--scanner=asking").err
        for typed in ("corpus", "."):
            refused = skillbench("scan", typed, "--scanner=asking")
            assert refused.code == 4
            assert "holds 5 skills" in refused.err
            assert "pytest --skillbench=NAME" in refused.err
        assert len(model.requests) == asked

        project.write("labels.csv", "path,label\ncorpus/benign/alarm,benign\n")
        table = '[datasets.table]\npath = "labels.csv"\nallow_upload = false\n'
        project.write("datasets.toml", dataset + table)
        assert "table forbids" in skillbench("scan", "corpus/benign/alarm", "--scanner=asking").err
        assert skillbench("scan", "missed").code == 0
    for typed in ("missed", "corpus/malicious/missed"):
        out = skillbench("scan", typed, "--scanner=talkative").out
        assert "  | looking at SKILL.md\n" in out
        assert "answer.txt (it holds the answer)" in out
