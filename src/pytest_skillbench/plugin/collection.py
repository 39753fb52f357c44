"""Gives the session our test in place of the project's. pytest never walks a corpus."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_skillbench.model.run import opaque_id
from pytest_skillbench.model.unit import Facets, Unit, UnitLabel, is_held_out
from pytest_skillbench.plugin import scan_test
from pytest_skillbench.runs.scanning import Task

MODULE_ID = "skillbench"
WHOLE_TEST = f"{MODULE_ID}::test_scan"


@dataclass(frozen=True)
class ItemNames:
    """How one run's items are named."""

    prefix: str
    """Tells the runs of a session apart. Empty if there is only one."""
    repeats: int

    @property
    def of_base(self) -> "ItemNames":
        return ItemNames(f"base:{self.prefix}", self.repeats)

    def of(self, unit_id: str, repeat: int) -> str:
        return self.prefix + (unit_id if self.repeats == 1 else f"{unit_id}#{repeat}")


def task_of(item: pytest.Item) -> Task | None:
    """An item's parameter. None for the one skipped item that pytest makes of an empty list."""
    callspec = getattr(item, "callspec", None)
    task = callspec.params.get("task") if callspec else None
    return task if isinstance(task, Task) else None


class Collection:
    """Makes one item for each task. ``names`` has an entry for each run, by its position."""

    def __init__(self, tasks: Sequence[Task], names: Mapping[int, ItemNames]) -> None:
        self._tasks, self._names = tasks, names
        self._module: pytest.Module | None = None
        self.items: list[pytest.Item] = []
        """Every item, before anything was deselected."""

    def module(self, session: pytest.Session) -> pytest.Module:
        if self._module is None:
            path = Path(scan_test.__file__)
            self._module = pytest.Module.from_parent(session, path=path, nodeid=MODULE_ID)
            # An undocumented setter. Otherwise pytest would import it again, by its own rules.
            self._module.obj = scan_test
            self._module.name = MODULE_ID
        return self._module

    def collect(self, session: pytest.Session, tasks: Sequence[Task]) -> list[pytest.Item]:
        """Makes further items, after pytest's own collection."""
        self._tasks = tasks
        collected = self.module(session).collect() if tasks else ()
        return [item for item in collected if isinstance(item, pytest.Item)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        if not isinstance(collector, pytest.Session):
            return None
        return pytest.CollectReport(collector.nodeid, "passed", None, [self.module(collector)])

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if metafunc.definition.parent is self._module:
            marks, params = SkillMarks(), []
            for task in self._tasks:
                name = self._names[task.run].of(shown_id(task.unit), task.repeat)
                params.append(pytest.param(task, id=name, marks=marks.of(task.unit)))
            metafunc.parametrize("task", params)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if task_of(item):
            self.items.append(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        """Gives items their units' real ids meanwhile, so that -k and conftest.py see those."""
        names = {item: item.name for item in items}
        for item in items:
            if task := task_of(item):
                name = self.real_node_id(item).partition("::")[2]
                item.name = name.replace(f"[{self._names[task.run].prefix}", "[", 1)
        try:
            return (yield)
        finally:
            for item, name in names.items():
                item.name = name

    def real_node_id(self, item: pytest.Item) -> str:
        """The item's node id, without a held-out unit's stand-in. A variant has its original's."""
        if (task := task_of(item)) and (task.unit.original or is_held_out(task.unit.facets)):
            unit_id = task.unit.original or task.unit.id
            return f"{WHOLE_TEST}[{self._names[task.run].of(unit_id, task.repeat)}]"
        return item.nodeid


def shown_id(unit: Unit) -> str:
    """The unit's id as node ids show it, which is a stand-in if the unit is held out."""
    return opaque_id(unit.id) if is_held_out(unit.facets) else unit.id


def take_node_ids(config: pytest.Config) -> list[str]:
    """Takes pasted node ids out of the arguments, as pytest would find no file for them."""
    node_ids = [arg for arg in config.args if arg.startswith(f"{MODULE_ID}::")]
    config.args = []
    return node_ids


class SkillMarks:
    """Makes each unit's ``skill`` mark. Units with the same label and facets share one."""

    def __init__(self) -> None:
        self._made: dict[tuple[UnitLabel, object], pytest.MarkDecorator] = {}

    def of(self, unit: Unit) -> pytest.MarkDecorator:
        key = unit.label, tuple(unit.facets.items())
        if key not in self._made:
            facets: Facets = {**unit.facets, "label": (unit.label.value,)}
            values = {name: _AnyOf(values) for name, values in facets.items()}
            self._made[key] = pytest.mark.skill.with_args(**values)
        return self._made[key]


class _AnyOf(str):
    """Equal to each value of a facet, in any letter case, so that -m matches many-valued ones."""

    _values: frozenset[str]

    def __new__(cls, values: Iterable[str]) -> "_AnyOf":
        values = list(values)
        self = super().__new__(cls, ",".join(values))
        self._values = frozenset(value.casefold() for value in values)
        return self

    def __eq__(self, other: object) -> bool:
        return str(other).casefold() in self._values

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__
