"""A guesser that sees only yes-or-no features, and how well it tells one label from the rest.

It learns a short list of features, and says yes to a unit that has any of them. A set of units is
the bits of an int, so that counting thousands of them is one operation.
"""

import heapq
import math
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

FOLDS = 5
MAX_RULES = 8
CANDIDATES = 40
# A further rule must be this unlikely by chance, or the list fills with noise.
RULE_CHANCE = 0.01

UnitSet = int


class Score(NamedTuple):
    balanced_accuracy: float
    """The mean of its recall on the label and on the rest. Chance is 0.5."""
    chance: float
    """Of guessing at least this well with no information, by Fisher's exact test."""


def unit_set(indexes: Iterable[int], count: int) -> UnitSet:
    bits = bytearray(count // 8 + 1)
    for index in indexes:
        bits[index >> 3] |= 1 << (index & 7)
    return int.from_bytes(bits, "little")


class OneVersusRest:
    """One label against the rest, with the folds that every guesser is tested on."""

    def __init__(self, has_label: Sequence[bool]) -> None:
        count = len(has_label)
        self.labelled = unit_set((index for index in range(count) if has_label[index]), count)
        self.rest = ((1 << count) - 1) ^ self.labelled
        order = random.Random(0).sample(range(count), count)
        order.sort(key=has_label.__getitem__)  # so that each fold gets its share of both
        self._folds = [unit_set(order[fold::FOLDS], count) for fold in range(FOLDS)]

    def score(self, guessed: UnitSet) -> Score:
        chance = _chance(guessed, self.labelled, self.rest)
        return Score(0.5 + _gain(guessed, self.labelled, self.rest) / 2, chance)

    def cross_validate(self, features: Sequence[UnitSet]) -> Score:
        """Each unit is guessed by rules that were chosen without it."""
        guessed = 0
        for fold in self._folds:
            for rule in _learn(features, self.labelled & ~fold, self.rest & ~fold):
                guessed |= rule & fold
        return self.score(guessed)

    def luck(self, score: Score, features: Sequence[UnitSet]) -> float:
        """The chance that one of so many features does this well by accident.

        Cross-validation does not rule that out, since every fold picks the same lucky feature.
        Features too rare or too common ever to do this well are not counted (Tarone's method).
        """
        with_label, without = self.labelled.bit_count(), self.rest.bit_count()
        sizes = Counter(feature.bit_count() for feature in features)
        tries = sum(
            count
            for size, count in sizes.items()
            if _tail(min(size, with_label), size, with_label, without) <= score.chance
        )
        return score.chance * max(tries, 1)

    def rules(self, features: Sequence[UnitSet]) -> list[UnitSet]:
        return _learn(features, self.labelled, self.rest)

    def strongest(self, features: Sequence[UnitSet]) -> list[UnitSet]:
        return _strongest(features, self.labelled, self.rest)


def _learn(features: Sequence[UnitSet], labelled: UnitSet, rest: UnitSet) -> list[UnitSet]:
    """Greedy: each rule is the one that gains most on the units that no rule covers yet."""
    if not labelled or not rest:
        return []
    candidates = _strongest(features, labelled, rest)
    rules: list[UnitSet] = []
    uncovered = labelled | rest
    while candidates and len(rules) < MAX_RULES:
        gain, rule = max((_gain(it & uncovered, labelled, rest), it) for it in candidates)
        is_noise = _chance(rule, labelled & uncovered, rest & uncovered) > RULE_CHANCE
        if gain <= 0 or (rules and is_noise):
            break
        rules.append(rule)
        uncovered &= ~rule
    return rules


def _strongest(features: Sequence[UnitSet], labelled: UnitSet, rest: UnitSet) -> list[UnitSet]:
    return heapq.nlargest(CANDIDATES, features, key=lambda it: _gain(it, labelled, rest))


def _gain(guessed: UnitSet, labelled: UnitSet, rest: UnitSet) -> float:
    """Recall minus false-positive rate."""
    recall = (guessed & labelled).bit_count() / labelled.bit_count()
    return recall - (guessed & rest).bit_count() / rest.bit_count()


def _chance(guessed: UnitSet, labelled: UnitSet, rest: UnitSet) -> float:
    hits = (guessed & labelled).bit_count()
    return _tail(hits, hits + (guessed & rest).bit_count(), labelled.bit_count(), rest.bit_count())


def _tail(hits: int, drawn: int, with_label: int, without: int) -> float:
    """The hypergeometric chance of at least that many hits."""
    all_draws = _log_choose(with_label + without, drawn)
    tail = 0.0
    for more in range(hits, min(drawn, with_label) + 1):
        ways = _log_choose(with_label, more) + _log_choose(without, drawn - more)
        term = math.exp(ways - all_draws)
        tail += term
        is_falling = more * (with_label + without) > drawn * with_label
        if is_falling and term <= tail * 1e-12:
            break
    return min(tail, 1.0)


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
