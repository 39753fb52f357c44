"""A leaderboard: several runs ranked on the units that they share, as a report or a summary."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_skillbench.analysis.assessment import RankedRun
from pytest_skillbench.analysis.metrics import Tally
from pytest_skillbench.model.text import counted
from pytest_skillbench.reports import charts, results, wording
from pytest_skillbench.reports.comparison import comparison_in_brief, comparison_in_full
from pytest_skillbench.reports.document import (
    UNDEFINED,
    Block,
    Chart,
    Document,
    Notice,
    Paragraph,
    ReportTable,
    facts,
    sections,
)
from pytest_skillbench.reports.next_commands import compare_in_full
from pytest_skillbench.reports.notices import notices
from pytest_skillbench.reports.run_report import date, footer, method
from pytest_skillbench.reports.wording import SHORT_NAMES, capital, figure, interval

_BRIEF_METRICS = {**SHORT_NAMES, "f1": "F1", "coverage": "coverage"}
_METRICS = {**SHORT_NAMES, "precision": "precision", "f1": "F1", "mcc": "MCC"} | _BRIEF_METRICS
Entrants = Sequence[tuple[str, RankedRun]]


def leaderboard_report(placings: Sequence[RankedRun]) -> Document:
    entrants = _entrants(placings)
    infos = [placing.own.run.info for placing in placings]
    dates = sorted({date(info).split()[0] for info in infos})
    span = " to ".join(dict.fromkeys((dates[0], dates[-1])))
    troubles = (facts(*results.troubles(each.own), title=name) for name, each in entrants)
    return Document(
        title=f"Leaderboard on {', '.join(dict.fromkeys(info.corpus.name for info in infos))}",
        subtitle=f"{_shared_scope(placings)}. {span}.",
        notices=[f"{name}: {it}" for name, each in entrants for it in notices(each.own)],
        sections=sections(
            ("Against the baseline", (b for it in placings for b in comparison_in_full(it.own))),
            ("Ranking", [_ranking(entrants, brief=False), *_charts(entrants)]),
            ("Gates", _gates(entrants)),
            ("Outcomes", (block for blocks in troubles for block in blocks)),
            ("Facets", _facets(entrants)),
            ("Time and cost", [_spending(entrants)]),
            ("Method", (b for name, each in entrants for b in method(each.own, name))),
            folded=("Method",),
        ),
        footer=footer(infos[0]),
    )


def leaderboard_summary(
    placings: Sequence[RankedRun], *, db: Path | None = None, verbose: bool = False
) -> Document:
    """The ranking, and below it whatever qualifies or fails each run."""
    entrants = _entrants(placings)
    remarks = (
        (
            name,
            [
                *map(Notice, notices(each.own)),
                *facts(*results.troubles(each.own)),
                *comparison_in_brief(each.own),
                *results.gates(each.own),
                *facts(*compare_in_full(each.own, db)),
            ],
        )
        for name, each in entrants
    )
    return Document(
        title=_shared_scope(placings),
        sections=sections(
            ("", [_ranking(entrants, brief=not verbose)]), ("", [_intervals(entrants)]), *remarks
        ),
    )


def _entrants(placings: Sequence[RankedRun]) -> Entrants:
    """Names each run by its scanner, adding its name or id where that tells runs apart."""
    infos = [placing.own.run.info for placing in placings]
    names = [wording.scanner_name(it) + (f" ({it.name})" if it.name else "") for it in infos]
    return [
        (name if names.count(name) == 1 else f"{name} {info.id}", placing)
        for name, info, placing in zip(names, infos, placings, strict=True)
    ]


def _shared_scope(placings: Sequence[RankedRun]) -> str:
    shared = placings[0].shared
    whole = max(placing.own.run.info.scope.corpus_units for placing in placings)
    return (
        f"{len(placings)} runs on the {counted(shared.units, 'unit')} that they share "
        f"({wording.by_label(shared.labels)}), of {whole:,} in the corpus"
    )


def _ranking(entrants: Entrants, *, brief: bool) -> ReportTable:
    metrics = [*filter(entrants[0][1].shared.whole.in_scope, _BRIEF_METRICS if brief else _METRICS)]
    graded = ["grade"] if brief else ["grade", "margin"]
    if not any(placing.shared.grade for _, placing in entrants):
        graded = []
    rows = []
    for name, placing in entrants:
        grade, rates = placing.shared.grade, placing.shared.rates
        marks = (grade.letter, f"{grade.margin:.3f}") if grade else (UNDEFINED, UNDEFINED)
        values = (figure(rates[metric].value) for metric in metrics)
        rows.append((f"{placing.rank}. {name}", *marks[: len(graded)], *values))
    note = "A rank is not a test: skillbench compare says whether a gap is real."
    if not brief:
        note = (
            "Ranked by margin: worst-case recall minus false-positive rate, which is 0 for a "
            f"scanner that flags everything. {note}"
        )
    return ReportTable("", ("", *graded, *(_METRICS[it] for it in metrics)), rows, note=note)


def _intervals(entrants: Entrants) -> ReportTable:
    metrics = [*filter(entrants[0][1].shared.whole.in_scope, SHORT_NAMES)]
    rows = [
        (f"{each.rank}. {name}", *(interval(each.shared.rates[it]) for it in metrics))
        for name, each in entrants
    ]
    return ReportTable("", ("95% interval", *(SHORT_NAMES[it] for it in metrics)), rows)


def _charts(entrants: Entrants) -> Iterator[Block]:
    for metric in SHORT_NAMES:
        named = [(name, each.shared.rates[metric]) for name, each in entrants]
        if any(rate.value is not None for _, rate in named):
            title = wording.METRIC_NAMES[metric]
            rows = [(n, figure(r.value), interval(r), figure(r.worst)) for n, r in named]
            header = ("Run", "Value", "95% interval", "Worst case")
            table = ReportTable(capital(title), header, rows)
            yield Chart(charts.intervals(named, f"{title} and 95% interval"), table)


def _gates(entrants: Entrants) -> Iterator[Block]:
    if judged := [(name, gate) for name, each in entrants for gate in results.gates(each.own)]:
        yield Paragraph("Each run's gates are judged on all of its own units.")
        yield from (replace(gate, text=f"{name}: {gate.text}") for name, gate in judged)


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


def _spending(entrants: Entrants) -> ReportTable:
    """A row for each run, of what its own report says."""
    spent = [{it.name: it.text for it in results.spending(each.own)} for _, each in entrants]
    names = [*dict.fromkeys(name for each in spent for name in each)]
    rows = [
        (run, *(each.get(name, UNDEFINED) for name in names))
        for (run, _), each in zip(entrants, spent, strict=True)
    ]
    note = "Over all of each run's units."
    if any(each.own.spending.calls and each.own.spending.calls.replayed for _, each in entrants):
        note += " A scanner's full price is its cost plus what replayed calls saved."
    return ReportTable("", ("Run", *names), rows, text_columns=len(names) + 1, note=note)
