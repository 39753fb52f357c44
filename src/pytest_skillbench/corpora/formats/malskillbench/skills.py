"""MalSkillBench's Skills/: each direct child folder of malware/ or benign/ is one unit.

_source_inventory.txt says how each malicious skill was made.
A skill has an entry line, and a label line that names its behaviour::

    GENERATED  <folder>  <-  generated_malicious/<vector>/<behaviour>/<strategy>_<time>
    WILD  <folder>  <-  wild_malware/<author>/<skill>
    WILD_LABEL  <behaviour>  <its name>  <folder>  <-  wild_malware/<author>/<skill>
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

from pytest_skillbench.corpora.bounds import CorpusRoot, entries, id_of, is_file
from pytest_skillbench.corpora.datasets import folded
from pytest_skillbench.corpora.formats.malskillbench.records import (
    BEHAVIOR,
    VECTORS,
    Attack,
    attack_in_name,
    strategy_in,
)
from pytest_skillbench.model.files import read_text
from pytest_skillbench.model.text import counted, first_few
from pytest_skillbench.model.unit import Label, Unit

FILE_NAME = "_source_inventory.txt"
_SOURCES = ("GENERATED", "WILD", "TEST")
_COLUMN_GAP = re.compile(r"\s{2,}|\t")


def read_skills(skills: Path, within: Path, warnings: list[str]) -> list[Unit]:
    """The skills that are in the folder ``within``, or that hold it."""
    wanted = within.relative_to(skills).parts[:2] if within.is_relative_to(skills) else ()
    bounds = CorpusRoot(skills)
    units = []
    if wanted[:1] in ((), ("benign",)):
        for name in _skill_names(skills / "benign", wanted[1:]):
            content = bounds.content(f"{skills}/benign/{name}")
            facets = Attack().facets("skill")
            units.append(Unit(id_of("benign", name), Label.BENIGN, content, facets, "folder"))
    if wanted[:1] in ((), ("malware",)) and (skills / "malware").is_dir():
        units += _malicious_skills(skills / "malware", wanted[1:], bounds, warnings)
    return units


def _skill_names(folder: Path, only: tuple[str, ...]) -> list[str]:
    names = [it.name for it in entries(folder) if not is_file(it)] if folder.is_dir() else []
    return [name for name in names if name in only] if only else names


def _malicious_skills(
    folder: Path, only: tuple[str, ...], bounds: CorpusRoot, warnings: list[str]
) -> list[Unit]:
    names = _skill_names(folder, only)
    attacks = _respelled(_inventory(folder / FILE_NAME, bounds, warnings), names)
    if attacks and (unlisted := [name for name in names if name not in attacks]):
        warnings.append(
            f"The inventory lacks {counted(len(unlisted), 'malicious skill')}, whose facets"
            f" come from the folder name alone: {first_few(unlisted)}"
        )
    if not only and (absent := sorted(attacks.keys() - names)):
        warnings.append(
            f"The inventory lists {counted(len(absent), 'skill')} with no folder:"
            f" {first_few(absent)}"
        )
        names += [name for name in absent if _is_plain_name(name)]
    units = []
    for name in names:
        attack, label_source = attacks.get(name), "inventory"
        if attack is None:
            attack = attack_in_name(name)
            label_source = "name" if attack else "folder"
        content = bounds.content(f"{folder}/{name}")
        facets = (attack or Attack()).facets("skill")
        units.append(Unit(id_of("malware", name), Label.MALICIOUS, content, facets, label_source))
    return units


def _respelled(attacks: dict[str, Attack], names: list[str]) -> dict[str, Attack]:
    """A file system may have changed a folder's letter case or its Unicode form."""
    unlisted = {folded(name): name for name in names if name not in attacks}
    absent = attacks.keys() - names
    return {
        unlisted.get(folded(name), name) if name in absent else name: attack
        for name, attack in attacks.items()
    }


def _is_plain_name(name: str) -> bool:
    return "/" not in name and name.isprintable() and name not in (".", "..", FILE_NAME)


def _inventory(file: Path, bounds: CorpusRoot, warnings: list[str]) -> dict[str, Attack]:
    fallback = "so vectors and behaviours come from folder names, and most skills have none."
    if not (file.is_file() and bounds.resolve(file)):
        warnings.append(f"malware/{FILE_NAME} is missing, {fallback}")
        return {}
    inventory = parse_inventory(read_text(file))
    if inventory.problems:
        warnings.append(
            f"malware/{FILE_NAME}: skipped {counted(len(inventory.problems), 'line')}:"
            f" {first_few(inventory.problems)}"
        )
    if not inventory.attacks:
        warnings.append(f"malware/{FILE_NAME} has no entries, {fallback}")
    return inventory.attacks


@dataclass
class Inventory:
    attacks: dict[str, Attack] = field(default_factory=dict)
    """By folder name."""
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Line:
    number: int
    type: str
    columns: str
    origin: str


def parse_inventory(text: str) -> Inventory:
    inventory = Inventory()
    entries = []
    labels_by_origin: dict[str, _Line] = {}
    labels_by_folder: dict[str, _Line] = {}
    for line in _lines(text):
        if line.type in _SOURCES and line.columns:
            entries.append(line)
        elif line.type.removesuffix("_LABEL") in _SOURCES and _behavior(line.columns.split()[:2]):
            labels_by_origin[line.origin] = line
            labels_by_folder[_COLUMN_GAP.split(line.columns)[-1]] = line
        else:
            inventory.problems.append(f"line {line.number} is neither an entry nor a label")
    for entry in entries:
        label = labels_by_folder.get(entry.columns) or labels_by_origin.get(entry.origin)
        attack = _attack(entry, label)
        if inventory.attacks.setdefault(entry.columns, attack) != attack:
            inventory.problems.append(f"line {entry.number} contradicts an earlier entry")
    return inventory


def _lines(text: str) -> list[_Line]:
    lines = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), start=1):
        left, arrow, origin = line.rpartition("<-")
        if arrow and not left.lstrip().startswith("#"):
            line_type, columns = [*left.split(maxsplit=1), "", ""][:2]
            origin = re.split(r"\s#", origin)[0].strip().replace("\\", "/")
            lines.append(_Line(number, line_type.upper(), columns.strip(), origin))
    return lines


def _attack(entry: _Line, label: _Line | None) -> Attack:
    words = label.columns.split()[:2] if label else []
    if entry.type != "GENERATED":
        return Attack(entry.type.lower(), behavior=_behavior(words))
    origin = entry.origin.split("/")
    words = origin[1:3] + words
    vector = next((word.upper() for word in words if word.upper() in VECTORS), None)
    strategy = strategy_in(origin[3]) if len(origin) > 3 else None
    return Attack("generated", vector, _behavior(words), strategy)


def _behavior(words: list[str]) -> str | None:
    return next((word.upper() for word in words if BEHAVIOR.fullmatch(word)), None)
