"""What a corpus format is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

from pytest_skillbench.corpora.datasets import Dataset, LabelWords
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.unit import Unit


@dataclass(frozen=True)
class CorpusRequest:
    path: Path
    """Absolute and resolved. It exists."""
    dataset: Dataset
    kinds: tuple[str, ...]
    """Units of other kinds are dropped afterwards, so a format need not read them."""
    need_files: bool
    """False when the labels alone will do."""

    @cached_property
    def words(self) -> LabelWords:
        """Reads labels in the usual words and in the dataset's own."""
        return LabelWords(self.dataset.labels)


@dataclass(frozen=True)
class Listing:
    units: Sequence[Unit]
    """In any order. A unit without a ``kind`` facet is a skill."""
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
    """An entry point in the group ``pytest_skillbench.formats``. A module will do."""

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
