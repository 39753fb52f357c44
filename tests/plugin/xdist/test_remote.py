import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

# execnet's own server, on a port that the system picks and on loopback alone.
SERVER = """
import execnet
from execnet.script import socketserver
socketserver.execmodel = execnet.gateway_base.get_execmodel("thread")
listener = socketserver.bind_and_listen("127.0.0.1:0", socketserver.execmodel)
print("port", listener.getsockname()[1], flush=True)
socketserver.startserver(listener)
"""


@pytest.fixture
def machines(project):
    """Starts socket workers, each in a copy of the project, and gives their --tx options."""
    project.skills(
        {f"{label}/{label}{n}": label for label in ("malicious", "benign") for n in range(4)}
    )
    project.skills({"malicious/missed": "benign", "benign/broken": "error"})
    project.write("datasets.toml", '[datasets.corpus]\npath = "corpus"\n')
    with ExitStack() as servers:

        def start(count):
            options = ["--dist=load"]
            for number in range(count):
                copy = shutil.copytree(project.path, project.path.parent / f"machine{number}")
                server = subprocess.Popen(
                    [sys.executable, "-c", SERVER],
                    cwd=copy,
                    env=project.full_environment(),
                    stdout=subprocess.PIPE,
                    text=True,
                )
                servers.enter_context(server)
                servers.callback(server.kill)
                port = next(line for line in server.stdout if line.startswith("port")).split()[1]
                options.append(f"--tx=socket=127.0.0.1:{port}//chdir={copy}")
            return options

        yield start


@pytest.mark.slow
def test_a_remote_combination_brings_home_its_members_scans(project, machines):
    tables = (project.path / "scanners.toml").read_text()
    project.write("scanners.toml", tables + '[scanners.ours]\nany = ["scripted", "baseline"]\n')
    session = project.bench(*machines(1), "--skillbench-scanner=ours")
    assert project.outcomes()["malicious/missed"] == "scored", session.out
    project.bench()
    assert project.scanned() == ["broken"]


def test_a_run_on_two_socket_workers_equals_the_plain_run(project, machines):
    session = project.bench(*machines(2), "--skillbench-report=remote.json")
    assert session.code == 1, session.out
    assert project.scanned() == []  # the copies scanned
    assert not list(project.path.parent.glob("machine*/.skillbench"))
    project.bench("--skillbench-fresh", "--skillbench-report=plain.json")
    remote, plain = project.json("remote.json"), project.json("plain.json")
    for key in ("outcomes", "confusion", "metrics", "scans"):
        assert remote[key] == plain[key]
    findings = """SELECT list(unit_id ORDER BY unit_id)
        FROM evaluation JOIN findings USING (scan_id) GROUP BY run_id"""
    assert project.sql(findings) == [([f"malicious/malicious{n}" for n in range(4)],)] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changed", "phrase"),
    [
        ("corpus/benign/benign2/SKILL.md", "in 1 unit, such as benign/benign2"),
        ("scripted.py", "scanner scripted differs"),
    ],
)
def test_a_worker_with_another_corpus_or_scanner_is_refused(project, machines, changed, phrase):
    options = machines(1)
    with (project.path.parent / "machine0" / changed).open("a") as file:
        file.write("# edited\n")
    project.bench(*options).assert_refused("is refused", phrase)
    assert project.store.runs() == []
