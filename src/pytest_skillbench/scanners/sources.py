"""The files that a scanner's verdicts depend on: what they hold, and whether that still stands."""

import glob
import hashlib
import mmap
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_skillbench.model.debris import HEAD_BYTES, has_debris_name, is_debris
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import CACHE_MARKER, CUT_REPORT_SIGNATURE, REPORT_SIGNATURE

# Tools rewrite these as they run. Bytecode is no loophole: see drop_stale_bytecode.
_CACHES = frozenset(
    {"__pycache__", ".git", ".skillbench", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
)
# The benchmark's reports, each known by a signature that it holds.
_REPORT_MARKS = {
    ".json": (b'"skillbench_version": ',),
    ".html": (REPORT_SIGNATURE.encode(),),
    ".md": (REPORT_SIGNATURE.encode(), CUT_REPORT_SIGNATURE.encode()),
    ".tex": (REPORT_SIGNATURE.encode(),),
    ".csv": (b"corpus,scanner,version,run_id,run_name,rank,",),
    ".xml": (b'<testsuite name="pytest"',),
}
# Two names from the database's catalogue, since a block's edge may cut one of them.
_DATABASE_MARKS = (b"scanner_source_hash", b"corpus_digest")
_JOURNALS = ".journals"
INSTALLED = frozenset({"site-packages", "dist-packages", "node_modules"})
# File times move in ticks, so a second edit this soon after the first may leave them as they were.
_TICK_NS = 20_000_000

Stamp = tuple[int, int, int, int]
"""A file's time of writing, inode, size and time of any change."""


@dataclass(frozen=True)
class CoveredPath:
    """A file, a folder, or the matches of a glob pattern in a folder."""

    name: str
    """Stands for the path, which would differ between machines."""
    path: Path
    pattern: str = ""
    shared: bool = False
    """The benchmark may keep its own files in this folder."""
    interpreter: str = ""
    """The path that an installer wrote into this script, which the digest leaves out."""
    launcher: bool = False
    """A script that may start other code, which we cannot find."""


def watched(pattern: str, rootdir: Path) -> CoveredPath:
    """The files that one entry of ``watch`` covers. Raises SetupError if there are none."""
    parts = Path(os.path.expanduser(pattern)).parts
    fixed = next((i for i, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    base, rest = rootdir.joinpath(*parts[:fixed]), "/".join(parts[fixed:])
    rest = "" if rest in ("**", "**/*") else rest
    source = CoveredPath(name_of(base, rootdir), base, rest, shared=True)
    if not base.exists() or not any(_Walk().entries(source)):
        raise SetupError(
            f"watch: {pattern!r} matches no file in {rootdir}. Correct it or remove it."
        )
    return source


def name_of(path: Path, rootdir: Path) -> str:
    """The path from the rootdir, or only the last part of one that is elsewhere."""
    path, rootdir = Path(os.path.normpath(path)), Path(os.path.normpath(rootdir))
    if not path.is_relative_to(rootdir):
        return path.name
    return "" if path == rootdir else path.relative_to(rootdir).as_posix()


def is_installed(path: Path) -> bool:
    """Whether a package manager put it there."""
    path = path.resolve()
    in_environment = os.path.isfile(path.parent.parent / "pyvenv.cfg")
    return in_environment or not INSTALLED.isdisjoint(path.parts)


class Sources:
    """The digests of a scanner's files. ``changed`` costs one stat for each file and folder."""

    def __init__(self, sources: Iterable[CoveredPath], ignored: Iterable[Path] = ()) -> None:
        self.listed = tuple(dict.fromkeys(sources))
        self._ignored = frozenset(map(os.path.normpath, ignored))
        self._stamps: dict[str, Stamp | None] = {}
        self._known: dict[str, tuple[Stamp, str, bool]] = {}
        """By path: the stamp, the digest, and whether any edit would show in the stamp."""
        self._paths: dict[str, str] = {}
        self._changed: tuple[str, ...] = ()
        self.digests = self._read()
        """By name."""

    @property
    def files(self) -> set[str]:
        """The real paths of the files that were read."""
        return set(map(os.path.realpath, self._paths.values()))

    def changed(self) -> tuple[str, ...]:
        """The names of the files that were written, added or removed since they were read.

        A file that was written counts even if it holds the same bytes again: a scan may have run
        in between.
        """
        if self._changed or all(_stamp(path) == old for path, old in self._stamps.items()):
            return self._changed
        before = {name: self._known[path][0] for name, path in self._paths.items()}
        try:
            digests = self._read()
        except SetupError:
            moved = (n for n, path in self._paths.items() if _stamp(path) != before[n])
            self._changed = tuple(moved) or ("a file that cannot be read",)
            return self._changed
        names = {name for name, _ in digests.items() ^ self.digests.items()}
        # The last part of a stamp also moves when an installer links to the file.
        after = {name: self._known[path][0] for name, path in self._paths.items()}
        names.update(n for n in before.keys() & after.keys() if before[n][:3] != after[n][:3])
        self._changed = tuple(sorted(names))
        return self._changed

    def drop_stale_bytecode(self, prefix: str | None) -> None:
        """Deletes bytecode that is older than the last change to its source.

        Python would trust it if an edit kept the source's size and time of writing. No program
        can set the time of a last change. ``prefix`` is the scanner's PYTHONPYCACHEPREFIX.
        """
        edited: dict[str, dict[str, int]] = {}
        for path, (stamp, _, _) in self._known.items():
            folder, name = os.path.split(path)
            if name.endswith(".py"):
                edited.setdefault(folder, {})[name.removesuffix(".py")] = stamp[3]
        for folder, modules in edited.items():
            cache = prefix + os.path.abspath(folder) if prefix else f"{folder}/__pycache__"
            with suppress(OSError), os.scandir(cache) as compiled:  # none yet, or read-only
                for file in compiled:
                    if file.stat().st_mtime_ns <= modules.get(file.name.partition(".")[0], -1):
                        os.unlink(file)

    def _read(self) -> dict[str, str]:
        walk, digests, paths = _Walk(self._ignored), dict[str, str](), dict[str, str]()
        stamps: dict[str, Stamp | None] = {}
        for source in self.listed:
            for name, path, same_as in walk.entries(source):
                digest = same_as or self._digest(path, source.interpreter)
                while digests.get(name, digest) != digest:  # two folders of one name
                    name += "'"
                digests[name] = digest
                if not same_as:
                    stamp, _, settled = self._known[path]
                    paths[name], stamps[path] = path, stamp if settled else None
        self._paths, self._stamps = paths, walk.folders | stamps
        return digests

    def _digest(self, path: str, interpreter: str) -> str:
        known = self._known.get(path)
        if known and known[2] and known[0] == _stamp(path):
            return known[1]
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
                stamp = _stamp_of(status)
                settled = _has_settled(stamp)
                start = b"x" if status.st_mode & stat.S_IXUSR else b"-"
                if interpreter:
                    start += file.read(HEAD_BYTES).replace(os.fsencode(interpreter), b"python", 1)
                digest = hashlib.file_digest(file, lambda: hashlib.sha256(start)).hexdigest()
        except OSError as error:
            raise _unreadable(path, error) from None
        self._known[path] = stamp, digest, settled
        return digest


class _Walk:
    """Lists the files under covered paths, without caches and the benchmark's own output."""

    def __init__(self, ignored: frozenset[str] = frozenset()) -> None:
        self._ignored = ignored
        self.folders: dict[str, Stamp | None] = {}
        """Those that were listed. A new file shows in its folder's stamp."""

    def entries(self, source: CoveredPath) -> Iterator[tuple[str, str, str | None]]:
        """Each file's name and path. A folder that is met again comes with its first name."""
        base = str(source.path)
        if not os.path.isdir(base):
            yield source.name, base, None
            return
        first_names: dict[tuple[int, int], str] = {}
        pending = sorted(self._matches(base, source.pattern), reverse=True)
        while pending:
            inner = pending.pop()
            path = os.path.join(base, inner) if inner else base
            name = "/".join(filter(None, (source.name, inner)))
            try:
                status = os.stat(path)
            except OSError:
                continue  # a link that leads nowhere, or a path too long for any program to open
            is_folder = stat.S_ISDIR(status.st_mode)
            if inner and self._is_left_out(path, is_folder, source.shared):
                continue
            if stat.S_ISREG(status.st_mode):
                yield name, path, None
            elif is_folder:
                first = first_names.setdefault((status.st_dev, status.st_ino), inner)
                if first == inner:
                    pending += (os.path.join(inner, each) for each in self._listed(path))
                elif not source.pattern:
                    yield name, path, f"the folder {first or '.'}"

    def _matches(self, base: str, pattern: str) -> Iterator[str]:
        if not pattern:
            yield ""
            return
        self._note(base)
        parts = pattern.split("/")
        for end in range(1, len(parts) + 1):
            start = "/".join(parts[:end]) + "/" * (end < len(parts))
            for name in glob.iglob(start, root_dir=base, recursive=True, include_hidden=True):
                if not _CACHES.isdisjoint(name.split("/")):
                    continue
                if end < len(parts):
                    self._note(os.path.join(base, name))
                else:
                    yield name.rstrip("/")

    def _listed(self, folder: str) -> list[str]:
        self._note(folder)
        try:
            return sorted(set(os.listdir(folder)) - _CACHES, reverse=True)
        except OSError as error:
            raise _unreadable(folder, error) from None

    def _note(self, folder: str) -> None:
        stamp = _stamp(folder)
        self.folders[folder] = stamp if stamp and _has_settled(stamp) else None

    def _is_left_out(self, path: str, is_folder: bool, shared: bool) -> bool:
        if is_folder:
            return shared and (path.endswith(_JOURNALS) or os.path.exists(f"{path}/{CACHE_MARKER}"))
        name = os.path.basename(path)
        if has_debris_name(name) and (not (head := file_start(path)) or is_debris(name, head)):
            return True
        return shared and (os.path.normpath(path) in self._ignored or is_our_output(path))


def is_our_output(path: str) -> bool:
    """True for a database, a journal or a report of ours, whatever its name."""
    folder, name = os.path.split(path)
    # Checked first: to open and close a database would drop the lock that this process has on it.
    if os.path.isdir(path.removesuffix(".wal") + _JOURNALS) or folder.endswith(_JOURNALS):
        return True
    if name.startswith(".") and name.removesuffix(".wal").endswith(".partial"):
        return True
    head = file_start(path)
    marks = _REPORT_MARKS.get(os.path.splitext(name)[1].lower(), ())
    if head[8:12] == b"DUCK":
        marks = _DATABASE_MARKS
    if not (head and marks):
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return any(content.find(mark) >= 0 for mark in marks)


def file_start(path: str | Path, size: int = HEAD_BYTES) -> bytes:
    """The first bytes of a regular file. Empty if it cannot be read."""
    with suppress(OSError):
        if os.path.isfile(path):  # a pipe would never answer
            with open(path, "rb") as file:
                return file.read(size)
    return b""


def _stamp(path: str) -> Stamp | tuple[()]:
    try:
        return _stamp_of(os.stat(path))
    except OSError:
        return ()


def _stamp_of(status: os.stat_result) -> Stamp:
    return status.st_mtime_ns, status.st_ino, status.st_size, status.st_ctime_ns


def _has_settled(stamp: Stamp) -> bool:
    return abs(time.time_ns() - stamp[3]) > _TICK_NS


def _unreadable(path: str, error: OSError) -> SetupError:
    return SetupError(
        f"Cannot read {path}: {error.strerror}. The scanner depends on it; check the path."
    )
