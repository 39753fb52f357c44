"""Groups texts that are near-copies. MinHash proposes pairs, and their exact similarity decides.

It loads numpy, so a run imports it only when it has texts to group.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from rensa import RMinHash

SIMILARITY = 0.8
"""The share of their runs of three words that two near-copies have in common."""

# Texts at that similarity agree on a whole band somewhere with a chance of 99.8%.
BANDS, BAND_WIDTH = 21, 6
# Three standard errors below SIMILARITY, for a signature of this length.
WORTH_CHECKING = 0.69
# Boilerplate makes every text a candidate for every other. This keeps the work linear.
MAX_REFUSALS = 4
BATCH = 256
KEPT_BYTES = 128 << 20

Hashes = NDArray[np.uint32]
_MIX = np.uint32(0x9E3779B1)


def group(digests: Sequence[str], text_of: Callable[[str], bytes]) -> dict[str, str]:
    """Maps each digest that has a near-copy to its family's lowest. It may ask for a text twice."""
    distinct = sorted(set(digests))
    firsts = first_copies(len(distinct), lambda index: text_of(distinct[index]))
    sizes = Counter(firsts)
    return {
        digest: distinct[first]
        for digest, first in zip(distinct, firsts, strict=True)
        if sizes[first] > 1
    }


def first_copies(count: int, text_of: Callable[[int], bytes]) -> list[int]:
    """For each text, the lowest index that a chain of near-copies joins it to."""
    firsts = list(range(count))
    if count < 2:
        return firsts

    def first(index: int) -> int:
        while firsts[index] != index:
            firsts[index] = index = firsts[firsts[index]]
        return index

    hashes_of = _keeping(text_of)
    refusals = [0] * count
    for one, other in _candidates(_signatures(count, hashes_of)):
        if refusals[one] >= MAX_REFUSALS or refusals[other] >= MAX_REFUSALS:
            continue
        if (head := first(one)) == (other_head := first(other)):
            continue
        if jaccard(hashes_of(one), hashes_of(other)) >= SIMILARITY:
            firsts[max(head, other_head)] = min(head, other_head)
        else:
            refusals[one] += 1
            refusals[other] += 1
    return [first(index) for index in range(count)]


def shingles(text: bytes) -> Hashes:
    """The distinct hashes of its runs of three words, whatever their case and spacing."""
    words = np.fromiter(map(zlib.crc32, text.lower().split()), np.uint32)
    runs = np.sort((words[:-2] * _MIX + words[1:-1]) * _MIX + words[2:])
    distinct = np.ones(len(runs), bool)
    distinct[1:] = runs[1:] != runs[:-1]
    return runs[distinct]


def jaccard(one: Hashes, other: Hashes) -> float:
    """The share of their hashes that two texts have in common. Zero if both have none."""
    both = np.sort(np.concatenate((one, other)))
    common = int(np.count_nonzero(both[1:] == both[:-1]))
    return common / max(len(both) - common, 1)


def _keeping(text_of: Callable[[int], bytes]) -> Callable[[int], Hashes]:
    """Keeps each text's shingles while there is room. The rest are read again when needed."""
    kept: dict[int, Hashes] = {}
    room = KEPT_BYTES

    def hashes_of(index: int) -> Hashes:
        nonlocal room
        if (hashes := kept.get(index)) is None:
            hashes = shingles(text_of(index))
            if hashes.nbytes <= room:
                kept[index] = hashes
                room -= hashes.nbytes
        return hashes

    return hashes_of


def _signatures(count: int, hashes_of: Callable[[int], Hashes]) -> Hashes:
    signatures = np.empty((count, BANDS * BAND_WIDTH), np.uint32)
    for start in range(0, count, BATCH):
        batch = [hashes_of(index) for index in range(start, min(start + BATCH, count))]
        offsets = np.cumsum([0, *map(len, batch)], dtype=np.uint64)
        flat = np.concatenate(batch, dtype=np.uint64)
        matrix = RMinHash.digest_matrix_from_flat_token_hashes(flat, offsets, BANDS * BAND_WIDTH, 0)
        signatures[start : start + len(batch)] = matrix.to_rows()
    return signatures


def _candidates(signatures: Hashes) -> Iterator[tuple[int, int]]:
    """The pairs worth checking, likeliest first: neighbours in a bucket, as all pairs is n^2."""
    count = len(signatures)
    keys = np.zeros((BANDS, count), np.uint32)
    for column in range(BAND_WIDTH):
        keys = keys * _MIX + signatures[:, column::BAND_WIDTH].T
    codes = []
    for band in range(BANDS):
        # Within a bucket, texts that agree on another band too end up side by side.
        order = np.lexsort((keys[band - 1], keys[band]))
        together = keys[band, order[1:]] == keys[band, order[:-1]]
        pairs = np.sort([order[:-1][together], order[1:][together]], axis=0)
        codes.append(pairs[0] * count + pairs[1])
    ones, others = np.divmod(np.unique(np.concatenate(codes)), count)
    agreement = np.empty(len(ones))
    for start in range(0, len(ones), 16 * BATCH):
        part = slice(start, start + 16 * BATCH)
        agreement[part] = (signatures[ones[part]] == signatures[others[part]]).mean(axis=1)
    order = np.argsort(-agreement, kind="stable")[: np.count_nonzero(agreement >= WORTH_CHECKING)]
    return zip(ones[order].tolist(), others[order].tolist(), strict=True)
