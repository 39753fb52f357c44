"""Copies a unit for the scanner, and names those bytes with a digest."""

import errno
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pytest_skillbench.model.errors import RunStoppedError
from pytest_skillbench.staging.tree import READ_ERRORS, Member, Tree, unreadable
from pytest_skillbench.staging.workspace import remove_tree

_CHUNK = 1 << 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


@dataclass(frozen=True, slots=True)
class Staged:
    path: Path
    digest: str


def digest_of(tree: Tree) -> str:
    """Covers every name, byte, link and executable bit that staging would write."""
    try:
        return _digest(tree, _chunks)
    except READ_ERRORS as error:
        raise unreadable(error) from None


@contextmanager
def staged(tree: Tree, workspace: Path) -> Iterator[Staged]:
    # A new parent each time, in case the scanner remembers anything by path.
    parent = f"{workspace}/{os.urandom(4).hex()}"
    folder = f"{parent}/{tree.name}"
    try:
        try:
            digest = _copy(tree, parent, folder)
        except READ_ERRORS as error:
            if isinstance(error, OSError) and error.errno in _NO_ROOM:
                raise RunStoppedError(
                    f"Cannot copy a unit to {workspace.parent}: {error.strerror}. "
                    "Make room there, or set TMPDIR to another folder."
                ) from None
            raise unreadable(error) from None
        yield Staged(Path(folder), digest)
    finally:
        remove_tree(parent)


def _copy(tree: Tree, parent: str, folder: str) -> str:
    os.mkdir(parent)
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
            for chunk in _chunks(member):
                copy.write(chunk)
                yield chunk

    digest = _digest(tree, written)
    for name, target in tree.links.items():  # last, so that nothing is written through one
        os.symlink(target, place(name))
    return digest


def _digest(tree: Tree, read: Callable[[Member], Iterator[bytes]]) -> str:
    whole = hashlib.sha256()
    for member in tree.members:
        content = hashlib.sha256()
        for chunk in read(member):
            content.update(chunk)
        kind = b"x" if member.executable else b"f"
        whole.update(kind + os.fsencode(member.name) + b"\0" + content.digest())
    for name, target in tree.links.items():
        whole.update(b"l" + os.fsencode(f"{name}\0{target}\0"))
    return whole.hexdigest()


def _chunks(member: Member) -> Iterator[bytes]:
    """No more than its listed size, so that a file that grows cannot pass the limit."""
    remaining = member.size
    with member.open() as source:
        while remaining and (chunk := source.read(min(remaining, _CHUNK))):
            remaining -= len(chunk)
            yield chunk
