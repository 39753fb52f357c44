"""Skips a test only where bubblewrap itself cannot run."""

import functools
import shutil
import subprocess

import pytest


@functools.cache
def _obstacle():
    if shutil.which("bwrap") is None:
        return "bubblewrap is not installed"
    namespaces = ("--unshare-pid", "--unshare-net")
    trial = ["bwrap", *namespaces, "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    done = subprocess.run(trial, capture_output=True, text=True)
    return f"bubblewrap cannot run here: {done.stderr.strip()}" if done.returncode else None


needs_bubblewrap = pytest.mark.skipif(bool(_obstacle()), reason=str(_obstacle()))
