"""Mounts a temporary checkout over the working tree, for a process and all that it starts."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

Mount = tuple[str, str, str]
"""bubblewrap's option, what it shows, and where."""


@dataclass(frozen=True)
class Overlay:
    bwrap: str
    tree: Path
    checkout: Path
    kept: tuple[Path, ...]
    """The tree's folders that belong to no commit, and so stay as they are."""

    def command(self, program: Sequence[str]) -> list[str]:
        """Runs ``program`` on the machine as it is, apart from the tree. It confines nothing."""
        mounts = [*self._pieces(self.tree, "--bind")]
        mounts += [("--bind", str(it), str(it)) for it in sorted(self.kept)]
        words = (word for mount in mounts for word in mount)
        ground = ("--dev-bind", "/", "/", "--tmpfs", str(self.tree))
        return [self.bwrap, *ground, *words, "--", *program]

    def within(self, mounts: Sequence[Mount]) -> list[Mount]:
        """A sandbox's mounts, with what they show of the project in both places, as committed."""
        others = [it for it in mounts if not self._is_the_projects(Path(it[2]))]
        places = {self._in_tree(Path(path)) for *_, path in mounts}
        own = set(filter(self._is_the_projects, places))
        outermost = sorted(it for it in own if own.isdisjoint(it.parents))
        return [*others, *(piece for it in outermost for piece in self._pieces(it, "--ro-bind"))]

    def _pieces(self, place: Path, bind: str) -> Iterator[Mount]:
        """The mounts that put the checkout's files at a place in the tree, around what is kept."""
        source = self.checkout / place.relative_to(self.tree)
        if place in self.kept or not os.path.lexists(source):
            return
        if source.is_symlink():
            yield "--symlink", os.readlink(source), str(place)
        elif any(place in it.parents for it in self.kept):
            for name in sorted(os.listdir(source)):
                yield from self._pieces(place / name, bind)
        else:
            yield bind, str(source), str(place)

    def _in_tree(self, path: Path) -> Path:
        is_inside = path.is_relative_to(self.checkout)
        return self.tree / path.relative_to(self.checkout) if is_inside else path

    def _is_the_projects(self, path: Path) -> bool:
        return path.is_relative_to(self.tree) and not any(map(path.is_relative_to, self.kept))


def working_overlay(tree: Path, checkout: Path, kept: Iterable[Path]) -> Overlay | None:
    """None where bubblewrap is missing, or may not mount."""
    if (bwrap := shutil.which("bwrap")) is None:
        return None
    overlay = Overlay(os.path.abspath(bwrap), tree, checkout, tuple(kept))
    trial = overlay.command(["/bin/sh", "-c", ""])
    tried = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True)
    return None if tried.returncode else overlay
