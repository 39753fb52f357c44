"""One folder for each label, and one folder in it for each skill."""

import difflib
import os
import re
from dataclasses import replace
from pathlib import Path

from pytest_skillbench.corpora.bounds import (
    ARCHIVE_SUFFIXES,
    FOLDER_KEYS_ADVICE,
    CorpusRoot,
    entries,
    holds_skills,
    id_of,
    is_file,
    is_skill,
    subfolders,
)
from pytest_skillbench.corpora.datasets import LabelWords
from pytest_skillbench.corpora.format import CorpusRequest, Listing
from pytest_skillbench.corpora.formats.expected import (
    ANSWER_FILE,
    answer_label,
    answer_markers,
    read_answer,
)
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import counted, first_few
from pytest_skillbench.model.unit import Folder, Label, Unit
from pytest_skillbench.staging.tree import skill_folder

_SKILL = {"kind": ("skill",)}
_SAMPLE_SUFFIXES = (".md", ".tar", ".gz", ".tgz", ".xz", ".bz2", ".7z", ".rar")
_UNDERSCORE_ADVICE = "To leave it out on purpose, start its name with an underscore."


def recognises(path: Path) -> bool:
    return path.is_dir() and bool(_label_folders(path, LabelWords()))


def read(request: CorpusRequest) -> Listing:
    path, words = request.path, request.words
    labelled = _label_folders(path, words)
    if not labelled:
        raise SetupError(
            f"{path} has no label folder. Put each skill's folder in malicious/, suspicious/ or"
            ' benign/, or map your own names in datasets.toml: labels = { evil = "malicious" }.'
            f" {FOLDER_KEYS_ADVICE}"
        )
    is_part = path in labelled
    bounds = CorpusRoot(path)
    units, loose = [], []
    warnings: list[str] = []
    for folder, label in labelled.items():
        if is_skill(folder):
            raise SetupError(
                f"{folder} is a label folder, and itself holds a SKILL.md."
                f" Give each skill a folder of its own inside it. {FOLDER_KEYS_ADVICE}"
            )
        if request.need_files and not is_part and bounds.resolve(folder) is None:
            raise SetupError(
                f"The label folder {folder} is a link that leaves the corpus, so none of its"
                f" skills could be scanned. {FOLDER_KEYS_ADVICE}"
            )
        for entry in entries(folder):
            unit_id = id_of(folder.name, entry.name)
            if not is_file(entry) or entry.name.lower().endswith(ARCHIVE_SUFFIXES):
                unit = Unit(unit_id, label, bounds.content(entry.path), _SKILL, "folder")
                units.append(with_markers(unit, words, warnings, bounds))
            elif not entry.name.lower().startswith(("readme", "license", "_")):
                if request.need_files and entry.name.lower().endswith(_SAMPLE_SUFFIXES):
                    raise SetupError(
                        f"{entry.path} may be a sample, but a skill here is a folder or a zip."
                        f" Give it a folder of its own, with a SKILL.md. {_UNDERSCORE_ADVICE}"
                    )
                loose.append(unit_id)
    if loose:
        warnings.append(
            f"Left out {counted(len(loose), 'loose file')}, since a skill is a folder or a zip:"
            f" {first_few(loose)}"
        )
    if not is_part and (others := [it.name for it in subfolders(path) if it not in labelled]):
        _refuse_misnamed(path, others)
        warnings.append(
            f"Left out {counted(len(others), 'folder')} not named for a label: {first_few(others)}"
        )
    return Listing(units, warnings)


def _refuse_misnamed(path: Path, names: list[str]) -> None:
    for name in names:
        if (meant := _label_meant_by(name)) and holds_skills(path / name):
            raise SetupError(
                f"{path / name} holds skills, and is not quite named for a label. Rename it, or"
                f" map it in datasets.toml: labels = {{ {name!r} = {meant!r} }}."
                f" {_UNDERSCORE_ADVICE}"
            )


def _label_meant_by(name: str) -> str | None:
    """For a folder such as malicous or benign_hard."""
    name, words = name.lower(), LabelWords()
    if name.startswith("_"):
        return None
    near = difflib.get_close_matches(name, [*map(str, Label), "malware"], cutoff=0.8)
    labels = map(words.named, (*near, *re.findall(r"[a-z]+", name)))
    return next((label.value for label in labels if label), None)


def with_markers(
    unit: Unit, words: LabelWords, warnings: list[str], bounds: CorpusRoot | None = None
) -> Unit:
    """A skill's answer file may add ``expect`` markers. Its folder still gives the label."""
    if not isinstance(unit.content, Folder):
        return unit
    file = f"{unit.content.path}/{ANSWER_FILE}"
    if not os.path.isfile(file):
        file = f"{skill_folder(unit.content.path)}/{ANSWER_FILE}"
    if not (os.path.isfile(file) and (bounds or CorpusRoot(Path(unit.content.path))).resolve(file)):
        return unit
    try:
        answer = read_answer(Path(file))
        unit = replace(unit, expect=answer_markers(answer))
        if (label := answer_label(answer, words)) not in (None, unit.label):
            warnings.append(f"{unit.id} counts as {unit.label}; its {ANSWER_FILE} says {label}.")
    except SetupError as error:
        warnings.append(str(error))
    return unit


def _label_folders(path: Path, words: LabelWords) -> dict[Path, Label]:
    """The label folders in ``path``; or ``path`` alone, if it is one."""
    for candidates in (subfolders(path), [path]):
        if found := {it: label for it in candidates if (label := words.named(it.name))}:
            return found
    return {}
