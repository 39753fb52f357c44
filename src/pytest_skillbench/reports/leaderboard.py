"""A leaderboard: one table of scanners by corpora, as a summary, a report, CSV or LaTeX."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.leaderboard import (
    Entrant,
    Leaderboard,
    Ranking,
    is_testable,
    ranking_margin,
)
from pytest_skillbench.analysis.metrics import COVERAGE, FLAG_RATE, Rate, Tally
from pytest_skillbench.model.run import opaque_id
from pytest_skillbench.model.text import counted, dollars
from pytest_skillbench.reports import breakdown, charts, results, wording
from pytest_skillbench.reports.comparison import comparison_in_brief, comparison_in_full
from pytest_skillbench.reports.document import (
    UNDEFINED,
    Block,
    Bullets,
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
from pytest_skillbench.reports.tables import as_csv, as_latex
from pytest_skillbench.reports.unlabelled import flag_rate_change
from pytest_skillbench.reports.wording import SHORT_NAMES, capital, figure, interval

_ROBUST = "robust_recall"
_RATES = {"recall": "recall", _ROBUST: "robust", "fpr": "FPR", "f1": "F1"}
"""The columns that have an interval, in every format. Only CSV keeps one that no run has."""
_MORE_RATES = {"precision": "precision", "mcc": "MCC"}
_BETTER = {"recall": "higher recall", "fpr": "lower FPR"}
_EFFORT = "Time is the median of a fresh scan, and cost is for 1,000 of them."


def leaderboard_summary(
    board: Leaderboard, *, db: Path | None = None, verbose: bool = False
) -> Document:
    """The table and its gaps, and below them whatever qualifies or fails each run."""
    ranked = _with_labels(board)
    remarks = (
        (
            name,
            [
                *map(Notice, notices(each)),
                *facts(*results.troubles(each)),
                *comparison_in_brief(each),
                *flag_rate_change(each),
                *results.gates(each),
                *facts(*compare_in_full(each, db)),
            ],
        )
        for name, each in _named(board)
    )
    return Document(
        title=_title(board),
        notices=list(_cautions(board)),
        sections=sections(
            ("", [_narrow_table(ranked)] if ranked.rankings else []),
            ("", [_more_figures(ranked)] if ranked.rankings and verbose else []),
            ("", _flag_rates(board)),
            ("", _significant_gaps(ranked)),
            *remarks,
        ),
    )


def leaderboard_report(board: Leaderboard) -> Document:
    named, ranked = _named(board), _with_labels(board)
    dates = sorted({date(each.run.info).split()[0] for _, each in named})
    span = " to ".join(dict.fromkeys((dates[0], dates[-1])))
    troubles = (facts(*results.troubles(each), title=name) for name, each in named)
    changes = (
        block for _, each in named for block in (*comparison_in_full(each), *flag_rate_change(each))
    )
    gates = (
        replace(gate, text=f"{name}: {gate.text}")
        for name, each in named
        for gate in results.gates(each)
    )
    return Document(
        title=_title(board),
        subtitle=f"{counted(len(named), 'run')}. {span}. "
        f"Positive means {wording.positives_name(named[0][1].run.info)}.",
        notices=_every_notice(board),
        sections=sections(
            ("Against the baseline", changes),
            ("Ranking", [_table(ranked), _more_figures(ranked)] if ranked.rankings else []),
            ("Gaps", [*_significant_gaps(ranked), *_every_gap(ranked)]),
            ("Unlabelled skills", _flag_rates(board)),
            ("Gates", gates),
            *((f"On {ranking.corpus}", _charts(ranking)) for ranking in ranked.rankings),
            ("Outcomes", (block for blocks in troubles for block in blocks)),
            ("Time and cost", [_spending(named)]),
            ("Method", (block for name, each in named for block in method(each, name))),
            folded=("Time and cost", "Method"),
        ),
        footer=footer(named[0][1].run.info),
    )


def leaderboard_latex(board: Leaderboard) -> str:
    gaps = [*_gap_sentences(board)]
    remarks = [*_every_notice(board), *([_verdict_on_gaps(board), *gaps] if board.leads else [])]
    ranked = _with_labels(board)
    tables = [*([_table(ranked)] if ranked.rankings else []), *_flag_rates(board)]
    return as_latex(tables, remarks, footer(board.entrants[0].assessment.run.info))


def leaderboard_csv(board: Leaderboard) -> str:
    records = [_record(board, ranking, it) for ranking in board.rankings for it in ranking.entrants]
    return as_csv([*records[0]], [[*record.values()] for record in records])


def _record(board: Leaderboard, ranking: Ranking, entrant: Entrant) -> dict[str, object]:
    each, info = entrant.assessment, entrant.assessment.run.info
    record: dict[str, object] = {
        "corpus": ranking.corpus,
        "scanner": info.scanner.name,
        "version": info.scanner.version,
        "run_id": info.id,
        "run_name": info.name,
        "rank": entrant.rank if each.units else None,
        "units": each.units,
        "corpus_units": info.scope.corpus_units,
        "unlabelled_units": each.unlabelled.units if each.unlabelled else 0,
    }
    for metric in (*_RATES, FLAG_RATE):
        rate = _rate(each, metric)
        record[metric] = rate.value
        record |= {f"{metric}_{end}": getattr(rate, end) for end in ("low", "high", "worst")}
    record[COVERAGE] = each.rates[COVERAGE].value
    record["seconds_per_scan"] = each.spending.per_scan.seconds
    record["cost_per_scan"] = each.spending.per_scan.cost
    won = [lead for lead in ranking.leads if lead.significant and lead.leader is entrant]
    for metric in _BETTER:
        record[f"{metric}_beats"] = "; ".join(it.other.name for it in won if it.metric == metric)
    return record | {"notices": " ".join([*_cautions(board), *notices(each)])}


def _title(board: Leaderboard) -> str:
    return f"Leaderboard on {', '.join(ranking.corpus for ranking in board.rankings)}"


def _with_labels(board: Leaderboard) -> Leaderboard:
    """Without the corpora that have only unlabelled units, on which nothing can be ranked."""
    rankings = [
        ranking
        for ranking in board.rankings
        if any(it.assessment.units or not it.assessment.unlabelled for it in ranking.entrants)
    ]
    return replace(board, rankings=rankings)


def _where(board: Leaderboard, ranking: Ranking) -> str:
    return f" on {ranking.corpus}" if len(board.rankings) > 1 else ""


def _named(board: Leaderboard) -> list[tuple[str, Assessment]]:
    return [
        (entrant.name + _where(board, ranking), entrant.assessment)
        for ranking in board.rankings
        for entrant in ranking.entrants
    ]


def _every_notice(board: Leaderboard) -> list[str]:
    """What several runs have to say, such as a corpus's warning, is said once."""
    runs = defaultdict(list)
    for name, each in _named(board):
        for notice in notices(each):
            runs[notice].append(name)
    return [*_cautions(board), *(f"{', '.join(names)}: {it}" for it, names in runs.items())]


def _cautions(board: Leaderboard) -> Iterator[str]:
    for it in board.overlaps:
        relabelled = f", {it.relabelled:,} under another label" if it.relabelled else ""
        yield (
            f"Shared skills: {it.other} has an exact copy of {it.copies:,} of the "
            f"{counted(it.units, 'unit')} of {it.corpus}{relabelled}. Results on the two are not "
            "independent."
        )
    for ranking in board.rankings:
        plans = [
            {(opaque_id(row.unit.id), row.unit.label) for row in entrant.assessment.run.rows}
            for entrant in ranking.entrants
        ]
        digests = {
            (opaque_id(row.unit.id), row.unit.digest)
            for entrant in ranking.entrants
            for row in entrant.assessment.run.rows
            if row.unit.digest
        }
        if any(plan != plans[0] for plan in plans) or len(dict(digests)) < len(digests):
            yield (
                f"The runs on {ranking.corpus} differ in their units, labels or contents. Each "
                "row and rank is over the run's own units, and each gap over those that two share."
            )
        varied = {frozenset(it.assessment.run.info.experiment.variants) for it in ranking.entrants}
        if len(varied - {frozenset()}) > 1:
            yield f"The runs on {ranking.corpus} differ in their variants, and so in robust recall."


def _rate(assessment: Assessment, metric: str) -> Rate:
    rates = assessment.rates | (assessment.robustness.rates if assessment.robustness else {})
    if assessment.unlabelled:
        rates[FLAG_RATE] = assessment.unlabelled.whole.rate(FLAG_RATE)
    return rates.get(metric, Rate(None, None, None, None, None))


def _has(assessment: Assessment, metric: str) -> bool:
    if metric == _ROBUST:
        return bool(assessment.robustness) and assessment.whole.in_scope("recall")
    return assessment.whole.in_scope(metric)


def _measured(board: Leaderboard, names: dict[str, str]) -> dict[str, str]:
    runs = [entrant.assessment for entrant in board.entrants]
    return {
        metric: name for metric, name in names.items() if any(_has(each, metric) for each in runs)
    }


def _effort(assessment: Assessment) -> tuple[str, str]:
    """The time and the cost."""
    seconds, cost = assessment.spending.per_scan.seconds, assessment.spending.per_scan.cost
    is_free = assessment.run.info.scanner.is_free and not wording.uses_a_model(assessment.run)
    unpriced = "none" if is_free else "unknown"
    return (
        "unknown" if seconds is None else wording.duration(seconds),
        unpriced if cost is None else dollars(1000 * cost),
    )


def _span(rate: Rate) -> str:
    """The interval in few characters. It may be rounded out to 0 or 1, but never in."""
    if rate.low is None or rate.high is None:
        return ""
    low = "0.00" if rate.low < 0.005 else figure(rate.low, 2)
    return f"{low}-{'1.00' if rate.high > 0.995 else figure(rate.high, 2)}"


def _with_span(rate: Rate) -> str:
    return UNDEFINED if rate.value is None else f"{figure(rate.value)} ({_span(rate)})"


def _legend(metrics: dict[str, str]) -> str:
    robust = "Robust is the recall of skills that are caught in every variant. "
    return robust * (_ROBUST in metrics) + _EFFORT


def _table(board: Leaderboard) -> ReportTable:
    metrics = _measured(board, _RATES)
    rows = []
    for ranking in board.rankings:
        for entrant in ranking.entrants:
            each, scope = entrant.assessment, entrant.assessment.run.info.scope
            whole = f" of {scope.corpus_units:,}" if each.units < scope.corpus_units else ""
            cells = [_with_span(_rate(each, metric)) for metric in metrics]
            cells.append(figure(each.rates[COVERAGE].value))
            name, units = f"{entrant.rank}. {entrant.name}", f"{each.units:,}{whole}"
            rows.append((ranking.corpus, name, units, *cells, *_effort(each)))
    header = ("corpus", "scanner", "units", *metrics.values(), COVERAGE, "time", "cost")
    note = f"Rates are over scored units, with 95% intervals in brackets. {_legend(metrics)}"
    return ReportTable("", [*map(capital, header)], rows, text_columns=2, note=note)


def _narrow_table(board: Leaderboard) -> ReportTable:
    """The table for a terminal: a corpus is a heading, and an interval stands below its rate."""
    metrics = _measured(board, _RATES)
    header = ["", "units", *metrics.values(), COVERAGE, "time", "cost"]
    stacked = _ROBUST in metrics  # cost then goes below time, to stay within 80 columns
    blank = [""] * (len(header) - 1)
    rows = [[*blank[1:], header.pop()]] if stacked else []
    for ranking in board.rankings:
        rows.append([ranking.corpus, *blank])
        for entrant in ranking.entrants:
            each = entrant.assessment
            rates, (time, cost) = [_rate(each, it) for it in metrics], _effort(each)
            coverage = figure(each.rates[COVERAGE].value)
            name, values = f"{entrant.rank}. {entrant.name}", (figure(it.value) for it in rates)
            spans = (_span(rate).replace("0.", ".") for rate in rates)
            rows.append([name, f"{each.units:,}", *values, coverage, time, cost])
            rows.append(["", "", *spans, "", cost if stacked else "", ""])
    note = f"Below each rate is its 95% interval. {_legend(metrics)}"
    return ReportTable("", header, [row[: len(header)] for row in rows], note=note)


def _flag_rates(board: Leaderboard) -> Iterator[ReportTable]:
    rows = []
    for name, each in _named(board):
        if found := each.unlabelled:
            rate, coverage = found.whole.rate(FLAG_RATE), found.whole.rate(COVERAGE)
            cells = _with_span(rate), figure(coverage.value), *_effort(each)
            rows.append((name, f"{found.units:,}", *cells))
    header = ("unlabelled", "units", "flag rate", COVERAGE, "time", "cost")
    note = f"The share that is flagged, with its 95% interval. {_EFFORT}"
    if rows:
        yield ReportTable("", header, rows, note=note)


def _more_figures(board: Leaderboard) -> ReportTable:
    metrics = _measured(board, _MORE_RATES)
    rows = [
        (
            name,
            each.run.info.id,
            each.grade.letter if each.grade else UNDEFINED,
            f"{ranking_margin(each):.3f}",
            *(figure(each.rates[metric].value) for metric in metrics),
        )
        for name, each in _named(board)
    ]
    note = (
        "Runs are ranked by margin: worst-case recall minus false-positive rate, which is 0 for a "
        "scanner that flags everything."
    )
    header = ("", "run", "grade", "margin", *metrics.values())
    return ReportTable("More figures", header, rows, text_columns=2, note=note, folded=True)


def _significant_gaps(board: Leaderboard) -> Iterator[Block]:
    if all(len(ranking.entrants) == 1 for ranking in board.rankings):
        return
    yield Paragraph(_verdict_on_gaps(board))
    if sentences := list(_gap_sentences(board)):
        yield Bullets(sentences)
    if untested := [name for name, each in _named(board) if not is_testable(each.run.info)]:
        yield Paragraph(f"Not tested, being void, a retry or stopped early: {', '.join(untested)}.")


def _verdict_on_gaps(board: Leaderboard) -> str:
    if not (leads := board.leads):
        return "No gap could be tested. That takes two runs with verdicts on the same units."
    found, tests = sum(it.significant for it in leads), counted(len(leads), "comparison")
    if not found:
        return f"No gap is significant, allowing for {tests}. The order may be luck."
    rest = " The others may be luck." if found < len(leads) else ""
    gaps = "1 gap is" if found == 1 else f"{found:,} gaps are"
    return f"{gaps} significant, allowing for {tests}.{rest}"


def _gap_sentences(board: Leaderboard) -> Iterator[str]:
    for ranking in board.rankings:
        for entrant in ranking.entrants:
            beaten = defaultdict(list)
            for lead in ranking.leads:
                if lead.significant and lead.leader is entrant:
                    beaten[_BETTER[lead.metric]].append(lead.other.name)
            if claims := [f"{how} than {', '.join(names)}" for how, names in beaten.items()]:
                yield f"{entrant.name}{_where(board, ranking)} has {'; and '.join(claims)}."


def _every_gap(board: Leaderboard) -> Iterator[Block]:
    rows = [
        (
            lead.leader.name + _where(board, ranking),
            lead.other.name,
            SHORT_NAMES[lead.metric],
            f"{lead.change.units:,}",
            f"{lead.change.delta:+.3f}",
            figure(lead.change.p_value),
            "yes" if lead.significant else "no",
        )
        for ranking in board.rankings
        for lead in ranking.leads
    ]
    header = ("Run", "Against", "Rate", "Shared units", "Gap", "p", "Significant")
    note = (
        "Each is an exact test by family. The p-values are before Holm's correction. A scan that "
        "the first run left unscored counts as wrong, and one that the second did is left out."
    )
    if rows:
        yield ReportTable("Every comparison", header, rows, 3, note, folded=True)


def _charts(ranking: Ranking) -> Iterator[Block]:
    named = [(entrant.name, entrant.assessment) for entrant in ranking.entrants]
    for metric in SHORT_NAMES:
        rates = [(name, each.rates[metric]) for name, each in named]
        if any(rate.value is not None for _, rate in rates):
            title = wording.METRIC_NAMES[metric]
            rows = [(n, figure(r.value), interval(r), figure(r.worst)) for n, r in rates]
            header = ("Run", "Value", "95% interval", "Worst case")
            table = ReportTable(capital(title), header, rows)
            yield Chart(charts.intervals(rates, f"{title} and 95% interval"), table)
    yield from breakdown.curves_side_by_side(named)
    yield from _facets(named)


def _facets(named: Sequence[tuple[str, Assessment]]) -> Iterator[Block]:
    largest = max((each for _, each in named), key=lambda each: each.units)
    for facet in largest.main_facets:
        parts = [each.facets.get(facet, {}) for _, each in named]
        rows = [
            (value, *(figure(each.get(value, Tally()).rate("recall").value) for each in parts))
            for value, part in largest.facets[facet].items()
            if part.positives
        ]
        header = (facet, *(name for name, _ in named))
        yield ReportTable(f"Recall by {facet}", header, rows, folded=True)


def _spending(named: Sequence[tuple[str, Assessment]]) -> ReportTable:
    """A row for each run, of what its own report says."""
    spent = [{it.name: it.text for it in results.spending(each)} for _, each in named]
    names = [*dict.fromkeys(name for each in spent for name in each)]
    rows = [
        (run, *(each.get(name, UNDEFINED) for name in names))
        for (run, _), each in zip(named, spent, strict=True)
    ]
    note = "What each run itself spent, to which reused scans and replayed calls add nothing."
    return ReportTable("", ("Run", *names), rows, text_columns=len(names) + 1, note=note)
