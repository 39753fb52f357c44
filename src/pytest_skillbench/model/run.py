"""A run: its record, its planned units and their scans."""

import base64
import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from pytest_skillbench.model.base import Record, Text
from pytest_skillbench.model.policy import Cell, Policy
from pytest_skillbench.model.scan import Effort, Result, ScannerInfo
from pytest_skillbench.model.text import storable
from pytest_skillbench.model.unit import (
    UNIT_LABELS,
    UNLABELLED,
    CorpusInfo,
    Facets,
    Unit,
    UnitLabel,
)

FORMAT = 3
"""Of the database, its journals and scorecards."""
DEFAULT_PREVALENCE = 0.01
LATEST = "latest"
"""What users type for the newest run."""
GIT_PREFIX = "git:"
"""Starts a baseline that is the project's scanner at a commit."""

_MARK_LENGTH = 6
_OPAQUE_PREFIX = "held-out-"
_OPAQUE = re.compile(_OPAQUE_PREFIX + "[0-9a-f]{12}")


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
    """How many labelled units the corpus has, of these kinds."""
    corpus_unlabelled: int = 0
    kinds: tuple[str, ...] = ("skill",)
    filters: tuple[Text, ...] = ()
    """What narrowed it, as typed: ``-k PI``, ``--skillbench-limit=50``."""
    limit: int | None = None
    """The size of the sample for each label, if the run is one."""
    seed: int = 0
    retry_of: str | None = None
    """Only the units that this run got wrong or did not score: a biased subset."""
    shard: tuple[int, int] | None = None
    selection_digest: str | None = None
    """Of the selected units before sharding, so that shards can tell if they belong together."""
    unselected: str | None = None
    """The corpus's units that the user left out, as ``id_marks``. None if not recorded.

    With these, a comparison can tell a unit that was left out from one that is gone.
    """
    undrawn: str | None = None
    """The selected units that the sample left out, likewise."""
    names_holdout: bool = False
    """The user selected the holdout by name, and so asked to see its units."""
    left_out_labels: str | None = None
    """The labels of both those kinds, as ``label_marks``. None if not recorded."""

    @property
    def corpus_size(self) -> int:
        return self.corpus_units + self.corpus_unlabelled

    def was_unselected(self) -> Callable[[str], bool]:
        """A test for an id that is not in the run. With no list, any may have been left out."""
        return _marked(self.unselected, unknown=bool(self.filters or self.shard))

    def was_undrawn(self) -> Callable[[str], bool]:
        return _marked(self.undrawn, unknown=self.limit is not None)

    def was_left_out(self) -> Callable[[str], bool]:
        """A test for an id that is not in the run: whether the corpus had it all the same."""
        was_unselected, was_undrawn = self.was_unselected(), self.was_undrawn()
        return lambda unit_id: was_unselected(unit_id) or was_undrawn(unit_id)

    def left_out_besides(self, other: "Scope") -> int:
        """How many units it left out that the other did not."""
        mine, theirs = (_split(f"{it.unselected or ''}{it.undrawn or ''}") for it in (self, other))
        return len(mine - theirs)

    def had_label(self) -> Callable[[str, UnitLabel], bool | None]:
        """A test for a unit that was left out. It gives None if the run does not say."""
        marks = _split(self.left_out_labels or "")

        def test(unit_id: str, label: UnitLabel) -> bool | None:
            had = [
                it for it in UNIT_LABELS if marks and _mark(f"{it}:{opaque_id(unit_id)}") in marks
            ]
            return label in had if had else None

        return test


def opaque_id(name: str) -> str:
    """What stands for a held-out unit's id. An id and its stand-in give the same one.

    Committed baselines hold these, so the hash must never change.
    """
    if is_opaque(name):
        return name
    return _OPAQUE_PREFIX + hashlib.blake2b(storable(name).encode(), digest_size=6).hexdigest()


def is_opaque(name: str) -> bool:
    return bool(_OPAQUE.fullmatch(name))


def id_marks(ids: Iterable[str]) -> str:
    """A set of ids in six characters each, so that a small run of a large corpus stays small."""
    return "".join(sorted(map(_mark, ids)))


def label_marks(units: Iterable[Unit]) -> str:
    return id_marks(f"{unit.label}:{opaque_id(unit.id)}" for unit in units)


def marks_without(marks: str | None, ids: Iterable[str]) -> str | None:
    return marks and "".join(sorted(_split(marks) - set(map(_mark, ids))))


def _marked(marks: str | None, *, unknown: bool) -> Callable[[str], bool]:
    if not marks:
        return lambda _: marks is None and unknown
    each = _split(marks)
    return lambda unit_id: _mark(unit_id) in each


def _split(marks: str) -> set[str]:
    return {marks[at : at + _MARK_LENGTH] for at in range(0, len(marks), _MARK_LENGTH)}


def _mark(unit_id: str) -> str:
    digest = bytes.fromhex(opaque_id(unit_id).removeprefix(_OPAQUE_PREFIX))
    return base64.urlsafe_b64encode(digest).decode()[:_MARK_LENGTH]


class EarlyDecision(Record):
    """A gate that the sequential test settled."""

    gate: Text
    passed: bool
    scans: int
    """How many scans the decision rests on."""
    baseline: str | None = None
    """The baseline that the run had. Against another, the decision says nothing."""


class Rescan(Record):
    """A unit that flipped against a baseline, and was scanned again."""

    unit: Text
    """Its ``opaque_id``, since it may be held out."""
    baseline_id: str
    repeated: bool
    """The flip came again. For a noisy scanner, so did the change of rules behind it."""


class Experiment(Record):
    """What was measured. Scans can be joined into one run only if they share it."""

    corpus: CorpusInfo
    scanner: ScannerInfo
    blind: bool = True
    repeats: int = 1
    variants: tuple[Text, ...] = ()
    """The names of those that were asked for."""


class Criteria(Record):
    """What a run is judged by. As a user gives it, only the fields that were given are set."""

    policy: Policy = Field(default_factory=Policy)
    gates: tuple[Text, ...] = ()
    strict: bool = False
    prevalence: float = Field(default=DEFAULT_PREVALENCE, gt=0, lt=1, allow_inf_nan=False)
    baseline: Text | None = None
    """Once stored, a run's id, or a scorecard's path from the rootdir."""
    baseline_id: str | None = None
    """The run that the baseline was then, since a scorecard can be written again."""
    baseline_name: Text | None = None
    """What the user typed for a stored baseline, such as ``latest``."""
    update_baseline: bool = False
    """The user asked for it to be accepted as the baseline, however it compares."""
    stop_early: bool = False

    @classmethod
    def given(cls, settings: Mapping[str, Any]) -> "Criteria":
        """Picks the criteria out of settings that are parsed already."""
        return cls.model_construct(policy=Policy.model_construct(**settings), **settings)

    def over(self, other: "Criteria") -> "Criteria":
        """``other``, with whatever was given in these."""
        policy = other.policy.model_copy(update=self.policy.model_dump(exclude_unset=True))
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return other.model_copy(update=given | {"policy": policy})

    def joined(self, other: "Criteria") -> "Criteria":
        """What either asks for, as for a run that is merged from shards."""
        own = {name: getattr(self, name) for name in self.model_dump(exclude_defaults=True)}
        gates = tuple(dict.fromkeys((*self.gates, *other.gates)))
        return other.model_copy(update=own | {"gates": gates})


class Provenance(Record):
    """Where, when and how the run was made. None of it decides a verdict."""

    started_at: datetime
    command: Text = ""
    configuration: tuple[Text, ...] = ()
    """The names of the project's files that the command took settings from."""
    first_run: str | None = None
    """The id of the first of its command's runs, if that made several."""
    fresh: bool = False
    deadline: float | None = None
    """Seconds for each scan; None is no deadline."""
    workers: int = 1
    git_commit: str | None = None
    git_dirty: bool | None = None
    """There were edits that the commit does not hold."""
    base_ref: Text | None = None
    """Set for the run that was made as another's baseline, such as ``git:origin/main``."""
    host: Text = ""
    as_root: bool | None = None
    loopback_only: bool | None = None
    """The host had no other network interface."""
    skillbench_version: str = ""
    warnings: tuple[Text, ...] = ()
    """About how its predictions were read."""


class RunEnding(Record):
    """How the run ended, and what happened on the way that its rows do not show."""

    status: Status = Status.RUNNING
    stop_reason: Text | None = None
    voided: Text | None = None
    """Why its figures prove nothing, as when the scanner changed halfway. It can never pass."""
    finished_at: datetime | None = None
    hit_maxfail: bool = False
    """pytest's -x or --maxfail stopped it."""
    other_failures: int = 0
    """Test reports that failed for something other than their scan, such as a broken fixture."""
    xfailed: tuple[tuple[Text, int], ...] = ()
    """The unit and repeat of each item that failed as its xfail mark said. Strictness allows it."""
    early_decisions: tuple[EarlyDecision, ...] = ()
    rescans: tuple[Rescan, ...] = ()


_GROUPS: dict[str, type[Record]] = {
    "experiment": Experiment,
    "criteria": Criteria,
    "provenance": Provenance,
    "ending": RunEnding,
}


class RunInfo(Record):
    """The record of a run. As JSON it is flat: the keys of its groups stand beside its own."""

    format: int = 1
    """The format in which it was first stored."""
    id: str
    name: Text | None = None
    experiment: Experiment
    scope: Scope
    corpus_digest: str
    """Of the planned originals' ids, labels and contents."""
    criteria: Criteria
    provenance: Provenance
    ending: RunEnding

    @property
    def corpus(self) -> CorpusInfo:
        return self.experiment.corpus

    @property
    def scanner(self) -> ScannerInfo:
        return self.experiment.scanner

    @property
    def policy(self) -> Policy:
        return self.criteria.policy

    @property
    def status(self) -> Status:
        return self.ending.status

    @property
    def identity(self) -> dict[str, object]:
        """Equal for two sessions only if their scans can be joined, by a resume or a merge."""
        return dict(self.experiment) | {
            "corpus": (self.corpus.revision, self.scope.kinds),  # its units are compared one by one
            "scanner": (self.scanner.name, self.scanner.fingerprint),
            "policy": dict(self.policy),
        }

    def answers_to(self, ref: str) -> bool:
        """Whether ``ref`` can mean this run. A base is never the latest."""
        return ref in (self.name, self.id) or (ref == LATEST and not self.provenance.base_ref)

    def changed(self, **changes: object) -> "RunInfo":
        """A copy with other values for these fields, each of which may be in a group."""
        for name, group in _GROUPS.items():
            if own := {key: changes.pop(key) for key in group.model_fields if key in changes}:
                changes[name] = getattr(self, name).model_copy(update=own)
        if unknown := changes.keys() - RunInfo.model_fields.keys():
            raise TypeError(f"A run has no field {min(unknown)}.")
        return self.model_copy(update=changes)

    @model_validator(mode="before")
    @classmethod
    def _grouped(cls, flat: Any) -> Any:
        return dict.fromkeys(_GROUPS, flat) | _upgraded(flat) if isinstance(flat, dict) else flat

    @model_serializer(mode="wrap")
    def _flat(self, nested: SerializerFunctionWrapHandler) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for key, value in nested(self).items():
            flat |= value if key in _GROUPS else {key: value}
        return flat


def _upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """Gives a record of an older format, from a database, journal or scorecard, today's fields.

    Most new fields only need their default. ``ScannerInfo`` digests the values of variables.
    """
    scope = record.get("scope")
    if not isinstance(scope, dict) or "limit" in scope:
        return record
    # Formats 1 and 2 kept a sample's size only as the option that asked for it.
    filters = scope["filters"] if isinstance(scope.get("filters"), list) else []
    typed = (re.fullmatch("--skillbench-limit=([0-9]+)", str(it)) for it in filters)
    return record | {"scope": scope | {"limit": next((it[1] for it in typed if it), None)}}


def longest_deadline(deadlines: Collection[float | None]) -> float | None:
    """None is no deadline, and so the longest of all."""
    return None if None in deadlines else max(filter(None, deadlines))


@dataclass(frozen=True, slots=True)
class PlannedUnit:
    """A unit as a run records it: without its content, and with its digest."""

    id: str
    label: UnitLabel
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
    variant: str | None = None
    """The name of the change that made it from another unit."""
    original: str | None = None
    """The id of that unit."""

    @property
    def is_labelled(self) -> bool:
        return self.label is not UNLABELLED

    @property
    def in_headline(self) -> bool:
        """Whether it is a labelled original, and so counts in recall and the other main rates."""
        return self.is_labelled and self.variant is None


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
class PerScan:
    """What a scan takes when nothing is reused or replayed. None is unknown."""

    seconds: float | None
    """The median, over scored scans whose time is known."""
    cost: float | None
    """The mean, with replayed calls at their price."""


@dataclass(frozen=True, slots=True)
class Run:
    info: RunInfo
    rows: tuple[Row, ...]
    """Those of labelled originals, by unit id and repeat. The policy has settled their results."""
    replaced: tuple[Effort, ...] = ()
    """Failed scans that a resume or a rerun plugin tried again. They were paid for too."""
    rescanned: tuple[Effort, ...] = ()
    """Scans that checked whether a flip against the baseline holds. These were paid for too."""
    scorecard: Path | None = None
    """The file that it was read from, if it is not a stored run."""
    stated_per_scan: PerScan | None = None
    """As that file gives it, since its rows have no time or cost."""
    unlabelled_rows: tuple[Row, ...] = ()
    variant_rows: tuple[Row, ...] = ()

    @property
    def original_rows(self) -> tuple[Row, ...]:
        """Those of the corpus's own units, labelled or not."""
        return self.rows + self.unlabelled_rows

    @property
    def all_rows(self) -> tuple[Row, ...]:
        """Every planned scan: for what concerns scans and not labels, such as outcomes and cost."""
        return self.original_rows + self.variant_rows

    def with_rows(self, every: Iterable[Row]) -> "Run":
        """A copy with these in place of ``all_rows``, each in order and among its own kind."""
        ordered = sorted(every, key=lambda row: (row.unit.id, row.repeat))
        others = [row for row in ordered if not row.unit.in_headline]
        return replace(
            self,
            rows=tuple(row for row in ordered if row.unit.in_headline),
            unlabelled_rows=tuple(row for row in others if row.unit.variant is None),
            variant_rows=tuple(row for row in others if row.unit.variant is not None),
        )

    def cell(self, row: Row) -> Cell | None:
        return self.info.policy.cell(row.unit.label, row.result)

    def with_info(self, **changes: object) -> "Run":
        return replace(self, info=self.info.changed(**changes))

    def under(self, policy: Policy) -> "Run":
        """The same scans, scored by another policy."""
        rows = (
            row
            if (result := policy.settle(row.result)) is row.result
            else replace(row, result=result, as_expected=None)
            for row in self.all_rows
        )
        # What a sequential test decided under one policy says nothing of another.
        decisions = self.info.ending.early_decisions if policy == self.info.policy else ()
        return self.with_rows(rows).with_info(policy=policy, early_decisions=decisions)
