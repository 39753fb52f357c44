"""Decides whether a scanner is confined, and tells the sandbox where the answers are."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from importlib.resources import files
from pathlib import Path

from pytest_skillbench.corpora.datasets import FILE_NAME, Dataset, load_datasets
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.corpora.tables.reader import TABLE_SUFFIXES
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import cache_folder
from pytest_skillbench.model.unit import KINDS, Archive, Corpus, Folder, LoneFile
from pytest_skillbench.scanners.derived import derived_scanner
from pytest_skillbench.scanners.sandbox.confining import confined
from pytest_skillbench.scanners.sandbox.view import PrivatePaths, real
from pytest_skillbench.scanners.scanner import Scanner

# SkillSpector can ask a model through these programs, and leaves them their tools for reading.
_AGENT_PROVIDERS = ("codex-cli", "gemini-cli", "antigravity-cli")
_FORMATS_WITHOUT_TABLES = ("folders", "expected")


def confine(
    scanner: Scanner,
    corpus: Corpus | None,
    database: Path | None,
    *,
    asked: bool = False,
    reports: Collection[Path] = (),
) -> Scanner:
    """Confines it if the user ``asked``, if its profile does, or if it may be an agent."""
    if scanner.members:  # each has a sandbox of its own, or none
        members = [
            confine(it, corpus, database, asked=asked, reports=reports) for it in scanner.members
        ]
        info = scanner.info
        return derived_scanner(info.name, info.adapter, scanner.profile, members, scanner.rootdir)
    asked = asked or scanner.profile.sandbox is True
    by_default = scanner.profile.sandbox is None and _may_be_agent(scanner) and not _is_demo(corpus)
    if not (asked or by_default):
        return scanner
    rootdir = scanner.profile.redirection.rootdir or scanner.rootdir  # today's answers, for a base
    private = private_paths(rootdir, corpus, database, reports)
    return confined(scanner, private, by_default=by_default)


def private_paths(
    rootdir: Path, corpus: Corpus | None, database: Path | None = None, reports: Iterable[Path] = ()
) -> PrivatePaths:
    """Where the project keeps its units and their labels."""
    datasets = load_datasets(rootdir)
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
    return PrivatePaths(frozenset(map(real, sealed)), frozenset(shut))


def _may_be_agent(scanner: Scanner) -> bool:
    """A.I.G's command is one, and so may be any command or function with a model or a key."""
    if (endpoint := scanner.endpoint) is None:
        return False
    is_unknown = scanner.profile.driver in ("command", "function")
    return is_unknown or endpoint.provider in _AGENT_PROVIDERS


def _is_demo(corpus: Corpus | None) -> bool:
    """By its place, since a project may give the name to a corpus of its own."""
    demo = real(str(files("pytest_skillbench.corpora") / "demo"))
    return corpus is not None and real(corpus.info.location).is_relative_to(demo)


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
    entries = Path(corpus.info.location).glob("*")
    return [each for each in entries if each.suffix.lower() in TABLE_SUFFIXES]
