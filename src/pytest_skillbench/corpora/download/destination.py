"""Writes downloaded files and unpacks archives, under one set of rules for every source."""

import errno
import lzma
import os
import posixpath
import stat
import tarfile
import tempfile
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import IO

from pytest_skillbench.corpora.bounds import LFS_POINTER
from pytest_skillbench.corpora.download.source import RemoteFile
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import shortened
from pytest_skillbench.model.zips import open_member

MAX_BYTES = 10 * 10**9
MAX_FILES = 1_000_000
MAX_LINK_BYTES = 4096
CHUNK_BYTES = 1 << 20
_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# zipfile raises RuntimeError for a password and for an unknown compression method.
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)


class RefusedError(SetupError):
    """Content that is not safe to put on disk. Trying again would not help."""


def check_download_size(file: RemoteFile, size: float) -> None:
    limit = min(file.size or MAX_BYTES, MAX_BYTES)
    if size > limit:
        raise RefusedError(f"{file.path} is larger than {limit:,} bytes")


class Destination:
    """The folder that a download fills, within the limits on size and paths.

    Files are never executable. Links are made last, so nothing is written through one.
    """

    def __init__(self, root: Path) -> None:
        root.mkdir()
        self.root = root.resolve()
        self.lfs_pointers: list[str] = []
        self.look_alikes: tuple[str, str] | None = None
        """The first two paths that only a disk which minds letter case keeps apart."""
        self._spellings: dict[tuple[int, str], tuple[int, str]] = {}
        self._links: dict[Path, str] = {}
        self._files = 0
        self._bytes = 0

    def reserve(self, *, files: int = 0, size: int = 0) -> None:
        """Counts what is about to be written against the limits."""
        self._files += files
        self._bytes += size
        if self._files > MAX_FILES:
            raise RefusedError(f"it holds more than the limit of {MAX_FILES:,} files")
        if self._bytes > MAX_BYTES:
            raise RefusedError(f"it holds more than the limit of {MAX_BYTES:,} bytes")

    def place(self, name: str) -> Path:
        """The path for a name from the source. Raises if that would be unsafe."""
        # Read as a Windows path, since that also treats a backslash as a separator.
        windows = PureWindowsPath(name)
        if windows.root or ".." in windows.parts or (os.name == "nt" and windows.drive):
            raise RefusedError(f"{shortened(name, 200)!r} would be written outside its folder")
        self._check_spelling(name)
        return self.root / name

    def _check_spelling(self, name: str) -> None:
        """Refuses two names, such as ``Run.sh`` and ``run.sh``, that are one on this disk."""
        parts = [part for part in name.split("/") if part not in ("", ".")]
        folder = 0  # each file and folder seen has a number, and the root has 0
        for depth, part in enumerate(parts):
            key = folder, unicodedata.normalize("NFD", part).casefold()
            folder, first = self._spellings.setdefault(key, (len(self._spellings) + 1, part))
            if first == part:
                continue
            earlier, later = (
                shortened("/".join([*parts[:depth], it]), 200) for it in (first, part)
            )
            with _writing(name):
                collides = _are_one_name(first, part, self.root.parent)
            if collides:
                raise SetupError(
                    f"{earlier!r} and {later!r} are one name on this disk, so one would replace"
                    " the other. Set SKILLBENCH_CACHE to a folder on a case-sensitive disk"
                )
            self.look_alikes = self.look_alikes or (earlier, later)

    def add_folder(self, name: str) -> None:
        with _writing(name):
            self.place(name).mkdir(parents=True, exist_ok=True)

    def add_file(self, name: str, stream: IO[bytes], size: int) -> None:
        """Writes exactly ``size`` bytes from the stream to a file."""
        path, left = self.place(name), size
        with _writing(name):
            path.parent.mkdir(parents=True, exist_ok=True)
            file = path.open("wb")
        with file:
            while left > 0:
                chunk = stream.read(min(left, CHUNK_BYTES))
                if not chunk:
                    raise RefusedError(f"{name!r} is cut short")
                if left == size and chunk.startswith(LFS_POINTER):
                    self.lfs_pointers.append(name)
                file.write(chunk)
                left -= len(chunk)

    def add_link(self, name: str, target: str) -> None:
        path = self.place(name)
        self.add_folder(posixpath.dirname(name))
        self._links[path] = target

    def make_links(self) -> list[str]:
        """Makes the links, and returns those that lead outside, which become text files."""
        for path, target in self._links.items():
            with _writing(self._name(path)):
                path.symlink_to(target)
        escaping = [path for path in self._links if self._escapes(path)]
        for path in escaping:
            path.unlink()
            path.write_bytes(os.fsencode(self._links[path]))
        return [self._name(path) for path in escaping]

    def _escapes(self, link: Path) -> bool:
        # The root is renamed later, so a link that leaves and comes back counts as leaving.
        target = posixpath.join(posixpath.dirname(self._name(link)), self._links[link])
        if posixpath.normpath(target).split("/")[0] in ("", ".."):
            return True
        return not Path(os.path.realpath(link)).is_relative_to(self.root)

    def _name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


def _are_one_name(first: str, second: str, folder: Path) -> bool:
    """Whether this disk takes two names for one. Disks differ, so it is tried."""
    with tempfile.TemporaryDirectory(dir=folder) as empty:
        Path(empty, first).touch()
        return os.path.exists(Path(empty, second))


@contextmanager
def _writing(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise RefusedError(f"{shortened(name, 200)!r} cannot be created: {cause}") from None


def is_archive(name: str) -> bool:
    return name.lower().endswith((".zip", *_TAR_SUFFIXES))


def unpack(archive: Path, name: str, destination: Destination) -> None:
    """Unpacks a zip or tar into the folder of ``name``, which is its path in the source."""
    unpack_kind = _unpack_zip if name.lower().endswith(".zip") else _unpack_tar
    try:
        unpack_kind(archive, posixpath.dirname(name), destination)
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise RefusedError(f"{name} is damaged, encrypted or not an archive ({error})") from None


def _unpack_zip(path: Path, folder: str, destination: Destination) -> None:
    with zipfile.ZipFile(path) as archive:
        # Some Windows tools write backslashes, though the format asks for slashes.
        members = [
            (posixpath.join(folder, member.filename.replace("\\", "/")), member)
            for member in archive.infolist()
        ]
        for name, member in members:
            destination.place(name)
            destination.reserve(files=1, size=member.file_size)
        for name, member in members:
            if name.endswith("/"):
                destination.add_folder(name)
                continue
            with open_member(archive, member) as stream:
                if stat.S_ISLNK(member.external_attr >> 16):
                    destination.add_link(name, os.fsdecode(stream.read(MAX_LINK_BYTES)))
                else:
                    destination.add_file(name, stream, member.file_size)


def _unpack_tar(path: Path, folder: str, destination: Destination) -> None:
    with tarfile.open(path) as archive:
        for member in archive:
            destination.place(posixpath.join(folder, member.name))
            destination.reserve(files=1, size=member.size)
        for member in archive.getmembers():
            name = posixpath.join(folder, member.name)
            if member.isdir():
                destination.add_folder(name)
            elif member.issym():
                destination.add_link(name, member.linkname)
            elif member.islnk():
                _copy(posixpath.join(folder, member.linkname), name, destination)
            elif member.isfile() and (stream := archive.extractfile(member)):
                destination.add_file(name, stream, member.size)
            else:
                raise RefusedError(f"{name!r} is a device or a pipe")


def _copy(original: str, name: str, destination: Destination) -> None:
    """Writes a hard link as a copy of a member that is already there."""
    path = destination.place(original)
    if not path.is_file():
        raise RefusedError(f"{name!r} is a link to something that is not in the archive")
    size = path.stat().st_size
    destination.reserve(size=size)
    with path.open("rb") as stream:
        destination.add_file(name, stream, size)
