"""Gives the session our test in place of the project's. pytest never walks a corpus."""

from collections.abc import Generator, Iterable, Sequence
from pathlib import Path

import pytest

from pytest_skillbench.model.run import opaque_id
from pytest_skillbench.model.unit import Facets, Label, Unit, is_held_out
from pytest_skillbench.plugin import scan_test
from pytest_skillbench.plugin.items import ScanCase, case_of

MODULE_ID = "skillbench"


class Collection:
    def __init__(self, cases: Sequence[ScanCase], repeats: int) -> None:
        self._cases, self._repeats = cases, repeats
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

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        if not isinstance(collector, pytest.Session):
            return None
        return pytest.CollectReport(collector.nodeid, "passed", None, [self.module(collector)])

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if metafunc.definition.parent is self._module:
            marks = SkillMarks()
            metafunc.parametrize(
                "case",
                [
                    pytest.param(
                        it, id=self._name(shown_id(it.unit), it.repeat), marks=marks.of(it.unit)
                    )
                    for it in self._cases
                ],
            )

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if case_of(item):
            self.items.append(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        """Held-out items have their real names meanwhile, so that -k and conftest.py see those."""
        names = {item: item.name for item in items}
        for item in items:
            item.name = self.real_name(item)
        try:
            return (yield)
        finally:
            for item, name in names.items():
                item.name = name

    def real_name(self, item: pytest.Item) -> str:
        if (case := case_of(item)) and is_held_out(case.unit.facets):
            return f"test_scan[{self._name(case.unit.id, case.repeat)}]"
        return item.name

    def _name(self, unit_id: str, repeat: int) -> str:
        return unit_id if self._repeats == 1 else f"{unit_id}#{repeat}"


def shown_id(unit: Unit) -> str:
    """For a node id, which pytest prints and writes in many places."""
    return opaque_id(unit.id) if is_held_out(unit.facets) else unit.id


def take_node_ids(config: pytest.Config) -> list[str]:
    """pytest would look for a pasted node id's file, and there is none."""
    node_ids = [arg for arg in config.args if arg.startswith(f"{MODULE_ID}::")]
    config.args = []
    return node_ids


class SkillMarks:
    """Most units share their label and facets, so each mark is made once."""

    def __init__(self) -> None:
        self._made: dict[tuple[Label, object], pytest.MarkDecorator] = {}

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
