"""Warns or refuses where a corpus, as it was read, may not be what its owner meant."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_skillbench.corpora.datasets import FILE_NAME, Dataset
from pytest_skillbench.corpora.format import CorpusRequest, Listing
from pytest_skillbench.corpora.formats.folders import LISTED_FOLDERS
from pytest_skillbench.corpora.skill_search import (
    FOLDER_KEYS_ADVICE,
    skill_file,
    skills_in,
)
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import counted, first_few
from pytest_skillbench.model.unit import Folder, Unit, Unusable, is_skill_file
from pytest_skillbench.staging.copy import digest_of
from pytest_skillbench.staging.listing import open_tree
from pytest_skillbench.staging.tree import RejectedError

_READING_KEYS = ("format", "root", "columns", "labels")
# A format that is not listed here may read any key.
_IGNORED_KEYS = {
    LISTED_FOLDERS: ("format", "root", "columns"),
    "skilltrustbench": ("columns",),
    **dict.fromkeys(
        ("folders", "expected", "malskills", "malskillbench", "maliciousskillbench", "clawhub"),
        ("root", "columns"),
    ),
    "table": (),
}
_HEAD_BYTES = 1 << 16


def ignored_key_warnings(request: CorpusRequest, format_name: str) -> list[str]:
    """Warns of dataset keys, and of words in ``labels``, that had no effect."""
    if format_name not in _IGNORED_KEYS:
        return []
    keys, reader = _IGNORED_KEYS[format_name], f"the format {format_name!r}"
    warnings = _ignored_keys(request.dataset, keys, reader)
    if unused := [repr(word) for word in request.words.unused.values()]:
        warnings.append(
            f"{FILE_NAME}: labels maps {first_few(unused)}, which no unit is labelled with."
            " Check the spelling."
        )
    return warnings


def include_key_warnings(dataset: Dataset) -> list[str]:
    return [] if dataset.has_own_units() else _ignored_keys(dataset, _READING_KEYS, "include")


def _ignored_keys(dataset: Dataset, keys: Sequence[str], reader: str) -> list[str]:
    given = [key for key in keys if key in dataset.model_fields_set]
    return [f"{FILE_NAME}: the key {key} has no effect with {reader}." for key in given]


def layout_warnings(units: Sequence[Unit], path: Path, format_name: str) -> list[str]:
    """Warns of units that hold several skills, or are behind a link that leaves the corpus."""
    outside = [
        unit.id
        for unit in units
        if isinstance(unit.content, Unusable) and unit.content.reason == "outside_corpus"
    ]
    warnings = []
    counts = ((unit.id, skills_in(unit.content)) for unit in units)
    if several := [f"{name} ({count:,} skills)" for name, count in counts if count > 1]:
        said = f"Several skills count as one unit in {first_few(several)}. {FOLDER_KEYS_ADVICE}"
        if format_name == "folders":  # the other formats label each unit on purpose
            raise SetupError(f"{said} To scan them as one, give its path in a label table.")
        warnings.append(said)
    if len(outside) == len(units):
        raise SetupError(
            f"Every unit of {path} is behind a link that leaves the corpus, so none could be"
            f" scanned. {FOLDER_KEYS_ADVICE}"
        )
    if outside:
        warnings.append(
            f"{counted(len(outside), 'unit')} cannot be scanned, being behind a link that leaves"
            f" the corpus: {first_few(outside)}. {FOLDER_KEYS_ADVICE}"
        )
    return warnings


def count_warnings(
    dataset: Dataset, listing: Listing, units: Sequence[Unit], kinds: Sequence[str]
) -> list[str]:
    """Warns where the number of skills is not what the dataset expects."""
    if listing.part or "skill" not in kinds:
        return []
    found = Counter(unit.label for unit in units if unit.facets["kind"] == ("skill",))
    return [
        f"Expected {count:,} {label} skills, and found {found[label]:,}."
        for label, count in dataset.expected.items()
        if found[label] != count
    ]


def contradiction_warnings(units: Sequence[Unit]) -> list[str]:
    """Warns of identical units with different labels, which no scanner can get right."""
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
