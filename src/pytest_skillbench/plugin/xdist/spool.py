"""Keeps the text of table-borne units in one file, so that no worker holds all of it in memory."""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.unit import Inline
from pytest_skillbench.runs.task import Task


@dataclass(frozen=True)
class _SpooledFiles(Mapping[str, str]):
    path: Path
    offsets: dict[str, int]

    def __getitem__(self, name: str) -> str:
        with self.path.open("rb") as spool:
            spool.seek(self.offsets[name])
            text: str = pickle.load(spool)
        return text

    def __iter__(self) -> Iterator[str]:
        return iter(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets)


def spooled(tasks: Iterable[Task], folder: Path) -> list[Task]:
    path, light = folder / "texts", []
    try:
        with path.open("wb") as spool:
            for task in tasks:
                if task.known is None and isinstance(content := task.unit.content, Inline):
                    offsets = {}
                    for name, text in content.files.items():
                        offsets[name] = spool.tell()
                        pickle.dump(text, spool)
                    unit = replace(task.unit, content=Inline(_SpooledFiles(path, offsets)))
                    task = replace(task, unit=unit)
                light.append(task)
    except OSError as error:
        raise SetupError(
            f"Cannot write to {folder}: {error.strerror}. Make room, or set TMPDIR."
        ) from None
    return light
