"""Checks whether something trivial about a unit, such as a name or a size, gives its label away.

A guesser learns a short list of yes-or-no features, and says yes to a unit that has any of them.
A set of units is the bits of an int, so that counting thousands of them is one operation.
"""

import heapq
import itertools
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_skillbench.analysis.metrics import fisher_tail
from pytest_skillbench.audit.checks import Check, Evidence, GuesserScores, judged, with_examples
from pytest_skillbench.audit.inspection import StagedView, UnitFacts, lines_of, usable
from pytest_skillbench.model.run import PlannedUnit
from pytest_skillbench.model.text import and_more, counted, shortened
from pytest_skillbench.model.unit import Label, Unit, UnitLabel

FOLDS = 5
MAX_RULES = 8
CANDIDATES = 40
# A further rule must be this unlikely by chance, or the list fills with noise.
RULE_CHANCE = 0.01

UnitSet = int

# A feature that marks a tenth of one label, and nothing else, scores this.
MIN_SCORE = 0.55
MAX_CHANCE = 0.02
CLUES_SHOWN = 5
MIN_UNITS = 3
# These two keep the work linear in the size of the corpus.
MAX_FEATURES = 2000
MAX_CUTS = 100

# An answer file is in many units. A rarer name is left to the guesser that sees file names.
MIN_ANSWER_SHARE = 0.1
MAX_WORDS = 100

MIN_LINE_SHARE = 0.1
LINE_GROUPS_SHOWN = 20
# The audit's file gets committed, so it has only enough to recognise a line by, and no address.
LINE_WIDTH = 60
_ADDRESS = re.compile(r"://\S+")

_SCRIPT = re.compile(r".*\.(py|(ba|z)?sh|[cm]?[jt]sx?|ps1|bat|cmd|rb|pl|php|lua|go|rs)", re.I)
_WORD = re.compile(r"[^\W_]+")
_NAME_PART = re.compile(r"([\W_]*)([^\W_]+)")

Features = dict[UnitSet, list[str]]
"""Each set of units, and the features that exactly those units have."""


class Score(NamedTuple):
    balanced_accuracy: float
    """The mean of its recall on the label and on the rest. Chance is 0.5."""
    chance: float
    """The chance of guessing this well with no information, by Fisher's exact test."""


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
        """Scores a guesser, with each unit guessed by rules that were chosen without it."""
        guessed = 0
        for fold in self._folds:
            for rule in _learn(features, self.labelled & ~fold, self.rest & ~fold):
                guessed |= rule & fold
        return self.score(guessed)

    def chance_among(self, score: Score, features: Sequence[UnitSet]) -> float:
        """The chance that one of so many features does this well by accident.

        Cross-validation does not rule that out, since every fold picks the same lucky feature.
        Features too rare or too common ever to do this well are not counted (Tarone's method).
        """
        with_label, without = self.labelled.bit_count(), self.rest.bit_count()
        sizes = Counter(feature.bit_count() for feature in features)
        tries = sum(
            count
            for size, count in sizes.items()
            if fisher_tail(min(size, with_label), size, with_label, without) <= score.chance
        )
        return score.chance * max(tries, 1)

    def rules(self, features: Sequence[UnitSet]) -> list[UnitSet]:
        return _learn(features, self.labelled, self.rest)

    def strongest(self, features: Sequence[UnitSet]) -> list[UnitSet]:
        return _strongest(features, self.labelled, self.rest)


def _learn(features: Sequence[UnitSet], labelled: UnitSet, rest: UnitSet) -> list[UnitSet]:
    """Chooses rules one by one, each the best on the units that no rule covers yet."""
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
    return fisher_tail(
        hits, hits + (guessed & rest).bit_count(), labelled.bit_count(), rest.bit_count()
    )


class FeatureKind(NamedTuple):
    name: str
    features: Features
    is_quantity: bool = False
    whole_names: Sequence[str] = ()
    """Each unit's whole name, where the features are parts of a name."""


class _Clue(NamedTuple):
    label: UnitLabel
    having: UnitSet
    score: float


class _GuesserResult(NamedTuple):
    feature: str
    score: float
    """Its score on the label that it tells best."""
    clues: list[Evidence]
    """The evidence of a leak. Empty if there is none."""


def leaks(facts: Sequence[UnitFacts]) -> tuple[list[Check], list[GuesserScores]]:
    """Checks for leaks before and after blinding. Returns both checks, and guessers' scores."""
    readable = usable(facts)
    search = _LeakSearch([unit for unit, _ in readable])
    if not search.splits:
        why = "There are too few units, or too few labels, to tell a leak from chance."
        return [judged("leaks-unblinded", None, why), judged("leaks-blinded", None, why)], []
    declared = [contents.declared_name for _, contents in readable]
    unblinded = feature_kinds([contents.unblinded for _, contents in readable], declared)
    blinded = feature_kinds([contents.blinded for _, contents in readable], declared)
    before, after = list(map(search.guess, unblinded)), list(map(search.guess, blinded))
    scores = [
        GuesserScores(feature=one.feature, unblinded=one.score, blinded=other.score)
        for one, other in zip(before, after, strict=True)
    ]
    lasting = [clue for guess in after for clue in guess.clues]
    return [
        _leak_check("leaks-unblinded", before, lasting),
        _leak_check("leaks-blinded", after),
    ], scores


def _leak_check(
    check_id: str, guesses: Sequence[_GuesserResult], told: Sequence[Evidence] = ()
) -> Check:
    """Makes the check from its guessers, without the clues that the other check has ``told``."""
    ranked = sorted(guesses, key=lambda guess: guess.score, reverse=True)
    leaking = [guess for guess in ranked if guess.clues]
    if not leaking:
        best = f"The best guesser scores {ranked[0].score:.3f}"
        return judged(check_id, True, f"{best}, which is too near to chance to count.")
    scores = ", ".join(f"{guess.feature} {guess.score:.3f}" for guess in leaking)
    clues = [clue for guess in leaking for clue in guess.clues if clue not in told]
    return judged(check_id, False, f"A guesser beats chance (0.5) with only: {scores}.", *clues)


def telling_lines(units: Sequence[Unit]) -> Check:
    """Names the lines that are common in one label and absent from another."""
    hashes = [np.fromiter(map(hash, lines_of(unit)), np.int64) for unit in units]
    found: dict[frozenset[int], tuple[float, Evidence]] = {}
    could_tell = False
    for label, other in itertools.permutations(sorted({unit.label for unit in units}), 2):
        pair = [at for at, unit in enumerate(units) if unit.label in (label, other)]
        split = OneVersusRest([units[at].label is label for at in pair])
        could_tell |= split.score(split.labelled).chance <= MAX_CHANCE
        size = split.labelled.bit_count()
        common = _common_lines([hashes[at] for at in pair], max(MIN_LINE_SHARE * size, MIN_UNITS))
        for having in (it for it in common if not it & split.rest):
            if split.chance_among(split.score(having), list(common)) > MAX_CHANCE:
                continue
            example, own = units[pair[having.bit_length() - 1]], frozenset(common[having])
            lines = [it.decode(errors="replace") for it in lines_of(example) if hash(it) in own]
            text = (
                f"In {having.bit_count():,} of {size:,} {label} units, such as {example.id}, and"
                f" in none of {counted(split.rest.bit_count(), f'{other} unit')}"
            )
            evidence = with_examples(
                text, [shortened(_ADDRESS.sub("://...", it), LINE_WIDTH) for it in lines]
            )
            found.setdefault(own, (having.bit_count() / size, evidence))
    if not found:
        said = "No line is common in one label and absent from another."
        too_few = "There are too few units, or too few labels, to tell."
        return judged("telling-lines", could_tell or None, said if could_tell else too_few)
    ranked = [it for _, it in sorted(found.values(), key=lambda it: (-it[0], it[1].text))]
    remedy = (
        "Add a line to the dataset's hide_lines, unless it is a part of the attack or the skill."
    )
    more = and_more(len(ranked) - LINE_GROUPS_SHOWN)
    return judged("telling-lines", False, remedy, *ranked[:LINE_GROUPS_SHOWN], *more)


def _common_lines(hashes: Sequence[NDArray[np.int64]], at_least: float) -> dict[UnitSet, list[int]]:
    """Each set of units, and the hashes of the common lines that exactly those units have."""
    values, counts = np.unique(np.concatenate(hashes), return_counts=True)
    common, having = set(values[counts >= at_least].tolist()), defaultdict(list)
    for at, own in enumerate(hashes):
        for line in common.intersection(own.tolist()):
            having[line].append(at)
    grouped = defaultdict(list)
    for line, indexes in having.items():
        grouped[unit_set(indexes, len(hashes))].append(line)
    return grouped


class _LeakSearch:
    def __init__(self, units: Sequence[PlannedUnit]) -> None:
        labels = sorted({unit.label for unit in units})
        self._max_chance = MAX_CHANCE / max(len(labels), 1)
        every = {label: OneVersusRest([unit.label is label for unit in units]) for label in labels}
        # Where even a perfect guess could be luck, finding nothing would prove nothing.
        self.splits = {
            label: split
            for label, split in every.items()
            if split.rest and split.score(split.labelled).chance <= self._max_chance
        }

    def guess(self, kind: FeatureKind) -> _GuesserResult:
        features = list(kind.features)
        scores = {label: it.cross_validate(features) for label, it in self.splits.items()}
        best = max(score.balanced_accuracy for score in scores.values())
        leaking = [it for it in scores if self._is_leak(self.splits[it], scores[it], features)]
        clues = [clue for label in leaking for clue in self._clues(kind, label)]
        clues.sort(key=lambda clue: clue.score, reverse=True)
        # Several words of one file all say the same, and so do neighbouring cuts of a quantity.
        distinct: dict[tuple[str, ...], _Clue] = {}
        for clue in clues:
            distinct.setdefault(tuple(kind.features[clue.having]), clue)
        shown = list(distinct.values())[: 1 if kind.is_quantity else CLUES_SHOWN]
        return _GuesserResult(kind.name, best, [self._describe(kind, clue) for clue in shown])

    def _is_leak(self, split: OneVersusRest, score: Score, features: Sequence[UnitSet]) -> bool:
        is_strong = score.balanced_accuracy >= MIN_SCORE
        return is_strong and split.chance_among(score, features) <= self._max_chance

    def _clues(self, kind: FeatureKind, label: UnitLabel) -> list[_Clue]:
        """The guesser's own rules, and features that would have served in their place."""
        split, features = self.splits[label], list(kind.features)
        strongest = split.strongest(features)[:CLUES_SHOWN]
        telling = [it for it in strongest if self._is_leak(split, split.score(it), features)]
        return [
            _Clue(label, having, split.cross_validate([having]).balanced_accuracy)
            for having in dict.fromkeys(split.rules(features) + telling)
        ]

    def _describe(self, kind: FeatureKind, clue: _Clue) -> Evidence:
        split = self.splits[clue.label]
        hits, others = clue.having & split.labelled, clue.having & split.rest
        text = (
            f"{kind.name.capitalize()} of {hits.bit_count():,} of {split.labelled.bit_count():,}"
            f" {clue.label} units and {others.bit_count():,} of {split.rest.bit_count():,} others"
            f" (alone, {clue.score:.3f})"
        )
        names = sorted(kind.features[clue.having], key=len, reverse=True)
        if kind.whole_names:
            text += f", as in {kind.whole_names[(hits & -hits).bit_length() - 1]}"
        return Evidence(text=text, examples=tuple(names[: 1 if kind.is_quantity else 3]))


def feature_kinds(views: Sequence[StagedView], declared_names: Sequence[str]) -> list[FeatureKind]:
    folders = [view.name for view in views]
    return [
        FeatureKind("folder name", _common_features(map(name_parts, folders)), whole_names=folders),
        FeatureKind("declared name", _common_features(map(name_parts, declared_names))),
        FeatureKind("file names", _common_features(_file_names(view.files) for view in views)),
        FeatureKind("small file's text", _small_file_words(views)),
        FeatureKind(
            "file count", _quantity_features([len(view.files) for view in views], "files"), True
        ),
        FeatureKind("size", _quantity_features([view.size for view in views], "bytes"), True),
    ]


def name_parts(name: str) -> set[str]:
    """Words, separators and pairs of words, with # for any number: __CI_B4 gives __CI_B#."""
    parts = _NAME_PART.findall(re.sub(r"\d+", "0", name[:300]))
    marked = [separator + word for separator, word in parts]
    pairs = map("".join, itertools.pairwise(marked))
    found = {*marked, *pairs, *(word.lower() for _, word in parts), *(it for it, _ in parts if it)}
    return {part.replace("0", "#") for part in found}


def _file_names(files: Iterable[str]) -> Iterator[str]:
    for path in files:
        *folders, file = path.split("/")
        yield from (f"{folder}/" for folder in folders)
        yield file
        if "." in file[1:]:
            yield f"*.{file.rpartition('.')[2]}"


def _small_file_words(views: Sequence[StagedView]) -> Features:
    """What the files that many units have say. A feature is shown as its file's name alone."""

    def files(view: StagedView) -> dict[str, bytes]:
        return {re.sub(r"\d+", "#", name): data for name, data in view.small_files.items()}

    units_with = Counter(name for view in views for name in files(view))
    common = {name for name, count in units_with.items() if count >= MIN_ANSWER_SHARE * len(views)}
    features = _common_features(
        (f"{name}\0{it}" for name in common & own.keys() for it in _words(name, own[name]))
        for own in map(files, views)
    )
    return {
        units: list(dict.fromkeys(it.partition("\0")[0] for it in names))
        for units, names in features.items()
    }


def _words(name: str, data: bytes) -> set[str]:
    """A file's first words and their pairs. Scripts rightly differ, so there only labels count."""
    words = _WORD.findall(data.replace(b"\0", b"").decode(errors="replace").lower())
    labels = set(words).intersection(Label)
    if _SCRIPT.fullmatch(name) or data.startswith(b"#!"):
        return labels
    return {*labels, *words[:MAX_WORDS], *map(" ".join, itertools.pairwise(words[:MAX_WORDS]))}


def _common_features(features_of_units: Iterable[Iterable[str]]) -> Features:
    having, count = defaultdict(list), 0
    for count, features in enumerate(features_of_units, start=1):
        for feature in set(features):
            having[feature].append(count - 1)
    common = [feature for feature in sorted(having) if MIN_UNITS <= len(having[feature]) < count]
    commonest = heapq.nlargest(MAX_FEATURES, common, key=lambda feature: len(having[feature]))
    return _by_units(commonest, lambda feature: unit_set(having[feature], count))


def _quantity_features(values: Sequence[int], noun: str) -> Features:
    """The features "at most", "over" and "exactly", for some of the values."""
    order = sorted(range(len(values)), key=values.__getitem__)
    everyone = (1 << len(values)) - 1
    sets: dict[str, UnitSet] = {}
    at_most, pending = 0, []
    for value, equal in itertools.groupby(order, key=values.__getitem__):
        indexes = list(equal)
        pending += indexes
        if len(pending) * MAX_CUTS >= len(values):
            at_most |= unit_set(pending, len(values))
            pending = []
            sets[f"at most {value:,} {noun}"] = at_most
            sets[f"over {value:,} {noun}"] = everyone ^ at_most
            if len(indexes) >= MIN_UNITS:
                sets[f"exactly {value:,} {noun}"] = unit_set(indexes, len(values))
    return _by_units(sets, sets.__getitem__)


def _by_units(features: Iterable[str], units_of: Callable[[str], UnitSet]) -> Features:
    grouped = defaultdict(list)
    for feature in features:
        grouped[units_of(feature)].append(feature)
    return grouped
