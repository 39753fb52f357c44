"""Skills that take their label from the folder that they are in.

``read`` is for a corpus with one folder for each label. ``read_listed`` is for the folders that a
dataset lists under the keys malicious, suspicious, benign and unlabelled.
"""

import difflib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_skillbench.corpora.bounds import ARCHIVE_SUFFIXES, CorpusRoot, id_of
from pytest_skillbench.corpora.datasets import LabelWords, ListedFolder
from pytest_skillbench.corpora.format import CorpusRequest, Listing
from pytest_skillbench.corpora.formats.expected import (
    ANSWER_FILE,
    answer_label,
    answer_markers,
    read_answer,
)
from pytest_skillbench.corpora.skill_search import (
    FOLDER_KEYS_ADVICE,
    SkillSearch,
    count_skills,
    entries,
    holds_skills,
    is_file,
    is_skill,
    skill_file,
    subfolders,
)
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import counted, first_few, printable
from pytest_skillbench.model.unit import (
    SKILL_FILE,
    UNLABELLED,
    Folder,
    Label,
    LoneFile,
    Unit,
    UnitLabel,
)
from pytest_skillbench.staging.listing import skill_folder

_SKILL = {"kind": ("skill",)}
_SAMPLE_SUFFIXES = (".md", ".tar", ".gz", ".tgz", ".xz", ".bz2", ".7z", ".rar")
_UNDERSCORE_ADVICE = "To leave it out on purpose, start its name with an underscore."

LISTED_FOLDERS = "listed folders"


def recognises(path: Path) -> bool:
    return path.is_dir() and bool(_label_folders(path, LabelWords()))


def read(request: CorpusRequest) -> Listing:
    """Lists the skills of a corpus that has one folder for each label."""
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
                units.append(_with_markers(unit, words, warnings, bounds))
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
    """The label that a folder such as malicous or benign_hard was probably meant for."""
    name, words = name.lower(), LabelWords()
    if name.startswith("_"):
        return None
    near = difflib.get_close_matches(name, [*map(str, Label), "malware"], cutoff=0.8)
    labels = map(words.named, (*near, *re.findall(r"[a-z]+", name)))
    return next((label.value for label in labels if label), None)


def _with_markers(
    unit: Unit, words: LabelWords, warnings: list[str], bounds: CorpusRoot | None = None
) -> Unit:
    """Adds the ``expect`` markers of a skill's answer file. Its folder still gives the label."""
    if not (isinstance(unit.content, Folder) and unit.is_labelled):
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


def read_listed(request: CorpusRequest) -> Listing:
    """Lists every skill below the folders that a dataset names for each label."""
    listed = request.dataset.listed_folders()
    for label, folder in listed:
        if not os.path.isdir(folder.path):
            problem = "is not a folder" if os.path.exists(folder.path) else "does not exist"
            raise SetupError(
                f"{label} lists {folder.path}, which {problem}. Correct it in datasets.toml."
            )
    folders = [folder for _, folder in listed]
    skills = _ListedSkills(folders)
    # Unlabelled folders come last. Adding one must not change the ids of the labelled units.
    sources = [*_source_names([folder for label, folder in listed if label is not UNLABELLED])]
    sources += [*_source_names(folders)][len(sources) :]
    for (label, folder), source in zip(listed, sources, strict=True):
        skills.add(folder.path, source, label)
    warnings = skills.warnings()
    units = [_with_markers(unit, request.words, warnings) for unit in skills.units()]
    has_several_sources = len({unit.facets["source"] for unit in units if unit.is_labelled}) > 1
    return Listing(units, warnings, main_facets=("source",) if has_several_sources else ())


def _source_names(folders: Sequence[ListedFolder]) -> Iterator[str]:
    """The end of each path as it was typed, just long enough to tell it from the others.

    Ids start with these, so they must not depend on where home or the project is.
    """
    paths = [Path(os.path.normpath(folder.typed)).parts or (".",) for folder in folders]
    for path in paths:
        others = [other for other in paths if other != path]
        size = 1
        while size < len(path) and any(other[-size:] == path[-size:] for other in others):
            size += 1
        yield Path(*path[-size:]).as_posix()


class _ListedSkills:
    """The skills of all the listed folders. One that is reached in several ways counts once."""

    def __init__(self, folders: Sequence[ListedFolder]) -> None:
        self._roots = [os.path.realpath(folder.path) for folder in folders]
        self._ways: dict[str, list[tuple[bool, Unit]]] = defaultdict(list)
        """By the skill's real place: whether a link led there, and the unit that it would be."""
        self._left_out: dict[str, list[str]] = defaultdict(list)
        self._cut_off: list[str] = []
        self._warnings: list[str] = []

    def add(self, folder: Path, source: str, label: UnitLabel) -> None:
        root = os.path.realpath(folder)

        def name(path: str) -> str:
            return id_of(Path(source, os.path.relpath(path, root)).as_posix())

        search = SkillSearch(root)
        if is_skill(root):
            skills = [root]
            if (inside := count_skills(root)) > 1:
                self._warnings.append(
                    f"{folder} holds a {SKILL_FILE}, so it is one unit with the {inside:,} skills"
                    " inside it. To count those one by one, list the folders that hold them."
                )
        else:
            skills = list(search)
        if not skills:
            self._warnings.append(f"There is no skill below {folder}, which {label} lists.")
        facets = {"kind": ("skill",), "source": (printable(source),)}
        # One that cannot be read may hold skills, so it stays in the plan, as rejected.
        for path in (*skills, *search.unreadable):
            place, content = self._content(path, name(path))
            unit = Unit(name(path), label, content, facets, "folder")
            self._ways[place].append((place != path, unit))
        elsewhere = [it for it in search.folder_links if not self._is_listed(it)]
        for kind, paths in (
            ("archive", search.archives),
            ("broken link", search.broken_links),
            ("linked folder", elsewhere),
        ):
            self._left_out[kind] += map(name, paths)

    def _is_listed(self, path: str) -> bool:
        real = Path(os.path.realpath(path))
        return any(real.is_relative_to(root) for root in self._roots)

    def _content(self, path: str, unit_id: str) -> tuple[str, Folder | LoneFile]:
        """The skill's real place, which all ways to it share, and its content."""
        folder = os.path.realpath(path)
        main = os.path.realpath(skill_file(folder) or folder)
        if not Path(main).is_relative_to(folder):
            # Repositories offer a skill to a second agent as a folder with only a link in it.
            if self._is_listed(main) and len(os.listdir(folder)) == 1:
                if skill_file(original := os.path.dirname(main)) == main:
                    return original, Folder(original)
                return main, LoneFile(main, SKILL_FILE)
            self._cut_off.append(unit_id)
        return folder, Folder(folder)

    def units(self) -> Iterator[Unit]:
        for place, every_way in self._ways.items():
            ways = [way for way in every_way if way[1].is_labelled] or every_way
            _, unit = min(ways, key=lambda way: (way[0], way[1].id))
            parents = map(str, Path(place).parents)
            outer = [it for parent in parents for _, it in self._ways.get(parent, ())]
            outer = [it for it in outer if it.is_labelled] or outer
            for other in (*(it for _, it in ways), *outer):
                if other.label is not unit.label and unit.is_labelled:
                    raise SetupError(
                        f"The skill at {place} is listed as both {unit.label} ({unit.id}) and"
                        f" {other.label} ({other.id}). In datasets.toml, list folders that do not"
                        " overlap."
                    )
            if not outer:
                yield unit

    def warnings(self) -> list[str]:
        remedies = {
            "archive": "Unpack any that holds a skill.",
            "broken link": "Mend any that should lead to a skill.",
            "linked folder": "A link is followed only straight to a skill, so list the folder too.",
        }
        warnings = self._warnings + [
            f"Left out {counted(len(names), kind)}: {first_few(sorted(names))}. {remedies[kind]}"
            for kind, names in self._left_out.items()
            if names
        ]
        if self._cut_off:
            warnings.append(
                f"The scanner cannot read the {SKILL_FILE} of {first_few(self._cut_off)}, which is"
                " a link that leaves its skill. List the folder that holds the real files."
            )
        return warnings
