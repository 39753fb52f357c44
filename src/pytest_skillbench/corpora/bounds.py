"""Turns a path into a unit's content, and keeps every path inside its corpus."""

import os
import posixpath
import re
import stat
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import folded, shortened, storable
from pytest_skillbench.model.unit import (
    SKILL_FILE,
    Archive,
    Content,
    Folder,
    LoneFile,
    Unusable,
    is_skill_file,
)

LFS_POINTER = b"version https://git-lfs"
_PROSE_SUFFIXES = ("", ".md", ".markdown", ".txt")
_LEAVING = re.compile(r"/|[A-Za-z]:/|\.\.?(/|$)")
ARCHIVE_SUFFIXES = (".zip", ".skill")


def id_of(*names: str) -> str:
    """Joins names into a unit's id. Backslashes are doubled, so that none looks like an escape."""
    return "/".join(names).replace("\\", "\\\\")


def content_root(root: Path | None) -> Path | None:
    """Resolves a dataset's ``root``, and raises if it is not a folder."""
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
    """Resolves paths inside a corpus's folder. A link that leaves it gives an unusable unit."""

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
        """Returns a file that the corpus needs, and raises if it is a link to outside."""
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
        """The folder of a SKILL.md. At the root, which holds the labels, the file alone."""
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
        """What is at an absolute path: a folder, a zip, a lone file, or nothing usable."""
        parent, _, name = path.rpartition("/")
        if parent not in self._folders_in:
            self._folders_in[parent] = self._plain_folders(parent)
        return self._folders_in[parent].get(name) or self._examined(path)

    def _plain_folders(self, parent: str) -> dict[str, Folder]:
        """The real folders in ``parent``. One listing spares a look at each unit."""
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
