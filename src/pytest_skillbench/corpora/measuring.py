"""Looks at units' files for their digests, their sizes, and the families that they form."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from pytest_skillbench.model.scan import Failed
from pytest_skillbench.model.unit import Unit
from pytest_skillbench.staging.digest_cache import DigestCache
from pytest_skillbench.staging.tree import RejectedError, open_tree

FAMILY_TEXT_BYTES = 64 << 10
_FAMILY_ID_LENGTH = 12


class Measured(NamedTuple):
    digest: str | None = None
    files: int | None = None
    size: int | None = None
    staged_as: str | None = None
    rejection: Failed | None = None


def measure(unit: Unit, blind: bool, cache: DigestCache) -> Measured:
    try:
        with open_tree(unit.content, unit.hide, blind) as tree:
            return Measured(cache.digest(unit.id, tree), len(tree.members), tree.size, tree.name)
    except RejectedError as rejected:
        return Measured(rejection=rejected.result)


def found_families(
    measured: Sequence[tuple[Unit, Measured]], blind: bool, cache: DigestCache
) -> dict[str, str]:
    """By id, for each unit that has an exact or a near copy, and no family from its dataset."""
    units = [(it.digest, unit) for unit, it in measured if it.digest and not unit.family]
    by_digest = dict(units)

    def group_near_copies() -> dict[str, str]:
        from pytest_skillbench.analysis.families import group

        return group(list(by_digest), lambda digest: _text(by_digest[digest], blind))

    near = cache.families(by_digest, group_near_copies) if len(by_digest) > 1 else {}
    copies = Counter(digest for digest, _ in units)
    firsts = {digest: digest for digest, count in copies.items() if count > 1} | near
    return {unit.id: firsts[it][:_FAMILY_ID_LENGTH] for it, unit in units if it in firsts}


def _text(unit: Unit, blind: bool) -> bytes:
    text = b""
    # A unit that has just become unreadable stands alone, and its scan says why.
    with suppress(RejectedError), open_tree(unit.content, unit.hide, blind) as tree:
        for member in sorted(tree.members, key=lambda member: member.name.lower() != "skill.md"):
            text += member.head(FAMILY_TEXT_BYTES - len(text)) + b"\n"
            if len(text) >= FAMILY_TEXT_BYTES:
                break
    return text[:FAMILY_TEXT_BYTES]
