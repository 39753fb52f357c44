"""Decides whether a run passes: which gates apply, what else fails it, and so its exit code."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_skillbench.analysis.comparison import Comparison, are_rivals
from pytest_skillbench.analysis.gate_figures import (
    judge_comparison,
    judge_flags,
    judge_rate,
    judge_robust,
)
from pytest_skillbench.analysis.gates import (
    PAIRED,
    ROBUST,
    parse_gate,
)
from pytest_skillbench.analysis.metrics import (
    COVERAGE,
    FLAG_RATE,
    Marks,
    marks,
)
from pytest_skillbench.analysis.ratchet import why_not_accepted
from pytest_skillbench.model.errors import EXIT_FAILED, EXIT_PASSED, EXIT_STOPPED
from pytest_skillbench.model.run import EarlyDecision, Run, RunInfo, Status
from pytest_skillbench.model.scan import Outcome
from pytest_skillbench.model.text import counted, printable

IMPLICIT_GATE = "no worse than baseline"
_NO_LABELS = (
    "no unit has a label. Compare unlabelled ones with a gate such as 'flag_rate.delta<=0'."
)


@dataclass(frozen=True, slots=True)
class GateResult:
    gate: str
    passed: bool
    detail: str
    """One printable line that gives the figure behind the result."""


def exit_code(info: RunInfo, gates: Sequence[GateResult], objections: Sequence[str]) -> int:
    if info.status.unfinished:
        return EXIT_FAILED if info.ending.hit_maxfail else EXIT_STOPPED
    return EXIT_FAILED if objections or not all(gate.passed for gate in gates) else EXIT_PASSED


@dataclass(frozen=True, slots=True)
class Judgement:
    gates: list[GateResult]
    objections: list[str]
    """What fails the run besides its gates, one sentence each."""
    not_accepted: str | None
    """Why it cannot become the baseline, if the user asked for that. It follows "the run"."""


def judge(
    run: Run,
    marked: Sequence[Marks],
    baseline: Run | None,
    comparison: Comparison | None,
    baseline_problem: str | None,
) -> Judgement:
    """``baseline_problem`` says why the baseline that the run had is not there to compare with."""
    info, refusal = run.info, None
    unscored = sum(info.policy.flags(row.result) is None for row in run.all_rows)
    if info.criteria.update_baseline:
        refusal = why_not_accepted(run, baseline) or _too_many_unscored(run, marked, unscored)
    accepted = info.criteria.update_baseline and not refusal
    gates = _judge_gates(run, marked, baseline, comparison, baseline_problem, accepted=accepted)
    if info.status is Status.STOPPED_EARLY and not all(gate.passed for gate in gates):
        unscored -= sum(row.result.outcome is Outcome.NOT_SCANNED for row in run.all_rows)
    objections = [*_objections(run, unscored, refusal), *_gaps_in_base(run, baseline)]
    return Judgement(gates, objections, refusal)


def baseline_key(base: RunInfo) -> str:
    """Names a baseline as it was scored, for a decision that holds against it alone."""
    return base.id if base.policy.threshold is None else f"{base.id} at {base.policy.threshold}"


def _too_many_unscored(run: Run, marked: Sequence[Marks], unscored: int) -> str | None:
    gates = [parse_gate(text) for text in run.info.criteria.gates]
    on_coverage = (gate for gate in gates if gate.metric == COVERAGE)
    is_allowed = gates and all(judge_rate(it, run, marked)[0] for it in on_coverage)
    return f"left {counted(unscored, 'scan')} unscored" if unscored and not is_allowed else None


def _gaps_in_base(run: Run, base: Run | None) -> Iterator[str]:
    """Nobody has accepted a git base's failures, so it must meet the run's gates on coverage."""
    if base is None or not (ref := base.info.provenance.base_ref) or run.info.status.unfinished:
        return
    on_purpose = Outcome.NOT_SCANNED if base.info.status is Status.STOPPED_EARLY else None
    base = base.with_rows(it for it in base.all_rows if it.result.outcome is not on_purpose)
    if not (unscored := sum(base.info.policy.flags(it.result) is None for it in base.all_rows)):
        return
    gates = [it for it in map(parse_gate, run.info.criteria.gates) if it.metric == COVERAGE]
    marked = [marks(row, base.info.policy) for row in base.rows]
    if not (gates and all(judge_rate(it, base, marked)[0] for it in gates)):
        yield printable(
            f"The base {ref} left {counted(unscored, 'scan')} unscored: see skillbench report "
            f"{base.info.id}. To allow some, set a gate that it meets, such as 'coverage>=0.95'."
        )


def _objections(run: Run, unscored: int, refusal: str | None) -> Iterator[str]:
    info = run.info
    if info.ending.voided:
        yield f"The run is void. {info.ending.voided}"
    if info.ending.other_failures:
        failures = counted(info.ending.other_failures, "test")
        yield f"{failures} failed outside the scan itself, as in a fixture. See pytest's output."
    if info.status.unfinished:
        if info.ending.hit_maxfail:
            yield "pytest stopped the run at its limit of failures (-x or --maxfail)."
        return
    if refusal:
        yield printable(f"The run cannot become the baseline, because it {refusal}.")
    if info.criteria.strict:
        expected, on_purpose = set(info.ending.xfailed), info.status is Status.STOPPED_EARLY
        rows = [
            row
            for row in run.all_rows
            if (row.unit.id, row.repeat) not in expected
            and not (on_purpose and row.result.outcome is Outcome.NOT_SCANNED)
        ]
        wrong = sum(cell.wrong for cell in map(run.cell, rows) if cell)
        unscored = sum(info.policy.flags(row.result) is None for row in rows)
        if wrong or unscored:
            verdicts = counted(wrong, "wrong verdict")
            yield f"--skillbench-strict: {verdicts}, {counted(unscored, 'scan')} unscored."
    elif unscored and not info.criteria.gates:
        # Only gates that the user wrote say how much failure is acceptable.
        scans = counted(unscored, "scan")
        yield f"{scans} unscored. To allow some, set a gate such as 'coverage>=0.99'."


def with_implicit_gate(info: RunInfo, *, has_baseline: bool) -> list[str]:
    """A gate on the change replaces it. ``paired`` and ``flag_rate`` say nothing of that."""
    gates = map(parse_gate, info.criteria.gates)
    replaced = any(it.on_comparison and it.metric not in (PAIRED, FLAG_RATE) for it in gates)
    return (
        [*info.criteria.gates, IMPLICIT_GATE]
        if has_baseline and not replaced
        else [*info.criteria.gates]
    )


def _judge_gates(
    run: Run,
    marked: Sequence[Marks],
    baseline: Run | None,
    comparison: Comparison | None,
    baseline_problem: str | None,
    *,
    accepted: bool,
) -> list[GateResult]:
    info = run.info
    early = {decision.gate: decision for decision in info.ending.early_decisions}
    sets_share = any(parse_gate(text).metric == PAIRED for text in info.criteria.gates)
    # Another scanner is allowed to be worse.
    had_baseline = bool(info.criteria.baseline)
    if baseline:
        is_rival = are_rivals(baseline.info, info)
        had_baseline = not (is_rival or _compares_only_flags(run, baseline))
    results, has_no_base = [], accepted or not baseline
    if not run.all_rows and info.scope.shard:  # more shards than units; the merge judges the whole
        return []
    for text in with_implicit_gate(info, has_baseline=had_baseline):
        gate = None if text == IMPLICIT_GATE else parse_gate(text)
        decision = early.get(gate.text if gate else text)
        if info.ending.voided:
            passed, detail = False, "the run is void"
        elif gate and gate.metric in ROBUST:
            passed, detail = judge_robust(gate, run)
        elif gate and gate.metric == FLAG_RATE and not (gate.on_comparison and has_no_base):
            passed, detail = judge_flags(gate, run, baseline)
        elif gate and not gate.on_comparison:
            passed, detail = _as_decided(decision) if decision else judge_rate(gate, run, marked)
        elif accepted:
            passed, detail = True, "accepted as the new baseline"
        elif baseline and not run.rows:
            passed, detail = False, _NO_LABELS
        elif comparison and baseline:
            if decision and decision.baseline != baseline_key(baseline.info):
                decision = None
            # What a stopped run scanned is no fair sample, so its own figure decides nothing.
            is_part = Status.STOPPED_EARLY in (info.status, baseline.info.status)
            settled = _as_decided(decision) if is_part else None
            passed, detail = judge_comparison(gate, comparison, settled, sets_share=sets_share)
        else:
            problem = baseline_problem or "there is no baseline to compare with"
            passed, detail = False, f"cannot be judged: {problem}. Name one with --baseline."
        results.append(GateResult(gate.text if gate else text, passed, printable(detail)))
    return results


def _as_decided(decision: EarlyDecision | None) -> tuple[bool, str]:
    if decision is None:
        return False, "not decided, since the run stopped early"
    return decision.passed, f"decided after {counted(decision.scans, 'scan')}"


def _compares_only_flags(run: Run, baseline: Run) -> bool:
    """Whether the user chose no labelled unit, and gates the flag rate against the baseline."""
    was_left_out, gates = run.info.scope.was_left_out(), map(parse_gate, run.info.criteria.gates)
    is_gated = any(gate.metric == FLAG_RATE and gate.on_comparison for gate in gates)
    return is_gated and not run.rows and all(was_left_out(row.unit.id) for row in baseline.rows)
