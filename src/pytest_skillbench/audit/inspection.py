"""Looks inside each unit for the audit, with the listing that staging uses."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import PlannedUnit
from pytest_skillbench.model.scan import Failed
from pytest_skillbench.model.unit import Archive, Content, Corpus, Folder, Label, LoneFile
from pytest_skillbench.runs.survey import FAMILY_TEXT_BYTES, Surveyed
from pytest_skillbench.staging.tree import (
    LINK,
    PLATFORM_DEBRIS,
    RejectedError,
    Tree,
    open_tree,
)

_FRONT_MATTER_BYTES = 2048
_DECLARED_NAME = re.compile(r"\ufeff?\s*---(?:.*\n)+?name:[ \t\"']*([^\"'\r\n]*)")


@dataclass(frozen=True, slots=True)
class View:
    """A unit as a scanner would get it."""

    name: str
    files: tuple[str, ...]
    size: int


@dataclass(frozen=True, slots=True)
class Contents:
    unblinded: View
    blinded: View
    declared_name: str
    """The name in the front matter of its SKILL.md, which blinding cannot change."""
    debris: tuple[str, ...]
    kept_links: tuple[str, ...]
    dropped_links: tuple[str, ...]
    is_folder: bool


@dataclass(frozen=True, slots=True)
class UnitFacts:
    unit: PlannedUnit
    contents: Contents | Failed
    """Or why the unit is rejected."""


def usable(facts: Iterable[UnitFacts]) -> list[tuple[PlannedUnit, Contents]]:
    return [(it.unit, it.contents) for it in facts if isinstance(it.contents, Contents)]


def policy_for(labels: Mapping[Label, int]) -> Policy:
    """The default, unless it would leave a corpus of suspicious and benign units no positive."""
    only_suspicious = Label.SUSPICIOUS in labels and Label.MALICIOUS not in labels
    return Policy(positive="suspicious") if only_suspicious else Policy()


def inspect(corpus: Corpus, surveyed: Surveyed) -> UnitFacts:
    try:
        found = surveyed.rejection or _contents(surveyed.unit.content, surveyed.unit.hide)
    except RejectedError as rejected:  # it has changed since the survey
        found = rejected.result
    return UnitFacts(surveyed.planned, found)


def main_text(content: Content, hide: Sequence[str]) -> bytes:
    """Empty if the unit cannot be read."""
    with suppress(RejectedError), open_tree(content, hide) as tree:
        return _main_text(tree, FAMILY_TEXT_BYTES)
    return b""


def files_beside_units(corpus: Corpus) -> Iterator[str]:
    """Those in the corpus's own folders above the units, where a conftest.py may also sit."""
    top = Path(corpus.info.location)
    if not top.is_dir():  # a table may sit anywhere in a project, beside the project's own tests
        return
    contents = (unit.content for unit in corpus.units)
    parents = {
        os.path.dirname(it.path) for it in contents if isinstance(it, Folder | Archive | LoneFile)
    }
    folders = {above for parent in map(Path, parents) for above in (parent, *parent.parents)}
    for folder in sorted(it for it in folders if it.is_relative_to(top)):
        with suppress(OSError), os.scandir(folder) as entries:
            names = sorted(entry.name for entry in entries if entry.is_file())
            yield from ((folder / name).relative_to(top).as_posix() for name in names)


def _contents(content: Content, hide: Sequence[str]) -> Contents:
    with open_tree(content, hide) as tree:
        start = _main_text(tree, _FRONT_MATTER_BYTES).decode(errors="replace")
    blinded = _view(tree)
    try:
        with open_tree(content, blind=False) as original:
            unblinded = _view(original)
    except RejectedError:  # hidden files put it over a limit
        unblinded = blinded
    declared = _DECLARED_NAME.match(start)
    return Contents(
        unblinded=unblinded,
        blinded=blinded,
        declared_name=declared[1].strip() if declared else "",
        debris=_left_out(tree, PLATFORM_DEBRIS),
        kept_links=tuple(name for name in tree.links if name not in tree.left_out),
        dropped_links=_left_out(tree, LINK),
        is_folder=isinstance(content, Folder),
    )


def _view(tree: Tree) -> View:
    return View(tree.name, tuple(member.name for member in tree.members), tree.size)


def _left_out(tree: Tree, reason: str) -> tuple[str, ...]:
    return tuple(sorted(name for name, why in tree.left_out.items() if why == reason))


def _main_text(tree: Tree, limit: int) -> bytes:
    """The start of its SKILL.md, or else of its largest file."""
    main = max(tree.members, key=lambda member: (member.name.lower() == "skill.md", member.size))
    return main.head(limit)
