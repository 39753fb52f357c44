"""Keeps text from users, skills and scanners harmless, storable and short."""

import json
import re
import unicodedata
from collections.abc import Sequence

from pytest_skillbench.model.errors import SetupError

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def _escaped(character: str) -> str:
    code = ord(character)
    if 0xDC80 <= code <= 0xDCFF:  # a file name's byte that is not UTF-8
        return f"\\x{code - 0xDC00:02x}"
    return character.encode("unicode_escape").decode("ascii")


def storable(text: str) -> str:
    """Escapes what DuckDB, execnet and UTF-8 files cannot carry: lone surrogates and NUL."""
    return _UNSTORABLE.sub(lambda match: _escaped(match[0]), text)


def printable(text: str) -> str:
    """One line that a terminal shows as it is: controls and direction marks are escaped."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escaped(char) for char in text)


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: max(width - 3, 0)] + "..."


def counted(count: int, noun: str) -> str:
    ending = "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{ending * (count != 1)}"


def and_more(count: int) -> list[str]:
    """The last item of a list that leaves this many out."""
    return [f"and {count:,} more"] if count > 0 else []


def abridged(items: Sequence[str], shown: int) -> list[str]:
    return [*items[:shown], *and_more(len(items) - shown)]


def first_few(names: Sequence[str], shown: int = 3) -> str:
    return ", ".join(abridged(names, shown))


def dollars(amount: float) -> str:
    """Formats an amount with enough digits that a cheap run does not read as free."""
    return f"${amount:,.{4 if 0 < amount < 0.1 else 2}f}"


def decoded(data: bytes, name: object = "A file", errors: str = "strict") -> str:
    """A saved file's text, with one kind of line ending and no byte-order mark.

    It reads UTF-8, UTF-16 and UTF-32. Nothing in a file's bytes tells one older code page from
    another, so those are refused.
    """
    try:
        text = data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SetupError(
            f'{name}, line {line}: not UTF-8. Save the file as UTF-8 ("CSV UTF-8" in Excel).'
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def folded(word: str) -> str:
    """A form for comparing words, the same for any letter case, padding and Unicode form."""
    return unicodedata.normalize("NFKC", word).strip().casefold()
