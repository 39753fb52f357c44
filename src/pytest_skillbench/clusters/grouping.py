"""Finds the lines, hosts and file names that missed units share, and that benign units lack."""

import base64
import heapq
import posixpath
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from pytest_skillbench.analysis.rules import Effect, Rescoring
from pytest_skillbench.model.run import PlannedUnit, Run
from pytest_skillbench.store.unit_details import DecidingFinding

Trait = bytes
"""A line, or else a host or a file name behind a prefix that no line can start with."""

HOST, FILE_NAME = b"\nhost\n", b"\nfile\n"
MIN_MISSES = 2
BENIGN_COST = 3
"""A trait that is in one more benign unit has to explain this many more misses."""

# A registry adds these. They name the publisher, which says nothing of what a skill does.
_REGISTRY_FILES = ("_meta.json", ".clawhub/origin.json", ".clawdhub/origin.json")
_MIN_LINE_LETTERS = 10
_COMPANIONS = 3
_COMPANION_SHARE = 0.9
_URL = re.compile(rb"://(?:[\w.:%-]{1,200}+@)?([\w.-]{4,253}+)(?::\d++)?(/[\w./%~+@-]{0,500}+)?")
# It starts with a literal, which makes the search many times faster.
_IP_ENDING = re.compile(rb"\.\d{1,3}\.\d{1,3}\.\d{1,3}(?!\.?\w)")
_IP_START = re.compile(rb"(?<![\w.])\d{1,3}\Z")
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{24,}")
_DOWNLOAD = re.compile(rb"[\w.%+-]+\.[a-z][a-z0-9]{1,4}")
_LETTER = re.compile(rb"[A-Za-z\x80-\xff]")
# Near-copies share their harmless lines too. These signs choose among traits that count the same.
_SIGNS = re.compile(
    rb"://|\| ?(?:ba|z)?sh\b|\$\(|[A-Za-z0-9+/]{40}|~/\.|\.(?:zip|exe|env)\b"
    rb"|\b(?:curl|wget|base64|eval|exec|sudo|chmod|subprocess|password|secret|ignore)\b",
    re.IGNORECASE,
)

_Key = TypeVar("_Key")


@dataclass(frozen=True, slots=True)
class SharedTrait:
    """A trait, with the units that have it."""

    trait: Trait
    misses: list[str]
    """The ids of all the misses that have it."""
    benign: list[str]

    @property
    def kind(self) -> str:
        return self.trait.split(b"\n")[1].decode() if self.trait.startswith(b"\n") else "line"

    @property
    def text(self) -> bytes:
        return self.trait.removeprefix(HOST).removeprefix(FILE_NAME)


@dataclass(frozen=True, slots=True)
class MissCluster:
    lead: SharedTrait
    new: list[str]
    """Its misses that no earlier cluster has."""
    companions: list[SharedTrait]
    """What else nearly all of those have, in case it makes the better rule."""


@dataclass(frozen=True, slots=True)
class Occurrence:
    """A place where a trait occurs."""

    unit_id: str
    file: str
    line: int | None = None
    text: bytes = b""
    encoded: bool = False
    """The line has it only in base64."""


@dataclass(frozen=True, slots=True)
class MatchedLine:
    text: bytes | None
    """None if the finding names no line, or the unit's files are not as they were."""
    example: DecidingFinding
    false_alarms: int
    catches: int
    """On which the same rule matched the same text."""


@dataclass(frozen=True, slots=True)
class AlarmCluster:
    rule: str | None
    false_alarms: list[str]
    new: list[str]
    """Its false alarms that no earlier cluster has."""
    effect: Effect | None
    """None if it is unknown."""
    lines: list[MatchedLine]


@dataclass(frozen=True, slots=True)
class Clusters:
    """A run's wrong units, and the clusters that they form."""

    run: Run
    units: dict[str, PlannedUnit]
    """By id, without those that are held out."""
    held_out: int
    """How many units were left out as held out."""
    misses: list[str]
    false_alarms: list[str]
    negatives: list[str]
    miss_clusters: list[MissCluster]
    occurrences: dict[Trait, Occurrence]
    """One for the lead of each cluster of misses."""
    alarm_clusters: list[AlarmCluster]
    rescoring: Rescoring
    unread: dict[str, str]
    """Why each of these units' text could not be used."""
    corpus_problem: str | None

    def families(self, ids: Iterable[str]) -> int:
        return len({self.units[unit_id].family or unit_id for unit_id in ids})


def traits_of(name: str, text: bytes) -> set[Trait]:
    """A file's name, its stripped lines, and the hosts and downloads that it names."""
    if name in _REGISTRY_FILES:
        return set()
    traits = set(map(bytes.strip, text.splitlines()))
    traits.add(FILE_NAME + posixpath.basename(name).encode(errors="backslashreplace"))
    traits.update(_addresses(text))
    if b"base64" in text or b"b64" in text or b"atob" in text:
        traits.update(_addresses(_decoded(text)))
    return traits


def _addresses(text: bytes) -> Iterator[Trait]:
    for host, path in set(_URL.findall(text)):
        if b"." not in (host := host.lower().strip(b".")):
            continue
        yield HOST + host
        if parts := [part for part in path.rstrip(b".").split(b"/") if part]:
            # On a host that everyone uses, such as a forge, the account is what stands out.
            yield HOST + host + b"/" + parts[0]
            if _DOWNLOAD.fullmatch(parts[-1][-255:]):
                yield FILE_NAME + parts[-1]
    for ending in _IP_ENDING.finditer(text):
        if start := _IP_START.search(text, max(ending.start() - 3, 0), ending.start()):
            yield HOST + start[0] + ending[0]


def _decoded(text: bytes) -> bytes:
    """The text's base64, decoded: a campaign's copies differ in it, but hide the same address."""
    blobs = _BASE64.findall(text)
    return b"\n".join(base64.b64decode(it + b"==") for it in blobs if len(it) % 4 != 1)


def first_occurrence(
    shared: SharedTrait, unit_id: str, name: str, text: bytes
) -> Occurrence | None:
    """Where one file first has the trait, if it does."""
    if shared.trait not in traits_of(name, text):
        return None
    if shared.trait not in traits_of(name, b""):
        for number, line in enumerate(text.split(b"\n"), 1):
            is_plain = shared.trait in (*map(bytes.strip, line.splitlines()), *_addresses(line))
            if is_plain or shared.trait in _addresses(_decoded(line)):
                return Occurrence(unit_id, name, number, line.strip(), encoded=not is_plain)
    return Occurrence(unit_id, name)


def cluster_misses(
    misses: Iterable[tuple[str, set[Trait]]], benign: Iterable[tuple[str, set[Trait]]]
) -> list[MissCluster]:
    """Picks the traits that cover the most misses and the fewest benign units.

    Each unit is an id and its traits. Benign units are read only if the misses share any.
    """
    holders = _shared_traits(misses)
    hits: dict[Trait, list[str]] = defaultdict(list)
    wanted = set(holders)
    for unit_id, traits in benign if wanted else ():
        for trait in traits & wanted:
            hits[trait].append(unit_id)
    shared = {trait: SharedTrait(trait, ids, hits.get(trait, [])) for trait, ids in holders.items()}
    useful = [it for it in shared.values() if len(it.misses) - _cost(it) >= MIN_MISSES]
    useful.sort(key=_preference)
    held_by = defaultdict(list)
    for index, each in enumerate(useful):
        for unit_id in each.misses:
            held_by[unit_id].append(index)

    clusters = []
    options = {index: each.misses for index, each in enumerate(useful)}
    for chosen, new in greedy_cover(options, MIN_MISSES, lambda index: _cost(useful[index])):
        counts = Counter(index for unit_id in new for index in held_by[unit_id])
        common = sorted(it for it in counts if counts[it] >= _COMPANION_SHARE * len(new))
        others = _companions(useful[chosen], (useful[index] for index in common))
        clusters.append(MissCluster(useful[chosen], new, others))
    return clusters


def greedy_cover(
    options: Mapping[_Key, Collection[str]],
    least: int = 1,
    cost: Callable[[_Key], int] = lambda _: 0,
) -> Iterator[tuple[_Key, list[str]]]:
    """Again and again, the option that adds the most ids less its cost, with the ids that it adds.

    The earlier option wins a tie. It ends when none is worth ``least``.
    """
    keys, covered = list(options), set[str]()
    heap = [(cost(key) - len(options[key]), index) for index, key in enumerate(keys)]
    heapq.heapify(heap)
    # An option's worth only ever falls, so it is counted again only when it comes to the top.
    while heap:
        hoped, index = heapq.heappop(heap)
        new = [unit_id for unit_id in options[keys[index]] if unit_id not in covered]
        worth = len(new) - cost(keys[index])
        if worth < least:
            continue
        if worth < -hoped:
            heapq.heappush(heap, (-worth, index))
        else:
            covered.update(new)
            yield keys[index], new


def _shared_traits(units: Iterable[tuple[str, set[Trait]]]) -> dict[Trait, list[str]]:
    """The traits that several units have, each with those units' ids."""
    # Most lines occur once, so only a hash of each is kept until it is seen again.
    seen: set[int] = set()
    repeated: dict[int, Trait] = {}
    hashes = {}
    for unit_id, traits in units:
        by_hash = dict(zip(map(hash, traits), traits, strict=True))
        for key in seen.intersection(by_hash).difference(repeated):
            repeated[key] = by_hash[key]
        seen.update(by_hash)
        hashes[unit_id] = array("q", by_hash)
    telling = {key for key, trait in repeated.items() if _says_enough(trait)}
    holders = defaultdict(list)
    for unit_id, keys in hashes.items():
        for key in telling.intersection(keys):
            holders[repeated[key]].append(unit_id)
    return holders


def _says_enough(trait: Trait) -> bool:
    if trait.startswith(b"\n"):
        return trait.lower() != FILE_NAME + b"skill.md"
    return len(_LETTER.findall(trait, 0, 200)) >= _MIN_LINE_LETTERS


def _cost(shared: SharedTrait) -> int:
    return BENIGN_COST * len(shared.benign)


def _preference(shared: SharedTrait) -> tuple[object, ...]:
    """The likeliest to make a rule comes first: a bare host, or else a long line full of signs."""
    is_host = shared.kind == "host"
    signs = 0 if is_host else len(set(_SIGNS.findall(shared.text, 0, 2000)))
    length = len(shared.trait) if is_host else -min(len(shared.trait), 200)
    return len(shared.benign), not is_host, -signs, -len(shared.misses), length, shared.trait


def _companions(lead: SharedTrait, candidates: Iterable[SharedTrait]) -> list[SharedTrait]:
    kept = [lead]
    for each in candidates:
        is_same_host = each.kind == "host" and any(
            it.kind == "host" and it.text.split(b"/")[0] == each.text.split(b"/")[0] for it in kept
        )
        if each is not lead and not is_same_host and len(each.benign) <= len(lead.benign):
            kept.append(each)
            if len(kept) > _COMPANIONS:
                break
    return kept[1:]
