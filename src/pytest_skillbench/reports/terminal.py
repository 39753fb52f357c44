"""The summary at the end of a run: about one screen, ending with the gates and what to run next."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_skillbench.analysis.assessment import Assessment, RankedRun
from pytest_skillbench.analysis.breakdowns import RISK_METRICS, weakest_first
from pytest_skillbench.model.policy import Cell
from pytest_skillbench.model.run import is_opaque
from pytest_skillbench.model.scan import Outcome
from pytest_skillbench.model.text import abridged, and_more, counted, printable
from pytest_skillbench.reports import wording
from pytest_skillbench.reports.comparison import brief_comparison_lines
from pytest_skillbench.reports.curation import part_table
from pytest_skillbench.reports.lines import Line, clipped, in_columns, packed, wrapped
from pytest_skillbench.reports.model_calls import call_facts
from pytest_skillbench.reports.next_commands import command, next_commands
from pytest_skillbench.reports.wording import figure

_MIN_WIDTH = 40
_LEAD = 14
_MAX_NOTICES = 8
_MAX_RISKS = 10
_FACET_VALUES = 5
_FIRST_FEW = 3
_RANKED_METRICS = {"recall": "recall", "fpr": "FPR", "f1": "F1", "coverage": "coverage"}


def summary(assessment: Assessment, *, width: int = 80, db: Path | None = None) -> list[Line]:
    """``db`` is the database, if the commands that it suggests have to name it."""
    width = max(width, _MIN_WIDTH)
    outcomes, spent = [*_outcomes(assessment, width)], [*_spending(assessment, width)]
    examples = [*_examples(assessment, width), *_unnamed(assessment, width)]
    figures = [
        [*_counts(assessment, width), *_rates(assessment, width)],
        [*_parts(assessment, width)],
        outcomes,
        [*_breakdown(assessment, width), *examples],
        [*_risks(assessment, width)],
        [*_context(assessment, width), *spent],
    ]
    if assessment.whole.planned == 1:  # rates of one scan say nothing
        figures = [[*_counts(assessment, width), *outcomes, *examples, *spent]]
    paragraphs = (
        [*_heading(assessment, width)],
        *figures,
        _comparison(assessment, width, db),
        [*gate_lines(assessment, width)],
        [_to_paste(_lead(label), text) for label, text in next_commands(assessment, db)],
    )
    return [line for lines in paragraphs if lines for line in (Line(""), *lines)][1:]


def leaderboard_summary(
    placings: Sequence[RankedRun], *, width: int = 80, db: Path | None = None
) -> list[Line]:
    width = max(width, _MIN_WIDTH)
    metrics = [*filter(placings[0].shared.whole.in_scope, _RANKED_METRICS)]
    spanned = [metric for metric in metrics if metric in ("recall", "fpr")]
    graded = any(placing.shared.grade for placing in placings)
    values, intervals, remarks = [], [], []
    for name, placing in zip(wording.run_names(placings), placings, strict=True):
        shared, own, ranked = placing.shared, placing.own, f"{placing.rank}. {name}"
        grade = [shared.grade.letter if shared.grade else wording.UNDEFINED] * graded
        values.append([ranked, *grade, *(figure(shared.rates[m].value) for m in metrics)])
        intervals.append([ranked, *(wording.interval(shared.rates[m]) for m in spanned)])
        if lines := [
            *_notices(own, width),
            *_remedies(own, width),
            *_comparison(own, width, db),
            *gate_lines(own, width),
        ]:
            remarks += [Line(""), *wrapped(name, width, "bold"), *lines]
    header = ["", *["grade"] * graded, *(_RANKED_METRICS[metric] for metric in metrics)]
    return [
        *wrapped(wording.shared_scope(placings), width, "bold"),
        *in_columns(header, values, width),
        Line(""),
        *in_columns(["95% interval", *(_RANKED_METRICS[m] for m in spanned)], intervals, width),
        *wrapped(wording.RANK_IS_NO_TEST, width),
        *remarks,
    ]


def _labelled(label: str, text: str, width: int, style: str = "") -> list[Line]:
    return wrapped(text, width, style, lead=_lead(label))


def _lead(label: str) -> str:
    return f"{label} ".ljust(_LEAD)


def _to_paste(lead: str, text: str) -> Line:
    """One line however long, since a command that we wrapped could not be pasted."""
    return Line(printable(lead + text))


def _heading(assessment: Assessment, width: int) -> Iterator[Line]:
    info = assessment.run.info
    scanner = wording.scanner_name(info) + ", sandboxed," * bool(info.scanner.sandboxed)
    title = f"{scanner} on {info.corpus.name}: {wording.scope(assessment)}"
    yield from wrapped(title, width, "bold")
    name = f" ({info.name})" if info.name else ""
    yield from wrapped(f"Run {info.id}{name}. {wording.policy(info)}", width)
    yield from _notices(assessment, width)


def _notices(assessment: Assessment, width: int) -> Iterator[Line]:
    notices = wording.notices(assessment)
    for notice in notices[:_MAX_NOTICES]:
        yield from wrapped(notice, width, "yellow", lead="! ")
    for more in and_more(len(notices) - _MAX_NOTICES):
        yield from wrapped(f"{more}, which any report lists", width, "yellow", lead="! ")


def _counts(assessment: Assessment, width: int) -> Iterator[Line]:
    whole = assessment.whole
    cells = []
    if whole.positives:
        cells += [f"caught (TP) {whole.tp:,}", f"missed (FN) {whole.fn:,}"]
    if whole.negatives:
        cells += [f"false alarms (FP) {whole.fp:,}", f"cleared (TN) {whole.tn:,}"]
    yield from packed(cells, width, gap="  ")


def _rates(assessment: Assessment, width: int) -> Iterator[Line]:
    header, *rows = wording.rate_table(assessment, beside_flag_all=width >= 80)
    yield from in_columns(header, rows, width)


def _parts(assessment: Assessment, width: int) -> Iterator[Line]:
    if assessment.holdout:
        header, *rows = part_table(assessment.holdout, assessment.run.info.experiment.repeats)
        yield from in_columns(header, rows, width)


def _outcomes(assessment: Assessment, width: int) -> Iterator[Line]:
    scored = f"{assessment.outcomes[Outcome.SCORED]:,} of {assessment.whole.planned:,}"
    if assessment.reused:
        scored += f" ({assessment.reused:,} reused from earlier runs)"
    yield from _labelled("scored", scored, width)
    for failures in assessment.failures:
        text = f"{failures.count:,} ({wording.by_label(failures.labels)})"
        text += f": {wording.commonest(failures.reasons)}"
        yield from _labelled(failures.outcome.value, text, width, "yellow")
    if retries := wording.retries(assessment.run):
        yield from _labelled("retried", retries, width, "yellow")
    caveats, explained = assessment.caveats, wording.EXPLAINED_CAVEATS
    if plain := {code: count for code, count in caveats.items() if code not in explained}:
        yield from _labelled("caveats", wording.commonest(plain), width)
    for code in sorted(caveats.keys() & explained):
        text = f"{counted(caveats[code], 'verdict')} with {wording.caveat(code)}"
        yield from _labelled("caveat", text, width)
    yield from _remedies(assessment, width)


def _remedies(assessment: Assessment, width: int) -> Iterator[Line]:
    remedies = wording.remedies(assessment)
    for remedy in remedies[:_FIRST_FEW]:
        yield from _labelled("what to do", remedy, width, "yellow")
    for more in and_more(len(remedies) - _FIRST_FEW):
        yield from _labelled("", f"{more}, which any report lists", width, "yellow")


def _breakdown(assessment: Assessment, width: int) -> Iterator[Line]:
    for facet in assessment.main_facets:
        parts = [each for each in weakest_first(assessment.facets[facet]) if each[1].positives]
        items = [
            f"{clipped(value, 32)} {figure(part.rate('recall').value)} "
            f"({part.tp:,}/{part.tp + part.fn:,})"
            for value, part in parts[:_FACET_VALUES]
        ]
        yield from wrapped(f"Recall by {facet}, lowest first", width)
        yield from packed(items + and_more(len(parts) - _FACET_VALUES), width, lead="  ")
    if families := assessment.families:
        text = (
            f"Recall by family {wording.with_interval(families.by_family)}, "
            f"counting {counted(families.units, 'unit')} as {families.families:,}"
        )
        yield from wrapped(text, width)


def _examples(assessment: Assessment, width: int) -> Iterator[Line]:
    flipping = assessment.repeats.flipping if assessment.repeats else ()
    for title, ids in (
        ("Missed", [*dict.fromkeys(row.unit.id for row in assessment.misses)]),
        ("False alarms", [*dict.fromkeys(row.unit.id for row in assessment.false_alarms)]),
        ("Flipped", [*flipping]),
    ):
        yield from packed(abridged(ids, _FIRST_FEW), width, lead=_lead(title), gap="  ")


def _unnamed(assessment: Assessment, width: int) -> Iterator[Line]:
    run = assessment.run
    cells = Counter(
        cell for _, cell in {(it.unit.id, run.cell(it)) for it in run.rows if is_opaque(it.unit.id)}
    )
    missed, alarms = cells[Cell.FN], cells[Cell.FP]
    if missed or alarms:
        text = f"{missed:,} missed and {counted(alarms, 'false alarm')}, not named"
        yield from _labelled("Held out", text, width)


def _risks(assessment: Assessment, width: int) -> Iterator[Line]:
    if not assessment.risks:
        return
    header = ["risk label", "planned", *(wording.METRIC_NAMES[metric] for metric in RISK_METRICS)]
    table = []
    for risk, part in list(assessment.risks.items())[:_MAX_RISKS]:
        rates = (figure(part.rate(metric).value) for metric in RISK_METRICS)
        table.append([risk, f"{part.positives:,}", *rates])
    yield from in_columns(header, table, width)
    yield from map(Line, and_more(len(assessment.risks) - _MAX_RISKS))


def _context(assessment: Assessment, width: int) -> Iterator[Line]:
    if precision := wording.field_precision(assessment):
        yield from _labelled("In the field", f"precision {precision}", width)
    if curves := assessment.curves:
        yield from _labelled("Scores", wording.score_figures(assessment, curves), width)
    if assessment.run.info.corpus.three_way:
        figures = wording.three_way_figures(assessment).items()
        yield from _labelled("Three-way", ", ".join(map(" ".join, figures)), width)
    if repeats := assessment.repeats:
        shares = (
            f"pass@{repeats.k} {wording.with_interval(repeats.pass_at_k)}",
            f"pass^{repeats.k} {wording.with_interval(repeats.pass_hat_k)}",
            f"flip rate {wording.with_interval(repeats.flip_rate)}",
        )
        yield from packed(shares, width, lead=_lead("Repeats"), gap="  ")


def _spending(assessment: Assessment, width: int) -> Iterator[Line]:
    spent = assessment.spending
    times = [] if spent.wall_seconds is None else [f"{wording.duration(spent.wall_seconds)} in all"]
    if timing := spent.timing:
        each = {"median": timing.median, "mean": timing.mean, "P95": timing.p95}
        times.append(", ".join(f"{name} {wording.duration(s)}" for name, s in each.items()))
    if times:
        yield from _labelled("Time", "; per scan ".join(times), width)
    if not wording.uses_a_model(assessment.run):
        return
    for heading, text in call_facts(assessment):
        yield from _labelled(heading, text, width)
    text = (
        f"prompt {wording.tokens(spent.prompt_tokens)}, "
        f"completion {wording.tokens(spent.completion_tokens)}"
    )
    if spent.mean_tokens is not None:
        text += f"; mean {spent.mean_tokens:,.0f} per scan"
    if spent.cached_token_rate is not None:
        text += f"; {spent.cached_token_rate:.0%} cached"
    yield from _labelled("Tokens", text, width)
    unknown = spent.cost.unknown_scans
    gap = f" ({counted(unknown, 'scan')} with no known cost)" if unknown else ""
    yield from _labelled("Cost", wording.cost(spent.cost) + gap, width)


def _comparison(assessment: Assessment, width: int, db: Path | None) -> list[Line]:
    if assessment.comparison is None or assessment.baseline is None:
        return []
    file, here = assessment.baseline.scorecard, Path.cwd()
    if file and file.is_relative_to(here):
        file = file.relative_to(here)
    base = str(file or assessment.baseline.info.id)
    in_full = command("compare", base, assessment.run.info.id, db=db)
    brief = brief_comparison_lines(assessment.comparison, width)
    return [*brief, _to_paste("  In full: ", in_full)]


def gate_lines(assessment: Assessment, width: int) -> Iterator[Line]:
    """The gates, and then whatever else fails the run."""
    for gate in assessment.gates:
        word, style = ("PASSED ", "green") if gate.passed else ("FAILED ", "red")
        yield from wrapped(f"{gate.gate}: {gate.detail}", width, style, lead=word)
    for objection in assessment.objections:
        yield from wrapped(objection, width, "red", lead="FAILED ")
