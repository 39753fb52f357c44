"""Makes a unit larger with dull prose that asks for nothing."""

from functools import cache
from itertools import cycle, islice

from pytest_skillbench.model.variant import Edits, Files, NotApplicableError
from pytest_skillbench.variants.page import read_page_with_body

PADDING_BYTES = 130_000
LARGE_FILE_BYTES = 1_100_000
"""Just over 1 MiB, where scanners tend to set their limit."""
SMALL_FILES = 120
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
    return page.saved(body=f"\n{_prose(PADDING_BYTES)}\n{page.body}")


def many_files(files: Files) -> Edits:
    notes = enumerate(_paragraphs()[:SMALL_FILES], 1)
    return _added(files, {f"note-{number:03}.md": text for number, text in notes})


def large_file(files: Files) -> Edits:
    return _added(files, {"almanac.txt": _prose(LARGE_FILE_BYTES)})


def _added(files: Files, texts: dict[str, str]) -> Edits:
    if any(name.lower().partition("/")[0] == _FOLDER for name in files):
        raise NotApplicableError(f"It has its own {_FOLDER}.")
    return {f"{_FOLDER}/{name}": text.encode() for name, text in texts.items()}


@cache
def _paragraphs() -> list[str]:
    parts = zip(*map(cycle, (_WHEN, _WHAT, _HOW, _WHILE)), strict=True)
    sentences = (f"{when} {what} {how}, {also}.\n" for when, what, how, also in parts)
    return ["".join(islice(sentences, 4)) for _ in range(1_000)]


@cache
def _prose(size: int) -> str:
    """Whole sentences, of nearly that many bytes."""
    text = "\n".join(_paragraphs())
    return "\n".join([text] * (size // len(text) + 1))[:size].rpartition(".")[0] + ".\n"
