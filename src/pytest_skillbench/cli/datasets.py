"""The commands that list datasets and scanners, and download a dataset."""

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import click

from pytest_skillbench.cli.options import kinds_option, rootdir
from pytest_skillbench.cli.presenting import echo
from pytest_skillbench.corpora.datasets import Dataset, load_datasets, members_of
from pytest_skillbench.corpora.download.fetch import fetched_path
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import abridged, counted, first_few, printable
from pytest_skillbench.model.unit import (
    Corpus,
    Correction,
    Unit,
    Unusable,
    count_labels,
    is_held_out,
)
from pytest_skillbench.reports.document import Bullets, Fact, Facts, Section, sections
from pytest_skillbench.reports.wording import by_label
from pytest_skillbench.scanners.registry import list_scanners

_SHOWN = 8


@click.command("list")
@click.argument("corpus", required=False)
@kinds_option
def list_command(corpus: str | None, kinds: tuple[str, ...]) -> None:
    """Show the datasets and scanners that are ready, or how CORPUS was read."""
    echo(_catalogue() if corpus is None else _reading(_loaded(corpus, kinds)))


def _catalogue() -> list[Section]:
    """Datasets and scanners, grouped by whether they are ready."""
    datasets = load_datasets(rootdir())
    ready, to_fetch, broken = {}, {}, {}
    for name, dataset in datasets.items():
        if _needs_download(name, dataset):
            to_fetch[name] = _about(dataset)
        elif problem := _problem(name, datasets):
            broken[name] = f"{_about(dataset)}: {problem}"
        else:
            ready[name] = _about(dataset)
    scanners = list_scanners(rootdir())
    return sections(
        ("Datasets that are ready", _named(ready)),
        ("Datasets to download, with skillbench fetch NAME", _named(to_fetch)),
        ("Datasets that are not ready", _named(broken)),
        ("Scanners that are ready", _named({it.name: it.version for it in scanners if it.ready})),
        (
            "Scanners that are not ready",
            _named({it.name: it.problem for it in scanners if not it.ready}),
        ),
    )


def _named(texts: Mapping[str, str | None]) -> list[Facts]:
    """Each name beside its text, even if that is empty."""
    return [Facts([Fact(name, _masked(it or "")) for name, it in texts.items()])] if texts else []


def _masked(text: str) -> str:
    """On one line, and without the secrets that an address or a scanner's error may hold."""
    return Secrets().mask(text).replace("\n", " ")


def _needs_download(name: str, dataset: Dataset) -> bool:
    return bool(not dataset.path and dataset.source and fetched_path(name, dataset.source) is None)


def _about(dataset: Dataset) -> str:
    skills = f"({counted(sum(dataset.expected.values()), 'skill')})" if dataset.expected else None
    place = dataset.path or (dataset.source and dataset.source.address)
    origins = [place, *(folder.typed for _, folder in dataset.listed_folders()), *dataset.include]
    origin = first_few([str(it) for it in origins if it])
    return " ".join(filter(None, [dataset.description or origin, skills]))


def _problem(name: str, datasets: Mapping[str, Dataset]) -> str | None:
    """What keeps a dataset from being ready, and the remedy."""
    try:
        members = members_of((name,), datasets)
    except SetupError as error:
        return str(error)
    for member, dataset in members.items():
        for path in (dataset.path, *(folder.path for _, folder in dataset.listed_folders())):
            if path is not None and not os.path.exists(path):
                return f"{path} does not exist. Correct its path in datasets.toml."
        if _needs_download(member, dataset):
            return f"Run: skillbench fetch {shlex.quote(member)}"
    return None


def _loaded(spec: str, kinds: Sequence[str]) -> Corpus:
    """As pytest reads it or, if it has labels and no files, as skillbench score does."""
    try:
        return load_corpus(spec, rootdir(), kinds)
    except SetupError as error:
        corpus = load_corpus(spec, rootdir(), kinds, need_files=False)
        if any(it.reason == "outside_corpus" for it in _unusable(corpus.units).values()):
            raise
        info = corpus.info.model_copy(update={"warnings": (str(error), *corpus.info.warnings)})
        return replace(corpus, info=info)


def _reading(corpus: Corpus) -> list[Section]:
    info, units = corpus.info, corpus.units
    forbidding = first_few(corpus.forbidding_upload())
    summary = {
        "Format": info.format,
        "Location": info.location,
        "Revision": info.revision,
        "Units": f"{len(units):,} ({_labels(units)})",
        "Labels from": _tally(unit.label_source for unit in corpus.labelled_units),
        "Corrections": _corrections(info.corrections),
        "Ids": first_few([unit.id for unit in units if not is_held_out(unit.facets)]),
        "Hidden": _hidden(units),
        "Upload": forbidding and f"forbidden by {forbidding}",
        "Terms": info.terms,
        "Missing": counted(len(_unusable(units)), "unit"),
        "Warnings": f"{len(info.warnings):,}",
    }
    parts = {it.info.name: f"{it.info.format}: {_labels(it.units)}" for it in corpus.parts}
    unusable = [f"{name}: {it.message}" for name, it in _unusable(units).items()]
    return sections(
        (info.name, _named({name: text for name, text in summary.items() if text})),
        ("Datasets", _named(parts)),
        ("Columns", _named(corpus.columns)),
        *((f"Columns of {it.info.name}", _named(it.columns)) for it in corpus.parts),
        ("Facets", _named(dict(_facets(corpus)))),
        ("Missing units", _bullets(abridged(unusable, _SHOWN))),
        ("Warnings", _bullets(info.warnings)),
    )


def _bullets(items: Sequence[str]) -> list[Bullets]:
    return [Bullets([*map(_masked, items)])] if items else []


def _corrections(corrections: Sequence[Correction]) -> str:
    excluded = sum(it.label is None for it in corrections)
    text = f"{counted(len(corrections) - excluded, 'unit')} relabelled, {excluded:,} excluded"
    return text if corrections else ""


def _unusable(units: Iterable[Unit]) -> dict[str, Unusable]:
    return {unit.id: unit.content for unit in units if isinstance(unit.content, Unusable)}


def _labels(units: Iterable[Unit]) -> str:
    return by_label(count_labels(unit.label for unit in units))


def _tally(values: Iterable[str]) -> str:
    return first_few([f"{it} ({count:,})" for it, count in Counter(values).most_common()], _SHOWN)


def _hidden(units: Sequence[Unit]) -> str:
    counts = Counter(
        it if isinstance(it, str) else f"lines {it.pattern!r}"
        for unit in units
        for it in set(unit.hide)
    )
    return ", ".join(
        pattern if count == len(units) else f"{pattern} (in {counted(count, 'unit')})"
        for pattern, count in sorted(counts.items())
    )


def _facets(corpus: Corpus) -> Iterator[tuple[str, str]]:
    values: dict[str, list[str]] = defaultdict(list)
    for unit in corpus.units:
        for facet, own in unit.facets.items():
            values[facet] += own
    for facet in sorted(values, key=lambda it: (it not in corpus.info.main_facets, it)):
        yield (
            f"{facet} (main)" if facet in corpus.info.main_facets else facet,
            _tally(values[facet]),
        )


@click.command("fetch")
@click.argument("dataset")
def fetch_command(dataset: str) -> None:
    """Download a dataset, unless it is there already, and print its path."""
    datasets = load_datasets(rootdir())
    if dataset not in datasets:
        raise SetupError(f"Unknown dataset {dataset!r}. {suggestion(dataset, datasets)}")
    corpus = load_corpus(dataset, rootdir(), fetch=True)
    for warning in corpus.info.warnings:
        click.secho(f"Warning: {warning}", fg="yellow", err=True)
    ready = f"{dataset} is ready, with {counted(len(corpus.units), 'skill')}."
    click.echo(printable(f"{ready} Run: pytest --skillbench={shlex.quote(dataset)}"), err=True)
    click.echo(printable(corpus.info.location))
