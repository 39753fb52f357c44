"""What is shown to a reader, before it has a format. All its text is plain.

``lines.py`` renders it for a terminal, ``markdown.py`` and ``html.py`` as files, and ``tables.py``
one table as CSV or JSON. Each escapes the text in its own way.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum
from typing import Any, Literal

from pytest_skillbench.model.text import printable

UNDEFINED = "n/a"

Tone = Literal["", "good", "bad", "warn"]


class CheckStatus(StrEnum):
    """How a check of a corpus or of a scanner came out."""

    PASSED = "passed"
    FAILED = "failed"
    UNCHECKED = "unchecked"

    @property
    def tone(self) -> Tone:
        return "good" if self == "passed" else "bad" if self == "failed" else "warn"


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
    rows: Sequence[Sequence[object]]
    """A cell is text, ``Marked``, or a value such as a query returns."""
    text_columns: int | None = 1
    """The columns after these hold figures. With None, those that hold only numbers do."""
    note: str = ""
    folded: bool = False
    """A detail, which stays closed until the reader opens it."""
    wide: bool = False
    """It needs the page's whole width, though it has few columns."""

    @property
    def figure_columns(self) -> list[bool]:
        """For each column, whether it holds figures, which are set to the right and never cut."""
        columns = range(len(self.header or self.rows[0]))
        if self.text_columns is not None:
            return [index >= self.text_columns for index in columns]
        return [all(row[i] is None or is_number(row[i]) for row in self.rows) for i in columns]


def is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def cell_text(value: object) -> str:
    """A table's cell for people: one printable line, with fractions rounded."""
    if isinstance(value, Marked):
        return printable(value.text)
    if value is None:
        return UNDEFINED
    if isinstance(value, float):
        return f"{value:.2g}" if 0 < abs(value) < 0.001 else f"{value:.3f}"
    if isinstance(value, list | tuple):
        return ",".join(map(cell_text, value))
    if isinstance(value, dict):
        return " ".join(f"{cell_text(key)}={cell_text(each)}" for key, each in value.items())
    return str(value).lower() if isinstance(value, bool) else printable(str(value))


@dataclass(frozen=True, slots=True)
class Chart:
    """Where it cannot be drawn, its table stands for it."""

    spec: dict[str, Any]
    table: ReportTable


@dataclass(frozen=True, slots=True)
class Paragraph:
    text: str
    tone: Tone = ""
    whole_words: bool = False
    """A terminal cuts no word, however long, since it may be the address that matters."""


@dataclass(frozen=True, slots=True)
class Notice:
    """What a reader must know before believing the rest."""

    text: str


@dataclass(frozen=True, slots=True)
class Fact:
    name: str
    value: str | Sequence[str]
    """Text, or a list of items such as ids, which a terminal does not break across lines."""
    tone: Tone = ""
    verbatim: bool = False
    """A command or a path, which stays on one line so that it can be pasted."""

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ", ".join(self.value)


@dataclass(frozen=True, slots=True)
class Facts:
    """Names, each with its value beside it."""

    facts: Sequence[Fact]
    title: str = ""
    folded: bool = False

    @property
    def table(self) -> ReportTable:
        rows = [
            (it.name, Marked(it.text, it.tone, 0.5) if it.tone else it.text) for it in self.facts
        ]
        return ReportTable(self.title, (), rows, text_columns=2, folded=self.folded)


def facts(*every: Fact, title: str = "", folded: bool = False) -> list[Facts]:
    """One block of the facts that have a value, or no block if none has."""
    known = [fact for fact in every if fact.value]
    return [Facts(known, title, folded)] if known else []


@dataclass(frozen=True, slots=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True, slots=True)
class Code:
    """Lines that are shown as they are, and never wrapped or cut."""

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

    @property
    def table(self) -> ReportTable:
        rows = [(c.unit, c.label, c.result, c.answer, ", ".join(c.rules)) for c in self.cases]
        return ReportTable("", ("Unit", "Label", "Result", "Answer", "Rules"), rows, 5)


@dataclass(frozen=True, slots=True)
class Item:
    """An entry of a list, with its details indented below it. HTML does not render it."""

    lead: str
    """A number or a status."""
    title: str
    blocks: Sequence["Block"] = ()
    tone: Tone = ""


@dataclass(frozen=True, slots=True)
class RawMarkdown:
    """Markup that is read back from the file, so it is not escaped. Other formats leave it out."""

    text: str


Block = (
    ReportTable | Chart | Paragraph | Notice | Facts | Bullets | Code | Cases | Item | RawMarkdown
)


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    """May be empty."""
    blocks: Sequence[Block]
    folded: bool = False
    """On a page, it stays closed until the reader opens it."""
    is_subsection: bool = False


@dataclass(frozen=True, slots=True)
class Tile:
    """A headline figure. The Markdown leaves tiles out, so the sections say it all too."""

    name: str
    value: str
    notes: Sequence[str]


@dataclass(frozen=True, slots=True)
class Document:
    title: str
    subtitle: str = ""
    notices: Sequence[str] = ()
    tiles: Sequence[Tile] = ()
    sections: Sequence[Section] = ()
    footer: str = ""


def sections(*titled: tuple[str, Iterable[Block]], folded: Collection[str] = ()) -> list[Section]:
    """A section for each title and its blocks, leaving out those with no block."""
    every = (Section(title, list(blocks), title in folded) for title, blocks in titled)
    return [section for section in every if section.blocks]
