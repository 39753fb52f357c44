"""Narrows a corpus to a seeded sample, or to a list of targets."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from pytest_skillbench.corpora.lookup import UnitLookup
from pytest_skillbench.corpora.tables.names import listed_names
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.unit import Label, Unit

# Strata nest in this order, and then by the other facets, the coarsest first.
_LEADING_FACETS = ("kind", "vector", "behavior")


def sample(units: Sequence[Unit], limit: int, seed: int) -> list[Unit]:
    """Up to ``limit`` units of each label, in the proportions of that label's facets."""
    chosen = [
        unit
        for label in Label
        for unit in _systematic_sample([it for it in units if it.label is label], limit, seed)
    ]
    return sorted(chosen, key=lambda unit: unit.id)


def _systematic_sample(units: list[Unit], size: int, seed: int) -> list[Unit]:
    """Even steps, from a random start, along the units sorted by stratum.

    Each stratum gets its share to within one unit, and every unit has the same chance, so a
    rate on the sample needs no weights.
    """
    if len(units) <= size:
        return units
    facets = _strata(units)

    def place(unit: Unit) -> tuple[list[tuple[str, ...]], int]:
        return [unit.facets.get(facet, ()) for facet in facets], _draw(seed, unit.id)

    line = sorted(units, key=place)
    start = _draw(seed, "") % len(line)
    return [line[(start + step * len(line)) // size] for step in range(size)]


def _strata(units: Sequence[Unit]) -> list[str]:
    values: dict[str, set[tuple[str, ...]]] = {}
    for unit in units:
        for facet, value in unit.facets.items():
            values.setdefault(facet, set()).add(value)
    # A facet that differs for most units, such as a title, would leave the seed little to choose.
    others = [
        it for it in values if it not in _LEADING_FACETS and len(values[it]) <= len(units) / 2
    ]
    return [*_LEADING_FACETS, *sorted(others, key=lambda facet: (len(values[facet]), facet))]


def _draw(seed: int, name: str) -> int:
    """A hash, since ``random`` may draw otherwise in another Python version."""
    return int.from_bytes(hashlib.blake2b(f"{seed}:{name}".encode(), digest_size=8).digest())


def read_targets(path: Path, units: Sequence[Unit]) -> set[str]:
    """The ids of the units that a file names, by id or by path."""
    lookup = UnitLookup(units)
    targets = {lookup.require(name, where) for name, where in listed_names(path)}
    if not targets:
        raise SetupError(f"{path} names no unit. List one id or path on each line.")
    return targets
