"""Reads a skill's SKILL.md as front matter and a body, and parses the body's blocks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from pytest_skillbench.model.unit import is_skill_file
from pytest_skillbench.model.variant import Edits, Files, NotApplicableError

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MAX_BODY_CHARS, MAX_BODY_LINES = 100_000, 3_000
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Page:
    """SKILL.md in four parts, with LF line ends."""

    name: str
    opening: str
    """Any byte-order mark, and the line that opens the front matter."""
    front: str
    closing: str
    body: str
    newline: str

    def saved(self, *, front: str | None = None, body: str | None = None) -> Edits:
        """The edit that writes it with another part, and its own line ends."""
        parts = self.opening, front or self.front, self.closing, body or self.body
        return {self.name: self.encoded("".join(parts))}

    def encoded(self, text: str) -> bytes:
        return text.replace("\n", self.newline).encode()


def read_page(files: Files) -> Page:
    if (name := next(filter(is_skill_file, files), None)) is None:
        raise NotApplicableError("It has no SKILL.md.")
    try:
        text = files[name].decode()
    except UnicodeDecodeError:
        raise NotApplicableError(f"{name} is not UTF-8.") from None
    newline = "\r\n" if "\r" in text else "\n"
    if "\0" in text or (newline != "\n" and re.search(r"\r(?!\n)|(?<!\r)\n", text)):
        raise NotApplicableError(f"{name} has mixed line ends, or is not text.")
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    text = text.removeprefix(mark).replace(newline, "\n")
    if found := _FRONT_MATTER.match(text):
        (start, stop), end = found.span(1), found.end()
        return Page(name, mark + text[:start], found[1], text[stop:end], text[end:], newline)
    if text.lstrip().startswith("---"):
        raise NotApplicableError("Readers may differ on where its front matter is.")
    return Page(name, mark, "", "", text, newline)


def read_page_with_body(files: Files) -> Page:
    if not (page := read_page(files)).body.strip():
        raise NotApplicableError(f"{page.name} has no body.")
    return page


@lru_cache(maxsize=4)  # a unit's variants are made one after another
def blocks(body: str) -> Sequence["Token"]:
    """The body's CommonMark blocks. The text within each is left unparsed."""
    if len(body) > MAX_BODY_CHARS or body.count("\n") > MAX_BODY_LINES:
        raise NotApplicableError("Its Markdown is too long to parse.")
    tokens = _parser().parse(body)
    if any(token.level >= _parser().options["maxNesting"] - 1 for token in tokens):
        raise NotApplicableError("Its Markdown is nested too deeply to parse.")
    return tokens


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # A link's definition then counts as a paragraph: parsing one can take quadratic time.
    return MarkdownIt("commonmark").disable(["inline", "text_join", "reference"])


def closed_fences(body: str) -> list[tuple["Token", int, int]]:
    """Each fenced code block that is closed, with the numbers of its two fence lines."""
    spans = [(it, it.map[0], it.map[1] - 1) for it in blocks(body) if it.type == "fence" and it.map]
    return [
        (token, first, last)
        for token, first, last in spans
        if token.content.count("\n") == last - first - 1 and token.content[-1:] in ("", "\n")
    ]
