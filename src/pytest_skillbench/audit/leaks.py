"""Whether a name, a file name, a file count or a size gives the label away."""

from collections.abc import Sequence
from typing import NamedTuple

from pytest_skillbench.audit.checks import Check, Evidence, GuesserScores, judged
from pytest_skillbench.audit.facts import UnitFacts, usable
from pytest_skillbench.audit.features import FeatureKind, feature_kinds
from pytest_skillbench.audit.guessing import Contest, Score, UnitSet
from pytest_skillbench.model.run import PlannedUnit
from pytest_skillbench.model.unit import Label

# A feature that marks a tenth of one label, and nothing else, scores this.
MIN_SCORE = 0.55
MAX_CHANCE = 0.02
CLUES_SHOWN = 5


class _Clue(NamedTuple):
    label: Label
    having: UnitSet
    score: float


class _Guessed(NamedTuple):
    feature: str
    score: float
    """For the label that it tells best."""
    clues: list[Evidence]
    """Empty unless it is a leak."""


def leaks(facts: Sequence[UnitFacts]) -> tuple[list[Check], list[GuesserScores]]:
    readable = usable(facts)
    hunt = _Hunt([unit for unit, _ in readable])
    if not hunt.contests:
        why = "There are too few units, or too few labels, to tell a leak from chance."
        return [judged("leaks-unblinded", None, why), judged("leaks-blinded", None, why)], []
    declared = [contents.declared_name for _, contents in readable]
    unblinded = feature_kinds([contents.unblinded for _, contents in readable], declared)
    blinded = feature_kinds([contents.blinded for _, contents in readable], declared)
    before, after = list(map(hunt.guess, unblinded)), list(map(hunt.guess, blinded))
    scores = [
        GuesserScores(feature=one.feature, unblinded=one.score, blinded=other.score)
        for one, other in zip(before, after, strict=True)
    ]
    lasting = [clue for guess in after for clue in guess.clues]
    return [_check("leaks-unblinded", before, lasting), _check("leaks-blinded", after)], scores


def _check(check_id: str, guesses: Sequence[_Guessed], told: Sequence[Evidence] = ()) -> Check:
    """``told`` are clues that the other check lists."""
    ranked = sorted(guesses, key=lambda guess: guess.score, reverse=True)
    leaking = [guess for guess in ranked if guess.clues]
    if not leaking:
        best = f"The best guesser scores {ranked[0].score:.3f}"
        return judged(check_id, True, f"{best}, which is too near to chance to count.")
    scores = ", ".join(f"{guess.feature} {guess.score:.3f}" for guess in leaking)
    clues = [clue for guess in leaking for clue in guess.clues if clue not in told]
    return judged(check_id, False, f"A guesser beats chance (0.5) with only: {scores}.", *clues)


class _Hunt:
    def __init__(self, units: Sequence[PlannedUnit]) -> None:
        labels = sorted({unit.label for unit in units})
        self._max_chance = MAX_CHANCE / max(len(labels), 1)
        every = {label: Contest([unit.label is label for unit in units]) for label in labels}
        # Where even a perfect guess could be luck, finding nothing would prove nothing.
        self.contests = {
            label: contest
            for label, contest in every.items()
            if contest.rest and contest.score(contest.labelled).chance <= self._max_chance
        }

    def guess(self, kind: FeatureKind) -> _Guessed:
        features = list(kind.features)
        scores = {label: it.cross_validate(features) for label, it in self.contests.items()}
        best = max(score.balanced_accuracy for score in scores.values())
        leaking = [it for it in scores if self._is_leak(self.contests[it], scores[it], features)]
        clues = [clue for label in leaking for clue in self._clues(kind, label)]
        clues.sort(key=lambda clue: clue.score, reverse=True)
        # Neighbouring cuts of a quantity all say the same.
        shown = clues[: 1 if kind.is_quantity else CLUES_SHOWN]
        return _Guessed(kind.name, best, [self._describe(kind, clue) for clue in shown])

    def _is_leak(self, contest: Contest, score: Score, features: Sequence[UnitSet]) -> bool:
        is_strong = score.balanced_accuracy >= MIN_SCORE
        return is_strong and contest.luck(score, features) <= self._max_chance

    def _clues(self, kind: FeatureKind, label: Label) -> list[_Clue]:
        """The guesser's own rules, and features that would have served in their place."""
        contest, features = self.contests[label], list(kind.features)
        strongest = contest.strongest(features)[:CLUES_SHOWN]
        telling = [it for it in strongest if self._is_leak(contest, contest.score(it), features)]
        return [
            _Clue(label, having, contest.cross_validate([having]).balanced_accuracy)
            for having in dict.fromkeys(contest.rules(features) + telling)
        ]

    def _describe(self, kind: FeatureKind, clue: _Clue) -> Evidence:
        contest = self.contests[clue.label]
        hits, others = clue.having & contest.labelled, clue.having & contest.rest
        text = (
            f"{kind.name.capitalize()} of {hits.bit_count():,} of {contest.labelled.bit_count():,}"
            f" {clue.label} units and {others.bit_count():,} of {contest.rest.bit_count():,} others"
            f" (alone, {clue.score:.3f})"
        )
        names = sorted(kind.features[clue.having], key=len, reverse=True)
        if kind.whole_names:
            text += f", as in {kind.whole_names[(hits & -hits).bit_length() - 1]}"
        return Evidence(text=text, examples=tuple(names[: 1 if kind.is_quantity else 3]))
