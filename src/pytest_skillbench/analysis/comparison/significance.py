"""How far each rate moved between two runs, and whether that was more than noise."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

from pytest_skillbench.analysis.comparison.pairing import Pair, heard_the_same, is_unrecorded
from pytest_skillbench.analysis.metrics import Z95, Interval
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.run import Row
from pytest_skillbench.model.scan import Outcome

# The chance of blaming a noisy head for failures that are luck. Half is spent on all units, and a
# quarter on each class, so that failing less on one class cannot hide failing more on the other.
FAILURE_ALPHA = 0.01

# Noise may mislead a comparison 5% of the time. What the test of failures leaves is for the rates.
RATES_ALPHA = 0.05 - FAILURE_ALPHA
# Where the flips cancel exactly, the estimate of more scans is for a change of this size.
SMALL_CHANGE = 0.01

ByClass = Mapping[bool, Sequence["Move"]]
"""The moves of positive units under True, and of negative ones under False."""

POWER = 0.8
SMALLEST_P = 1e-12  # below this, the transform's rounding would show


class Move(NamedTuple):
    """One unit's pairs of scans that can be compared. There is at least one."""

    pair: Pair
    scans: int
    base_right: int
    net: int
    """How many more are right in the head."""
    shared: int
    """Pairs that are one scan, through reuse."""
    replayed: int = 0
    """Other pairs that heard the same from the model."""
    replayed_net: int = 0
    """Their part of ``net``, which is no noise."""

    @property
    def noisy_net(self) -> int:
        return self.net - self.replayed_net

    @property
    def was_right(self) -> bool:
        return 2 * self.base_right > self.scans

    @property
    def is_right(self) -> bool:
        return 2 * (self.base_right + self.net) > self.scans

    @property
    def flipped(self) -> bool:
        return self.net != 0 and self.was_right != self.is_right


def moves_of(
    pairs: Iterable[Pair],
    *,
    count_failures: bool,
    trust_replay: bool,
    same_build: bool,
    confirmed: Collection[str] = (),
) -> list[Move]:
    """A scan that the base left unscored is left out, so it can earn the head no credit.

    The flips of ``confirmed`` units came again on a rescan, and are as certain as replayed ones.
    """
    moves = []
    for pair in pairs:
        scans = base_right = net = shared = replayed = replayed_net = 0
        for index, before in enumerate(pair.before):
            after, old, new = pair.after[index], pair.base[index], pair.head[index]
            if before is None or (after is None and (not count_failures or is_unrecorded(new))):
                continue
            scans += 1
            base_right += before
            net += bool(after) - before
            if _is_one_scan(old, new, same_build):
                shared += 1
            elif pair.unit.id in confirmed or (trust_replay and heard_the_same(old, new)):
                replayed += 1
                replayed_net += bool(after) - before
        if scans:
            moves.append(Move(pair, scans, base_right, net, shared, replayed, replayed_net))
    return moves


def _is_one_scan(old: Row, new: Row, same_build: bool) -> bool:
    if old.scan_id is not None:
        return old.scan_id == new.scan_id
    # A baseline file has no scan ids, since they would change on every line.
    return same_build and new.reused and _said(old) == _said(new)


def _said(row: Row) -> tuple[object, ...]:
    return getattr(row.result, "verdict", None), getattr(row.result, "score", None), row.rules


class Failing(NamedTuple):
    counts: bool
    """The head fails significantly more often than the base."""
    doubts: dict[bool, int]
    """If it does not: how many of its failures may hide a regression, in each class."""


def weigh_failures(pairs: Iterable[Pair]) -> Failing:
    """One-sided exact tests, on how many more scans of each unit the head left unscored."""
    excess: dict[bool, list[int]] = {True: [], False: []}
    errors, replays = [], False
    for pair in pairs:
        replays = replays or any(map(heard_the_same, pair.base, pair.head))
        if None in pair.before or None in pair.after:
            scans = [
                it for it in zip(pair.base, pair.head, strict=True) if not is_unrecorded(it[1])
            ]
            excess[pair.positive].append(_more_often(scans, set(Outcome) - {Outcome.SCORED}))
            errors.append(_more_often(scans, {Outcome.ERROR}))
    every = excess[True] + excess[False]
    parts = [(excess[True], 4), (excess[False], 4)]
    # Replay gives the base's failed calls a second chance, and risks none of its good ones. That
    # head start must not hide the head's own crashes, nor cancel the failures that it still has.
    parts += [(every, 4), (errors, 4)] if replays else [(every, 2)]
    if any(sum(it) > 0 and sign_flip_p(it) / 2 <= FAILURE_ALPHA / share for it, share in parts):
        return Failing(True, {})
    doubts = {
        side: sum(more for more in each if more > 0 or not replays) for side, each in excess.items()
    }
    return Failing(False, doubts)


def _more_often(scans: Iterable[tuple[Row, Row]], outcomes: set[Outcome]) -> int:
    return sum(
        (new.result.outcome in outcomes) - (old.result.outcome in outcomes) for old, new in scans
    )


def repeats_disagree(pairs: Iterable[Pair]) -> bool:
    """Proof that a scanner is noisy, whatever its profile says."""
    return any(True in side and False in side for p in pairs for side in (p.before, p.after))


class RateChange(Record):
    """Over the units that were compared. The rates are None where there is none."""

    units: int = 0
    fixed: int = 0
    regressed: int = 0
    base: float | None = None
    head: float | None = None
    delta: float | None = None
    low: float | None = None
    """Of the 95% interval of ``delta``. None if a noisy scanner's scans are all shared."""
    high: float | None = None


class JudgedChange(RateChange):
    families_fixed: int
    """Families that gained on balance. A unit without a family counts as one."""
    families_regressed: int
    p_value: float | None
    """None where nothing was tested, as for a deterministic scanner."""
    real: bool
    """The rate moved, and not by noise."""
    improved: bool = False
    """It really moved for the better. A real loss stands even if luck has lifted ``delta``."""
    replayed_net: int = 0
    """How many more scans are right, of those that heard the same from the model."""


@dataclass(frozen=True, slots=True)
class ChangeTest:
    """Weighs the moves of paired units."""

    repeats: int
    deterministic: bool

    def change(self, moves: Sequence[Move]) -> RateChange:
        """Of recall for positive units, and of the false-positive rate for negative ones."""
        if not moves:
            return RateChange()
        scans = sum(move.scans for move in moves)
        base = sum(move.base_right for move in moves)
        head = base + sum(move.net for move in moves)
        sign = 1
        if not moves[0].pair.positive:
            sign, base, head = -1, scans - base, scans - head
        delta = (head - base) / scans
        ends = []
        if families := self._families(moves, replayed_too=True):
            ends = [delta, *(sign * end for end in net_interval(families, self.repeats))]
        flips = Counter(move.is_right for move in moves if move.flipped)
        return RateChange(
            units=len(moves),
            fixed=flips[True],
            regressed=flips[False],
            base=base / scans,
            head=head / scans,
            delta=delta,
            low=min(ends, default=None),
            high=max(ends, default=None),
        )

    def judge(
        self, classes: ByClass, doubts: Mapping[bool, int], *, testable: bool
    ) -> dict[bool, JudgedChange]:
        """``doubts`` counts the head's excess failures that were left out of each class."""
        votes = {side: self._votes(moves) for side, moves in classes.items()}
        p_values = {
            side: _p_value(votes[side], doubts.get(side, 0))
            for side, moves in classes.items()
            if testable and any(move.replayed < move.scans for move in moves)
        }
        significant = dict(zip(p_values, holm([*p_values.values()], RATES_ALPHA), strict=True))
        judged = {}
        for side, moves in classes.items():
            way = self._way(moves, votes[side], significant.get(side, False), doubts.get(side, 0))
            balance = self._votes(moves, replayed_too=True)
            judged[side] = JudgedChange(
                **dict(self.change(moves)),
                families_fixed=sum(vote > 0 for vote in balance),
                families_regressed=sum(vote < 0 for vote in balance),
                p_value=p_values.get(side),
                real=way != 0,
                improved=way > 0,
                replayed_net=sum(move.replayed_net for move in moves),
            )
        return judged

    def _way(self, moves: Sequence[Move], votes: list[int], significant: bool, doubts: int) -> int:
        """Above zero for a real gain, below it for a real loss, and else zero."""
        net = sum(move.net for move in moves)
        certain = sum(move.replayed_net for move in moves)
        # The families' vote must point the way that the noisy scans moved.
        if self.deterministic or (significant and (net - certain) * sum(votes) > 0):
            return net
        if certain <= 0:  # gains that may be luck do not make up for a certain loss
            return certain
        # A certain gain stands if the noisy scans cannot have lost as much.
        noisy = [change for change, _ in self._families(moves, replayed_too=False)]
        lost = sum(change for change in noisy if change < 0)
        at_least = max(lost, sum(noisy) - Z95 * math.hypot(*noisy))
        return int(certain + at_least > max(doubts, 0))

    def more_scans(self, classes: ByClass) -> int | None:
        """For whichever rate is nearer to being settled, were its true change the one seen."""
        fresh = {
            side: sum(move.scans - move.shared - move.replayed for move in moves)
            for side, moves in classes.items()
        }
        alpha = RATES_ALPHA / max(sum(map(bool, classes.values())), 1)
        growths = [
            growth_needed(sum(votes) or max(SMALL_CHANGE * fresh[side], 1), votes, alpha)
            for side, moves in classes.items()
            if (votes := self._votes(moves))
        ]
        if not growths:
            return None
        more = math.ceil(2 * sum(fresh.values()) * max(min(growths) - 1, 1))
        return round(more, 2 - len(str(more)))  # two digits, since it is rough

    def _families(self, moves: Sequence[Move], *, replayed_too: bool) -> list[tuple[int, int]]:
        """Each family's net change and scans. A shared scan is no evidence about noise."""
        totals: dict[str, tuple[int, int]] = {}
        for move in moves:
            if scans := move.scans - (0 if self.deterministic else move.shared):
                net, before = totals.get(move.pair.family, (0, 0))
                net += move.net if replayed_too else move.noisy_net
                totals[move.pair.family] = (net, before + scans)
        return list(totals.values())

    def _votes(self, moves: Sequence[Move], *, replayed_too: bool = False) -> list[int]:
        """However large a family is, it weighs no more than one unit."""
        moved = [move for move in moves if move.net or move.replayed_net]
        nets = (net for net, _ in self._families(moved, replayed_too=replayed_too))
        return [max(-self.repeats, min(net, self.repeats)) for net in nets if net]


def _p_value(votes: list[int], doubts: int) -> float:
    """Each excess failure may hide a regression, so an improvement must outweigh them too."""
    if sum(votes) <= 0:
        return sign_flip_p(votes)
    return sign_flip_p(votes + [-1] * min(doubts, sum(votes)))


def sign_flip_p(votes: Iterable[int]) -> float:
    """The exact two-sided chance of a sum this far from zero, were each vote's sign a coin toss.

    With votes of 1 and -1, this is McNemar's exact test.
    """
    votes = [vote for vote in votes if vote]
    if not (observed := abs(sum(votes))):
        return 1.0
    import numpy as np

    # By Hoeffding's inequality, less than 1e-17 of the sum's chance lies beyond this.
    reach = math.ceil(9 * math.sqrt(sum(vote * vote for vote in votes)))
    if observed > reach:
        return SMALLEST_P
    # The sum's characteristic function is a product of cosines. Its inverse gives the chances.
    size = 1 << (2 * reach + 1).bit_length()
    angles = np.linspace(0, math.pi, size // 2 + 1)
    spectrum = np.ones_like(angles)
    for weight, count in Counter(map(abs, votes)).items():
        spectrum *= np.cos(weight * angles) ** count
    tail = float(np.fft.irfft(spectrum, size)[observed : reach + 1].sum())
    return min(max(2 * tail, SMALLEST_P), 1.0)


def holm(p_values: Sequence[float], alpha: float) -> list[bool]:
    """Which are significant, with a chance of at most ``alpha`` that any is so by accident."""
    significant = [False] * len(p_values)
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        if p_values[index] > alpha / (len(p_values) - rank):
            break
        significant[index] = True
    return significant


def net_interval(families: Iterable[tuple[int, int]], repeats: int = 1) -> Interval:
    """For net change over scans, from each family's (net change, scans), leaving out one at a time.

    As in Bonett and Price's interval, one made-up unit moves each way, so that a few flips or none
    do not give an interval that is too narrow.
    """
    kinds = Counter([*families, (repeats, repeats), (-repeats, repeats)])
    net = sum(change * count for (change, _), count in kinds.items())
    total = sum(scans * count for (_, scans), count in kinds.items())
    centre = net / total
    spread = sum(
        count * ((net - change) / (total - scans) - centre) ** 2
        for (change, scans), count in kinds.items()
    )
    half = Z95 * math.sqrt(spread * (1 - 1 / kinds.total()))
    return max(centre - half, -1.0), min(centre + half, 1.0)


def growth_needed(net: float, votes: Iterable[int], alpha: float) -> float:
    """How many times the evidence would show a net vote like this, with the chance ``POWER``."""
    z = NormalDist().inv_cdf(1 - alpha / 2) + NormalDist().inv_cdf(POWER)
    return z**2 * sum(vote * vote for vote in votes) / net**2
