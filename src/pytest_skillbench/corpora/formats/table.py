"""A label table whose rows name a folder, a zip or a file, or hold the skill's text."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_skillbench.corpora.bounds import CorpusRoot, content_root
from pytest_skillbench.corpora.format import CorpusRequest, Listing
from pytest_skillbench.corpora.skill_search import (
    FOLDER_KEYS_ADVICE,
    entries,
    is_file,
    is_skill,
    subfolders,
)
from pytest_skillbench.corpora.tables.bundles import holds_files, holds_records, inline_content
from pytest_skillbench.corpora.tables.labelled import (
    LABELS_ONLY,
    LabelTable,
    likely_main_facets,
    unusable_row_warnings,
)
from pytest_skillbench.corpora.tables.reader import TABLE_SUFFIXES
from pytest_skillbench.corpora.tables.rows import TableRow
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import first_few
from pytest_skillbench.model.unit import Content, Inline, LoneFile, Unit, Unusable, is_skill_file

_STEMS = ("labels", "ground_truth", "suite")
_FILES_COLUMN = re.compile(r"(\w+_)?(files|bundle|attachments|scripts?|code)(_(contents?|text))?")


def recognises(path: Path) -> bool:
    return bool(tables_in(path)) if path.is_dir() else path.is_file()


def read(request: CorpusRequest) -> Listing:
    dataset = request.dataset
    file = _only_table(request.path) if request.path.is_dir() else request.path
    if is_skill_file(file.name):
        raise SetupError(f"{file} is one skill's own file, not a table. {FOLDER_KEYS_ADVICE}")
    labels = LabelTable(file, dataset.columns, request.words)
    bounds = CorpusRoot(content_root(dataset.root) or file.parent)
    has_content = labels.path or labels.text or labels.files
    by_id = {} if has_content else _skills_one_level_down(Path(bounds.root))
    units = labels.units(
        lambda row: _content(row, labels, bounds, by_id),
        labels.other_columns(),
        dataset.main_facets or (),
    )
    warnings = []
    if request.need_files:
        is_none_usable = all(isinstance(unit.content, Unusable) for unit in units)
        if is_none_usable and not has_content:
            raise SetupError(
                f"{file} has no path or text column, and no id names a folder in {bounds.root}."
                " Add one, or score a predictions file against it with: skillbench score"
            )
        if is_none_usable and labels.path:
            warnings.append(
                f"None of the listed skills is in {bounds.root}."
                " If the paths start from another folder, set root in datasets.toml."
            )
        warnings += _dropped_file_warnings(labels, units, dataset.columns.files)
    return Listing(
        units,
        warnings,
        main_facets=likely_main_facets(units),
        three_way=labels.label == "judgment",  # a table derived from SkillTrustBench's
        columns=labels.uses,
    )


def _dropped_file_warnings(
    labels: LabelTable, units: Sequence[Unit], chosen: str | None
) -> Iterator[str]:
    """Warns of files in the table that are not staged, which a scanner would seem to miss."""
    rows = list(zip(labels.table.rows, units, strict=True))
    in_table = [unit for row, unit in rows if not row.word(labels.path)]
    if labels.text or labels.files:
        yield from unusable_row_warnings(in_table)
    on_disk = [
        unit.id
        for row, unit in rows
        if row.word(labels.path) and holds_records(row.cells.get(labels.files or ""))
    ]
    if on_disk:
        yield (
            f"The column {labels.files} is not staged for rows that have a {labels.path}:"
            f" {first_few(on_disk)}. Put those files in the skill's folder."
        )
    inline = ((it.id, it.content.files) for it in in_table if isinstance(it.content, Inline))
    if headless := [name for name, files in inline if not any(map(is_skill_file, files))]:
        yield (
            f"There is no SKILL.md among the files of {first_few(headless)}. If another column"
            ' holds it, name that in datasets.toml: columns.text = "..."'
        )
    if replaced := [unit.id for row, unit in rows if _has_two_main_files(row, labels)]:
        yield (
            f"Beside their {labels.text}, some rows have in {labels.files} another SKILL.md, which"
            f" is not staged: {first_few(replaced)}. Keep one of the two."
        )
    if chosen == "" or not any(isinstance(unit.content, Inline | LoneFile) for unit in units):
        return
    for column in labels.other_columns().values():
        is_named_for_files = _FILES_COLUMN.fullmatch(column) and labels.has_any(
            column, _names_files
        )
        if is_named_for_files or labels.has_any(column, holds_files):
            yield (
                f"The column {column} seems to hold more of each skill, which is not staged. Make"
                " it a list of path and content, and name it in datasets.toml:"
                f' columns.files = "{column}". If it holds no files, write columns.files = "".'
            )


def _has_two_main_files(row: TableRow, labels: LabelTable) -> bool:
    if not (labels.files and (text := row.word(labels.text))):
        return False
    bundle = inline_content(row, "", labels.files)
    files = bundle.files if isinstance(bundle, Inline) else {}
    return any(is_skill_file(name) and files[name].strip() != text for name in files)


def _names_files(cell: object) -> bool:
    """Whether a cell names a file or holds one, going by a suffix or a line break."""
    text = " ".join(map(str, cell)) if isinstance(cell, list) else str(cell)
    return bool(re.search(r"\w\.[A-Za-z]|\n", text))


def tables_in(folder: Path) -> list[Path]:
    """The files in a folder that are named like a label table."""
    files = (Path(entry.path) for entry in entries(folder) if is_file(entry))
    return [it for it in files if it.stem.lower() in _STEMS and it.suffix.lower() in TABLE_SUFFIXES]


def _only_table(folder: Path) -> Path:
    tables = tables_in(folder)
    if len(tables) != 1:
        found = " and ".join(table.name for table in tables) or "no labels.csv"
        raise SetupError(f"{folder} holds {found}. Give the path of the table itself.")
    return CorpusRoot(folder).required(tables[0])


def _skills_one_level_down(root: Path) -> dict[str, str]:
    """The path of each name that occurs once, so that the id ``a`` finds ``skills/a``."""
    groups = [it for it in subfolders(root) if os.access(it, os.R_OK) and not is_skill(it)]
    found = [(it.name, f"{group.name}/{it.name}") for group in groups for it in subfolders(group)]
    names = Counter(name for name, _ in found)
    return {name: path for name, path in found if names[name] == 1 and not (root / name).exists()}


def _content(
    row: TableRow, labels: LabelTable, bounds: CorpusRoot, by_id: dict[str, str]
) -> Content:
    path, text = row.word(labels.path), row.text(labels.text)
    if path and text.strip():
        raise row.error(
            f"it has both a {labels.path} and a {labels.text}. Leave one empty, or switch one off"
            ' in datasets.toml: columns = { text = "" }'
        )
    if path:
        return bounds.listed(path, row.where)
    if labels.path or labels.text or labels.files:
        return inline_content(row, text, labels.files)
    unit_id = row.word(labels.id)
    try:
        return bounds.listed(by_id.get(unit_id, unit_id), row.where)
    except SetupError:  # an id need not be a path
        return LABELS_ONLY
