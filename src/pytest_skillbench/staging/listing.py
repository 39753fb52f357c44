"""Lists the files of a unit that a scanner may see, and rejects a unit that cannot be scanned."""

import io
import os
import posixpath
import re
import stat
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from pytest_skillbench.model.debris import HEAD_BYTES, has_debris_name, is_debris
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
from pytest_skillbench.model.zips import is_folder, open_member
from pytest_skillbench.staging import blinding
from pytest_skillbench.staging.blinding import ANSWER_FILES, answer_matcher, without_lines
from pytest_skillbench.staging.editing import varied
from pytest_skillbench.staging.tree import (
    ANSWER,
    LINES,
    LINK,
    MAX_BYTES,
    MAX_FILES,
    MAX_PATH_BYTES,
    PLATFORM_DEBRIS,
    READ_ERRORS,
    SPECIAL_FILE,
    Member,
    RejectedError,
    Tree,
    as_rejection_or_stop,
    check_depth,
    check_names,
    is_inside,
    normal_name,
    too_large,
    too_many_files,
    with_parents,
)

_TEXT_PROBE_BYTES = 8 << 10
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
                check_names(tree)
        except READ_ERRORS as error:
            raise as_rejection_or_stop(error) from None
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
                        raise too_many_files()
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
            raise too_large()
        name = os.path.basename(path)
        refuse_placeholder(name, _on_disk(name, path, status).head(_MAX_POINTER_BYTES))
        archive = self._opened.enter_context(zipfile.ZipFile(path))
        if len(archive.infolist()) > 3 * MAX_FILES:
            raise too_many_files()
        files = {_inside(it.filename): it for it in archive.infolist() if not is_folder(it)}
        tops = {name.partition("/")[:2] for name in files if not has_debris_name(name)}
        top = "".join(tops.pop()) if len(tops) == 1 else ""
        wrapper = _skill_prefix(files) or (top if top.endswith("/") else "")
        self._tree.name = posixpath.basename(wrapper.rstrip("/")) or _stem(path)
        folders = {normal_name(it.filename) for it in archive.infolist() if is_folder(it)}
        for name in folders - with_parents(map(posixpath.dirname, (*files, *folders))):
            if name.startswith(wrapper) and is_inside(name):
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
                links[name] = os.fsdecode(member.head(MAX_PATH_BYTES).partition(b"\0")[0])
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
            check_depth(name)
            self._tree.empty_folders.append(name)

    def _add_links(self, links: Mapping[str, str], root: str | None = None) -> None:
        """Adds links as links, since a scanner may report them, but lets none reach the host."""
        tree = self._tree
        staged = with_parents([*(member.name for member in tree.members), *tree.empty_folders])
        for name, target in sorted(links.items()):
            check_depth(name)
            path = _real_path(root, name) if root else None
            if path not in staged:
                path = blinding.inner_target(name, target, links)
            if path is None:
                tree.links[name] = blinding.link_to_nowhere(name, target)
            else:
                tree.links[name] = blinding.link_within(name, path)
            if path not in staged and path not in links and path != "":
                tree.left_out[name] = LINK


def _real_path(root: str, name: str) -> str | None:
    """Where a link really leads, relative to the unit. None if it leads nowhere."""
    if not os.path.exists(link := f"{root}/{name}"):  # also a chain too long for realpath
        return None
    return os.path.relpath(os.path.realpath(link), os.path.realpath(root))


def _on_disk(name: str, path: str, status: os.stat_result) -> Member:
    opener = partial(io.FileIO, path)
    return Member(name, status.st_size, opener, bool(status.st_mode & stat.S_IXUSR), status)


def _inside(name: str) -> str:
    if not is_inside(clean := normal_name(name)):
        raise RejectedError("unsafe_path", f"The file name {name!r} leads out of the unit.")
    return clean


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
