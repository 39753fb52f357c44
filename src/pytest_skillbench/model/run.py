"""One session's plan and its scans."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from pathlib import Path

from pydantic import Field

from pytest_skillbench.model.base import Record, Text
from pytest_skillbench.model.policy import Cell, Policy
from pytest_skillbench.model.scan import Effort, Result, ScannerInfo
from pytest_skillbench.model.unit import CorpusInfo, Facets, Label

FORMAT = 2
DEFAULT_PREVALENCE = 0.01


class Status(StrEnum):
    RUNNING = "running"
    COMPLETE = "complete"
    STOPPED_EARLY = "stopped_early"
    """Ended on purpose, with every gate decided."""
    INTERRUPTED = "interrupted"

    @property
    def unfinished(self) -> bool:
        return self is Status.RUNNING or self is Status.INTERRUPTED


class Scope(Record):
    """Which part of the corpus a run covers."""

    corpus_units: int
    """How many units the corpus has, of these kinds."""
    kinds: tuple[str, ...] = ("skill",)
    filters: tuple[Text, ...] = ()
    """What narrowed it, as typed: ``-k PI``, ``--skillbench-limit=50``."""
    seed: int = 0
    retry_of: str | None = None
    """Only the units that this run got wrong or did not score: a biased subset."""
    shard: tuple[int, int] | None = None
    selection_digest: str | None = None
    """Of the selected units before sharding, so that shards can tell if they belong together."""


class EarlyDecision(Record):
    """A gate that the sequential test settled."""

    gate: Text
    passed: bool
    scans: int
    """How many scans the decision rests on."""


class RunInfo(Record):
    format: int = 1
    """A record of format 1 lacks some of what decided its exit code."""
    id: str
    name: Text | None = None
    status: Status = Status.RUNNING
    stop_reason: Text | None = None
    voided: Text | None = None
    """Why its figures prove nothing, as when the scanner changed halfway. It can never pass."""
    started_at: datetime
    finished_at: datetime | None = None
    corpus: CorpusInfo
    corpus_digest: str
    """Of the planned units' ids, labels and contents."""
    scanner: ScannerInfo
    scope: Scope
    policy: Policy = Field(default_factory=Policy)
    gates: tuple[Text, ...] = ()
    strict: bool = False
    baseline: Text | None = None
    """A run's id, or a scorecard's path from the rootdir."""
    baseline_id: str | None = None
    """The run that the baseline was then, since a scorecard can be written again."""
    prevalence: float = DEFAULT_PREVALENCE
    hit_maxfail: bool = False
    """pytest's -x or --maxfail stopped it."""
    other_failures: int = 0
    """Test reports that failed for something other than their scan, such as a broken fixture."""
    stop_early: bool = False
    early_decisions: tuple[EarlyDecision, ...] = ()
    fresh: bool = False
    blind: bool = True
    deadline: float | None = None
    """Seconds for each scan; None is no deadline."""
    repeats: int = 1
    workers: int = 1
    command: Text = ""
    git_commit: str | None = None
    git_dirty: bool | None = None
    """There were edits that the commit does not hold."""
    host: Text = ""
    as_root: bool | None = None
    loopback_only: bool | None = None
    """The host had no other network interface."""
    skillbench_version: str = ""


def longest_deadline(deadlines: Collection[float | None]) -> float | None:
    """None is no deadline, and so the longest of all."""
    return None if None in deadlines else max(filter(None, deadlines))


@dataclass(frozen=True, slots=True)
class PlannedUnit:
    """A unit as a run records it: without its content, and with its digest."""

    id: str
    label: Label
    facets: Facets
    digest: str | None = None
    """Of the tree that the scanner gets. None if there is none, as for a rejected unit."""
    files: int | None = None
    size: int | None = None
    label_source: str = "unknown"
    presumed: bool = False
    family: str | None = None
    """Shared by near-copies. None for a unit that stands alone."""
    expect: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Row:
    """One planned scan. A run has exactly one for each unit and repeat, whatever happened."""

    unit: PlannedUnit
    result: Result
    repeat: int = 1
    rules: tuple[str, ...] = ()
    """The distinct rules that fired, sorted, without artefacts."""
    as_expected: bool | None = None
    """Whether the findings match the unit's markers. None without markers, or if unscored."""
    scan_id: str | None = None
    reused: bool = False
    effort: Effort | None = None
    """Of the scan, whichever run paid for it."""


@dataclass(frozen=True, slots=True)
class Run:
    info: RunInfo
    rows: tuple[Row, ...]
    """By unit id and repeat, with results that the policy has settled."""
    replaced: tuple[Effort, ...] = ()
    """Failed scans that a resume or a rerun plugin tried again. They were paid for too."""
    scorecard: Path | None = None
    """The file that it was read from, if it is not a stored run."""

    def cell(self, row: Row) -> Cell | None:
        return self.info.policy.cell(row.unit.label, row.result)

    def with_info(self, **changes: object) -> "Run":
        return replace(self, info=self.info.model_copy(update=changes))

    def under(self, policy: Policy) -> "Run":
        """The same scans, scored by another policy."""
        rows = tuple(
            row
            if (result := policy.settle(row.result)) is row.result
            else replace(row, result=result, as_expected=None)
            for row in self.rows
        )
        # What a sequential test decided under one policy says nothing of another.
        decisions = self.info.early_decisions if policy == self.info.policy else ()
        return replace(self, rows=rows).with_info(policy=policy, early_decisions=decisions)
