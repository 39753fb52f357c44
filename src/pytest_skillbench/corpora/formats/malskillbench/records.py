"""MalSkillBench's Codes/ and Prompts/: JSON lists, in which each record is one unit."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_skillbench.corpora.bounds import SKILL_FILE, CorpusRoot, id_of
from pytest_skillbench.corpora.datasets import LabelWords
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import read_text
from pytest_skillbench.model.text import counted, first_few, printable, shortened
from pytest_skillbench.model.unit import Content, Facets, Inline, Label, Unit, Unusable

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
BEHAVIOR = re.compile(r"B[0-9]{1,2}", re.IGNORECASE)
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


@dataclass(frozen=True, slots=True)
class Attack:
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


def attack_in_name(folder_name: str) -> Attack | None:
    """Under half of the generated skills have a suffix, so having none says nothing."""
    if match := _NAME_SUFFIX.search(folder_name):
        return Attack("generated", match[1], match[2], strategy_in(match[3] or ""))
    return None


def strategy_in(text: str) -> str | None:
    """One spelling for ``fetch+run_20260418_232849`` and ``Fetch_Run``, which -k can take."""
    words = re.findall(r"[a-z0-9]+", _TIMESTAMP.sub("", text).lower())
    return "_".join(words) or None


class Records:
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
                self._leave_out("unclearly labelled record", f"{unit_id} ({_brief(said)})")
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
                    if BEHAVIOR.fullmatch(behavior := str(record.get("behavior_id"))):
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
    """``pyfile`` is the attacker's. Rules for setup.py need its last part; nothing else is kept."""
    name = re.split(r"[/\\]", pyfile)[-1]
    return name if re.fullmatch(r"\w[\w-]{0,80}\.py", name, re.ASCII) else "main.py"


def _brief(value: object) -> str:
    return shortened(str(value), 20)
