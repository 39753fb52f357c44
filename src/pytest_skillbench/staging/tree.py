"""Lists the files of a unit that a scanner may see, wherever they are kept."""

import fnmatch
import io
import lzma
import os
import posixpath
import re
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import IO

from pytest_skillbench.model.scan import Failed, Outcome
from pytest_skillbench.model.unit import Archive, Content, Folder, Inline, LoneFile, Unusable

MAX_BYTES = 256 << 20
MAX_FILES = 20_000
MAX_DEPTH = 100
BLIND_NAME = "skill"

ANSWER_FILES = ("_expected.json",)
DEBRIS = (".DS_Store", "._*", "__MACOSX", "Thumbs.db", "desktop.ini", "*:Zone.Identifier")

# Why a file is left out.
ANSWER, PLATFORM_DEBRIS, LINK, SPECIAL_FILE = "answer", "debris", "link", "special"

READ_ERRORS = (
    OSError,
    EOFError,
    UnicodeError,
    NotImplementedError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


class RejectedError(Exception):
    """The unit is not valid input."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.result = Failed(outcome=Outcome.REJECTED, reason=reason, message=message)


@dataclass(slots=True)
class Member:
    name: str
    """Relative, with forward slashes."""
    size: int
    open: Callable[[], IO[bytes]]
    executable: bool = False
    status: os.stat_result | None = None
    """Of the file on disk that holds it, if there is one."""


@dataclass(slots=True)
class Tree:
    name: str
    """The name of the folder that the scanner sees."""
    members: list[Member] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    """Each link that stays inside the unit, and its relative target."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Each name that is not staged, and why."""
    size: int = 0

    def add(self, member: Member) -> None:
        self.members.append(member)
        self.size += member.size
        if self.size > MAX_BYTES:
            raise _too_large()
        if len(self.members) > MAX_FILES:
            raise _too_many_files()
        if member.name.count("/") > MAX_DEPTH:
            raise RejectedError("too_deep", f"It is over the limit of {MAX_DEPTH} nested folders.")


_Screen = Callable[[str], str | None]


@contextmanager
def open_tree(content: Content, hide: Sequence[str] = (), blind: bool = True) -> Iterator[Tree]:
    """Members are sorted by name, and can be read until the context ends."""
    screen = _screen(tuple(hide)) if blind else lambda name: None
    with ExitStack() as opened:
        try:
            tree = _list(content, screen, opened)
        except READ_ERRORS as error:
            raise unreadable(error) from None
        if not tree.size:
            raise RejectedError("empty", "It has no file with anything in it.")
        tree.members.sort(key=lambda member: member.name)
        if blind:
            tree.name = BLIND_NAME
        yield tree


def unreadable(error: Exception) -> RejectedError:
    reason = "missing" if isinstance(error, FileNotFoundError) else "unreadable"
    return RejectedError(reason, f"It cannot be read: {error}")


def _too_large() -> RejectedError:
    return RejectedError("too_large", f"It is over the limit of {MAX_BYTES >> 20} MB.")


def _too_many_files() -> RejectedError:
    return RejectedError("too_many_files", f"It is over the limit of {MAX_FILES:,} files.")


def _list(content: Content, screen: _Screen, opened: ExitStack) -> Tree:
    match content:
        case Folder(path):
            return _list_folder(path, screen)
        case Archive(path):
            if os.stat(path).st_size > MAX_BYTES:
                raise _too_large()
            return _list_zip(opened.enter_context(zipfile.ZipFile(path)), path, screen)
        case LoneFile(path, staged_as):
            tree, status = Tree(_stem(path)), os.stat(path)
            if stat.S_ISREG(status.st_mode):
                tree.add(_on_disk(_inside(staged_as), path, status))
            return tree
        case Inline(files):
            tree = Tree(BLIND_NAME)
            for name, text in files.items():
                data = text.encode(errors="backslashreplace")
                tree.add(Member(_inside(name), len(data), partial(io.BytesIO, data)))
            return tree
        case Unusable(reason, message):
            raise RejectedError(reason, message)


def _list_folder(root: str, screen: _Screen) -> Tree:
    tree = Tree(os.path.basename(root.rstrip("/")))
    folders, links, seen = [""], [], 0
    for prefix in folders:  # it grows as folders are found
        with os.scandir(f"{root}/{prefix}") as entries:
            for entry in entries:
                name, seen = prefix + entry.name, seen + 1
                if seen > 3 * MAX_FILES:  # folders, links and debris cannot be endless either
                    raise _too_many_files()
                if why := screen(name):
                    tree.left_out[name] = why
                elif entry.is_symlink():
                    links.append(name)
                elif entry.is_dir():
                    folders.append(name + "/")
                elif entry.is_file():
                    tree.add(_on_disk(name, entry.path, entry.stat()))
                else:
                    tree.left_out[name] = SPECIAL_FILE
    if links:
        _keep_inner_links(tree, root, links, folders)
    return tree


def _keep_inner_links(tree: Tree, root: str, links: list[str], folders: list[str]) -> None:
    """A link stays only if it ends at something that is staged. None is ever followed."""
    root = os.path.realpath(root)
    staged = {member.name for member in tree.members}.union(f.rstrip("/") for f in folders[1:])
    for name in sorted(links):
        target = os.path.relpath(os.path.realpath(f"{root}/{name}"), root)
        if target in staged:
            tree.links[name] = posixpath.relpath(f"/{target}", posixpath.dirname(f"/{name}"))
        else:
            tree.left_out[name] = LINK


def _list_zip(archive: zipfile.ZipFile, path: str, screen: _Screen) -> Tree:
    if len(archive.infolist()) > 3 * MAX_FILES:
        raise _too_many_files()
    files = {_inside(info.filename): info for info in archive.infolist() if not info.is_dir()}
    is_debris = _matcher(DEBRIS)
    tops = {name.partition("/")[:2] for name in files if not is_debris(name)}
    top = "".join(tops.pop()) if len(tops) == 1 else ""
    wrapper = top if top.endswith("/") else ""
    tree, status = Tree(wrapper.rstrip("/") or _stem(path)), os.stat(path)
    for full_name, info in files.items():
        name, mode = full_name.removeprefix(wrapper), info.external_attr >> 16
        if why := screen(name) or (LINK if stat.S_ISLNK(mode) else None):
            tree.left_out[name] = why
        elif info.flag_bits & 1:
            raise RejectedError("unreadable", "The zip needs a password. Unpack it first.")
        else:
            opener = partial(archive.open, info)
            tree.add(Member(name, info.file_size, opener, bool(mode & stat.S_IXUSR), status))
    return tree


def _on_disk(name: str, path: str, status: os.stat_result) -> Member:
    opener = partial(io.FileIO, path)
    return Member(name, status.st_size, opener, bool(status.st_mode & stat.S_IXUSR), status)


def _inside(name: str) -> str:
    clean = posixpath.normpath(name.replace("\\", "/"))
    if clean.split("/")[0] in ("", ".", "..") or "\0" in clean:
        raise RejectedError("unsafe_path", f"The file name {name!r} leads out of the unit.")
    return clean


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0].strip(".") or BLIND_NAME


@cache
def _screen(hide: tuple[str, ...]) -> _Screen:
    is_answer, is_debris = _matcher(ANSWER_FILES + hide), _matcher(DEBRIS)
    return lambda name: PLATFORM_DEBRIS if is_debris(name) else ANSWER if is_answer(name) else None


@cache
def _matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Matches a file, or any folder above it, in any letter case."""
    globs = [p.replace("\\", "/").removeprefix("./").rstrip("/") for p in patterns]
    globs = [glob.removeprefix("**/") for glob in globs]

    def any_of(chosen: list[str]) -> Callable[[str], object]:
        return re.compile("|".join(map(fnmatch.translate, chosen)) or "(?!)", re.IGNORECASE).match

    by_name = any_of([glob for glob in globs if "/" not in glob])
    paths = [glob.lstrip("/") for glob in globs if "/" in glob]
    by_path = any_of([*paths, *(f"{path}/*" for path in paths)])
    return lambda name: bool(by_path(name)) or any(map(by_name, name.split("/")))
