"""A label table whose rows name a folder, a zip or a file, or hold the skill's text."""

import os
from collections import Counter
from pathlib import Path

from pytest_skillbench.corpora.bounds import (
    Bounds,
    content_root,
    entries,
    is_file,
    subfolders,
)
from pytest_skillbench.corpora.format import CorpusRequest, Listing
from pytest_skillbench.corpora.skill_search import SKILL_FILE, is_skill
from pytest_skillbench.corpora.tables.facets import likely_main_facets
from pytest_skillbench.corpora.tables.labelled import LABELS_ONLY, LabelTable
from pytest_skillbench.corpora.tables.reader import TABLE_SUFFIXES
from pytest_skillbench.corpora.tables.rows import TableRow
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.unit import Content, Inline, Unusable

_STEMS = ("labels", "ground_truth", "suite")


def recognises(path: Path) -> bool:
    return bool(_tables_in(path)) if path.is_dir() else path.is_file()


def read(request: CorpusRequest) -> Listing:
    dataset = request.dataset
    file = _only_table(request.path) if request.path.is_dir() else request.path
    labels = LabelTable(file, dataset.columns, request.words)
    bounds = Bounds(content_root(dataset.root) or file.parent)
    by_id = {} if labels.path or labels.text else _skills_one_level_down(Path(bounds.root))
    units = labels.units(lambda row: _content(row, labels, bounds, by_id), labels.other_columns())
    warnings = []
    if request.need_files and all(isinstance(unit.content, Unusable) for unit in units):
        if not (labels.path or labels.text):
            raise SetupError(
                f"{file} has no path or text column, and no id names a folder in {bounds.root}."
                " Add one, or score a predictions file against it with: skillbench score"
            )
        warnings.append(
            f"None of the listed skills is in {bounds.root}."
            " If the paths start from another folder, set root in datasets.toml."
        )
    three_way = labels.label == "judgment"  # a table derived from SkillTrustBench's
    return Listing(units, warnings, main_facets=likely_main_facets(units), three_way=three_way)


def _tables_in(folder: Path) -> list[Path]:
    files = (Path(entry.path) for entry in entries(folder) if is_file(entry))
    return [it for it in files if it.stem.lower() in _STEMS and it.suffix.lower() in TABLE_SUFFIXES]


def _only_table(folder: Path) -> Path:
    tables = _tables_in(folder)
    if len(tables) != 1:
        found = " and ".join(table.name for table in tables) or "no labels.csv"
        raise SetupError(f"{folder} holds {found}. Give the path of the table itself.")
    return Bounds(folder).required(tables[0])


def _skills_one_level_down(root: Path) -> dict[str, str]:
    """The path of each name that occurs once, so that the id ``a`` finds ``skills/a``."""
    groups = [it for it in subfolders(root) if os.access(it, os.R_OK) and not is_skill(it)]
    found = [(it.name, f"{group.name}/{it.name}") for group in groups for it in subfolders(group)]
    names = Counter(name for name, _ in found)
    return {name: path for name, path in found if names[name] == 1 and not (root / name).exists()}


def _content(row: TableRow, labels: LabelTable, bounds: Bounds, by_id: dict[str, str]) -> Content:
    path, text = row.word(labels.path), row.text(labels.text)
    if path and text.strip():
        raise row.error(
            f"it has both a {labels.path} and a {labels.text}. Leave one empty, or switch one off"
            ' in datasets.toml: columns = { text = "" }'
        )
    if path:
        return bounds.listed(path, row.where)
    if text.strip():
        return Inline({SKILL_FILE: text})
    if labels.path or labels.text:
        return Unusable("missing", f"{row.where}: the row names no files and holds no text.")
    unit_id = row.word(labels.id)
    try:
        return bounds.listed(by_id.get(unit_id, unit_id), row.where)
    except SetupError:  # an id need not be a path
        return LABELS_ONLY
