"""A document as GitHub-flavoured Markdown that fits in a pull-request comment."""

import html
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from pytest_skillbench.model.files import CUT_REPORT_SIGNATURE
from pytest_skillbench.model.text import abridged, printable, shortened
from pytest_skillbench.reports.document import (
    Block,
    Bullets,
    Cases,
    Chart,
    Code,
    Document,
    Facts,
    Item,
    Notice,
    Paragraph,
    RawMarkdown,
    ReportTable,
    cell_text,
)

MAX_LENGTH = 65_536
"""In bytes of UTF-8, which is within the limit however characters are counted."""

_ROW_LIMITS = (40, 20, 10, 5)
_CASES_SHOWN = 10
_FACTS_KEPT = 25  # enough for how a run was made, where each row matters
_MAX_TEXT = 1000
_CUT = f"{CUT_REPORT_SIGNATURE} The HTML report has it all._"
# A forge turns these into links, mentions and emoji, escaped or not, except inside a code span.
_LIVE = re.compile(
    r"""((?:(?<![\w.+-])[\w.+-]*+(?:@|://)[\w./?=%:@~+-]++
        | www\.[\w./?=%:@~+-]++ | (?:\#|\bGH-)\d++ | (?<!\d):[\w+-]++: )++)""",
    re.VERBOSE | re.IGNORECASE,
)
# Underscores inside a word are not emphasis, and ids are full of them.
_SPECIAL = re.compile(r"[\\`*\[\]|~$#]|(?<!\w)_++|(?<!_)_++(?![^\W_])")
_BLOCK_START = re.compile(r"^(\d*+)((?<=\d)[.)](?= |$)|(?<!\d)(?:>|[-+=](?![\d.])))")


def escaped(text: str) -> str:
    """One line that shows as it is, in a paragraph, a list, a heading or a table cell."""
    return _BLOCK_START.sub(r"\1\\\2", inline(shortened(text, _MAX_TEXT)))


def inline(text: str) -> str:
    """All of the text, for a place where no block can start, such as a table cell."""
    pieces = _LIVE.split(printable(text).strip())
    return "".join(_code_span(piece) if i % 2 else _plain(piece) for i, piece in enumerate(pieces))


def _code_span(text: str) -> str:
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _table_row(cells: Iterable[str]) -> str:
    """The cells are Markdown already."""
    return f"| {' | '.join(cells)} |"


def _fence(code: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", code))])


def _plain(text: str) -> str:
    text = _SPECIAL.sub(lambda match: "".join(f"\\{char}" for char in match[0]), text)
    return text.replace("&", "&amp;").replace("<", "&lt;")


def markdown(document: Document, *, whole: bool = False) -> str:
    """Unless it is wanted ``whole``, lists and tables are shortened until it fits in a comment.

    Only if that is not enough are the last blocks dropped.
    """
    if whole:
        return "\n\n".join(_document(document, sys.maxsize)) + "\n"
    for limit in _ROW_LIMITS:
        blocks = list(_document(document, limit))
        if _length(blocks) <= MAX_LENGTH:
            return "\n\n".join(blocks) + "\n"
    kept, room = [], MAX_LENGTH - _length([_CUT])
    for block in blocks:
        if (room := room - _length([block])) < 0:
            break
        kept.append(block)
    return "\n\n".join([*kept, _CUT]) + "\n"


def _length(blocks: Sequence[str]) -> int:
    return sum(len(block.encode()) + 2 for block in blocks)


def _document(document: Document, limit: int) -> Iterator[str]:
    yield f"# {escaped(document.title)}"
    if document.subtitle:
        yield escaped(document.subtitle)
    if document.notices:
        yield "\n".join(f"> {line}" for line in _bullets(document.notices, limit))
    for section in document.sections:
        # The points of a curve or of a histogram are no use in a comment.
        if blocks := [b for b in section.blocks if not (isinstance(b, Chart) and b.table.folded)]:
            if section.title:
                yield f"{'###' if section.is_subsection else '##'} {escaped(section.title)}"
            yield from (_block(block, limit) for block in blocks)
    if document.footer:
        yield f"<sub>{escaped(document.footer)}</sub>"


def _block(block: Block, limit: int) -> str:
    match block:
        case Paragraph(text, tone):
            return f"**{escaped(text)}**" if tone else escaped(text)
        case Item(lead, title, blocks, tone):
            lead = f"**{escaped(lead)}**" if tone == "bad" else escaped(lead)
            details = (textwrap.indent(_block(each, limit), "  ") for each in blocks)
            return "\n".join([f"- {lead}: {escaped(title)}", *details])
        case RawMarkdown(text):
            return text
        case Notice(text):
            return f"> {escaped(text)}"
        case Bullets(items):
            return "\n".join(_bullets(items, limit))
        case Code(lines):
            code = "\n".join(printable(shortened(line, 4 * _MAX_TEXT)) for line in lines)
            fence = _fence(code, 3)
            return f"{fence}console\n{code}\n{fence}"
        case Cases(table=table):
            return _table(table, min(limit, _CASES_SHOWN))
        case Chart(table=table) | Facts(table=table) | (ReportTable() as table):
            return _table(table, limit)


def _bullets(items: Sequence[str], limit: int) -> list[str]:
    return [f"- {escaped(item)}" for item in abridged(items, limit)]


def markdown_table(table: ReportTable, escape: Callable[[str], str] = inline) -> str:
    """The table's header and rows alone, with nothing cut."""
    rule = "|".join("--:" if figures else "---" for figures in table.figure_columns)
    header, *rows = (
        _table_row(escape(cell_text(cell)) for cell in row)
        for row in (table.header or ("", ""), *table.rows)
    )
    return "\n".join([header, f"|{rule}|", *rows])


def _table(table: ReportTable, limit: int) -> str:
    rows = table.rows[: limit if table.header else max(limit, _FACTS_KEPT)]
    parts = [markdown_table(replace(table, rows=rows), escaped)]
    if len(rows) < len(table.rows):
        parts.append(f"The first {len(rows)} of {len(table.rows):,}. The HTML report has them all.")
    if table.note:
        parts.append(escaped(table.note))
    if table.folded:
        # Markdown's escapes mean nothing in this tag, so a live title is code as a whole.
        title = html.escape(printable(shortened(table.title, _MAX_TEXT)))
        title = f"<code>{title}</code>" if _LIVE.search(table.title) else title
        return "\n\n".join([f"<details><summary>{title}</summary>", *parts, "</details>"])
    return "\n\n".join([f"**{escaped(table.title)}**", *parts] if table.title else parts)
