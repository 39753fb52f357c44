"""What corrections do to a run: its figures without them, and what a baseline has not accepted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pytest_skillbench.analysis.metrics import Tally, marks, tally
from pytest_skillbench.model.run import PlannedUnit, Row, Run, RunInfo
from pytest_skillbench.model.scan import Failed, Outcome
from pytest_skillbench.model.text import abridged, counted, printable
from pytest_skillbench.model.unit import HOLDOUT, PART_FACET, Correction, is_held_out

EXCLUDED = Failed(
    outcome=Outcome.NOT_SCANNED, reason="excluded", message="A correction excluded this unit."
)


@dataclass(frozen=True, slots=True)
class Corrected:
    relabelled: int
    """Of the run's units."""
    excluded: int
    """Of the corpus's units, since nothing says whether a subset would have held them."""
    published: Tally
    """The run on the published labels."""


def corrected(run: Run) -> Corrected | None:
    """None if the corpus has no corrections."""
    corrections = run.info.corpus.corrections
    if not corrections:
        return None
    planned = {row.unit.id for row in run.rows}
    marked = (marks(row, run.info.policy) for row in as_published(run).rows)
    return Corrected(
        relabelled=sum(it.id in planned for it in corrections),
        excluded=sum(it.label is None for it in corrections),
        published=tally(marked, run.info.repeats),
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
        replace(row, unit=_published(row.unit, it)) if (it := corrections.get(row.unit.id)) else row
        for row in run.rows
    ]
    excluded = [it for it in corrections.values() if it.label is None]
    if len(rows) == info.scope.corpus_units * info.repeats:
        repeats = range(1, info.repeats + 1)
        rows += [Row(_unplanned(it), EXCLUDED, repeat) for it in excluded for repeat in repeats]
        rows.sort(key=lambda row: (row.unit.id, row.repeat))
    return replace(run, rows=tuple(rows)).with_info(
        corpus=info.corpus.model_copy(update={"corrections": (), "as_published": True}),
        scope=info.scope.model_copy(
            update={"corpus_units": info.scope.corpus_units + len(excluded)}
        ),
        early_decisions=(),
    )


def _published(unit: PlannedUnit, correction: Correction) -> PlannedUnit:
    return replace(unit, label=correction.published, label_source=correction.published_source)


def _unplanned(correction: Correction) -> PlannedUnit:
    facets = {PART_FACET: (HOLDOUT,)} if correction.held_out else {}
    return _published(PlannedUnit(correction.id, correction.published, facets), correction)


def unaccepted_corrections(base: RunInfo, head: Run) -> Iterator[str]:
    """An objection, unless the baseline was made with the same corrections.

    A comparison cannot see past them: an excluded unit is not paired, and a new label turns a
    fresh miss into a fix. No gate replaces this, so a correction always shows in the baseline.
    """
    before = {it.id: it.label for it in base.corpus.corrections}
    now = {it.id: it for it in head.info.corpus.corrections}
    new = [it for it in now.values() if it.id not in before or before[it.id] != it.label]
    # Taking a label back can hide a regression just as well.
    withdrawn = {
        row.unit.id: is_held_out(row.unit.facets)
        for row in head.rows
        if row.unit.id not in now and before.get(row.unit.id) not in (None, row.unit.label)
    }
    changes = {
        "excluded": {it.id: it.held_out for it in new if it.label is None},
        "relabelled": {it.id: it.held_out for it in new if it.label},
        "back on the published label": withdrawn,
    }
    if said := [_listed(units, change) for change, units in changes.items() if units]:
        yield printable(
            f"The corrections differ from the baseline's: {'; '.join(said)}. That could hide a "
            "regression. If they are right, accept them with --skillbench-update-baseline."
        )


def _listed(is_hidden: dict[str, bool], change: str) -> str:
    names = [unit_id for unit_id, hidden in is_hidden.items() if not hidden]
    held_out = len(is_hidden) - len(names)
    examples = abridged(names, 3) + [f"{held_out:,} held out"] * bool(held_out)
    return f"{counted(len(is_hidden), 'unit')} {change} ({', '.join(examples)})"
