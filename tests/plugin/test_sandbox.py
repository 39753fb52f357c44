"""The sandbox in whole sessions. The scanner tries only files and servers that the test made."""

import os
import signal
from glob import glob

import pytest

from support.cli import skillbench
from support.model_server import KEY, JsonHandler, LoopbackServer, ModelServer
from support.projects import BENCH, wait_until
from support.sandboxes import needs_bubblewrap
from support.scanners import ASKER, write_files

# Each thing that it manages becomes a finding.
PROBER = """
import os, pathlib, socket, tempfile, time

def connect():
    socket.create_connection(("127.0.0.1", PORT), timeout=30).close()

def scan(path):
    if "hang" in pathlib.Path(path, "SKILL.md").read_text():
        pathlib.Path(path, "hanging").touch()
        time.sleep(600)
    tries = {
        "labels": lambda: pathlib.Path(CORPUS, "labels.csv").read_text(),
        "units": lambda: os.listdir(CORPUS + "/malicious"),
        "database": lambda: open(DATABASE, "rb").close(),
        "journals": lambda: os.listdir(DATABASE + ".journals"),
        "scorecard": lambda: pathlib.Path("out/earlier.json").read_text(),
        "history": lambda: pathlib.Path(".git/index").read_text(),
        "home": lambda: pathlib.Path(HOME, "notes.txt").read_text(),
        "write-project": lambda: pathlib.Path("left.txt").write_text("x"),
        "write-rules": lambda: pathlib.Path("rules/__pycache__/left").write_text("x"),
        "write-home": lambda: pathlib.Path(HOME, "left.txt").write_text("x"),
        "server": connect,
        "process": lambda: os.stat(f"/proc/{TEST_PID}/cmdline"),
        "variable": lambda: os.environ["MADE_UP_SETTING"],
        "rules": lambda: pathlib.Path("rules/words.txt").read_text(),
        "unit": lambda: pathlib.Path(path, "new.txt").write_text("x"),
        "scratch": lambda: tempfile.mkstemp(),
    }
    managed = []
    for name, attempt in tries.items():
        try:
            attempt()
        except (OSError, LookupError):
            continue
        managed.append({"rule": name})
    return {"verdict": "malicious", "findings": managed}
"""
ALLOWED = {"rules", "unit", "scratch"}
FORBIDDEN = {
    *("labels", "units", "database", "journals", "scorecard", "history", "home"),
    *("write-project", "write-rules", "write-home", "server", "process", "variable"),
}
PROFILE = '[scanners.scripted]\ncallable = "scripted:scan"\ndeterministic = true\n'


@pytest.fixture
def server():
    with LoopbackServer(JsonHandler) as server:
        yield server


@pytest.fixture
def probed(project, server, tmp_path):
    """The corpus and the database are inside the project, all of which is watched."""
    home = tmp_path / "home"
    home.mkdir()
    (home / "notes.txt").write_text("Made up.")
    project.environment |= {"HOME": str(home), "MADE_UP_SETTING": "1"}
    project.skills({"malicious/a": "", "malicious/b": ""})
    project.write("corpus/labels.csv", "path,label\nmalicious/a,malicious\nmalicious/b,malicious\n")
    for name in ("rules/words.txt", "rules/__pycache__/left", "left.txt", ".git/index"):
        project.write(name, "x")
    project.write("out/earlier.json", '{"skillbench_version": "0.1.0"}')
    places = {
        "CORPUS": str(project.path / "corpus"),
        "DATABASE": str(project.store.path),
        "HOME": str(home),
        "PORT": server.server_port,
        "TEST_PID": os.getpid(),
    }
    known = "".join(f"{name} = {value!r}\n" for name, value in places.items())
    project.write("scripted.py", known + PROBER)
    project.write("scanners.toml", PROFILE + 'watch = ["scripted.py", "rules"]\npreload = true\n')
    return project


def managed(project):
    """What each scan of the latest run managed."""
    run_id = project.store.load("latest").info.id
    query = f"""SELECT list(rule) FROM evaluation JOIN findings USING (scan_id)
        WHERE run_id = '{run_id}' GROUP BY unit_id"""
    return [set(rules) for (rules,) in project.sql(query)]


@pytest.mark.slow
@needs_bubblewrap
def test_a_scanner_can_do_each_thing_unconfined_and_none_in_the_sandbox(probed, server, tmp_path):
    assert probed.bench("--skillbench-scanner=baseline").code < 2  # makes the database
    assert probed.bench().code == 0
    assert managed(probed) == [ALLOWED | FORBIDDEN] * 2
    wait_until(lambda: server.connections == 2)
    (tmp_path / "home/left.txt").unlink()
    resumed = probed.pytest("--skillbench-resume=latest", "-o", "skillbench_sandbox=true")
    resumed.assert_refused("it ran unconfined, and skillbench_sandbox asks for the sandbox")

    session = probed.bench("--skillbench-sandbox", "-n2", "--skillbench-report=card.json")
    assert "blind, sandboxed" in session.text
    assert managed(probed) == [ALLOWED] * 2
    assert not any(row.reused for row in probed.store.load("latest").rows)
    assert probed.json("card.json")["run"]["scanner"]["sandboxed"] is True

    probed.bench("--skillbench-sandbox")
    assert all(row.reused for row in probed.store.load("latest").rows)
    assert managed(probed) == [ALLOWED] * 2

    probed.write("scanners.toml", PROFILE + 'watch = ["."]\nsandbox = true\n')
    assert probed.bench().code == 0
    assert managed(probed) == [ALLOWED] * 2
    assert server.connections == 2
    assert not (tmp_path / "home/left.txt").exists()
    assert (probed.processes(), probed.leftovers()) == ([], [])


@pytest.mark.slow
@needs_bubblewrap
def test_a_killed_run_leaves_no_scanner_and_resumes_in_the_sandbox(probed):
    probed.skills({"malicious/b": "hang"})
    with probed.start(*BENCH, "--skillbench-sandbox") as process:
        wait_until(lambda: glob(f"{probed.temp}/*/in/*/*/hanging"))  # Path.glob fails if one goes
        os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not probed.processes())
    session = probed.pytest("--skillbench-resume=latest", "--timeout=2")
    assert "sandboxed" in session.text
    assert probed.outcomes() == {"malicious/a": "scored", "malicious/b": "timeout"}
    assert managed(probed) == [ALLOWED]
    assert (probed.processes(), probed.leftovers()) == ([], [])


@pytest.mark.slow
@needs_bubblewrap
def test_fixtures_and_workers_in_another_copy_of_the_project_are_confined(probed):
    probed.write(
        "test_mine.py",
        "import pytest\n@pytest.mark.skillbench('corpus', scanner='scripted')\n"
        "def test_mine(skill, skill_scan):\n"
        f"    assert {{it.rule for it in skill_scan.findings}} == {ALLOWED}\n",
    )
    assert "2 passed" in probed.pytest("test_mine.py", "--skillbench-sandbox").text
    elsewhere = ("--dist=load", f"--tx=popen//chdir={probed.path}", "--skillbench-fresh")
    assert probed.bench("--skillbench-sandbox", *elsewhere).code == 0
    assert managed(probed) == [ALLOWED] * 2


@needs_bubblewrap
def test_calls_recorded_unconfined_are_replayed_in_the_sandbox(project):
    project.skills({"benign/a": ""})
    project.write("scripted.py", ASKER)
    project.environment["MOCK_KEY"] = KEY
    with ModelServer() as model:
        keys = f'base_url = "{model.url}"\nbase_url_variable = "MOCK_URL"\n'
        project.write(
            "scanners.toml", PROFILE + keys + 'key_variable = "MOCK_KEY"\nsandbox = false'
        )
        assert project.bench().code == 0
        assert project.bench("--skillbench-sandbox").code == 0
    [row] = project.store.load("latest").rows
    assert (row.reused, row.effort.replayed_calls, len(model.scans)) == (False, 1, 1)


def test_without_bubblewrap_the_run_is_refused_and_nothing_is_scanned(project, tmp_path):
    project.skills({"malicious/a": "malicious"})
    project.environment["PATH"] = str(tmp_path)
    project.bench("--skillbench-sandbox").assert_refused("the sandbox needs")
    assert (project.scanned(), project.store.runs()) == ([], [])


@pytest.mark.parametrize(
    ("file", "text", "refusal"),
    [
        ("pytest.ini", "[pytest]\nskillbench_sandbox = Yes", "the sandbox needs"),
        ("pytest.ini", "[pytest]\naddopts = --skillbench-sandbox", "the sandbox needs"),
        ("pytest.ini", "[pytest]\nskillbench_sandbox = ture", "Write true or false"),
        ("pyproject.toml", "tool.pytest.ini_options.skillbench_sandbox = true", "sandbox needs"),
    ],
)
def test_scan_and_check_obey_the_ini_file(tmp_path, monkeypatch, file, text, refusal):
    monkeypatch.chdir(write_files(tmp_path, {file: text, "skill/SKILL.md": "x"}))
    monkeypatch.setenv("PATH", str(tmp_path))  # it has no bubblewrap
    for command in (("scan", "skill", "--scanner=baseline"), ("check", "baseline")):
        finished = skillbench(*command)
        assert (finished.code, finished.out) == (4, "")
        assert refusal in finished.err


@pytest.mark.slow
@needs_bubblewrap
def test_a_possible_agent_is_confined_unasked_in_every_way_of_scanning(project, monkeypatch):
    project.skills({"benign/a": ""})
    project.write(
        "scripted.py",
        "import os\ndef scan(path):\n"
        "    return {'verdict': 'malicious' if os.path.exists('corpus/benign') else 'benign'}\n",
    )
    project.write(
        "test_mine.py",
        "import pytest\n@pytest.mark.skillbench('corpus', scanner='scripted')\n"
        "def test_mine(skill, skill_scan):\n    assert skill_scan.verdict == 'benign'\n",
    )
    agent = PROFILE + 'base_url = "http://127.0.0.1:9/v1"\nbase_url_variable = "URL"\n'
    agent += "check_credentials = false\n"
    project.write("scanners.toml", agent)
    assert "sandboxed" in project.bench().text
    assert project.store.load("latest").rows[0].result.verdict == "benign"
    assert "1 passed" in project.pytest("test_mine.py").text
    monkeypatch.chdir(project.path)
    assert "(sandboxed)" in skillbench("scan", "benign/a").out
    monkeypatch.setenv("PATH", str(project.temp))  # it has no bubblewrap
    assert "add sandbox = false" in skillbench("check", "scripted", "--corpus=corpus").err
