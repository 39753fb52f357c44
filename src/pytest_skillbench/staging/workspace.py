"""Private temporary folders that do not outlast their owner for long, even after SIGKILL."""

import errno
import fcntl
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.scanners.host.cleanup import remove

# Scanners see this path, and some send it to a model, so it does not say "benchmark".
_PREFIX = "skb-"
_OWNER = ".owner"


@contextmanager
def workspace() -> Iterator[Path]:
    """A resolved path, since SkillSpector refuses one with a link in it."""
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


def remove_copy(folder: str) -> None:
    """Whatever a scanner has made of it: locked, or nested too deep for ``shutil.rmtree``."""
    remove(folder)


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
    """The owner's mark goes last, so that a kill halfway leaves the rest to the next sweep."""
    with suppress(OSError):
        for entry in folder.iterdir():
            if entry.name != _OWNER:
                remove(str(entry))
    remove(str(folder))
