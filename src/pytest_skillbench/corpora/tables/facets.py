"""Turns a table's other columns into facets."""

import re
from collections.abc import Collection, Mapping, Sequence

from pytest_skillbench.corpora.labels import folded
from pytest_skillbench.corpora.tables.rows import TableRow
from pytest_skillbench.model.text import printable
from pytest_skillbench.model.unit import KINDS, Facets, Unit

# Prose is no category, and may quote a payload, which must stay out of scorecards.
_PROSE_COLUMNS = ("note", "notes", "comment", "comments", "description", "reason", "evidence")
_MAX_VALUE_LENGTH = 120
_RESERVED = ("id", "label")
_SPELLINGS = {"behaviour": "behavior", "behaviour_name": "behavior_name"}
_USUAL_MAIN_FACETS = ("vector", "behavior", "risk", "category", "source")
_MAX_MAIN_FACETS = 3
_MAX_MAIN_VALUES = 20
_NUMBER = re.compile(
    r"[-+]?[$€£]?\s?-?(?!0\d)(\d+([,.' ]\d{3})*([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?\s?[%$€£]?", re.I
)
_NO_NUMBER = ("-", "na", "n/a", "#n/a", "nan", "none", "null", "inf", "infinity")
PROSE = "not used (prose)"

_Values = list[tuple[str, ...]]


def facets_of(
    rows: Sequence[TableRow],
    columns: Mapping[str, str],
    wanted: Collection[str] = (),
    uses: dict[str, str] | None = None,
) -> list[Facets]:
    """Each row's facets. ``columns`` maps a facet's name to its column.

    A column of numbers is a facet only if it is ``wanted``. ``uses`` is told what each column
    was taken for.
    """
    facets: list[dict[str, tuple[str, ...]]] = [{"kind": ("skill",)} for _ in rows]
    uses = {} if uses is None else uses
    for name, column in columns.items():
        spellings: dict[str, str] = {}
        if name in _PROSE_COLUMNS or not (values := _categories(rows, column, spellings)):
            uses[column] = PROSE
            continue
        if name == "kind" and _are_kinds(values):
            values = [tuple(map(str.lower, each)) for each in values]
        elif name in (*_RESERVED, "kind"):
            name = f"table_{name}"
        elif _SPELLINGS.get(name, name) not in columns:
            name = _SPELLINGS.get(name, name)
        if name not in (*wanted, *_USUAL_MAIN_FACETS) and _are_quantities(spellings):
            uses[column] = "not used (numbers)"
            continue
        uses[column] = f"facet {name}" if any(values) else "not used (no plain values)"
        for row_facets, row_values in zip(facets, values, strict=True):
            if row_values:
                row_facets[name] = row_values
    return list(facets)


def _are_quantities(folded_words: Collection[str]) -> bool:
    """Such as costs or sizes. A yes or no written as 1 or 0 is a category, and so is 007."""
    words = set(folded_words).difference(_NO_NUMBER)
    numbers = set(filter(_NUMBER.fullmatch, words))
    # Most, not all: a sheet may have "about 12" or an error in a cell.
    return 2 * len(numbers) > len(words) and numbers != {"0", "1"}


def _categories(rows: Sequence[TableRow], column: str, spellings: dict[str, str]) -> _Values | None:
    """Each row's values, or None for prose.

    Values that differ only in letter case take the first spelling, which ``spellings`` collects.
    """
    seen: dict[str, tuple[str, ...]] = {}
    values = []
    for row in rows:
        cell = row.cells.get(column)
        if isinstance(cell, str) and cell in seen:
            values.append(seen[cell])
            continue
        words = row.words(column)
        if any(len(word) > _MAX_VALUE_LENGTH or "\n" in word for word in words):
            return None
        spelled = (spellings.setdefault(folded(word), printable(word)) for word in words)
        values.append(tuple(dict.fromkeys(spelled)))
        if isinstance(cell, str):
            seen[cell] = values[-1]
    return values


def _are_kinds(values: _Values) -> bool:
    return all(len(each) <= 1 and all(it.lower() in KINDS for it in each) for each in values)


def likely_main_facets(units: Sequence[Unit]) -> tuple[str, ...]:
    """A few facets with few enough values to fit in the summary, the well-known ones first."""
    values: dict[str, set[str]] = {}
    for unit in units:
        for facet, own in unit.facets.items():
            values.setdefault(facet, set()).update(own)
    usual = [facet for facet in _USUAL_MAIN_FACETS if facet in values]
    others = [
        facet
        for facet in sorted(values)
        if 1 < len(values[facet]) <= min(_MAX_MAIN_VALUES, len(units) - 1)
    ]
    return tuple(usual or others)[:_MAX_MAIN_FACETS]
