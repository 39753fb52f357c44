"""The blocks that break a run down: by facet, family, repeat, score and time."""

import math
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.breakdowns import RISK_METRICS, value_names, weakest_first
from pytest_skillbench.analysis.context import FIXED_FPR, Curves, Cut
from pytest_skillbench.analysis.metrics import Marks, Tally, marks, tally
from pytest_skillbench.analysis.spending import scored_seconds
from pytest_skillbench.model.scan import Scored
from pytest_skillbench.model.text import abridged, counted
from pytest_skillbench.reports import charts, wording
from pytest_skillbench.reports.document import (
    Block,
    Chart,
    Fact,
    Marked,
    Paragraph,
    ReportTable,
    facts,
)
from pytest_skillbench.reports.wording import METRIC_NAMES, capital, figure, interval

_CHARTED_VALUES = 20
_HEAT_MAP_COLUMNS = 12
_CHARTED_CUTS = 300
_LISTED_CUTS = 20
_SCORE_BINS = 10
_TIME_EDGES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)


def weakest(assessment: Assessment, shown: int) -> Iterator[Fact]:
    """For each main facet, the values with the lowest recall."""
    for facet in assessment.main_facets:
        items = [
            f"{value} {figure(part.rate('recall').value)} ({part.tp:,}/{part.tp + part.fn:,})"
            for value, part in weakest_first(assessment.facets[facet])
            if part.positives
        ]
        yield Fact(f"Recall by {facet}", abridged(items, shown))


def by_facet(assessment: Assessment) -> Iterator[Block]:
    main = assessment.main_facets
    for facet in main:
        named = _namer(assessment, facet)
        parts = [(named(value), part) for value, part in weakest_first(assessment.facets[facet])]
        rates = [(value, part.rate("recall")) for value, part in parts if part.tp + part.fn]
        table = _facet_table(f"Recall by {facet}", facet, parts, folded=False)
        title = "recall and 95% interval"
        if len(rates) > _CHARTED_VALUES:
            title += f", lowest {_CHARTED_VALUES} of {len(rates)}"
        yield Chart(charts.intervals(rates[:_CHARTED_VALUES], title), table) if rates else table
    yield from _heat_map(assessment)
    yield from risks(assessment)
    for facet, by_value in assessment.facets.items():
        if facet.removesuffix("_name") not in main and facet not in main and len(by_value) > 1:
            yield _facet_table(f"Results by {facet}", facet, weakest_first(by_value), folded=True)


def risks(assessment: Assessment) -> Iterator[Block]:
    """How well the scanner names each risk that the corpus labels."""
    if assessment.risks:
        rows = [
            (risk, f"{part.positives:,}", *(figure(part.rate(m).value) for m in RISK_METRICS))
            for risk, part in assessment.risks.items()
        ]
        header = ("Risk", "Planned", *(capital(METRIC_NAMES[m]) for m in RISK_METRICS))
        yield ReportTable("Naming the risk", header, rows)


def _namer(assessment: Assessment, facet: str) -> Callable[[str], str]:
    names = value_names(assessment.run, facet) if f"{facet}_name" in assessment.facets else {}
    return lambda value: f"{value} {names[value]}" if value in names else value


def _facet_table(
    title: str, facet: str, parts: Sequence[tuple[str, Tally]], *, folded: bool
) -> ReportTable:
    """With columns for each class that has the facet."""
    header, rows = [facet], [[value] for value, _ in parts]
    if any(part.positives for _, part in parts):
        header += ["Caught", "Recall", "95% interval", "Worst case"]
        for row, (_, part) in zip(rows, parts, strict=True):
            recall = part.rate("recall")
            row += [_of(part.tp, part.fn), figure(recall.value), interval(recall)]
            row.append(figure(recall.worst))
    if any(part.negatives for _, part in parts):
        header += ["False alarms", "FPR", "95% interval"]
        for row, (_, part) in zip(rows, parts, strict=True):
            fpr = part.rate("fpr")
            row += [_of(part.fp, part.tn), figure(fpr.value), interval(fpr)]
    return ReportTable(title, header, rows, folded=folded)


def _of(flagged: int, others: int) -> str:
    return f"{flagged:,} of {flagged + others:,}" if flagged + others else ""


def _heat_map(assessment: Assessment) -> Iterator[ReportTable]:
    """Vector by behaviour, or else the corpus's first two main facets."""
    run, pair = assessment.run, ["vector", "behavior"]
    if not all(facet in assessment.facets for facet in pair):
        pair = assessment.main_facets[:2]
    if len(pair) < 2:
        return
    across, down = pair
    marked: dict[tuple[str, str], list[Marks]] = defaultdict(list)
    for row in run.rows:
        if run.info.policy.is_positive(row.unit.label):
            for column in row.unit.facets.get(across, ()):
                for line in row.unit.facets.get(down, ()):
                    marked[column, line].append(marks(row, run.info.policy))
    columns = _in_natural_order({column for column, _ in marked})
    if not 0 < len(columns) <= _HEAT_MAP_COLUMNS:
        return
    named = _namer(assessment, down)
    rows: list[Sequence[str | Marked]] = [
        (named(line), *(_heat(tally(marked.get((column, line), ()))) for column in columns))
        for line in _in_natural_order({line for _, line in marked})
    ]
    note = "Recall, with the number scored in brackets."
    yield ReportTable(f"Recall by {across} and {down}", (down, *columns), rows, note=note)


def _heat(part: Tally) -> str | Marked:
    if (recall := part.rate("recall").value) is None:
        return "unscored" if part.positives else ""
    text = f"{figure(recall, digits=2)} ({part.tp + part.fn:,})"
    return Marked(text, "good" if recall > 0.5 else "bad", abs(2 * recall - 1))


def _in_natural_order(values: Iterable[str]) -> list[str]:
    """B2 before B10."""
    return sorted(values, key=lambda v: (re.sub(r"\d+", lambda n: n[0].zfill(20), v), v))


def recall_by_family(assessment: Assessment) -> Iterator[Fact]:
    if found := assessment.families:
        counts = f"counting {counted(found.units, 'unit')} as {found.families:,}"
        yield Fact("Recall by family", f"{wording.with_interval(found.by_family)}, {counts}")


def families(assessment: Assessment) -> Iterator[Block]:
    if not (found := assessment.families):
        return
    yield Paragraph("Some positive units are near-copies. Here each family of them counts once.")
    yield from facts(*recall_by_family(assessment))
    largest = [
        (family.example, f"{family.units:,}", figure(family.recall)) for family in found.groups
    ]
    yield ReportTable(
        "Recall for each family, largest first",
        ("Family of", "Units", "Recall"),
        largest,
        folded=True,
    )


def repeats(assessment: Assessment) -> Iterator[Fact]:
    if not (found := assessment.repeats):
        return
    for name, share, meaning in (
        (f"pass@{found.k}", found.pass_at_k, "right at least once"),
        (f"pass^{found.k}", found.pass_hat_k, "right every time"),
        ("flip rate", found.flip_rate, "both right and wrong"),
    ):
        if share:
            yield Fact(name, f"{wording.with_interval(share)}: {meaning}")


def flipped(assessment: Assessment) -> Iterator[Block]:
    if assessment.repeats and (rows := [(unit,) for unit in assessment.repeats.flipping]):
        yield ReportTable(f"{counted(len(rows), 'unit')} flipped", ("Unit",), rows, folded=True)


def curve_areas(assessment: Assessment) -> Iterator[Fact]:
    if not (curves := assessment.curves):
        return
    text = f"ROC area {figure(curves.roc_auc)}, PR area {figure(curves.pr_auc)}"
    # With fewer negative units, one false alarm is already past the fixed rate.
    if curves.negatives / assessment.run.info.experiment.repeats >= 1 / FIXED_FPR:
        text += f", recall {figure(curves.recall_at_fixed_fpr)} at {FIXED_FPR:.0%} FPR"
    scans = f"{curves.positives:,} positive and {curves.negatives:,} negative scans"
    yield Fact("Scores", f"{text}, from {scans}")


def scores(assessment: Assessment) -> Iterator[Block]:
    if curves := assessment.curves:
        yield from (Paragraph(f"{fact.text}.") for fact in curve_areas(assessment))
        yield from _curves(assessment, curves)


def _curves(assessment: Assessment, curves: Curves) -> Iterator[Chart]:
    def point(cut: Cut) -> tuple[float, float]:
        return cut.tp / curves.positives, cut.tp / (cut.tp + cut.fp)

    def rates(cut: Cut) -> tuple[float, float]:
        return cut.tp / curves.positives, cut.fp / curves.negatives

    charted, listed = _thinned(curves.cuts, _CHARTED_CUTS), _thinned(curves.cuts, _LISTED_CUTS)
    recall, precision = assessment.rates["recall"].value, assessment.rates["precision"].value
    rows = [(f"{cut.threshold:g}", *map(figure, point(cut))) for cut in listed]
    yield Chart(
        charts.precision_recall([point(cut) for cut in charted], _point(recall, precision)),
        ReportTable(
            "Precision and recall", ("Threshold", "Recall", "Precision"), rows, folded=True
        ),
    )
    rows = [(f"{cut.threshold:g}", *map(figure, rates(cut))) for cut in listed]
    yield Chart(
        charts.sweep([(cut.threshold, *rates(cut)) for cut in charted]),
        ReportTable(
            "Threshold sweep", ("Threshold", "Recall", "False-positive rate"), rows, folded=True
        ),
    )


def curves_side_by_side(named: Sequence[tuple[str, Assessment]]) -> Iterator[Block]:
    """The runs' ROC and precision-recall curves on shared axes, and the areas under them."""
    if not any(each.curves for _, each in named):
        return
    from pytest_skillbench.analysis.areas import areas  # a summary should not wait for numpy

    roc, pr, rows = [], [], []
    for name, each in named:
        recall, fpr, precision = (each.rates[it].value for it in ("recall", "fpr", "precision"))
        on_roc, on_pr = [], []
        if found := each.curves:
            cuts = _thinned(found.cuts, _CHARTED_CUTS)
            on_roc = [(it.fp / found.negatives, it.tp / found.positives) for it in cuts]
            on_pr = [(it.tp / found.positives, it.tp / (it.tp + it.fp)) for it in cuts]
            on_roc, on_pr = [(0.0, 0.0), *on_roc], [(0.0, on_pr[0][1]), *on_pr]
        roc.append((name, on_roc, _point(fpr, recall)))
        pr.append((name, on_pr, _point(recall, precision)))
        scans = f"{found.positives + found.negatives if found else 0:,} of {each.whole.planned:,}"
        rows.append((name, scans, *map(wording.with_interval, areas(each.run) or (None, None))))
    note = (
        "The intervals are 95% ones, and allow for families. A mark on a chart is a run's own "
        "verdicts. A run without scores has no curve."
    )
    header = ("Run", "Scans with a score", "ROC area", "PR area")
    yield ReportTable("Areas under the curves", header, rows, note=note, wide=True)
    for title, series, axes in (
        ("ROC curves", roc, ("false-positive rate", "recall")),
        ("Precision and recall", pr, ("recall", "precision")),
    ):
        marks = [(name, *map(figure, own or (None, None))) for name, _, own in series]
        table = ReportTable(title, ("Run", *map(capital, axes)), marks, folded=True)
        yield Chart(charts.curves(series, *axes), table)


def _point(x: float | None, y: float | None) -> charts.Point | None:
    return None if x is None or y is None else (x, y)


def _thinned(cuts: Sequence[Cut], most: int) -> Sequence[Cut]:
    if len(cuts) <= most:
        return cuts
    return [cuts[round(step * (len(cuts) - 1) / (most - 1))] for step in range(most)]


def score_histograms(assessment: Assessment) -> Iterator[Chart]:
    """One for each label, on the same bins."""
    given = [
        (row.unit.label, row.result.score)
        for row in assessment.run.rows
        if isinstance(row.result, Scored) and row.result.score is not None
    ]
    if not given:
        return
    lowest, highest = min(score for _, score in given), max(score for _, score in given)
    width = _round_width(highest / _SCORE_BINS - lowest / _SCORE_BINS or abs(highest) or 1)
    counts = Counter((label, _bin(score, width)) for label, score in given)
    bins = range(_bin(lowest, width), _bin(highest, width) + 1)
    starts = [f"{index * width:g}" for index in bins]
    for label in assessment.labels:
        heights = [counts[label, index] for index in bins]
        rows = [(start, f"{height:,}") for start, height in zip(starts, heights, strict=True)]
        yield Chart(
            charts.histogram(starts, heights, f"score, in steps of {width:g}"),
            ReportTable(f"Scores of {label} units", ("Score from", "Scans"), rows, folded=True),
        )


def _round_width(least: float) -> float:
    power: float = 10.0 ** max(math.floor(math.log10(least)), -300)
    return next(step * power for step in (1, 2, 5, 10) if step * power >= least)


def _bin(score: float, width: float) -> int:
    return math.floor(round(score / width, 9))  # or 0.3 would fall below 3 * 0.1


def time_histogram(assessment: Assessment) -> Iterator[Block]:
    if seconds := scored_seconds(assessment.run):
        counts = Counter(bisect_left(_TIME_EDGES, each) for each in seconds)
        bins = range(min(counts), max(counts) + 1)
        names = [f"{_TIME_EDGES[i]:g}" if i < len(_TIME_EDGES) else "more" for i in bins]
        heights = [counts[index] for index in bins]
        rows = [(name, f"{height:,}") for name, height in zip(names, heights, strict=True)]
        yield Chart(
            charts.histogram(names, heights, "seconds, at most"),
            ReportTable(
                "Time for each scored scan", ("Seconds, at most", "Scans"), rows, folded=True
            ),
        )
