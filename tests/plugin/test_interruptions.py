import os
import random
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from support.cli import skillbench
from support.faults import disturb_then_finish, undisturbed
from support.projects import BENCH, finish, wait_until


@pytest.fixture
def halfway(project):
    """Starts a session, and gives it over when three scans are done and the rest are stuck."""
    project.skills({f"malicious/quick-and-large-{n}": "malicious" for n in range(3)})
    project.skills({f"benign/{n}": "wait=go benign" for n in range(8)})

    @contextmanager
    def start(workers, **options):
        with project.start(*BENCH, workers, "--junitxml=junit.xml", **options) as process:
            wait_until(lambda: len(project.scans()) >= 4 and len(scored(project)) >= 2)
            yield process

    return start


def scored(project):
    return {unit for unit, outcome in project.outcomes().items() if outcome == "scored"}


def assert_the_same_command_finishes(project, done):
    project.scanned()
    project.write("go", "")
    assert project.bench().code == 0
    assert len(project.scanned()) == 11 - len(done)
    wait_until(lambda: not project.processes())
    assert project.leftovers() == []
    assert {path.name for path in (project.path / ".skillbench").glob("*/*")} == {"lock", "whole"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workers", "send", "number"),
    [
        ("-n0", os.killpg, signal.SIGINT),
        ("-n2", os.killpg, signal.SIGINT),
        ("-n2", os.kill, signal.SIGINT),
        ("-n2", os.kill, signal.SIGTERM),
        ("-n0", os.killpg, signal.SIGHUP),
    ],
    ids=["ctrl-c", "ctrl-c with workers", "sigint to the controller", "sigterm", "sighup"],
)
def test_a_signal_ends_with_a_summary_and_the_command_that_continues(
    project, halfway, workers, send, number
):
    with halfway(workers) as process:
        send(process.pid, number)
        session = finish(process)
    assert session.code == 2, session.out
    assert "Traceback" not in session.out
    assert "KeyboardInterrupt" not in session.out
    run = project.store.find("latest")
    assert f"--skillbench-resume={run.id}" in session.out
    assert (run.status, set(project.outcomes().values())) == (
        "interrupted",
        {"scored", "not_scanned"},
    )
    assert "not_scanned in" in session.out.splitlines()[-1]
    assert project.junit()["run"]["ending"] == "failure"
    assert project.leftovers() == []
    assert_the_same_command_finishes(project, scored(project))


@pytest.mark.slow
def test_under_nohup_a_hangup_changes_nothing(project, halfway):
    with halfway("-n0", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)) as process:
        os.killpg(process.pid, signal.SIGHUP)
        project.write("go", "")
        assert finish(process).code == 0


@pytest.mark.slow
def test_sigkill_loses_nothing_and_the_next_command_cleans_up(project, halfway, workers):
    with halfway(workers) as process:
        done = scored(project)
        assert project.store.find("latest").status == "running"
        process.kill()
        wait_until(lambda: not project.processes())
    assert project.store.find("latest").status == "interrupted"
    assert scored(project) >= done
    assert_the_same_command_finishes(project, scored(project))


@pytest.mark.slow
def test_a_killed_worker_costs_one_error(project):
    project.skills({"malicious/the-stuck-one": "wait=go malicious"})
    project.skills({f"benign/{n}": "benign" for n in range(5)})
    project.write(
        "mischief.py",
        "import os\ndef pytest_runtest_call(item):\n"
        "    if 'stuck' in item.name: open('worker.pid', 'w').write(str(os.getpid()))\n",
    )
    with project.start(
        *BENCH, "-n2", "-pmischief", "--junitxml=junit.xml", "--skillbench-gate=fpr<=0"
    ) as process:
        wait_until(lambda: any(scan["name"] == "the-stuck-one" for scan in project.scans()))
        psutil.Process(int((project.path / "worker.pid").read_text())).kill()
        session = finish(process)
    assert session.code == 0, session.out
    failed = project.sql("SELECT unit_id, outcome, reason FROM evaluation WHERE cell IS NULL")
    assert failed == [("malicious/the-stuck-one", "error", "worker_lost")]
    case = project.junit()["test_scan[malicious/the-stuck-one]"]
    assert (case["ending"], case["outcome"]) == ("skipped", "error")
    assert (project.leftovers(), project.processes()) == ([], [])


def test_a_worker_that_dies_between_journal_and_report_loses_nothing(project):
    project.skills({"malicious/doomed": "malicious", "benign/b": "benign"})
    project.write(
        "mischief.py",
        "import os\ndef pytest_runtest_makereport(item, call):\n"
        "    if call.when == 'call' and 'doomed' in item.name: os._exit(1)\n",
    )
    session = project.bench("-n2", "-pmischief", "--junitxml=junit.xml")
    assert (session.code, "crashed worker" in session.out) == (0, True)
    assert set(project.outcomes().values()) == {"scored"}
    assert {case["ending"] for case in project.junit().values()} == {"passed"}


def test_when_xdist_gives_up_on_workers_the_rest_is_not_scanned(project):
    project.skills({f"malicious/{n}": "malicious" for n in range(9)})
    project.write("mischief.py", "import os\ndef pytest_runtest_call(): os._exit(1)\n")
    session = project.bench("-n1", "-pmischief", "--max-worker-restart=0")
    assert session.code == 2, session.out
    assert sorted(project.outcomes().values()) == ["error"] + ["not_scanned"] * 8


def test_a_database_that_a_shell_holds_stops_neither_reuse_nor_the_summary(project):
    project.skills({"malicious/a": "malicious"})
    project.bench()
    project.skills({"malicious/b": "malicious"})
    hold = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    command = [sys.executable, "-c", hold, project.store.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        session = project.bench()
        shell.communicate(b"\n")
    assert (session.code, project.scanned()) == (0, ["a", "b"])
    assert "scored 2 of 2" in session.text
    assert skillbench("runs", "--db", project.store.path).out.count("complete") == 2


@pytest.mark.slow
def test_two_runs_at_once_share_one_database(project):
    project.skills(
        {f"{label}/{label}{n}": "wait=go benign" for label in ("benign", "malicious") for n in "12"}
    )
    with (
        project.start(*BENCH, "-k", "benign") as one,
        project.start(*BENCH, "-k", "malicious") as two,
    ):
        wait_until(lambda: len(project.scans()) == 2)
        project.write("go", "")
        assert (finish(one).code, finish(two).code) == (0, 0)
    assert project.sql("SELECT count(cell) FROM evaluation GROUP BY run_id") == [(2,), (2,)]


@pytest.mark.slow
def test_a_full_disk_stops_the_run_and_costs_only_the_scan_in_flight(project):
    project.skills({f"malicious/{n:02}": "malicious" for n in range(30)})
    project.write("scripted.py", QUIET_AND_WORDY)

    def no_file_over_40_kb():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    session = project.bench(preexec_fn=no_file_over_40_kb)
    assert session.code == 2, session.out
    assert "Cannot write results to" in session.text
    assert "Traceback" not in session.out
    made = len((project.path / "count").read_text())
    assert made - 1 <= len(scored(project)) <= made < 30
    assert project.bench().code == 0
    assert len((project.path / "count").read_text()) <= 31


QUIET_AND_WORDY = """
def scan(path):
    open("count", "a").write(".")
    return {"verdict": "malicious", "padding": "x" * 5000}
"""


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_run_killed_at_a_random_point_ends_like_an_undisturbed_one(project, seed):
    assert disturb_then_finish(project, random.Random(seed)) == undisturbed()
