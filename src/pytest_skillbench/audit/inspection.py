"""Looks inside each unit for the audit, with the listing that staging uses."""

import codecs
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pytest_skillbench.corpora.measuring import FAMILY_TEXT_BYTES
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import PlannedUnit
from pytest_skillbench.model.scan import Failed
from pytest_skillbench.model.unit import (
    Content,
    Folder,
    Hidden,
    Label,
    Unit,
    UnitLabel,
    is_skill_file,
)
from pytest_skillbench.runs.scanning import Task
from pytest_skillbench.staging.listing import open_tree
from pytest_skillbench.staging.tree import LINK, PLATFORM_DEBRIS, Member, RejectedError, Tree

SMALL_FILE_BYTES = 4096
SMALL_FILES_READ = 20
LINE_BYTES_READ = 1 << 20


@dataclass(frozen=True, slots=True)
class StagedView:
    """A unit as a scanner would get it."""

    name: str
    files: tuple[str, ...]
    size: int
    small_files: Mapping[str, bytes] = field(default_factory=dict)
    """The content of each file that is small enough to be an answer file, by name."""


@dataclass(frozen=True, slots=True)
class Contents:
    """What the audit saw in a unit."""

    unblinded: StagedView
    blinded: StagedView
    declared_name: str
    """The name in the front matter of its SKILL.md, which blinding cannot change."""
    debris: tuple[str, ...]
    kept_links: tuple[str, ...]
    dropped_links: tuple[str, ...]
    """The links that are staged without what they led to."""
    is_folder: bool


@dataclass(frozen=True, slots=True)
class UnitFacts:
    unit: PlannedUnit
    contents: Contents | Failed
    """What the unit holds, or why it is rejected."""


def usable(facts: Iterable[UnitFacts]) -> list[tuple[PlannedUnit, Contents]]:
    return [(it.unit, it.contents) for it in facts if isinstance(it.contents, Contents)]


def policy_for(labels: Mapping[UnitLabel, int]) -> Policy:
    """The default policy, unless the corpus has suspicious units and no malicious ones."""
    only_suspicious = Label.SUSPICIOUS in labels and Label.MALICIOUS not in labels
    return Policy(positive="suspicious") if only_suspicious else Policy()


def inspect(surveyed: Task) -> UnitFacts:
    try:
        found = surveyed.rejection or _contents(surveyed.unit.content, surveyed.unit.hide)
    except RejectedError as rejected:  # it has changed since the survey
        found = rejected.result
    return UnitFacts(surveyed.planned, found)


def main_text(unit: Unit) -> bytes:
    """The start of its SKILL.md, or else of its largest file. Empty if it cannot be read."""
    with suppress(RejectedError), open_tree(unit.content, unit.hide) as tree:
        return _main_file(tree).head(FAMILY_TEXT_BYTES)
    return b""


def lines_of(unit: Unit) -> dict[bytes, None]:
    """The distinct lines of its text files, in order, as a scanner gets them."""
    lines: dict[bytes, None] = {}
    with suppress(RejectedError), open_tree(unit.content, unit.hide) as tree:
        main, left = _main_file(tree), LINE_BYTES_READ
        for member in sorted(tree.members, key=lambda it: (it is not main, it.size)):
            if left and b"\0" not in (text := member.head(left)):
                left -= len(text)
                text = text.removeprefix(codecs.BOM_UTF8)
                lines |= dict.fromkeys(filter(None, map(bytes.strip, text.splitlines())))
    return lines


def files_beside_units(units: Iterable[Unit], top: Path) -> Iterator[str]:
    """The files in the folders from ``top`` down to the units, where a conftest.py may sit."""
    if not top.is_dir():  # a table may sit anywhere in a project, beside the project's own tests
        return
    parents = {os.path.dirname(unit.path) for unit in units if unit.path}
    folders = {above for parent in map(Path, parents) for above in (parent, *parent.parents)}
    for folder in sorted(it for it in folders if it.is_relative_to(top)):
        with suppress(PermissionError, FileNotFoundError, NotADirectoryError):
            names = sorted(it.name for it in folder.iterdir() if os.path.isfile(it))
            yield from ((folder / name).relative_to(top).as_posix() for name in names)


def _contents(content: Content, hide: Hidden) -> Contents:
    with open_tree(content, hide) as tree:
        declared, blinded = tree.declared_name(), _view(tree, {})
    try:
        with open_tree(content, blind=False) as original:
            same = {k: v for k, v in blinded.small_files.items() if k not in tree.left_out}
            unblinded = _view(original, same)
    except RejectedError:  # hidden files put it over a limit
        unblinded = blinded
    return Contents(
        unblinded=unblinded,
        blinded=blinded,
        declared_name=declared,
        debris=_left_out(tree, PLATFORM_DEBRIS),
        kept_links=tuple(name for name in tree.links if name not in tree.left_out),
        dropped_links=_left_out(tree, LINK),
        is_folder=isinstance(content, Folder),
    )


def _view(tree: Tree, already_read: Mapping[str, bytes]) -> StagedView:
    main = _main_file(tree)
    small = [it for it in tree.members if 0 < it.size <= SMALL_FILE_BYTES and it is not main]
    small.sort(key=lambda it: (it.name.count("/"), it.size))  # an answer is usually at the top
    read = {
        it.name: already_read.get(it.name) or it.head(it.size) for it in small[:SMALL_FILES_READ]
    }
    return StagedView(tree.name, tuple(member.name for member in tree.members), tree.size, read)


def _left_out(tree: Tree, reason: str) -> tuple[str, ...]:
    return tuple(sorted(name for name, why in tree.left_out.items() if why == reason))


def _main_file(tree: Tree) -> Member:
    return max(tree.members, key=lambda member: (is_skill_file(member.name), member.size))
