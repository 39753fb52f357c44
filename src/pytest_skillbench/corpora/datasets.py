"""The entries of datasets.toml, built-in and the user's, and how ``include`` joins them."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt

from pytest_skillbench.corpora.download.source import Source
from pytest_skillbench.model.base import Settings, parse_settings
from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.files import read_toml
from pytest_skillbench.model.text import folded
from pytest_skillbench.model.unit import (
    UNIT_LABELS,
    UNLABELLED,
    Hidden,
    HiddenLine,
    Label,
    Unit,
    UnitLabel,
)

_LABEL_WORDS = {
    "benign": Label.BENIGN,
    "normal": Label.BENIGN,
    "safe": Label.BENIGN,
    "clean": Label.BENIGN,
    "suspicious": Label.SUSPICIOUS,
    "malicious": Label.MALICIOUS,
    "malware": Label.MALICIOUS,
    "unsafe": Label.MALICIOUS,
}
_ANSWERS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_ZERO_DECIMALS = re.compile(r"(?<=^[01])[.,]0+$")  # a spreadsheet's 1.0 or 1,00
DATASET_FACET = "dataset"


def yes_or_no(word: str) -> bool | None:
    """Reads yes, no, true, false, 1 or 0. None for anything else, such as 0.3."""
    return _ANSWERS.get(_ZERO_DECIMALS.sub("", folded(word)))


class LabelWords:
    """Reads labels in the usual words and in a dataset's own, in any letter case."""

    def __init__(self, own: Mapping[str, Label] | None = None) -> None:
        self._names = _LABEL_WORDS | {folded(word): it for word, it in (own or {}).items()}
        self.unused = {folded(word): word for word in own or {}}
        """The dataset's own words that nothing has matched so far, as they were typed."""

    def named(self, word: str) -> Label | None:
        key = folded(word)
        self.unused.pop(key, None)
        return self._names.get(key)

    def read(self, word: str, *, yes: Label = Label.MALICIOUS) -> Label | None:
        """Reads a label, or a yes or no. ``yes`` is benign where the question is "is it safe?"."""
        if (label := self.named(word)) or (said := yes_or_no(word)) is None:
            return label
        return Label.MALICIOUS if said == (yes is Label.MALICIOUS) else Label.BENIGN


def _required_label(word: object) -> Label:
    if label := LabelWords().named(str(word)):
        return label
    raise ValueError(f"{word!r} is not a label. Use benign, suspicious or malicious")


FILE_NAME = "datasets.toml"
_PACKAGE = Path(__file__).parent

_LabelWord = Annotated[Label, BeforeValidator(_required_label)]
_Words = Annotated[tuple[str, ...], BeforeValidator(lambda v: (v,) if isinstance(v, str) else v)]


def _share(typed: object) -> float:
    text = str(typed).strip()
    with suppress(ValueError):
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if 0 <= share < 1:
            return share
    raise ValueError(f'{typed!r} is not a share below 1. Write it as in 0.2 or "20%"')


def _line_patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for pattern in patterns:
        if not pattern.replace("*", "").strip() or "\n" in pattern or "\r" in pattern:
            raise ValueError(f"{pattern!r} must be one line, with some text besides *")
        if pattern.startswith(("^", "re:")) or any(it in pattern for it in (".*", ".+", "\\.")):
            raise ValueError(
                f"{pattern!r} looks like a regular expression. Write the line as it is, with *"
                " for any text"
            )
    return tuple(pattern.strip() for pattern in patterns)


class Columns(Settings):
    """Which of a table's columns plays each role. An empty name means that none does."""

    id: str | None = None
    label: str | None = None
    path: str | None = None
    text: str | None = None
    files: str | None = None
    family: str | None = None
    expect: str | None = None
    risk: str | None = None


class ListedFolder(Settings):
    """An item of ``malicious``, ``suspicious``, ``benign`` or ``unlabelled``."""

    typed: str
    """The path as typed, with forward slashes. Ids come from it, as no machine changes it."""
    path: Path


class Dataset(Settings):
    """Where a corpus comes from, and how to read it."""

    format: str | None = None
    """The corpus format's name. It is detected if it is not given."""
    path: Path | None = None
    """A corpus on this machine. It wins over ``source``."""
    source: Source | None = None
    malicious: tuple[ListedFolder, ...] = ()
    suspicious: tuple[ListedFolder, ...] = ()
    benign: tuple[ListedFolder, ...] = ()
    unlabelled: tuple[ListedFolder, ...] = ()
    """Unlike the three above, it may stand beside ``path`` or ``source``."""
    include: _Words = ()
    """The names of other datasets, whose units join this one's."""
    root: Path | None = None
    """The folder that a table's paths start from, if not the table's own."""
    columns: Columns = Field(default_factory=Columns)
    labels: dict[str, _LabelWord] = Field(default_factory=dict)
    """The corpus's own words for the labels."""
    main_facets: _Words | None = None
    hide: _Words = ()
    hide_lines: Annotated[_Words, AfterValidator(_line_patterns)] = ()
    skip_submodules: _Words = ()
    """Empty submodules that are left out on purpose, by their paths in .gitmodules."""
    allow_upload: bool = True
    expected: dict[_LabelWord, NonNegativeInt] = Field(default_factory=dict)
    """How many skills each label should have."""
    corrections: Path | tuple[dict[str, Any], ...] = ()
    """A table's file, or its rows."""
    holdout: Annotated[float, BeforeValidator(_share)] = 0
    """The share of families that is kept out of sight."""
    description: str | None = None
    url: str | None = None
    terms: str | None = None
    citation: str | None = None

    def listed_folders(self) -> list[tuple[UnitLabel, ListedFolder]]:
        return [(label, folder) for label in UNIT_LABELS for folder in getattr(self, label)]

    def hidden(self) -> Hidden:
        return (*self.hide, *map(HiddenLine, self.hide_lines))

    def has_own_units(self) -> bool:
        return bool(self.path or self.source or self.listed_folders())


def load_datasets(rootdir: Path) -> dict[str, Dataset]:
    """The built-in datasets and the project's own, by name."""
    built_in, own = _built_in_file(), rootdir / FILE_NAME
    entries = {name: (built_in, keys) for name, keys in _entries(built_in, _PACKAGE).items()}
    if own.exists() and not own.samefile(built_in):
        folder = own.absolute().parent
        for name, keys in _entries(own, folder).items():
            shipped = entries[name][1] if name in entries else {}
            # A copy of the built-in file, as in a clone, still means the corpus in this package.
            if "path" in shipped:
                copied = folder / shipped["path"].relative_to(_PACKAGE)
                if keys.get("path") == copied and not copied.exists():
                    del keys["path"]
            entries[name] = (own, _merged(shipped, keys))
    return {name: _dataset(name, file, keys) for name, (file, keys) in entries.items()}


def _built_in_file() -> Path:
    in_wheel = _PACKAGE / FILE_NAME
    return in_wheel if in_wheel.exists() else _PACKAGE.parents[2] / FILE_NAME


def _entries(file: Path, base: Path) -> dict[str, dict[str, Any]]:
    document = read_toml(file)
    entries = document.pop("datasets", {})
    if document:
        stray = next(iter(document))
        raise SetupError(
            f"{file}: unknown key {stray!r}. {suggestion(stray, ['datasets'])}"
            " Each dataset is a table [datasets.NAME]."
        )
    if not isinstance(entries, dict) or not all(isinstance(v, dict) for v in entries.values()):
        raise SetupError(f"{file}: give each dataset a table of its own, [datasets.NAME].")
    for name, keys in entries.items():
        for key, value in keys.items():
            where = f"{file}, [datasets.{name}]: {key}"
            if key in ("path", "root") or (key == "corrections" and not _is_rows(value)):
                keys[key] = base / os.path.expanduser(_typed_path(value, where))
            elif key in UNIT_LABELS:
                paths = [
                    _typed_path(it, where) for it in (value if type(value) is list else [value])
                ]
                keys[key] = [{"typed": it, "path": base / os.path.expanduser(it)} for it in paths]
    return entries


def _is_rows(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(it, dict) for it in value)


def _typed_path(typed: object, where: str) -> str:
    if not isinstance(typed, str) or not typed.strip():
        raise SetupError(f"{where}: give the path of a file or folder, in quotes.")
    if any(char < " " for char in typed):
        raise SetupError(
            f"{where}: {typed!r} holds a control character."
            " Write a path that has backslashes in 'single quotes'."
        )
    return typed.strip().replace("\\", "/")


def _merged(built_in: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Lays the user's keys over a built-in entry's.

    Tables merge, so that a mirror keeps the pins that it does not replace. What is hidden adds up.
    """
    merged = built_in | own
    for key in own.keys() & built_in.keys():
        if isinstance(own[key], dict) and isinstance(built_in[key], dict):
            merged[key] = _merged(built_in[key], own[key])
        elif key in ("hide", "hide_lines"):
            added = own[key] if isinstance(own[key], list) else [own[key]]
            merged[key] = built_in[key] + [it for it in added if it not in built_in[key]]
    return merged


def _dataset(name: str, file: Path, keys: dict[str, Any]) -> Dataset:
    where = f"{file}, [datasets.{name}]"
    for key, kind in (("columns", Columns), ("source", Source)):
        if isinstance(keys.get(key), dict):  # alone, so that a typo is matched with its own keys
            parse_settings(kind, keys[key], f"{file}, [datasets.{name}.{key}]")
    dataset = parse_settings(Dataset, keys, where)
    is_one_place = dataset.path or dataset.source
    if not (dataset.has_own_units() or dataset.include):
        raise SetupError(
            f'{where}: say where the corpus is, as in path = "corpus" or benign = ["skills"].'
        )
    listed = dataset.listed_folders()
    if is_one_place and listed and listed[0][0] is not UNLABELLED:
        raise SetupError(
            f"{where}: {listed[0][0]} cannot go with {'path' if dataset.path else 'source'}."
            " Make two datasets, and join them with include."
        )
    return dataset


def members_of(trail: tuple[str, ...], datasets: Mapping[str, Dataset]) -> dict[str, Dataset]:
    """The datasets that have units, each once, with the rules of those that include it.

    ``trail`` ends with the dataset to look at, after those that led to it.
    """
    dataset, members = datasets[trail[-1]], {}
    if dataset.has_own_units():
        # Beside include, these two keys speak of the whole.
        whole: dict[str, object] = {"expected": {}, "main_facets": None} if dataset.include else {}
        members[trail[-1]] = dataset.model_copy(update=whole)
    for name in dataset.include:
        where = f"{FILE_NAME}, [datasets.{trail[-1]}]: include"
        if name not in datasets:
            raise SetupError(f"{where}: no dataset is {name!r}. {suggestion(name, datasets)}")
        if name in trail:
            circle = " includes ".join((*trail[trail.index(name) :], name))
            raise SetupError(f"{where}: {circle}. Break the circle.")
        for each, entry in members_of((*trail, name), datasets).items():
            rules = [entry, dataset, members.get(each, entry)]
            update = {
                **{
                    key: tuple(dict.fromkeys(it for rule in rules for it in getattr(rule, key)))
                    for key in ("hide", "hide_lines", "skip_submodules")
                },
                "allow_upload": all(rule.allow_upload for rule in rules),
                "holdout": max(rule.holdout for rule in rules),
            }
            members[each] = entry.model_copy(update=update)
    return members


def innermost_first(name: str, datasets: Mapping[str, Dataset]) -> list[str]:
    """The dataset and all that it includes at any depth, each after those that it includes."""
    inner = (it for each in datasets[name].include for it in innermost_first(each, datasets))
    return list(dict.fromkeys((*inner, name)))


def with_facet(unit: Unit, facet: str, value: str | None) -> Unit:
    """Sets a unit's facet. A table's own column of that name becomes ``table_NAME``."""
    facets = {f"table_{name}" if name == facet else name: it for name, it in unit.facets.items()}
    return replace(unit, facets=facets | {facet: (value,)} if value else facets)
