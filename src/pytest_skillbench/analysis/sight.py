"""Takes held-out units out of an assessment's lists, and leaves its figures whole."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from pytest_skillbench.analysis.assessment import Assessment, assess
from pytest_skillbench.analysis.breakdowns import Breakdown
from pytest_skillbench.analysis.comparison import Comparison
from pytest_skillbench.analysis.comparison.changes import rule_changes
from pytest_skillbench.analysis.comparison.pairing import Unpaired
from pytest_skillbench.model.run import Run
from pytest_skillbench.model.text import counted
from pytest_skillbench.model.unit import HOLDOUT, PART_FACET, is_held_out

_ASKS_FOR_HOLDOUT = re.compile(rf"-k .*(?<![\w/.-])(?<!not ){HOLDOUT}(?![\w/.-])", re.IGNORECASE)


def hidden_ids(assessment: Assessment) -> frozenset[str]:
    """Empty if the user asked for them, with --holdout or with -k holdout."""
    run = assessment.run
    own = _held_out(run)
    is_selected = own and any(map(_ASKS_FOR_HOLDOUT.match, run.info.scope.filters))
    if assessment.names_holdout or is_selected:
        return frozenset()
    corrected = (it.id for it in run.info.corpus.corrections if it.held_out)
    planned = {row.unit.id for row in run.rows}
    unplanned = _held_out(assessment.baseline) - planned if assessment.baseline else ()
    return own.union(corrected, unplanned)


def _held_out(run: Run) -> frozenset[str]:
    return frozenset(row.unit.id for row in run.rows if is_held_out(row.unit.facets))


def in_sight(assessment: Assessment) -> Assessment:
    """For showing, never for judging. Only its ``run`` still has the hidden units."""
    if not (hidden := hidden_ids(assessment)):
        return assessment
    repeats, families, comparison = assessment.repeats, assessment.families, assessment.comparison
    if repeats:
        flipping = tuple(it for it in repeats.flipping if it not in hidden)
        repeats = replace(repeats, flipping=flipping)
    if families:
        groups = tuple(it for it in families.groups if it.example not in hidden)
        families = families.model_copy(update={"groups": groups})
    values = _values_in_sight(assessment.run, hidden)
    facets: Breakdown = {
        facet: {value: part for value, part in parts.items() if value in values[facet]}
        for facet, parts in assessment.facets.items()
    }
    return replace(
        assessment,
        misses=[row for row in assessment.misses if row.unit.id not in hidden],
        false_alarms=[row for row in assessment.false_alarms if row.unit.id not in hidden],
        facets=facets,
        main_facets=[facet for facet in assessment.main_facets if facets[facet]],
        repeats=repeats,
        families=families,
        comparison=comparison and _comparison_in_sight(comparison, hidden, values),
    )


def of_units_in_sight(assessment: Assessment) -> Assessment:
    """Figures and all, for advice: a pattern in the held-out misses would give them away too."""
    if not (hidden := hidden_ids(assessment)):
        return assessment
    rows = tuple(row for row in assessment.run.rows if row.unit.id not in hidden)
    return assess(replace(assessment.run, rows=rows).with_info(gates=(), baseline=None))


def _values_in_sight(run: Run, hidden: Collection[str]) -> dict[str, set[str]]:
    """A facet value that only hidden units have may be a name, such as their author's."""
    values = defaultdict(set, {PART_FACET: {HOLDOUT}})
    for row in run.rows:
        if row.unit.id not in hidden:
            for facet, each in row.unit.facets.items():
                values[facet].update(each)
    return values


def _comparison_in_sight(
    comparison: Comparison, hidden: Collection[str], values: dict[str, set[str]]
) -> Comparison:
    fixed, regressed, drifted = (
        tuple(it for it in changes if it.id not in hidden)
        for changes in (comparison.fixed, comparison.regressed, comparison.drifted)
    )
    unpaired = {
        cause: tuple(it for it in ids if it not in hidden) for cause, ids in comparison.unpaired
    }
    counts = {
        "fixed": len(comparison.fixed) - len(fixed),
        "regressed": len(comparison.regressed) - len(regressed),
        "drifted": len(comparison.drifted) - len(drifted),
        "not paired": sum(len(ids) - len(unpaired[cause]) for cause, ids in comparison.unpaired),
    }
    notes = comparison.notes
    if said := [f"{counted(count, 'unit')} {how}" for how, count in counts.items() if count]:
        notes += (f"Held out, and so not listed: {', '.join(said)}.",)
    return comparison.model_copy(
        update={
            "fixed": fixed,
            "regressed": regressed,
            "drifted": drifted,
            "rules": rule_changes(fixed, regressed),
            "unpaired": Unpaired(**unpaired),
            "facets": tuple(it for it in comparison.facets if it.value in values[it.facet]),
            "notes": notes,
        }
    )
