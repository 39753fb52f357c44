"""Whatever a scanner's process does, it costs one scan and leaves nothing behind."""

import ast
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.scanners.process import BOOT
from support.scanners import ACTOR, cancel, ended, eventually, is_running

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's subreaper and fork")
either_way = pytest.mark.parametrize("preload", [False, True], ids=["spawned", "forked"])

PID = "answer['score'] = os.getpid()"
# One child stays in the group. The other leaves the session, and its parent ends.
LEAVE_CHILDREN = """
script = 'sleep 600 & echo $!; setsid sleep 600 & echo $!'
with open(path + '/partial', 'w') as pids:
    print(os.getpid(), file=pids, flush=True)
    subprocess.run(['sh', '-c', script], stdout=pids)
os.rename(path + '/partial', path + '/pids')
tempfile.mkstemp()
"""
SPIN_IN_C = """
for number in (signal.SIGTERM, signal.SIGINT, signal.SIGALRM):
    signal.signal(number, signal.SIG_IGN)
__import__('re').match('(a+)+$', 'a' * 99 + 'b')
"""


def pids_of(unit):
    eventually((unit / "pids").exists)
    return [int(pid) for pid in (unit / "pids").read_text().split()]


def test_the_scanner_stays_warm_between_scans(rig):
    with rig.session(rig.function()) as session:
        pids = {session.scan(rig.act(PID), 60).result.score for _ in range(3)}
    assert len(pids) == 1
    assert not is_running(int(pids.pop()))


@pytest.mark.slow
@either_way
@pytest.mark.parametrize(
    ("act", "expected", "message"),
    [
        (SPIN_IN_C, "timeout:deadline", "within 0.25 s"),
        ("while True: print('x' * 9999)", "timeout:deadline", "within"),
        ("os.close(1); os.close(2); time.sleep(600)", "timeout:deadline", "within"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", "timeout:deadline", "within"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "error:crashed", "killed by SIGSEGV"),
        ("os.killpg(0, signal.SIGKILL)", "error:crashed", "killed by SIGKILL"),
        ("print('last words', flush=True); os._exit(7)", "error:crashed", "code 7. last words"),
        ("sys.exit(3)", "error:exception", "SystemExit: 3"),
        ("raise ValueError('odd \\ud800 \\0')", "error:exception", "odd \\ud800 \\x00"),
        ("answer = None", "error:unknown_shape", "verdict"),
        ("answer = 'x' * (33 << 20)", "error:output_too_large", "32 MB"),
    ],
    ids=lambda value: value[:24],
)
def test_a_misbehaving_scanner_costs_one_scan(rig, preload, act, expected, message):
    with rig.session(rig.function(preload=preload)) as session:
        scan = session.scan(rig.act(act), 0.25 if "timeout" in expected else 60)
        after = session.scan(rig.act(), 60)
    assert (ended(scan), ended(after)) == (expected, "benign")
    assert message in scan.result.message
    assert scan.effort.seconds >= (0.25 if "timeout" in expected else 1e-6)


def test_a_child_that_returns_from_the_scanner_does_not_answer_twice(rig):
    with rig.session(rig.function()) as session:
        session.scan(rig.act("if os.fork(): os.wait()"), 60)
        assert ended(session.scan(rig.act("answer = {'verdict': 'malicious'}"), 60)) == "malicious"


@linux_only
@either_way
@pytest.mark.parametrize("end", ["time.sleep(600)", "os._exit(1)"], ids=["timeout", "crash"])
def test_no_descendant_survives_a_failed_scan(rig, preload, end):
    unit = rig.act(LEAVE_CHILDREN + end)
    with rig.session(rig.function(preload=preload)) as session:
        for deadline in (0.5, 5, 30):  # longer only if the machine was too busy to get there
            assert session.scan(unit, deadline).result.outcome != "scored"
            if (unit / "pids").exists():
                break
        assert [is_running(pid) for pid in pids_of(unit)] == [False] * 3


OWNER = """
import pathlib, sys
from pytest_skillbench.scanners.client import ScannerClient, SharedSockets, preloaded_parent
from pytest_skillbench.scanners.registry import load_scanner
from pytest_skillbench.scanners.stopping import Stop
root, unit, ours, mine = map(pathlib.Path, sys.argv[1:])
scanner = load_scanner("mine", root)
with preloaded_parent(scanner, ours) as parent:
    shared = SharedSockets(parent, None)
    ScannerClient(scanner, mine, shared, stop=Stop(), notify=print).scan(unit, None)
"""


@linux_only
@either_way
def test_no_descendant_survives_the_owners_sigkill(rig, preload):
    rig.function(preload=preload)
    unit, folder = rig.act(LEAVE_CHILDREN + SPIN_IN_C), rig.folder()
    arguments = [rig.root, unit, rig.folder(), folder]
    with subprocess.Popen([sys.executable, "-c", OWNER, *arguments], process_group=0) as owner:
        try:
            pids = pids_of(unit)
            pids += [each.pid for each in psutil.Process(owner.pid).children(recursive=True)]
        finally:
            os.killpg(owner.pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_running, pids)))
    assert list(folder.iterdir()) == []


@either_way
@pytest.mark.parametrize("victim", ["os.getpid()", "os.getppid()"], ids=["server", "guard"])
def test_a_process_killed_while_idle_costs_no_scan(rig, preload, victim):
    with rig.session(rig.function(preload=preload)) as session:
        server = int(session.scan(rig.act(PID), 60).result.score)
        pid = int(session.scan(rig.act(f"answer['score'] = {victim}"), 60).result.score)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: sys.platform != "linux" or not is_running(server))
        assert ended(session.scan(rig.act(), 60)) == "benign"


@pytest.mark.parametrize("end", ["", "raise OSError", "os._exit(1)", "time.sleep(600)"])
def test_temporary_files_are_removed_however_the_scan_ends(rig, end):
    unit = rig.act(
        "folder = tempfile.mkdtemp()\n"
        "open(folder + '/file', 'w').close(); os.chmod(folder, 0)\n"
        "os.symlink(path, tempfile.gettempdir() + '/link')\n"
        f"open(path + '/made', 'w').write(folder)\n{end}"
    )
    with rig.session(rig.function()) as session:
        session.scan(unit, 2 if "sleep" in end else 60)
        made = Path((unit / "made").read_text())
        assert rig.root in made.parents
        assert list(made.parent.glob("*")) == []
    assert (unit / "act.py").exists()


def test_temporary_files_from_start_up_last_as_long_as_the_process(rig):
    scanner = rig.function(ACTOR + "kept = tempfile.mkstemp()[1]")
    with rig.session(scanner) as session:
        scans = [session.scan(rig.act("os.stat(kept)"), 60) for _ in range(2)]
    assert list(map(ended, scans)) == ["benign", "benign"]


def test_the_scanner_cannot_read_the_tests_name(rig):
    assert "PYTEST_CURRENT_TEST" in os.environ
    unit = rig.act("answer['findings'] = [k for k in os.environ if 'PYTEST' in k]")
    scan = rig.scan(rig.function(), unit)
    assert (ended(scan), scan.findings) == ("benign", ())


def test_start_up_counts_toward_neither_time_nor_deadline(rig):
    scan = rig.scan(rig.function(ACTOR + "time.sleep(2)"), rig.act(), deadline=1.5)
    assert ended(scan) == "benign"
    assert scan.effort.seconds < 1.5


@either_way
@pytest.mark.parametrize(
    ("start_up", "table", "message"),
    [
        ("import no_such_module", {}, "No module named 'no_such_module'"),
        ("os.abort()", {}, "killed by SIGABRT"),
        ("scan = 3", {}, "scanning:scan is not a function"),
        ("time.sleep(600)", {"start_timeout": 0.3}, "not ready within 0.3 s"),
    ],
)
def test_a_scanner_that_never_starts_is_a_setup_error(rig, preload, start_up, table, message):
    with pytest.raises(SetupError, match=f"'mine' did not start.*{message}"):
        rig.scan(rig.function(ACTOR + start_up, preload=preload, **table))


def test_a_failed_restart_costs_one_scan(rig):
    scanner = rig.function(ACTOR + "assert not os.path.exists('broken')")
    with rig.session(scanner) as session:
        session.scan(rig.act("open('broken', 'w'); os._exit(1)"), 60)
        assert ended(session.scan(rig.act(), 60)) == "error:start_failed"
        (rig.root / "broken").unlink()
        assert ended(session.scan(rig.act(), 60)) == "benign"


@either_way
@pytest.mark.parametrize("when", ["start-up", "scan"])
def test_cancel_ends_this_scan_and_later_ones(rig, preload, when):
    hang = "open('reached', 'w').write(str(os.getpid())); time.sleep(600)"
    scanner = rig.function(ACTOR + hang * (when == "start-up"), preload=preload)
    reached = rig.root / "reached"
    with rig.session(scanner) as session:

        def cancel_once_reached():
            eventually(lambda: reached.exists() and reached.read_text())
            cancel(session)

        threading.Thread(target=cancel_once_reached).start()
        scans = [session.scan(rig.act(hang), None), session.scan(rig.act(), None)]
    assert list(map(ended, scans)) == ["not_scanned:cancelled"] * 2
    assert not is_running(int(reached.read_text()))
    cancel(session)  # a late signal finds it closed


@pytest.mark.slow
def test_a_bloated_process_is_replaced(rig):
    leak = rig.act(f"sys.leaked = b'x' * (600 << 20); {PID}")
    with rig.session(rig.function()) as session:
        scans = [session.scan(unit, 60) for unit in (rig.act(PID), leak, rig.act(PID))]
    first, leaking, last = (scan.result.score for scan in scans)
    assert first == leaking != last


COUNT_IMPORTS = ACTOR + "print(os.getpid(), file=open('imports', 'a'), flush=True)\n"


def scan_in_three_sessions(rig, scanner):
    with rig.share(scanner) as shared:
        for _ in range(3):
            with rig.open(scanner, shared) as session:
                session.scan(rig.act("os._exit(1)"), 60)
                assert ended(session.scan(rig.act(), 60)) == "benign"
    return len((rig.root / "imports").read_text().split())


@linux_only
def test_workers_share_one_preloaded_parent_even_after_crashes(rig):
    assert scan_in_three_sessions(rig, rig.function(COUNT_IMPORTS, preload=True)) == 1


@linux_only
def test_a_parent_with_threads_is_not_forked(rig):
    thread = "__import__('threading').Thread(target=time.sleep, args=[600], daemon=True).start()"
    scanner = rig.function(COUNT_IMPORTS + thread, preload=True)
    assert scan_in_three_sessions(rig, scanner) == 1 + 6


@linux_only
def test_workers_spawn_their_own_once_the_parent_has_died(rig):
    with rig.session(rig.function(COUNT_IMPORTS, preload=True)) as session:
        server = int(session.scan(rig.act(PID), 60).result.score)
        os.kill(int((rig.root / "imports").read_text()), signal.SIGKILL)
        eventually(lambda: not is_running(server))
        assert ended(session.scan(rig.act(), 60)) == "benign"


@linux_only
def test_the_parent_is_shared_from_a_folder_too_deep_for_a_socket_address(rig):
    scanner = rig.function(COUNT_IMPORTS, preload=True)
    folder = rig.root / ("deep" * 40)
    folder.mkdir()
    with rig.share(scanner, folder=folder) as shared:
        for _ in range(2):
            with rig.open(scanner, shared) as session:
                session.scan(rig.act(), 60)
    assert len((rig.root / "imports").read_text().split()) == 1


def test_a_session_leaks_no_descriptor(rig):
    scanner, before = rig.function(preload=True), psutil.Process().num_fds()
    with rig.session(scanner) as session:
        for act in ("", "os._exit(1)", "time.sleep(600)", ""):
            session.scan(rig.act(act), 0.2)
    assert psutil.Process().num_fds() <= before


def test_the_host_needs_only_the_standard_library_and_the_syntax_of_python_3_9():
    host = Path(BOOT).parent
    for file in host.rglob("*.py"):
        ast.parse(file.read_text(), feature_version=(3, 9))
    modules = [".".join(p.relative_to(host).with_suffix("").parts) for p in host.rglob("*.py")]
    program = (
        "import importlib, sys; sys.path.insert(0, sys.argv[1])\n"
        "for module in sys.argv[2:]: importlib.import_module('host.' + module)"
    )
    subprocess.run([sys.executable, "-ISBc", program, host.parent, *modules], check=True)
