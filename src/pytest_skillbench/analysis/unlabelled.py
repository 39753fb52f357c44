"""How many unlabelled units a scanner flags: overall, by rule, and against a baseline.

A flag rate is kept as a tally of negatives, so it has the intervals and worst cases of ``fpr``.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pytest_skillbench.analysis.comparison.pairing import same_content
from pytest_skillbench.analysis.gates import EVERY_VALUE, Gate
from pytest_skillbench.analysis.metrics import Marks, Tally, family_of, tally
from pytest_skillbench.model.run import PlannedUnit, Run, opaque_id

NO_RULE = "(no rule)"
"""Stands for the rule of a scan that flags its unit and names none."""
_FIELDS = {True: "fp", False: "tn", None: "unscored_negatives"}


class Flag(NamedTuple):
    """What one scan said of a unit."""

    unit: PlannedUnit
    raised: bool | None
    """None if the scan is unscored."""
    rules: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class FlagChange:
    """The scans of the same files in two runs, less those that the baseline left unscored."""

    before: Sequence[Flag]
    after: Sequence[Flag]

    @property
    def units(self) -> int:
        return len({it.unit.id for it in self.after})

    @property
    def base(self) -> float:
        return sum(it.raised is True for it in self.before) / len(self.before)

    @property
    def head(self) -> float:
        """The worst case, in which an unscored scan is a flag."""
        return sum(it.raised is not False for it in self.after) / len(self.after)

    def moved_to(self, raised: bool | None) -> list[str]:
        """The ids of the units that are newly flagged, cleared or, for None, unscored."""
        pairs = zip(self.before, self.after, strict=True)
        ids = (new.unit.id for old, new in pairs if new.raised is raised is not old.raised)
        return [*dict.fromkeys(ids)]


@dataclass(frozen=True, slots=True)
class UnlabelledFigures:
    """A run's figures on its unlabelled units."""

    units: int
    whole: Tally
    by_rule: dict[str, Tally]
    """Counts only the flagged scans in which the rule fired. The loudest rule comes first."""
    change: FlagChange | None


def unlabelled_figures(run: Run, base: Run | None) -> UnlabelledFigures | None:
    """None if the run has no unlabelled unit."""
    if not (flags := flags_of(run)):
        return None
    units = len({it.unit.id for it in flags})
    change = flag_change(base, run) if base else None
    return UnlabelledFigures(units, _tally(flags), _by_rule(flags), change)


def flags_of(run: Run) -> list[Flag]:
    flags = run.info.policy.flags
    return [Flag(row.unit, flags(row.result), row.rules) for row in run.unlabelled_rows]


def flag_change(base: Run, head: Run) -> FlagChange | None:
    """Pairs the baseline's unlabelled units, so that uploads which come and go move nothing.

    A unit that has since been labelled harmless stays in, or that label would hide its new flag.
    For the same reason, one that a correction has since excluded counts as unscored.
    """
    policy = head.info.policy
    old_policy = base.info.policy.overridden(policy.positive)
    earlier = {(row.unit.id, row.repeat): row for row in base.unlabelled_rows}
    before, after = [], []
    for row in head.original_rows if earlier else ():
        old = earlier.get((row.unit.id, row.repeat))
        if not old or policy.is_positive(row.unit.label) or not same_content(old.unit, row.unit):
            continue
        if (was_raised := old_policy.flags(old.result)) is not None:
            before.append(Flag(row.unit, was_raised, old.rules))
            after.append(Flag(row.unit, policy.flags(row.result), row.rules))
    excluded = {opaque_id(it.id) for it in head.info.corpus.corrections if it.label is None}
    for old in earlier.values() if excluded else ():
        if opaque_id(old.unit.id) in excluded and old_policy.flags(old.result) is False:
            before.append(Flag(old.unit, False, old.rules))
            after.append(Flag(old.unit, None, ()))
    return FlagChange(before, after) if after else None


def gated_parts(gate: Gate, flags: Sequence[Flag], rules: Iterable[str]) -> dict[str, Tally]:
    """The tallies that a gate bounds. ``rules`` are those known to exist, quiet ones included."""
    if not gate.on_rule:
        grouped = defaultdict(list)
        for flag in flags:
            for name in gate.parts_of(flag.unit):
                grouped[name].append(flag)
        return {name: _tally(each) for name, each in grouped.items()}
    parts = dict.fromkeys(rules, _with_flags(_tally(flags), 0)) | _by_rule(flags)
    if gate.value == EVERY_VALUE:
        return parts or {NO_RULE: _tally(flags)}
    wanted = (gate.value or "").casefold()
    return {f"for {rule}": part for rule, part in parts.items() if rule.casefold() == wanted}


def deltas(gate: Gate, change: FlagChange, rules: Iterable[str]) -> dict[str, float]:
    """The change in each rate that a gate bounds, had the unscored scans gone against it."""
    rules = {*rules, *_by_rule(change.before), *_by_rule(change.after)}
    before, after = (gated_parts(gate, side, rules) for side in (change.before, change.after))
    return {
        # A difference of two rates carries rounding error, which must not decide a tie.
        name: round((part.fp + part.unscored * (not gate.is_floor) - before[name].fp) / size, 12)
        for name, part in after.items()
        if (size := part.planned)
    }


def _tally(flags: Iterable[Flag]) -> Tally:
    return tally(Marks(family_of(it.unit), (_FIELDS[it.raised],)) for it in flags)


def _by_rule(flags: Sequence[Flag]) -> dict[str, Tally]:
    whole = _tally(flags)
    fired = Counter(rule for it in flags if it.raised for rule in it.rules or [NO_RULE])
    loudest_first = sorted(fired, key=lambda rule: (-fired[rule], rule))
    return {rule: _with_flags(whole, fired[rule]) for rule in loudest_first}


def _with_flags(whole: Tally, count: int) -> Tally:
    """The same scans and families, of which only this many count as flagged."""
    return replace(whole, fp=count, tn=whole.fp + whole.tn - count)
