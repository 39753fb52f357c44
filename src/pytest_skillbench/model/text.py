"""Keeps text from users, skills and scanners harmless, storable and short."""

import codecs
import io
import math
import re
from collections.abc import Sequence

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
# In order of preference. Latin-1 is there for the five bytes that Windows-1252 leaves undefined.
_ENCODINGS = ["utf_8", "cp1252", "latin_1", "utf_16", "utf_32", "utf_16_le", "utf_16_be"]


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
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def and_more(count: int) -> list[str]:
    """The last item of a list that leaves this many out."""
    return [f"and {count:,} more"] if count > 0 else []


def abridged(items: Sequence[str], shown: int) -> list[str]:
    return [*items[:shown], *and_more(len(items) - shown)]


def first_few(names: Sequence[str], shown: int = 3) -> str:
    return ", ".join(abridged(names, shown))


def dollars(amount: float) -> str:
    """With enough digits that a cheap run does not read as free."""
    return f"${amount:,.{4 if 0 < amount < 0.1 else 2}f}"


def encoding_of(data: bytes) -> str:
    """Which of the encodings that we promise to read an editor, a shell or a spreadsheet used."""
    from charset_normalizer import from_bytes  # here, because plain pytest loads this module

    def preference(encoding: str) -> tuple[int, int]:
        head = data[:4096].decode(encoding, "ignore")
        plain = len(head.encode("ascii", "ignore")) - 4 * head.count("\0")
        return -plain, _ENCODINGS.index(encoding)

    # The library ranks by how much a reading looks like prose, and so takes some tables of ids
    # for Chinese. The files that we read are held together by ASCII, so we rank by that.
    fits = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    return min((name for fit in fits for name in fit.could_be_from_charset), key=preference)


def decoded(data: bytes, encoding: str | None = None) -> str:
    """A saved file's text, with one kind of line ending and no byte-order mark."""
    data = data.removeprefix(codecs.BOM_UTF8)
    return io.TextIOWrapper(io.BytesIO(data), encoding or encoding_of(data), "replace").read()
