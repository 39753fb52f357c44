"""Finds the skills below a folder, and the git submodules whose skills are missing."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_skillbench.corpora.bounds import ARCHIVE_SUFFIXES, is_leaving
from pytest_skillbench.corpora.datasets import FILE_NAME
from pytest_skillbench.model.debris import has_debris_name
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import counted, first_few
from pytest_skillbench.model.unit import (
    SKILL_FILE,
    Archive,
    Content,
    Folder,
    Unit,
    is_skill_file,
)
from pytest_skillbench.staging.listing import open_tree
from pytest_skillbench.staging.tree import RejectedError

SUBMODULES_FILE = ".gitmodules"
FOLDER_KEYS_ADVICE = (
    "To make each skill below a folder a unit, list the folder under malicious, suspicious or"
    ' benign in datasets.toml, as in benign = ["path/to/folder"].'
)
_SUBMODULE_PATH = re.compile(r'^[ \t]*path[ \t]*=[ \t]*(?:"(.*)"|([^#;\r\n]*))', re.M | re.I)


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds, by name, without what tools and file managers leave there."""
    try:
        with os.scandir(folder) as found:
            return sorted((each for each in found if not _is_clutter(each)), key=lambda e: e.name)
    except OSError as error:
        raise SetupError(f"Cannot list {folder}: {error.strerror}. Check the path.") from None


def _is_clutter(entry: os.DirEntry[str]) -> bool:
    name = entry.name
    is_a_tools = name.startswith(".") or name == "__pycache__" or has_debris_name(name)
    return is_a_tools and not is_skill(entry.path)


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in entries(folder) if os.path.isdir(entry.path)]


def is_file(entry: os.DirEntry[str]) -> bool:
    """Like ``entry.is_file``, but False for a link in a loop, where that raises."""
    return os.path.isfile(entry) if entry.is_symlink() else entry.is_file()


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
        """The links that lead to a folder that is not a skill."""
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
    """Counts the skills below a folder. One that several links lead to counts once."""
    return len({os.path.realpath(skill_file(it) or it) for it in SkillSearch(folder)})


def refuse_empty_submodules(
    units: list[Unit], searched: Sequence[Path], skipped: Sequence[str]
) -> list[Unit]:
    """Raises for a submodule that was not fetched, in a unit or where units were searched for.

    Returns the units, less any that is itself one of the ``skipped`` submodules.
    """
    # An upload is scanned as it came: its author must not be able to stop a run.
    labelled = (it for it in units if it.is_labelled)
    folders = {it.content.path for it in labelled if isinstance(it.content, Folder)}
    folders.update(map(str, searched))
    repositories = {it for folder in folders for it in _with_folders_above(folder)}
    for search in map(SkillSearch, searched):
        list(search)
        repositories.update(search.with_submodules)
    on_purpose = {os.path.normpath(it.replace("\\", "/")) for it in skipped}
    left_out = set()
    for repository in sorted(repositories):
        empty = []
        for name in _empty_submodules(repository):
            path = os.path.join(repository, name)
            if name in on_purpose:
                left_out.add(Folder(path))
            elif not folders.isdisjoint(_with_folders_above(path)):
                empty.append(name)
        if empty:
            raise SetupError(
                f"The clone {repository} has {counted(len(empty), 'empty submodule')}, so part of"
                f" the corpus is missing: {first_few(empty)}. In the clone, run: git submodule"
                " update --init --recursive\nskillbench fetch brings no submodules: clone such a"
                " dataset yourself, and set its path.\nTo leave one out on purpose, add this to the"
                f" dataset in {FILE_NAME}: skip_submodules = [{empty[0]!r}]"
            )
    return [it for it in units if not (isinstance(it.content, Folder) and it.content in left_out)]


def _with_folders_above(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def _empty_submodules(repository: str) -> Iterator[str]:
    """The paths of a repository's empty submodules. Git is not run: a clone may be hostile."""
    text = ""
    if os.path.isfile(listing := os.path.join(repository, SUBMODULES_FILE)):
        with suppress(OSError), open(listing, "rb") as file:
            text = os.fsdecode(file.read(1 << 20))
    for quoted, bare in _SUBMODULE_PATH.findall(text):
        name = os.path.normpath(quoted or bare.strip())
        with suppress(OSError, ValueError):
            inside = os.listdir(os.path.join(repository, name))
            if not is_leaving(name) and all(it == ".git" or has_debris_name(it) for it in inside):
                yield name


def skills_in(content: Content) -> int:
    """How many skills a folder or zip holds. 0 for an ordinary skill, which may hold examples."""
    if isinstance(content, Folder):
        is_clone = os.path.exists(os.path.join(content.path, ".git"))
        return count_skills(content.path) if is_clone or not is_skill(content.path) else 0
    if isinstance(content, Archive):
        with suppress(RejectedError), open_tree(content, blind=False) as tree:
            mains = [it.name for it in tree.members if is_skill_file(os.path.basename(it.name))]
            return len(mains) if all("/" in name for name in mains) else 0
    return 0
