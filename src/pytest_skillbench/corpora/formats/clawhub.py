"""ClawHub Security Signals: a JSON Lines file for each split, with a whole skill in each row."""

from collections.abc import ItemsView, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_skillbench.corpora.bounds import CorpusRoot, refuse_lfs_pointer
from pytest_skillbench.corpora.format import CorpusRequest, Listing
from pytest_skillbench.corpora.tables.bundles import inline_content
from pytest_skillbench.corpora.tables.labelled import label_in, unusable_row_warnings
from pytest_skillbench.corpora.tables.rows import TableRow
from pytest_skillbench.corpora.tables.structured import json_lines
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.text import printable
from pytest_skillbench.model.unit import Facets, Inline, Unit, Unusable

SPLITS = ("train", "validation", "test", "eval_holdout")
_LABEL, _TEXT, _FILES = "clawscan_verdict", "skill_md_content", "skill_bundle_content"
# Nearly all other columns are some scanner's answer, which must reach no facet and no report.
_USES = {"id": "id", _LABEL: "label", _TEXT: "text", _FILES: "files", "split": "facet split"}
_MAX_FIRST_LINE = 32 << 20
_MACHINE_MADE = (
    "The labels are machine-made: they are the verdicts of ClawScan, a model-backed scanner."
    " The figures measure agreement with it, not with the truth."
)


def recognises(path: Path) -> bool:
    for file in _split_files(path)[:1]:
        with suppress(OSError), file.open("rb") as opened:
            first = opened.readline(_MAX_FIRST_LINE)
            return f'"{_LABEL}"'.encode() in first and b'"split"' in first
    return False


def read(request: CorpusRequest) -> Listing:
    files = _split_files(request.path)
    if not files:
        raise SetupError(
            f"{request.path} is not ClawHub Security Signals: it has no data/eval_holdout.jsonl or"
            " other split. Point at the dataset's folder, or at one split's file."
        )
    bounds = CorpusRoot(request.path if request.path.is_dir() else request.path.parent)
    units, columns = [], dict(_USES)
    facets: dict[str, Facets] = {}
    for file in map(bounds.required, files):
        refuse_lfs_pointer(file)
        for offset, row in json_lines(file):
            if not (unit_id := row.word("id")):
                raise row.error("the id is empty. Fill it in, or remove the row.")
            content = _content(row)
            if isinstance(content, Inline):
                content = Inline(_FilesInRow(file, offset, unit_id))
            split = printable(row.word("split") or file.stem)
            shared = facets.setdefault(split, {"kind": ("skill",), "split": (split,)})
            label = label_in(row, _LABEL, request.words)
            units.append(Unit(printable(unit_id), label, content, shared, "machine"))
            columns |= dict.fromkeys(sorted(row.cells.keys() - columns.keys()), "kept out of sight")
    warnings = [_MACHINE_MADE, *(unusable_row_warnings(units) if request.need_files else ())]
    return Listing(units, warnings, main_facets=("split",), columns=columns)


def _split_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.suffix.lower() == ".jsonl" and path.is_file() else []
    folder = path / "data" if (path / "data").is_dir() else path
    return [file for split in SPLITS if (file := folder / f"{split}.jsonl").is_file()]


def _content(row: TableRow) -> Inline | Unusable:
    return inline_content(row, row.text(_TEXT), _FILES)


@dataclass(frozen=True, eq=False)
class _FilesInRow(Mapping[str, str]):
    """A row's files, read again each time they are needed: all rows together are a gigabyte."""

    file: Path
    offset: int
    unit_id: str

    def _read(self) -> Mapping[str, str]:
        with suppress(SetupError, StopIteration):
            _, row = next(json_lines(self.file, self.offset))
            if row.word("id") == self.unit_id and isinstance(content := _content(row), Inline):
                return content.files
        raise OSError(f"{self.file} changed after it was listed.")

    def items(self) -> ItemsView[str, str]:
        return self._read().items()

    def __getitem__(self, name: str) -> str:
        return self._read()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())
