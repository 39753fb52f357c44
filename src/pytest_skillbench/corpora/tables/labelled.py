"""Turns a label table's rows into units."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from pytest_skillbench.corpora.datasets import Columns, LabelWords
from pytest_skillbench.corpora.tables.bundles import holds_files, maps_files
from pytest_skillbench.corpora.tables.reader import read_table
from pytest_skillbench.corpora.tables.rows import (
    EXPECT,
    FAMILY,
    FILES,
    ID,
    LABEL,
    PATH,
    RISK,
    SAFETY_COLUMNS,
    TEXT,
    TableRow,
)
from pytest_skillbench.model.scan import PATTERN_PREFIX
from pytest_skillbench.model.text import counted, folded, printable, shortened, storable
from pytest_skillbench.model.unit import KINDS, Content, Facets, Label, Unit, Unusable

_TEXT_BESIDE_FILES = "skill_md_content"  # as in tables that derive from ClawHub's
LABELS_ONLY = Unusable("no_files", "The table has this unit's label, and none of its files.")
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

_Values = list[tuple[str, ...]]


class LabelTable:
    """A table of labels, and the column that plays each role in it."""

    def __init__(self, file: Path, chosen: Columns, words: LabelWords) -> None:
        def is_header(keys: Sequence[str]) -> bool:
            names_units = any(
                role.is_among(keys, getattr(chosen, role.name)) for role in (ID, PATH, TEXT, FILES)
            )
            return names_units and LABEL.is_among(keys, chosen.label)

        self.table = table = read_table(file, is_header, chosen.label or "label")
        self.id = ID.column(table, chosen.id)
        self.label = LABEL.column(table, chosen.label)
        self.path = PATH.column(table, chosen.path)
        self.text = TEXT.column(table, chosen.text)
        self.files = self._files_column(chosen.files)
        if self.files and not (self.path or self.text) and chosen.text is None:
            self.text = _TEXT_BESIDE_FILES if _TEXT_BESIDE_FILES in table.columns else None
        self.family = FAMILY.column(table, chosen.family)
        self.expect = EXPECT.column(table, chosen.expect)
        self.risk = RISK.column(table, chosen.risk)
        self._words = words
        for role, column in (
            ("label", self.label),
            ("id", self.id or self.path or self.text or self.files),
        ):
            if column is None:
                mapping = f'columns = {{ {role} = "..." }}'
                raise table.lacks(
                    role, f"Name one {role!r} in the header, or in datasets.toml: {mapping}"
                )

        names = ("id", "label", "path", "text", "files", "family", "expect")
        self._roles = {column: role for role in names if (column := getattr(self, role))}
        self.uses = dict.fromkeys(table.columns, "not used") | self._roles
        """What each column was taken for. ``units`` adds the facets."""

    def _files_column(self, chosen: str | None) -> str | None:
        if chosen is not None:
            return FILES.column(self.table, chosen)
        # A column of such a name may also count the files, name them, or give their checksums.
        for name in (FILES.name, *FILES.synonyms, *FILES.last_resorts):
            if name in self.table.columns and self.has_any(name, self._is_bundle):
                return name
        return None

    def _is_bundle(self, cell: object) -> bool:
        return holds_files(cell) or (bool(self.text) and maps_files(cell))

    def has_any(self, column: str, test: Callable[[object], object]) -> bool:
        return any(test(row.cells.get(column)) for row in self.table.rows)

    def other_columns(self) -> dict[str, str]:
        """The columns that play no role, by the name of the facet that each becomes."""
        others = {it: it for it in self.table.columns if it not in (*self._roles, self.risk)}
        return others | ({"risk": self.risk} if self.risk else {})

    def units(
        self,
        content_of: Callable[[TableRow], Content],
        facet_columns: Mapping[str, str],
        wanted_facets: Collection[str] | None = None,
    ) -> list[Unit]:
        """Makes a unit of each row. ``wanted_facets``, by default all, may hold numbers."""
        wanted = facet_columns if wanted_facets is None else wanted_facets
        present = {name: it for name, it in facet_columns.items() if it in self.table.columns}
        rows = self.table.rows
        places: dict[str, str] = {}
        units = []
        for index, facets in enumerate(facets_of(rows, present, wanted, self.uses)):
            row = rows[index]
            unit_id = self._id(row, index + 1)
            if unit_id in places:
                raise row.error(
                    f"duplicate id {unit_id!r}, already used at {places[unit_id]}."
                    " Give each unit an id of its own."
                )
            places[unit_id] = row.place
            unit = Unit(
                id=unit_id,
                label=label_in(row, self.label or "", self._words),
                content=content_of(row),
                facets=facets,
                label_source="table",
                family=printable(row.word(self.family)) or None,
                expect=markers_in(row, self.expect, flat=self.table.flat),
            )
            units.append(unit)
        return units

    def _id(self, row: TableRow, number: int) -> str:
        if unit_id := row.word(self.id) or _plain_path(row.word(self.path)):
            return printable(unit_id)
        if self.id is None and (self.text or self.files):
            return f"row-{number}"
        raise row.error(f"the {self.id or self.path} is empty. Fill it in, or remove the row.")


def unusable_row_warnings(units: Sequence[Unit]) -> list[str]:
    problems = [unit.content.message for unit in units if isinstance(unit.content, Unusable)]
    if not problems:
        return []
    return [f"{counted(len(problems), 'row')} cannot be scanned. The first is {problems[0]}"]


def _plain_path(typed: str) -> str:
    return "/".join(part for part in re.split(r"[/\\]", typed) if part not in ("", "."))


def label_in(row: TableRow, column: str, words: LabelWords) -> Label:
    word = row.word(column)
    if label := words.read(word, yes=Label.BENIGN if column in SAFETY_COLUMNS else Label.MALICIOUS):
        return label
    if not word:
        raise row.error(f"the {column} is empty. Write benign, suspicious or malicious.")
    word = shortened(word, 40)
    raise row.error(
        f"unknown label {word!r}. Write benign, suspicious or malicious, or map it in"
        f' datasets.toml: labels = {{ "{printable(word)}" = "malicious" }}'
    )


def markers_in(row: TableRow, column: str | None, *, flat: bool) -> tuple[str, ...]:
    """A row's ``expect`` markers. A flat table splits at semicolons: a pattern may hold , or |."""
    if column is None:
        return ()
    markers = row.items(column)
    if markers is None:
        text = row.word(column)
        markers = [it.strip() for it in (re.split("[;\n]", text) if flat else [text]) if it.strip()]
    for marker in markers:
        if marker.startswith(PATTERN_PREFIX):
            _check_pattern(row, marker)
    return tuple(map(storable, markers))


def _check_pattern(row: TableRow, marker: str) -> None:
    import regex

    pattern = marker.removeprefix(PATTERN_PREFIX)
    try:
        if not pattern:
            raise regex.error("it is empty")
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise row.error(
            f"{shortened(marker, 60)!r} is not a valid pattern: {error}."
            f" Correct it, or drop {PATTERN_PREFIX!r} to match it as it is."
        ) from None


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
            uses[column] = "not used (prose)"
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
    """Whether a column holds amounts, such as costs. 1 and 0 alone are a category, as is 007."""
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
