"""Checks that the corpus on disk is whole, and holds only what it should."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from pytest_skillbench.audit.checks import Check, Evidence, judged, with_examples
from pytest_skillbench.audit.inspection import Contents, UnitFacts, usable
from pytest_skillbench.model.scan import Failed
from pytest_skillbench.model.text import counted
from pytest_skillbench.model.unit import Label, Unit

# What pytest collects by default. It runs test*.txt as a doctest.
_PYTEST_FILE = re.compile(r"(?:.*/)?(?:conftest\.py|test_[^/]*\.py|[^/]*_test\.py|test[^/]*\.txt)")


def checksum(*, pinned: bool, unchanged: bool | None) -> Check:
    """Checks the download against its pin. ``unchanged`` is None if it was not downloaded."""
    if unchanged is None:
        return judged("checksum", None, "It was not fetched, so there is no pin to compare with.")
    if not unchanged:
        remedy = "Delete its folder in the cache and fetch it again."
        return judged("checksum", False, f"Its files have changed since the download. {remedy}")
    if not pinned:
        return judged("checksum", None, "Its source has neither a full commit id nor checksums.")
    return judged("checksum", True, "It came from its pin, and no file has changed since.")


def counts(units: Iterable[Unit], expected: Mapping[Label, int]) -> Check:
    found = Counter(unit.label for unit in units if "skill" in unit.facets["kind"])
    if not expected or not found:
        return judged("counts", None, "No expected count in datasets.toml applies.")
    parts = [f"{found[label]:,} {label} of {count:,}" for label, count in expected.items()]
    holds = all(found[label] == count for label, count in expected.items())
    return judged("counts", holds, f"Found {', '.join(parts)}.")


def warnings(said: Sequence[str]) -> Check:
    return judged("warnings", not said, *(said or ["Its reader gave none."]))


def unusable_units(facts: Sequence[UnitFacts]) -> Check:
    by_reason = defaultdict(list)
    for it in facts:
        if isinstance(it.contents, Failed):
            by_reason[it.contents.reason].append(it.unit.id)
    evidence = [
        with_examples(f"{counted(len(ids), 'unit')} rejected as {reason}", ids)
        for reason, ids in sorted(by_reason.items())
    ]
    if evidence:
        return judged("usable", False, *evidence)
    return judged("usable", True, f"Read {counted(len(facts), 'unit')}.")


def debris(facts: Sequence[UnitFacts]) -> Check:
    found = _paths(facts, lambda contents: contents.debris)
    text = f"{counted(len(found), 'file')}, which only blinding keeps from a scanner"
    return _none_found("debris", facts, with_examples(text, found))


def links(facts: Sequence[UnitFacts]) -> Check:
    dropped = _paths(facts, lambda contents: contents.dropped_links)
    kept = _paths(facts, lambda contents: contents.kept_links)
    left_out = with_examples(
        f"{counted(len(dropped), 'link')} whose target no scanner will get", dropped
    )
    if not kept:
        return _none_found("links", facts, left_out)
    staged = with_examples(f"{counted(len(kept), 'link')} staged within a unit", kept)
    return judged("links", False, left_out, staged) if dropped else judged("links", True, staged)


def pytest_files(facts: Sequence[UnitFacts], beside_units: Iterable[str]) -> Check:
    def collected(contents: Contents) -> Iterable[str]:
        files = (*contents.unblinded.files, *contents.kept_links, *contents.dropped_links)
        return filter(_PYTEST_FILE.fullmatch, files) if contents.is_folder else ()

    found = [*filter(_PYTEST_FILE.fullmatch, beside_units), *_paths(facts, collected)]
    text = f"{counted(len(found), 'file')} that would run if pytest were pointed at the corpus"
    return _none_found("pytest-files", facts, with_examples(text, found))


def _paths(facts: Sequence[UnitFacts], names: Callable[[Contents], Iterable[str]]) -> list[str]:
    return [f"{unit.id}/{name}" for unit, contents in usable(facts) for name in names(contents)]


def _none_found(check_id: str, facts: Sequence[UnitFacts], found: Evidence) -> Check:
    if found.examples:
        return judged(check_id, False, found)
    if read := len(usable(facts)):
        return judged(check_id, True, f"None in {counted(read, 'unit')}.")
    return judged(check_id, None, "No unit could be read.")
