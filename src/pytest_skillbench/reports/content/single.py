"""The report of one run."""

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.patterns import patterns
from pytest_skillbench.reports import wording
from pytest_skillbench.reports.content import (
    advice,
    breakdown,
    change,
    disclosure,
    distributions,
    mistakes,
    overview,
)
from pytest_skillbench.reports.document import Document, sections
from pytest_skillbench.store.reader import Quotes

_QUOTING = "This report quotes the scanner's messages, which may hold text of the samples."


def run_report(assessment: Assessment, quotes: Quotes | None = None) -> Document:
    info, comparison = assessment.run.info, assessment.comparison
    found = patterns(assessment.run, assessment.main_facets)
    return Document(
        title=f"{wording.scanner_name(info)} on {info.corpus.name}",
        subtitle=f"{wording.capital(wording.scope(assessment))}. {disclosure.date(info)}.",
        notices=wording.notices(assessment) + ([] if quotes is None else [_QUOTING]),
        tiles=list(overview.tiles(assessment)),
        sections=sections(
            ("Against the baseline", change.against_baseline(comparison) if comparison else ()),
            ("Results", overview.results(assessment)),
            ("Gates", overview.gates(assessment)),
            ("Next steps", advice.next_steps(assessment, found)),
            ("Outcomes", overview.outcomes(assessment)),
            ("Facets", breakdown.by_facet(assessment)),
            ("Families", breakdown.families(assessment)),
            ("Repeats", breakdown.repeats(assessment)),
            ("Patterns", mistakes.common_patterns(assessment, found)),
            ("Scores", distributions.scores(assessment)),
            ("Time and cost", distributions.spending(assessment)),
            ("Wrong and unscored", mistakes.cases(assessment, quotes)),
            ("Method", disclosure.method(assessment)),
        ),
        footer=disclosure.footer(info),
    )
