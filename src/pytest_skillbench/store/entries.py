"""What a journal's lines hold."""

import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from pytest_skillbench.model.base import Record, Text
from pytest_skillbench.model.calls import Usage
from pytest_skillbench.model.run import PlannedUnit, RunInfo
from pytest_skillbench.model.scan import Scan

_UNITS_PER_LINE = 2000


class RunEntry(Record):
    """A run's record. A later one replaces it."""

    type: Literal["run"] = "run"
    run: RunInfo


class PlanEntry(Record):
    type: Literal["plan"] = "plan"
    run_id: str
    units: tuple[PlannedUnit, ...]


class ReuseEntry(Record):
    type: Literal["reuse"] = "reuse"
    run_id: str
    scans: tuple[tuple[str, int, str], ...]
    """Unit id, repeat and scan id."""


class ScanEntry(Record):
    type: Literal["scan"] = "scan"
    scan_id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    run_id: str | None
    """None for a scan that a fixture made: it can be reused, and belongs to no run."""
    unit_id: str
    repeat: int = 1
    fingerprint: str
    digest: str | None = None
    staged_as: Text | None = None
    finished_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    scan: Scan


class RecordingEntry(Record):
    """A model's reply to one call."""

    type: Literal["recording"] = "recording"
    recording_id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    run_id: str | None
    unit_id: str
    digest: str
    repeat: int
    request: str
    occurrence: int
    recorded_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    usage: Usage
    cost: float | None
    streamed: bool
    reply: str


class UnusableEntry(Record):
    """Recordings that are never to be replayed."""

    type: Literal["unusable"] = "unusable"
    recording_ids: tuple[str, ...]


Entry = RunEntry | PlanEntry | ReuseEntry | ScanEntry | RecordingEntry | UnusableEntry


def plan_entries(run: RunInfo, units: Sequence[PlannedUnit]) -> Iterator[Entry]:
    """The record comes last, so that a run is never seen with half its plan."""
    for start in range(0, len(units), _UNITS_PER_LINE):
        yield PlanEntry(run_id=run.id, units=tuple(units[start : start + _UNITS_PER_LINE]))
    yield RunEntry(run=run)
