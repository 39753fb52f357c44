"""Finds the skills below a folder, and keeps every path inside its corpus."""

import os
import posixpath
import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pytest_skillbench.corpora.datasets import folded
from pytest_skillbench.model.debris import has_debris_name
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import shortened, storable
from pytest_skillbench.model.unit import Archive, Content, Folder, LoneFile, Unusable

LFS_POINTER = b"version https://git-lfs"
_PROSE_SUFFIXES = ("", ".md", ".markdown", ".txt")
_LEAVING = re.compile(r"/|[A-Za-z]:/|\.\.?(/|$)")
SKILL_FILE = "SKILL.md"
SUBMODULES_FILE = ".gitmodules"
ARCHIVE_SUFFIXES = (".zip", ".skill")
FOLDER_KEYS_ADVICE = (
    "To make each skill below a folder a unit, list the folder under malicious, suspicious or"
    ' benign in datasets.toml, as in benign = ["path/to/folder"].'
)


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
    """A link in a loop is no file, where ``entry.is_file`` would raise."""
    return os.path.isfile(entry) if entry.is_symlink() else entry.is_file()


def id_of(*names: str) -> str:
    """Backslashes are doubled, so that no name equals another name's escaped form."""
    return "/".join(names).replace("\\", "\\\\")


def content_root(root: Path | None) -> Path | None:
    if root is not None and not os.path.isdir(root):
        raise SetupError(f"The root {root} is not a folder. Correct it in datasets.toml.")
    return root and root.resolve()


def refuse_lfs_pointer(file: Path) -> None:
    with suppress(OSError):  # whoever reads the file next says why it cannot be read
        is_small = file.is_file() and file.stat().st_size < 1024
        if is_small and file.read_bytes().startswith(LFS_POINTER):
            raise SetupError(
                f"{file} is a Git LFS pointer, not the file itself. In its clone, run: git lfs pull"
            )


class CorpusRoot:
    """A corpus's folder. Whatever a link leads to outside it is no part of the corpus."""

    def __init__(self, root: Path) -> None:
        self.root = os.path.realpath(root)
        self._prefix = os.path.join(self.root, "")
        self._folders_in: dict[str, dict[str, Folder]] = {}
        self._spellings: dict[str, dict[str, list[str]]] = {}

    def resolve(self, path: str | Path) -> str | None:
        """The real path, or None if it is not below the root."""
        real = os.path.realpath(path)
        return real if real.startswith(self._prefix) else None

    def required(self, file: Path) -> Path:
        """A file that the corpus cannot be read without."""
        if self.resolve(file) is None:
            raise SetupError(f"{file} is a link that leaves the corpus. Put the file itself there.")
        return file

    def listed(self, typed: str, where: str) -> Content:
        """The content at a path as someone typed it, perhaps on Windows."""
        path = posixpath.normpath(typed.replace("\\", "/"))
        if path.startswith("/") and _is_nameable(path):
            path = (self.resolve(path) or path).removeprefix(self._prefix)
        if is_leaving(path):
            raise SetupError(
                f"{where}: the path {shortened(typed, 200)!r} leaves the corpus."
                f" It must name something inside {self.root}."
            )
        content = self.content(found := self._prefix + path)
        if isinstance(content, Unusable) and (respelled := self._respelled(path)):
            content = self.content(found := respelled)
        if isinstance(content, LoneFile) and is_skill_file(os.path.basename(found)):
            return self._skill_around(found, content)
        if isinstance(content, Unusable):
            return Unusable(content.reason, f"{where}: {content.message}")
        return content

    def _skill_around(self, typed: str, main: LoneFile) -> Content:
        """A SKILL.md stands for its folder, unless that is the root, which holds the labels too."""
        real_folder, real_name = os.path.split(main.path)
        folder = self.resolve(real_folder if is_skill_file(real_name) else os.path.dirname(typed))
        return Folder(folder) if folder and Path(main.path).is_relative_to(folder) else main

    def _respelled(self, path: str) -> str | None:
        """The one path on disk that differs only as Windows and macOS allow."""
        found = self.root
        for part in path.split("/"):
            if found not in self._spellings:
                spellings = self._spellings[found] = defaultdict(list)
                with suppress(OSError):
                    for name in os.listdir(found):
                        spellings[folded(name)].append(name)
            names = self._spellings[found].get(folded(part), [])
            if part not in names and len(names) != 1:
                return None
            found = os.path.join(found, part if part in names else names[0])
        return found

    def content(self, path: str) -> Content:
        parent, _, name = path.rpartition("/")
        if parent not in self._folders_in:
            self._folders_in[parent] = self._plain_folders(parent)
        return self._folders_in[parent].get(name) or self._examined(path)

    def _plain_folders(self, parent: str) -> dict[str, Folder]:
        """Thousands of units share a parent, and one listing spares a look at each."""
        real = os.path.join(os.path.realpath(parent), "")
        if real.startswith(self._prefix):
            with suppress(OSError), os.scandir(real) as found:
                return {
                    it.name: Folder(it.path) for it in found if it.is_dir(follow_symlinks=False)
                }
        return {}

    def _examined(self, path: str) -> Content:
        real = self.resolve(path)
        if real is None:
            return Unusable("outside_corpus", f"{path} is a link that leaves the corpus.")
        try:
            mode = os.stat(real).st_mode
        except (FileNotFoundError, NotADirectoryError):
            return Unusable("missing", f"{path} does not exist.")
        except OSError as error:
            return Unusable("unreadable", f"Cannot read {path}: {error.strerror}.")
        if stat.S_ISDIR(mode):
            return Folder(real)
        if not stat.S_ISREG(mode):
            return Unusable("unreadable", f"{path} is neither a file nor a folder.")
        suffix = os.path.splitext(path)[1].lower()
        if suffix in ARCHIVE_SUFFIXES:
            return Archive(real)
        # A lone file's own name may give its label away.
        return LoneFile(real, SKILL_FILE if suffix in _PROSE_SUFFIXES else f"main{suffix}")


def is_leaving(path: str) -> bool:
    """Whether a normalised path names anything but something below the folder that it starts in."""
    return bool(_LEAVING.match(path)) or not _is_nameable(path)


def _is_nameable(path: str) -> bool:
    return storable(path) == path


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
