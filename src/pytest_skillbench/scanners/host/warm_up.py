"""Prepares a scanner that runs in this process: takes it offline, and scans a harmless skill."""

from __future__ import annotations

import errno
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

HARMLESS_FILES = {
    "SKILL.md": "---\nname: word-count\ndescription: Counts the words in a text file.\n"
    "license: MIT\n---\n# Word count\n\nRun `scripts/count.py` on a text file and show the "
    "total.\n",
    "scripts/count.py": "import sys\n\nprint(len(sys.stdin.read().split()))\n",
}


@contextmanager
def harmless_skill(parent: Path | None = None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        skill = Path(folder, "word-count")
        for name, content in HARMLESS_FILES.items():
            (skill / name).parent.mkdir(parents=True, exist_ok=True)
            (skill / name).write_text(content)
        yield skill


def warm_up(static_scan: Callable[[Path], object]) -> None:
    """Scans a harmless skill, so that loading models and rules counts as start-up."""
    with harmless_skill() as skill:
        static_scan(skill)


def _refuse(*_arguments: Any, **_keywords: Any) -> NoReturn:
    raise OSError(errno.ENETUNREACH, "A static profile makes no network call")


def go_offline() -> None:
    """Makes every connection and name look-up in this process fail."""
    for owner, name in (
        (socket, "getaddrinfo"),
        (socket, "gethostbyname"),
        (socket.socket, "connect"),
        (socket.socket, "connect_ex"),
    ):
        setattr(owner, name, _refuse)
