"""The written report of one run: its order, its headline figures, and how the run was made."""

from collections.abc import Iterator, Sequence
from datetime import UTC

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.breakdowns import patterns
from pytest_skillbench.analysis.context import flag_everything
from pytest_skillbench.analysis.judging import GateResult
from pytest_skillbench.analysis.three_way import OFFICIAL_WORDS
from pytest_skillbench.model.run import RunInfo
from pytest_skillbench.model.scan import Outcome
from pytest_skillbench.reports import breakdown, mistakes, wording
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
from pytest_skillbench.store.reader import Quotes

_QUOTING = "This report quotes the scanner's messages, which may hold text of the samples."
_SHORT_HASH = 12


def run_report(assessment: Assessment, quotes: Quotes | None = None) -> Document:
    info, comparison = assessment.run.info, assessment.comparison
    found = patterns(assessment.run, assessment.main_facets)
    return Document(
        title=f"{wording.scanner_name(info)} on {info.corpus.name}",
        subtitle=f"{wording.capital(wording.scope(assessment))}. {date(info)}.",
        notices=wording.notices(assessment) + ([] if quotes is None else [_QUOTING]),
        tiles=list(tiles(assessment)),
        sections=sections(
            ("Against the baseline", against_baseline(comparison) if comparison else ()),
            ("Results", results(assessment)),
            ("Gates", gates(assessment)),
            ("Next steps", mistakes.next_steps(assessment, found)),
            ("Outcomes", outcomes(assessment)),
            ("Facets", breakdown.by_facet(assessment)),
            ("Families", breakdown.families(assessment)),
            ("Repeats", breakdown.repeats(assessment)),
            ("Patterns", mistakes.common_patterns(assessment, found)),
            ("Scores", breakdown.scores(assessment)),
            ("Time and cost", breakdown.spending(assessment)),
            ("Wrong and unscored", mistakes.cases(assessment, quotes)),
            ("Method", method(assessment)),
        ),
        footer=footer(info),
    )


def tiles(assessment: Assessment) -> Iterator[Tile]:
    if grade := assessment.grade:
        name = "Worst-case grade" if assessment.whole.unscored else "Grade"
        yield Tile(name, grade.letter, f"recall - FPR = {grade.margin:.2f}")
    for metric in ("recall", "fpr", "precision"):
        if (rate := assessment.rates[metric]).value is not None:
            span = f"95%: {rate.low:.2f} to {rate.high:.2f}"
            yield Tile(capital(METRIC_NAMES[metric]), figure(rate.value), span)
    scored = f"{assessment.outcomes[Outcome.SCORED]:,} of {assessment.whole.planned:,}"
    yield Tile("Coverage", figure(assessment.rates["coverage"].value), scored)
    if gates := assessment.gates:
        passed = sum(gate.passed for gate in gates)
        word = "passed" if passed == len(gates) else "failed"
        yield Tile("Gates", word, f"{passed} of {len(gates)} passed")


def results(assessment: Assessment) -> Iterator[Block]:
    yield Paragraph(" ".join(_in_words(assessment)))
    floor = flag_everything(assessment.whole)
    rows = [
        (
            capital(METRIC_NAMES[metric]),
            figure((rate := assessment.rates[metric]).value),
            wording.interval(rate),
            figure(rate.worst),
            figure(floor.get(metric)),
        )
        for metric in wording.shown_metrics(assessment)
    ]
    note = (
        f"{wording.policy(assessment.run.info)} Values are over scored units. The worst case "
        "counts every unscored unit as wrong. The last column is a scanner that flags every unit."
    )
    header = ("Metric", "Value", "95% interval", "Worst case", "Flag all")
    yield ReportTable("", header, rows, note=note)
    yield _confusion(assessment)
    yield _verdicts(assessment)
    if assessment.run.info.corpus.three_way:
        yield _three_way(assessment)


def _in_words(assessment: Assessment) -> Iterator[str]:
    whole, info = assessment.whole, assessment.run.info
    units = "units" if info.repeats == 1 else "scans"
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
        yield (
            f"Grade {grade.letter}: worst-case recall minus false-positive rate is "
            f"{grade.margin:.3f}, where flagging everything gives 0."
        )
    if (precision := assessment.precision_at_prevalence.value) is not None:
        yield f"Precision would be {figure(precision)} {wording.prevalence(assessment)}."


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
    official = assessment.three_way
    figures = {
        "Coverage": official.coverage,
        "Accuracy": official.accuracy,
        "Macro F1": official.macro_f1,
        "Malicious recall": official.malicious_recall,
        "Non-normal recall": official.non_normal_recall,
    }
    note = "As SkillTrustBench's own scorer defines them, which leaves unscored units out."
    row = [f"{value:.3f}" for value in figures.values()]
    return ReportTable(
        "Official three-way metrics", list(figures), [row], text_columns=0, note=note
    )


def gate_row(gate: GateResult) -> Sequence[str | Marked]:
    result = Marked("\u2713 passed", "good", 0.5) if gate.passed else Marked("\u2717 failed", "bad")
    return gate.gate, result, gate.detail


def gates(assessment: Assessment) -> Iterator[Block]:
    if rows := [gate_row(gate) for gate in assessment.gates]:
        yield ReportTable("", ("Gate", "Result", "Figure"), rows, text_columns=3)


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
    if caveats := [(wording.caveat(code), f"{n:,}") for code, n in assessment.caveats.items()]:
        note = "A caveat is a limit that a second try would meet again. Its verdict is scored."
        yield ReportTable("", ("Caveat", "Verdicts"), caveats, note=note)


def date(info: RunInfo) -> str:
    return f"{info.started_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def footer(info: RunInfo) -> str:
    return f"Measured with pytest-skillbench {info.skillbench_version}".strip() + "."


def method(assessment: Assessment, title: str = "") -> Iterator[Block]:
    """With a title, as for one run of several, the table is folded."""
    info = assessment.run.info
    facts = [*_scanner(info), *_run(assessment), *_corpus(info)]
    rows = [(name, value) for name, value in facts if value]
    yield ReportTable(title, (), rows, text_columns=2, folded=bool(title))
    if info.command:
        yield Code([f"$ {line}" for line in info.command.split("\n")])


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
    yield "Project commit", info.git_commit
    yield "Targets", wording.scope(assessment)
    yield "Policy", wording.policy(info)
    blind = "yes: neutral paths, no answer files" if info.blind else "no: original names and files"
    yield "Blind", blind
    yield "Deadline", "none" if info.deadline is None else f"{info.deadline:g} s for each scan"


def _corpus(info: RunInfo) -> Iterator[tuple[str, str | None]]:
    corpus = info.corpus
    revision = f", revision {corpus.revision}" if corpus.revision else ""
    yield "Corpus", f"{corpus.name}{revision}, digest {info.corpus_digest[:_SHORT_HASH]}"
    yield "Source", corpus.url
    yield "Credit", corpus.citation and " ".join(corpus.citation.split())
    yield "Terms", corpus.terms and " ".join(corpus.terms.split())
