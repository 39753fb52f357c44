"""The summary that ends a run: a screenful of its report's blocks, and what to run next."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.model.policy import Cell
from pytest_skillbench.model.run import is_opaque
from pytest_skillbench.model.text import abridged, counted
from pytest_skillbench.reports import breakdown, results, wording
from pytest_skillbench.reports.comparison import comparison_in_brief
from pytest_skillbench.reports.document import Block, Document, Fact, facts, sections
from pytest_skillbench.reports.next_commands import next_commands
from pytest_skillbench.reports.notices import notices
from pytest_skillbench.reports.robustness import variants_in_brief
from pytest_skillbench.reports.unlabelled import RULES_IN_BRIEF, RULES_IN_FULL, flag_rates

_FIRST_FEW = 3
_VERBOSE_FEW = 10


def summary(assessment: Assessment, *, db: Path | None = None, verbose: bool = False) -> Document:
    """``db`` is the database, if the commands that it suggests have to name it."""
    info = assessment.run.info
    scanner = wording.scanner_name(info) + ", sandboxed," * bool(info.scanner.sandboxed)
    name = f" ({info.name})" if info.name else ""
    # Rates of one scan say nothing, and unlabelled units have a table of their own.
    has_rates = assessment.whole.planned > 1 or not assessment.planned_scans
    rates = results.rates(assessment, brief=not verbose) if has_rates else ()
    details = facts(
        results.scored(assessment),
        *results.troubles(assessment),
        *(_breakdowns(assessment, verbose=verbose) if has_rates else ()),
        *(_examples(assessment) if verbose else ()),
        *results.spending(assessment, brief=not verbose),
    )
    return Document(
        title=f"{scanner} on {info.corpus.name}: {wording.scope(assessment)}",
        subtitle=f"Run {info.id}{name}. {wording.policy(info)}",
        notices=notices(assessment),
        sections=sections(
            ("", [*_counts(assessment), *rates]),
            ("", results.holdout(assessment) if has_rates else ()),
            ("", flag_rates(assessment, RULES_IN_FULL if verbose else RULES_IN_BRIEF)),
            ("", details),
            ("", results.three_way(assessment) if verbose else ()),
            ("", breakdown.risks(assessment) if verbose else ()),
            ("", variants_in_brief(assessment)),
            ("", comparison_in_brief(assessment)),
            ("", results.gates(assessment)),
            ("", facts(*next_commands(assessment, db))),
        ),
    )


def _counts(assessment: Assessment) -> Iterator[Block]:
    whole, cells = assessment.whole, []
    if whole.positives:
        cells += [f"caught (TP) {whole.tp:,}", f"missed (FN) {whole.fn:,}"]
    if whole.negatives:
        cells += [f"false alarms (FP) {whole.fp:,}", f"cleared (TN) {whole.tn:,}"]
    yield from facts(Fact("", cells))


def _breakdowns(assessment: Assessment, *, verbose: bool) -> Iterator[Fact]:
    yield from breakdown.weakest(assessment, _VERBOSE_FEW if verbose else _FIRST_FEW)
    yield from breakdown.repeats(assessment)
    if verbose:
        yield from breakdown.recall_by_family(assessment)
        yield from breakdown.curve_areas(assessment)
        yield from results.grade(assessment)


def _examples(assessment: Assessment) -> Iterator[Fact]:
    """A few wrong units of each kind. Held-out ones are only counted."""
    run = assessment.run
    for name, ids in (
        ("Missed", [row.unit.id for row in assessment.misses]),
        ("False alarms", [row.unit.id for row in assessment.false_alarms]),
        ("Flipped", assessment.repeats.flipping if assessment.repeats else ()),
    ):
        yield Fact(name, abridged([*dict.fromkeys(ids)], _FIRST_FEW))
    held_out = {(row.unit.id, run.cell(row)) for row in run.rows if is_opaque(row.unit.id)}
    cells = Counter(cell for _, cell in held_out)
    if cells[Cell.FN] or cells[Cell.FP]:
        alarms = counted(cells[Cell.FP], "false alarm")
        yield Fact("Held out", f"{cells[Cell.FN]:,} missed and {alarms}, not named")
