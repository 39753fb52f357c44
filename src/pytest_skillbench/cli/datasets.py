"""The commands that list datasets and scanners, and download a dataset."""

import os
import shlex
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby

import click
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from pytest_skillbench.cli.options import kinds_option, rootdir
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
from pytest_skillbench.reports.wording import by_label
from pytest_skillbench.scanners.registry import list_scanners

_MIN_WIDTH = 70
_MAX_NAME_WIDTH = 30
_SHOWN = 8
_STYLES = {"ready": "green", "missing": "yellow"}

_Section = tuple[str, Sequence[Sequence[str]]]


@click.command("list")
@click.argument("corpus", required=False)
@kinds_option
def list_command(corpus: str | None, kinds: tuple[str, ...]) -> None:
    """Show the datasets and scanners that are ready, or how CORPUS was read."""
    _show(_catalogue() if corpus is None else _reading(_loaded(corpus, kinds)))


def _catalogue() -> Iterator[_Section]:
    def rows(name: str, about: str, problem: str | None) -> list[list[str]]:
        state = "missing" if problem else "ready"
        return [[printable(name), state, about], *([[problem]] if problem else [])]

    datasets = load_datasets(rootdir())
    listed = (rows(name, _about(it), _problem(name, datasets)) for name, it in datasets.items())
    yield "Datasets", list(chain(*listed))
    scanners = list_scanners(rootdir())
    listed = (rows(it.name, it.version or "", None if it.ready else it.problem) for it in scanners)
    yield "Scanners", list(chain(*listed))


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
        if not dataset.path and dataset.source and fetched_path(member, dataset.source) is None:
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


def _reading(corpus: Corpus) -> Iterator[_Section]:
    info, units = corpus.info, corpus.units
    forbidding = first_few(corpus.forbidding_upload())
    facts = {
        "Format": info.format,
        "Location": info.location,
        "Revision": info.revision,
        "Units": f"{len(units):,} ({_labels(units)})",
        "Labels from": _tally(unit.label_source for unit in units),
        "Corrections": _corrections(info.corrections),
        "Ids": first_few([unit.id for unit in units if not is_held_out(unit.facets)]),
        "Hidden": _hidden(units),
        "Upload": forbidding and f"forbidden by {forbidding}",
        "Terms": info.terms,
        "Missing": counted(len(_unusable(units)), "unit"),
        "Warnings": f"{len(info.warnings):,}",
    }
    yield info.name, [(name, text) for name, text in facts.items() if text]
    yield "Datasets", [(it.info.name, it.info.format, _labels(it.units)) for it in corpus.parts]
    for table in (corpus, *corpus.parts):
        heading = "Columns" if table is corpus else f"Columns of {table.info.name}"
        yield heading, list(table.columns.items())
    yield "Facets", list(_facets(corpus))
    unusable = [f"{name}: {it.message}" for name, it in _unusable(units).items()]
    yield "Missing units", [["-", it] for it in abridged(unusable, _SHOWN)]
    yield "Warnings", [["-", it] for it in info.warnings]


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


def _show(sections: Iterable[_Section]) -> None:
    """Sections without rows are left out."""
    width = max(shutil.get_terminal_size().columns, _MIN_WIDTH)
    console = Console(width=width - 2, height=1, force_terminal=True, color_system="standard")
    for number, (heading, rows) in enumerate(it for it in sections if it[1]):
        click.secho("\n" * bool(number) + printable(heading), bold=True)
        with console.capture() as captured:
            console.print(Group(*_grids(rows)))
        for line in captured.get().splitlines():
            click.echo(f"  {line}".rstrip())  # which drops the colours where there is no terminal


def _grids(rows: Sequence[Sequence[str]]) -> Iterator[RenderableType]:
    """A row of one cell is a remark on the row above. It gets a whole line, for a long command."""
    mask = Secrets().mask

    def text(cell: str) -> Text:  # as Text, it is never read as rich's markup
        return Text("\n".join(map(printable, mask(cell).split("\n"))), _STYLES.get(cell, ""))

    full = [[text(cell) for cell in row] for row in rows if len(row) > 1]
    widths = [max(cell.cell_len for cell in column) for column in zip(*full, strict=True)][:-1]
    for size, alike in groupby(rows, key=len):
        leading = [min(width, _MAX_NAME_WIDTH) for width in widths] if size > 1 else []
        grid = Table.grid(
            *(Column(width=width, overflow="fold") for width in (*leading, None)), padding=(0, 2)
        )
        for row in alike:
            grid.add_row(*map(text, row))
        yield grid if size > 1 else Padding.indent(grid, 4)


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
