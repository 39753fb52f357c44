"""Skills at any depth, each with its own answer in an _expected.json."""

import os
from collections.abc import Iterator
from pathlib import Path

from pytest_skillbench.corpora.answer_file import (
    ANSWER_FILE,
    answer_label,
    answer_markers,
    read_answer,
)
from pytest_skillbench.corpora.bounds import Bounds, id_of, is_skill, subfolders
from pytest_skillbench.corpora.datasets import LabelWords
from pytest_skillbench.corpora.format import CorpusRequest, Listing
from pytest_skillbench.corpora.tables.labelled import facets_of, likely_main_facets
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import counted, first_few, printable
from pytest_skillbench.model.unit import Folder, Unit

# Recognising must be quick, and reading must lose no skill.
_DEPTH_TO_RECOGNISE, _MAX_DEPTH = 5, 100
# Ours, and the bookkeeping of Cisco's evaluation sets.
_NOT_FACETS = (
    *("id", "name", "label", "family", "expect", "expected_findings"),
    *("case_id", "skill_name", "schema_version", "evaluation_quality", "package_label"),
    *("expected_safe", "expected_verdict", "is_malicious"),
)


def recognises(path: Path) -> bool:
    if not path.is_dir():
        return False
    words = LabelWords()
    is_label_folder = [words.named(folder.name) for folder in subfolders(path)]
    if is_label_folder and all(is_label_folder):
        return False
    answered = [_has_answer(skill) for skill in _skills(path, _DEPTH_TO_RECOGNISE)]
    # A few answer files in label folders add markers, and leave the folders to give the labels.
    return any(answered) and (not any(is_label_folder) or sum(answered) * 2 > len(answered))


def read(request: CorpusRequest) -> Listing:
    root, words = request.path, request.words
    if not root.is_dir():
        raise SetupError(f"{root} is not a folder. Give the folder that holds the skills.")
    bounds = Bounds(root)
    rows, left_out = {}, []
    for skill in _skills(root, _MAX_DEPTH):
        name = id_of(*(skill.relative_to(root).parts or [root.name]))
        if _has_answer(skill) and bounds.resolve(skill / ANSWER_FILE):
            rows[name, skill] = row = read_answer(skill / ANSWER_FILE)
            if skill != root and skill.parent != root:
                row.cells.setdefault("category", [skill.parent.name])
        else:
            left_out.append(name)
    keys = dict.fromkeys(key for row in rows.values() for key in row.cells)
    columns = {key.removesuffix("_labels"): key for key in keys if key not in _NOT_FACETS}
    units = []
    for ((name, skill), row), facets in zip(
        rows.items(),
        facets_of(list(rows.values()), columns, request.dataset.main_facets or ()),
        strict=True,
    ):
        label = answer_label(row, words)
        if label is None:
            raise row.error('it gives no label. Add one, as in {"label": "malicious"}.')
        content = Folder(str(root)) if skill == root else bounds.content(str(skill))
        family = printable(row.word("family")) or None
        markers = answer_markers(row)
        units.append(Unit(name, label, content, facets, ANSWER_FILE, family=family, expect=markers))
    warning = (
        f"Left out {counted(len(left_out), 'skill')} with no {ANSWER_FILE} inside the corpus:"
        f" {first_few(left_out)}"
    )
    return Listing(units, [warning] if left_out else [], main_facets=likely_main_facets(units))


def _skills(folder: Path, depth: int) -> Iterator[Path]:
    """Stops at each skill, since one may hold fixtures that look like skills, and at links."""
    is_closed = folder.is_symlink() or not os.access(folder, os.R_OK)
    if is_closed or _has_answer(folder) or is_skill(folder):
        yield folder
    elif depth:
        for subfolder in subfolders(folder):
            yield from _skills(subfolder, depth - 1)


def _has_answer(folder: Path) -> bool:
    return os.path.isfile(os.path.join(folder, ANSWER_FILE))
