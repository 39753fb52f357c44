"""Finds what ``skillbench scan`` is to scan, with the rules of every dataset that holds it."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_skillbench.corpora.datasets import Dataset, load_datasets, members_of
from pytest_skillbench.corpora.format import published_hiding
from pytest_skillbench.corpora.registry import load_corpus, overlap, places_of
from pytest_skillbench.corpora.skill_search import FOLDER_KEYS_ADVICE, skills_in
from pytest_skillbench.explain.evidence import find_unit, held_out_error, place_of, stored_unit
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import RunInfo
from pytest_skillbench.model.unit import (
    KINDS,
    Archive,
    Content,
    Corpus,
    Folder,
    Hidden,
    LoneFile,
    Unit,
    UnitLabel,
    Varied,
    is_held_out,
)
from pytest_skillbench.model.variant import SEPARATOR, variant_id
from pytest_skillbench.runs.revisiting import UnitsOnDisk
from pytest_skillbench.staging.listing import skill_folder
from pytest_skillbench.store.database import Store
from pytest_skillbench.variants.registry import BUILT_IN

_SKILL_FILE = "SKILL.md"


@dataclass(frozen=True)
class ScanTarget:
    name: str
    content: Content
    hide: Hidden = ()
    label: UnitLabel | None = None
    corpus: Corpus | None = None
    no_upload: tuple[str, ...] = ()
    """The datasets that hold it and forbid upload."""
    run: RunInfo | None = None
    """The run that it was found in."""
    digest: str | None = None
    """In that run."""

    @property
    def blind(self) -> bool:
        return self.run is None or self.run.experiment.blind


def find_target(
    typed: str, store: Store, ref: str | None, rootdir: Path, *, holdout: bool
) -> ScanTarget:
    """The skill at the path ``typed``, or else the stored unit of that name, as with ``ref``.

    Either may be followed by the name of a variant, which no run need have scanned.
    """
    part, _, name = typed.rpartition(SEPARATOR)
    if not part or name not in BUILT_IN or os.path.exists(os.path.expanduser(typed)):
        return _find(typed, store, ref, rootdir, holdout)
    if ref or not os.path.exists(os.path.expanduser(part)):
        with suppress(SetupError):  # no run has that variant
            return _find(typed, store, ref, rootdir, holdout)
    return _varied(replace(_find(part, store, ref, rootdir, holdout), digest=None), name)


def _varied(target: ScanTarget, name: str) -> ScanTarget:
    if name not in BUILT_IN:
        raise SetupError(
            f"Only pytest can make the project's own variant {name}. Give it "
            f"--skillbench-variants={name}, and choose the unit with -k."
        )
    content = Varied(target.content, BUILT_IN[name])
    return replace(target, name=variant_id(target.name, name), content=content)


def _find(typed: str, store: Store, ref: str | None, rootdir: Path, holdout: bool) -> ScanTarget:
    path = Path(os.path.expanduser(typed))
    if typed and ref is None and os.path.exists(path):
        target = _with_rules(ScanTarget(typed, _content_at(path.resolve())), rootdir, holdout)
        if isinstance(target.content, Folder):  # a file beside the skill may now be hidden
            inner = Folder(skill_folder(target.content.path, target.hide))
            if inner != target.content:
                target = _with_rules(replace(target, content=inner), rootdir, holdout)
        if target.label is None and (count := skills_in(target.content)) > 1:
            raise SetupError(
                f"{typed} holds {count:,} skills, and skillbench scan takes one. Give one skill's"
                " folder, or scan them all as a corpus, with pytest --skillbench=NAME."
                f" {FOLDER_KEYS_ADVICE}"
            )
        return target
    if ref is None and not store.runs():
        raise SetupError(
            f"{typed!r} is no existing path, and {store.path} has no run in which to look for a "
            "unit of that name. Give the path of a skill's folder."
        )
    info, unit_id = find_unit(store, typed, ref, holdout=holdout)
    planned = stored_unit(store, info, unit_id, holdout=holdout).unit
    unit_id = planned.original or unit_id
    disk = UnitsOnDisk(info, rootdir)
    corpus = disk.corpus()
    if corpus is None:
        raise SetupError(disk.corpus_problem)
    unit = next((it for it in corpus.units if it.id == unit_id), None)
    if unit is None:
        raise SetupError(f"The corpus {info.corpus.name} no longer has {unit_id}. Give its path.")
    no_upload = tuple(corpus.forbidding_upload())
    target = ScanTarget(
        unit_id, unit.content, unit.hide, planned.label, corpus, no_upload, info, planned.digest
    )
    target = _with_rules(target, rootdir, holdout)
    return _varied(target, planned.variant) if planned.variant else target


def _content_at(path: Path) -> Content:
    if path.is_dir():
        return Folder(skill_folder(str(path)))
    if path.suffix.lower() in (".zip", ".skill"):
        return Archive(str(path))
    return LoneFile(str(path), _SKILL_FILE if path.suffix.lower() == ".md" else path.name)


def _with_rules(target: ScanTarget, rootdir: Path, holdout: bool) -> ScanTarget:
    """Applies the hiding, holdout and upload rules of each dataset that overlaps the target."""
    if (place := place_of(target.content)) is None:
        return target
    path, datasets = Path(place).resolve(), load_datasets(rootdir)
    if target.run is None:
        target = replace(target, hide=published_hiding([path], datasets))
    for name in datasets:
        near = [
            entry
            for each, entry in members_of((name,), datasets).items()
            if any(overlap(path, it) for it in places_of(each, entry))
        ]
        forbids = any(not entry.allow_upload for entry in near)
        if not near or (target.run and not forbids):
            continue
        corpus, units = _units_at(path, name, rootdir)
        if corpus and not units and all(_is_table_elsewhere(entry, path) for entry in near):
            continue
        if forbids and name not in target.no_upload:
            target = replace(target, no_upload=(*target.no_upload, name))
        if target.run:  # it is staged as it was then
            continue
        if not holdout and any(is_held_out(unit.facets) for unit in units):
            raise held_out_error(target.name)
        # A format has answer files of its own, which only its units name.
        hide = [*target.hide, *(it for each in near for it in each.hidden())]
        hide += [it for unit in units for it in unit.hide]
        target = replace(target, hide=tuple(dict.fromkeys(hide)))
        if unit := next((it for it in units if place_of(it.content) == str(path)), None):
            target = replace(target, content=unit.content, label=unit.label, corpus=corpus)
    return target


def _units_at(path: Path, name: str, rootdir: Path) -> tuple[Corpus | None, list[Unit]]:
    try:
        corpus = load_corpus(name, rootdir, KINDS)
    except SetupError:  # the entry's own rules hold all the same
        return None, []
    placed = ((unit, place_of(unit.content)) for unit in corpus.units)
    return corpus, [unit for unit, place in placed if place and overlap(path, Path(place))]


def _is_table_elsewhere(dataset: Dataset, path: Path) -> bool:
    """A table has no say over the other files that happen to lie beside it."""
    return bool(dataset.path and dataset.path.is_file() and not overlap(path, dataset.path))
