"""Copies a unit into a private temporary folder for the scanner, and gives those bytes a digest."""

import errno
import fcntl
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.scanners.host.cleanup import remove
from pytest_skillbench.staging.listing import refuse_placeholder
from pytest_skillbench.staging.tree import Member, RejectedError, Tree

# Names that clash, or that this file system cannot hold. Any other error is the host's fault.
_BAD_NAMES = (errno.EEXIST, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL)
# Scanners see this path, and some send it to a model, so it does not say "benchmark".
_PREFIX = "skb-"
_OWNER = ".owner"


@dataclass(frozen=True, slots=True)
class Staged:
    path: Path
    digest: str


def digest_of(tree: Tree) -> str:
    """A digest of every name, byte, link, empty folder and executable bit of the staged unit.

    Raises ``RejectedError`` if a file only stands in for content that was not fetched.
    """
    return _digest(tree, Member.chunks)


@contextmanager
def staged(tree: Tree, workspace: Path) -> Iterator[Staged]:
    """Copies a unit into the workspace, and removes the copy afterwards."""
    # A new parent each time, in case the scanner remembers anything by path.
    parent = f"{workspace}/{os.urandom(4).hex()}"
    folder = f"{parent}/{tree.name}"
    try:
        os.mkdir(parent)
    except OSError as error:
        raise _host_fault(error, workspace) from None
    try:
        try:
            digest = _copy(tree, folder)
        except OSError as error:
            if error.errno in _BAD_NAMES:
                raise RejectedError("unreadable", f"It cannot be copied: {error}") from None
            raise _host_fault(error, workspace) from None
        yield Staged(Path(folder), digest)
    finally:
        remove(parent)


def _host_fault(error: OSError, workspace: Path) -> RunStoppedError:
    remedy = "Make room there, or set TMPDIR to another folder"
    if error.errno in (errno.EMFILE, errno.ENFILE):
        remedy = "Raise ulimit -n"
    elif error.errno == errno.ENOENT:
        remedy = "Something removed the run's folder there. Set TMPDIR to one that is left alone"
    return RunStoppedError(f"Cannot copy a unit to {workspace.parent}: {error.strerror}. {remedy}.")


def _copy(tree: Tree, folder: str) -> str:
    os.mkdir(folder)

    def place(name: str) -> str:
        path = f"{folder}/{name}"
        if "/" in name:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        return path

    def written(member: Member) -> Iterator[bytes]:
        with open(place(member.name), "xb") as copy:
            # Only the executable bit carries over, so that a checkout's umask changes no digest.
            os.fchmod(copy.fileno(), 0o755 if member.executable else 0o644)
            for chunk in member.chunks():
                copy.write(chunk)
                yield chunk

    digest = _digest(tree, written)
    for name in tree.empty_folders:
        os.makedirs(f"{folder}/{name}", exist_ok=True)
    # Every file and folder comes before any link, so that nothing is made through one.
    for path, target in [(place(name), target) for name, target in tree.links.items()]:
        os.symlink(target, path)
    return digest


def _digest(tree: Tree, read: Callable[[Member], Iterator[bytes]]) -> str:
    whole = hashlib.sha256()
    for member in tree.members:
        content = hashlib.sha256()
        for at, chunk in enumerate(read(member)):
            if at == 0:  # here, where every file is read anyway
                refuse_placeholder(member.name, chunk)
            content.update(chunk)
        kind = b"x" if member.executable else b"f"
        whole.update(kind + os.fsencode(member.name) + b"\0" + content.digest())
    for name, target in tree.links.items():
        whole.update(b"l" + os.fsencode(f"{name}\0{target}\0"))
    for name in tree.empty_folders:
        whole.update(b"d" + os.fsencode(name) + b"\0")
    return whole.hexdigest()


@contextmanager
def workspace() -> Iterator[Path]:
    """A private temporary folder. Its path has no link in it, which SkillSpector would refuse."""
    try:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
        owner = (folder / f"{_OWNER}.new").open("x")
    except OSError as error:
        is_limit = error.errno in (errno.EMFILE, errno.ENFILE)
        remedy = "Raise ulimit -n" if is_limit else "Make room, or set TMPDIR"
        raise SetupError(f"Cannot make a temporary folder: {error.strerror}. {remedy}.") from None
    with owner:
        fcntl.flock(owner, fcntl.LOCK_EX)
        os.rename(owner.name, folder / _OWNER)
        try:
            yield folder
        finally:
            _remove_workspace(folder)


def sweep_abandoned() -> None:
    """Removes the workspaces of this user's processes that have died."""
    with suppress(OSError):  # there may be no temporary folder at all
        for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with suppress(OSError):
                status = folder.lstat()
                if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid():
                    with (folder / _OWNER).open() as owner:
                        fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        _remove_workspace(folder)


def _remove_workspace(folder: Path) -> None:
    """Removes a workspace, its owner's mark last, so that a later sweep can finish the job."""
    with suppress(OSError):
        for entry in folder.iterdir():
            if entry.name != _OWNER:
                remove(str(entry))
    remove(str(folder))
