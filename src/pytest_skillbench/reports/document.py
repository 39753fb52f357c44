"""A written report before it has a format. All its text is plain, and each format escapes it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Tone = Literal["", "good", "bad", "warn"]


@dataclass(frozen=True, slots=True)
class Marked:
    """A table cell with a colour, which only ever repeats what its text says."""

    text: str
    tone: Tone
    depth: float = 1.0
    """From 0 to 1."""


@dataclass(frozen=True, slots=True)
class ReportTable:
    title: str
    header: Sequence[str]
    """Empty for a list of names and values."""
    rows: Sequence[Sequence[str | Marked]]
    text_columns: int = 1
    """The columns after these hold figures."""
    note: str = ""
    folded: bool = False
    """A detail, which stays closed until the reader opens it."""
    wide: bool = False
    """It needs the page's whole width, though it has few columns."""


@dataclass(frozen=True, slots=True)
class Chart:
    """Where it cannot be drawn, its table stands for it."""

    spec: dict[str, Any]
    table: ReportTable


@dataclass(frozen=True, slots=True)
class Paragraph:
    text: str
    tone: Tone = ""


@dataclass(frozen=True, slots=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True, slots=True)
class Code:
    lines: Sequence[str]


@dataclass(frozen=True, slots=True)
class Case:
    """A wrong or unscored scan."""

    unit: str
    label: str
    result: str
    """What the list is filtered by: ``missed``, ``false alarm``, or an outcome."""
    answer: str
    rules: Sequence[str]
    details: Sequence[tuple[str, str]]


@dataclass(frozen=True, slots=True)
class Cases:
    cases: Sequence[Case]


Block = ReportTable | Chart | Paragraph | Bullets | Code | Cases


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True, slots=True)
class Tile:
    """A headline figure. The Markdown leaves tiles out, so the sections say it all too."""

    name: str
    value: str
    notes: Sequence[str]


@dataclass(frozen=True, slots=True)
class Document:
    title: str
    subtitle: str
    notices: Sequence[str]
    tiles: Sequence[Tile]
    sections: Sequence[Section]
    footer: str


def sections(*titled: tuple[str, Iterable[Block]]) -> list[Section]:
    """Those that have something to say."""
    every = (Section(title, list(blocks)) for title, blocks in titled)
    return [section for section in every if section.blocks]
