"""A scanner and a corpus, which tell a command's runs apart and fill {scanner} and {corpus}."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import GIT_PREFIX, LATEST, RunInfo
from pytest_skillbench.model.text import folded

_KEYS = ("{scanner}", "{corpus}")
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

    def settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The settings with this run's name and baseline."""
        own = {key: self.fill(settings[key]) for key in ("name", "baseline") if settings.get(key)}
        return {**settings, **own}


def has_placeholder(text: str | Path) -> bool:
    return bool(_PLACEHOLDER.search(str(text)))


def _safe(name: str) -> str:
    """The name as a part of a file's name. It cannot lead to another folder."""
    return re.sub(r"[^\w.+@-]+", "-", name).strip(".-") or "_"


def report_files(pairs: Sequence[Pair], reports: Sequence[Path]) -> tuple[Path, ...]:
    """The files that these runs' reports go to. Refuses one that two would be written to."""
    own = [(pair, pair.path(it)) for pair in pairs for it in reports if has_placeholder(it)]
    tables = [it for it in reports if not has_placeholder(it)]
    for report in filter(has_placeholder, reports):
        _check_apart(pairs, str(report), "write the report")
    taken = {_place(it): "the table" for it in tables if len(pairs) > 1}
    for pair, file in own:
        if (other := taken.setdefault(_place(file), str(pair))) != str(pair):
            raise SetupError(f"{file} would hold both {other} and {pair}. Name another report.")
    return (*tables, *(file for _, file in own))


def check_baselines_apart(pairs: Sequence[Pair], baseline: str | None) -> None:
    """``latest`` and a git ref mean each run's own baseline already."""
    if baseline and baseline != LATEST and not baseline.startswith(GIT_PREFIX):
        _check_apart(pairs, baseline, "have the baseline")


def check_names_apart(pairs: Sequence[Pair], name: str | None) -> None:
    if name:
        _check_apart(pairs, name, "be called")


def _check_apart(pairs: Sequence[Pair], text: str, verb: str) -> None:
    owners: dict[str, Pair] = {}
    for pair in pairs:
        if other := owners.get(place := _place(filled := pair.fill(text))):
            keys = [key for key in _KEYS if _place(pair.fill(key)) != _place(other.fill(key))]
            remedy = "Their names are too alike to tell apart there, so rename one or leave it out."
            if keys and keys[0] not in text:
                remedy = f"Put {keys[0]} in it, which gives one for each run."
            raise SetupError(
                f"The runs of {other} and of {pair} would both {verb} {filled}. {remedy}"
            )
        owners[place] = pair


def _place(file: str | Path) -> str:
    """Letter case does not tell files apart on every system."""
    return folded(os.path.realpath(file))


@contextmanager
def naming(pair: Pair | None) -> Iterator[None]:
    """Says which run a refusal is about."""
    try:
        yield
    except SetupError as error:
        if pair is None:
            raise
        raise SetupError(f"{pair}: {error}") from None
