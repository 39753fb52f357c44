"""A scanner and a corpus, which tell a command's runs apart and fill {scanner} and {corpus}."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import RunInfo
from pytest_skillbench.model.text import folded

_PLACEHOLDER = re.compile(r"\{(scanner|corpus)\}")


class Pair(NamedTuple):
    scanner: str
    corpus: str

    @classmethod
    def of(cls, run: RunInfo) -> "Pair":
        return cls(run.scanner.name, run.corpus.name)

    def __str__(self) -> str:
        return f"{self.scanner} on {self.corpus}"

    def fill(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda found: _safe(getattr(self, found[1])), text)

    def path(self, path: Path) -> Path:
        return Path(self.fill(str(path)))

    def remedy(self, other: "Pair", place: str) -> str:
        """How to tell these two runs apart in a name or a path."""
        for key in ("{scanner}", "{corpus}"):
            if folded(self.fill(key)) != folded(other.fill(key)):
                return f"Put {key} in the {place}, which gives one for each run."
        return "Rename a scanner or a dataset, so that they differ in more than case and signs."


def has_placeholder(text: str | Path) -> bool:
    return bool(_PLACEHOLDER.search(str(text)))


def _safe(name: str) -> str:
    """The name as a part of a file's name. It cannot lead to another folder."""
    return re.sub(r"[^\w.+@-]+", "-", name).strip(".-") or "_"


@contextmanager
def naming(pair: Pair | None) -> Iterator[None]:
    """Says which run a refusal is about."""
    try:
        yield
    except SetupError as error:
        if pair is None:
            raise
        raise SetupError(f"{pair}: {error}") from None
