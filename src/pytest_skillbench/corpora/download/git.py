"""Downloads some folders of one commit.

Git only moves objects, into a bare repository. Nothing is checked out, so no hook, filter or
attribute of the corpus can act, and every file arrives with the bytes that were committed.
"""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from pytest_skillbench.corpora.download.destination import MAX_LINK_BYTES, Destination
from pytest_skillbench.corpora.download.feedback import (
    GaveUpError,
    ShowProgress,
    TransientError,
    progress_bar,
    tell,
    with_retries,
)
from pytest_skillbench.corpora.download.source import Source
from pytest_skillbench.corpora.skill_search import SUBMODULES_FILE
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import counted

BATCH_BLOBS = 5_000
"""How many files one transfer brings. Git throws away the whole of a transfer that breaks."""
# The user's own configuration stays in force, for its proxies, mirrors and credentials.
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "fetch.negotiationAlgorithm=noop",
    "gc.auto=0",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=120",
    "maintenance.auto=false",
    "protocol.version=2",
)
# Set when we run inside a git hook, where they point into the user's repository.
_REPOSITORY_VARIABLES = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|SHALLOW_FILE|QUARANTINE_PATH|.*OBJECT_DIRECTOR.*)"
)
_FETCH = ("fetch", "--progress", "--no-tags", "--recurse-submodules=no", "--filter=blob:none")
_PROGRESS = re.compile(r"(?:Receiving|Unpacking) objects: +\d+% \((\d+)/(\d+)\)")
_LASTING_FAILURE = re.compile(
    r"not our ref|couldn't find remote ref|not found|not appear to be a git repository"
    r"|Authentication failed|could not read Username|Permission denied|not allowed|error: 40[134]"
)
_LINK_MODE = "120000"


class _Blob(NamedTuple):
    mode: str
    id: str
    path: str


def download_commit(source: Source, destination: Destination, objects: Path) -> None:
    """Writes the source's commit to the destination.

    ``objects`` is for the bare repository. It outlives a download that may yet be finished.
    """
    if shutil.which("git") is None:
        raise SetupError("it needs git, which is not on PATH. Install git 2.29 or later")
    repository = _Repository(objects, os.path.expanduser(source.git or ""))
    may_go_on = False
    try:
        for abandoned in objects.rglob("*.lock"):  # we hold the dataset's own lock
            abandoned.unlink()
        repository.output("init", "--quiet", "--bare", "--template=")
        with progress_bar("Listing") as show:
            with_retries(
                partial(repository.fetch, show, "--depth=1", "origin", source.revision or "")
            )
        blobs = _list_blobs(repository, source, destination)
        _fetch_blobs(repository, blobs)
        _write_blobs(repository, blobs, destination)
    except (GaveUpError, KeyboardInterrupt):
        if may_go_on := any(objects.glob("objects/pack/*.pack")):
            tell(f"What has arrived is kept in {objects}. Fetch again to go on from there.")
        raise
    finally:
        if not may_go_on:
            shutil.rmtree(objects, ignore_errors=True)
    if escaping := destination.make_links():
        links = counted(len(escaping), "link")
        tell(f"Kept as plain text: {links} leading outside the corpus, first {escaping[0]}.")


def _list_blobs(repository: "_Repository", source: Source, destination: Destination) -> list[_Blob]:
    blobs = []
    # With the list of submodules, by which loading the corpus tells that one is empty.
    wanted = (*source.folders, SUBMODULES_FILE) if source.folders else ()
    with repository.start("ls-tree", "-r", "-z", "FETCH_HEAD", "--", *wanted) as output:
        for entry in _records(output, b"\0"):
            details, path = entry.split("\t", 1)
            mode, kind, object_id = details.split()
            destination.reserve(files=1)
            if kind == "blob":
                destination.place(path)  # refuses a bad path before its content is downloaded
                blobs.append(_Blob(mode, object_id, path))
            else:
                destination.add_folder(path)
    for folder in source.folders:
        if not any(f"{blob.path}/".startswith(f"{folder}/") for blob in blobs):
            raise SetupError(f"{source.revision} has no folder {folder!r}. Check 'folders'")
    return blobs


def _fetch_blobs(repository: "_Repository", blobs: list[_Blob]) -> None:
    # An earlier try has brought some. A server that cannot filter has sent them all.
    listing = repository.output("rev-list", "--objects", "--missing=print", "FETCH_HEAD")
    missing = set(re.findall(r"^\?(\w+)$", listing, re.MULTILINE))
    # In the order of their paths, since neighbours are alike and compress well together.
    wanted = list(dict.fromkeys(blob.id for blob in blobs if blob.id in missing))
    with progress_bar("Downloading") as show:

        def fetch_batch(start: int) -> None:
            repository.fetch(
                lambda done, _: show(start + done, len(wanted)),
                *("--no-write-fetch-head", "--stdin", "origin"),
                lines=wanted[start : start + BATCH_BLOBS],
            )

        for start in range(0, len(wanted), BATCH_BLOBS):
            with_retries(partial(fetch_batch, start))


def _write_blobs(repository: "_Repository", blobs: list[_Blob], destination: Destination) -> None:
    ids = (blob.id for blob in blobs)
    with (
        repository.start("cat-file", "--batch", lines=ids) as output,
        progress_bar("Writing") as show,
    ):
        for done, blob in enumerate(blobs):
            header = re.fullmatch(rb"\w+ blob (\d+)\n", output.readline())
            if header is None:
                raise SetupError(f"git did not receive {blob.path!r}. Try again")
            size = int(header[1])
            destination.reserve(size=size)
            if blob.mode == _LINK_MODE and size <= MAX_LINK_BYTES:
                destination.add_link(blob.path, os.fsdecode(output.read(size)))
            else:
                destination.add_file(blob.path, output, size)
            output.read(1)
            show(done, len(blobs))


def _records(stream: IO[bytes], ends: bytes) -> Iterator[str]:
    """The stream as it arrives, cut at any of those bytes."""
    rest = b""
    while chunk := os.read(stream.fileno(), 1 << 16):
        *records, rest = re.split(b"[" + ends + b"]", rest + chunk)
        yield from map(os.fsdecode, records)


class _GitError(SetupError):
    pass


class _Repository:
    def __init__(self, folder: Path, address: str) -> None:
        # The address may hold a password, so it is not written to the repository's configuration.
        chosen = (*_SETTINGS, f"remote.origin.url={address}")
        settings = (word for setting in chosen for word in ("-c", setting))
        self._command = ["git", f"--git-dir={folder}", "--literal-pathspecs", *settings]
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not _REPOSITORY_VARIABLES.fullmatch(name)
        } | {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}

    @contextmanager
    def start(self, *arguments: str, lines: Iterable[str] = ()) -> Iterator[IO[bytes]]:
        """Runs git, and gives its output. ``lines`` go in through a file, so nothing can block."""
        with tempfile.TemporaryFile("w+") as stdin, tempfile.TemporaryFile() as errors:
            stdin.writelines(f"{line}\n" for line in lines)
            stdin.seek(0)
            with subprocess.Popen(
                [*self._command, *arguments],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if "--progress" in arguments else errors,
                env=self._environment,
            ) as process:
                assert process.stdout is not None
                try:
                    yield process.stdout
                except BaseException:
                    process.terminate()
                    raise
            if process.returncode:
                errors.seek(0)
                raise _GitError(f"git {arguments[0]} failed: {os.fsdecode(errors.read()).strip()}")

    def output(self, *arguments: str) -> str:
        with self.start(*arguments) as output:
            return os.fsdecode(output.read())

    def fetch(self, show: ShowProgress, *arguments: str, lines: Iterable[str] = ()) -> None:
        complaints = []
        try:
            with self.start(*_FETCH, *arguments, lines=lines) as said:
                for line in _records(said, b"\r\n"):
                    if progress := _PROGRESS.match(line):
                        show(int(progress[1]), int(progress[2]))
                    elif line.startswith(("fatal:", "error:", "ssh:")) or "denied" in line:
                        complaints.append(line.strip().rstrip("."))
        except _GitError:
            cause = f"git says: {'; '.join(complaints[:2]) or 'nothing, and fails'}"
            if _LASTING_FAILURE.search(cause):
                raise SetupError(
                    f"{cause}. Check the address, your access to it, and the revision; a commit"
                    " id needs all 40 digits"
                ) from None
            raise TransientError(cause) from None
