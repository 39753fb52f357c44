"""Whether one run is really better than another. The method: docs/explanation/comparing.md."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum

from pytest_skillbench.analysis.breakdowns import is_category
from pytest_skillbench.analysis.comparison import changes, pairing, significance
from pytest_skillbench.analysis.comparison.carry_over import (
    CarryOver,
    carry_over,
    denies_better,
)
from pytest_skillbench.analysis.comparison.changes import Change, Drift, Rivals, RuleChange
from pytest_skillbench.analysis.comparison.corpus_changes import (
    CorpusChanges,
    PairedShare,
    Unaccepted,
)
from pytest_skillbench.analysis.comparison.pairing import Difference, Unpaired
from pytest_skillbench.analysis.comparison.significance import (
    ChangeTest,
    JudgedChange,
    Move,
    RateChange,
)
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.policy import Cell
from pytest_skillbench.model.run import PlannedUnit, Run, RunInfo, Status, is_opaque, opaque_id
from pytest_skillbench.model.scan import ScannerInfo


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
    unfinished: bool = False


class FacetChange(Record):
    facet: str
    value: str
    recall: RateChange
    fpr: RateChange


class VariantChanges(Record):
    """What became of the variants that both runs have. The rates count each as a unit."""

    conclusion: Conclusion
    compared: int
    recall: JudgedChange
    fpr: JudgedChange
    fixed: tuple[Change, ...]
    regressed: tuple[Change, ...]
    carry_over: tuple[CarryOver, ...]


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
    paired_by_id: int
    """Paired units that lack a digest on one side, so their content could not be checked."""
    repeats_compared: int | None
    """How many scans of each unit were compared, if the runs differ in repeats."""
    retries_differ: bool
    """One run is a retry, and the other is not the same retry."""
    repeats_disagree: bool
    """The scanner passes for deterministic, but its repeats gave different verdicts."""
    unsteady_on_replay: bool
    """One build gave different verdicts on the same answers from the model."""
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
    unaccepted: Unaccepted
    confirmed: tuple[str, ...] = ()
    """A noisy scanner's flips that came again on a rescan, with the same change of rules."""
    did_not_repeat: tuple[str, ...] = ()
    """Flips that a rescan did not confirm."""
    variants: VariantChanges | None = None
    """They enter the conclusion, and none of the rates or lists above."""
    variants_left_out: tuple[str, ...] = ()
    """The names of the base's variants that the head did not scan."""

    @property
    def regressed_variants(self) -> tuple[Change, ...]:
        return self.variants.regressed if self.variants else ()

    @property
    def suspects(self) -> list[Change]:
        """Regressions that pass for noise, though a rule newly fired or vanished."""
        return [change for change in self.regressed if change.is_suspect]


def check_finished(base: RunInfo) -> None:
    """Refuses a baseline whose own figures prove nothing."""
    if base.ending.voided:
        raise SetupError(
            f"Run {base.id} cannot be a baseline, because it is void. {base.ending.voided} "
            "Make the baseline again."
        )
    if base.status.unfinished:
        raise SetupError(
            f"Run {base.id} cannot be a baseline, because it has not finished. Finish it with "
            f"--skillbench-resume={base.id}, or choose another."
        )
    if base.status is Status.STOPPED_EARLY:
        raise SetupError(
            f"Run {base.id} cannot be a baseline, because it stopped early. Run it again without "
            "--skillbench-stop-early, which reuses its scans."
        )


def check_baseline(base: Run, units: Sequence[PlannedUnit]) -> None:
    """Refuses a baseline that could never fail anything."""
    known = {opaque_id(row.unit.id): row.unit for row in base.original_rows}
    shared = [(old, unit) for unit in units if (old := known.get(opaque_id(unit.id)))]
    if not any(pairing.same_content(old, unit) for old, unit in shared):
        cause = "the content of every shared unit changed" if shared else "they share no unit id"
        raise SetupError(
            f"Nothing can be compared with run {base.info.id}, of {base.info.corpus.name}: "
            f"{cause}. Choose a baseline that scanned the same corpus, blinded in the same way."
        )


def compare(base: Run, head: Run) -> Comparison:
    originals, before = _compare_rows(base, head), base.info.experiment.variants
    if originals.rivals or not before:
        return originals
    left_out = tuple(name for name in before if name not in head.info.experiment.variants)
    originals = originals.model_copy(update={"variants_left_out": left_out})
    return originals if left_out == before else _with_variants(originals, base, head)


def _with_variants(originals: Comparison, base: Run, head: Run) -> Comparison:
    """Compares the variants as the originals were compared, and draws one conclusion from both."""
    before, after = ({row.unit.id: row.unit for row in it.variant_rows} for it in (base, head))
    shared = before.keys() & after.keys()
    found = _compare_rows(pairing.variants_of(base, shared), pairing.variants_of(head, shared))
    # Fixing one unit fixes all its variants, which must not hide that a rule has become brittle.
    weighed = {change.id for change in originals.regressed}
    is_brittle = any(
        not it.noisy and after[it.id].original not in weighed for it in found.regressed
    )
    own = _joined(found.conclusion, Conclusion.WORSE) if is_brittle else found.conclusion
    may_hide_a_loss = found.regressed or found.unrecorded or found.unaccepted.besides_gone
    if own is Conclusion.INCONCLUSIVE and not may_hide_a_loss:
        conclusion = originals.conclusion
    else:
        conclusion = _joined(originals.conclusion, own)
    lost = {
        "edited": found.unaccepted.edited,
        "unknown_before": found.unaccepted.unknown_before,
        "gone": _variants_gone(base, head),
    }
    unaccepted = {name: (*getattr(originals.unaccepted, name), *ids) for name, ids in lost.items()}
    listed = {name: getattr(found, name) for name in VariantChanges.model_fields}
    return originals.model_copy(
        update={
            "conclusion": conclusion,
            "variants": VariantChanges.model_validate(listed | {"conclusion": own}),
            "unaccepted": originals.unaccepted.model_copy(update=unaccepted),
            "unrecorded": originals.unrecorded + found.unrecorded,
        }
    )


def _joined(one: Conclusion, other: Conclusion) -> Conclusion:
    both = {one, other}
    if Conclusion.MIXED in both or both == {Conclusion.BETTER, Conclusion.WORSE}:
        return Conclusion.MIXED
    order = (Conclusion.WORSE, Conclusion.INCONCLUSIVE, Conclusion.BETTER, Conclusion.SAME)
    return min(both, key=order.index)


def _variants_gone(base: Run, head: Run) -> list[str]:
    """Those that were right, and no longer apply to the very same files."""
    old, new = ({row.unit.id: row.unit.digest for row in it.all_rows} for it in (base, head))
    gone = {
        unit.id
        for unit in (row.unit for row in base.variant_rows)
        if unit.id not in new and unit.variant in head.info.experiment.variants
        if unit.original in new and old.get(unit.original) == new[unit.original]
    }
    standings = pairing.standings(pairing.variants_of(base, gone), head.info.policy.positive)
    return [unit_id for unit_id, was_right in standings.items() if was_right]


def _compare_rows(base: Run, head: Run) -> Comparison:
    pairs, unpaired = pairing.pair_up(base, head)
    rivals = are_rivals(base.info, head.info)
    declared = are_deterministic(base.info.scanner, head.info.scanner, rivals=rivals)
    steady = declared and not significance.repeats_disagree(pairs)
    # Between rivals every flip may be real. The question is whether it carries to other skills.
    deterministic = steady and not rivals
    failing = significance.weigh_failures(pairs)
    failures_count = steady or failing.counts
    unsteady = pairing.is_unsteady(base.info, head.info, pairs)
    repeated = _rescanned(base.info, head)
    confirmed = tuple(it for it in repeated if repeated[it] and not deterministic)
    moves = significance.moves_of(
        pairs,
        count_failures=failures_count,
        trust_replay=not (unsteady or rivals),
        same_build=base.info.scanner.fingerprint == head.info.scanner.fingerprint,
        confirmed=confirmed,
    )
    classes = {
        side: [move for move in moves if move.pair.positive is side] for side in (True, False)
    }

    repeats = {base.info.experiment.repeats, head.info.experiment.repeats}
    test = ChangeTest(min(repeats), deterministic)
    # Luck alone improves units that were picked for being wrong, so no test can judge a retry.
    retries_differ = base.info.scope.retry_of != head.info.scope.retry_of
    testable = not (deterministic or retries_differ)
    judged = test.judge(classes, {} if failures_count else failing.doubts, testable=testable)
    recall, fpr = judged[True], judged[False]
    conclusion = _conclusion(recall, fpr, moves, deterministic)
    flipped, noisy = [move for move in moves if move.flipped], not (steady or rivals)
    fixed = tuple(changes.change_of(m, noisy=noisy) for m in flipped if m.is_right)
    regressed = tuple(changes.change_of(m, noisy=noisy) for m in flipped if m.was_right)
    unsettled = testable and conclusion is Conclusion.INCONCLUSIVE
    carried = carry_over(head, classes, judged)
    corpus_changes = CorpusChanges(base, head, unpaired)
    unaccepted = corpus_changes.unaccepted(deterministic=deterministic)
    unrecorded = sum(map(pairing.lacks_a_call, pairs))
    replayed = sum(move.replayed for move in moves if move.pair.unit.id not in confirmed)
    doubted = {
        Conclusion.BETTER: denies_better(carried),
        # Beside replayed scans, those that failed are the ones that the change touched.
        Conclusion.SAME: replayed and any(n > 0 for n in failing.doubts.values()),
    }
    may_hide_a_loss = unrecorded or unaccepted.besides_gone or unpaired.skipped
    if conclusion in doubted and (doubted[conclusion] or may_hide_a_loss):
        conclusion = Conclusion.INCONCLUSIVE
    did_not_repeat = tuple(it for it in repeated if not repeated[it])
    drifted = changes.drifted(moves)
    return Comparison(
        conclusion=conclusion,
        base=_side(base, sum(pair.before.count(None) for pair in pairs)),
        head=_side(head, sum(pair.after.count(None) for pair in pairs)),
        deterministic=deterministic,
        base_is_retry=base.info.scope.retry_of not in (None, head.info.scope.retry_of),
        paired=len(pairs),
        compared=len(moves),
        paired_by_class=corpus_changes.paired_shares({move.pair.unit.id for move in moves}),
        shared=sum(move.shared for move in moves),
        failures_count=failures_count,
        recall=recall,
        fpr=fpr,
        more_scans=test.more_scans(classes) if unsettled else None,
        paired_by_id=sum(None in (it.base[0].unit.digest, it.unit.digest) for it in pairs),
        repeats_compared=min(repeats) if len(repeats) > 1 else None,
        retries_differ=retries_differ,
        repeats_disagree=declared != steady,
        unsteady_on_replay=unsteady,
        differences=pairing.differences(base.info, head.info),
        unpaired=unpaired,
        rivals=changes.rivals_of(moves) if rivals else None,
        facets=tuple(_by_facet(moves, test)),
        rules=changes.rule_changes(_in_sight(fixed), _in_sight(regressed)),
        fixed=fixed,
        regressed=regressed,
        carry_over=carried,
        replayed=replayed,
        noisy=0 if steady else sum(m.scans - m.shared - m.replayed for m in moves),
        unrecorded=unrecorded,
        drift=changes.drift_of(drifted),
        drifted=drifted,
        unaccepted=unaccepted,
        confirmed=confirmed,
        did_not_repeat=did_not_repeat,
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


def _in_sight(flips: Sequence[Change]) -> list[Change]:
    """A pattern in the held-out units would give them away."""
    return [change for change in flips if not is_opaque(change.id)]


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
            # The whole would only repeat the totals.
            if len(part) < len(moves) and not is_opaque(value):
                yield FacetChange(
                    facet=facet,
                    value=value,
                    recall=test.change([move for move in part if move.pair.positive]),
                    fpr=test.change([move for move in part if not move.pair.positive]),
                )


def _rescanned(base: RunInfo, head: Run) -> dict[str, bool]:
    """Whether each rescanned unit's flip against this base came again."""
    found = {it.unit: it.repeated for it in head.info.ending.rescans if it.baseline_id == base.id}
    ids = {opaque_id(row.unit.id): row.unit.id for row in head.rows} if found else {}
    return {ids[unit]: came_again for unit, came_again in found.items() if unit in ids}


def are_deterministic(base: ScannerInfo, head: ScannerInfo, *, rivals: bool) -> bool:
    """Today's profile speaks for a scanner: before format 3, a command was noisy by default."""
    declared = head.deterministic and (base.deterministic or not rivals)
    return declared and not (base.model_backed or head.model_backed)


def are_rivals(base_run: RunInfo, head_run: RunInfo) -> bool:
    """A scanner does not escape its baseline by a new name, nor by replacing a commit's own."""
    if base_run.provenance.base_ref:
        return False
    base, head = base_run.scanner, head_run.scanner
    is_renamed = base.settings and (base.adapter, base.settings) == (head.adapter, head.settings)
    return base.name != head.name and not is_renamed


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
        unfinished=info.status.unfinished,
    )
