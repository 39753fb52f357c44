"""Looks at each unit once, before any scan: its digest, its size and its family."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.run import PlannedUnit
from pytest_skillbench.model.scan import Failed
from pytest_skillbench.model.unit import Corpus, Unit
from pytest_skillbench.staging.digest_cache import DigestCache
from pytest_skillbench.staging.tree import RejectedError, open_tree

FAMILY_TEXT_BYTES = 64 << 10
_FAMILY_ID_LENGTH = 12


@dataclass(frozen=True, slots=True)
class Surveyed:
    unit: Unit
    planned: PlannedUnit
    staged_as: str | None
    rejection: Failed | None


class _Measured(NamedTuple):
    digest: str | None = None
    files: int | None = None
    size: int | None = None
    staged_as: str | None = None
    rejection: Failed | None = None


@contextmanager
def before_any_run() -> Iterator[None]:
    """A fault of the host has no run to stop yet, so it is one of the set-up."""
    try:
        yield
    except RunStoppedError as error:
        raise SetupError(str(error)) from None


@before_any_run()
def survey(corpus: Corpus, units: Sequence[Unit], blind: bool = True) -> list[Surveyed]:
    cache = DigestCache(corpus, blind)
    measured = [(unit, _measure(unit, blind, cache)) for unit in units]
    ungrouped = [(it.digest, unit) for unit, it in measured if it.digest and not unit.family]
    families = _families(ungrouped, blind, cache)
    cache.save()
    return [
        Surveyed(
            unit,
            PlannedUnit(
                id=unit.id,
                label=unit.label,
                facets=unit.facets,
                digest=it.digest,
                files=it.files,
                size=it.size,
                label_source=unit.label_source,
                presumed=unit.presumed,
                family=unit.family or families.get(it.digest or ""),
                expect=unit.expect,
            ),
            it.staged_as,
            it.rejection,
        )
        for unit, it in measured
    ]


@before_any_run()
def digests(corpus: Corpus, units: Iterable[Unit], blind: bool = True) -> dict[str, str | None]:
    """By unit id."""
    cache = DigestCache(corpus, blind)
    found = {unit.id: _measure(unit, blind, cache).digest for unit in units}
    cache.save()
    return found


def _measure(unit: Unit, blind: bool, cache: DigestCache) -> _Measured:
    try:
        with open_tree(unit.content, unit.hide, blind) as tree:
            return _Measured(cache.digest(unit.id, tree), len(tree.members), tree.size, tree.name)
    except RejectedError as rejected:
        return _Measured(rejection=rejected.result)


def _families(units: list[tuple[str, Unit]], blind: bool, cache: DigestCache) -> dict[str, str]:
    """The family of each digest that has an exact or a near copy."""
    by_digest = dict(units)

    def group_near_copies() -> dict[str, str]:
        from pytest_skillbench.analysis.families import group

        return group(list(by_digest), lambda digest: _text(by_digest[digest], blind))

    near = cache.families(by_digest, group_near_copies) if len(by_digest) > 1 else {}
    copies = Counter(digest for digest, _ in units)
    exact = {digest: digest for digest, count in copies.items() if count > 1}
    return {digest: first[:_FAMILY_ID_LENGTH] for digest, first in (exact | near).items()}


def _text(unit: Unit, blind: bool) -> bytes:
    text = b""
    # A unit that has just become unreadable stands alone, and its scan says why.
    with suppress(RejectedError), open_tree(unit.content, unit.hide, blind) as tree:
        for member in sorted(tree.members, key=lambda member: member.name.lower() != "skill.md"):
            text += member.head(FAMILY_TEXT_BYTES - len(text)) + b"\n"
            if len(text) >= FAMILY_TEXT_BYTES:
                break
    return text[:FAMILY_TEXT_BYTES]
