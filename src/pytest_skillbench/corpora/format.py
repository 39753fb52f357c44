"""The interface of a corpus format; and how formats are loaded, and detected from a path."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Protocol

from pytest_skillbench.corpora.datasets import Dataset, LabelWords
from pytest_skillbench.corpora.skill_search import (
    FOLDER_KEYS_ADVICE,
    holds_skills,
    refuse_empty_submodules,
)
from pytest_skillbench.model.errors import RunStoppedError, SetupError, suggestion
from pytest_skillbench.model.text import folded
from pytest_skillbench.model.unit import (
    Hidden,
    Unit,
)

_FORMATS_GROUP = "pytest_skillbench.formats"
# Tried last and in this order, since a published benchmark also looks like one of these.
GENERAL_FORMATS = ("table", "expected", "folders")


@dataclass(frozen=True)
class CorpusRequest:
    """What a format is asked to read."""

    path: Path
    """The corpus's file or folder, which is resolved and exists."""
    dataset: Dataset
    kinds: tuple[str, ...]
    """The kinds that are wanted. Other units are dropped afterwards, and need not be read."""
    need_files: bool
    """False when the labels alone will do."""

    @cached_property
    def words(self) -> LabelWords:
        """Reads labels in the usual words and in the dataset's own."""
        return LabelWords(self.dataset.labels)


@dataclass(frozen=True)
class Listing:
    """The units that a format found, and what it knows of the corpus."""

    units: Sequence[Unit]
    """The units, in any order. One without a ``kind`` facet is a skill."""
    warnings: Sequence[str] = ()
    hide: tuple[str, ...] = ()
    """Answer files that every corpus in this format has."""
    main_facets: tuple[str, ...] = ()
    three_way: bool = False
    part: str | None = None
    """The subtree that was read, if the path leads to only a part of a corpus."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """For a table: what each column was taken for. ``skillbench list CORPUS`` shows it."""


class CorpusFormat(Protocol):
    """Reads one layout of corpus. A module in the group ``pytest_skillbench.formats`` will do."""

    def recognises(self, path: Path) -> bool:
        """Whether a file or folder is in this format. It should answer quickly."""

    def read(self, request: CorpusRequest) -> Listing:
        """Lists the units without looking through their files. Bad input raises SetupError."""


class OtherKindsError(SetupError):
    """The corpus has units, but none of the kinds that were asked for."""

    def __init__(self, path: Path, wanted: Sequence[str], present: Sequence[str]) -> None:
        super().__init__(
            f"{path} has no unit of the kind {' or '.join(wanted)}. Ask for the ones that it has:"
            f" --skillbench-kinds={','.join(present)} (--kinds for the skillbench command)."
        )


def published_hiding(
    places: Sequence[Path], datasets: dict[str, Dataset], format_name: str | None = None
) -> Hidden:
    """What published benchmarks hide, for any of them that these places are a copy or part of."""
    hide: Hidden = ()
    around = {folder for place in places for folder in (place, *place.parents)}
    for dataset in datasets.values():
        name = folded(dataset.format or "")
        is_published = dataset.source and name not in ("", *GENERAL_FORMATS)
        if is_published and dataset.hidden() and (name == format_name or _is_any(name, around)):
            hide += dataset.hidden()
    return hide


def _is_any(format_name: str, paths: Iterable[Path]) -> bool:
    recognises = format_named(format_name).recognises
    for path in paths:
        with suppress(OSError, SetupError):  # a folder above the corpus may be closed to us
            if recognises(path):
                return True
    return False


@contextmanager
def as_setup_errors(corpus: Path) -> Iterator[None]:
    """Turns a failure to read the corpus into a ``SetupError``."""
    try:
        yield
    except OSError as error:
        raise SetupError(
            f"Cannot read {error.filename or corpus}: {error.strerror}. Check its permissions."
        ) from None
    except RunStoppedError as error:  # from staging, though no run has begun
        raise SetupError(str(error)) from None
    except UnicodeEncodeError as error:
        raise SetupError(
            f"This locale cannot spell the path {error.object!a}. Set PYTHONUTF8=1."
        ) from None


def _formats() -> dict[str, EntryPoint]:
    return {folded(point.name): point for point in entry_points(group=_FORMATS_GROUP)}


def format_named(name: str) -> CorpusFormat:
    formats = _formats()
    if name not in formats:
        raise SetupError(f"Unknown corpus format {name!r}. {suggestion(name, formats)}")
    return _loaded(formats[name])


def _loaded(point: EntryPoint) -> CorpusFormat:
    remedy = "Update or uninstall the package that provides it."
    try:
        found: CorpusFormat = point.load()
    except Exception as error:
        raise SetupError(
            f"Cannot load the corpus format {point.name} ({point.value}): {error}. {remedy}"
        ) from None
    for needed in ("recognises", "read"):
        if not callable(getattr(found, needed, None)):
            raise SetupError(
                f"The corpus format {point.name} ({point.value}) has no {needed}(). {remedy}"
            )
    return found


def detect_format(path: Path) -> str:
    """The name of the first format that recognises the path."""
    formats = _formats()
    for name in (*sorted(formats.keys() - GENERAL_FORMATS), *GENERAL_FORMATS):
        with as_setup_errors(path):
            if name in formats and _loaded(formats[name]).recognises(path):
                return name
    refuse_empty_submodules([], [path], skipped=())
    if holds_skills(path):
        raise SetupError(
            f"{path} is not a corpus in any known format: it holds skills, and nothing gives"
            f" their labels. {FOLDER_KEYS_ADVICE}"
        )
    raise SetupError(
        f"{path} is not a corpus in any known format. It should be a label table, or a folder"
        " that holds one of: label folders such as malicious/ and benign/; a table named"
        " labels.csv; skills that each have an _expected.json."
    )
