"""A program that follows the docs keeps working: interface.txt lists the names that they give."""

import dataclasses
import inspect
import re
from importlib.metadata import entry_points
from pathlib import Path

import pytest

import pytest_skillbench
from pytest_skillbench.cli.main import COMMANDS, skillbench
from pytest_skillbench.corpora.datasets import Dataset, load_datasets
from pytest_skillbench.corpora.download.source import Source
from pytest_skillbench.plugin import hookspecs, options
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.queries import named_queries

LISTED = Path(__file__).with_name("interface.txt")
DOCS = Path(__file__).parents[2] / "docs"


class RecordingParser:
    def __init__(self):
        self.declared = []

    def getgroup(self, *args):
        return self

    def addoption(self, name, **details):
        self.declared.append(("option", name))

    def addini(self, name, *args, **details):
        self.declared.append(("ini", name))


def interface(folder):
    """Pairs of a place and a name in it."""
    options.declare(parser := RecordingParser())
    yield from parser.declared
    yield from (("hook", name) for name in vars(hookspecs) if name.startswith("pytest_"))
    for name in COMMANDS:
        yield f"command {name}", "-"
        for parameter in skillbench.get_command(None, name).params:
            yield from ((f"command {name}", flag) for flag in parameter.opts)
    yield from (("query", name) for name in named_queries())
    yield from (("dataset", name) for name in load_datasets(folder))
    yield from (("dataset key", key) for key in Dataset.model_fields)
    yield from (("source key", key) for key in Source.model_fields)
    yield from (("format", it.name) for it in entry_points(group="pytest_skillbench.formats"))
    for adapter in entry_points(group="pytest_skillbench.adapters"):
        yield from ((f"scanner {adapter.name}", key) for key in adapter.load().model_fields)
    for name in pytest_skillbench.__all__:
        yield from ((f"api {name}", member) for member in members(getattr(pytest_skillbench, name)))
    with Store(folder / "results.duckdb").reading() as connection:
        columns = "SELECT 'sql ' || table_name, column_name FROM information_schema.columns"
        yield from connection.execute(columns).fetchall()


def members(public):
    if dataclasses.is_dataclass(public):
        # Numbered, since they can be given by position.
        return [f"{n}.{field.name}" for n, field in enumerate(dataclasses.fields(public), 1)]
    if names := getattr(public, "model_fields", None) or getattr(public, "__members__", None):
        return list(names)
    return [
        name for name, it in vars(public).items() if inspect.isfunction(it) and name[0] != "_"
    ] or ["-"]


def listed():
    lines = (line.partition(": ") for line in LISTED.read_text().splitlines())
    return {(place, name) for place, _, names in lines for name in names.split()}


def test_every_listed_name_is_there(tmp_path):
    assert listed() - set(interface(tmp_path)) == set(), "The docs promised these."


def test_every_option_ini_key_hook_and_flag_in_the_docs_is_listed(tmp_path):
    """Other names are common words, which a page may use without promising them."""
    words = set(re.findall(r"[\w-]+", "".join(page.read_text() for page in DOCS.rglob("*.md"))))
    documented = {
        (place, name)
        for place, name in interface(tmp_path)
        if name in words and name.startswith(("--", "skillbench_", "pytest_"))
    }
    assert documented - listed() == set()


def test_any_other_name_is_an_attribute_error():
    with pytest.raises(AttributeError):
        pytest_skillbench.Store  # noqa: B018
