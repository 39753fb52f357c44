"""A trend as a document, for the terminal or for a file."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path

from pytest_skillbench.analysis.metrics import COVERAGE
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import write_atomically
from pytest_skillbench.model.run import RunInfo
from pytest_skillbench.model.text import counted, first_few
from pytest_skillbench.reports import charts, wording
from pytest_skillbench.reports.document import (
    UNDEFINED,
    Block,
    Chart,
    Document,
    Paragraph,
    ReportTable,
    Section,
)
from pytest_skillbench.reports.html import html
from pytest_skillbench.reports.markdown import markdown
from pytest_skillbench.reports.run_report import footer
from pytest_skillbench.reports.saving import check_report_paths
from pytest_skillbench.reports.wording import capital, figure
from pytest_skillbench.trend.series import CorpusChange, Series, Trend, TrendPoint

_RENDERERS = {".md": markdown, ".html": html}
_CHARTED = {"recall": "recall", "fpr": "false-positive rate"}
_NO_TEST = "A step is not a test: skillbench compare says whether it is real."


def trend_document(trend: Trend, *, for_file: bool = False) -> Document:
    """A table for each series. A file has room for charts, intervals and dates too."""
    infos = [point.info for series in trend.series for point in series.points]
    infos.sort(key=lambda info: info.provenance.started_at.timestamp())
    span = " to ".join(dict.fromkeys(_day(info) for info in (infos[0], infos[-1])))
    corpora = first_few([*dict.fromkeys(info.corpus.name for info in infos)])
    parts = [Section(_title(it), [*_blocks(it, for_file)]) for it in trend.series]
    left_out = [f"Left out as {why}: {first_few(ids)}." for why, ids in trend.left_out.items()]
    parts.append(Section("", [*map(Paragraph, (*left_out, _NO_TEST))]))
    return Document(f"Trend on {corpora}, {span}", sections=parts, footer=footer(infos[-1]))


def check_trend_paths(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.suffix.lower() not in _RENDERERS:
            raise SetupError(f"Cannot write a trend to {path}. End its name in .md or .html.")
    check_report_paths(paths)


def write_trend(trend: Trend, path: Path) -> None:
    write_atomically(path, _RENDERERS[path.suffix.lower()](trend_document(trend, for_file=True)))


def _day(info: RunInfo) -> str:
    return f"{info.provenance.started_at:%Y-%m-%d}"


def _title(series: Series) -> str:
    info = series.points[-1].info
    title = f"{info.scanner.name} on {info.corpus.name}"
    if info.scope.kinds != ("skill",):
        title += f", of kind {', '.join(info.scope.kinds)}"
    if info.scope.filters:
        title += f", selected by {' '.join(info.scope.filters)}"
    return title if info.experiment.blind else f"{title}, unblinded"


def _commit(info: RunInfo) -> str:
    if not info.provenance.git_commit:
        return UNDEFINED
    return info.provenance.git_commit[:7] + ("-dirty" if info.provenance.git_dirty else "")


def _label(info: RunInfo) -> str:
    return _commit(info) if info.provenance.git_commit else info.id[:7]


def _table(series: Series, for_file: bool) -> list[list[str]]:
    """The header, then a row for each point. A column that would add nothing is left out."""
    points = series.points
    has_commits = any(point.info.provenance.git_commit for point in points)
    wanted = {
        "commit": has_commits,
        "run": True,
        "date": for_file or not has_commits,
        "version": len({point.info.scanner.version for point in points}) > 1,
        "units": True,
        "recall": True,
        "worst": any(
            point.rates["recall"].worst != point.rates["recall"].value for point in points
        ),
        "holdout": any(point.holdout_recall is not None for point in points),
        "FPR": True,
        "coverage": True,
        "cost": True,
    }
    shown = wording.with_interval if for_file else lambda rate: figure(rate.value)
    rows = [
        [
            _commit(point.info),
            point.info.id[:7],
            _day(point.info),
            point.info.scanner.version or UNDEFINED,
            f"{'* ' if point.change else ''}{point.units:,}",
            shown(point.rates["recall"]),
            figure(point.rates["recall"].worst),
            figure(point.holdout_recall),
            shown(point.rates["fpr"]),
            figure(point.rates[COVERAGE].value),
            _cost(point),
        ]
        for point in points
    ]
    return [list(compress(row, wanted.values())) for row in (list(wanted), *rows)]


def _change(point: TrendPoint, change: CorpusChange) -> str:
    kinds = ("added", "removed", "edited", "relabelled")
    what = ", ".join(f"{count:,} {kind}" for kind in kinds if (count := getattr(change, kind)))
    text = f"The corpus changed at {_label(point.info)} (units: {what})."
    if change.corrected:
        text += " So did its corrections."
    if not change.shared:
        return f"{text} It shares no unit with the run before."
    moves = " and ".join(
        _move(name, *(figure(it.rate(metric).value) for it in (change.before, change.after)))
        for metric, name in _CHARTED.items()
        if change.after.in_scope(metric)
    )
    return f"{text} On the {counted(change.shared, 'unit')} in both runs, {moves}."


def _move(name: str, before: str, after: str) -> str:
    return (
        f"{name} stayed at {after}" if before == after else f"{name} went from {before} to {after}"
    )


def _notes(series: Series) -> Iterator[str]:
    points = series.points
    if series.rescored:
        yield f"All are scored by one policy. {wording.policy(points[-1].info)}"
    if any(point.runs > 1 for point in points):
        yield (
            "Runs of one commit or build share a row. It shows the latest, a clean one if there "
            "is one, with the cost of all."
        )
    if any(point.rates["recall"].worst != point.rates["recall"].value for point in points):
        yield "The column worst is the recall if every unscored unit had been missed."
    if any(point.holdout_recall is not None for point in points):
        yield "The column holdout is the recall on held-out units alone."
    if any(point.cost for point in points):
        yield "Cost is what was spent. Reused scans add nothing."
    if series.earlier:
        yield f"Not shown: {counted(series.earlier, 'earlier step')}. Raise --last for more."


def _blocks(series: Series, for_file: bool) -> Iterator[Block]:
    if for_file and len(series.points) > 1:
        yield from _charts(series.points)
    header, *rows = _table(series, for_file)
    note = " ".join([*["Brackets hold 95% intervals."] * for_file, *_notes(series)])
    titles = [*map(capital, header)] if for_file else header
    yield ReportTable("", titles, rows, text_columns=header.index("units"), note=note)
    for point in series.points:
        if point.change:
            yield Paragraph(f"* {_change(point, point.change)}", "warn")


def _charts(points: Sequence[TrendPoint]) -> Iterator[Chart]:
    for metric, name in _CHARTED.items():
        rates = [point.rates[metric] for point in points]
        if any(rate.value is not None for rate in rates):
            values = [(rate.value, rate.low, rate.high) for rate in rates]
            texts = map(wording.with_interval, rates)
            # False-positive rates are too small to tell apart on a scale that ends at one.
            top = 1 if metric == "recall" else None
            yield _chart(points, capital(name), values, texts, "The band is the 95% interval.", top)
    coverage = [point.rates[COVERAGE].value for point in points]
    if set(coverage) != {1}:
        values = [(share, None, None) for share in coverage]
        yield _chart(points, "Coverage", values, map(figure, coverage), "", 1)
    if any(point.cost and point.cost.total for point in points):
        values = [(point.cost.total if point.cost else None, None, None) for point in points]
        note = "An unknown cost is a gap." if (None, None, None) in values else ""
        yield _chart(points, "Cost in US dollars", values, map(_cost, points), note)


def _chart(
    points: Sequence[TrendPoint],
    title: str,
    values: Sequence[charts.Banded],
    texts: Iterable[str],
    note: str,
    top: float | None = None,
) -> Chart:
    labels = [_label(point.info) for point in points]
    breaks = [point.change is not None for point in points]
    if any(breaks):
        note += " The dashed mark is where the corpus changed."
    rows = list(zip(labels, texts, strict=True))
    table = ReportTable(title, ("At", "Value"), rows, note=note.strip(), folded=True)
    return Chart(charts.over_time(labels, breaks, values, top), table)


def _cost(point: TrendPoint) -> str:
    return wording.cost(point.cost) if point.cost else UNDEFINED
