"""A document as lines for a terminal."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from pytest_skillbench.model.text import printable
from pytest_skillbench.reports.document import (
    Block,
    Bullets,
    Cases,
    Chart,
    Code,
    Document,
    Fact,
    Facts,
    Item,
    Marked,
    Notice,
    Paragraph,
    RawMarkdown,
    ReportTable,
    Section,
    cell_text,
)

_STYLES = {"": "", "good": "green", "bad": "red", "warn": "yellow"}
_UNLIMITED = 10**9
_GAP = "  "
_NARROWEST_TEXT = 20


@dataclass(frozen=True, slots=True)
class Line:
    text: str
    """Printable: it holds no escape and no line break."""
    style: str = ""
    """Empty, ``bold``, ``red``, ``green`` or ``yellow``."""


def as_lines(content: Document | Iterable[Section | Block], width: int | None = 80) -> list[Line]:
    """Wraps text and fits tables to ``width``. With None, as for a pipe, nothing is wrapped or cut.

    A blank line comes before each section, and none between blocks.
    """
    room = width or _UNLIMITED
    lines: list[Line] = []
    if isinstance(content, Document):
        lines += [*wrapped(content.title, room, "bold"), *wrapped(content.subtitle, room)]
        content = [*map(Notice, content.notices), *content.sections]
    for part in content:
        if isinstance(part, Section):
            lines += [Line("")] if lines else []
            lines += [*wrapped(part.title, room, "bold"), *as_lines(part.blocks, room)]
        else:
            lines += _block(part, room)
    return lines


def as_text(content: Document | Iterable[Section | Block], width: int | None = 80) -> str:
    """As ``as_lines``, without colour."""
    return "".join(f"{line.text}\n" for line in as_lines(content, width))


def _block(block: Block, width: int) -> Iterable[Line]:
    match block:
        case Paragraph(text, tone, whole_words=True):
            parts = textwrap.wrap(
                printable(text), width, break_long_words=False, break_on_hyphens=False
            )
            return [Line(part, _STYLES[tone]) for part in parts]
        case Item(lead, title, blocks, tone):
            lead = f"{lead}{_GAP}" if lead else ""
            indent = " " * cell_len(lead or _GAP)
            details = as_lines(blocks, max(width - len(indent), _NARROWEST_TEXT))
            return [
                *wrapped(title, width, _STYLES[tone] or "bold", lead),
                *(Line(f"{indent}{it.text}".rstrip(), it.style) for it in details),
            ]
        case RawMarkdown():
            return []
        case Paragraph(text, tone):
            return wrapped(text, width, _STYLES[tone])
        case Notice(text):
            return wrapped(text, width, _STYLES["warn"], lead="! ")
        case Bullets(items):
            return [line for item in items for line in wrapped(item, width, lead="- ")]
        case Code(lines):
            return [Line(printable(line)) for line in lines]
        case Facts(facts, title):
            return [*wrapped(title, width, "bold"), *_facts(facts, width)]
        case Chart(table=table) | Cases(table=table) | (ReportTable() as table):
            heading, note = wrapped(table.title, width, "bold"), wrapped(table.note, width)
            return [*heading, *_table(table, width), *note]


def _facts(facts: Sequence[Fact], width: int) -> Iterator[Line]:
    """The values start in one column. A name that is too long for it has a line of its own."""
    names = [printable(fact.name) for fact in facts]
    column = max((n for n in map(cell_len, names) if n <= width // 3), default=0)
    column += len(_GAP) if any(names) else 0
    for name, fact in zip(names, facts, strict=True):
        style = _STYLES[fact.tone]
        if cell_len(name) > width // 3:
            yield from wrapped(name, width, style)
            name = ""
        lead = _padded(name, column)
        if fact.verbatim:
            yield Line(lead + printable(fact.text), style)
        elif isinstance(fact.value, str):
            yield from wrapped(fact.value, width, style, lead)
        else:
            yield from _packed(fact.value, width, style, lead, _GAP)


def _table(table: ReportTable, width: int) -> Iterator[Line]:
    """Long texts are cut to fit. Columns that still do not fit continue below."""
    # Not rich's Table, which would take seconds over a query's thousands of rows.
    heading = [table.header] if table.header else []
    rows = [[*map(cell_text, row)] for row in (*heading, *table.rows)]
    styles = [""] * len(heading) + [*map(_row_style, table.rows)]
    if not rows:
        return
    figures = table.figure_columns
    widths = _fitted([max(map(cell_len, it)) for it in zip(*rows, strict=True)], figures, width)
    if table.text_columns is None and heading:  # a header would be taken for a row of values
        rows.insert(1, ["-" * room for room in widths])
        styles.insert(1, "")
    for part, columns in enumerate(_column_groups(widths, width)):
        yield from [Line("")] if part else []
        for row, style in zip(rows, styles, strict=True):
            cells = (_padded(clipped(row[i], widths[i]), widths[i], figures[i]) for i in columns)
            yield Line(_GAP.join(cells).rstrip(), style)


def _row_style(row: Sequence[object]) -> str:
    """A line has one colour: that of its marked cells, if they agree."""
    tones = {cell.tone for cell in row if isinstance(cell, Marked)}
    return _STYLES[tones.pop()] if len(tones) == 1 else ""


def _fitted(widths: list[int], figures: list[bool], width: int) -> list[int]:
    """The widths, with the widest columns of text narrowed until the table fits."""

    def capped(cap: int) -> list[int]:
        return [w if figure else min(w, cap) for w, figure in zip(widths, figures, strict=True)]

    caps = range(min(max(widths), width), _NARROWEST_TEXT, -1)
    return capped(next((cap for cap in caps if _span(capped(cap)) <= width), _NARROWEST_TEXT))


def _column_groups(widths: list[int], width: int) -> list[list[int]]:
    """The columns' indexes, in groups that each fit and each start with the first column."""
    groups = [[0]]
    for index in range(1, len(widths)):
        if len(groups[-1]) > 1 and _span([widths[i] for i in (*groups[-1], index)]) > width:
            groups.append([0])
        groups[-1].append(index)
    return groups


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _padded(text: str, width: int, to_the_right: bool = False) -> str:
    padding = " " * (width - cell_len(text))
    return padding + text if to_the_right else text + padding


def clipped(text: str, width: int) -> str:
    """Printable, and cut in the middle, since ids often differ only at their ends."""
    text = printable(text)
    keep = min(len(text), width)
    short = text
    while cell_len(short) > width and keep > 0:
        keep -= 1
        short = f"{text[: keep - keep // 2]}...{text[len(text) - keep // 2 :]}"
    return short


def wrapped(text: str, width: int, style: str = "", lead: str = "") -> list[Line]:
    return _packed(printable(text).split(" "), width, style, lead, gap=" ") if text or lead else []


def _packed(
    items: Iterable[str], width: int, style: str = "", lead: str = "", gap: str = "   "
) -> list[Line]:
    """As many whole items on each line as fit. Later lines hang below the end of ``lead``."""
    lead = clipped(lead, width // 2)
    room = width - cell_len(lead)
    texts: list[str] = []
    for item in (clipped(each, room) for each in items):
        if texts and cell_len(texts[-1] + gap + item) <= room:
            texts[-1] += gap + item
        else:
            texts.append(item)
    hang = " " * cell_len(lead)
    return [Line((hang if index else lead) + text, style) for index, text in enumerate(texts)]
