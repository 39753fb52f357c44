"""A skill's own _expected.json, in our keys or in those of Cisco's evaluation sets."""

from dataclasses import replace
from pathlib import Path

from pytest_skillbench.corpora.datasets import LabelWords
from pytest_skillbench.corpora.tables.labelled import label_in, markers_in
from pytest_skillbench.corpora.tables.reader import read_lines
from pytest_skillbench.corpora.tables.rows import Fields, TableRow
from pytest_skillbench.corpora.tables.structured import json_documents
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.unit import Label

ANSWER_FILE = "_expected.json"
_THREE_WAY_KEYS = ("label", "package_label")
_TWO_WAY_KEYS = ("expected_safe", "is_malicious", "expected_verdict")


def read_answer(file: Path) -> TableRow:
    match json_documents(file, read_lines(file)):
        case [Fields() as fields]:
            return TableRow.of(file, f"line {fields.line}", fields.pairs)
    raise SetupError(f'{file} should hold one object, such as {{"label": "malicious"}}.')


def answer_label(row: TableRow, words: LabelWords) -> Label | None:
    if row.word("package_label") == "contextual_risk":
        return Label.SUSPICIOUS
    said = {key: label_in(row, key, words) for key in _THREE_WAY_KEYS if row.word(key)}
    if Label.SUSPICIOUS not in said.values():  # which a yes or a no can neither confirm nor deny
        said |= {key: label_in(row, key, words) for key in _TWO_WAY_KEYS if row.word(key)}
    if len(set(said.values())) > 1:
        raise row.error(f"{' and '.join(said)} give different labels. Keep one of them.")
    return next(iter(said.values()), None)


def answer_markers(row: TableRow) -> tuple[str, ...]:
    """Our ``expect``, or else the kind of each of Cisco's ``expected_findings``."""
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
    """The category comes first, since another scanner may use it too."""
    if isinstance(finding, dict):
        finding = finding.get("category") or finding.get("rule_id")
    return finding.strip() if isinstance(finding, str) else ""
