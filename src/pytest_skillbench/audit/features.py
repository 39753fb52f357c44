"""The trivial things about a unit that should say nothing about its label."""

import heapq
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_skillbench.audit.facts import View
from pytest_skillbench.audit.guessing import UnitSet, unit_set

MIN_UNITS = 3
# These two keep the work linear in the size of the corpus.
MAX_FEATURES = 2000
MAX_CUTS = 100

_NAME_PART = re.compile(r"([\W_]*)([^\W_]+)")

Features = dict[UnitSet, list[str]]
"""Each set of units, and the features that exactly those units have."""


class FeatureKind(NamedTuple):
    name: str
    features: Features
    is_quantity: bool = False
    whole_names: Sequence[str] = ()
    """Each unit's, where the features are parts of a name."""


def feature_kinds(views: Sequence[View], declared_names: Sequence[str]) -> list[FeatureKind]:
    folders = [view.name for view in views]
    return [
        FeatureKind("folder name", _shared(map(name_parts, folders)), whole_names=folders),
        FeatureKind("declared name", _shared(map(name_parts, declared_names))),
        FeatureKind("file names", _shared(_file_names(view.files) for view in views)),
        FeatureKind("file count", _cuts([len(view.files) for view in views], "files"), True),
        FeatureKind("size", _cuts([view.size for view in views], "bytes"), True),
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


def _shared(features_of_units: Iterable[Iterable[str]]) -> Features:
    having, count = defaultdict(list), 0
    for count, features in enumerate(features_of_units, start=1):
        for feature in set(features):
            having[feature].append(count - 1)
    common = [feature for feature in sorted(having) if MIN_UNITS <= len(having[feature]) < count]
    commonest = heapq.nlargest(MAX_FEATURES, common, key=lambda feature: len(having[feature]))
    return _by_units(commonest, lambda feature: unit_set(having[feature], count))


def _cuts(values: Sequence[int], noun: str) -> Features:
    """At most, over and exactly each of some values."""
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
