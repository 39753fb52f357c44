"""Whether a gain on the units in sight also shows on the held-out ones."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from pytest_skillbench.analysis.comparison.significance import ByClass, JudgedChange, Move
from pytest_skillbench.analysis.holdout import ALPHA, chance_of_so_few, part_of
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.run import Run
from pytest_skillbench.model.unit import DEV, HOLDOUT

# A large corpus makes any shortfall significant. One that leaves this share is still a gain.
_ENOUGH = 0.5

Answer = Literal["yes", "partly", "no", "unproven", "nothing_to_fix"]


class PartGain(Record):
    """Counts of families. A unit that stands alone is one."""

    compared: int
    wrong: int
    """Those in which the base got something wrong."""
    fixed: int
    regressed: int


class CarryOver(Record):
    """For a rate that really improved."""

    metric: Literal["recall", "fpr"]
    answer: Answer
    dev: PartGain
    holdout: PartGain
    p_value: float
    """The chance that a change made blind would fix so few of the held-out families."""


def carry_over(
    head: Run, classes: ByClass, judged: Mapping[bool, JudgedChange]
) -> tuple[CarryOver, ...]:
    """Empty without a holdout, and if nothing improved."""
    if not (head.info.corpus.holdout or any(part_of(row.unit) == HOLDOUT for row in head.rows)):
        return ()
    improved = [positive for positive in classes if judged[positive].improved]
    found = []
    for positive in improved:
        dev, held = (_gain(classes[positive], part) for part in (DEV, HOLDOUT))
        p_value = chance_of_so_few(held.fixed, held.wrong, dev.fixed, dev.wrong)
        if dev.compared or held.compared:
            found.append(
                CarryOver(
                    metric="recall" if positive else "fpr",
                    answer=_answer(dev, held, falls_short=p_value <= ALPHA / len(improved)),
                    dev=dev,
                    holdout=held,
                    p_value=p_value,
                )
            )
    return tuple(found)


def _gain(moves: Sequence[Move], part: str) -> PartGain:
    nets: Counter[str] = Counter()
    wrong = set()
    for move in moves:
        pair = move.pair
        # What the base had in sight may have been studied, wherever it is now.
        if (DEV if part_of(pair.base[0].unit) == DEV else part_of(pair.unit)) == part:
            nets[pair.family] += move.net
            if move.base_right < move.scans:
                wrong.add(pair.family)
    return PartGain(
        compared=len(nets),
        wrong=len(wrong),
        fixed=sum(net > 0 for net in nets.values()),
        regressed=sum(net < 0 for net in nets.values()),
    )


def _answer(dev: PartGain, held: PartGain, *, falls_short: bool) -> Answer:
    if falls_short and held.fixed * dev.wrong < _ENOUGH * dev.fixed * held.wrong:
        return "no"
    if held.fixed > held.regressed:
        return "partly" if falls_short else "yes"
    return "nothing_to_fix" if held.compared and not held.wrong + held.regressed else "unproven"


def denies_better(found: Sequence[CarryOver]) -> bool:
    """With a holdout, a gain needs evidence there. Too few families to tell is not evidence."""
    answers = {each.answer for each in found}
    return "no" in answers or answers == {"unproven"}
