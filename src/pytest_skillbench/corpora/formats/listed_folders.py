"""The dataset keys malicious, suspicious and benign: each skill below a folder gets its label."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_skillbench.corpora.bounds import (
    SKILL_FILE,
    SkillSearch,
    count_skills,
    id_of,
    is_skill,
    skill_file,
)
from pytest_skillbench.corpora.datasets import ListedFolder
from pytest_skillbench.corpora.format import CorpusRequest, Listing
from pytest_skillbench.corpora.formats.folders import with_markers
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import counted, first_few, printable
from pytest_skillbench.model.unit import Folder, Label, LoneFile, Unit

NAME = "listed folders"


def read(request: CorpusRequest) -> Listing:
    listed = request.dataset.listed_folders()
    for label, folder in listed:
        if not os.path.isdir(folder.path):
            problem = "is not a folder" if os.path.exists(folder.path) else "does not exist"
            raise SetupError(
                f"{label} lists {folder.path}, which {problem}. Correct it in datasets.toml."
            )
    folders = [folder for _, folder in listed]
    gathered = _Gathered(folders)
    for (label, folder), source in zip(listed, _source_names(folders), strict=True):
        gathered.add(folder.path, source, label)
    warnings = gathered.warnings()
    units = [with_markers(unit, request.words, warnings) for unit in gathered.units()]
    has_several_sources = len({unit.facets["source"] for unit in units}) > 1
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


class _Gathered:
    """The skills of all the listed folders. One that is reached in several ways counts once."""

    def __init__(self, folders: Sequence[ListedFolder]) -> None:
        self._roots = [os.path.realpath(folder.path) for folder in folders]
        self._ways: dict[str, list[tuple[bool, Unit]]] = defaultdict(list)
        """By the skill's real place: whether a link led there, and the unit that it would be."""
        self._left_out: dict[str, list[str]] = defaultdict(list)
        self._cut_off: list[str] = []
        self._warnings: list[str] = []

    def add(self, folder: Path, source: str, label: Label) -> None:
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
        """With the place that all ways to this skill share."""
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
        for place, ways in self._ways.items():
            _, unit = min(ways, key=lambda way: (way[0], way[1].id))
            parents = map(str, Path(place).parents)
            outer = [it for parent in parents for _, it in self._ways.get(parent, ())]
            for other in (*(it for _, it in ways), *outer):
                if other.label is not unit.label:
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
