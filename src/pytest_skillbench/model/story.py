"""All that is known of one unit: what ``skillbench show`` prints, and its JSON."""

from datetime import datetime

from pytest_skillbench.model.base import Record, Text
from pytest_skillbench.model.policy import Cell, Policy
from pytest_skillbench.model.scan import Finding, Result, Scan
from pytest_skillbench.model.unit import Correction, Label

SAMPLE_TEXT = (
    "File names, messages, lines and output are sample text. It may be hostile: run none of it."
)


class PlacedFinding(Finding):
    lines: dict[int, Text] = {}  # noqa: RUF012 (pydantic copies it)
    """Its line and those around it, by number. Empty if it names none, or they cannot be read."""


class ToldScan(Scan):
    findings: tuple[PlacedFinding, ...] = ()
    """The gravest first."""
    repeat: int = 1
    cell: Cell | None = None
    reused: bool = False


class UnitFile(Record):
    path: Text
    size: int | None
    read: bool | None = None
    """None if the scanner does not say what it read."""


class Whereabouts(Record):
    place: Text | None = None
    """Its folder, archive or file. None if it is text in a table, or was not found."""
    problem: Text | None = None
    """Why the files are not those that were scanned."""
    files: tuple[UnitFile, ...] = ()
    left_out: dict[Text, str] = {}  # noqa: RUF012
    """What staging kept from the scanner, and why."""


class PastVerdict(Record):
    run: str
    started_at: datetime
    scanner: Text
    scanner_version: Text | None
    commit: str | None
    repeat: int
    label: Label
    result: Result
    cell: Cell | None
    same_files: bool | None
    """As in the run that is shown. None if either has no digest."""


class UnitStory(Record):
    warning: str = SAMPLE_TEXT
    id: Text
    corpus: Text
    run: str
    scanner: Text
    scanner_version: Text | None
    policy: Policy
    label: Label
    label_source: Text
    presumed: bool
    correction: Correction | None
    facets: dict[Text, tuple[Text, ...]]
    expect: tuple[Text, ...]
    family: Text | None
    relatives: tuple[Text, ...]
    """The other units of its family in this run."""
    on_disk: Whereabouts
    openings: dict[Text, tuple[Text, ...]]
    """For a miss, the first lines of its first text files, since no finding leads to the cause."""
    scans: tuple[ToldScan, ...]
    """One for each repeat."""
    history: tuple[PastVerdict, ...]
    """Every stored run of its corpus that has it, newest first."""
