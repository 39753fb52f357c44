"""Reads the verdicts that a scanner gave elsewhere, from a table."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pytest_skillbench.corpora.labels import LabelWords, answer, folded
from pytest_skillbench.corpora.lookup import UnitLookup
from pytest_skillbench.corpora.tables.reader import read_table
from pytest_skillbench.corpora.tables.rows import TableRow, column_key
from pytest_skillbench.model.scan import Failed, Outcome, Result, Scan, Scored
from pytest_skillbench.model.text import counted, first_few, printable, shortened
from pytest_skillbench.model.unit import Label, Unit
from pytest_skillbench.predictions.columns import Chosen, ResultColumns, find_columns, is_header

_FAILURES = {it.value: it for it in Outcome if it is not Outcome.SCORED} | {
    "timed_out": Outcome.TIMEOUT,
    "skipped": Outcome.NOT_SCANNED,
    **dict.fromkeys(("partial", "incomplete"), Outcome.DEGRADED),
    **dict.fromkeys(("errored", "failed", "failure", "crashed", "exception"), Outcome.ERROR),
}
_NO_FAILURE = re.compile(r"(^|_)(no|without|0)_[^_]+")
# What programs and spreadsheets write in an error column when there was none.
_NO_ERROR = {"", "none", "null", "nil", "nan", "na", "n_a", "ok", "no_error"}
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
    reading: str = ""
    """A sentence that says how the input was read."""


def read_predictions(
    file: Path,
    units: Sequence[Unit],
    chosen: Chosen,
    *,
    threshold: float | None = None,
    holds_labels: bool = False,
) -> Predictions:
    """``threshold`` gives the verdicts of a table that has only scores.

    ``holds_labels`` says that the corpus was read from this same file.
    """
    table = read_table(file, partial(is_header, chosen), "prediction")
    columns = find_columns(table, chosen, has_threshold=threshold is not None)
    lookup, reader = UnitLookup(units), _RowReader(columns, threshold)
    results: dict[str, tuple[Result, TableRow]] = {}
    unmatched = []
    for row in table.rows:
        name = row.word(columns.id)
        # A spreadsheet's guard against formulas is no part of the id.
        unit_id = lookup.find(name, row.where) or lookup.find(name.removeprefix("'"), row.where)
        if unit_id is None:
            unmatched.append(f"{shortened(name, 60)!r} ({row.place})")
        else:
            latest = reader.result(row), row
            results[unit_id] = _kept(unit_id, results.get(unit_id, latest), latest)
    scored = [it for it, _ in results.values() if isinstance(it, Scored)]
    columns.refuse_the_truth(
        *_agreement(columns, results, units),
        holds_labels=holds_labels,
        score_agrees=_score_agrees(scored),
    )
    scanners = {it for row in table.rows if isinstance(it := row.cells.get("scanner"), str)}
    return Predictions(
        scans={unit_id: Scan(result=result) for unit_id, (result, _) in results.items()},
        unmatched=unmatched,
        scanner=scanners.pop().strip() if len(scanners) == 1 else None,
        warnings=reader.warnings(),
        reading=columns.described(yes_or_no=reader.met_yes_or_no),
    )


def _agreement(
    columns: ResultColumns, results: Mapping[str, tuple[Result, TableRow]], units: Sequence[Unit]
) -> tuple[int, int]:
    """How many cells of the first verdict column repeat the unit's label, and of how many."""
    agreeing = compared = 0
    for unit in units if columns.verdicts else ():
        result, row = results.get(unit.id, (None, None))
        if row and isinstance(result, Scored) and (said := row.spelled(columns.verdicts[0])):
            # A truth of 0 and 1 has no room for suspicious, and may have put it on either side.
            is_between = unit.label is Label.SUSPICIOUS and answer(said) is not None
            agreeing += is_between or result.verdict is unit.label
            compared += 1
    return agreeing, compared


def _score_agrees(results: Sequence[Scored]) -> bool:
    """Whether the verdicts could have come from the scores, whichever way those point."""
    flagged, cleared = (
        [it.score for it in results if it.verdict is verdict and it.score is not None]
        for verdict in (Label.MALICIOUS, Label.BENIGN)
    )
    return not (flagged and cleared) or min(flagged) > max(cleared) or max(flagged) < min(cleared)


def _kept(
    unit_id: str, earlier: tuple[Result, TableRow], later: tuple[Result, TableRow]
) -> tuple[Result, TableRow]:
    """A retry's verdict replaces a failure. Between two verdicts, there is no telling."""
    (old, old_row), (new, new_row) = earlier, later
    if isinstance(old, Failed):
        return earlier if new is NO_PREDICTION else later
    if isinstance(new, Scored) and (new.verdict, new.score) != (old.verdict, old.score):
        raise new_row.error(
            f"{unit_id!r} already has another prediction, at {old_row.place}. Keep one of them."
        )
    return earlier


class _RowReader:
    def __init__(self, columns: ResultColumns, threshold: float | None) -> None:
        self.met_yes_or_no = False
        self._columns = columns
        self._threshold = threshold
        self._yes = Label.BENIGN if columns.yes_is_safe else Label.MALICIOUS
        self._words = LabelWords()
        self._odd_scores: list[str] = []

    def result(self, row: TableRow) -> Result:
        columns = self._columns
        answers = map(row.spelled, columns.verdicts or [columns.score or ""])
        said = shortened(next(filter(None, answers), ""), 80)
        if outcome := self._stated_failure(row, said):
            return Failed.model_validate(
                {
                    "outcome": outcome,
                    "reason": shortened(column_key(row.spelled("reason")), 40) or "reported",
                    "message": f"{row.where}: the scan is reported to have ended as {outcome}.",
                    "said": said or None,
                }
            )
        if not said:
            return NO_PREDICTION
        score = self._score_in(row)
        verdict = self._verdict(said, score)
        if verdict is None:
            wanted = "benign, normal, suspicious or malicious" if columns.verdicts else "a number"
            message = f"{row.where}: {said!r} is not {wanted}."
            return Failed(
                outcome=Outcome.ERROR, reason="invalid_prediction", message=message, said=said
            )
        risks = tuple(map(printable, row.words(columns.risk))) if columns.risk else None
        return Scored(verdict=verdict, said=said, score=score, risks=risks)

    def warnings(self) -> list[str]:
        if not self._odd_scores:
            return []
        count = counted(len(self._odd_scores), "score")
        return [
            f"Left out {count} that could not be read as a number: {first_few(self._odd_scores)}"
        ]

    def _verdict(self, said: str, score: float | None) -> Label | None:
        if self._columns.verdicts:
            self.met_yes_or_no |= answer(said) is not None
            return self._words.read(said, yes=self._yes)
        if score is None or self._threshold is None:
            return None
        return Label.MALICIOUS if score >= self._threshold else Label.BENIGN

    def _stated_failure(self, row: TableRow, said: str) -> Outcome | None:
        """Harnesses often write a default verdict beside an error, and it must not count."""
        for column in self._columns.outcomes:
            word = row.spelled(column)
            if column == "success" and answer(word) is False:
                return Outcome.ERROR
            outcome = _failure_in(word)
            # As a status, "rejected" is what a registry did with the skill.
            if outcome and (outcome is not Outcome.REJECTED or column == "outcome"):
                return outcome
        if outcome := _FAILURES.get(column_key(said).removeprefix("scan_")):
            return outcome
        for column in self._columns.errors:
            word = row.spelled(column)
            if column_key(word) not in _NO_ERROR and answer(word) is not False:
                return Outcome.TIMEOUT if column == "timed_out" else Outcome.ERROR
        return None

    def _score_in(self, row: TableRow) -> float | None:
        text = row.spelled(self._columns.score)
        score = _number(text)
        if text and score is None:
            self._odd_scores.append(f"{shortened(text, 20)!r} ({row.place})")
        return score


def _failure_in(status: str) -> Outcome | None:
    """Also in a longer status, such as ``parse_error`` or ``ERROR: timeout``."""
    key = column_key(status)
    if key in _FAILURES:
        return _FAILURES[key]
    told = _NO_FAILURE.sub("", key)
    found = (it for word, it in _FAILURES.items() if re.search(f"(^|_){word}s?(_|$)", told))
    return next(found, None)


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
