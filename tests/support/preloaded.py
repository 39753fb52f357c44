"""The server of ``warm_python``, with all that a session, a worker or a gateway would import."""

import gc
import importlib
import os
import pkgutil
import socket
import sys
from importlib import metadata

import xdist.plugin
from _pytest.assertion.rewrite import AssertionRewritingHook
from _pytest.config import default_plugins
from _pytest.fixtures import FixtureManager

import pytest_skillbench
from pytest_skillbench.model.base import Record
from support.shortcuts import take_shortcuts
from support.warm_python import serve

_ELSEWHERE = (".host.", ".demo.", ".download.", ".cli.", ".__main__")
_LIBRARIES = ("pytest_timeout", "xdist.dsession", "xdist.remote", "pdb", "numpy.ma", "platformdirs")


def _models(kind):
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _models(subclass)


listener = socket.socket(fileno=int(sys.argv[1]))
address = listener.getsockname()
take_shortcuts(lambda: address)
xdist.plugin._sys_path = sys.path  # it gives workers the path that it saw when it was imported

for name in (*_LIBRARIES, *(f"_pytest.{it}" for it in default_plugins)):
    importlib.import_module(name)
for module in pkgutil.walk_packages(pytest_skillbench.__path__, "pytest_skillbench."):
    if not any(part in f"{module.name}." for part in _ELSEWHERE):
        importlib.import_module(module.name)
for model in _models(Record):
    model.model_rebuild()
metadata.entry_points()
for name in ("pytest", "pytest-skillbench", "pytest-xdist", "pytest-timeout"):
    metadata.version(name)

# pytest would warn that it cannot rewrite the assertions of plugins that are loaded already.
AssertionRewritingHook._warn_already_imported = lambda self, name: None
# It would also search each attribute of each plugin for a misplaced decorator, only to warn of it.
FixtureManager._check_for_wrapped_fixture = lambda self, name, attribute: None
# As without the extra "charts", whose engine takes as long to start as two sessions.
sys.modules["vl_convert"] = None

sys.path.remove(os.environ["PYTHONPATH"])
gc.freeze()
serve(listener)
