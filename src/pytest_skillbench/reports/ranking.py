"""The written report of several runs: a leaderboard on the units that they share."""

from collections.abc import Iterator, Sequence

from pytest_skillbench.analysis.assessment import RankedRun
from pytest_skillbench.analysis.metrics import Tally
from pytest_skillbench.model.text import dollars
from pytest_skillbench.reports import charts, wording
from pytest_skillbench.reports.comparison import against_baseline
from pytest_skillbench.reports.document import (
    Block,
    Bullets,
    Chart,
    Document,
    ReportTable,
    sections,
)
from pytest_skillbench.reports.run_report import date, footer, gate_rows, method
from pytest_skillbench.reports.wording import UNDEFINED, capital, figure

_RANKED_METRICS = {
    "recall": "Recall",
    "fpr": "FPR",
    "precision": "Precision",
    "f1": "F1",
    "mcc": "MCC",
    "coverage": "Coverage",
}
Entrants = Sequence[tuple[str, RankedRun]]


def leaderboard_report(placings: Sequence[RankedRun]) -> Document:
    entrants = list(zip(wording.run_names(placings), placings, strict=True))
    infos = [placing.own.run.info for placing in placings]
    dates = sorted({date(info).split()[0] for info in infos})
    span = " to ".join(dict.fromkeys((dates[0], dates[-1])))
    return Document(
        title=f"Leaderboard on {', '.join(dict.fromkeys(info.corpus.name for info in infos))}",
        subtitle=f"{wording.shared_scope(placings)}. {span}.",
        notices=[f"{name}: {n}" for name, each in entrants for n in wording.notices(each.own)],
        tiles=(),
        sections=sections(
            ("Against the baseline", _comparisons(placings)),
            ("Ranking", _ranking(entrants)),
            ("Gates", _gates(entrants)),
            ("Outcomes", _outcomes(entrants)),
            ("Facets", _facets(entrants)),
            ("Time and cost", _spending(entrants)),
            ("Method", (b for name, each in entrants for b in method(each.own, name))),
        ),
        footer=footer(infos[0]),
    )


def _comparisons(placings: Sequence[RankedRun]) -> Iterator[Block]:
    for placing in placings:
        if comparison := placing.own.comparison:
            yield from against_baseline(comparison)


def _ranking(entrants: Entrants) -> Iterator[Block]:
    metrics = [m for m in _RANKED_METRICS if entrants[0][1].shared.whole.in_scope(m)]
    rows = []
    for name, placing in entrants:
        grade, rates = placing.shared.grade, placing.shared.rates
        graded = (grade.letter, f"{grade.margin:.3f}") if grade else (UNDEFINED, UNDEFINED)
        rows.append(
            (f"{placing.rank}. {name}", *graded, *(figure(rates[m].value) for m in metrics))
        )
    header = ("Run", "Grade", "Margin", *(_RANKED_METRICS[metric] for metric in metrics))
    note = (
        "Ranked by margin: worst-case recall minus false-positive rate, which is 0 for a scanner "
        f"that flags everything. {wording.RANK_IS_NO_TEST}"
    )
    yield ReportTable("", header, rows, note=note)
    for metric in ("recall", "fpr"):
        named = [(name, each.shared.rates[metric]) for name, each in entrants]
        if any(rate.value is not None for _, rate in named):
            title = wording.METRIC_NAMES[metric]
            rows = [(n, figure(r.value), wording.interval(r), figure(r.worst)) for n, r in named]
            table = ReportTable(
                capital(title), ("Run", "Value", "95% interval", "Worst case"), rows
            )
            yield Chart(charts.intervals(named, f"{title} and 95% interval"), table)


def _gates(entrants: Entrants) -> Iterator[Block]:
    rows = [(name, *row) for name, each in entrants for row in gate_rows(each.own)]
    if rows:
        note = "Each run's gates are judged on all of its own units."
        yield ReportTable("", ("Run", "Gate", "Result", "Why"), rows, text_columns=4, note=note)


def _outcomes(entrants: Entrants) -> Iterator[Block]:
    rows = [
        (name, each.outcome.value, wording.by_label(each.labels), wording.commonest(each.reasons))
        for name, placing in entrants
        for each in placing.shared.failures
    ]
    if rows:
        yield ReportTable(
            "", ("Run", "Outcome", "Unscored", "Commonest reasons"), rows, text_columns=4
        )
    if remedies := [
        f"{name}: {it}" for name, each in entrants for it in wording.remedies(each.own)
    ]:
        yield Bullets(remedies)


def _facets(entrants: Entrants) -> Iterator[Block]:
    first = entrants[0][1].shared
    for facet in first.main_facets:
        parts = [placing.shared.facets.get(facet, {}) for _, placing in entrants]
        rows = [
            (value, *(figure(each.get(value, Tally()).rate("recall").value) for each in parts))
            for value, part in first.facets[facet].items()
            if part.positives
        ]
        yield ReportTable(f"Recall by {facet}", (facet, *(name for name, _ in entrants)), rows)


def _spending(entrants: Entrants) -> Iterator[Block]:
    rows = []
    replayed = any(it.own.spending.calls and it.own.spending.calls.replayed for _, it in entrants)
    for name, placing in entrants:
        own, spent = placing.own, placing.own.spending
        saved = spent.calls.saved if spent.calls else None
        replay = (
            f"{spent.calls.replayed:,}" if spent.calls else UNDEFINED,
            UNDEFINED if saved is None else dollars(saved),
        )
        times = (spent.timing.median, spent.timing.p95) if spent.timing else None
        paid = (wording.tokens(spent.prompt_tokens), wording.cost(spent.cost))
        rows.append(
            (
                name,
                f"{own.fresh:,}",
                f"{own.reused:,}",
                *(map(wording.duration, times) if times else (UNDEFINED, UNDEFINED)),
                *(paid if wording.uses_a_model(own.run) else (UNDEFINED, UNDEFINED)),
                *replay * replayed,
            )
        )
    header = ["Run", "Fresh scans", "Reused", "Median scan", "P95", "Prompt tokens", "Cost"]
    note = "Over all of each run's units. Reused scans add nothing."
    if replayed:
        header += ["Replayed calls", "Saved"]
        note += " Nor do replayed calls: a scanner's full price is its cost plus what was saved."
    yield ReportTable("", header, rows, note=note)
