"""Reads the verdicts that a scanner gave elsewhere, from a table."""

import json
import math
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from pytest_skillbench.corpora.datasets import LabelWords, yes_or_no
from pytest_skillbench.corpora.lookup import UnitLookup
from pytest_skillbench.corpora.tables.reader import read_table
from pytest_skillbench.corpora.tables.rows import SourceTable, TableRow, column_key
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.policy import Cell, Policy
from pytest_skillbench.model.scan import Failed, Outcome, Result, Scan, Scored
from pytest_skillbench.model.text import counted, first_few, folded, printable, shortened
from pytest_skillbench.model.unit import Label, Unit
from pytest_skillbench.predictions.columns import Chosen, ResultColumns, find_columns, is_header

_FAILURES = {it.value: it for it in Outcome if it is not Outcome.SCORED} | {
    "timed_out": Outcome.TIMEOUT,
    "skipped": Outcome.NOT_SCANNED,
    **dict.fromkeys(("partial", "incomplete"), Outcome.DEGRADED),
    **dict.fromkeys(("errored", "failed", "failure", "crashed", "exception"), Outcome.ERROR),
}
# As a test's status, these may mean that the answer was wrong.
_FAILED_TEST = re.compile(r"(test_|assertion_)?(failed|failure)")
_NO_FAILURE = re.compile(r"(^|_)(no|without|0)_[^_]+")
# What programs and spreadsheets write in an error column when there was none.
_NO_ERROR = {"", "none", "null", "nil", "nan", "na", "n_a", "ok", "no_error"}
# 1,234 is ambiguous, and fits neither.
_DECIMAL_COMMA = re.compile(r"[+-]?(0,\d+|\d+,(\d{1,2}|\d{4,})|\d{1,3}(\.\d{3})+,\d+)")
_THOUSANDS_COMMAS = re.compile(r"[+-]?\d{1,3}(,\d{3})+\.\d+")

NO_PREDICTION = Failed(
    outcome=Outcome.NOT_SCANNED, reason="no_prediction", message="There is no prediction for it."
)

Conditions = Mapping[str, str]
"""The value of ``--where``: what each of these columns must hold."""

# A column that has such a word tells scanners or their settings apart...
_SETTING = re.compile(
    r"(^|[._])(scanner|tool|engine|model|provider|config|settings?|profile|policy|mode|version"
    r"|temperature|threshold|repeat|prompt_idx|prompt_id)([._](id|name|label))?$"
)
# ...and one with such a word may differ between two tries of the same scanner.
_OF_ONE_TRY = re.compile(
    r"(^|[._])(attempt|try|tries|retry|retries|time|timestamp|date|at|started|finished|second|ms"
    r"|duration|elapsed|latency|cost|token|usage|message|reason|reasoning|explanation|note|log"
    r"|finding|said|request|response|output|stdout|stderr|exit|returncode)s?([._]|$)"
)
_MAX_DEPTH = 3


@dataclass(frozen=True)
class Predictions:
    scans: dict[str, Scan]
    """The scan of each unit that has a row, by its id."""
    unmatched: list[str]
    """The names that fit no unit."""
    scanner: str | None = None
    warnings: Sequence[str] = ()
    reading: str = ""
    """A sentence that says how the input was read."""
    policy: Policy = field(default_factory=Policy)
    """The policy that they were exported under, which holds unless the user gives another."""


def read_predictions(
    file: Path,
    units: Sequence[Unit],
    chosen: Chosen,
    *,
    where: Conditions | None = None,
    scanner: str | None = None,
    threshold: float | None = None,
    holds_labels: bool = False,
) -> Predictions:
    """Reads a table of verdicts, and matches its rows with the units.

    ``threshold`` gives the verdicts of a table that has only scores. ``holds_labels`` says that the
    corpus was read from this same file.
    """
    table = read_table(file, partial(is_header, chosen), "prediction")
    named = [*(where or {}), *(column for its in chosen.values() for column in its)]
    table = _chosen_rows(_with_nested(table, named), where or {}, scanner)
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
            earlier = results.get(unit_id)
            results[unit_id] = (
                _row_that_counts(unit_id, earlier, latest, columns) if earlier else latest
            )
    if reader.unsure:
        raise columns.refusal_of_unsure(reader.unsure, next(iter(reader.unsure.values())))
    scored = [it for it, _ in results.values() if isinstance(it, Scored)]
    columns.refuse_ground_truth(
        *_agreement(columns, results, units),
        holds_labels=holds_labels,
        score_agrees=_score_agrees(scored),
    )
    policy = _exported_policy(table)
    reading = columns.described(met_yes_or_no=reader.met_yes_or_no)
    if policy != Policy():
        stated = (f"{key} {value}" for key, value in policy if value is not None)
        reading += f" It was exported with {' and '.join(stated)}."
    if threshold is None and policy.threshold is None:
        _refuse_lost_threshold(results)
    return Predictions(
        scans={unit_id: Scan(result=result) for unit_id, (result, _) in results.items()},
        unmatched=unmatched,
        scanner=next(iter(_scanners_in(table)), None),
        warnings=reader.warnings(),
        reading=reading,
        policy=policy,
    )


def _exported_policy(table: SourceTable) -> Policy:
    """The policy that ``skillbench export`` wrote on every row, or else the default."""
    positives = {row.spelled("positive") for row in table.rows}
    if not positives <= {Label.MALICIOUS, Label.SUSPICIOUS}:
        return Policy()
    thresholds = {_number(row.spelled("threshold")) for row in table.rows}
    if len(positives) > 1 or len(thresholds) > 1:
        raise SetupError(
            f"{table.file} has rows of several values of positive or threshold. Choose the rows of"
            " one run, as in --where=run_id=ID."
        )
    return Policy.model_validate({"positive": positives.pop(), "threshold": thresholds.pop()})


def _refuse_lost_threshold(results: Mapping[str, tuple[Result, TableRow]]) -> None:
    """Raises if a row's cell goes against its verdict, which shows a missing threshold."""
    against = {Label.MALICIOUS: (Cell.FN, Cell.TN), Label.BENIGN: (Cell.TP, Cell.FP)}
    for result, row in results.values():
        if isinstance(result, Scored) and row.spelled("cell") in against.get(result.verdict, ()):
            raise row.error(
                f"its cell, {row.spelled('cell')}, does not follow from its verdict. Give the"
                " --threshold by which it was judged."
            )


def _agreement(
    columns: ResultColumns, results: Mapping[str, tuple[Result, TableRow]], units: Sequence[Unit]
) -> tuple[int, int]:
    """How many cells of the first verdict column repeat the unit's label, and of how many."""
    agreeing = compared = 0
    for unit in (it for it in units if it.is_labelled and columns.verdicts):
        result, row = results.get(unit.id, (None, None))
        if row and isinstance(result, Scored) and (said := row.spelled(columns.verdicts[0])):
            # A truth of 0 and 1 has no room for suspicious, and may have put it on either side.
            is_between = unit.label is Label.SUSPICIOUS and yes_or_no(said) is not None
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


def _row_that_counts(
    unit_id: str,
    earlier: tuple[Result, TableRow],
    later: tuple[Result, TableRow],
    columns: ResultColumns,
) -> tuple[Result, TableRow]:
    """Chooses between two rows of a unit. A verdict replaces a failure; two must agree."""
    (old, old_row), (new, new_row) = earlier, later
    old_answer, new_answer = (
        (it.verdict, it.score) if isinstance(it, Scored) else None for it in (old, new)
    )
    agree = old_answer == new_answer
    _refuse_other_scanner(unit_id, old_row, new_row, columns.taken, agree=agree)
    if isinstance(old, Failed):
        return earlier if new is NO_PREDICTION else later
    if isinstance(new, Scored) and not agree:
        raise new_row.error(
            f"{unit_id!r} already has another prediction, at {old_row.place}. Keep one of them."
        )
    return earlier


class _RowReader:
    def __init__(self, columns: ResultColumns, threshold: float | None) -> None:
        self.met_yes_or_no = False
        self.unsure: dict[str, TableRow] = {}
        """The columns that may mean a wrong answer, and the first row where each has a verdict."""
        self._columns = columns
        self._threshold = threshold
        self._yes = Label.BENIGN if columns.yes_is_safe else Label.MALICIOUS
        self._words = LabelWords()
        self._odd_scores: list[str] = []

    def result(self, row: TableRow) -> Result:
        columns = self._columns
        answers = map(row.spelled, columns.verdicts or [columns.score or ""])
        said = shortened(next(filter(None, answers), ""), 80)
        if failures := list(self._stated_failures(row, said)):
            outcome = failures[0][0]
            unsure = [column for _, column in failures if column]
            if len(unsure) == len(failures) and self._verdict(said, _number(said)):
                self.unsure |= {column: self.unsure.get(column, row) for column in unsure}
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
            self.met_yes_or_no |= yes_or_no(said) is not None
            return self._words.read(said, yes=self._yes)
        if score is None or self._threshold is None:
            return None
        return Label.MALICIOUS if score >= self._threshold else Label.BENIGN

    def _stated_failures(self, row: TableRow, said: str) -> Iterator[tuple[Outcome, str | None]]:
        """Each failure that the row reports, with its column if it may only mean a wrong answer.

        Harnesses often write a default verdict beside an error, and it must not count.
        """
        columns = self._columns
        for column in columns.outcomes:
            word, unsure = row.spelled(column), column if column in columns.unsure else None
            is_no = yes_or_no(word) is False and (column == "success" or word.isalpha())
            if is_no or _FAILED_TEST.fullmatch(column_key(word)):
                yield Outcome.ERROR, unsure
            # As a status, "rejected" is what a registry did with the skill.
            elif (it := _failure_in(word)) and (it is not Outcome.REJECTED or column == "outcome"):
                yield it, None
        if outcome := _FAILURES.get(column_key(said).removeprefix("scan_")):
            yield outcome, None
        for column in columns.errors:
            word, unsure = row.spelled(column), column if column in columns.unsure else None
            if column_key(word) not in _NO_ERROR and yes_or_no(word) is not False:
                yield Outcome.TIMEOUT if column == "timed_out" else Outcome.ERROR, unsure

    def _score_in(self, row: TableRow) -> float | None:
        text = row.spelled(self._columns.score)
        score = _number(text)
        if text and score is None:
            self._odd_scores.append(f"{shortened(text, 20)!r} ({row.place})")
        return score


def _failure_in(status: str) -> Outcome | None:
    """The failure that a status names, even in ``parse_error`` or ``ERROR: timeout``."""
    key = column_key(status)
    if key in _FAILURES:
        return _FAILURES[key]
    told = _NO_FAILURE.sub("", key)
    found = (it for word, it in _FAILURES.items() if re.search(f"(^|_){word}s?(_|$)", told))
    return next(found, None)


def _number(text: str) -> float | None:
    """Reads a finite number, with a decimal point or comma. None if it is ambiguous or none."""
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


def parse_where(typed: Sequence[str]) -> Conditions:
    conditions: dict[str, str] = {}
    for pair in typed:
        column, equals, value = (part.strip() for part in pair.partition("="))
        if not (column and equals) or conditions.setdefault(column, value) != value:
            raise SetupError(
                f"--where takes one value for each column, as in --where=model=small, not {pair!r}."
            )
    return conditions


def _with_nested(table: SourceTable, names: Iterable[str]) -> SourceTable:
    """Gives each name such as ``vars.id`` a column, wherever a row has that field."""
    paths = {column_key(it): it.split(".") for it in names if "." in it}
    if not paths:
        return table
    rows = []
    for row in table.rows:
        found = {key: _nested(row.cells, path) for key, path in paths.items()}
        added = {key: value for key, value in found.items() if value is not None}
        rows.append(replace(row, cells=row.cells | added))
    return replace(table, rows=rows)


def _nested(value: Any, path: Sequence[str]) -> Any:
    for step in map(column_key, path):
        if isinstance(value, str):  # a model's answer, or a cell of a CSV file, may be JSON
            with suppress(ValueError, RecursionError):
                value = json.loads(value, parse_int=str, parse_float=str)
        if isinstance(value, list):
            value = dict(enumerate(value))
        fields = value.items() if isinstance(value, dict) else ()
        value = next((each for key, each in fields if column_key(str(key)) == step), None)
    return value


def _chosen_rows(table: SourceTable, where: Conditions, scanner: str | None) -> SourceTable:
    """The rows that meet the conditions. Where rows name a scanner, ``scanner`` picks it."""
    for column, value in where.items():
        table = _rows_with(table, column, value)
    names = _scanners_in(table)
    if not names or (len(names) == 1 and folded(scanner or names[0]) == folded(names[0])):
        return table
    if scanner is None:
        raise SetupError(
            f"{table.file} has the rows of several scanners: {first_few(names)}. Choose one, as in"
            f" {shlex.quote(f'--scanner={shortened(names[0], 60)}')}."
        )
    return _rows_with(table, "scanner", scanner)


def _scanners_in(table: SourceTable) -> list[str]:
    names = (it.strip() for row in table.rows if isinstance(it := row.cells.get("scanner"), str))
    return list({folded(name): name for name in names if name}.values())


def _rows_with(table: SourceTable, column: str, value: str) -> SourceTable:
    key = column_key(column)
    if key not in table.columns:
        raise table.lacks(repr(column), "Correct --where.")
    if rows := [row for row in table.rows if folded(row.spelled(key)) == folded(value)]:
        return replace(table, rows=rows)
    present = dict.fromkeys(repr(shortened(row.spelled(key), 60)) for row in table.rows)
    raise SetupError(
        f"{table.file} has no row whose {column} is {value!r}. It has: {first_few(list(present))}."
    )


def _refuse_other_scanner(
    unit_id: str, earlier: TableRow, later: TableRow, read: Iterable[str], *, agree: bool
) -> None:
    """Raises if two rows of a unit seem to come from different scanners, and not a retry.

    ``read`` are the columns that hold the result, and ``agree`` says that both rows give the same.
    """
    skipped = set(read)
    old, new = (
        dict(_leaves({key: it for key, it in row.cells.items() if key not in skipped}))
        for row in (earlier, later)
    )
    differing = [it for it in old | new if folded(old.get(it, "")) != folded(new.get(it, ""))]
    telling = [it for it in differing if _SETTING.search(it) and not _OF_ONE_TRY.search(it)]
    if not agree:  # a failed scan often leaves cells empty
        telling += [
            it for it in differing if old.get(it) and new.get(it) and not _OF_ONE_TRY.search(it)
        ]
    if telling:
        column = telling[0]
        option = shlex.quote(f"--where={column}={shortened(old.get(column, ''), 100)}")
        raise later.error(
            f"{unit_id!r} is also at {earlier.place}, with another {column}. Choose the rows of"
            f" one, as in {option}. If this is a retry, remove the row that it replaces."
        )


def _leaves(fields: Mapping[Any, Any], parents: Sequence[str] = ()) -> Iterator[tuple[str, str]]:
    """Each cell as text, and each nested field under a name such as ``provider.id``."""
    for key, value in fields.items():
        path = (*parents, column_key(str(key)))
        if isinstance(value, dict) and len(path) < _MAX_DEPTH:
            yield from _leaves(value, path)
        elif value is not None:
            yield ".".join(path), str(value)
