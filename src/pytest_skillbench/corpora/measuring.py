"""Works out units' digests, sizes and families, and remembers them between runs."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import cache_folder, write_atomically
from pytest_skillbench.model.scan import Failed
from pytest_skillbench.model.unit import Corpus, Unit, is_skill_file
from pytest_skillbench.staging.copy import digest_of
from pytest_skillbench.staging.listing import open_tree
from pytest_skillbench.staging.tree import RejectedError, Tree

# Raise it when digests or families come to be computed in another way.
_VERSION = 2
# Some file systems keep times to two seconds, so a younger file may change again unnoticed.
_SETTLED_NS = 2_000_000_000
_SELECTIONS_KEPT = 6
FAMILY_TEXT_BYTES = 64 << 10
_FAMILY_ID_LENGTH = 12


class DigestCache:
    """Remembers digests and families. A missing, damaged or read-only cache changes no result."""

    def __init__(self, corpus: Corpus, blind: bool) -> None:
        key = _hashed(repr((_VERSION, corpus.info.location, blind)))
        self._path = cache_folder() / "digests" / f"{key}.json"
        self._settled_before = time.time_ns() - _SETTLED_NS
        self._changed = False
        self._digests: dict[str, list[str]] = {}
        self._families: dict[str, dict[str, str]] = {}
        with suppress(OSError, ValueError, TypeError):
            digests, families = json.loads(self._path.read_bytes())
            self._digests, self._families = dict(digests), dict(families)

    def digest(self, unit_id: str, tree: Tree) -> str:
        stamp = self._stamp(tree)
        known = self._digests.get(unit_id)
        if known and known[0] == stamp:
            return known[1]
        digest = digest_of(tree)
        if stamp:
            self._digests[unit_id] = [stamp, digest]
            self._changed = True
        return digest

    def families(
        self, digests: Iterable[str], group: Callable[[], dict[str, str]]
    ) -> dict[str, str]:
        key = _hashed("".join(sorted(digests)))
        if key != next(reversed(self._families), None):  # the last used is the last to go
            known = self._families.pop(key, None)
            self._families[key] = group() if known is None else known
            self._families = dict(list(self._families.items())[-_SELECTIONS_KEPT:])
            self._changed = True
        return self._families[key]

    def save(self) -> None:
        if self._changed:
            with suppress(SetupError):
                write_atomically(self._path, json.dumps([self._digests, self._families]))

    def _stamp(self, tree: Tree) -> str | None:
        """A hash of the files' sizes and times, or None if one is too new to trust.

        It takes in the ctime, since an edit can restore the mtime.
        """
        facts = []
        for member in tree.members:
            status = member.status
            if status is None or status.st_ctime_ns > self._settled_before:
                return None
            facts.append(
                (member.name, member.size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
            )
        return _hashed(repr((facts, tree.links, tree.empty_folders)))


def _hashed(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


class Measured(NamedTuple):
    digest: str | None = None
    files: int | None = None
    size: int | None = None
    staged_as: str | None = None
    rejection: Failed | None = None


def measure(unit: Unit, blind: bool, cache: DigestCache) -> Measured:
    """A unit's digest and size as it would be staged, or why it is rejected."""
    try:
        with open_tree(unit.content, unit.hide, blind) as tree:
            return Measured(cache.digest(unit.id, tree), len(tree.members), tree.size, tree.name)
    except RejectedError as rejected:
        return Measured(rejection=rejected.result)


def found_families(
    measured: Sequence[tuple[Unit, Measured]], blind: bool, cache: DigestCache
) -> dict[str, str]:
    """As ``families_among``, but an unlabelled unit never joins or links labelled ones."""
    labelled = [it for it in measured if it[0].is_labelled]
    unlabelled = [it for it in measured if not it[0].is_labelled]
    return families_among(labelled, blind, cache) | families_among(unlabelled, blind, cache)


def families_among(
    measured: Sequence[tuple[Unit, Measured]], blind: bool, cache: DigestCache
) -> dict[str, str]:
    """The family of each unit that has an exact or near copy, and no family of its own."""
    units = [(it.digest, unit) for unit, it in measured if it.digest and not unit.family]
    by_digest = dict(units)

    def group_near_copies() -> dict[str, str]:
        from pytest_skillbench.analysis.near_copies import group

        return group(list(by_digest), lambda digest: _text(by_digest[digest], blind))

    near = cache.families(by_digest, group_near_copies) if len(by_digest) > 1 else {}
    copies = Counter(digest for digest, _ in units)
    firsts = {digest: digest for digest, count in copies.items() if count > 1} | near
    return {unit.id: firsts[it][:_FAMILY_ID_LENGTH] for it, unit in units if it in firsts}


def _text(unit: Unit, blind: bool) -> bytes:
    """The start of a unit's files, SKILL.md first, by which near-copies are found."""
    text = b""
    # A unit that has just become unreadable stands alone, and its scan says why.
    with suppress(RejectedError), open_tree(unit.content, unit.hide, blind) as tree:
        for member in sorted(tree.members, key=lambda member: not is_skill_file(member.name)):
            text += member.head(FAMILY_TEXT_BYTES - len(text)) + b"\n"
            if len(text) >= FAMILY_TEXT_BYTES:
                break
    return text[:FAMILY_TEXT_BYTES]
