"""Ends the processes and removes the files that a scanner leaves."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        with suppress(ImportError):  # some builds of Python lack ctypes
            import ctypes

            ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def adopt_orphans() -> None:
    """On Linux, makes a descendant whose parent ends our child, even after ``setsid``."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _children() -> Iterator[int]:
    for pid in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(pid)


def kill_descendants(grace: float = 0.0) -> None:
    """Kills all descendants, one generation at a time. It needs ``adopt_orphans``."""
    spared_until = time.monotonic() + grace
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for child in _children() if time.monotonic() >= spared_until else ():
                kill_group(child)
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(child, signal.SIGKILL)
            time.sleep(0.002)


def remove(path: str) -> None:
    """Removes a file, a link or a folder, however locked or deep. It never raises."""
    try:
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)
    except (OSError, RecursionError):
        if os.path.lexists(path):  # folders without permissions, or nested very deep
            for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
                with suppress(OSError):  # what is left goes with the next sweep
                    program = shutil.which(command[0], path=os.defpath) or command[0]
                    subprocess.run([program, *command[1:], path], stderr=subprocess.DEVNULL)
