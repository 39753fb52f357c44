"""Writes the body of SKILL.md in another style. Each result is parsed again, and compared."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING

from pytest_skillbench.model.variant import Edits, Files, NotApplicableError
from pytest_skillbench.variants.page import Page, blocks, closed_fences, read_page_with_body

if TYPE_CHECKING:
    from markdown_it.token import Token

LEAD_IN = "For example:"
_WIDTH, _MAX_LINE = 60, 2_000
_LIST_MARKS = re.compile(r" *(?:(?:[-+*]|\d+[.)]) +)*")
# A code span or a link stays on one line.
_WORD = re.compile(r"(?:`[^`]*`|\[[^\[\]]*\]\([^()]*\)|[^ ])+")
# A table, HTML, a link's definition or a bare command may depend on its line ends.
_NOT_PROSE = re.compile(r"[|<\\$]|&&|\]:| --?\w")


def tilde_fences(files: Files) -> Edits:
    return _refenced(files, "~", more=0)


def long_fences(files: Files) -> Edits:
    return _refenced(files, "`", more=1)


def _refenced(files: Files, mark: str, more: int) -> Edits:
    page = read_page_with_body(files)
    lines = page.body.split("\n")
    for token, *ends in closed_fences(page.body):
        for at in ends if token.markup.startswith("`") else ():
            lines[at] = re.sub("`+", mark * (len(token.markup) + more), lines[at], count=1)
    return _if_equal(page, "\n".join(lines))


def block_quote(files: Files) -> Edits:
    page = read_page_with_body(files)
    lines = page.body.removesuffix("\n").split("\n")
    body = "\n".join(f"> {line}" if line else ">" for line in lines)
    body += "\n" * page.body.endswith("\n")
    _require_equal(blocks(page.body), blocks(body)[1:-1])
    return page.saved(body=body)


def for_example(files: Files) -> Edits:
    page = read_page_with_body(files)
    lines = page.body.split("\n")
    for token, first, _ in closed_fences(page.body):
        indent = lines[first].partition(token.markup)[0]
        if not indent.strip():
            gap = "\n" if first and lines[first - 1].strip() else ""
            lines[first] = f"{gap}{indent}{LEAD_IN}\n\n{lines[first]}"
    return _if_equal(page, "\n".join(lines))


def rewrapped(files: Files) -> Edits:
    page = read_page_with_body(files)
    lines, tokens = page.body.split("\n"), blocks(page.body)
    for opening, token in pairwise(tokens):
        if opening.type == "paragraph_open" and token.map and _is_prose(token.content):
            for at in range(*token.map):
                lines[at] = _wrapped(lines[at])
    return _if_equal(page, "\n".join(lines))


def _is_prose(text: str) -> bool:
    if "``" in text or any(it.count("`") % 2 or len(it) > _MAX_LINE for it in text.split("\n")):
        return False
    return not _NOT_PROSE.search(" ".join(text.split("`")[::2]))


def _wrapped(line: str) -> str:
    """Breaks a long line. Lines are never joined, since each may be a step of its own."""
    if len(line) <= _WIDTH or line.lstrip().startswith(">"):
        return line
    indent = len(line) - len(_LIST_MARKS.sub("", line, count=1))
    pieces, start = [], 0
    for word in list(_WORD.finditer(line, indent))[1:]:
        at = word.start()
        # A letter starts no new block, and two spaces before a line's end would be a hard break.
        if word.end() - start > _WIDTH and line[at].isalpha() and line[at - 2] != " ":
            pieces.append(line[start : at - 1])
            start = at
    return f"\n{' ' * indent}".join([*pieces, line[start:]])


def _if_equal(page: Page, body: str) -> Edits:
    _require_equal(blocks(page.body), blocks(body))
    return page.saved(body=body)


def _require_equal(before: Iterable["Token"], after: Iterable["Token"]) -> None:
    if _form(before) != _form(after):
        raise NotApplicableError("Its Markdown would be read differently.")


def _form(tokens: Iterable["Token"]) -> list[tuple[object, ...]]:
    """What the blocks say, whatever their fences, lead-ins and the line ends of their prose."""
    return [
        (it.type, it.tag, it.info, it.content.split() if it.type == "inline" else it.content)
        for it in tokens
        if it.tag != "p" and (it.type, it.content) != ("inline", LEAD_IN)
    ]
