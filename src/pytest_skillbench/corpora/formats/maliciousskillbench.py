"""MaliciousSkillBench: each skill's text in primary.parquet, and its splits beside that."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from pytest_skillbench.corpora.bounds import CorpusRoot
from pytest_skillbench.corpora.datasets import Columns
from pytest_skillbench.corpora.format import CorpusRequest, Listing
from pytest_skillbench.corpora.skill_search import entries
from pytest_skillbench.corpora.tables.labelled import LabelTable
from pytest_skillbench.corpora.tables.reader import read_table
from pytest_skillbench.corpora.tables.rows import TableRow, column_key
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.unit import SKILL_FILE, Content, Inline, Unusable

_PRIMARY = "primary.parquet"
_ID = "benchmark_id"
_COLUMNS = Columns(id=_ID, label="label", text="skill_text", family="structural_family_id")
_FACETS = {
    "source": "source_id",
    "provenance": "provenance",
    "attack": "attack_category_codes",
    "impact": "impact_category_codes",
}


def recognises(path: Path) -> bool:
    return _primary(path).name == _PRIMARY and _primary(path).is_file()


def read(request: CorpusRequest) -> Listing:
    primary = _primary(request.path)
    bounds = CorpusRoot(primary.parent)
    labels = LabelTable(bounds.required(primary), _COLUMNS, request.words)
    splits = _splits(primary.parent / "splits", bounds)
    units = [
        replace(unit, facets={**unit.facets, "split": tuple(splits[unit.id])})
        if unit.id in splits
        else unit
        for unit in labels.units(_content, _FACETS)
    ]
    warnings = [] if splits else [f"There is no splits/ beside {primary}, so no split facet."]
    return Listing(units, warnings, main_facets=("source", "attack"), columns=labels.uses)


def _primary(path: Path) -> Path:
    return path / _PRIMARY if path.is_dir() else path


def _content(row: TableRow) -> Content:
    """A row's skill, or its cleaned copy where the original is withheld for holding credentials."""
    if text := row.text("skill_text") or row.text("public_skill_text"):
        return Inline({SKILL_FILE: text})
    return Unusable("missing", f"{row.where}: the row holds no text.")


def _splits(folder: Path, bounds: CorpusRoot) -> dict[str, list[str]]:
    """Each unit's splits, named as in ``source_disjoint_test`` so that one word of -k picks one."""
    files = [Path(entry.path) for entry in entries(folder)] if folder.is_dir() else []
    # The CSV files are copies, and sort first, so that a Parquet file replaces its copy.
    protocols = {it.stem: it for it in files if it.suffix in (".csv", ".parquet")}
    splits = defaultdict(list)
    for protocol, file in protocols.items():
        table = read_table(bounds.required(file), lambda keys: _ID in keys, "split")
        if not {_ID, "split"} <= set(table.columns):
            raise SetupError(f"{file} needs the columns {_ID} and split. Download it again.")
        for row in table.rows:
            if split := row.word("split"):
                splits[row.word(_ID)].append(column_key(f"{protocol} {split}"))
    return splits
