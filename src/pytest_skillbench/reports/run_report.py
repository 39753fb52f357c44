"""The written report of one run: its order, its headline figures, and how the run was made."""

from collections.abc import Iterator, Sequence
from datetime import UTC
from itertools import compress

from pytest_skillbench.analysis.assessment import Assessment, of_units_in_sight
from pytest_skillbench.analysis.breakdowns import patterns
from pytest_skillbench.analysis.context import GRADE_FLOORS, OFFICIAL_WORDS, margin
from pytest_skillbench.model.errors import EXIT_FAILED, EXIT_PASSED, EXIT_STOPPED
from pytest_skillbench.model.run import RunInfo
from pytest_skillbench.model.scan import Outcome
from pytest_skillbench.model.text import counted
from pytest_skillbench.reports import breakdown, curation, mistakes, wording
from pytest_skillbench.reports.comparison import against_baseline
from pytest_skillbench.reports.document import (
    Block,
    Code,
    Document,
    Marked,
    Paragraph,
    ReportTable,
    Tile,
    sections,
)
from pytest_skillbench.reports.wording import METRIC_NAMES, capital, figure
from pytest_skillbench.store.loading import Quotes

_QUOTING = "This report quotes the scanner's messages, which may hold text of the samples."
_SHORT_HASH = 12
_RESULTS = {EXIT_PASSED: "passed", EXIT_FAILED: "failed", EXIT_STOPPED: "unfinished"}
_COLUMN_NOTES = {
    "worst case": "Values are over scored units. The worst case counts the others as wrong.",
    "flag everything": "The last column is a scanner that flags every unit.",
}


def run_report(assessment: Assessment, quotes: Quotes | None = None) -> Document:
    visible = of_units_in_sight(assessment)
    info, comparison = assessment.run.info, assessment.comparison
    found = patterns(visible.run, visible.main_facets)
    return Document(
        title=f"{wording.scanner_name(info)} on {info.corpus.name}",
        subtitle=f"{wording.capital(wording.scope(assessment))}. {date(info)}.",
        notices=wording.notices(assessment) + ([] if quotes is None else [_QUOTING]),
        tiles=list(tiles(assessment)),
        sections=sections(
            ("Against the baseline", against_baseline(comparison) if comparison else ()),
            ("Results", results(assessment)),
            ("Gates", gates(assessment)),
            ("Holdout", curation.holdout_section(assessment)),
            ("Corrections", curation.corrections_section(assessment)),
            ("Next steps", mistakes.next_steps(assessment, visible, found)),
            ("Outcomes", outcomes(assessment)),
            ("Facets", breakdown.by_facet(assessment)),
            ("Families", breakdown.families(assessment)),
            ("Repeats", breakdown.repeats(assessment)),
            ("Patterns", mistakes.common_patterns(visible, found)),
            ("Scores", breakdown.scores(assessment)),
            ("Time and cost", breakdown.spending(assessment)),
            ("Wrong and unscored", mistakes.cases(visible, quotes)),
            ("Method", method(assessment)),
        ),
        footer=footer(info),
    )


def tiles(assessment: Assessment) -> Iterator[Tile]:
    if grade := assessment.grade:
        name = "Worst-case grade" if assessment.whole.unscored else "Grade"
        notes = [f"recall - FPR = {grade.margin:.2f}"]
        if _is_graded_on_holdout(assessment):
            notes.append("on the holdout")
        if span := _grade_span(assessment):
            notes.append(f"could be {span}")
        yield Tile(name, grade.letter, notes)
    for metric in ("recall", "fpr", "precision"):
        if (rate := assessment.rates[metric]).value is not None:
            notes = [f"95%: {wording.interval(rate, digits=2)}"]
            if assessment.whole.unscored:
                notes.append(f"worst case: {figure(rate.worst)}")
            yield Tile(capital(METRIC_NAMES[metric]), figure(rate.value), notes)
    notes = [f"{assessment.outcomes[Outcome.SCORED]:,} of {assessment.whole.planned:,}"]
    if retried := len(assessment.run.replaced):
        notes.append(f"{retried:,} retried")
    yield Tile("Coverage", figure(assessment.rates["coverage"].value), notes)
    if assessment.gates or assessment.exit_code != EXIT_PASSED:
        # By the exit code, since every gate may hold and the run still fail.
        passed, total = sum(gate.passed for gate in assessment.gates), len(assessment.gates)
        notes = [f"{passed} of {counted(total, 'gate')} passed" if total else "no gate was set"]
        if assessment.objections:
            notes.append("see Gates for why")
        yield Tile("Result", _RESULTS[assessment.exit_code], notes)


def _is_graded_on_holdout(assessment: Assessment) -> bool:
    return bool(assessment.grade and assessment.grade.margin < margin(assessment.whole))


def _grade_span(assessment: Assessment) -> str:
    """The grades that the two rates' intervals allow. Empty if they allow only one."""
    recall, fpr = assessment.rates["recall"], assessment.rates["fpr"]
    if assessment.holdout and _is_graded_on_holdout(assessment):
        recall, fpr = map(assessment.holdout.held_out.rate, ("recall", "fpr"))
    if (
        not assessment.grade
        or recall.low is None
        or recall.high is None
        or fpr.low is None
        or fpr.high is None
    ):
        return ""
    margins = (recall.high - fpr.low, min(recall.low - fpr.high, assessment.grade.margin))
    best, worst = (
        next(g for g, floor in GRADE_FLOORS.items() if each >= floor) for each in margins
    )
    return "" if best == worst else f"{best} to {worst}"


def results(assessment: Assessment) -> Iterator[Block]:
    yield Paragraph(" ".join(_in_words(assessment)))
    header, *rows = wording.rate_table(assessment)
    note = [wording.policy(assessment.run.info)]
    note += [_COLUMN_NOTES[name] for name in header if name in _COLUMN_NOTES]
    yield ReportTable(
        "",
        [capital(name or "metric") for name in header],
        [[capital(name), *figures] for name, *figures in rows],
        note=" ".join(note),
    )
    yield _confusion(assessment)
    yield _verdicts(assessment)
    if assessment.run.info.corpus.three_way:
        yield _three_way(assessment)


def _in_words(assessment: Assessment) -> Iterator[str]:
    whole, info = assessment.whole, assessment.run.info
    units = "units" if info.experiment.repeats == 1 else "scans"
    if whole.positives:
        positives = f"{whole.positives:,} {wording.positives_name(info)} {units}"
        yield f"The scanner caught {whole.tp:,} of {positives}."
    if whole.negatives:
        labels = [label for label in assessment.labels if not info.policy.is_positive(label)]
        negatives = f"{whole.negatives:,} {' or '.join(labels)} {units}"
        yield f"It raised a false alarm on {whole.fp:,} of {negatives}."
    if whole.unscored:
        yield f"{whole.unscored:,} of the {whole.planned:,} went unscored."
    if grade := assessment.grade:
        where = " on the holdout" * _is_graded_on_holdout(assessment)
        yield (
            f"Grade {grade.letter}: worst-case recall minus false-positive rate is "
            f"{grade.margin:.3f}{where}, where flagging everything gives 0."
        )
    if span := _grade_span(assessment):
        yield f"The intervals allow any grade from {span}."
    if precision := wording.field_precision(assessment):
        yield f"Precision would be {precision}."


def _shaded(count: int, total: int, *, right: bool, name: str = "") -> Marked:
    text = f"{count:,} {name}".strip()
    return Marked(text, "good" if right else "bad", count / total if total else 0)


def _confusion(assessment: Assessment) -> ReportTable:
    whole = assessment.whole
    rows: list[Sequence[str | Marked]] = [
        (
            "Positive",
            _shaded(whole.tp, whole.positives, right=True, name="TP"),
            _shaded(whole.fn, whole.positives, right=False, name="FN"),
            f"{whole.unscored_positives:,}",
        ),
        (
            "Negative",
            _shaded(whole.fp, whole.negatives, right=False, name="FP"),
            _shaded(whole.tn, whole.negatives, right=True, name="TN"),
            f"{whole.unscored_negatives:,}",
        ),
    ]
    rows = list(compress(rows, (whole.positives, whole.negatives)))
    return ReportTable("Confusion matrix", ("Label", "Flagged", "Not flagged", "Unscored"), rows)


def _verdicts(assessment: Assessment) -> ReportTable:
    verdicts = list(reversed(OFFICIAL_WORDS))
    rows: list[Sequence[str | Marked]] = []
    for label in assessment.labels:
        said = assessment.three_way.confusion[OFFICIAL_WORDS[label]]
        total = sum(said.values())
        cells = (_shaded(said[OFFICIAL_WORDS[v]], total, right=v is label) for v in verdicts)
        rows.append((capital(label), *cells))
    return ReportTable("Verdicts for each label", ("Label", *(f"Said {v}" for v in verdicts)), rows)


def _three_way(assessment: Assessment) -> ReportTable:
    figures = wording.three_way_figures(assessment)
    header, rows = [*map(capital, figures)], [[*figures.values()]]
    note = "As SkillTrustBench's own scorer defines them, which leaves unscored units out."
    return ReportTable("Official three-way metrics", header, rows, text_columns=0, note=note)


def gate_rows(assessment: Assessment) -> Iterator[Sequence[str | Marked]]:
    """The gates, and then whatever else fails the run."""
    passed, failed = Marked("\u2713 passed", "good", 0.5), Marked("\u2717 failed", "bad")
    for gate in assessment.gates:
        yield gate.gate, passed if gate.passed else failed, gate.detail
    for objection in assessment.objections:
        yield "the run itself", failed, objection


def gates(assessment: Assessment) -> Iterator[Block]:
    if rows := list(gate_rows(assessment)):
        yield ReportTable("", ("Gate", "Result", "Why"), rows, text_columns=3)


def outcomes(assessment: Assessment) -> Iterator[Block]:
    planned, labels = assessment.whole.planned, assessment.labels
    if not assessment.failures:
        yield Paragraph(f"Every planned scan was scored: {planned:,} of {planned:,}.")
    else:
        rows = [
            (
                each.outcome.value,
                wording.commonest(each.reasons),
                *(f"{each.labels.get(label, 0):,}" for label in labels),
                f"{each.count:,}",
            )
            for each in assessment.failures
        ]
        yield Paragraph(
            f"{assessment.whole.unscored:,} of {planned:,} planned scans were not scored. None "
            "counts as a verdict, and the worst case counts each as wrong."
        )
        header = ("Outcome", "Commonest reasons", *map(capital, labels), "Total")
        yield ReportTable("", header, rows, text_columns=2)
    if retries := wording.retries(assessment.run):
        yield Paragraph(f"Retried: {retries}. Time and cost include every try.")
    if caveats := [(wording.caveat(code), f"{n:,}") for code, n in assessment.caveats.items()]:
        note = "A caveat is a limit that a second try would meet again. Its verdict is scored."
        yield ReportTable("", ("Caveat", "Verdicts"), caveats, note=note)


def date(info: RunInfo) -> str:
    return f"{info.provenance.started_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def footer(info: RunInfo) -> str:
    return f"Measured with pytest-skillbench {info.provenance.skillbench_version}".strip() + "."


def method(assessment: Assessment, title: str = "") -> Iterator[Block]:
    """With a title, as for one run of several, the table is folded."""
    info = assessment.run.info
    facts = [*_scanner(info), *_run(assessment), *_corpus(info)]
    rows = [(name, value) for name, value in facts if value]
    yield ReportTable(title, (), rows, text_columns=2, folded=bool(title))
    if info.provenance.command:
        yield Code([f"$ {line}" for line in info.provenance.command.split("\n")])


def _scanner(info: RunInfo) -> Iterator[tuple[str, str | None]]:
    scanner = info.scanner
    source = f", source hash {scanner.source_hash[:_SHORT_HASH]}" if scanner.source_hash else ""
    yield "Scanner", f"{scanner.name}, version {scanner.version or 'unknown'}{source}"
    # Of a command or of someone's predictions, we know only what the profile declares.
    known = scanner.network != "unknown"
    if scanner.model_backed:
        yield "Mode", "model-backed"
        yield "Model", scanner.model or "unknown"
    else:
        yield "Mode", "static" if known else "not declared"
        yield "Model", "none" if known else "none declared"
    if scanner.uploads_to:
        yield "Content uploaded", f"yes, to {scanner.uploads_to}"
    else:
        yield "Content uploaded", "no" if known and not scanner.model else "not declared"
    yield "Other network use", scanner.network
    yield "Settings", ", ".join(f"{name}={value}" for name, value in scanner.settings.items())


def _run(assessment: Assessment) -> Iterator[tuple[str, str | None]]:
    info = assessment.run.info
    yield "Date", date(info)
    yield "Run", f"{info.id} ({info.name})" if info.name else info.id
    yield (
        "Project commit",
        info.provenance.git_commit
        and wording.commit(info.provenance.git_commit, info.provenance.git_dirty),
    )
    yield "Targets", wording.scope(assessment)
    yield "Policy", wording.policy(info)
    blind = (
        "yes: neutral paths, no answer files"
        if info.experiment.blind
        else "no: original names and files"
    )
    yield "Blind", blind
    reach = "only the gateway to its model" if info.scanner.model_backed else "no network"
    confined = f"yes: it saw only its own files and one unit, and had {reach}"
    if info.scanner.adapter != "predictions":  # those scans were made somewhere else
        yield "Sandbox", confined if info.scanner.sandboxed else "no"
    yield (
        "Deadline",
        "none"
        if info.provenance.deadline is None
        else f"{info.provenance.deadline:g} s for each scan",
    )


def _corpus(info: RunInfo) -> Iterator[tuple[str, str | None]]:
    corpus = info.corpus
    revision = f", revision {corpus.revision}" if corpus.revision else ""
    yield "Corpus", f"{corpus.name}{revision}, digest {info.corpus_digest[:_SHORT_HASH]}"
    yield "Source", corpus.url
    yield "Credit", corpus.citation and " ".join(corpus.citation.split())
    yield "Terms", corpus.terms and " ".join(corpus.terms.split())
