"""The written report of one run: its order, its headline figures, and how the run was made."""

from collections.abc import Iterator
from datetime import UTC
from functools import partial

from pytest_skillbench.analysis.assessment import Assessment, of_units_in_sight
from pytest_skillbench.analysis.breakdowns import patterns
from pytest_skillbench.analysis.rules import Rescore
from pytest_skillbench.model.errors import EXIT_FAILED, EXIT_PASSED, EXIT_STOPPED
from pytest_skillbench.model.files import REPORT_SIGNATURE
from pytest_skillbench.model.run import RunInfo
from pytest_skillbench.model.text import counted
from pytest_skillbench.reports import breakdown, mistakes, results, wording
from pytest_skillbench.reports.comparison import comparison_in_full
from pytest_skillbench.reports.document import (
    Block,
    Code,
    Document,
    Fact,
    Paragraph,
    Tile,
    facts,
    sections,
)
from pytest_skillbench.reports.notices import notices
from pytest_skillbench.reports.robustness import ROBUST_NAMES, variants_in_full
from pytest_skillbench.reports.unlabelled import flag_rate_tile, flag_rates
from pytest_skillbench.reports.wording import METRIC_NAMES, capital, figure
from pytest_skillbench.store.loading import Quotes

_QUOTING = "This report quotes the scanner's messages, which may hold text of the samples."
_SHORT_HASH = 12
_RESULTS = {EXIT_PASSED: "passed", EXIT_FAILED: "failed", EXIT_STOPPED: "unfinished"}
_FOLDED = ("Families", "Patterns", "Spread of scores", "Time and cost", "Method")


def run_report(
    assessment: Assessment, quotes: Quotes | None = None, rescore: Rescore | None = None
) -> Document:
    visible, info = of_units_in_sight(assessment), assessment.run.info
    found = patterns(visible.run, visible.main_facets)
    rescoring = partial(rescore, info) if rescore else None
    troubles = [*results.troubles(assessment)]
    spent = facts(*results.spending(assessment))
    return Document(
        title=f"{wording.scanner_name(info)} on {info.corpus.name}",
        subtitle=f"{capital(wording.scope(assessment))}. {date(info)}. {wording.policy(info)}",
        notices=notices(assessment) + ([] if quotes is None else [_QUOTING]),
        tiles=list(_tiles(assessment)),
        sections=sections(
            ("Against the baseline", comparison_in_full(assessment)),
            ("Gates", results.gates(assessment)),
            (
                "Results",
                () if assessment.unlabelled and not assessment.labels else _results(assessment),
            ),
            ("Unlabelled units", flag_rates(assessment)),
            ("Outcomes", facts(results.scored(assessment), *troubles) if troubles else ()),
            ("Holdout", _holdout(assessment)),
            ("Variants", variants_in_full(assessment)),
            ("Corrections", results.corrections(assessment)),
            ("Next steps", mistakes.next_steps(assessment, visible, found, rescoring)),
            ("Facets", breakdown.by_facet(assessment)),
            ("Repeats", [*facts(*breakdown.repeats(assessment)), *breakdown.flipped(assessment)]),
            ("Scores", breakdown.scores(assessment)),
            ("Wrong and unscored", mistakes.cases(visible, quotes)),
            ("Families", breakdown.families(assessment)),
            ("Patterns", mistakes.common_patterns(visible, found)),
            ("Spread of scores", breakdown.score_histograms(assessment)),
            ("Time and cost", [*spent, *breakdown.time_histogram(assessment)]),
            ("Method", method(assessment)),
            folded=_FOLDED,
        ),
        footer=footer(info),
    )


def _tiles(assessment: Assessment) -> Iterator[Tile]:
    for metric in ("recall", "fpr"):
        if (rate := assessment.rates[metric]).value is not None:
            notes = [f"95%: {wording.interval(rate, digits=2)}"]
            if assessment.whole.unscored:
                notes.append(f"worst case: {figure(rate.worst)}")
            yield Tile(capital(METRIC_NAMES[metric]), figure(rate.value), notes)
    for metric, rate in assessment.robustness.rates.items() if assessment.robustness else ():
        if rate.value is not None:
            notes = [f"95%: {wording.interval(rate, digits=2)}", "over all variants"]
            yield Tile(capital(ROBUST_NAMES[metric]), figure(rate.value), notes)
    if (field := assessment.precision_at_prevalence).low is not None:
        name, span = capital(results.field_precision_name(assessment)), wording.interval(field, 2)
        here = f"on this corpus: {figure(assessment.rates['precision'].value)}"
        if field.value is None:
            yield Tile(name, span, ["too uncertain for one figure", here])
        else:
            yield Tile(name, figure(field.value), [f"95%: {span}", here])
    yield from flag_rate_tile(assessment)
    scans = assessment.planned_scans
    coverage = figure((scans - assessment.unscored) / scans if scans else None)
    yield Tile("Coverage", coverage, [f"scored {results.scored(assessment).text}"])
    if assessment.gates or assessment.exit_code != EXIT_PASSED:
        # By the exit code, since every gate may hold and the run still fail.
        passed, total = sum(gate.passed for gate in assessment.gates), len(assessment.gates)
        notes = [f"{passed} of {counted(total, 'gate')} passed" if total else "no gate was set"]
        if assessment.objections:
            notes.append("see Gates for why")
        yield Tile("Result", _RESULTS[assessment.exit_code], notes)


def _results(assessment: Assessment) -> Iterator[Block]:
    yield from results.rates(assessment)
    yield from results.matrices(assessment)
    yield from results.three_way(assessment)
    yield from facts(*results.grade(assessment))


def _holdout(assessment: Assessment) -> Iterator[Block]:
    if not assessment.holdout:
        return
    text = "Whole families are held out, to show whether work on the other units carries over."
    if not assessment.names_holdout:
        text += " This report's lists, patterns and advice leave them out. --holdout puts them in."
    yield Paragraph(text)
    yield from results.holdout(assessment)


def date(info: RunInfo) -> str:
    return f"{info.provenance.started_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def footer(info: RunInfo) -> str:
    return f"{REPORT_SIGNATURE} {info.provenance.skillbench_version}".strip() + "."


def method(assessment: Assessment, title: str = "") -> Iterator[Block]:
    """With a title, as for one run of several, the table is folded."""
    info = assessment.run.info
    said = [*_scanner(info), *_run(assessment), *_corpus(info)]
    every = (Fact(name, value or "") for name, value in said)
    yield from facts(*every, title=title, folded=bool(title))
    if info.provenance.command:
        files = ", ".join(info.provenance.configuration)
        needs = [f"# In a folder with the project's {files}"] if files else []
        yield Code([*needs, *(f"$ {line}" for line in info.provenance.command.split("\n"))])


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
