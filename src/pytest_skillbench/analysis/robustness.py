"""Whether verdicts survive variants: the robust rates, and what each variant changed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pytest_skillbench.analysis.comparison.changes import change_of
from pytest_skillbench.analysis.comparison.pairing import Pair, pair_of, rows_by_unit
from pytest_skillbench.analysis.comparison.significance import (
    Move,
    holm,
    moves_of,
    repeats_disagree,
    sign_flip_p,
)
from pytest_skillbench.analysis.gates import EVERY_VALUE, ROBUST, Gate
from pytest_skillbench.analysis.metrics import Marks, Rate, Tally, family_of, tally
from pytest_skillbench.model.combination import COMBINATION
from pytest_skillbench.model.run import Row, Run, is_opaque

Key = TypeVar("Key")

ALPHA = 0.05
"""How often a scanner's own noise may get any variant called harmful, or any rule brittle."""


@dataclass(frozen=True, slots=True)
class VariantEffect:
    """What one variant did, beside the originals. The counts are of units."""

    applied: int
    not_applied: int
    unscored: int
    """Those whose original has a verdict, and whose variant has none."""
    catches_lost: int
    catches_gained: int
    false_alarms_gained: int
    false_alarms_lost: int
    harmful: bool
    """It made verdicts wrong, and not by the scanner's own noise."""
    vanished: dict[str, int]
    """The rules that no longer fired, commonest first. Noise and held-out units are left out."""
    appeared: dict[str, int]
    rates: dict[str, Rate]
    """The robust rates over the units that it applied to, with this variant alone."""

    @property
    def harm(self) -> int:
        return self.catches_lost + self.false_alarms_gained + self.unscored

    @property
    def changed_a_verdict(self) -> bool:
        return bool(self.harm or self.catches_gained or self.false_alarms_lost)


@dataclass(frozen=True, slots=True)
class Robustness:
    rates: dict[str, Rate]
    """``robust_recall`` and ``robust_fpr``. An unscored form counts as wrong in every figure."""
    deterministic: bool
    effects: dict[str, VariantEffect]
    """By the variant's name."""
    flipped: list[str]
    """The ids of the variants in sight that a harmful change made wrong."""

    @property
    def vanished(self) -> Counter[str]:
        """The brittle rules, each with the number of variants of units on which it vanished."""
        return sum((Counter(it.vanished) for it in self.effects.values()), Counter())

    @property
    def appeared(self) -> Counter[str]:
        return sum((Counter(it.appeared) for it in self.effects.values()), Counter())


def robustness(run: Run) -> Robustness | None:
    """None for a run without variants."""
    if not (names := run.info.experiment.variants):
        return None
    originals, policy, scanner = rows_by_unit(run.rows), run.info.policy, run.info.scanner
    pairs: dict[str, list[Pair]] = {name: [] for name in names}
    for rows in rows_by_unit(run.variant_rows).values():
        unit = rows[0].unit
        if unit.variant in pairs and unit.original in originals:
            pairs[unit.variant].append(pair_of(originals[unit.original], rows, policy, policy))
    declared = scanner.deterministic and not scanner.model_backed
    steady = declared and not any(map(repeats_disagree, pairs.values()))
    moves = {
        name: moves_of(each, count_failures=False, trust_replay=False, same_build=False)
        for name, each in pairs.items()
    }
    harmful = _harmful(moves, steady=steady)
    # A rule also leaves a combination's findings when its member is no longer asked.
    names_rules = scanner.adapter != COMBINATION
    vanished, appeared = _rule_changes(moves if names_rules else {}, steady=steady)
    effects = {}
    for name in names:
        flips = Counter((it.pair.positive, it.is_right) for it in moves[name] if it.flipped)
        forms = (
            [old, new] for it in pairs[name] for old, new in zip(it.base, it.head, strict=True)
        )
        effects[name] = VariantEffect(
            applied=len(pairs[name]),
            not_applied=len(originals) - len(pairs[name]),
            unscored=sum(it.after.count(None) > it.before.count(None) for it in pairs[name]),
            catches_lost=flips[True, False],
            catches_gained=flips[True, True],
            false_alarms_gained=flips[False, False],
            false_alarms_lost=flips[False, True],
            harmful=name in harmful,
            vanished=dict(vanished[name].most_common()),
            appeared=dict(appeared[name].most_common()),
            rates=_rates(run, [*forms]),
        )
    broken = (it.pair.unit.id for name in harmful for it in moves[name] if _went_wrong(it))
    flipped = [unit_id for unit_id in broken if not is_opaque(unit_id)]
    return Robustness(_rates(run, _forms(run)), steady, effects, flipped)


def robust_parts(gate: Gate, run: Run) -> dict[str, Tally]:
    """The tallies that a gate on a robust rate bounds. One that no variant entered is left out."""
    grouped: dict[str, list[Sequence[Row]]] = defaultdict(list)
    for forms in _forms(run):
        original, *variants = forms
        if not gate.on_variant:
            for name in gate.parts_of(original.unit):
                grouped[name].append(forms)
        for row in variants if gate.on_variant else ():
            if str(gate.value).lower() in (EVERY_VALUE, row.unit.variant):
                name = str(row.unit.variant) if gate.value == EVERY_VALUE else ""
                grouped[name].append([original, row])
    return {name: _tally(run, each, gate.metric) for name, each in grouped.items()}


def _forms(run: Run) -> list[list[Row]]:
    """Each original's scan, followed by its variants' scans of the same repeat."""
    forms = {(row.unit.id, row.repeat): [row] for row in run.rows}
    for row in run.variant_rows:
        forms.get((str(row.unit.original), row.repeat), []).append(row)
    return [*forms.values()]


def _tally(run: Run, units: Sequence[Sequence[Row]], metric: str) -> Tally:
    """Counts a unit as right only if every form is. It is empty if no unit has a variant."""
    positive = ROBUST[metric] == "recall"
    units = [it for it in units if run.info.policy.is_positive(it[0].unit.label) is positive]
    unscored = "unscored_positives" if positive else "unscored_negatives"
    marked = []
    for forms in units:
        cells = [run.cell(row) for row in forms]
        worst = min(cells, key=lambda cell: 1 if cell is None else 0 if cell.wrong else 2)
        marked.append(Marks(family_of(forms[0].unit), (worst or unscored,)))
    return tally(marked if any(len(forms) > 1 for forms in units) else ())


def _rates(run: Run, units: Sequence[Sequence[Row]]) -> dict[str, Rate]:
    rates = dict.fromkeys(ROBUST, Rate(None, None, None, None, None))
    for metric, plain in ROBUST.items():
        worst, best = _tally(run, units, metric).extremes(plain)
        if worst and best:
            rates[metric] = Rate(worst.value, worst.low, worst.high, worst.value, best.value)
    return rates


def _went_wrong(move: Move) -> bool:
    return move.flipped and move.was_right


def _harmful(moves: Mapping[str, Sequence[Move]], *, steady: bool) -> list[str]:
    """The variants that made verdicts wrong, those that made most so first."""
    losses = {name: sum(map(_went_wrong, each)) for name, each in moves.items()}
    if not steady:
        nets = {
            (name, side): [(it.pair.family, it.net) for it in each if it.pair.positive is side]
            for name, each in moves.items()
            for side in (True, False)
        }
        real = {name for (name, _), way in _beyond_noise(nets) if way < 0}
        losses = {name: count for name, count in losses.items() if name in real}
    return sorted(filter(losses.__getitem__, losses), key=lambda name: -losses[name])


def _rule_changes(
    moves: Mapping[str, Sequence[Move]], *, steady: bool
) -> tuple[dict[str, Counter[str]], dict[str, Counter[str]]]:
    """For each variant, on how many units in sight each rule vanished, and appeared."""
    nets: dict[tuple[str, str], list[tuple[str, int]]] = defaultdict(list)
    for name, each in moves.items():
        for move in each:
            pair = move.pair
            differs = any(a.rules != b.rules for a, b in zip(pair.base, pair.head, strict=True))
            if differs and not is_opaque(pair.unit.id):
                change = change_of(move)
                for rule in change.rules:
                    nets[name, rule].append((pair.family, 1 if rule in change.appeared else -1))
    real = set() if steady else set(_beyond_noise(nets))
    vanished: dict[str, Counter[str]] = defaultdict(Counter)
    appeared: dict[str, Counter[str]] = defaultdict(Counter)
    for (name, rule), changes in sorted(nets.items()):
        for _, way in changes:
            if steady or ((name, rule), way) in real:
                (appeared if way > 0 else vanished)[name][rule] += 1
    return vanished, appeared


def _beyond_noise(nets: Mapping[Key, Iterable[tuple[str, int]]]) -> Iterator[tuple[Key, int]]:
    """Each key whose families lean further one way than chance allows, with that way: 1 or -1.

    If a variant changes nothing, its scan and the original's could be swapped. Noise then goes
    either way equally often, however much of it there is.
    """
    votes = {}
    for key, each in nets.items():
        by_family: Counter[str] = Counter()
        for family, net in each:
            by_family[family] += net
        if leanings := [1 if net > 0 else -1 for net in by_family.values() if net]:
            votes[key] = leanings
    is_real = holm([*map(sign_flip_p, votes.values())], ALPHA)
    for (key, leanings), real in zip(votes.items(), is_real, strict=True):
        if real:
            yield key, 1 if sum(leanings) > 0 else -1
