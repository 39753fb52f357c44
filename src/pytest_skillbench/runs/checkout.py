"""Writes a commit's files to a folder. It only reads the repository, and runs no hook or filter."""

import os
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from pytest_skillbench.model.errors import SetupError

_LINK, _SUBMODULE, _EXECUTABLE = "120000", "160000", "100755"
_GIT = ("git", "--no-optional-locks", "--no-replace-objects", "-c", "core.fsmonitor=false")
# With no protocol allowed, a partial clone cannot fetch what it lacks.
_OFFLINE = {"GIT_ALLOW_PROTOCOL": "none", "LC_ALL": "C"}
_DEEPEN = "git fetch --unshallow, or fetch-depth: 0 for GitHub's checkout action"


@dataclass(frozen=True)
class Blob:
    """One file of a commit."""

    name: str
    """Its path from the top of the repository."""
    mode: str
    id: str
    repository: Path
    """The one that holds it, which may be a submodule."""


@dataclass(frozen=True)
class Commit:
    top: Path
    """The real path of the user's working tree."""
    id: str

    def blobs(self) -> list[Blob]:
        """Its files, with those of the submodules that the user has set up."""
        blobs = []
        for line in _names(_git(self.top, "ls-tree", "-rz", "--full-tree", self.id)):
            description, _, name = line.partition("\t")
            mode, _, object_id = description.split()
            if not {"", ".", "..", ".git"}.isdisjoint(name.lower().split("/")):
                raise SetupError(f"It holds the path {name!r}, which git would not check out.")
            if mode != _SUBMODULE:
                blobs.append(Blob(name, mode, object_id, self.top))
            elif os.path.exists(self.top / name / ".git"):
                inner = Commit(self.top / name, object_id).blobs()
                blobs += (Blob(f"{name}/{it.name}", it.mode, it.id, it.repository) for it in inner)
        return blobs

    def ignored(self) -> set[Path]:
        """The files and folders of the working tree that git ignores."""
        options = ("--others", "--ignored", "--exclude-standard", "--directory")
        return {self.top / name for name in _names(_git(self.top, "ls-files", "-z", *options))}

    def tracked_today(self) -> set[Path]:
        listed = _git(self.top, "ls-files", "-z", "--recurse-submodules")
        return {self.top / name for name in _names(listed)}


def find_commit(ref: str, rootdir: Path) -> Commit:
    """The commit that ``ref`` names in the repository around the rootdir."""
    if not ref or ref.startswith("-") or "\0" in ref:
        raise SetupError(
            f"The baseline git:{ref} names no commit. Put a branch, a tag or a commit's id after "
            "the colon, as in git:origin/main."
        )
    try:
        top = Path(_git(rootdir, "rev-parse", "--show-toplevel").removesuffix("\n")).resolve()
    except SetupError as error:
        raise SetupError(
            f"The baseline git:{ref} needs git, and a clone of the project. {error} Run it in a "
            "clone, or name a stored run or a scorecard as the baseline."
        ) from None
    try:
        named = _git(top, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").strip()
    except SetupError:
        named = ""
    if named.isalnum():  # "^main" also verifies, and means all but that commit
        return Commit(top, named)
    if _git(top, "rev-parse", "--is-shallow-repository").strip() == "true":
        raise SetupError(f"This clone is shallow, and lacks {ref}. Get it with {_DEEPEN}.")
    raise SetupError(
        f"Git knows no commit {ref} in {top}. Check the name with git branch -a, or get it with "
        "git fetch."
    )


def write_blobs(blobs: Iterable[Blob], folder: Path, relink: Callable[[str, str], str]) -> None:
    """Writes the files as git stores them. ``relink`` gives a link's target, from name and text."""
    blobs, links = list(blobs), {}
    for repository in {blob.repository for blob in blobs}:
        pipe, environment = subprocess.PIPE, _environment()
        command = [*_GIT, "-C", str(repository), "cat-file", "--batch"]
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment
        ) as git:
            for blob in (it for it in blobs if it.repository == repository):
                content, path = _read(git, blob), folder / blob.name
                path.parent.mkdir(parents=True, exist_ok=True)
                if blob.mode == _LINK:
                    links[path] = relink(blob.name, os.fsdecode(content))
                else:
                    path.write_bytes(content)
                    path.chmod(0o755 if blob.mode == _EXECUTABLE else 0o644)
    for path, target in links.items():  # last, so that nothing is written through one
        path.symlink_to(target)


def _read(git: subprocess.Popen[bytes], blob: Blob) -> bytes:
    assert git.stdin
    assert git.stdout
    git.stdin.write(f"{blob.id}\n".encode())
    git.stdin.flush()
    header = git.stdout.readline().split()
    if header[1:2] != [b"blob"]:
        raise SetupError(
            f"This clone lacks its file {blob.name}. If it is a partial clone, clone it again "
            "without --filter."
        )
    return git.stdout.read(int(header[2]) + 1)[:-1]


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(
            [*_GIT, "-C", folder, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=_environment(),
        )
    except OSError as error:
        raise SetupError(f"Cannot run git: {error.strerror}.") from None
    if done.returncode:
        said = os.fsdecode(done.stderr).strip().partition("\n")[0].rstrip(".")
        raise SetupError(f"In {folder}, git says: {said}.")
    return os.fsdecode(done.stdout)


def _environment() -> dict[str, str]:
    """A git hook's variables would point every command at one repository, and one index."""
    of_a_hook = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    return {name: value for name, value in os.environ.items() if name not in of_a_hook} | _OFFLINE


def _names(listing: str) -> list[str]:
    return listing.split("\0")[:-1]
