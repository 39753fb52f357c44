"""Skills at any depth, each with an _expected.json, in our keys or in those of Cisco's sets."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pytest_skillbench.corpora.bounds import CorpusRoot, id_of
from pytest_skillbench.corpora.datasets import LabelWords
from pytest_skillbench.corpora.format import CorpusRequest, Listing
from pytest_skillbench.corpora.skill_search import is_skill, subfolders
from pytest_skillbench.corpora.tables.labelled import (
    facets_of,
    label_in,
    likely_main_facets,
    markers_in,
)
from pytest_skillbench.corpora.tables.reader import read_lines
from pytest_skillbench.corpora.tables.rows import Fields, TableRow
from pytest_skillbench.corpora.tables.structured import json_documents
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import counted, first_few, printable
from pytest_skillbench.model.unit import Folder, Label, Unit

# Recognising must be quick, and reading must lose no skill.
_DEPTH_TO_RECOGNISE, _MAX_DEPTH = 5, 100
# Ours, and the bookkeeping of Cisco's evaluation sets.
_NOT_FACETS = (
    *("id", "name", "label", "family", "expect", "expected_findings"),
    *("case_id", "skill_name", "schema_version", "evaluation_quality", "package_label"),
    *("expected_safe", "expected_verdict", "is_malicious"),
)
ANSWER_FILE = "_expected.json"
_THREE_WAY_KEYS = ("label", "package_label")
_TWO_WAY_KEYS = ("expected_safe", "is_malicious", "expected_verdict")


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
    bounds = CorpusRoot(root)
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
    """Yields each skill below a folder. It enters no link and no skill, which may hold fixtures."""
    is_closed = folder.is_symlink() or not os.access(folder, os.R_OK)
    if is_closed or _has_answer(folder) or is_skill(folder):
        yield folder
    elif depth:
        for subfolder in subfolders(folder):
            yield from _skills(subfolder, depth - 1)


def _has_answer(folder: Path) -> bool:
    return os.path.isfile(os.path.join(folder, ANSWER_FILE))


def read_answer(file: Path) -> TableRow:
    """Reads an _expected.json as one row."""
    match json_documents(file, read_lines(file)):
        case [Fields() as fields]:
            return TableRow.of(file, f"line {fields.line}", fields.pairs)
    raise SetupError(f'{file} should hold one object, such as {{"label": "malicious"}}.')


def answer_label(row: TableRow, words: LabelWords) -> Label | None:
    """The label that an answer file gives, if any. Keys that disagree are an error."""
    if row.word("package_label") == "contextual_risk":
        return Label.SUSPICIOUS
    said = {key: label_in(row, key, words) for key in _THREE_WAY_KEYS if row.word(key)}
    if Label.SUSPICIOUS not in said.values():  # which a yes or a no can neither confirm nor deny
        said |= {key: label_in(row, key, words) for key in _TWO_WAY_KEYS if row.word(key)}
    if len(set(said.values())) > 1:
        raise row.error(f"{' and '.join(said)} give different labels. Keep one of them.")
    return next(iter(said.values()), None)


def answer_markers(row: TableRow) -> tuple[str, ...]:
    """An answer file's markers: our ``expect``, or the kinds of Cisco's ``expected_findings``."""
    findings = row.cells.get("expected_findings")
    if "expect" in row.cells or not findings:
        return markers_in(row, "expect", flat=False)
    kinds = list(map(_kind_of, findings if isinstance(findings, list) else [findings]))
    if not all(kinds):
        raise row.error(
            "each of expected_findings needs a category or a rule_id,"
            ' as in [{"category": "prompt_injection"}].'
        )
    return markers_in(
        replace(row, cells={"expect": list(dict.fromkeys(kinds))}), "expect", flat=False
    )


def _kind_of(finding: object) -> str:
    """A finding's category, which another scanner may use too, or else its rule."""
    if isinstance(finding, dict):
        finding = finding.get("category") or finding.get("rule_id")
    return finding.strip() if isinstance(finding, str) else ""
