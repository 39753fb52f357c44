"""Lets pytest's own options choose among the units: -k, -m, --deselect, --lf and node ids."""

import re
import shlex
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import pytest

from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.text import counted
from pytest_skillbench.model.unit import HOLDOUT, Label, Unit, is_held_out
from pytest_skillbench.plugin.collection import MODULE_ID, Collection, shown_id, take_node_ids
from pytest_skillbench.plugin.items import ScanCase, case_of
from pytest_skillbench.plugin.settings import usage_errors
from pytest_skillbench.runs.benchmark import Benchmark
from pytest_skillbench.runs.scanning import TaskKey
from pytest_skillbench.runs.scope import Candidates, Selection, candidates, select

_WHOLE_TEST = f"{MODULE_ID}::test_scan"
_MAX_SUGGESTION_IDS = 2000
# A word of pytest's -k grammar.
_WORD = re.compile(r"[\w:+\-.\[\]\\/]+")
_OPERATORS = ("and", "or", "not")


class UnitSelector:
    def __init__(self, config: pytest.Config, benchmark: Benchmark) -> None:
        self._config, self._benchmark = config, benchmark
        self._node_ids = [it for it in take_node_ids(config) if it != _WHOLE_TEST]
        self._candidates = candidates(benchmark)
        repeats = range(1, benchmark.request.repeats + 1)
        cases = [ScanCase(unit, repeat) for unit in self._candidates.units for repeat in repeats]
        self._collection = Collection(cases, len(repeats))
        config.pluginmanager.register(self._collection, "skillbench-collection")

    def collect_without_running(self, session: pytest.Session) -> list[pytest.Item]:
        """xdist's controller collects nothing, but the plan must be frozen before workers start."""
        collected = self._collection.module(session).collect()
        items = [item for item in collected if isinstance(item, pytest.Item)]
        self._collection.items = [item for item in items if case_of(item)]
        self._config.hook.pytest_collection_modifyitems(
            session=session, config=self._config, items=items
        )
        return items

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        with usage_errors():
            items[:] = self._pasted([item for item in items if case_of(item)])
        if prefixes := tuple(self._config.getoption("deselect", None) or ()):
            also = [it.nodeid for it in items if self._real_node_id(it).startswith(prefixes)]
            self._config.option.deselect = [
                *prefixes,
                *(it for it in also if not it.startswith(prefixes)),
            ]
        pairs = ((item, case.unit) for item in items if (case := case_of(item)))
        with _exact_keywords(self._config, self._benchmark.corpus.units, pairs):
            return (yield)

    def selection(self, items: list[pytest.Item]) -> Selection:
        """A unit is chosen whole: with any of its repeats come all of them."""
        units = {case.unit.id: case.unit for item in items if (case := case_of(item))}
        chosen = Candidates(list(units.values()), self._candidates.retry_of)
        filters = self._filters()
        if len(units) < len(self._candidates.units) and not filters:
            filters = ["(another plugin or conftest.py)"]
        # Selecting held-out units by chance, as a retry may, is no request to see them.
        typed = _WORD.findall(f"{self._config.option.keyword} {self._config.option.markexpr}")
        asked = HOLDOUT in map(_folded, typed) and all(
            is_held_out(it.facets) for it in chosen.units
        )
        return replace(select(self._benchmark, chosen, filters), names_holdout=asked)

    def items_by_key(self) -> dict[TaskKey, pytest.Item]:
        return {case.key: item for item in self._collection.items if (case := case_of(item))}

    def release_items(self) -> None:
        self._collection.items = []

    def _pasted(self, items: list[pytest.Item]) -> list[pytest.Item]:
        if not self._node_ids:
            return items
        shown = {item.nodeid: item for item in items}
        by_id = shown | {self._real_node_id(item): item for item in items}
        for node_id in self._node_ids:
            if node_id not in by_id:
                advice = suggestion(node_id, shown) if len(shown) <= _MAX_SUGGESTION_IDS else ""
                raise SetupError(
                    f"No unit has the node id {node_id}. --collect-only -q lists them. {advice}"
                )
        return [*dict.fromkeys(by_id[node_id] for node_id in self._node_ids)]

    def _real_node_id(self, item: pytest.Item) -> str:
        return f"{MODULE_ID}::{self._collection.real_name(item)}"

    def _filters(self) -> list[str]:
        config = self._config
        option = config.option
        filters = [
            f"{flag} {shlex.quote(expression)}"
            for flag, expression in (("-k", option.keyword), ("-m", option.markexpr))
            if expression
        ]
        if self._node_ids:
            filters.append(counted(len(self._node_ids), "node id"))
        flags = {"deselect": "--deselect", "lf": "--last-failed", "stepwise": "--stepwise"}
        return filters + [flag for name, flag in flags.items() if config.getoption(name, None)]


@contextmanager
def _exact_keywords(
    config: pytest.Config, corpus: Iterable[Unit], items: Iterable[tuple[pytest.Item, Unit]]
) -> Iterator[None]:
    """Makes -k exact for labels and facet values: B1 is not B10, and PI is not api-helper.

    While pytest selects, each such word is swapped for a tag that only the right items have.
    """
    typed = config.option.keyword
    if not typed:
        yield
        return
    vocabulary = {label.value for label in Label}.union(*map(_words, corpus))
    tags: dict[str, str] = {}

    def tagged(match: re.Match[str]) -> str:
        word = _folded(match[0])
        if match[0] in _OPERATORS or word not in vocabulary:
            return match[0]
        return tags.setdefault(word, f"[is:{word}]")

    config.option.keyword = _WORD.sub(tagged, typed)
    for item, unit in items:
        item.extra_keyword_matches.update(tags[word] for word in tags.keys() & _words(unit))
    try:
        yield
    except pytest.UsageError as error:  # it would quote our rewriting
        if "'-k'" not in str(error):
            raise
        problem = str(error).rpartition(": expected ")[2] if ": expected " in str(error) else ""
        detail = f": expected {problem}" if problem else ""
        raise pytest.UsageError(f"Wrong expression passed to '-k': {typed}{detail}") from None
    finally:
        config.option.keyword = typed


def _words(unit: Unit) -> set[str]:
    words = {unit.label.value, *(_folded(it) for values in unit.facets.values() for it in values)}
    return words | {_folded(shown_id(unit))} if is_held_out(unit.facets) else words


@cache
def _folded(value: str) -> str:
    """-k cannot hold a space, so data_exfiltration and data-exfiltration stand for the name."""
    return re.sub(r"[^\w.+/]+|_", "_", value.casefold())
