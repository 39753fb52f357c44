"""Runs a command and measures it, with all the processes that it starts."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import psutil

from pytest_skillbench.scanners.host.cleanup import adopt_orphans

PEERS = "xdist.plugin,pytest_timeout"
OURS = "pytest_skillbench.plugin.entry"


@dataclass(frozen=True)
class Measured:
    wall: float
    cpu: float
    """Of the command and all that descends from it, but for forks of a preloaded scanner."""
    peak_pss: int
    out: str


def measure(command: list[object], folder: Path, *, memory: bool = False, **env: str) -> Measured:
    cpu, began, peak = _descendants_seconds(), time.perf_counter(), 0
    with TemporaryFile("w+") as out, TemporaryFile("w+") as err:
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=os.environ | env, stdout=out, stderr=err
        )
        while memory and process.poll() is None:
            peak = max(peak, _pss(process.pid))
            time.sleep(0.5)
        code = process.wait()
        wall = time.perf_counter() - began
        cpu = _descendants_seconds() - cpu
        out.seek(0)
        err.seek(0)
        if code:
            sys.exit(f"{command} exited with {code}:\n{out.read()[-3000:]}{err.read()[-3000:]}")
        return Measured(wall, cpu, peak, out.read())


def pytest(folder: Path, *args: object, ours: bool = True, memory: bool = False) -> Measured:
    """With no other plugins than those that the benchmark needs."""
    return measure(
        [sys.executable, "-m", "pytest", "-q", *args],
        folder,
        memory=memory,
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        PYTEST_PLUGINS=f"{PEERS},{OURS}" if ours else PEERS,
    )


def _descendants_seconds() -> float:
    """A process counts once it has been waited for, so orphans are adopted and waited for too."""
    adopt_orphans()
    with suppress(ChildProcessError):
        while True:
            os.wait()
    times = os.times()
    return times.children_user + times.children_system


def _pss(pid: int) -> int:
    total = 0
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for each in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += each.memory_full_info().pss
    return total
