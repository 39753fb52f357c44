"""Lists the files of a unit that a scanner may see, and rejects a unit that cannot be scanned."""

import errno
import io
import lzma
import os
import posixpath
import re
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import IO

from pytest_skillbench.model.debris import HEAD_BYTES, has_debris_name, is_debris
from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.scan import Failed, Outcome
from pytest_skillbench.model.unit import (
    Archive,
    Content,
    Folder,
    HiddenLine,
    Inline,
    LoneFile,
    Unusable,
    Varied,
)
from pytest_skillbench.model.variant import (
    NOT_APPLICABLE,
    Edits,
    Moved,
    NotApplicableError,
    Variant,
)
from pytest_skillbench.model.zips import is_folder, open_member
from pytest_skillbench.staging import blinding
from pytest_skillbench.staging.blinding import ANSWER_FILES, answer_matcher, without_lines

MAX_BYTES = 256 << 20
MAX_FILES = 20_000
MAX_DEPTH = 100
MAX_VARIED_BYTES = 8 << 20
"""How much of a unit a variant may read."""

# Why something is left out. For a link, it is what the link led to.
ANSWER, PLATFORM_DEBRIS, LINK, SPECIAL_FILE = "answer", "debris", "link", "special"
LINES = "lines"
"""The file is staged, without its lines that give the label away."""

_CHUNK = 1 << 20
_TEXT_PROBE_BYTES = 8 << 10
_FRONT_MATTER_BYTES = 16 << 10
# Linux allows 4,096, and the copy's own folder needs room too.
_MAX_PATH_BYTES = 3072
_READ_ERRORS = (
    *(OSError, EOFError, UnicodeError, NotImplementedError),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)
# What a unit's own files can cause. Any other error number is the host's fault.
_UNIT_ERRNOS = (
    *(None, errno.ENOENT, errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EISDIR),
    *(errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ),
)
# What tools leave in place of a file that was not fetched, and the remedy. A scanner would find
# nothing in it, which would count as a miss. Only whole files match: a skill may quote a pointer.
_IN_CLONE = "In its clone, run `{}`."
_ANNEX = ("a git-annex pointer", _IN_CLONE.format("git annex get && git annex unlock"))
_PLACEHOLDERS = {
    rb"version https://(git-lfs|hawser)\S+\r?\n(ext-\S+ \S+\r?\n)*+oid \S+\r?\nsize \d+\s*": (
        "a Git LFS pointer",
        _IN_CLONE.format("git lfs pull"),
    ),
    rb"(\S*\.git)?/annex/objects/\S+\s*": _ANNEX,
    rb"#\$# git-fat [0-9a-f]{40} +\d+\s*": ("a git-fat pointer", _IN_CLONE.format("git fat pull")),
    rb"404: Not Found\s*": ("a server's error page", "Download it again."),
}
_MAX_POINTER_BYTES = 1024
_LINK_AS_TEXT = re.compile(rb"[\w.-]*(/[\w.-]+)+\.md")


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
        except _READ_ERRORS as error:
            raise _as_rejection_or_stop(error) from None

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
            raise _too_large()
        if len(self.members) > MAX_FILES:
            raise _too_many_files()
        _check_depth(member.name)

    def declared_name(self) -> str:
        linked = [target for name, target in self.links.items() if name.lower() == "skill.md"]
        found = (it for it in self.members if it.name.lower() == "skill.md" or it.name in linked)
        manifest = next(found, None)
        return blinding.declared_name(manifest.head(_FRONT_MATTER_BYTES)) if manifest else ""


@contextmanager
def open_tree(
    content: Content, hide: Sequence[str | HiddenLine] = (), blind: bool = True
) -> Iterator[Tree]:
    """Lists a unit's files, sorted by name. They can be read until the context ends.

    Raises ``RejectedError`` for a fault of the unit, and ``RunStoppedError`` for one of the host.
    A variant that does not apply is rejected with the reason ``NOT_APPLICABLE``.
    """
    if isinstance(content, Varied):
        with open_tree(content.original, hide, blind) as original:
            yield varied(original, content.variant)
        return
    with ExitStack() as opened:
        try:
            tree = _Lister(hide, blind, opened).list(content)
            if not isinstance(content, Folder):
                _check_names(tree)
        except _READ_ERRORS as error:
            raise _as_rejection_or_stop(error) from None
        _refuse_named_placeholders(tree)
        if blind and (lines := [it.pattern for it in hide if isinstance(it, HiddenLine)]):
            _hide_lines(tree, lines)
        if not tree.size:
            only_links = " Its links are never followed." if tree.links else ""
            raise RejectedError("empty", f"It has no file with anything in it.{only_links}")
        tree.members.sort(key=lambda member: member.name)
        tree.empty_folders.sort()
        if blind:
            tree.name = blinding.folder_name(tree.declared_name())
        yield tree


def varied(tree: Tree, variant: Variant) -> Tree:
    """A new tree with the variant's change. Raises ``SetupError`` if the variant is faulty."""
    files = _Files(tree)
    try:
        edits = _edits_of(variant, files)
        edits = {name: new for name, new in edits.items() if not files.holds(name, new)}
        if not edits:
            raise NotApplicableError("It would change nothing.")
        return _edited(tree, edits)
    except NotApplicableError as error:
        raise RejectedError(NOT_APPLICABLE, f"{variant.name} does not apply. {error}") from None


class _Files(Mapping[str, bytes]):
    """What a variant sees of a unit."""

    def __init__(self, tree: Tree) -> None:
        self._members = {member.name: member for member in tree.members}
        self._read: dict[str, bytes] = {}
        self._allowance = MAX_VARIED_BYTES

    def __getitem__(self, name: str) -> bytes:
        if name not in self._read:
            member = self._members[name]
            if member.size > self._allowance:
                raise NotApplicableError(f"It would read over {MAX_VARIED_BYTES >> 20} MB.")
            self._allowance -= member.size
            self._read[name] = member.head(member.size)
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def holds(self, name: str, new: bytes | Moved | None) -> bool:
        """True if that edit would change nothing."""
        if (member := self._members.get(name)) is None:
            return new is None
        return isinstance(new, bytes) and len(new) == member.size and new == self[name]


def _edits_of(variant: Variant, files: _Files) -> Edits:
    try:
        edits = variant.change(files)
    except (NotApplicableError, RejectedError, RunStoppedError):
        raise
    except Exception as error:
        problem = f"raised {error!r}. Have it return None for a unit that it cannot change"
        raise SetupError(f"The variant {variant.name} {problem}.") from error
    if edits is None:
        return {}
    if not isinstance(edits, Mapping) or not all(
        isinstance(name, str) and isinstance(new, bytes | Moved | None)
        for name, new in edits.items()
    ):
        problem = "must return None, or a dict from file names to bytes (or to None, to remove one)"
        raise SetupError(f"The variant {variant.name} {problem}.")
    for name in edits:
        if name not in files and not (name == _normal(name) and _is_inside(name)):
            problem = f"wrote {name!r}. Use a plain path inside the unit, such as 'docs/a.md'"
            raise SetupError(f"The variant {variant.name} {problem}.")
    return edits


def _edited(tree: Tree, edits: Edits) -> Tree:
    gone = {*edits, *(new.source for new in edits.values() if isinstance(new, Moved))}
    touched = _with_parents(gone) | {"."}
    for link, target in tree.links.items():
        # Through a link, a file has a second name, which the variant could not allow for.
        if posixpath.normpath(posixpath.join(posixpath.dirname(link), target)) in touched:
            raise NotApplicableError(f"The link {link} leads to what it would change.")
    executable = {member.name for member in tree.members if member.executable}
    members = [member for member in tree.members if member.name not in gone]
    for name, new in edits.items():
        source, data = new if isinstance(new, Moved) else (name, new)
        if data is not None:
            members.append(Member(name, len(data), partial(io.BytesIO, data), source in executable))
    empty = [folder for folder in tree.empty_folders if folder not in touched]
    result = Tree(tree.name, [], tree.links, empty, tree.left_out)
    try:
        for member in sorted(members, key=lambda member: member.name):
            result.add(member)
        _check_names(result)
    except RejectedError as rejected:
        raise NotApplicableError(str(rejected)) from None
    if not result.size:
        raise NotApplicableError("It would leave nothing to scan.")
    return result


def skill_folder(folder: str, hide: Sequence[str | HiddenLine] = ()) -> str:
    """The folder of the skill, if that is all that ``folder`` holds. Otherwise ``folder``."""
    is_answer, inner = answer_matcher(hide), folder
    with suppress(OSError, RejectedError):
        while not os.path.isfile(f"{inner}/SKILL.md"):
            with os.scandir(inner) as entries:
                held = [it for it in entries if not (is_answer(it.name) or _is_clutter(it))]
            if any(it.name.lower() == "skill.md" and it.is_file() for it in held):
                break
            if len(held) != 1 or not held[0].is_dir(follow_symlinks=False):
                return folder
            inner = held[0].path
        return inner
    return folder


def _is_clutter(entry: os.DirEntry[str]) -> bool:
    if entry.is_file() and has_debris_name(entry.name):
        return is_debris(
            entry.name, _on_disk(entry.name, entry.path, entry.stat()).head(HEAD_BYTES)
        )
    return entry.name in (".git", "__MACOSX")


def _skill_prefix(names: Iterable[str]) -> str:
    """As ``skill_folder``, for the file names of a zip or a row. It is empty or ends in a slash."""
    kept = [name for name in names if not has_debris_name(name) and name not in ANSWER_FILES]
    shared = f"{posixpath.commonpath([*map(posixpath.dirname, kept)] or [''])}/".lstrip("/")
    return shared if any(name[len(shared) :].lower() == "skill.md" for name in kept) else ""


def _hide_lines(tree: Tree, patterns: Sequence[str]) -> None:
    for at, member in enumerate(tree.members):
        if b"\0" in (data := member.head(_TEXT_PROBE_BYTES)):
            continue
        if member.size > len(data):
            data = member.head(member.size)
        if len(kept := without_lines(data, patterns)) < len(data):
            # Without a status, so that no digest is remembered for it under other patterns.
            opener = partial(io.BytesIO, kept)
            tree.members[at] = Member(member.name, len(kept), opener, member.executable)
            tree.size -= member.size - len(kept)
            tree.left_out[member.name] = LINES


class _Lister:
    def __init__(self, hide: Sequence[str | HiddenLine], blind: bool, opened: ExitStack) -> None:
        self._tree = Tree(blinding.BLIND_NAME)
        self._blind, self._opened = blind, opened
        self._is_answer = answer_matcher(hide) if blind else lambda name: False

    def list(self, content: Content) -> Tree:
        match content:
            case Folder(path):
                self._folder(path)
            case Archive(path):
                self._zip(path)
            case LoneFile(path, staged_as):
                self._tree.name, status = _stem(path), os.stat(path)
                if stat.S_ISREG(status.st_mode):
                    self._tree.add(_on_disk(_inside(staged_as), path, status))
            case Inline(files):
                wrapper = _skill_prefix(map(_inside, files))
                for typed, text in files.items():
                    data = text.encode(errors="backslashreplace")
                    if not self._hides(name := _inside(typed).removeprefix(wrapper)):
                        self._add(Member(name, len(data), partial(io.BytesIO, data)))
            case Unusable(reason, message):
                raise RejectedError(reason, message)
        return self._tree

    def _folder(self, root: str) -> None:
        self._tree.name = os.path.basename(root.rstrip("/"))
        folders, links, seen = [""], {}, 0
        for prefix in folders:  # it grows as folders are found
            seen_before = seen
            with os.scandir(f"{root}/{prefix}") as entries:
                for entry in entries:
                    name, seen = prefix + entry.name, seen + 1
                    if seen > 3 * MAX_FILES:  # folders, links and debris cannot be endless either
                        raise _too_many_files()
                    if self._hides(name):
                        continue
                    if entry.is_symlink():
                        links[name] = os.readlink(entry.path)
                    elif entry.is_dir():
                        folders.append(name + "/")
                    elif entry.is_file():
                        self._add(_on_disk(name, entry.path, entry.stat()))
                    else:
                        self._tree.left_out[name] = SPECIAL_FILE
            if prefix and seen == seen_before:
                self._add_empty_folder(prefix.removesuffix("/"))
        if links:
            self._add_links(links, root)

    def _zip(self, path: str) -> None:
        status = os.stat(path)
        if status.st_size > MAX_BYTES:
            raise _too_large()
        name = os.path.basename(path)
        refuse_placeholder(name, _on_disk(name, path, status).head(_MAX_POINTER_BYTES))
        archive = self._opened.enter_context(zipfile.ZipFile(path))
        if len(archive.infolist()) > 3 * MAX_FILES:
            raise _too_many_files()
        files = {_inside(it.filename): it for it in archive.infolist() if not is_folder(it)}
        tops = {name.partition("/")[:2] for name in files if not has_debris_name(name)}
        top = "".join(tops.pop()) if len(tops) == 1 else ""
        wrapper = _skill_prefix(files) or (top if top.endswith("/") else "")
        self._tree.name = posixpath.basename(wrapper.rstrip("/")) or _stem(path)
        folders = {_normal(it.filename) for it in archive.infolist() if is_folder(it)}
        for name in folders - _with_parents(map(posixpath.dirname, (*files, *folders))):
            if name.startswith(wrapper) and _is_inside(name):
                self._add_empty_folder(name.removeprefix(wrapper))
        # Where a name is both beside the wrapper and in it, the one in it is the unit's.
        inner_last = sorted(files, key=lambda name: name.startswith(wrapper))
        links = {}
        for name, info in {it.removeprefix(wrapper): files[it] for it in inner_last}.items():
            if self._hides(name):
                continue
            if info.flag_bits & 1:
                raise RejectedError("unreadable", "The zip needs a password. Unpack it first.")
            mode, opener = info.external_attr >> 16, partial(open_member, archive, info)
            member = Member(name, info.file_size, opener, bool(mode & stat.S_IXUSR), status)
            if stat.S_ISLNK(mode):
                links[name] = os.fsdecode(member.head(_MAX_PATH_BYTES).partition(b"\0")[0])
            else:
                self._add(member)
        if links:
            self._add_links(links)

    def _hides(self, name: str) -> bool:
        if is_answer := self._is_answer(name):
            self._tree.left_out[name] = ANSWER
        return is_answer

    def _add(self, member: Member) -> None:
        name = member.name
        if self._blind and has_debris_name(name) and is_debris(name, member.head(HEAD_BYTES)):
            self._tree.left_out[name] = PLATFORM_DEBRIS
        else:
            self._tree.add(member)

    def _add_empty_folder(self, name: str) -> None:
        if not self._hides(name) and not (self._blind and has_debris_name(name)):
            _check_depth(name)
            self._tree.empty_folders.append(name)

    def _add_links(self, links: Mapping[str, str], root: str | None = None) -> None:
        """Adds links as links, since a scanner may report them, but lets none reach the host."""
        tree = self._tree
        staged = _with_parents([*(member.name for member in tree.members), *tree.empty_folders])
        for name, target in sorted(links.items()):
            _check_depth(name)
            path = _real_path(root, name) if root else None
            if path not in staged:
                path = blinding.inner_target(name, target, links)
            if path is None:
                tree.links[name] = blinding.link_to_nowhere(name, target)
            else:
                tree.links[name] = blinding.link_within(name, path)
            if path not in staged and path not in links and path != "":
                tree.left_out[name] = LINK


def _with_parents(names: Iterable[str]) -> set[str]:
    found = set()
    for name in names:
        _check_depth(name)
        while name and name not in found:
            found.add(name)
            name = posixpath.dirname(name)
    return found


def _real_path(root: str, name: str) -> str | None:
    """Where a link really leads, relative to the unit. None if it leads nowhere."""
    if not os.path.exists(link := f"{root}/{name}"):  # also a chain too long for realpath
        return None
    return os.path.relpath(os.path.realpath(link), os.path.realpath(root))


def _as_rejection_or_stop(error: Exception) -> RejectedError | RunStoppedError:
    if isinstance(error, OSError) and error.errno not in _UNIT_ERRNOS:
        is_limit = error.errno in (errno.EMFILE, errno.ENFILE)
        remedy = "Raise ulimit -n" if is_limit else "Check this machine's memory and disks"
        return RunStoppedError(f"Cannot read the corpus: {error.strerror}. {remedy}.")
    reason = "missing" if isinstance(error, FileNotFoundError) else "unreadable"
    return RejectedError(reason, f"It cannot be read: {error}")


def _too_large() -> RejectedError:
    return RejectedError("too_large", f"It is over the limit of {MAX_BYTES >> 20} MB.")


def _too_many_files() -> RejectedError:
    return RejectedError("too_many_files", f"It is over the limit of {MAX_FILES:,} files.")


def _check_names(tree: Tree) -> None:
    """Rejects names that a zip or a table can hold and a folder cannot."""
    files = [*(member.name for member in tree.members), *tree.links]
    taken = _with_parents([*map(posixpath.dirname, files), *tree.empty_folders])
    for name in files:
        if name in taken:
            raise RejectedError("unreadable", f"It holds two things named {name!r}.")
        taken.add(name)
    for path in map(os.fsencode, taken):
        if len(path) > _MAX_PATH_BYTES or len(path.rpartition(b"/")[2]) > blinding.MAX_NAME_BYTES:
            raise RejectedError("unreadable", f"The name {path[:60]!r}... is too long for a file.")


def _check_depth(name: str) -> None:
    if name.count("/") > MAX_DEPTH:
        raise RejectedError("too_deep", f"It is over the limit of {MAX_DEPTH} nested folders.")


def _on_disk(name: str, path: str, status: os.stat_result) -> Member:
    opener = partial(io.FileIO, path)
    return Member(name, status.st_size, opener, bool(status.st_mode & stat.S_IXUSR), status)


def _inside(name: str) -> str:
    if not _is_inside(clean := _normal(name)):
        raise RejectedError("unsafe_path", f"The file name {name!r} leads out of the unit.")
    return clean


def _normal(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/"))


def _is_inside(name: str) -> bool:
    return name.split("/")[0] not in ("", ".", "..") and "\0" not in name


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0].strip(".") or blinding.BLIND_NAME


def refuse_placeholder(name: str, head: bytes) -> None:
    """Rejects a file whose content was not fetched. ``head`` is all of it, or at least 1 kB."""
    if head.startswith(b"\0GITCRYPT\0"):
        raise _not_fetched(name, "encrypted", _IN_CLONE.format("git-crypt unlock"))
    if len(head) >= _MAX_POINTER_BYTES:
        return
    for pattern, (kind, remedy) in _PLACEHOLDERS.items():
        if re.fullmatch(pattern, head):
            raise _not_fetched(name, kind, remedy)
    if name.lower() == "skill.md" and _LINK_AS_TEXT.fullmatch(head):
        problem = "is a link that was saved as text. Put the file that it names in its place."
        raise RejectedError("not_fetched", f"{name} {problem}")


def _refuse_named_placeholders(tree: Tree) -> None:
    """Rejects a unit in which a name, or a link's target, shows that content was not fetched."""
    for name, target in tree.links.items():
        if name in tree.left_out and ".git/annex/objects/" in target:
            raise _not_fetched(name, *_ANNEX)
        if name in tree.left_out and name.lower() == "skill.md":
            problem = "is a link to something outside the skill. Put the file itself there."
            raise RejectedError("not_fetched", f"{name} {problem}")
    files = [member.name for member in tree.members]
    for name in files:
        if name.endswith(".icloud") and name.rpartition("/")[2].startswith("."):
            raise _not_fetched(name, "an iCloud placeholder", "Download it in Finder.")
        if name.endswith(".dvc") and (real := name.removesuffix(".dvc")) not in tree.left_out:
            is_fetched = any(f"{it}/".startswith(f"{real}/") for it in (*files, *tree.links))
            if not is_fetched:
                raise _not_fetched(name, "a DVC pointer", _IN_CLONE.format("dvc pull"))


def _not_fetched(name: str, kind: str, remedy: str) -> RejectedError:
    otherwise = "To scan without it, add it to the dataset's hide key."
    message = f"{name} is {kind}, not the file itself. {remedy} {otherwise}"
    return RejectedError("not_fetched", message)
