"""Works out a run's figures as they would be without its corpus's corrections."""

from dataclasses import dataclass, replace

from pytest_skillbench.analysis.metrics import Tally, marks, tally
from pytest_skillbench.model.run import PlannedUnit, Row, Run
from pytest_skillbench.model.scan import Failed, Outcome
from pytest_skillbench.model.unit import HOLDOUT, PART_FACET, UNLABELLED, Correction

EXCLUDED = Failed(
    outcome=Outcome.NOT_SCANNED, reason="excluded", message="A correction excluded this unit."
)


@dataclass(frozen=True, slots=True)
class Corrected:
    relabelled: int
    """How many of the run's units have another label."""
    excluded: int
    """How many of the corpus's units are excluded, whether or not a subset would hold them."""
    published: Tally
    """The run on the published labels."""


def corrected(run: Run) -> Corrected | None:
    """What the corrections change in a run, or None if its corpus has none."""
    corrections = run.info.corpus.corrections
    if not corrections:
        return None
    planned = {row.unit.id for row in run.rows}
    marked = (marks(row, run.info.policy) for row in as_published(run).rows)
    return Corrected(
        relabelled=sum(it.id in planned for it in corrections),
        excluded=sum(it.label is None for it in corrections),
        published=tally(marked),
    )


def as_published(run: Run) -> Run:
    """The same scans on the published labels.

    Excluded units come back unscored, so that the worst case counts them as wrong. They stay
    out of a subset, which may never have held them.
    """
    info = run.info
    corrections = {it.id: it for it in info.corpus.corrections}
    if not corrections:
        return run
    rows = [
        replace(row, unit=_published(row.unit, it)) if it else row
        for row in run.all_rows
        for it in [corrections.get(row.unit.original or row.unit.id)]
        if not (it and row.unit.variant and it.published is UNLABELLED)  # those have no variants
    ]
    excluded = [it for it in corrections.values() if it.label is None]
    if len(run.original_rows) == info.scope.corpus_size * info.experiment.repeats:
        repeats = range(1, info.experiment.repeats + 1)
        rows += [Row(_unplanned(it), EXCLUDED, repeat) for it in excluded for repeat in repeats]
    gained = sum(
        (it.published is not UNLABELLED) - (it.label is not None) for it in corrections.values()
    )
    unlabelled = info.scope.corpus_unlabelled + len(excluded) - gained
    sizes = {"corpus_units": info.scope.corpus_units + gained, "corpus_unlabelled": unlabelled}
    return run.with_rows(rows).with_info(
        corpus=info.corpus.model_copy(update={"corrections": (), "as_published": True}),
        scope=info.scope.model_copy(update=sizes),
        early_decisions=(),
    )


def _published(unit: PlannedUnit, correction: Correction) -> PlannedUnit:
    return replace(unit, label=correction.published, label_source=correction.published_source)


def _unplanned(correction: Correction) -> PlannedUnit:
    facets = {PART_FACET: (HOLDOUT,)} if correction.held_out else {}
    return _published(PlannedUnit(correction.id, correction.published, facets), correction)
