"""The corpora of one command, whose runs share the work of listing and surveying them."""

from collections.abc import Sequence
from pathlib import Path

from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.unit import Corpus, Unit
from pytest_skillbench.runs.scanning import Task
from pytest_skillbench.runs.survey import survey


class Corpora:
    """Loads each corpus once, and surveys each selection of its units once."""

    def __init__(self) -> None:
        self.loaded: dict[tuple[str, tuple[str, ...]], Corpus] = {}
        self._surveys: dict[object, list[Task]] = {}

    def load(self, spec: str, rootdir: Path, kinds: tuple[str, ...], *, fetch: bool) -> Corpus:
        if (spec, kinds) not in self.loaded:
            self.loaded[spec, kinds] = load_corpus(spec, rootdir, kinds, fetch=fetch)
        return self.loaded[spec, kinds]

    def survey(self, corpus: Corpus, units: Sequence[Unit], blind: bool) -> list[Task]:
        # Two datasets may share a folder, and label or hide its files differently.
        which = corpus.info.name, corpus.info.location, corpus.info.as_published
        key = which, blind, tuple(unit.id for unit in units)
        if key not in self._surveys:
            self._surveys[key] = survey(corpus, units, blind)
        return self._surveys[key]
