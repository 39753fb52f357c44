"""Forks pytest sessions from a process that has already imported what they need.

Importing is most of what a tiny session costs. A fork is still a process of its own, with its own
environment, folder and signals, so nothing carries over from one test to the next.
"""

import multiprocessing
import os
import sys
import tempfile

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["support.preloaded"])


def run_pytest(args, folder, environment, patience):
    """The exit code, and all that the session printed."""
    with tempfile.NamedTemporaryFile() as output:
        session = _FORKS.Process(target=_session, args=(args, folder, environment, output.name))
        _start(session)
        try:
            session.join(patience)
            assert session.exitcode is not None, "The session never ended."
        finally:
            if session.exitcode is None:
                os.killpg(session.pid, 9)
        return session.exitcode, output.read().decode()


def _start(session):
    # Before Python 3.13 the fork server is not given sys.path, and could not find this package.
    before = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.path.dirname(os.path.dirname(__file__))
    try:
        session.start()
    finally:
        if before is None:
            del os.environ["PYTHONPATH"]
        else:
            os.environ["PYTHONPATH"] = before


def _session(args, folder, environment, output):
    import pytest

    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    search = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[:0] = [os.getcwd(), *search]
    sys.argv[1:] = args
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    sys.exit(int(pytest.main()))
