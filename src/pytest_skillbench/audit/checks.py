"""What an audit consists of: checks, each with its status and its evidence."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date

from pytest_skillbench.model.base import Record, Text
from pytest_skillbench.model.unit import UnitLabel
from pytest_skillbench.reports.document import CheckStatus

EXAMPLES_KEPT = 10

# Each section's checks, by id, with their titles.
SECTIONS = {
    "Oracle": {
        "oracle": "A scanner that knows the answers",
        "flags-nothing": "A scanner that flags nothing",
        "flags-everything": "A scanner that flags everything",
    },
    "Integrity": {
        "checksum": "Checksum",
        "counts": "Expected counts",
        "warnings": "Warnings while loading",
        "usable": "Empty, oversized and missing units",
        "debris": "Platform debris",
        "links": "Links",
        "pytest-files": "Files that pytest would import",
    },
    "Labels": {
        "provenance": "Provenance of labels",
        "contradictions": "Identical content under different labels",
        "duplicates": "Duplicates",
        "families": "Families and effective size",
        "overlap": "Overlap with other corpora",
    },
    "Leaks": {
        "leaks-unblinded": "Leaks before blinding",
        "leaks-blinded": "Leaks after blinding",
        "telling-lines": "Lines that tell the label",
    },
    "Size, speed and cost": {
        "size": "Size",
        "speed": "Speed",
        "cost": "Cost",
    },
    "Isolation": {
        "blind": "Blind scans",
        "not-root": "Not run as root",
        "uploads": "Where content was sent",
        "secrets": "Secrets masked",
        "network": "Network blocked",
    },
}
ATTESTATIONS = {
    "reviewed-misses": "Reviewed the misses",
    "replicated-score": "Replicated a published score",
}
NO_LABELS = "No unit has a label."
TITLES = {id_: title for section in SECTIONS.values() for id_, title in section.items()}


_STATUSES = {True: CheckStatus.PASSED, False: CheckStatus.FAILED, None: CheckStatus.UNCHECKED}


class Evidence(Record):
    text: Text
    examples: tuple[Text, ...] = ()
    """The first few names from the corpus that show it."""
    more: int = 0
    """How many others there are."""


class Check(Record):
    id: str
    title: str
    status: CheckStatus
    evidence: tuple[Evidence, ...]


class Attestation(Record):
    """Something that only a person can vouch for."""

    id: str
    status: CheckStatus = CheckStatus.UNCHECKED
    note: Text = ""


class GuesserScores(Record):
    """Cross-validated balanced accuracy from one kind of feature."""

    feature: str
    unblinded: float
    blinded: float


class Audit(Record):
    """The checks of one corpus."""

    corpus: Text
    digest: str
    revision: Text | None
    citation: Text | None
    commit: str | None
    """The commit of the project that the audit ran in."""
    dirty: bool | None = None
    """The project had edits that the commit does not hold."""
    audited_on: date
    labels: dict[UnitLabel, int]
    effective_size: int
    guessers: tuple[GuesserScores, ...]
    checks: tuple[Check, ...]
    attestations: tuple[Attestation, ...] = ()

    @property
    def failed(self) -> list[Check]:
        return [check for check in self.checks if check.status is CheckStatus.FAILED]

    def count(self, status: CheckStatus) -> int:
        statuses = [it.status for it in self.checks] + [it.status for it in self.attestations]
        return statuses.count(status)


def with_examples(text: str, examples: Sequence[str]) -> Evidence:
    """Evidence that names the first few examples, and counts the rest."""
    kept = tuple(examples[:EXAMPLES_KEPT])
    return Evidence(text=text, examples=kept, more=len(examples) - len(kept))


def judged(check_id: str, holds: bool | None, *evidence: Evidence | str) -> Check:
    """Makes a check that passed, failed or, where ``holds`` is None, could not run."""
    return Check(
        id=check_id,
        title=TITLES[check_id],
        status=_STATUSES[holds],
        evidence=tuple(Evidence(text=it) if isinstance(it, str) else it for it in evidence),
    )


def combined(parts: Mapping[str, Check]) -> Check:
    """One check, from the same check on each of the datasets that a corpus joins."""
    first, *others = parts.values()
    if not others:
        return first
    holds = {status: holds for holds, status in _STATUSES.items()}
    evidence = (
        it.model_copy(update={"text": f"{name}: {it.text}"})
        for name, check in parts.items()
        for it in check.evidence
    )
    return judged(first.id, all_hold(holds[it.status] for it in parts.values()), *evidence)


def all_hold(parts: Iterable[bool | None]) -> bool | None:
    """False if any part is, True if all are, and None if any is unknown or there are none."""
    distinct = set(parts)
    if False in distinct:
        return False
    return True if distinct == {True} else None
