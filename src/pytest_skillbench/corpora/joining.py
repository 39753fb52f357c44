"""Joins corpora into one, and names the units on whose label they disagree."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from pytest_skillbench.corpora.skill_search import is_skill_file, skill_file
from pytest_skillbench.model.text import counted, first_few, printable
from pytest_skillbench.model.unit import Corpus, Folder, Unit
from pytest_skillbench.staging.copy import digest_of
from pytest_skillbench.staging.tree import RejectedError, open_tree

DATASET_FACET = "dataset"
_HEAD_BYTES = 1 << 16


def joined_units(part: Corpus, name: str, *, prefixed: bool) -> list[Unit]:
    """Ids and families start with the dataset's name, since two datasets may use the same ones."""
    name = printable(name)
    prefix = f"{name}/" if prefixed else ""
    return [
        replace(
            unit,
            id=prefix + unit.id,
            family=unit.family and prefix + unit.family,
            facets={**_without_own_dataset_facet(unit), DATASET_FACET: (name,)},
        )
        for unit in part.units
    ]


def _without_own_dataset_facet(unit: Unit) -> dict[str, tuple[str, ...]]:
    return {
        f"table_{name}" if name == DATASET_FACET else name: it for name, it in unit.facets.items()
    }


def credited(texts: Iterable[tuple[str, str | None]]) -> str | None:
    """Each dataset's own terms or citation, after its name."""
    return "\n".join(f"{name}: {text}" for name, text in texts if text) or None


def contradiction_warnings(units: Sequence[Unit]) -> list[str]:
    """No scanner can be right on both of two units that look the same and differ in label."""
    # Whole units are read only where the start of their SKILL.md is the same.
    alike = _with_several_labels([units], lambda unit: None)
    same = _with_several_labels(_with_several_labels(alike, _main_text), _digest)
    if not same:
        return []
    groups = [
        " = ".join(f"{it.id} ({it.label})" for it in {it.label: it for it in group}.values())
        for group in same
    ]
    return [
        f"Identical units have different labels, in {counted(len(same), 'case')}:"
        f" {first_few(groups)}. skillbench audit lists them all."
    ]


def _with_several_labels(
    groups: Iterable[Sequence[Unit]], key: Callable[[Unit], Hashable]
) -> list[list[Unit]]:
    split = defaultdict(list)
    for group in groups:
        for unit in group:
            with suppress(RejectedError):  # the run reports it as rejected
                split[key(unit)].append(unit)
    return [group for group in split.values() if len({unit.label for unit in group}) > 1]


def _main_text(unit: Unit) -> bytes:
    head = b""
    if isinstance(unit.content, Folder):  # spares a walk through the whole folder
        if main := skill_file(unit.content.path):
            with suppress(OSError), open(main, "rb") as file:  # the digest meets it again
                head = file.read(_HEAD_BYTES)
    else:
        with open_tree(unit.content, unit.hide) as tree:
            if member := next((it for it in tree.members if is_skill_file(it.name)), None):
                head = member.head(_HEAD_BYTES)
    return hashlib.sha256(head).digest()


def _digest(unit: Unit) -> str:
    with open_tree(unit.content, unit.hide) as tree:
        return digest_of(tree)
