"""Which pairs of scans heard the same from the model, so that only the code can set them apart."""

from collections.abc import Sequence

from pytest_skillbench.analysis.comparison.pairing import Pair
from pytest_skillbench.model.run import Row, RunInfo
from pytest_skillbench.model.scan import Failed, Scored

_NOT_RECORDED = "not_recorded"


def heard_the_same(base: Row, head: Row) -> bool:
    """Every answer behind the head's verdict is one that the base got too.

    It is not enough that the head made no live call: another run's recordings are new draws.
    """
    before, after = (row.effort and row.effort.answers for row in (base, head))
    if not (before and after and isinstance(base.result, Scored)):
        return False
    return isinstance(head.result, Scored) and (
        before == after or set(after.split()) <= set(before.split())
    )


def is_unrecorded(row: Row) -> bool:
    """It needed a live call, in a run that could make none."""
    return isinstance(row.result, Failed) and row.result.reason == _NOT_RECORDED


def lacks_a_call(pair: Pair) -> bool:
    """Such a unit is not missing at random: it is one that the change touched."""
    return None in pair.after and any(
        before is not None and is_unrecorded(row)
        for before, row in zip(pair.before, pair.head, strict=True)
    )


def is_unsteady(base: RunInfo, head: RunInfo, pairs: Sequence[Pair]) -> bool:
    """The same code gave two verdicts on the same answers, so it has noise of its own."""
    if base.scanner.fingerprint != head.scanner.fingerprint or not head.scanner.reusable:
        return False
    return any(
        before != after and heard_the_same(old, new)
        for pair in pairs
        for before, after, old, new in zip(
            pair.before, pair.after, pair.base, pair.head, strict=True
        )
    )
