"""Lets the processes that spend from one budget see what the others have spent."""

import os
import struct
from contextlib import suppress
from pathlib import Path

_DOLLARS = struct.Struct("dd")
_OPEN = os.O_WRONLY | os.O_CREAT


class Purse:
    """One spender's file in a folder that all share. On another machine there is no such folder."""

    def __init__(self, folder: Path, spender: str) -> None:
        self._file = folder / spender

    def note(self, spent: float, reserved: float = 0.0) -> None:
        """``reserved`` is set aside for calls in flight."""
        with suppress(OSError), open(os.open(self._file, _OPEN, 0o600), "wb") as file:
            file.write(_DOLLARS.pack(spent, reserved))  # in place, so it is never seen empty

    def others(self) -> tuple[float, float]:
        """What the other spenders have spent, and what they have reserved."""
        notes = []
        for file in self._file.parent.glob("*"):
            with suppress(OSError, struct.error):
                if file != self._file:
                    notes.append(_DOLLARS.unpack(file.read_bytes()))
        return sum(spent for spent, _ in notes), sum(reserved for _, reserved in notes)
