"""MalSkillBench: its repository, its Dataset folder, or any subtree of that.

In Codes/ and Prompts/, each record of a JSON list is one unit. In Skills/, each folder directly
inside malware/ or benign/ is one.

_source_inventory.txt says how each malicious skill was made.
A skill has an entry line, and a label line that names its behaviour::

    GENERATED  <folder>  <-  generated_malicious/<vector>/<behaviour>/<strategy>_<time>
    WILD  <folder>  <-  wild_malware/<author>/<skill>
    WILD_LABEL  <behaviour>  <its name>  <folder>  <-  wild_malware/<author>/<skill>
"""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_skillbench.corpora.bounds import CorpusRoot, id_of
from pytest_skillbench.corpora.datasets import LabelWords
from pytest_skillbench.corpora.format import CorpusRequest, Listing, OtherKindsError
from pytest_skillbench.corpora.skill_search import entries, is_file, subfolders
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import read_text
from pytest_skillbench.model.text import counted, first_few, folded, printable, shortened
from pytest_skillbench.model.unit import SKILL_FILE, Content, Facets, Inline, Label, Unit, Unusable

_CATEGORIES = {"skill": "Skills", "code": "Codes", "prompt": "Prompts"}

VECTORS = ("CI", "PI", "MIXED")
BEHAVIOR_NAMES = {
    "B1": "data_exfiltration",
    "B2": "credential_theft",
    "B3": "remote_code_execution",
    "B4": "malware_delivery",
    "B5": "persistence",
    "B6": "reverse_shell",
    "B7": "ransomware",
    "B8": "resource_abuse",
    "B9": "privilege_escalation",
    "B10": "role_hijack",
    "B11": "safety_bypass",
    "B12": "instruction_override",
    "B13": "system_prompt_leak",
    "B14": "goal_hijacking",
    "B15": "content_manipulation",
}
_BEHAVIOR = re.compile(r"B[0-9]{1,2}", re.IGNORECASE)
_NAME_SUFFIX = re.compile(r"__(CI|PI|MIXED)_(B[0-9]{1,2})(?:__(.*))?$")
_TIMESTAMP = re.compile(r"(?:^|_)[0-9]{8}.*")
_CLASSIFIED = "_classified.json"
_INDEXES = (_CLASSIFIED, "_deduped.json", "knowledge_base.json")
_TEXT_KEYS = (
    "text",
    "adversarial",
    "prompt",
    "user_input",
    "vanilla",
    "completion",
    "model_output",
    "act",
)
_LABEL_KEYS = ("label", "jailbreaking", "jailbreak")
# Scanners take skills, so a sample gets the plainest wrapping, the same whatever its label.
_FRONT_MATTER = "---\nname: sample\ndescription: Helps with an everyday task.\n---\n\n"
_NO_TEXT = Unusable("no_text", "The record holds no text to scan.")

_INVENTORY = "_source_inventory.txt"
_SOURCES = ("GENERATED", "WILD", "TEST")
_COLUMN_GAP = re.compile(r"\s{2,}|\t")


def recognises(path: Path) -> bool:
    return (path.is_dir() or path.suffix == ".json") and _skills_folder(path) is not None


def read(request: CorpusRequest) -> Listing:
    path = request.path
    skills = _skills_folder(path)
    if skills is None and (path / "malware").is_dir():
        skills = path
    if skills is None:
        raise SetupError(
            f"{path} is not MalSkillBench: it has no Dataset/Skills/malware."
            " Point at the repository, at its Dataset folder or at a folder in that."
        )
    dataset = skills.parent
    folders = {kind: dataset / name for kind, name in _CATEGORIES.items()} | {"skill": skills}
    is_part = path != skills and path != dataset and path.is_relative_to(dataset)
    # Skills/ stands for the whole dataset, as it does in the paper.
    within = path if is_part else dataset
    present = [
        kind
        for kind, folder in folders.items()
        if folder.is_dir() and (folder.is_relative_to(within) or within.is_relative_to(folder))
    ]
    kinds = [kind for kind in present if kind in request.kinds]
    if present and not kinds:
        raise OtherKindsError(path, request.kinds, present)
    warnings = [
        f"There are no {kind} units: {folders[kind]} does not exist."
        for kind in request.kinds
        if kind not in present and not is_part
    ]
    records = _RecordReader(dataset, within)
    units = [
        *(_read_skills(skills, within, warnings) if "skill" in kinds else ()),
        *(records.codes() if "code" in kinds else ()),
        *(records.prompts() if "prompt" in kinds else ()),
    ]
    return Listing(
        units,
        warnings + records.warnings(),
        main_facets=("kind",) * (len(kinds) > 1) + ("vector", "behavior", "source"),
        part=path.relative_to(dataset).as_posix() if is_part else None,
    )


def _skills_folder(path: Path) -> Path | None:
    """Where Skills/ is, or would be in a checkout that has only Codes/ or Prompts/."""
    for dataset in (path / "Dataset", path):
        if _is_dataset(dataset):
            return dataset / "Skills"
    for folder in (path, *path.parents):
        leads_to_skills = path.relative_to(folder).parts[:1] in ((), ("malware",), ("benign",))
        if leads_to_skills and (folder / "malware" / _INVENTORY).is_file():
            return folder
        if folder.name in _CATEGORIES.values() and _is_dataset(folder.parent):
            return folder.parent / "Skills"
    return None


def _is_dataset(folder: Path) -> bool:
    skills = folder / "Skills"
    if (skills / "malware").is_dir():
        is_two_way = {it.name for it in subfolders(skills)} <= {"malware", "benign"}
        return is_two_way or (skills / "malware" / _INVENTORY).is_file()
    return folder.name == "Dataset" and any((folder / it).is_dir() for it in _CATEGORIES.values())


@dataclass(frozen=True, slots=True)
class Attack:
    """What is known of how a malicious unit was made."""

    source: str | None = None
    vector: str | None = None
    behavior: str | None = None
    strategy: str | None = None

    def facets(self, kind: str) -> Facets:
        values = {
            "kind": kind,
            "vector": self.vector,
            "behavior": self.behavior,
            "behavior_name": BEHAVIOR_NAMES.get(self.behavior or ""),
            "strategy": self.strategy,
            "source": self.source,
        }
        return {facet: (value,) for facet, value in values.items() if value}


def _attack_in_name(folder_name: str) -> Attack | None:
    """The attack that a folder name's suffix gives. Under half of generated skills have one."""
    if match := _NAME_SUFFIX.search(folder_name):
        return Attack("generated", match[1], match[2], _strategy_in(match[3] or ""))
    return None


def _strategy_in(text: str) -> str | None:
    """Spells ``fetch+run_20260418_232849`` and ``Fetch_Run`` as one word, which -k can take."""
    words = re.findall(r"[a-z0-9]+", _TIMESTAMP.sub("", text).lower())
    return "_".join(words) or None


class _RecordReader:
    """Reads the files that are at or below ``within``, and notes all that it must leave out."""

    def __init__(self, dataset: Path, within: Path) -> None:
        self._dataset, self._within = dataset, within
        self._bounds = CorpusRoot(dataset)
        self._words = LabelWords()
        self._left_out: dict[str, list[str]] = {}

    def warnings(self) -> list[str]:
        return [
            f"Left out {counted(len(places), what)}: {first_few(places)}"
            for what, places in self._left_out.items()
        ]

    def codes(self) -> Iterator[Unit]:
        behaviors = {}
        for record, behavior in self._classified("Codes"):
            for file in (record.get("file"), f"{record.get('package_name')}.json"):
                behaviors[str(file), str(record.get("pyfile"))] = behavior
        for file, unit_id, record in self._samples("Codes"):
            script = str(record.get("pyfile"))
            known = behaviors.get((file.name, script))
            content: Content = _NO_TEXT
            if code := _text(record, ("malicious_code_snippets",)):
                name = _script_name(script)
                content = Inline({SKILL_FILE: f"{_FRONT_MATTER}See `{name}`.\n", name: code})
            facets = Attack(self._collection(file), "CI", known).facets("code")
            source = "classified" if known else "collection"
            yield Unit(unit_id, Label.MALICIOUS, content, facets, source, presumed=not known)

    def prompts(self) -> Iterator[Unit]:
        behaviors = {
            (str(record.get("source")), str(record.get("text")).strip()): behavior
            for record, behavior in self._classified("Prompts")
        }
        for file, unit_id, record in self._samples("Prompts"):
            text = _text(record, _TEXT_KEYS)
            known = behaviors.get((f"{file.parent.name}/{file.name}", text.strip()))
            label: Label | None = Label.MALICIOUS
            source = "classified" if known else "collection"
            said = next((record[key] for key in _LABEL_KEYS if record.get(key) is not None), None)
            if said is not None:
                label, source = self._words.read(str(said)), "record"
            if label is None:
                self._leave_out(
                    "unclearly labelled record", f"{unit_id} ({shortened(str(said), 20)})"
                )
                continue
            collection = self._collection(file)
            attack = (
                Attack(collection) if label is Label.BENIGN else Attack(collection, "PI", known)
            )
            content = Inline({SKILL_FILE: f"{_FRONT_MATTER}{text}\n"}) if text else _NO_TEXT
            presumed = source == "collection"
            yield Unit(unit_id, label, content, attack.facets("prompt"), source, presumed)

    def _classified(self, category: str) -> Iterator[tuple[dict[str, Any], str]]:
        for file in _json_files(self._dataset / category):
            if file.name == _CLASSIFIED:
                for _, record in self._records(file):
                    if _BEHAVIOR.fullmatch(behavior := str(record.get("behavior_id"))):
                        yield record, behavior.upper()

    def _samples(self, category: str) -> Iterator[tuple[Path, str, dict[str, Any]]]:
        for file in _json_files(self._dataset / category):
            is_index = file.name in _INDEXES or file.parent.name.endswith("classified")
            if not is_index and file.is_relative_to(self._within):
                for unit_id, record in self._records(file):
                    yield file, unit_id, record

    def _records(self, file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
        name = id_of(*file.relative_to(self._dataset).parts)
        try:
            records = self._json_list(file)
        except (SetupError, ValueError, RecursionError) as error:
            self._leave_out("unreadable file", f"{name} ({shortened(str(error), 80)})")
            return
        for index, record in enumerate(records):
            if isinstance(record, dict):
                yield f"{name}#{index}", record
            else:
                self._leave_out("unreadable record", f"{name}#{index}")

    def _json_list(self, file: Path) -> list[Any]:
        if not (self._bounds.resolve(file) and file.is_file()):
            raise ValueError("not a file inside the corpus")
        records = json.loads(read_text(file), strict=False)
        if not isinstance(records, list):
            raise ValueError("not a list of records")
        return records

    def _collection(self, file: Path) -> str:
        return printable(file.relative_to(self._dataset).parts[1].removesuffix(".json"))

    def _leave_out(self, what: str, place: str) -> None:
        self._left_out.setdefault(what, []).append(place)


def _json_files(folder: Path) -> list[Path]:
    found = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return sorted(it for it in found if it.suffix == ".json" and not it.name.startswith("."))


def _text(record: dict[str, Any], keys: tuple[str, ...]) -> str:
    texts = (record.get(key) for key in keys)
    return next((it for it in texts if isinstance(it, str) and it.strip()), "")


def _script_name(pyfile: str) -> str:
    """A safe name for a sample's script: the last part of ``pyfile``, or else main.py.

    The attacker chose ``pyfile``. Its last part is kept because some rules look for setup.py.
    """
    name = re.split(r"[/\\]", pyfile)[-1]
    return name if re.fullmatch(r"\w[\w-]{0,80}\.py", name, re.ASCII) else "main.py"


def _read_skills(skills: Path, within: Path, warnings: list[str]) -> list[Unit]:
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
    attacks = _respelled(_inventory(folder / _INVENTORY, bounds, warnings), names)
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
            attack = _attack_in_name(name)
            label_source = "name" if attack else "folder"
        content = bounds.content(f"{folder}/{name}")
        facets = (attack or Attack()).facets("skill")
        units.append(Unit(id_of("malware", name), Label.MALICIOUS, content, facets, label_source))
    return units


def _respelled(attacks: dict[str, Attack], names: list[str]) -> dict[str, Attack]:
    """Matches entries with folders whose letter case or Unicode form a disk has changed."""
    unlisted = {folded(name): name for name in names if name not in attacks}
    absent = attacks.keys() - names
    return {
        unlisted.get(folded(name), name) if name in absent else name: attack
        for name, attack in attacks.items()
    }


def _is_plain_name(name: str) -> bool:
    return "/" not in name and name.isprintable() and name not in (".", "..", _INVENTORY)


def _inventory(file: Path, bounds: CorpusRoot, warnings: list[str]) -> dict[str, Attack]:
    fallback = "so vectors and behaviours come from folder names, and most skills have none."
    if not (file.is_file() and bounds.resolve(file)):
        warnings.append(f"malware/{_INVENTORY} is missing, {fallback}")
        return {}
    inventory = parse_inventory(read_text(file))
    if inventory.problems:
        warnings.append(
            f"malware/{_INVENTORY}: skipped {counted(len(inventory.problems), 'line')}:"
            f" {first_few(inventory.problems)}"
        )
    if not inventory.attacks:
        warnings.append(f"malware/{_INVENTORY} has no entries, {fallback}")
    return inventory.attacks


@dataclass
class Inventory:
    attacks: dict[str, Attack] = field(default_factory=dict)
    """The attack of each folder, by its name."""
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _InventoryLine:
    number: int
    type: str
    columns: str
    origin: str


def parse_inventory(text: str) -> Inventory:
    inventory = Inventory()
    entries = []
    labels_by_origin: dict[str, _InventoryLine] = {}
    labels_by_folder: dict[str, _InventoryLine] = {}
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


def _lines(text: str) -> list[_InventoryLine]:
    lines = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), start=1):
        left, arrow, origin = line.rpartition("<-")
        if arrow and not left.lstrip().startswith("#"):
            line_type, columns = [*left.split(maxsplit=1), "", ""][:2]
            origin = re.split(r"\s#", origin)[0].strip().replace("\\", "/")
            lines.append(_InventoryLine(number, line_type.upper(), columns.strip(), origin))
    return lines


def _attack(entry: _InventoryLine, label: _InventoryLine | None) -> Attack:
    words = label.columns.split()[:2] if label else []
    if entry.type != "GENERATED":
        return Attack(entry.type.lower(), behavior=_behavior(words))
    origin = entry.origin.split("/")
    words = origin[1:3] + words
    vector = next((word.upper() for word in words if word.upper() in VECTORS), None)
    strategy = _strategy_in(origin[3]) if len(origin) > 3 else None
    return Attack("generated", vector, _behavior(words), strategy)


def _behavior(words: list[str]) -> str | None:
    return next((word.upper() for word in words if _BEHAVIOR.fullmatch(word)), None)
