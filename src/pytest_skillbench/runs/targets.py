"""Finds what ``skillbench scan`` is to scan, with the rules of every dataset that holds it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_skillbench.corpora.datasets import Dataset, load_datasets
from pytest_skillbench.corpora.download.fetch import fetched_path
from pytest_skillbench.corpora.joining import members_of
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import RunInfo
from pytest_skillbench.model.unit import (
    KINDS,
    Archive,
    Content,
    Corpus,
    Folder,
    Label,
    LoneFile,
    is_held_out,
)
from pytest_skillbench.runs.explaining import find_unit, held_out_error, place_of, stored_unit
from pytest_skillbench.runs.revisiting import UnitsOnDisk
from pytest_skillbench.store.database import Store

_SKILL_FILE = "SKILL.md"


@dataclass(frozen=True)
class Target:
    name: str
    content: Content
    hide: tuple[str, ...] = ()
    label: Label | None = None
    corpus: Corpus | None = None
    no_upload: tuple[str, ...] = ()
    """The datasets that hold it and forbid upload."""
    run: RunInfo | None = None
    """The run that it was found in."""
    digest: str | None = None
    """In that run."""

    @property
    def blind(self) -> bool:
        return self.run is None or self.run.blind


def find_target(
    typed: str, store: Store, ref: str | None, rootdir: Path, *, holdout: bool
) -> Target:
    """An existing path is taken as one, unless a run is named."""
    path = Path(os.path.expanduser(typed))
    if typed and ref is None and os.path.exists(path):
        return _with_rules(Target(typed, _content_at(path.resolve())), rootdir, holdout)
    if not store.runs():
        raise SetupError(
            f"{typed!r} is no existing path, and {store.path} has no run in which to look for a "
            "unit of that name. Give the path of a skill's folder."
        )
    info, unit_id = find_unit(store, typed, ref, holdout=holdout)
    planned = stored_unit(store, info, unit_id, holdout=holdout).unit
    disk = UnitsOnDisk(info, rootdir)
    corpus = disk.corpus()
    if corpus is None:
        raise SetupError(disk.corpus_problem)
    unit = next((it for it in corpus.units if it.id == unit_id), None)
    if unit is None:
        raise SetupError(f"The corpus {info.corpus.name} no longer has {unit_id}. Give its path.")
    no_upload = tuple(corpus.forbidding_upload())
    target = Target(
        unit_id, unit.content, unit.hide, planned.label, corpus, no_upload, info, planned.digest
    )
    return _with_rules(target, rootdir, holdout)


def _content_at(path: Path) -> Content:
    if path.is_dir():
        return Folder(str(path))
    if path.suffix.lower() in (".zip", ".skill"):
        return Archive(str(path))
    return LoneFile(str(path), _SKILL_FILE if path.suffix.lower() == ".md" else path.name)


def _with_rules(target: Target, rootdir: Path, holdout: bool) -> Target:
    """A path must be no way around a dataset's rules, nor may a folder above or below a unit."""
    if (place := place_of(target.content)) is None:
        return target
    path, datasets = Path(place).resolve(), load_datasets(rootdir)
    for name in datasets:
        members = members_of((name,), datasets)
        holding = [
            entry
            for each, entry in members.items()
            if any(_overlap(path, it) for it in _places(each, entry))
        ]
        hide = [pattern for entry in holding for pattern in entry.hide]
        no_upload = [name] * any(not entry.allow_upload for entry in holding)
        target = replace(
            target,
            hide=tuple(dict.fromkeys((*target.hide, *hide))),
            no_upload=tuple(dict.fromkeys((*target.no_upload, *no_upload))),
        )
        if holding and target.run is None:
            target = _as_unit_of(name, target, path, rootdir, holdout)
    return target


def _as_unit_of(name: str, target: Target, path: Path, rootdir: Path, holdout: bool) -> Target:
    """A format has answer files of its own, and the unit at this path may have a label."""
    corpus = None
    with suppress(SetupError):  # the entry's own rules hold even if its corpus cannot be read
        corpus = load_corpus(name, rootdir, KINDS)
    for unit in corpus.units if corpus else ():
        if (place := place_of(unit.content)) and _overlap(path, Path(place)):
            if is_held_out(unit.facets) and not holdout:
                raise held_out_error(target.name)
            target = replace(target, hide=tuple(dict.fromkeys(target.hide + unit.hide)))
            if Path(place) == path:
                target = replace(target, content=unit.content, label=unit.label, corpus=corpus)
    return target


def _places(name: str, dataset: Dataset) -> Iterator[Path]:
    if dataset.path:  # a table's units lie beside it, unless it has a root
        is_table = dataset.path.is_file() and not dataset.root
        yield dataset.path.parent if is_table else dataset.path
    elif dataset.source and (downloaded := fetched_path(name, dataset.source)):
        yield downloaded
    yield from filter(None, [dataset.root])
    yield from (folder.path for _, folder in dataset.listed_folders())


def _overlap(path: Path, other: Path) -> bool:
    other = other.resolve()
    return path.is_relative_to(other) or other.is_relative_to(path)
