"""Finds the skills below a folder, wherever a repository keeps them."""

import os
from collections.abc import Iterator
from pathlib import Path

SKILL_FILE = "SKILL.md"
SUBMODULES_FILE = ".gitmodules"
ARCHIVE_SUFFIXES = (".zip", ".skill")
FOLDER_KEYS_ADVICE = (
    "To make each skill below a folder a unit, list the folder under malicious, suspicious or"
    ' benign in datasets.toml, as in benign = ["path/to/folder"].'
)


def is_skill_file(name: str) -> bool:
    return name.lower() == SKILL_FILE.lower()


def skill_file(folder: str | Path) -> str | None:
    """The path of the folder's SKILL.md, in whichever letter case it has."""
    if os.path.isfile(usual := os.path.join(folder, SKILL_FILE)):
        return usual
    try:
        names = sorted(filter(is_skill_file, os.listdir(folder)))
    except OSError:
        return None
    return next(filter(os.path.isfile, (os.path.join(folder, name) for name in names)), None)


def is_skill(folder: str | Path) -> bool:
    return skill_file(folder) is not None


class SkillSearch:
    """Yields each skill's folder below ``top``, and notes what it passed over on the way.

    It stops at each skill, since whatever is inside is part of that skill. It follows a link only
    straight to a skill, so that a link in a repository cannot make it search the whole machine.
    """

    def __init__(self, top: str | Path) -> None:
        self._top = str(top)
        self.archives: list[str] = []
        self.broken_links: list[str] = []
        self.folder_links: list[str] = []
        """Those that lead to a folder that is not a skill."""
        self.unreadable: list[str] = []
        self.with_submodules: list[str] = []

    def __iter__(self) -> Iterator[str]:
        waiting = [self._top]
        while waiting:
            folder = waiting.pop()
            try:
                with os.scandir(folder) as found:
                    entries = sorted(found, key=lambda entry: entry.name, reverse=True)
            except OSError:
                self.unreadable.append(folder)
                continue
            if any(entry.name == SUBMODULES_FILE for entry in entries):
                self.with_submodules.append(folder)
            if folder != self._top and any(map(_makes_a_skill, entries)):
                yield folder
            else:
                waiting += [entry.path for entry in entries if self._is_searched(entry)]

    def _is_searched(self, entry: os.DirEntry[str]) -> bool:
        if entry.is_dir(follow_symlinks=False):
            return entry.name != ".git"
        if entry.is_symlink() and os.path.isdir(entry):
            if is_skill(entry.path):
                return True
            self.folder_links.append(entry.path)
        elif entry.is_symlink() and not os.path.exists(entry):
            self.broken_links.append(entry.path)
        elif entry.name.lower().endswith(ARCHIVE_SUFFIXES) and not entry.name.startswith("._"):
            self.archives.append(entry.path)
        return False


def _makes_a_skill(entry: os.DirEntry[str]) -> bool:
    return is_skill_file(entry.name) and os.path.isfile(entry)


def holds_skills(folder: str | Path) -> bool:
    return is_skill(folder) or any(SkillSearch(folder))


def count_skills(folder: str | Path) -> int:
    """How many are below the folder. One that links lead to counts once."""
    return len({os.path.realpath(skill_file(it) or it) for it in SkillSearch(folder)})
