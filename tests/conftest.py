import gc
import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_skillbench.model.secrets import is_secret_name

# pytest loads this file for the demo too, where no test tool is installed.
with suppress(ModuleNotFoundError):
    from hypothesis import settings

    from support.projects import Project
    from support.shortcuts import start_warm_server, take_shortcuts

    settings.register_profile(
        "quick", derandomize=True, deadline=None, max_examples=60, database=None
    )
    settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def prepared_process():
    # A background job or nohup ignores these signals, and our subprocesses would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    take_shortcuts(start_warm_server)
    gc.freeze()  # or each collection would walk scipy, pandas and every test
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path_factory):
    """No test sees the machine's credentials, proxies or cache, or writes to a CI summary."""
    for name in list(os.environ):
        if is_secret_name(name) or name.upper().endswith("_PROXY") or name.startswith("AWS_"):
            monkeypatch.delenv(name)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    # Or each of the hundreds of processes that tests start would compile the package anew.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("SKILLBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def project(tmp_path):
    """An empty project with the scripted scanner."""
    # Not below tmp_path: that holds the test's name, which a test of blindness would trip on.
    with tempfile.TemporaryDirectory(prefix="t") as temp:
        yield Project(tmp_path / "project", Path(temp).resolve())


@pytest.fixture(params=["-n0", pytest.param("-n2", marks=pytest.mark.slow)])
def workers(request):
    """Repeats a test without and with xdist."""
    return request.param
