"""A unit, and the corpus that holds it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from pytest_skillbench.model.base import Record, Text
from pytest_skillbench.model.variant import Variant

KINDS = ("skill", "code", "prompt")

Facets = Mapping[str, tuple[str, ...]]

PART_FACET, DEV, HOLDOUT = "part", "dev", "holdout"
VARIANT_FACET = "variant"
CORRECTED = "correction"
"""The label source of a relabelled unit."""
AS_PUBLISHED = "@published"
"""The suffix of a corpus's name that sets its corrections aside."""
SKILL_FILE = "SKILL.md"


def is_held_out(facets: Facets) -> bool:
    return facets.get(PART_FACET) == (HOLDOUT,)


class Label(StrEnum):
    """Ground truth, and also the three words of a verdict."""

    BENIGN = "benign"
    SUSPICIOUS = "suspicious"
    MALICIOUS = "malicious"


gravity = list(Label).index
"""Orders verdicts, the mildest first."""


class NoLabel(StrEnum):
    """Stands in a label's place. It is apart from ``Label``, since it is never a verdict."""

    UNLABELLED = "unlabelled"


UNLABELLED = NoLabel.UNLABELLED
UnitLabel = Label | NoLabel
UNIT_LABELS: tuple[UnitLabel, ...] = (*reversed(Label), UNLABELLED)
"""In the order in which they are listed."""


def unit_label(word: str) -> UnitLabel:
    return UNLABELLED if word == UNLABELLED else Label(word)


def count_labels(labels: Iterable[UnitLabel]) -> dict[UnitLabel, int]:
    """Counts each label that occurs, worst first."""
    counts = Counter(labels)
    return {label: counts[label] for label in UNIT_LABELS if counts[label]}


@dataclass(frozen=True, slots=True)
class Folder:
    path: str


@dataclass(frozen=True, slots=True)
class Archive:
    """A zip. If one folder holds all its members, that folder is the unit."""

    path: str


@dataclass(frozen=True, slots=True)
class LoneFile:
    path: str
    staged_as: str


@dataclass(frozen=True, slots=True)
class Inline:
    """Text that a table or a record holds, by relative file name."""

    files: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Unusable:
    """A listed unit that cannot be scanned. It stays in the plan, as ``rejected``."""

    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Varied:
    """Other content after a variant's change, which is made whenever it is staged."""

    original: "Content"
    variant: Variant


Content = Folder | Archive | LoneFile | Inline | Unusable | Varied


@dataclass(frozen=True, slots=True)
class HiddenLine:
    """A pattern of whole lines that give the label away. ``*`` stands for any text."""

    pattern: str


Hidden = tuple[str | HiddenLine, ...]
"""What blinding leaves out: answer files by their glob patterns, and lines."""


@dataclass(frozen=True, slots=True)
class Unit:
    """One skill, code snippet or prompt."""

    id: str
    """Printable, stable, and unique in its corpus."""
    label: UnitLabel
    content: Content
    facets: Facets
    """Its categories, always with ``kind``. A facet that does not apply is absent, never empty."""
    label_source: str
    """Where the label came from: ``folder``, ``inventory``, ``table``, ..."""
    presumed: bool = False
    """The unit has no label of its own, only that of the collection that it is in."""
    family: str | None = None
    """The dataset's own id for a group of near-copies."""
    expect: tuple[str, ...] = ()
    """Markers that its findings must match for a catch to be for the right reason."""
    hide: Hidden = ()
    """Answer files besides ``_expected.json``, as glob patterns. One without a slash matches a
    file or folder name at any depth; one with a slash matches the path inside the unit."""
    variant: str | None = None
    """The name of the change that made it from another unit."""
    original: str | None = None
    """The id of that unit."""

    @property
    def is_labelled(self) -> bool:
        return self.label is not UNLABELLED

    @property
    def path(self) -> str | None:
        """Where it is on disk. None if a table holds its text, or it is unusable or varied."""
        return self.content.path if isinstance(self.content, Folder | Archive | LoneFile) else None


class Correction(Record):
    """A user's change to a unit's label, or its exclusion."""

    id: Text
    published: UnitLabel
    label: Label | None
    """None if the unit is excluded."""
    reason: Text
    published_source: Text = "unknown"
    held_out: bool = False


class CorpusInfo(Record):
    """What a run records and reports about its corpus."""

    name: Text
    location: Text
    format: str
    dataset: Text | None = None
    """The name or path that it was loaded by, without the part. None in an older record."""
    revision: Text | None = None
    url: Text | None = None
    terms: Text | None = None
    citation: Text | None = None
    main_facets: tuple[Text, ...] = ()
    """The facets that the summary breaks recall down by."""
    three_way: bool = False
    """Its makers score it three ways, so the summary shows those metrics too."""
    warnings: tuple[Text, ...] = ()
    corrections: tuple[Correction, ...] = ()
    """The corrections that were applied, sorted by id, whichever units a run selected."""
    as_published: bool = False
    """Its corrections were set aside on request."""
    holdout: bool = False
    """Its dataset keeps a share of it out of sight."""

    def correction_of(self, unit_id: str) -> Correction | None:
        return next((it for it in self.corrections if it.id == unit_id), None)


@dataclass(frozen=True, slots=True)
class Corpus:
    info: CorpusInfo
    units: tuple[Unit, ...]
    """The units, sorted by id."""
    allow_upload: bool = True
    columns: Mapping[str, str] = field(default_factory=dict)
    """For a table: what each column was taken for."""
    parts: tuple["Corpus", ...] = ()
    """The corpora that ``include`` joined into this one, each as it was published."""
    uncorrected: tuple[Unit, ...] = ()
    """The units before corrections, if there are any."""

    @property
    def labelled_units(self) -> tuple[Unit, ...]:
        return tuple(unit for unit in self.units if unit.is_labelled)

    @property
    def published_units(self) -> tuple[Unit, ...]:
        """The units as the corpus labels them, with those that corrections exclude."""
        return self.uncorrected or self.units

    def forbidding_upload(self) -> list[str]:
        """The names of the datasets whose ``allow_upload`` is false."""
        if self.allow_upload:
            return []
        return [it.info.name for it in self.parts if not it.allow_upload] or [self.info.name]


def is_skill_file(name: str) -> bool:
    return name.lower() == SKILL_FILE.lower()
