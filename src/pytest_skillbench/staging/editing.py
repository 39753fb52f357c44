"""Applies a variant's edits to a unit's tree, and refuses those that are not safe to stage."""

import io
import posixpath
from collections.abc import Iterator, Mapping
from functools import partial

from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.variant import (
    NOT_APPLICABLE,
    Edits,
    Moved,
    NotApplicableError,
    Variant,
)
from pytest_skillbench.staging.tree import (
    Member,
    RejectedError,
    Tree,
    check_names,
    is_inside,
    normal_name,
    with_parents,
)

MAX_VARIED_BYTES = 8 << 20
"""How much of a unit a variant may read."""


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
        if name not in files and not (name == normal_name(name) and is_inside(name)):
            problem = f"wrote {name!r}. Use a plain path inside the unit, such as 'docs/a.md'"
            raise SetupError(f"The variant {variant.name} {problem}.")
    return edits


def _edited(tree: Tree, edits: Edits) -> Tree:
    gone = {*edits, *(new.source for new in edits.values() if isinstance(new, Moved))}
    touched = with_parents(gone) | {"."}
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
        check_names(result)
    except RejectedError as rejected:
        raise NotApplicableError(str(rejected)) from None
    if not result.size:
        raise NotApplicableError("It would leave nothing to scan.")
    return result
