"""SkillTrustBench, v1.0 and v1.1. Its index and its cases come as separate downloads."""

import os
import posixpath
from dataclasses import dataclass
from pathlib import Path

from pytest_skillbench.corpora.bounds import CorpusRoot, content_root, refuse_lfs_pointer
from pytest_skillbench.corpora.datasets import Columns, Dataset
from pytest_skillbench.corpora.format import CorpusRequest, Listing
from pytest_skillbench.corpora.skill_search import subfolders
from pytest_skillbench.corpora.tables.labelled import LABELS_ONLY, LabelTable
from pytest_skillbench.corpora.tables.rows import TableRow
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.unit import Content


@dataclass(frozen=True)
class _Version:
    """The layout of one version. Many ids have other files in the other, so they never mix."""

    name: str
    """The name of its zip, and of the folder that the zip unpacks to."""
    cases: str
    prefix: str
    """How its index starts each ``skill_path``."""
    indexes: tuple[str, ...]


_FULL, _SUBSET = "benchmark_full_v1.0", "skilltrustbench_556_v1_1"
_INDEX_NAMES = ("ground_truth.json", "ground_truth.jsonl")
_VERSIONS = (
    _Version(
        name=_FULL,
        cases=_FULL,
        prefix=f"{_FULL}/",
        indexes=(f"{_FULL}/ground_truth.json", "data/test_cases.jsonl"),
    ),
    _Version(
        name=_SUBSET,
        cases=f"{_SUBSET}/cases",
        prefix="cases/",
        indexes=(
            *(f"{top}{_SUBSET}/{name}" for top in ("subsets/", "") for name in _INDEX_NAMES),
            "data/evaluation_subset_556_v1_1.jsonl",
        ),
    ),
)
_OWN_FOLDERS = (_FULL, _SUBSET, "subsets", "data", "metadata", "scan_workspace")
_FACETS = {
    "risk": "risk_labels",
    "source": "source",
    "domain": "base_category",
    "pattern": "attack_pattern",
    "primary_pattern": "primary_pattern",
}


def recognises(path: Path) -> bool:
    index = _index(path, _VERSIONS)
    if index is None or not os.access(index, os.R_OK):
        return False
    with index.open("rb") as file:
        head = file.read(1 << 20)
    return b'"judgment' in head and (b'"base_category"' in head or b'"case_0' in head)


def read(request: CorpusRequest) -> Listing:
    versions = _pinned_versions(request.dataset)
    index = _index(request.path, versions, any_name=True)
    if index is None:
        raise SetupError(
            f"{request.path} has no SkillTrustBench index. Download {versions[0].indexes[0]}"
            " into it, or give the index's path, with the cases' folder as root."
        )
    top = _top(index.parent)
    labels = LabelTable(CorpusRoot(top).required(index), Columns(), request.words)
    root = content_root(request.dataset.root)
    version = _version_of(labels)
    if version and version not in versions:
        raise SetupError(
            f"{index} is the index of {version.name}, and this dataset is {versions[0].name}."
            " Correct its path in datasets.toml."
        )
    cases = _cases_folder(labels, version, root or index.parent, root or top)
    if cases is None and request.need_files:
        raise _no_cases(index, version, root or top)
    bounds = cases and CorpusRoot(cases)

    def content_of(row: TableRow) -> Content:
        return bounds.listed(_case(row, labels, version), row.where) if bounds else LABELS_ONLY

    units = labels.units(content_of, _FACETS)
    return Listing(units, main_facets=("risk", "source"), three_way=True, columns=labels.uses)


def _pinned_versions(dataset: Dataset) -> tuple[_Version, ...]:
    """The versions that a dataset downloads, or else both, since a clone holds both."""
    files = [file.path for file in dataset.source.files] if dataset.source else []
    return tuple(it for it in _VERSIONS if any(it.name in file for file in files)) or _VERSIONS


def _top(folder: Path) -> Path:
    """The top of the clone or download that a folder is in."""
    while folder.name in _OWN_FOLDERS or (folder.name == "cases" and folder.parent.name == _SUBSET):
        folder = folder.parent
    return folder


def _index(path: Path, versions: tuple[_Version, ...], *, any_name: bool = False) -> Path | None:
    if path.is_file():
        known = {posixpath.basename(index) for it in versions for index in it.indexes}
        return path if any_name or path.name in known else None
    candidates = [path / name for name in _INDEX_NAMES]
    named = [it for it in versions if it.name in path.parts[-2:]]
    for version in named or versions:
        candidates += [(_top(path) if named else path) / index for index in version.indexes]
    return next(filter(os.path.isfile, candidates), None)


def _version_of(labels: LabelTable) -> _Version | None:
    path = labels.table.rows[0].word(labels.path).replace("\\", "/")
    return next((version for version in _VERSIONS if path.startswith(version.prefix)), None)


def _case(row: TableRow, labels: LabelTable, version: _Version | None) -> str:
    path = row.word(labels.path).replace("\\", "/") or row.word(labels.id)
    return path.removeprefix(version.prefix) if version else path


def _cases_folder(
    labels: LabelTable, version: _Version | None, near: Path, top: Path
) -> Path | None:
    """The first likely folder that holds any case: a fresh clone has one that holds none."""
    if version is None:
        candidates = [near, near / "cases"]
    else:
        candidates = [near / version.prefix, top / version.cases]
        candidates += [folder / version.cases for folder in subfolders(top)]
        is_other_version = any(it.name in near.parts[-2:] for it in _VERSIONS if it != version)
        if not is_other_version:
            candidates.append(near)
    cases = [_case(row, labels, version) for row in labels.table.rows]
    for folder in filter(os.path.isdir, candidates):
        is_inside = folder.resolve().is_relative_to(top)
        if is_inside and any(case and os.path.isdir(folder / case) for case in cases):
            return folder
    return None


def _no_cases(index: Path, version: _Version | None, top: Path) -> SetupError:
    if version and (archive := top / f"{version.name}.zip").is_file():
        refuse_lfs_pointer(archive)
        return SetupError(f"The cases of {index} are still in {archive}. Unpack it in {top}.")
    return SetupError(
        f"None of the cases that {index} lists is in {top}. Unpack them there, or set root in"
        " datasets.toml. To score a predictions file without them, use: skillbench score"
    )
