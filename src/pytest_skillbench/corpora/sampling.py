"""Narrows a corpus to a seeded sample, or to a list of targets."""

import bisect
import hashlib
from collections.abc import Container, Sequence
from functools import cache
from pathlib import Path

from pytest_skillbench.corpora.lookup import UnitLookup, listed_names
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.unit import UNIT_LABELS, Unit

# Strata nest in this order, and then by the other facets that have few values, by name.
_LEADING_FACETS = ("kind", "vector", "behavior")
_MAX_STRATUM_VALUES = 25


def sample(units: Sequence[Unit], limit: int, seed: int, first: Container[str] = ()) -> list[Unit]:
    """Up to ``limit`` units of each label, in the proportions of that label's facets.

    Other units are drawn only once those whose ids are in ``first`` have run out.
    """
    chosen = []
    for label in UNIT_LABELS:
        labelled = [unit for unit in units if unit.label is label]
        drawn = _stratified([unit for unit in labelled if unit.id in first], limit, seed)
        rest = [unit for unit in labelled if unit.id not in first]
        chosen += drawn + _stratified(rest, limit - len(drawn), seed)
    return sorted(chosen, key=lambda unit: unit.id)


def _stratified(units: list[Unit], size: int, seed: int) -> list[Unit]:
    """Hands the sample's places down a tree of strata, each fork rounding its shares by chance.

    Each stratum gets its share to within one unit, and every unit has the same chance, so a
    rate on the sample needs no weights. Every chance is a hash of the fork's or the unit's own
    name, so adding or removing a unit changes only a few of the sample.
    """
    if len(units) <= size:
        return units
    facets, total = _strata(units), len(units)
    bits = cache(lambda facet, values: f"{_draw(seed, f'{facet}={values}'):064b}")

    def address(unit: Unit) -> str:
        """The unit's stratum as a string of bits. Strata with a facet in common start alike."""
        return "".join(f"1{bits(it, unit.facets[it])}" for it in facets if it in unit.facets) + "0"

    line = sorted(units, key=lambda unit: (address(unit), _draw(seed, unit.id)))
    addresses = list(map(address, line))
    chosen, forks = [], [(0, total, size)]
    while forks:
        start, end, places = forks.pop()
        if not places or addresses[start] == addresses[end - 1]:
            chosen += line[start : start + places]
            continue
        low, high = addresses[start], addresses[end - 1]
        fork = low[: next(at for at, bit in enumerate(low) if bit != high[at])]
        middle = bisect.bisect_left(addresses, f"{fork}1", start, end)
        left, left_over = divmod(size * (middle - start), total)
        right, right_over = divmod(size * (end - middle), total)
        spare = places - left - right
        if spare == 1:
            # These odds give each side exactly its share on average.
            if left_over + right_over < total:
                odds = left_over / (left_over + right_over)
            else:
                odds = (total - right_over) / (2 * total - left_over - right_over)
            left += _draw(seed, f"fork {fork}") / 2**64 < odds
        else:
            left += spare // 2
        forks += [(start, middle, left), (middle, end, places - left)]
    return chosen


def _strata(units: Sequence[Unit]) -> list[str]:
    values: dict[str, set[tuple[str, ...]]] = {}
    for unit in units:
        for facet, value in unit.facets.items():
            values.setdefault(facet, set()).add(value)
    others = (it for it in values if len(values[it]) <= _MAX_STRATUM_VALUES)
    return list(dict.fromkeys([*_LEADING_FACETS, *sorted(others)]))


def _draw(seed: int, name: str) -> int:
    """Hashes the seed and a name to 64 bits. ``random`` may differ between Python versions."""
    return int.from_bytes(hashlib.blake2b(f"{seed}:{name}".encode(), digest_size=8).digest())


def read_targets(path: Path, units: Sequence[Unit]) -> set[str]:
    """The ids of the units that a file names, by id or by path."""
    lookup = UnitLookup(units)
    targets = {lookup.require(name, where) for name, where in listed_names(path)}
    if not targets:
        raise SetupError(f"{path} names no unit. List one id or path on each line.")
    return targets
