"""MalSkillBench: its repository, its Dataset folder, or any subtree of that."""

from pathlib import Path

from pytest_skillbench.corpora.bounds import subfolders
from pytest_skillbench.corpora.format import CorpusRequest, Listing, OtherKindsError
from pytest_skillbench.corpora.formats.malskillbench.records import Records
from pytest_skillbench.corpora.formats.malskillbench.skills import FILE_NAME, read_skills
from pytest_skillbench.model.errors import SetupError

_CATEGORIES = {"skill": "Skills", "code": "Codes", "prompt": "Prompts"}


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
    records = Records(dataset, within)
    units = [
        *(read_skills(skills, within, warnings) if "skill" in kinds else ()),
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
        if leads_to_skills and (folder / "malware" / FILE_NAME).is_file():
            return folder
        if folder.name in _CATEGORIES.values() and _is_dataset(folder.parent):
            return folder.parent / "Skills"
    return None


def _is_dataset(folder: Path) -> bool:
    skills = folder / "Skills"
    if (skills / "malware").is_dir():
        is_two_way = {it.name for it in subfolders(skills)} <= {"malware", "benign"}
        return is_two_way or (skills / "malware" / FILE_NAME).is_file()
    return folder.name == "Dataset" and any((folder / it).is_dir() for it in _CATEGORIES.values())
