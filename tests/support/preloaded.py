"""What the process that sessions are forked from has loaded."""

import gc
import importlib
import pkgutil

from _pytest.assertion.rewrite import AssertionRewritingHook
from _pytest.config import default_plugins

import pytest_skillbench
from pytest_skillbench.model.base import Record

_ELSEWHERE = (".host.", ".demo.", ".download.", ".gateway.", ".cli.", ".__main__")


def _models(kind):
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _models(subclass)


for name in ("xdist.plugin", "pytest_timeout", *(f"_pytest.{it}" for it in default_plugins)):
    importlib.import_module(name)
for module in pkgutil.walk_packages(pytest_skillbench.__path__, "pytest_skillbench."):
    if not any(part in f"{module.name}." for part in _ELSEWHERE):
        importlib.import_module(module.name)
for model in _models(Record):
    model.model_rebuild()

# pytest would warn that it cannot rewrite the assertions of plugins that are loaded already.
AssertionRewritingHook._warn_already_imported = lambda self, name: None

gc.freeze()
