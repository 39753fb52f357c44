"""Whether one run is really better than another. The method: docs/explanation/comparing.md."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum

from pytest_skillbench.analysis.breakdowns import is_category
from pytest_skillbench.analysis.comparison import changes, pairing, replay, significance
from pytest_skillbench.analysis.comparison.carry_over import (
    CarryOver,
    carry_over,
    carry_over_notes,
    denies_better,
)
from pytest_skillbench.analysis.comparison.changes import Change, Drift, Rivals, RuleChange
from pytest_skillbench.analysis.comparison.paired_share import PairedShare, paired_shares
from pytest_skillbench.analysis.comparison.pairing import Difference, Pair, Unpaired
from pytest_skillbench.analysis.comparison.significance import (
    ChangeTest,
    JudgedChange,
    Move,
    RateChange,
)
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.policy import Cell
from pytest_skillbench.model.run import PlannedUnit, Run, RunInfo
from pytest_skillbench.model.text import counted

_UNSTEADY = (
    "The same build gave different verdicts on the same answers from the model, so replayed scans "
    "are treated as noisy too."
)


class Conclusion(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    MIXED = "mixed"
    SAME = "same"
    INCONCLUSIVE = "inconclusive"


class Side(Record):
    run: str
    name: str | None
    scanner: str
    unscored: int
    """Scans of paired units."""
    recall: float | None = None
    """As the run's own report gives it, which may not be the rate that is compared."""
    fpr: float | None = None


class FacetChange(Record):
    facet: str
    value: str
    recall: RateChange
    fpr: RateChange


class Comparison(Record):
    """It holds ids, labels, facets and rule ids, and no text of any unit."""

    conclusion: Conclusion
    base: Side
    head: Side
    deterministic: bool
    base_is_retry: bool
    """The base holds only units that went wrong before, and the head was not picked that way."""
    paired: int
    compared: int
    """Paired units, less those that failures left nothing to compare on."""
    paired_by_class: tuple[PairedShare, ...]
    shared: int
    """Compared scans that both runs have through reuse."""
    failures_count: bool
    """Whether a scan that only the head left unscored counts as wrong."""
    recall: JudgedChange
    fpr: JudgedChange
    more_scans: int | None
    """Roughly how many more, over both runs, would settle an inconclusive result."""
    notes: tuple[str, ...]
    differences: tuple[Difference, ...]
    unpaired: Unpaired
    rivals: Rivals | None
    facets: tuple[FacetChange, ...]
    rules: tuple[RuleChange, ...]
    fixed: tuple[Change, ...]
    regressed: tuple[Change, ...]
    carry_over: tuple[CarryOver, ...] = ()
    replayed: int = 0
    """Compared scans, other than the shared ones, that heard the same from the model."""
    noisy: int = 0
    """Compared scans of a noisy scanner that are neither shared nor replayed."""
    unrecorded: int = 0
    """Units that the base scored, and that the head could not for want of a live call."""
    drift: tuple[Drift, ...] = ()
    drifted: tuple[Change, ...] = ()
    """Units whose verdict changed without crossing the line."""
    relabelled: int = 0
    """Paired units whose label has changed."""
    threshold_misfits: bool = False
    """The head's threshold costs the base over half of a class's right verdicts."""


def check_finished(base: RunInfo) -> None:
    """Refuses a baseline whose own figures prove nothing."""
    if base.voided:
        raise SetupError(
            f"Run {base.id} cannot be a baseline, because it is void. {base.voided} "
            "Make the baseline again."
        )
    if base.status.unfinished:
        raise SetupError(
            f"Run {base.id} cannot be a baseline, because it has not finished. Finish it with "
            f"--skillbench-resume={base.id}, or choose another."
        )


def check_baseline(base: Run, units: Sequence[PlannedUnit]) -> None:
    """Refuses a baseline that could never fail anything."""
    known = {row.unit.id: row.unit for row in base.rows}
    shared = [unit for unit in units if unit.id in known]
    if not any(pairing.same_content(known[unit.id], unit) for unit in shared):
        cause = "the content of every shared unit changed" if shared else "they share no unit id"
        raise SetupError(
            f"Nothing can be compared with run {base.info.id}, of {base.info.corpus.name}: "
            f"{cause}. Choose a baseline that scanned the same corpus, blinded in the same way."
        )


def compare(base: Run, head: Run) -> Comparison:
    """Both runs are scored by the head's policy and labels."""
    pairs, unpaired = pairing.pair_up(base, head)
    declared = _is_deterministic(base.info) and _is_deterministic(head.info)
    deterministic = declared and not significance.repeats_disagree(pairs)
    failing = significance.weigh_failures(pairs)
    failures_count = deterministic or failing.counts
    unsteady = replay.is_unsteady(base.info, head.info, pairs)
    moves = significance.moves_of(
        pairs,
        count_failures=failures_count,
        trust_replay=not unsteady,
        same_build=base.info.scanner.fingerprint == head.info.scanner.fingerprint,
    )
    classes = {
        side: [move for move in moves if move.pair.positive is side] for side in (True, False)
    }

    test = ChangeTest(min(base.info.repeats, head.info.repeats), deterministic)
    # Luck alone improves units that were picked for being wrong, so no test can judge a retry.
    testable = not deterministic and base.info.scope.retry_of == head.info.scope.retry_of
    judged = test.judge(classes, failing.doubts, testable=testable)
    recall, fpr = judged[True], judged[False]
    conclusion = _conclusion(recall, fpr, moves, deterministic)
    flipped = [move for move in moves if move.flipped]
    fixed = tuple(changes.change_of(m) for m in flipped if m.is_right)
    regressed = tuple(changes.change_of(m) for m in flipped if m.was_right)
    unsettled = testable and conclusion is Conclusion.INCONCLUSIVE
    carried = carry_over(head, classes, judged)
    if conclusion is Conclusion.BETTER and denies_better(carried):
        conclusion = Conclusion.INCONCLUSIVE
    unrecorded = sum(map(replay.lacks_a_call, pairs))
    if unrecorded and conclusion in (Conclusion.BETTER, Conclusion.SAME):
        conclusion = Conclusion.INCONCLUSIVE
    replayed = sum(move.replayed for move in moves)
    # Beside replayed scans, those that failed are the ones that the change touched.
    if replayed and conclusion is Conclusion.SAME and any(n > 0 for n in failing.doubts.values()):
        conclusion = Conclusion.INCONCLUSIVE
    drifted = changes.drifted(moves)
    return Comparison(
        conclusion=conclusion,
        base=_side(base, sum(pair.before.count(None) for pair in pairs)),
        head=_side(head, sum(pair.after.count(None) for pair in pairs)),
        deterministic=deterministic,
        base_is_retry=base.info.scope.retry_of not in (None, head.info.scope.retry_of),
        paired=len(pairs),
        compared=len(moves),
        paired_by_class=paired_shares(base, head, {move.pair.unit.id for move in moves}),
        shared=sum(move.shared for move in moves),
        failures_count=failures_count,
        recall=recall,
        fpr=fpr,
        more_scans=test.more_scans(classes) if unsettled else None,
        notes=(
            *carry_over_notes(carried),
            *_notes(base.info, head.info, pairs, misdeclared=declared != deterministic),
            *[_UNSTEADY] * unsteady,
        ),
        differences=pairing.differences(base.info, head.info),
        unpaired=unpaired,
        rivals=changes.rivals_of(moves) if _are_rivals(base.info, head.info) else None,
        facets=tuple(_by_facet(moves, test)),
        rules=changes.rule_changes(fixed, regressed),
        fixed=fixed,
        regressed=regressed,
        carry_over=carried,
        replayed=replayed,
        noisy=0 if deterministic else sum(m.scans - m.shared - m.replayed for m in moves),
        unrecorded=unrecorded,
        drift=changes.drift_of(drifted),
        drifted=drifted,
        threshold_misfits=pairing.threshold_misfits(base.info, head.info, pairs),
        relabelled=sum(pair.base[0].unit.label is not pair.unit.label for pair in pairs),
    )


def _conclusion(
    recall: JudgedChange, fpr: JudgedChange, moves: Sequence[Move], deterministic: bool
) -> Conclusion:
    improved = {rate.improved for rate in (recall, fpr) if rate.real}
    if len(improved) == 2:
        return Conclusion.MIXED
    if improved:
        return Conclusion.BETTER if True in improved else Conclusion.WORSE
    is_level = not (recall.replayed_net or fpr.replayed_net or any(m.noisy_net for m in moves))
    if moves and (deterministic or is_level):
        return Conclusion.SAME
    return Conclusion.INCONCLUSIVE


def _by_facet(moves: Sequence[Move], test: ChangeTest) -> Iterator[FacetChange]:
    parts: dict[str, dict[str, list[Move]]] = defaultdict(lambda: defaultdict(list))
    for move in moves:
        for facet, values in move.pair.unit.facets.items():
            for value in values:
                parts[facet][value].append(move)
    for facet, by_value in sorted(parts.items()):
        if not is_category(by_value):
            continue
        for value, part in sorted(by_value.items()):
            if len(part) < len(moves):  # the whole would only repeat the totals
                yield FacetChange(
                    facet=facet,
                    value=value,
                    recall=test.change([move for move in part if move.pair.positive]),
                    fpr=test.change([move for move in part if not move.pair.positive]),
                )


def _notes(base: RunInfo, head: RunInfo, pairs: list[Pair], *, misdeclared: bool) -> Iterator[str]:
    for side, info in (("base", base), ("head", head)):
        if info.status.unfinished:
            yield f"The {side} has not finished. Continue it with --skillbench-resume={info.id}."
    if misdeclared:
        yield "The profile says deterministic, but repeats disagree, so it is treated as noisy."
    if base.scope.retry_of != head.scope.retry_of:
        yield (
            "A retry holds only units that went wrong before. It cannot show what else broke, and "
            "luck alone improves a noisy scanner on them. Scan all the units to judge a change."
        )
    if base.repeats != head.repeats:
        scans = counted(min(base.repeats, head.repeats), "scan")
        yield f"The runs differ in repeats, so {scans} of each unit in each run could be compared."
    units = [(pair.base[0].unit, pair.unit) for pair in pairs]
    if relabelled := sum(old.label is not new.label for old, new in units):
        yield f"The label of {counted(relabelled, 'unit')} changed. The head's labels judge both."
    if unchecked := sum(old.digest is None or new.digest is None for old, new in units):
        yield f"Paired by id alone, for want of a digest: {counted(unchecked, 'unit')}."


def _is_deterministic(info: RunInfo) -> bool:
    return info.scanner.deterministic and not info.scanner.model_backed


def _are_rivals(base: RunInfo, head: RunInfo) -> bool:
    return (base.scanner.name, base.scanner.adapter) != (head.scanner.name, head.scanner.adapter)


def _side(run: Run, unscored: int) -> Side:
    info, cells = run.info, Counter(map(run.cell, run.rows))
    recall, fpr = (
        cells[hit] / total if (total := cells[hit] + cells[other]) else None
        for hit, other in ((Cell.TP, Cell.FN), (Cell.FP, Cell.TN))
    )
    return Side(
        run=info.id,
        name=info.name,
        scanner=info.scanner.name,
        unscored=unscored,
        recall=recall,
        fpr=fpr,
    )
