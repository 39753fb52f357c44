"""Lines of terminal output: cut or wrapped to a width, or set in columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from pytest_skillbench.model.text import printable


@dataclass(frozen=True, slots=True)
class Line:
    text: str
    """Printable: it holds no escape and no line break."""
    style: str = ""
    """Empty, ``bold``, ``red``, ``green`` or ``yellow``."""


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
    return packed(printable(text).split(" "), width, style, lead, gap=" ")


def packed(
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


def in_columns(header: Sequence[str], rows: Iterable[Sequence[str]], width: int) -> list[Line]:
    """A small table: names on the left, then figures. A cell that does not fit is wrapped."""
    # Imported late: xdist's workers print no table.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    gap = 3 if width >= 80 else 1
    table = Table(box=None, padding=(0, gap, 0, 0), pad_edge=False)
    # As Text, a cell is never read as rich's markup or emoji codes.
    for index, name in enumerate(header):
        table.add_column(Text(name), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(clipped(cell, max(width - 46, 20))) for cell in row))
    rendered = Console(width=width, height=1).render_lines(table, pad=False)
    return [Line("".join(piece.text for piece in line).rstrip()) for line in rendered]
