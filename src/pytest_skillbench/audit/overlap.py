"""Which units a corpus shares with others."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytest_skillbench.audit.checks import Check, Evidence, judged, shown_by
from pytest_skillbench.model.run import PlannedUnit
from pytest_skillbench.model.text import counted


class Comparable(NamedTuple):
    """Corpora package the same skill differently, so units are compared by their main text."""

    unit: PlannedUnit
    text_family: str
    """The same for main texts that are equal or near-copies, in any corpus."""


def overlap(own: Sequence[Comparable], others: Mapping[str, Sequence[Comparable]]) -> Check:
    if not own or not any(others.values()):
        return judged("overlap", None, "Audit it together with another corpus to compare them.")
    evidence = [line for name, units in others.items() for line in _shared(own, name, units)]
    if evidence:
        return judged("overlap", False, *evidence)
    return judged("overlap", True, shown_by("Compared with", [it for it in others if others[it]]))


def _shared(own: Sequence[Comparable], name: str, other: Sequence[Comparable]) -> list[Evidence]:
    digests = {it.unit.digest for it in other}
    labels = defaultdict(set)
    for it in other:
        labels[it.text_family].add(it.unit.label)
    shared = [it for it in own if it.text_family in labels]
    groups = {
        f"also in {name}, with the same files": [it for it in shared if it.unit.digest in digests],
        f"also in {name}, with the same main text or a near-copy of it": [
            it for it in shared if it.unit.digest not in digests
        ],
        f"of those with another label in {name}": [
            it for it in shared if it.unit.label not in labels[it.text_family]
        ],
    }
    return [
        shown_by(f"{counted(len(found), 'unit')} {how}", [it.unit.id for it in found])
        for how, found in groups.items()
        if found
    ]
