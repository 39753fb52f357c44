"""Reads a scorecard back as a run, so that a committed one can be a baseline."""

import json
from pathlib import Path
from typing import Any

from pydantic import Field, FiniteFloat, PositiveInt, ValidationError

from pytest_skillbench.model.base import Record, Text
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import read_text
from pytest_skillbench.model.run import FORMAT, PerScan, PlannedUnit, Row, Run, RunInfo
from pytest_skillbench.model.scan import Effort, Failed, Outcome, Result, Scored
from pytest_skillbench.model.unit import Label, UnitLabel

# Markers may quote a sample, so a scorecard says only whether a unit's findings met them.
_WITHHELD_MARKERS = ("withheld",)
_REMEDY = "Write one with --skillbench-report=FILE.json or --skillbench-update-baseline."


class _Entry(Record):
    """One of a scorecard's ``units``, ``unlabelled_units`` or ``variant_units``."""

    id: Text
    label: UnitLabel
    outcome: Outcome
    verdict: Label | None
    reason: Text = "unknown"
    score: FiniteFloat | None = None
    caveats: tuple[Text, ...] = ()
    repeat: PositiveInt = 1
    rules: tuple[Text, ...] = ()
    facets: dict[Text, tuple[Text, ...]] = Field(default_factory=dict)
    family: Text | None = None
    digest: Text | None = None
    scan: Text | None = None
    answers: Text | None = None
    presumed: bool = False
    as_expected: bool | None = None
    variant: Text | None = None
    original: Text | None = None


class _Timing(Record):
    median: FiniteFloat


class _Spending(Record):
    per_scan: PerScan | None = None
    timing: _Timing | None = None
    calls: dict[str, float | None] | None = None

    def of_a_fresh_scan(self) -> PerScan:
        """An older scorecard has only the time of its own scans, which replay cuts short."""
        timing = None if self.calls and self.calls.get("replayed") else self.timing
        return self.per_scan or PerScan(timing.median if timing else None, None)


class _Scorecard(Record):
    run: RunInfo
    spending: _Spending | None = None
    planned: int
    units: tuple[_Entry, ...]
    unlabelled_units: tuple[_Entry, ...] = ()
    variant_units: tuple[_Entry, ...] = ()


def read_scorecard(path: Path) -> Run:
    document = _document(path)
    try:
        card = _Scorecard.model_validate(document)
        rows = [*map(_row, card.units + card.unlabelled_units + card.variant_units)]
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise SetupError(f"{path} is damaged: {where}: {problem['msg']}. {_REMEDY}") from None
    if not len(rows) == len({(row.unit.id, row.repeat) for row in rows}) == card.planned:
        raise SetupError(
            f"{path} is damaged: it does not list each of its {card.planned:,} planned scans "
            f"once. {_REMEDY}"
        )
    stated = (card.spending or _Spending()).of_a_fresh_scan()
    return Run(card.run, (), scorecard=path, stated_per_scan=stated).with_rows(rows)


def _document(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not a JSON scorecard: {error}. {_REMEDY}") from None
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise SetupError(f"{path} is not a scorecard: it has no format number. {_REMEDY}")
    if "leaderboard" in document:
        raise SetupError(f"{path} is a leaderboard, not the scorecard of one run. {_REMEDY}")
    if document["format"] > FORMAT:
        raise SetupError(
            f"{path} is a scorecard of format {document['format']}, and this version reads up to "
            f"{FORMAT}. Upgrade pytest-skillbench."
        )
    run = document.get("run")
    if isinstance(run, dict) and isinstance(run.get("corpus"), dict):
        run["corpus"]["location"] = ""  # a scorecard leaves it out
    return document


def _row(entry: _Entry) -> Row:
    result: Result
    if entry.outcome is Outcome.SCORED:
        result = Scored.model_validate(
            {"verdict": entry.verdict, "score": entry.score, "caveats": entry.caveats}
        )
    else:
        result = Failed(outcome=entry.outcome, reason=entry.reason, message="")
    unit = PlannedUnit(
        entry.id,
        entry.label,
        entry.facets,
        entry.digest,
        presumed=entry.presumed,
        family=entry.family,
        expect=_WITHHELD_MARKERS if "as_expected" in entry.model_fields_set else (),
        variant=entry.variant,
        original=entry.original,
    )
    effort = Effort(answers=entry.answers) if entry.answers else None
    return Row(
        unit, result, entry.repeat, entry.rules, entry.as_expected, entry.scan, effort=effort
    )
