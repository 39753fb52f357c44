"""MalSkills: the 200 skills that ground_truth_final.csv chooses from its repository."""

from pathlib import Path

from pytest_skillbench.corpora.bounds import CorpusRoot
from pytest_skillbench.corpora.datasets import Columns
from pytest_skillbench.corpora.format import CorpusRequest, Listing
from pytest_skillbench.corpora.tables.labelled import LabelTable
from pytest_skillbench.corpora.tables.rows import TableRow
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.unit import Content

_FOLDER = "data/ground_truth"
_INDEX = "ground_truth_final.csv"
_COLUMNS = Columns(id="skill_name", label="label", path="ground_truth_path")


def recognises(path: Path) -> bool:
    return _index(path) is not None


def read(request: CorpusRequest) -> Listing:
    index = _index(request.path)
    if index is None:
        raise SetupError(
            f"{request.path} is not MalSkills: it has no {_FOLDER}/{_INDEX}."
            " Point at the repository."
        )
    bounds = CorpusRoot(index.parent)
    labels = LabelTable(bounds.required(index), _COLUMNS, request.words)

    def content_of(row: TableRow) -> Content:
        path = row.word(labels.path).replace("\\", "/").removeprefix(f"{_FOLDER}/")
        return bounds.listed(path, row.where)

    units = labels.units(content_of, {"source": "source"})
    return Listing(units, columns=labels.uses)


def _index(path: Path) -> Path | None:
    places = (path / _FOLDER / _INDEX, path / "ground_truth" / _INDEX, path / _INDEX, path)
    found = (it for it in places if it.name == _INDEX and it.is_file())
    return next((it for it in found if (it.parent / "malicious").is_dir()), None)
