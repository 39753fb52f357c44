"""Counts the false alarms and catches that each rule decides."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_skillbench.model.policy import Cell
from pytest_skillbench.model.run import Run, RunInfo
from pytest_skillbench.model.scan import Scored


@dataclass(frozen=True)
class Rescoring:
    """A run's scans, each judged again without each rule that fired in it."""

    results: Mapping[tuple[str, str | None], Scored] = field(default_factory=dict)
    """By scan id and rule. One that could not be worked out is absent."""
    estimate: bool = False
    """The profile does not say that the worst finding decides, but the whole run fits that."""
    unknown: str | None = None
    """Why no rule's effect is known."""


Rescore = Callable[[RunInfo], Rescoring]
"""Works it out for a stored run."""


class Effect(NamedTuple):
    """How many flagged units would be cleared without a rule."""

    false_alarms: int
    catches: int


def rule_effects(run: Run, rescoring: Rescoring) -> dict[str, Effect | None]:
    """The effect of each rule that fired on a flagged unit, or None where it is unknown.

    The macro ``effects_of`` in store/schema/views.sql says the same; a test holds them equal.
    """
    cleared: dict[str, dict[Cell, set[str]]] = defaultdict(lambda: defaultdict(set))
    unknown = set()
    for row in run.rows:
        if (cell := run.cell(row)) is not Cell.FP and cell is not Cell.TP:
            continue
        for rule in row.rules:
            result, units = rescoring.results.get((row.scan_id or "", rule)), cleared[rule][cell]
            if result is None or (flags := run.info.policy.flags(result)) is None:
                unknown.add(rule)
            elif not flags:
                units.add(row.unit.id)
    return {
        rule: None if rule in unknown else Effect(len(units[Cell.FP]), len(units[Cell.TP]))
        for rule, units in sorted(cleared.items())
    }
