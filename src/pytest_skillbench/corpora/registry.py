"""From a dataset's name, or a path, to a corpus."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from pytest_skillbench.corpora.datasets import Dataset, load_datasets
from pytest_skillbench.corpora.format import CorpusFormat, CorpusRequest, Listing, other_kinds_error
from pytest_skillbench.corpora.labels import folded
from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.text import printable
from pytest_skillbench.model.unit import KINDS, Corpus, CorpusInfo, Unit

FORMATS_GROUP = "pytest_skillbench.formats"
# Tried last and in this order, since a published benchmark also looks like one of these.
_GENERAL_FORMATS = ("table", "expected", "folders")


def load_corpus(
    spec: str,
    rootdir: Path,
    kinds: Sequence[str] = ("skill",),
    *,
    fetch: bool = False,
    need_files: bool = True,
) -> Corpus:
    """``spec`` is a dataset's name or, failing that, a path."""
    for kind in kinds:
        if kind not in KINDS:
            raise SetupError(f"Unknown kind of unit {kind!r}. {suggestion(kind, KINDS)}")
    datasets = load_datasets(rootdir)
    if spec in datasets:
        name, dataset = spec, datasets[spec]
        path = _located(name, dataset, fetch)
    else:
        path = _typed_path(spec, datasets)
        name, dataset = _dataset_at(path, rootdir, datasets)
    format_name = folded(dataset.format or "") or _detected_format(path)
    with _reading(path):
        listing = _format(format_name).read(CorpusRequest(path, dataset, tuple(kinds), need_files))
    units = _checked_units(listing, kinds, path)
    warnings = [*_count_warnings(dataset, listing, units, kinds), *listing.warnings]
    info = CorpusInfo(
        name=printable(f"{name} (only {listing.part})" if listing.part else name),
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
    if hide := tuple(dict.fromkeys(listing.hide + dataset.hide)):
        units = tuple(replace(unit, hide=unit.hide + hide) for unit in units)
    return Corpus(info, units, dataset.allow_upload)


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


def _dataset_at(path: Path, rootdir: Path, datasets: dict[str, Dataset]) -> tuple[str, Dataset]:
    """Naming a corpus by its path must not drop what its dataset hides or forbids."""
    places = {name: os.path.realpath(it.path) for name, it in datasets.items() if it.path}
    for name, place in places.items():
        if Path(place) == path:
            return name, datasets[name]
    format_name = _detected_format(path)
    around = [datasets[name] for name, place in places.items() if path.is_relative_to(place)]
    versions = [it for it in datasets.values() if it.format == format_name not in _GENERAL_FORMATS]
    related = around + versions
    name = _short_name(path, rootdir.resolve())
    return f"./{name}" if name in datasets else name, Dataset(
        format=format_name,
        path=path,
        hide=tuple(pattern for dataset in related for pattern in dataset.hide),
        allow_upload=all(dataset.allow_upload for dataset in related),
        url=_agreed(it.url for it in versions),
        terms=_agreed(it.terms for it in versions),
        citation=_agreed(it.citation for it in versions),
    )


def _agreed(values: Iterable[str | None]) -> str | None:
    distinct = set(values) - {None}
    return distinct.pop() if len(distinct) == 1 else None


def _short_name(path: Path, rootdir: Path) -> str:
    if rootdir in path.parents:
        return path.relative_to(rootdir).as_posix()
    return path.name if path.is_dir() else f"{path.parent.name}/{path.name}"


@contextmanager
def _reading(corpus: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(
            f"Cannot read {error.filename or corpus}: {error.strerror}. Check its permissions."
        ) from None
    except UnicodeEncodeError as error:
        raise SetupError(
            f"This locale cannot spell the path {error.object!a}. Set PYTHONUTF8=1."
        ) from None


def _formats() -> dict[str, EntryPoint]:
    return {folded(point.name): point for point in entry_points(group=FORMATS_GROUP)}


def _format(name: str) -> CorpusFormat:
    formats = _formats()
    if name not in formats:
        raise SetupError(f"Unknown corpus format {name!r}. {suggestion(name, formats)}")
    return _loaded(formats[name])


def _loaded(point: EntryPoint) -> CorpusFormat:
    remedy = "Update or uninstall the package that provides it."
    try:
        found: CorpusFormat = point.load()
    except Exception as error:
        raise SetupError(
            f"Cannot load the corpus format {point.name} ({point.value}): {error}. {remedy}"
        ) from None
    for needed in ("recognises", "read"):
        if not callable(getattr(found, needed, None)):
            raise SetupError(
                f"The corpus format {point.name} ({point.value}) has no {needed}(). {remedy}"
            )
    return found


def _detected_format(path: Path) -> str:
    formats = _formats()
    for name in (*sorted(formats.keys() - _GENERAL_FORMATS), *_GENERAL_FORMATS):
        with _reading(path):
            if name in formats and _loaded(formats[name]).recognises(path):
                return name
    raise SetupError(
        f"{path} is not a corpus in any known format. It should be a label table, or a folder"
        " that holds one of: label folders such as malicious/ and benign/; a table named"
        " labels.csv; skills that each have an _expected.json."
    )


def _checked_units(listing: Listing, kinds: Sequence[str], path: Path) -> tuple[Unit, ...]:
    units: dict[str, Unit] = {}
    for unit in map(_normalised, listing.units):
        if unit.id in units:
            raise SetupError(f"{path}: two units have the id {unit.id!r}. Rename one of them.")
        units[unit.id] = unit
    wanted = [unit for unit in units.values() if unit.facets["kind"][0] in kinds]
    if wanted:
        return tuple(sorted(wanted, key=lambda unit: unit.id))
    if others := sorted({unit.facets["kind"][0] for unit in units.values()}):
        raise other_kinds_error(path, kinds, others)
    raise SetupError(" ".join([f"{path} holds no units. Check the path.", *listing.warnings]))


def _normalised(unit: Unit) -> Unit:
    if unit.id.isprintable() and "kind" in unit.facets:
        return unit
    return replace(unit, id=printable(unit.id), facets={"kind": ("skill",), **unit.facets})


def _main_facets(dataset: Dataset, listing: Listing, units: Sequence[Unit]) -> tuple[str, ...]:
    present = {facet for unit in units for facet in unit.facets}
    if dataset.main_facets is None:
        return tuple(facet for facet in listing.main_facets if facet in present)
    for facet in dataset.main_facets:
        if facet not in present:
            raise SetupError(
                f"datasets.toml: main_facets names {facet!r}, which no unit has."
                f" {suggestion(facet, present)}"
            )
    return dataset.main_facets


def _count_warnings(
    dataset: Dataset, listing: Listing, units: Sequence[Unit], kinds: Sequence[str]
) -> list[str]:
    if listing.part or "skill" not in kinds:
        return []
    found = Counter(unit.label for unit in units if unit.facets["kind"] == ("skill",))
    return [
        f"Expected {count:,} {label} skills, and found {found[label]:,}."
        for label, count in dataset.expected.items()
        if found[label] != count
    ]
