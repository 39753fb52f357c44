"""Reads the verdicts that a scanner gave elsewhere, from a table."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_skillbench.corpora.labels import LabelWords, folded
from pytest_skillbench.corpora.lookup import UnitLookup
from pytest_skillbench.corpora.tables.columns import ID, PATH, RISK, Role, names_units
from pytest_skillbench.corpora.tables.labelled import label_for
from pytest_skillbench.corpora.tables.reader import read_table
from pytest_skillbench.corpora.tables.rows import Row, Table, column_key
from pytest_skillbench.model.scan import Failed, Outcome, Result, Scan, Scored
from pytest_skillbench.model.text import counted, first_few, printable, shortened

# SkillTrustBench's scorer takes the first of these that a row fills in, and so do we.
_VERDICT_COLUMNS = ("prediction", "scanner_verdict", "verdict")
_OTHER_VERDICT = Role(
    "prediction",
    ("predicted", "predicted_label", "pred", "flagged"),
    ("label", "is_malicious", "malicious", "is_safe", "safe"),
)
_SCORE = Role("score", ("risk_score",), ("max_score",))
_PREDICTED_RISK = Role("predicted_risk_labels", (RISK.name, *RISK.synonyms))
_FAILURES = frozenset(Outcome) - {Outcome.SCORED}
# 1,234 is ambiguous, and fits neither.
_DECIMAL_COMMA = re.compile(r"[+-]?(0,\d+|\d+,(\d{1,2}|\d{4,})|\d{1,3}(\.\d{3})+,\d+)")
_THOUSANDS_COMMAS = re.compile(r"[+-]?\d{1,3}(,\d{3})+\.\d+")

NO_PREDICTION = Failed(
    outcome=Outcome.NOT_SCANNED, reason="no_prediction", message="There is no prediction for it."
)


@dataclass(frozen=True)
class Predictions:
    scans: dict[str, Scan]
    """By unit id."""
    unmatched: list[str]
    """The names that fit no unit."""
    scanner: str | None = None
    warnings: Sequence[str] = ()


def read_predictions(file: Path, lookup: UnitLookup) -> Predictions:
    table = read_table(file, _is_header, "prediction")
    reader = _Reader(table)
    results: dict[str, tuple[Result, Row]] = {}
    unmatched = []
    for row in table.rows:
        name = row.word(reader.id)
        # A spreadsheet's guard against formulas is no part of the id.
        unit_id = lookup.find(name, row.where) or lookup.find(name.removeprefix("'"), row.where)
        if unit_id is None:
            unmatched.append(f"{shortened(name, 60)!r} ({row.place})")
        else:
            latest = reader.result(row), row
            results[unit_id] = _kept(unit_id, results.get(unit_id, latest), latest)
    scanners = {it for row in table.rows if isinstance(it := row.cells.get("scanner"), str)}
    return Predictions(
        scans={unit_id: Scan(result=result) for unit_id, (result, _) in results.items()},
        unmatched=unmatched,
        scanner=scanners.pop().strip() if len(scanners) == 1 else None,
        warnings=reader.warnings(),
    )


def _is_header(keys: Sequence[str]) -> bool:
    has_verdict = _OTHER_VERDICT.is_among(keys) or any(it in keys for it in _VERDICT_COLUMNS)
    return has_verdict and names_units(keys)


def _kept(
    unit_id: str, earlier: tuple[Result, Row], later: tuple[Result, Row]
) -> tuple[Result, Row]:
    """A retry's verdict replaces a failure. Between two verdicts, there is no telling."""
    (old, old_row), (new, new_row) = earlier, later
    if isinstance(old, Failed):
        return earlier if new is NO_PREDICTION else later
    if isinstance(new, Scored) and (new.verdict, new.score) != (old.verdict, old.score):
        raise new_row.error(
            f"{unit_id!r} already has another prediction, at {old_row.place}. Keep one of them."
        )
    return earlier


class _Reader:
    def __init__(self, table: Table) -> None:
        self.id = ID.column(table) or PATH.column(table)
        self._verdicts = [it for it in _VERDICT_COLUMNS if it in table.columns]
        if not self._verdicts and (other := _OTHER_VERDICT.column(table)):
            self._verdicts = [other]
        for role, found in (("id", self.id), ("prediction", self._verdicts)):
            if not found:
                raise table.lacks(role, f"Name one {role!r}.")
        self._score = _SCORE.column(table)
        self._risk = _PREDICTED_RISK.column(table)
        self._words = LabelWords()
        self._odd_scores: list[str] = []

    def result(self, row: Row) -> Result:
        filled = (it for it in self._verdicts if row.spelled(it))
        column = next(filled, self._verdicts[0])
        said = shortened(row.spelled(column), 80)
        if failure := _stated_failure(row, said):
            return failure
        if not said:
            return NO_PREDICTION
        verdict = label_for(said, column, self._words)
        if verdict is None:
            message = f"{row.where}: {said!r} is not benign, normal, suspicious or malicious."
            return Failed(
                outcome=Outcome.ERROR, reason="invalid_prediction", message=message, said=said
            )
        risks = tuple(map(printable, row.words(self._risk))) if self._risk else None
        return Scored(verdict=verdict, said=said, score=self._score_in(row), risks=risks)

    def warnings(self) -> list[str]:
        if not self._odd_scores:
            return []
        count = counted(len(self._odd_scores), "score")
        return [
            f"Left out {count} that could not be read as a number: {first_few(self._odd_scores)}"
        ]

    def _score_in(self, row: Row) -> float | None:
        text = row.spelled(self._score)
        score = _number(text)
        if text and score is None:
            self._odd_scores.append(f"{shortened(text, 20)!r} ({row.place})")
        return score


def _number(text: str) -> float | None:
    text = folded(text).replace(" ", "").replace("\N{MINUS SIGN}", "-")
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(".", "").replace(",", ".")
    elif _THOUSANDS_COMMAS.fullmatch(text):
        text = text.replace(",", "")
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _stated_failure(row: Row, said: str) -> Failed | None:
    """A row may say that its scan failed, and then its verdict does not count."""
    outcome = column_key(row.spelled("outcome"))
    if outcome not in _FAILURES:
        outcome = column_key(said).removeprefix("scan_")
    if not said and row.spelled("error") and outcome not in _FAILURES:
        outcome = Outcome.ERROR
    if outcome not in _FAILURES:
        return None
    return Failed.model_validate(
        {
            "outcome": Outcome(outcome),
            "reason": shortened(column_key(row.spelled("reason")), 40) or "reported",
            "message": f"{row.where}: the scan is reported to have ended as {outcome}.",
            "said": said or None,
        }
    )
