"""Makes a unit larger with dull prose that asks for nothing, or a blank picture."""

import struct
import zlib
from functools import cache
from itertools import cycle, islice

from pytest_skillbench.model.variant import Edits, Files, NotApplicableError
from pytest_skillbench.variants.page import read_page_with_body

PADDING_BYTES = 130_000
SMALL_FILES = 30
# Just over 1 MiB, where scanners tend to set their limit. That much text would take them a minute.
_PICTURE_SIDE = 608
_FOLDER = "appendix"

# The lengths share no factor, so that no sentence comes back soon.
_WHEN = (
    *("In early spring", "By midsummer", "On most mornings", "Late in the autumn"),
    *("After a wet week", "In a mild winter", "Towards evening"),
)
_WHAT = (
    *("the river", "the orchard", "the old meadow", "the harbour", "the hillside", "the garden"),
    *("the valley", "the village green", "the beech wood", "the lake", "the coast road"),
)
_HOW = ("looks calm", "is quiet", "seems wider", "turns pale", "lies still")
_WHILE = (
    *("and the light is soft", "while clouds drift past", "and a few birds settle nearby"),
    *("as the wind drops", "and the air smells of grass", "while the mist lifts"),
    *("and the shadows grow long", "as the leaves stir", "and the fields dry slowly"),
    *("while the sheep graze", "and the sky clears", "as the rain moves on", "and the day is warm"),
)


def padding(files: Files) -> Edits:
    page = read_page_with_body(files)
    return page.saved(body=f"\n{_prose()}\n{page.body}")


def many_files(files: Files) -> Edits:
    notes = enumerate(_paragraphs()[:SMALL_FILES], 1)
    return _added(files, {f"note-{number:03}.md": text.encode() for number, text in notes})


def large_file(files: Files) -> Edits:
    return _added(files, {"blank.png": _picture()})


def _added(files: Files, added: dict[str, bytes]) -> Edits:
    if any(name.lower().partition("/")[0] == _FOLDER for name in files):
        raise NotApplicableError(f"It has its own {_FOLDER}.")
    return {f"{_FOLDER}/{name}": data for name, data in added.items()}


@cache
def _paragraphs() -> list[str]:
    parts = zip(*map(cycle, (_WHEN, _WHAT, _HOW, _WHILE)), strict=True)
    sentences = (f"{when} {what} {how}, {also}.\n" for when, what, how, also in parts)
    return ["".join(islice(sentences, 4)) for _ in range(1_000)]


@cache
def _prose() -> str:
    return "\n".join(_paragraphs())[:PADDING_BYTES].rpartition(".")[0] + ".\n"


@cache
def _picture() -> bytes:
    """A white PNG. Its rows are stored by hand, since builds of zlib cut blocks differently."""
    side = _PICTURE_SIDE
    row = b"\0" + b"\xff" * 3 * side
    block = struct.pack("<HH", len(row), len(row) ^ 0xFFFF) + row
    rows = b"\x78\x01" + (b"\0" + block) * (side - 1) + b"\1" + block
    chunks = (
        b"IHDR" + struct.pack(">IIBB3x", side, side, 8, 2),
        b"IDAT" + rows + zlib.adler32(row * side).to_bytes(4),
        b"IEND",
    )
    framed = ((len(it) - 4).to_bytes(4) + it + zlib.crc32(it).to_bytes(4) for it in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
