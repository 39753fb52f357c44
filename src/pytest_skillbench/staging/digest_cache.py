"""Remembers digests and families between runs, so that an unchanged corpus is not read again."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import cache_folder, write_atomically
from pytest_skillbench.model.unit import Corpus
from pytest_skillbench.staging.copy import digest_of
from pytest_skillbench.staging.tree import Tree

# Raise it when digests or families come to be computed in another way.
_VERSION = 2
# Some file systems keep times to two seconds, so a younger file may change again unnoticed.
_SETTLED_NS = 2_000_000_000
_SELECTIONS_KEPT = 4


class DigestCache:
    """Only ever a shortcut: a cache that is missing, damaged or read-only changes no result."""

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
        """Changes whenever a file does: an edit can restore the mtime, but not the ctime."""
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
