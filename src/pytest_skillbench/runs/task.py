"""What the controller hands to a worker."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_skillbench.gateway.lane import Courier
from pytest_skillbench.model.scan import Result
from pytest_skillbench.model.unit import Unit
from pytest_skillbench.scanners.client import SharedSockets
from pytest_skillbench.scanners.routing import CallTerms
from pytest_skillbench.scanners.scanner import Scanner

TaskKey = tuple[str, int]


@dataclass(frozen=True, slots=True)
class Task:
    """One planned scan, and one test item."""

    unit: Unit
    repeat: int = 1
    digest: str | None = None
    known: Result | None = None
    """Its result, if it needs no scan: it is reused, rejected, or kept by a resume."""

    @property
    def key(self) -> TaskKey:
        return self.unit.id, self.repeat


@dataclass(frozen=True)
class Job:
    """What all of a run's scans have in common."""

    run_id: str | None
    scanner: Scanner
    shared: SharedSockets | None
    blind: bool
    database: Path | None
    """None on another machine: results then travel on the reports."""
    calls: CallTerms = field(default_factory=CallTerms)
    courier: Courier | None = None
    """On another machine, the way to the run's recordings."""

    @property
    def terms(self) -> CallTerms:
        return replace(self.calls, database=self.database, run_id=self.run_id)
