"""Decides whether a scanner is confined, and tells the sandbox where the answers are."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pytest_skillbench.corpora.datasets import FILE_NAME, Dataset, load_datasets
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.corpora.tables.reader import TABLE_SUFFIXES
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import cache_folder
from pytest_skillbench.model.unit import KINDS, Archive, Corpus, Folder, LoneFile
from pytest_skillbench.scanners.sandbox.confining import confined, network_problem
from pytest_skillbench.scanners.sandbox.view import Private, real
from pytest_skillbench.scanners.scanner import Scanner

SUGGESTION = (
    "this scanner may act on what a sample tells it, and the corpus is downloaded: "
    "add --skillbench-sandbox to confine it"
)
_FORMATS_WITHOUT_TABLES = ("folders", "expected")


def confine(
    scanner: Scanner,
    corpus: Corpus | None,
    database: Path | None,
    *,
    asked: bool = False,
    reports: Iterable[Path] = (),
) -> Scanner:
    """The scanner as it is, unless the user ``asked`` for the sandbox or its profile does."""
    if not (asked or scanner.profile.sandbox):
        return scanner
    rootdir, datasets = scanner.rootdir, load_datasets(scanner.rootdir)
    # All that the project knows, since corpora overlap.
    corpora = [*((corpus, *corpus.parts) if corpus else ()), *_local_corpora(datasets, rootdir)]
    units = {path for each in corpora for path in _unit_paths(each)}
    places = {real(each.info.location) for each in corpora} | set(map(real, _places(datasets)))
    sealed = {
        *units,
        *reports,
        rootdir / FILE_NAME,  # its corrections are labels
        *(it.corrections for it in datasets.values() if isinstance(it.corrections, Path)),
        *(Path(f"{real(database)}{end}") for end in ("", ".wal", ".journals") if database),
        *(table for each in corpora for table in _tables(each)),
    }
    # A label folder gives labels away by the names in it, and a table has its samples beside it.
    holders = {real(folder) for folder in {unit.parent for unit in units}}
    holders |= {place.parent for place in places if os.path.isfile(place)}
    shut = places | {folder for folder in holders if not real(rootdir).is_relative_to(folder)}
    return confined(scanner, Private(frozenset(map(real, sealed)), frozenset(shut)))


def suggests_sandbox(scanner: Scanner, corpus: Corpus) -> bool:
    """Of the built-in scanners only A.I.G is an agent. Any other that calls a model may be one."""
    may_be_agent = scanner.info.model_backed and scanner.profile.driver in ("command", "function")
    cache = real(cache_folder())
    downloaded = any(cache in Path(it.info.location).parents for it in (corpus, *corpus.parts))
    return may_be_agent and downloaded and not (scanner.info.sandboxed or network_problem(scanner))


def _unit_paths(corpus: Corpus) -> Iterator[Path]:
    for unit in corpus.published_units:
        if isinstance(unit.content, Folder | Archive | LoneFile):
            yield Path(unit.content.path)


def _local_corpora(datasets: Mapping[str, Dataset], rootdir: Path) -> Iterator[Corpus]:
    """Downloads are slow to list, and need not be listed: they share no folder with a scanner."""
    for name, dataset in datasets.items():
        if not (dataset.path or dataset.listed_folders()):
            continue
        try:
            yield load_corpus(name, rootdir, KINDS, need_files=False, curated=False)
        except SetupError as error:
            if (path := dataset.path) is None or not os.path.exists(path):
                continue
            folder = dataset.root or (real(path).parent if path.is_file() else path)
            if real(rootdir).is_relative_to(real(folder)):  # any other folder is hidden whole
                raise SetupError(
                    f"The sandbox cannot hide the units of the dataset {name}, which lie among "
                    f"the project's files, until it can be read: {error}"
                ) from None


def _places(datasets: Mapping[str, Dataset]) -> Iterator[Path]:
    yield cache_folder()
    for dataset in datasets.values():
        yield from filter(None, (dataset.path, dataset.root))
        yield from (folder.path for _, folder in dataset.listed_folders())


def _tables(corpus: Corpus) -> list[Path]:
    """So that no pattern in ``watch`` picks one out of the corpus's folder."""
    if corpus.info.format in _FORMATS_WITHOUT_TABLES:
        return []
    files = Path(corpus.info.location).glob("*")
    return [each for each in files if each.suffix.lower() in TABLE_SUFFIXES]
