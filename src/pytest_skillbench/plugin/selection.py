"""Lets pytest's own options choose among the units: -k, -m, --deselect, --lf and node ids."""

import copy
import re
import shlex
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from typing import Any

import pytest

from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.text import counted
from pytest_skillbench.model.unit import HOLDOUT, Label, Unit, is_held_out
from pytest_skillbench.model.variant import SEPARATOR
from pytest_skillbench.plugin.collection import (
    MODULE_ID,
    WHOLE_TEST,
    Collection,
    ItemNames,
    shown_id,
    take_node_ids,
    task_of,
)
from pytest_skillbench.plugin.settings import usage_errors
from pytest_skillbench.runs.benchmark import Benchmark
from pytest_skillbench.runs.scanning import Task, TaskKey
from pytest_skillbench.runs.scope import Candidates, Selection, candidates, select

_MAX_SUGGESTION_IDS = 2000
# A word of pytest's -k grammar.
_WORD = re.compile(r"[\w:+\-.\[\]\\/]+")
_OPERATORS = ("and", "or", "not")


class UnitSelector:
    """Collects the candidates of every run, and sees which of them pytest's options leave."""

    def __init__(
        self, config: pytest.Config, benchmarks: Sequence[Benchmark], names: Sequence[ItemNames]
    ) -> None:
        self._config, self._benchmarks = config, benchmarks
        self._node_ids = [it for it in take_node_ids(config) if it != WHOLE_TEST]
        self._candidates = [*map(candidates, benchmarks)]
        self._left_out_by: dict[str, list[pytest.Item]] = {}
        """The items that each filter leaves out, by the filter as it was typed."""
        tasks = [
            Task(unit, repeat, run)
            for run, each in enumerate(self._candidates)
            for unit in each.units
            for repeat in range(1, names[run].repeats + 1)
        ]
        of_bases = {~run: each.of_base for run, each in enumerate(names)}
        self._collection = Collection(tasks, dict(enumerate(names)) | of_bases)
        config.pluginmanager.register(self._collection, "skillbench-collection")

    def collect_without_running(self, session: pytest.Session) -> list[pytest.Item]:
        """Collects and selects the items in xdist's controller, where pytest does not."""
        collected = self._collection.module(session).collect()
        items = [item for item in collected if isinstance(item, pytest.Item)]
        self._collection.items = [item for item in items if task_of(item)]
        self._config.hook.pytest_collection_modifyitems(
            session=session, config=self._config, items=items
        )
        return items

    @pytest.hookimpl(wrapper=True, trylast=True)  # while the items have their real names
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        config, every = self._config, [item for item in items if task_of(item)]
        with usage_errors():
            items[:] = self._pasted(every)
        pasted = set(items)
        prefixes = tuple(config.getoption("deselect", None) or ())
        if prefixes:
            also = [
                it.nodeid for it in items if self._collection.real_node_id(it).startswith(prefixes)
            ]
            config.option.deselect = [
                *prefixes,
                *(it for it in also if not it.startswith(prefixes)),
            ]
            prefixes = tuple(config.option.deselect)
        keyword, markexpr = config.option.keyword, config.option.markexpr
        units = (unit for benchmark in self._benchmarks for unit in benchmark.corpus.units)
        pairs = ((item, task.unit) for item in every if (task := task_of(item)))
        with _exact_keywords(config, units, pairs):
            yield
            kept = set(items)
            dropped = [item for item in every if item not in kept]
            self._left_out_by = {
                f"-k {shlex.quote(keyword)}": _unmatched(config, dropped, "keyword"),
                f"-m {shlex.quote(markexpr)}": _unmatched(config, dropped, "markexpr"),
                counted(len(self._node_ids), "node id"): [it for it in dropped if it not in pasted],
                "--deselect": [it for it in dropped if it.nodeid.startswith(prefixes)],
            }

    def selection(self, run: int, items: list[pytest.Item]) -> Selection:
        """The units that these items choose for one run. Any repeat brings all of its unit's."""
        units, offered = _units_of(run, items), self._candidates[run]
        chosen = Candidates(list(units.values()), offered.retry_of)
        filters = self._filters(run, {unit.id for unit in offered.units} - units.keys())
        # Selecting held-out units by chance, as a retry may, is no request to see them.
        typed = _WORD.findall(f"{self._config.option.keyword} {self._config.option.markexpr}")
        asked = HOLDOUT in map(_folded, typed) and all(
            is_held_out(it.facets) for it in chosen.units
        )
        return replace(select(self._benchmarks[run], chosen, filters), names_holdout=asked)

    def items_by_key(self, run: int) -> dict[TaskKey, pytest.Item]:
        pairs = ((task_of(item), item) for item in self._collection.items)
        return {task.key: item for task, item in pairs if task and task.run == run}

    def variant_items(
        self, session: pytest.Session, run: int, tasks: Iterable[Task]
    ) -> dict[TaskKey, pytest.Item]:
        """An item for each variant among the tasks, with its original's marks."""
        return self.further_items(session, run, [it for it in tasks if it.unit.variant])

    def further_items(
        self, session: pytest.Session, run: int, tasks: Sequence[Task]
    ) -> dict[TaskKey, pytest.Item]:
        """An item for each task, with the marks that its original unit has in ``run``."""
        originals, items = self.items_by_key(run), self._collection.collect(session, tasks)
        for task, item in zip(tasks, items, strict=True):
            original = originals[task.unit.original or task.unit.id, task.repeat]
            item.own_markers[:] = original.own_markers
        if items and self._config.getoption("dist", "no") == "no":  # workers count their own
            report = pytest.CollectReport(MODULE_ID, "passed", None, [*items])
            self._config.hook.pytest_collectreport(report=report)
        return {task.key: item for task, item in zip(tasks, items, strict=True)}

    def release_items(self) -> None:
        self._collection.items, self._left_out_by = [], {}

    def _pasted(self, items: list[pytest.Item]) -> list[pytest.Item]:
        if not self._node_ids:
            return items
        shown = {item.nodeid: item for item in items}
        by_id = shown | {self._collection.real_node_id(item): item for item in items}
        endings = {SEPARATOR + it.name for each in self._benchmarks for it in each.variants}
        for node_id in self._node_ids:
            # A variant's id chooses its original, which its variants follow.
            for original in (node_id.replace(ending, "") for ending in endings):
                if original in by_id:
                    by_id.setdefault(node_id, by_id[original])
            if node_id not in by_id:
                advice = suggestion(node_id, shown) if len(shown) <= _MAX_SUGGESTION_IDS else ""
                raise SetupError(
                    f"No unit has the node id {node_id}. --collect-only -q lists them. {advice}"
                )
        return [*dict.fromkeys(by_id[node_id] for node_id in self._node_ids)]

    def _filters(self, run: int, left_out: set[str]) -> list[str]:
        """Names the filters that left out some of these units. Any other is no selection."""
        by_filter = {name: _units_of(run, items) for name, items in self._left_out_by.items()}
        filters = [name for name, units in by_filter.items() if not left_out.isdisjoint(units)]
        if left_out.difference(*by_filter.values()):
            flags = {"lf": "--last-failed", "stepwise": "--stepwise"}
            given = [flag for name, flag in flags.items() if self._config.getoption(name, None)]
            filters += given or ["(another plugin or conftest.py)"]
        return filters


def _units_of(run: int, items: Iterable[pytest.Item]) -> dict[str, Unit]:
    return {task.unit.id: task.unit for task in map(task_of, items) if task and task.run == run}


def _unmatched(config: pytest.Config, items: list[pytest.Item], option: str) -> list[pytest.Item]:
    """The items that one option, ``keyword`` or ``markexpr``, would deselect by itself.

    pytest has no public way to ask that, so its own hook runs on a copy of the configuration.
    """
    if not items or not (expression := getattr(config.option, option)):
        return []
    unmatched: list[pytest.Item] = []
    alone: Any = copy.copy(config)
    alone.option = copy.copy(config.option)
    vars(alone.option).update({"keyword": "", "markexpr": "", option: expression})
    alone.hook = SimpleNamespace(pytest_deselected=lambda items: unmatched.extend(items))
    marks: Any = config.pluginmanager.get_plugin("mark")
    marks.pytest_collection_modifyitems(items=[*items], config=alone)
    return unmatched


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
    """One spelling for "Data Exfiltration" and data-exfiltration, as -k cannot hold a space."""
    return re.sub(r"[^\w.+/]+|_", "_", value.casefold())
