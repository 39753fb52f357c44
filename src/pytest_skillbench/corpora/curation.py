"""Applies a dataset's corrections, and chooses the families that its holdout keeps out of sight."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pytest_skillbench.corpora.datasets import (
    DATASET_FACET,
    FILE_NAME,
    Dataset,
    LabelWords,
    innermost_first,
    with_facet,
    yes_or_no,
)
from pytest_skillbench.corpora.lookup import UnitLookup
from pytest_skillbench.corpora.measuring import DigestCache, families_among, measure
from pytest_skillbench.corpora.tables.reader import read_table
from pytest_skillbench.corpora.tables.rows import ID, Role, SourceTable, TableRow
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import first_few, folded, printable, shortened
from pytest_skillbench.model.unit import (
    CORRECTED,
    DEV,
    HOLDOUT,
    PART_FACET,
    Corpus,
    Correction,
    Label,
    Unit,
    is_held_out,
)

_LABEL = Role("label", ("new_label", "correct_label", "corrected_label"))
_EXCLUDE = Role("exclude", ("excluded",))
_REASON = Role("reason", ("why",))
_COLUMNS = "Corrections have the columns id, label and reason."
_MAX_REASON = 1000
_DIGITS = re.compile(r"\d+")


class _CorrectionRow(NamedTuple):
    where: str
    name: str
    label: Label | None
    """None excludes the unit."""
    reason: str


def with_corrections(
    corpus: Corpus,
    datasets: Mapping[str, Dataset],
    name: str,
    of_every_kind: Callable[[], Sequence[Unit]],
) -> Corpus:
    """Applies the dataset's corrections, on top of those of the datasets that it includes."""
    lines: dict[str, _CorrectionRow] = {}
    for each in innermost_first(name, datasets):
        if own := list(_correction_rows(each, datasets[each])):
            try:
                lines |= _by_id(own, _as_named_by(each, name, datasets, corpus.units))
            except SetupError:  # the table may also speak of kinds that were not asked for
                lines |= _by_id(own, _as_named_by(each, name, datasets, of_every_kind()))
    if not lines:
        return corpus
    units, corrections, needless = [], [], []
    for unit in corpus.units:
        line = lines.get(unit.id)
        if line is None or line.label is unit.label:
            units.append(unit)
            needless += [unit.id] if line else []
            continue
        corrections.append(
            Correction(
                id=unit.id,
                published=unit.label,
                label=line.label,
                reason=line.reason,
                published_source=unit.label_source,
                held_out=is_held_out(unit.facets),
            )
        )
        if line.label:
            units.append(replace(unit, label=line.label, label_source=CORRECTED, presumed=False))
    if not units:
        raise SetupError(f"The corrections exclude every unit of {name}. Keep at least one.")
    warnings = corpus.info.warnings
    if needless:
        warnings += (
            f"The corrections give {first_few(needless)} the label that the corpus already has."
            " Remove those rows.",
        )
    info = corpus.info.model_copy(update={"corrections": tuple(corrections), "warnings": warnings})
    return replace(corpus, info=info, units=tuple(units), uncorrected=corpus.units)


def _as_named_by(
    inner: str, outer: str, datasets: Mapping[str, Dataset], units: Sequence[Unit]
) -> dict[str, Unit]:
    """The units of an included dataset, by the ids that they have when it is run alone."""
    if inner == outer:
        return {unit.id: unit for unit in units}
    prefixes = tuple(f"{printable(it)}/" for it in innermost_first(inner, datasets))
    return {it.id.removeprefix(prefixes[-1]): it for it in units if it.id.startswith(prefixes)}


def _by_id(lines: Sequence[_CorrectionRow], named: Mapping[str, Unit]) -> dict[str, _CorrectionRow]:
    """Matches each correction with its unit, and refuses a unit that is corrected twice."""
    lookup = UnitLookup(replace(unit, id=name) for name, unit in named.items())
    found: dict[str, _CorrectionRow] = {}
    for line in lines:
        unit_id = named[lookup.require_id(line.name, line.where)].id
        if unit_id in found:
            raise SetupError(
                f"{line.where}: {unit_id} is corrected twice. Remove this row, or the one at"
                f" {found[unit_id].where}."
            )
        found[unit_id] = line
    return found


def _correction_rows(name: str, dataset: Dataset) -> Iterator[_CorrectionRow]:
    table = _table(name, dataset)
    if not table.rows:
        return
    unit, label, exclude, reason = (it.column(table) for it in (ID, _LABEL, _EXCLUDE, _REASON))
    for role, column in (("id", unit), ("label", label or exclude), ("reason", reason)):
        if column is None:
            raise table.lacks(role, _COLUMNS)
    words = LabelWords(dataset.labels)
    for row in table.rows:
        if not row.word(unit):
            raise row.error("it has no id. Name the unit to correct.")
        new_label = _new_label(row, label, exclude, words)
        if not (why := " ".join(row.word(reason).split())):
            raise row.error("it has no reason. Say why the published label does not hold.")
        if len(why) > _MAX_REASON:
            raise row.error(f"its reason is over {_MAX_REASON:,} characters long. Shorten it.")
        yield _CorrectionRow(row.where, row.word(unit), new_label, why)


def _table(name: str, dataset: Dataset) -> SourceTable:
    if isinstance(given := dataset.corrections, Path):
        if not given.is_file():
            raise SetupError(
                f"{FILE_NAME}, [datasets.{name}]: corrections should be the file {given}, and"
                f" there is none. Correct the path, or make the file. {_COLUMNS}"
            )
        return read_table(given, _is_header, "label", may_be_empty=True)
    file = Path(FILE_NAME)
    rows = [
        TableRow.of(file, f"[datasets.{name}], correction {number}", fields.items())
        for number, fields in enumerate(given, start=1)
    ]
    return SourceTable(file, rows)


def _is_header(columns: Sequence[str]) -> bool:
    return ID.is_among(columns) and any(it.is_among(columns) for it in (_LABEL, _EXCLUDE, _REASON))


def _new_label(
    row: TableRow, label: str | None, exclude: str | None, words: LabelWords
) -> Label | None:
    """The label that a row gives, or None if it excludes the unit."""
    word, mark = row.word(label), row.word(exclude)
    is_excluded = folded(mark) in ("x", "exclude") or (yes_or_no(mark) if mark else False)
    if is_excluded is None:
        raise row.error(f"exclude is {shortened(mark, 40)!r}. Write yes, or leave it empty.")
    if folded(word) in ("exclude", "excluded") or (is_excluded and not word):
        return None
    if is_excluded:
        raise row.error("it gives a label and also excludes the unit. Choose one.")
    if found := words.named(word):
        return found
    problem = f"{shortened(word, 40)!r} is not a label" if word else "it has no label"
    raise row.error(f"{problem}. Use benign, suspicious, malicious or exclude.")


def with_holdout(corpus: Corpus, name: str, shares: Mapping[str, float]) -> Corpus:
    """Gives units the facet ``part``. ``shares`` has one for each dataset that has units.

    A family's part follows from a hash of its name, and from nothing else in the corpus or the
    run. So every machine agrees, new families move no old ones, and a larger share only adds.
    """
    if not any(shares.values()):
        return corpus

    def dataset_of(unit: Unit) -> str:
        return unit.facets[DATASET_FACET][0] if corpus.parts else name

    def own_name(unit: Unit) -> str:
        """The unit's family or id without the prefix that ``include`` adds."""
        prefix = "" if dataset_of(unit) == name else f"{dataset_of(unit)}/"
        return (unit.family or unit.id).removeprefix(prefix)

    def deal(family: Sequence[Unit]) -> None:
        if share := max(shares[dataset_of(unit)] for unit in family):
            # The first name, since a numbered corpus grows at its end.
            first = min(map(own_name, family), key=lambda it: (_in_counting_order(it), it))
            part = HOLDOUT if _draw(first) < share else DEV
            parts.update(dict.fromkeys((unit.id for unit in family), part))

    parts: dict[str, str] = {}
    # Labelled units go first and alone, so that no upload can move one. Their copies follow them.
    for family in _families(corpus, corpus.labelled_units):
        deal(family)
    has_unlabelled = len(corpus.labelled_units) < len(corpus.units)
    for family in _families(corpus, corpus.units) if has_unlabelled else ():
        unlabelled = [unit for unit in family if not unit.is_labelled]
        if dealt := {parts[unit.id] for unit in family if unit.id in parts}:
            part = HOLDOUT if HOLDOUT in dealt else DEV
            parts.update(dict.fromkeys((unit.id for unit in unlabelled), part))
        elif unlabelled:
            deal(unlabelled)
    units = (with_facet(unit, PART_FACET, parts.get(unit.id)) for unit in corpus.units)
    info = corpus.info.model_copy(update={"holdout": True})
    return replace(corpus, info=info, units=tuple(units))


def _families(corpus: Corpus, among: Sequence[Unit]) -> list[list[Unit]]:
    """Groups the units by family, blinded and one kind at a time, so no option changes them."""
    by_kind: dict[Sequence[str], list[Unit]] = defaultdict(list)
    for unit in among:
        by_kind[unit.facets["kind"]].append(unit)
    cache = DigestCache(corpus, blind=True)
    families = defaultdict(list)
    for kind, units in by_kind.items():
        measured = [(unit, measure(unit, True, cache)) for unit in units if not unit.family]
        found = families_among(measured, True, cache)
        for unit in units:
            family = unit.family or found.get(unit.id)
            families[kind, family, None if family else unit.id].append(unit)
    cache.save()
    return list(families.values())


def _in_counting_order(name: str) -> str:
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name)


def _draw(name: str) -> float:
    """Hashes a name to a number from 0 to 1. Changing this would reveal held-out units."""
    digest = hashlib.blake2b(f"holdout:{name}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest) / 2**64
