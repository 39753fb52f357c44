"""The dataset key holdout: which families are kept out of sight."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_skillbench.corpora.joining import DATASET_FACET, with_facet
from pytest_skillbench.corpora.measuring import found_families, measure
from pytest_skillbench.model.unit import DEV, HOLDOUT, PART_FACET, Corpus, Unit
from pytest_skillbench.staging.digest_cache import DigestCache

_DIGITS = re.compile(r"\d+")


def with_holdout(corpus: Corpus, name: str, shares: Mapping[str, float]) -> Corpus:
    """Gives units the facet ``part``. ``shares`` has one for each dataset that has units.

    A family's part follows from a hash of its name, and from nothing else in the corpus or the
    run. So every machine agrees, new families move no old ones, and a larger share only adds.
    """
    if not any(shares.values()):
        return corpus

    def dataset_of(unit: Unit) -> str:
        return unit.facets[DATASET_FACET][0] if corpus.parts else name

    def own_name(unit: Unit) -> str:
        """As its own dataset has it, so that joining datasets moves nothing."""
        prefix = "" if dataset_of(unit) == name else f"{dataset_of(unit)}/"
        return (unit.family or unit.id).removeprefix(prefix)

    parts: dict[str, str] = {}
    for family in _families(corpus):
        if share := max(shares[dataset_of(unit)] for unit in family):
            # The first name, since a numbered corpus grows at its end.
            first = min(map(own_name, family), key=lambda it: (_in_counting_order(it), it))
            part = HOLDOUT if _draw(first) < share else DEV
            parts |= dict.fromkeys((unit.id for unit in family), part)
    units = (with_facet(unit, PART_FACET, parts.get(unit.id)) for unit in corpus.units)
    info = corpus.info.model_copy(update={"holdout": True})
    return replace(corpus, info=info, units=tuple(units))


def _families(corpus: Corpus) -> list[list[Unit]]:
    """Of the whole corpus, blinded, and one kind at a time, so that no option changes them."""
    by_kind: dict[Sequence[str], list[Unit]] = defaultdict(list)
    for unit in corpus.units:
        by_kind[unit.facets["kind"]].append(unit)
    cache = DigestCache(corpus, blind=True)
    families = defaultdict(list)
    for kind, units in by_kind.items():
        measured = [(unit, measure(unit, True, cache)) for unit in units if not unit.family]
        found = found_families(measured, True, cache)
        for unit in units:
            family = unit.family or found.get(unit.id)
            families[kind, family, None if family else unit.id].append(unit)
    cache.save()
    return list(families.values())


def _in_counting_order(name: str) -> str:
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name)


def _draw(name: str) -> float:
    """From 0 to 1. To change this would show users the units that they have kept out of sight."""
    digest = hashlib.blake2b(f"holdout:{name}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest) / 2**64
