"""Checks where labels come from, and how many units are copies, in this corpus or another."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pytest_skillbench.analysis.metrics import family_of, wilson
from pytest_skillbench.analysis.near_copies import group
from pytest_skillbench.audit.checks import NO_LABELS, Check, Evidence, judged, with_examples
from pytest_skillbench.audit.inspection import main_text
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import PlannedUnit
from pytest_skillbench.model.text import counted
from pytest_skillbench.model.unit import Correction, Label, Unit
from pytest_skillbench.runs.scanning import Task

MIN_INDEPENDENT_SHARE = 0.8
# With fewer, even a perfect score leaves a true rate of 0.72 plausible.
MIN_INDEPENDENT_UNITS = 10


def provenance(units: Sequence[PlannedUnit], corrections: Sequence[Correction] = ()) -> Check:
    if not units:
        return judged("provenance", None, NO_LABELS)
    sources = Counter(unit.label_source for unit in units).most_common()
    origins = f"Labels come from: {', '.join(f'{name} ({count:,})' for name, count in sources)}."
    if corrections:
        excluded = sum(it.label is None for it in corrections)
        relabelled = counted(len(corrections) - excluded, "unit")
        origins += f" Corrections relabel {relabelled} and exclude {excluded:,}."
    if presumed := [unit.id for unit in units if unit.presumed]:
        text = f"{counted(len(presumed), 'label')} only presumed from a collection"
        return judged("provenance", False, origins, with_examples(text, presumed))
    return judged("provenance", True, origins)


def contradictions(units: Sequence[PlannedUnit]) -> Check:
    clashes = [
        " = ".join(f"{unit.id} ({label})" for label, unit in by_label.items())
        for copies in _exact_copies(units)
        if len(by_label := {unit.label: unit for unit in copies}) > 1
    ]
    if clashes:
        text = f"{counted(len(clashes), 'group')} of copies that no scanner can get all right"
        return judged("contradictions", False, with_examples(text, clashes))
    return _compared("contradictions", units)


def duplicates(units: Sequence[PlannedUnit]) -> Check:
    if groups := _exact_copies(units):
        spare = sum(len(copies) - 1 for copies in groups)
        text = f"{counted(spare, 'spare unit')} in {counted(len(groups), 'group')} of exact copies"
        return judged("duplicates", False, with_examples(text, _named(groups)))
    return _compared("duplicates", units)


def families(units: Sequence[PlannedUnit]) -> Check:
    if not any(unit.digest for unit in units):
        return _compared("families", units)
    by_label = _grouped((unit.label, unit) for unit in units)
    sizes = {label: effective_size(by_label[label]) for label in Label if label in by_label}
    parts = [f"{size:,} of {len(by_label[label]):,} {label}" for label, size in sizes.items()]
    evidence = [Evidence(text=f"With each family counted once: {', '.join(parts)}.")]
    groups = _largest_first(_grouped((unit.family, unit) for unit in units).values())
    if groups:
        evidence.append(with_examples("Families, largest first", _named(groups)))
    if mixed := [it for it in groups if len({unit.label for unit in it}) > 1]:
        evidence.append(with_examples("Families with more than one label", _named(mixed)))
    holds = all(size >= MIN_INDEPENDENT_SHARE * len(by_label[it]) for it, size in sizes.items())
    return judged("families", holds, *evidence)


def size(units: Sequence[PlannedUnit], policy: Policy) -> Check:
    if not units:
        return judged("size", None, NO_LABELS)
    sizes, evidence = [], []
    for rate, positive in (("Recall", True), ("The false-positive rate", False)):
        in_class = [unit for unit in units if policy.is_positive(unit.label) is positive]
        if not in_class:
            evidence.append(f"{rate} is not measured, since the corpus has only the other class.")
            continue
        sizes.append(count := effective_size(in_class))
        text = f"{rate} rests on {counted(count, 'independent unit')}"
        if count:
            copies = Counter(family_of(unit) for unit in in_class if unit.digest).values()
            worth = sum(copies) ** 2 / sum(it * it for it in copies)  # as in every interval
            text += f", so it is known to within {wilson(worth / 2, worth)[1] - 0.5:.3f} at worst"
        evidence.append(f"{text}.")
    return judged("size", min(sizes) >= MIN_INDEPENDENT_UNITS, *evidence)


def effective_size(units: Iterable[PlannedUnit]) -> int:
    """Counts the units that can be scanned, with each family once for each of its labels."""
    return len({(unit.label, unit.family or unit.digest) for unit in units if unit.digest})


def _exact_copies(units: Sequence[PlannedUnit]) -> list[list[PlannedUnit]]:
    return _largest_first(_grouped((unit.digest, unit) for unit in units).values())


def _grouped(keyed: Iterable[tuple[str | None, PlannedUnit]]) -> dict[str, list[PlannedUnit]]:
    groups = defaultdict(list)
    for key, unit in keyed:
        if key is not None:
            groups[key].append(unit)
    return groups


def _largest_first(groups: Iterable[list[PlannedUnit]]) -> list[list[PlannedUnit]]:
    return sorted((it for it in groups if len(it) > 1), key=len, reverse=True)


def _named(groups: Iterable[list[PlannedUnit]]) -> list[str]:
    return [f"{it[0].id} ({len(it):,} units)" for it in groups]


def _compared(check_id: str, units: Sequence[PlannedUnit]) -> Check:
    if read := sum(unit.digest is not None for unit in units):
        return judged(check_id, True, f"Compared {counted(read, 'unit')}, as staged.")
    return judged(check_id, None, "No unit could be read." if units else NO_LABELS)


class Comparable(NamedTuple):
    """A unit as it is compared across corpora: by its main text, since packaging differs."""

    unit: PlannedUnit
    text_family: str
    """A key that equal main texts and near-copies share, in any corpus."""


def comparable(corpora: Mapping[str, Sequence[Task]]) -> dict[str, list[Comparable]]:
    """Each corpus's readable units, grouped across all the corpora by their main text."""
    holders: dict[str, Unit] = {}

    def text_key(it: Task) -> str:
        text = main_text(it.unit)
        key = hashlib.sha256(text).hexdigest() if text else it.planned.digest or ""
        holders[key] = it.unit
        return key

    keyed = {
        name: [(it.planned, text_key(it)) for it in surveyed if not it.rejection]
        for name, surveyed in corpora.items()
    }
    near = group(list(holders), lambda key: main_text(holders[key]))
    return {
        name: [Comparable(unit, near.get(key, key)) for unit, key in units]
        for name, units in keyed.items()
    }


def overlap(own: Sequence[Comparable], others: Mapping[str, Sequence[Comparable]]) -> Check:
    if not own or not any(others.values()):
        return judged("overlap", None, "Audit it together with another corpus to compare them.")
    evidence = [line for name, units in others.items() for line in _shared(own, name, units)]
    if evidence:
        return judged("overlap", False, *evidence)
    return judged(
        "overlap", True, with_examples("Compared with", [it for it in others if others[it]])
    )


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
        with_examples(f"{counted(len(found), 'unit')} {how}", [it.unit.id for it in found])
        for how, found in groups.items()
        if found
    ]
