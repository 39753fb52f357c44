"""Works out which paths a sandbox shows: those that the scanner needs, less the benchmark's own.

Nothing is covered up. A folder that holds something private is not shown at all; its other entries
are, one by one. So a database or a report that appears there later stays out of sight too.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_skillbench.model.errors import SetupError

# Bubblewrap takes 9,000 arguments, and a path needs three.
MAX_PATHS = 2000
_MAX_LINKS = 40


@dataclass(frozen=True)
class PrivatePaths:
    """What a scanner must not see, as real paths. They need not exist yet."""

    sealed: frozenset[Path] = frozenset()
    """Neither these nor anything in them: units, label tables, the database."""
    shut: frozenset[Path] = frozenset()
    """Folders of a corpus. A scanner's own files in one are shown if they are named."""


class SandboxView:
    def __init__(
        self, private: PrivatePaths, personal: Iterable[Path], temporary: Iterable[Path]
    ) -> None:
        """A ``personal`` folder, such as the project's, is never shown as part of a larger one."""
        self._sealed, self._shut = set(private.sealed), {*private.shut, *temporary}
        self._corpora = private.shut
        self._personal = {real(each) for each in personal}
        self._wanted: set[Path] = set()
        self._links: dict[Path, str] = {}

    def seal(self, path: Path) -> None:
        self._sealed.add(path)

    def is_private(self, path: Path) -> bool:
        path = real(path)
        return path in self._shut or not self._sealed.isdisjoint((path, *path.parents))

    def is_shut_off(self, path: Path, start: Path) -> bool:
        """Whether the way from ``start`` leads into a corpus's folder."""
        start = real(start)
        return any(not start.is_relative_to(it) for it in self._corpora & {*real(path).parents})

    def is_personal(self, path: Path) -> bool:
        """Also true of the folders above one."""
        return any(each.is_relative_to(real(path)) for each in self._personal)

    def show(self, path: Path) -> None:
        if os.path.exists(path) and not self.is_private(path):
            self._wanted.add(self.follow(path))

    def follow(self, path: Path, depth: int = 0) -> Path:
        """The real path. The links on the way will be there too, since programs spell it so."""
        here = Path("/")
        for part in path.absolute().parts[1:]:
            here = here.parent if part == ".." else here / part
            if depth < _MAX_LINKS and here.is_symlink():
                self._links[here] = target = os.readlink(here)
                here = self.follow(here.parent / target, depth + 1)
        return here

    def settle(self) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...]]:
        """The paths to mount, and the links to make."""
        unseen = self._sealed | self._shut | self._personal
        divided = {parent for folder in {it.parent for it in unseen} for parent in _and_up(folder)}
        divided |= self._personal
        wanted = (path for path in self._wanted if not self.is_private(path))
        parts = {part for path in wanted for part in self._parts(path, divided, unseen)}
        shown = sorted(str(path) for path in parts if parts.isdisjoint(path.parents))
        links = [(str(k), v) for k, v in self._links.items() if parts.isdisjoint(k.parents)]
        if len(shown) + len(links) > MAX_PATHS:
            raise SetupError(
                f"the sandbox would show {len(shown) + len(links):,} separate paths, and the limit "
                f"is {MAX_PATHS:,}. In watch, name folders in place of patterns, and keep the "
                "corpus and the database out of them."
            )
        return tuple(shown), tuple(sorted(links))

    def _parts(self, path: Path, divided: set[Path], unseen: set[Path]) -> Iterator[Path]:
        if path not in divided:
            yield path
            return
        for entry in _entries(path):
            if entry in unseen:
                continue
            if not entry.is_symlink():
                yield from self._parts(entry, divided, unseen)
            elif not self.is_private(entry):
                self._links[entry] = os.readlink(entry)


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def _entries(folder: Path) -> list[Path]:
    try:
        return [each for each in folder.iterdir() if not _is_special(each)]
    except OSError:
        return []


def _is_special(path: Path) -> bool:
    return stat.S_IFMT(path.lstat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


def _and_up(folder: Path) -> tuple[Path, ...]:
    return (folder, *folder.parents)
