"""The files of one unit as they are to be staged, and the limits on their size and names."""

import errno
import lzma
import os
import posixpath
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO

from pytest_skillbench.model.errors import RunStoppedError
from pytest_skillbench.model.scan import Failed, Outcome
from pytest_skillbench.staging import blinding

MAX_BYTES = 256 << 20
MAX_FILES = 20_000
MAX_DEPTH = 100

# Why something is left out. For a link, it is what the link led to.
ANSWER, PLATFORM_DEBRIS, LINK, SPECIAL_FILE = "answer", "debris", "link", "special"
LINES = "lines"
"""The file is staged, without its lines that give the label away."""

_CHUNK = 1 << 20
_FRONT_MATTER_BYTES = 16 << 10
# Linux allows 4,096, and the copy's own folder needs room too.
MAX_PATH_BYTES = 3072
READ_ERRORS = (
    *(OSError, EOFError, UnicodeError, NotImplementedError),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)
# What a unit's own files can cause. Any other error number is the host's fault.
_UNIT_ERRNOS = (
    *(None, errno.ENOENT, errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EISDIR),
    *(errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ),
)


class RejectedError(Exception):
    """The unit is not valid input."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.result = Failed(outcome=Outcome.REJECTED, reason=reason, message=message)


@dataclass(slots=True)
class Member:
    """One file of a unit."""

    name: str
    """Relative, with forward slashes."""
    size: int
    open: Callable[[], IO[bytes]]
    executable: bool = False
    status: os.stat_result | None = None
    """Of the file on disk that holds it, if there is one."""

    def chunks(self, limit: int = MAX_BYTES) -> Iterator[bytes]:
        """Yields its bytes up to its listed size, so a file that grows cannot pass the limit."""
        remaining = min(self.size, limit)
        try:
            with self.open() as source:
                while remaining and (chunk := source.read(min(remaining, _CHUNK))):
                    remaining -= len(chunk)
                    yield chunk
        except READ_ERRORS as error:
            raise as_rejection_or_stop(error) from None

    def head(self, limit: int) -> bytes:
        return b"".join(self.chunks(limit))


@dataclass(slots=True)
class Tree:
    """All that is staged of one unit, and what is left out."""

    name: str
    """The name of the folder that the scanner sees."""
    members: list[Member] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    """Each link, and the relative target that it is staged with."""
    empty_folders: list[str] = field(default_factory=list)
    """A scanner may report one by its name alone, such as ``__pycache__``."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Each name whose content is not staged, and why."""
    size: int = 0

    def add(self, member: Member) -> None:
        self.members.append(member)
        self.size += member.size
        if self.size > MAX_BYTES:
            raise too_large()
        if len(self.members) > MAX_FILES:
            raise too_many_files()
        check_depth(member.name)

    def declared_name(self) -> str:
        linked = [target for name, target in self.links.items() if name.lower() == "skill.md"]
        found = (it for it in self.members if it.name.lower() == "skill.md" or it.name in linked)
        manifest = next(found, None)
        return blinding.declared_name(manifest.head(_FRONT_MATTER_BYTES)) if manifest else ""


def with_parents(names: Iterable[str]) -> set[str]:
    found = set()
    for name in names:
        check_depth(name)
        while name and name not in found:
            found.add(name)
            name = posixpath.dirname(name)
    return found


def as_rejection_or_stop(error: Exception) -> RejectedError | RunStoppedError:
    if isinstance(error, OSError) and error.errno not in _UNIT_ERRNOS:
        is_limit = error.errno in (errno.EMFILE, errno.ENFILE)
        remedy = "Raise ulimit -n" if is_limit else "Check this machine's memory and disks"
        return RunStoppedError(f"Cannot read the corpus: {error.strerror}. {remedy}.")
    reason = "missing" if isinstance(error, FileNotFoundError) else "unreadable"
    return RejectedError(reason, f"It cannot be read: {error}")


def too_large() -> RejectedError:
    return RejectedError("too_large", f"It is over the limit of {MAX_BYTES >> 20} MB.")


def too_many_files() -> RejectedError:
    return RejectedError("too_many_files", f"It is over the limit of {MAX_FILES:,} files.")


def check_names(tree: Tree) -> None:
    """Rejects names that a zip or a table can hold and a folder cannot."""
    files = [*(member.name for member in tree.members), *tree.links]
    taken = with_parents([*map(posixpath.dirname, files), *tree.empty_folders])
    for name in files:
        if name in taken:
            raise RejectedError("unreadable", f"It holds two things named {name!r}.")
        taken.add(name)
    for path in map(os.fsencode, taken):
        if len(path) > MAX_PATH_BYTES or len(path.rpartition(b"/")[2]) > blinding.MAX_NAME_BYTES:
            raise RejectedError("unreadable", f"The name {path[:60]!r}... is too long for a file.")


def check_depth(name: str) -> None:
    if name.count("/") > MAX_DEPTH:
        raise RejectedError("too_deep", f"It is over the limit of {MAX_DEPTH} nested folders.")


def normal_name(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/"))


def is_inside(name: str) -> bool:
    return name.split("/")[0] not in ("", ".", "..") and "\0" not in name
