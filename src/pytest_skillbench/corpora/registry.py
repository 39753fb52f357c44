"""Loads a corpus, given a dataset's name or a path."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

from pytest_skillbench.corpora.curation import with_corrections, with_holdout
from pytest_skillbench.corpora.datasets import (
    DATASET_FACET,
    FILE_NAME,
    Dataset,
    innermost_first,
    load_datasets,
    members_of,
    with_facet,
)
from pytest_skillbench.corpora.format import (
    GENERAL_FORMATS,
    CorpusRequest,
    Listing,
    OtherKindsError,
    as_setup_errors,
    detect_format,
    format_named,
    published_hiding,
)
from pytest_skillbench.corpora.formats.folders import LISTED_FOLDERS, read_listed
from pytest_skillbench.corpora.sanity_checks import (
    contradiction_warnings,
    count_warnings,
    ignored_key_warnings,
    include_key_warnings,
    layout_warnings,
)
from pytest_skillbench.corpora.skill_search import refuse_empty_submodules
from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.text import folded, printable
from pytest_skillbench.model.unit import (
    AS_PUBLISHED,
    KINDS,
    PART_FACET,
    Corpus,
    CorpusInfo,
    Folder,
    Hidden,
    Label,
    Unit,
)
from pytest_skillbench.staging.listing import skill_folder

# These find their units by looking through folders, so they cannot tell that some are absent.
_SEARCHING_FORMATS = (LISTED_FOLDERS, "expected", "folders", "malskillbench")


def load_corpus(
    spec: str,
    rootdir: Path,
    kinds: Sequence[str] = ("skill",),
    *,
    fetch: bool = False,
    need_files: bool = True,
    curated: bool = True,
) -> Corpus:
    """Loads the dataset named ``spec`` or, failing that, the corpus at that path.

    Without ``curated`` it has no corrections and no holdout, which is the quick way to its files.
    """
    for kind in kinds:
        if kind not in KINDS:
            raise SetupError(f"Unknown kind of unit {kind!r}. {suggestion(kind, KINDS)}")
    datasets = load_datasets(rootdir)
    as_published = spec.endswith(AS_PUBLISHED) and not (spec in datasets or os.path.exists(spec))
    name = spec.removesuffix(AS_PUBLISHED) if as_published else spec
    if name not in datasets:
        path = _typed_path(name, datasets)
        name, dataset, around = _dataset_at(path, rootdir, datasets)
        if curated:
            _refuse_uncurated_part(path, around, as_published)
        datasets[name] = dataset
    loader = _Loader(datasets, rootdir, tuple(kinds), fetch, need_files)
    return loader.load(name, as_published=as_published) if curated else loader.listed(name)


@dataclass(frozen=True)
class _Loader:
    datasets: dict[str, Dataset]
    rootdir: Path
    kinds: tuple[str, ...]
    may_fetch: bool
    need_files: bool

    def listed(self, name: str) -> Corpus:
        """The corpus as it was published, without corrections or a holdout."""
        dataset = self.datasets[name]
        return self._joined(name, dataset) if dataset.include else self._single(name, dataset)

    def load(self, name: str, *, as_published: bool) -> Corpus:
        """The corpus with its holdout and, unless ``as_published``, its corrections."""
        dataset, corpus = self.datasets[name], self.listed(name)
        members = members_of((name,), self.datasets)
        shares = {printable(each): it.holdout for each, it in members.items()}
        with as_setup_errors(Path(corpus.info.location)):
            # Before the corrections, so that excluding a unit moves no other.
            corpus = with_holdout(corpus, printable(name), shares)
            if not as_published:
                every_kind = replace(self, kinds=KINDS, need_files=False)
                corpus = with_corrections(
                    corpus, self.datasets, name, lambda: every_kind.listed(name).units
                )
            warnings = corpus.info.warnings
            if self.need_files and (dataset.include or dataset.listed_folders()):
                warnings = (
                    *map(printable, contradiction_warnings(corpus.labelled_units)),
                    *warnings,
                )
        update = {"warnings": warnings, "as_published": as_published}
        return replace(corpus, info=corpus.info.model_copy(update=update))

    def _entry(self, name: str) -> Path:
        """The location of a corpus that is in no one place."""
        return self.rootdir.resolve() / f"{FILE_NAME}#{name}"

    def _single(self, name: str, dataset: Dataset) -> Corpus:
        if not (dataset.path or dataset.source):
            path, format_name, read = self._entry(name), LISTED_FOLDERS, read_listed
        else:
            path = _located(name, dataset, self.may_fetch)
            format_name = folded(dataset.format or "") or detect_format(path)
            read = format_named(format_name).read
        request = CorpusRequest(path, dataset, self.kinds, self.need_files)
        places = [it.path.resolve() for label, it in dataset.listed_folders() if label in [*Label]]
        places += [path] * (read is not read_listed)
        uploads = [folder.path.resolve() for folder in dataset.unlabelled]
        hide = dataset.hidden() + published_hiding(places + uploads, self.datasets, format_name)
        with as_setup_errors(path):
            listing = read(request)
            if uploads and read is not read_listed:
                listing = _with_unlabelled(listing, read_listed(request))
            found = [_as_staged(unit, listing.hide + hide) for unit in listing.units]
            if self.need_files:
                searched = places if format_name in _SEARCHING_FORMATS else []
                found = refuse_empty_submodules(found, searched, dataset.skip_submodules)
        listing = replace(listing, units=found)
        units = _checked_units(listing, self.kinds, path)
        warnings = [
            *count_warnings(dataset, listing, units, self.kinds),
            *ignored_key_warnings(request, format_name),
            *listing.warnings,
        ]
        if self.need_files and format_name in GENERAL_FORMATS:
            with as_setup_errors(path):
                warnings += layout_warnings(
                    [it for it in units if it.is_labelled], path, format_name
                )
        info = _info(name, dataset, path, format_name, listing, units, warnings)
        return Corpus(info, units, dataset.allow_upload, listing.columns)

    def _joined(self, name: str, dataset: Dataset) -> Corpus:
        members = members_of((name,), self.datasets)
        parts, lacking = {}, []
        for each, entry in members.items():
            try:
                parts[each] = self._single(each, entry)
            except OtherKindsError as error:  # another part may have the kinds that are wanted
                lacking.append(error)
        if not parts:
            raise lacking[0]
        listing = Listing(
            [
                it
                for each in parts
                for it in _joined_units(parts[each], each, prefixed=each != name)
            ],
            [f"{each}: {it}" for each, part in parts.items() for it in part.info.warnings],
            main_facets=(DATASET_FACET,),
            three_way=all(part.info.three_way for part in parts.values()),
        )
        path = self._entry(name)
        units = _checked_units(listing, self.kinds, path)
        warnings = [
            *count_warnings(dataset, listing, units, self.kinds),
            *include_key_warnings(dataset),
            *map(str, lacking),
            *listing.warnings,
        ]
        sources = {it: self.datasets[it] for it in (name, *innermost_first(name, self.datasets))}
        credits = {key: _credited(sources, key) for key in ("terms", "citation")}
        info = _info(
            name, dataset.model_copy(update=credits), path, "include", listing, units, warnings
        )
        allow_upload = all(part.allow_upload for part in parts.values())
        return Corpus(info, units, allow_upload, parts=tuple(parts.values()))


def _with_unlabelled(listing: Listing, unlabelled: Listing) -> Listing:
    """Adds the skills of the folders that stand beside a corpus, less those that it labels."""
    labelled = {os.path.realpath(unit.path) for unit in listing.units if unit.path}
    added = [unit for unit in unlabelled.units if unit.path not in labelled]
    warnings = [*listing.warnings, *unlabelled.warnings]
    return replace(listing, units=[*listing.units, *added], warnings=warnings)


def _info(
    name: str,
    dataset: Dataset,
    path: Path,
    format_name: str,
    listing: Listing,
    units: Sequence[Unit],
    warnings: Sequence[str],
) -> CorpusInfo:
    return CorpusInfo(
        name=printable(f"{name} (only {listing.part})" if listing.part else name),
        dataset=printable(name),
        location=str(path),
        format=format_name,
        revision=dataset.source.revision if dataset.source and not dataset.path else None,
        url=dataset.url,
        terms=dataset.terms,
        citation=dataset.citation,
        main_facets=_main_facets(dataset, listing, units),
        three_way=listing.three_way,
        warnings=tuple(map(printable, warnings)),
    )


def _as_staged(unit: Unit, hide: Hidden) -> Unit:
    """Adds what its dataset hides, and takes a folder that holds only a skill for that skill."""
    content, hide = unit.content, unit.hide + hide
    if isinstance(content, Folder) and (inner := skill_folder(content.path, hide)) != content.path:
        wrapper = os.path.relpath(inner, content.path)
        content, depth = Folder(inner), wrapper.count("/") + 1
        # A pattern of a path may start from either folder.
        for pattern in [it for it in hide if isinstance(it, str)]:
            *start, rest = (
                pattern.replace("\\", "/").lstrip("/").removeprefix("./").split("/", depth)
            )
            if rest and len(start) == depth and fnmatch(wrapper.lower(), "/".join(start).lower()):
                hide += (f"/{rest}",)
    if hide or content is not unit.content:
        return replace(unit, content=content, hide=tuple(dict.fromkeys(hide)))
    return unit


def _located(name: str, dataset: Dataset, may_fetch: bool) -> Path:
    if dataset.path is None and dataset.source is not None:
        from pytest_skillbench.corpora.download.fetch import fetch, fetched_path

        if path := fetched_path(name, dataset.source):
            return path.resolve()
        if may_fetch:
            return fetch(name, dataset.source, dataset.terms).resolve()
        raise SetupError(
            f"The dataset {name} is not downloaded yet. Run: skillbench fetch {name}\n"
            "Or add --skillbench-fetch to the pytest command."
        )
    if dataset.path is None or not os.path.exists(dataset.path):
        raise SetupError(
            f"The dataset {name} should be at {dataset.path}, which does not exist."
            " Correct its path in datasets.toml."
        )
    return dataset.path.resolve()


def _typed_path(spec: str, datasets: dict[str, Dataset]) -> Path:
    for spelling in (spec, spec.replace("\\", "/")):
        if os.path.exists(path := os.path.expanduser(spelling)):
            return Path(path).resolve()
    raise SetupError(
        f"{spec!r} is neither a dataset nor an existing path. {suggestion(spec, datasets)}"
    )


def _dataset_at(
    path: Path, rootdir: Path, datasets: dict[str, Dataset]
) -> tuple[str, Dataset, dict[str, Dataset]]:
    """Finds or makes the dataset for a path, keeping what related datasets hide or forbid.

    Returns its name, its entry, and the other datasets that it shares units with.
    """
    for name, dataset in datasets.items():
        if _location(name, dataset) == path and not dataset.include:
            return name, dataset, {}
    format_name = detect_format(path)
    around = {
        name: dataset
        for name, dataset in datasets.items()
        if _shares_units(path, name, _Loader(datasets, rootdir, KINDS, False, True))
    }
    versions = [it for it in datasets.values() if it.format == format_name not in GENERAL_FORMATS]
    related = [*around.values(), *versions]
    name = _short_name(path, rootdir.resolve())
    entry = Dataset(
        format=format_name,
        path=path,
        hide=tuple(pattern for dataset in related for pattern in dataset.hide),
        hide_lines=tuple(pattern for dataset in related for pattern in dataset.hide_lines),
        skip_submodules=tuple(it for dataset in related for it in dataset.skip_submodules),
        allow_upload=all(dataset.allow_upload for dataset in related),
        url=_agreed(it.url for it in versions),
        terms=_agreed(it.terms for it in versions),
        citation=_agreed(it.citation for it in versions),
    )
    return f"./{name}" if name in datasets else name, entry, around


def _location(name: str, dataset: Dataset) -> Path | None:
    from pytest_skillbench.corpora.download.fetch import fetched_path

    found = dataset.path or (fetched_path(name, dataset.source) if dataset.source else None)
    return found and Path(os.path.realpath(found))


def places_of(name: str, dataset: Dataset) -> Iterator[Path]:
    """The folders in which a dataset's own units may lie."""
    if location := _location(name, dataset):  # a table's lie beside it, unless it has a root
        yield location.parent if os.path.isfile(location) and not dataset.root else location
    yield from filter(None, [dataset.root])
    yield from (folder.path for _, folder in dataset.listed_folders())


def overlap(path: Path, other: Path) -> bool:
    """Whether one path is inside the other, or is the same."""
    other = Path(os.path.realpath(other))
    return path.is_relative_to(other) or other.is_relative_to(path)


def _shares_units(path: Path, name: str, loader: _Loader) -> bool:
    dataset = loader.datasets[name]
    if not any(overlap(path, it) for it in places_of(name, dataset)):
        return False
    if dataset.path and os.path.isfile(dataset.path):
        # A table has no say over the other files that happen to lie beside it.
        with suppress(SetupError):
            return any(overlap(path, Path(it.path)) for it in loader.listed(name).units if it.path)
        return False
    return True


def _refuse_uncurated_part(path: Path, around: dict[str, Dataset], as_published: bool) -> None:
    for name, dataset in around.items():
        if dataset.holdout or (dataset.corrections and not as_published):
            raise SetupError(
                f"{path} shares units with the dataset {name}, whose"
                f" {'holdout' if dataset.holdout else 'corrections'} would not apply to it."
                f" Name {name} instead, and select a part with -k or --skillbench-targets."
            )


def _agreed(values: Iterable[str | None]) -> str | None:
    distinct = set(values) - {None}
    return distinct.pop() if len(distinct) == 1 else None


def _short_name(path: Path, rootdir: Path) -> str:
    if rootdir in path.parents:
        return path.relative_to(rootdir).as_posix()
    return path.name if path.is_dir() else f"{path.parent.name}/{path.name}"


def _checked_units(listing: Listing, kinds: Sequence[str], path: Path) -> tuple[Unit, ...]:
    """The units of the wanted kinds, sorted. Raises if there are none, or if an id repeats."""
    units: dict[str, Unit] = {}
    for unit in map(_normalised, listing.units):
        if unit.id in units:
            raise SetupError(f"{path}: two units have the id {unit.id!r}. Rename one of them.")
        units[unit.id] = unit
    wanted = [unit for unit in units.values() if unit.facets["kind"][0] in kinds]
    if wanted:
        return tuple(sorted(wanted, key=lambda unit: unit.id))
    if others := sorted({unit.facets["kind"][0] for unit in units.values()}):
        raise OtherKindsError(path, kinds, others)
    raise SetupError(" ".join([f"{path} holds no units. Check the path.", *listing.warnings]))


def _normalised(unit: Unit) -> Unit:
    if unit.id.isprintable() and "kind" in unit.facets:
        return unit
    return replace(unit, id=printable(unit.id), facets={"kind": ("skill",), **unit.facets})


def _main_facets(dataset: Dataset, listing: Listing, units: Sequence[Unit]) -> tuple[str, ...]:
    present = {facet for unit in units for facet in unit.facets}
    present |= {PART_FACET} if dataset.holdout else set()
    if dataset.main_facets is None:
        return tuple(facet for facet in listing.main_facets if facet in present)
    for facet in dataset.main_facets:
        if facet not in present:
            raise SetupError(
                f"datasets.toml: main_facets names {facet!r}, which no unit has."
                f" {suggestion(facet, present)}"
            )
    return dataset.main_facets


def _joined_units(part: Corpus, name: str, *, prefixed: bool) -> list[Unit]:
    """A part's units with the facet ``dataset``, and its name before their ids and families."""
    name = printable(name)
    prefix = f"{name}/" if prefixed else ""
    return [
        with_facet(
            replace(unit, id=prefix + unit.id, family=unit.family and prefix + unit.family),
            DATASET_FACET,
            name,
        )
        for unit in part.units
    ]


def _credited(datasets: dict[str, Dataset], key: str) -> str | None:
    """Each dataset's own terms or citation, after its name."""
    texts = {name: getattr(dataset, key) for name, dataset in datasets.items()}
    return "\n".join(f"{name}: {text}" for name, text in texts.items() if text) or None
