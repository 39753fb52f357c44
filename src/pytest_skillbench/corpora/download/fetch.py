"""Finds a dataset in the cache, or downloads it: under a lock, aside, and then one rename.

A receipt beside it shows later whether anything has changed it.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from rich.filesize import decimal

from pytest_skillbench.corpora.download.destination import Destination, RefusedError
from pytest_skillbench.corpora.download.feedback import tell
from pytest_skillbench.corpora.download.source import Source, without_login
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import CACHE_MARKER, cache_folder
from pytest_skillbench.model.text import counted

_RECEIPT = "content.sha256"


def fetched_path(name: str, source: Source) -> Path | None:
    """The dataset's folder in the cache, or None until its download is whole."""
    content = _content_path(name, source)
    return content if content.is_dir() else None


def fetch(name: str, source: Source, terms: str | None) -> Path:
    """Downloads the dataset unless it is there already, and reports on stderr."""
    if found := fetched_path(name, source):
        return found
    content = _content_path(name, source)
    _transfer(name, source, terms, content)
    return content


def _content_path(name: str, source: Source) -> Path:
    """The folder for this source. Another revision or checksum gets another one."""
    identity = source.model_dump_json(exclude={"note"}, exclude_defaults=True)
    readable = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:60]
    folder = f"{readable}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    return cache_folder() / "datasets" / folder / "content"


def _transfer(name: str, source: Source, terms: str | None, content: Path) -> None:
    home = content.parent
    try:
        home.parent.mkdir(parents=True, exist_ok=True)
        (cache_folder() / CACHE_MARKER).touch()
        with _lock(name, home):
            if not content.is_dir():
                _announce(name, source, terms, content)
                with _scratch_folder(home) as scratch:
                    _download(source, scratch, content)
    except RefusedError as error:
        raise SetupError(
            f"Refused {name}: {error}. Nothing was kept. Check its source in datasets.toml,"
            " and any mirror or proxy."
        ) from None
    except SetupError as error:
        raise SetupError(f"Cannot fetch {name}: {without_login(str(error))}.") from None
    except OSError as error:
        raise SetupError(
            f"Cannot fetch {name} into {home.parent}: {error.strerror or error}. Make room, or"
            " set SKILLBENCH_CACHE to another folder."
        ) from None


@contextmanager
def _lock(name: str, home: Path) -> Iterator[None]:
    lock = FileLock(home.with_name(f"{home.name}.lock"))
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        tell(f"Waiting for another process that is fetching {name}.")
        held = lock.acquire()
    with held:
        yield


@contextmanager
def _scratch_folder(home: Path) -> Iterator[Path]:
    for abandoned in home.parent.glob(f"{home.name}.*.partial"):
        shutil.rmtree(abandoned, ignore_errors=True)
    scratch = home.with_name(f"{home.name}.{os.getpid()}.partial")
    scratch.mkdir()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _announce(name: str, source: Source, terms: str | None, content: Path) -> None:
    sizes = [file.size for file in source.files if file.size]
    size = "not known in advance"
    if sizes:
        size = ("" if len(sizes) == len(source.files) else "at least ") + decimal(sum(sizes))
    tell(f"Fetching {name} from {source.address}")
    facts = {
        "Revision": source.revision,
        "Size": size,
        "Terms": terms or "none stated; ask its makers",
        "Note": source.note,
        "Folder": str(content),
    }
    for heading, fact in facts.items():
        if fact:
            tell(f"  {heading + ':':<10}{' '.join(fact.splitlines())}")
    tell("WARNING: this is live malware. Scan it only. Never run, install or import it, and")
    tell("never give it to an agent. An antivirus may quarantine parts of it.")


def _download(source: Source, scratch: Path, content: Path) -> None:
    # Here, because every run asks for fetched_path, and few of them download.
    from pytest_skillbench.corpora.download.git import download_commit
    from pytest_skillbench.corpora.download.http import download_files

    home = scratch / "home"
    home.mkdir()
    (home / CACHE_MARKER).touch()
    destination = Destination(home / content.name)
    if source.git:
        download_commit(source, destination, content.parent.with_suffix(".git"))
    else:
        download_files(source, destination, scratch)
    if pair := destination.look_alikes:
        tell(
            f"Warning: {pair[0]} and {pair[1]} differ only in letter case or Unicode form. Most"
            " macOS and Windows disks cannot hold both, so do not copy the dataset to one."
        )
    if pointers := destination.lfs_pointers:
        tell(
            f"Warning: it holds {counted(len(pointers), 'Git LFS pointer')} in place of content,"
            f" first {pointers[0]}."
        )
    destination.root.with_name(_RECEIPT).write_text(_digest(destination.root))
    shutil.rmtree(content.parent, ignore_errors=True)  # what is left if a user deleted the content
    home.rename(content.parent)


def matches_receipt(content: Path) -> bool:
    """Whether no file has been edited, added, removed or locked away since the download."""
    try:
        return content.with_name(_RECEIPT).read_text() == _digest(content)
    except (OSError, ValueError):
        return False


def _digest(content: Path) -> str:
    whole = hashlib.sha256()
    for folder, folders, files in os.walk(content):
        folders.sort()
        for name in sorted(folders + files):
            path = os.path.join(folder, name)
            if name == ".DS_Store":  # appears when someone only looks at the folder
                continue
            whole.update(os.fsencode(path.removeprefix(str(content))) + b"\0")
            if os.path.islink(path):
                whole.update(os.fsencode(os.readlink(path)) + b"\0")
            elif os.path.isfile(path):
                with open(path, "rb") as file:
                    whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()
