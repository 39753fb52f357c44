"""Decides whether a run may take a baseline's place. Nothing else does."""

from collections.abc import Collection

from pytest_skillbench.analysis.comparison import Conclusion, compare
from pytest_skillbench.analysis.comparison.pairing import standings, variants_of
from pytest_skillbench.analysis.unlabelled import flag_change
from pytest_skillbench.model.run import Run, RunInfo, Status
from pytest_skillbench.model.scan import Outcome
from pytest_skillbench.model.text import counted, first_few


def why_too_narrow(info: RunInfo, ids: Collection[str], base: Run | None) -> str | None:
    """Why a plan of these units cannot give the baseline, in words that follow "the run"."""
    scope = info.scope
    if scope.shard or scope.retry_of:
        return "is only a shard" if scope.shard else "is only a retry"
    if base is None:
        return None
    before = dict.fromkeys(row.unit.id for row in base.original_rows)
    if base.info.corpus.name != info.corpus.name and before.keys().isdisjoint(ids):
        return f"is of {info.corpus.name}, and the baseline of {base.info.corpus.name}"
    if kinds := [kind for kind in base.info.scope.kinds if kind not in scope.kinds]:
        return f"leaves out the baseline's units of the kind {first_few(kinds)}"
    asked = info.experiment.variants
    if variants := [name for name in base.info.experiment.variants if name not in asked]:
        return f"leaves out the baseline's variants ({first_few(variants)})"
    was_left_out = scope.was_left_out()
    if dropped := [it for it in before if it not in ids and was_left_out(it)]:
        return f"leaves out {_named(dropped, 'unit')} of the baseline"
    return None


def why_not_accepted(run: Run, base: Run | None) -> str | None:
    """Why even a person cannot make this run the baseline, in words that follow "the run"."""
    now = _standings(run)
    ids = {row.unit.id for row in run.original_rows}
    if problem := _unfit(run) or why_too_narrow(run.info, ids, base):
        return problem
    before = _standings(base) if base else {}
    if lost := [it for it, right in before.items() if right and now.get(it, True) is None]:
        return f"has no verdict on {_named(lost, 'unit')} that the baseline has right"
    return None


def why_not_advanced(run: Run, base: Run, *, passed: bool) -> str | None:
    """Why the baseline does not move to this run by itself, in words that follow "the run"."""
    if problem := why_not_accepted(run, base):
        return problem
    if not passed:
        return "did not pass"
    if run.info.policy != base.info.policy:
        return "has another threshold, or other positive labels"
    comparison = compare(base, run)
    if comparison.rivals:
        return "is of another scanner"
    if comparison.conclusion not in (Conclusion.BETTER, Conclusion.SAME):
        return f"is {comparison.conclusion}, and only a better or equal one moves a baseline"
    return _narrower(run, base) or _louder(run, base)


def _louder(run: Run, base: Run) -> str | None:
    """Or a gate that allows a small rise of the flag rate would allow any, step by step."""
    if not (change := flag_change(base, run)):
        return "shares no unlabelled unit with the baseline" if base.unlabelled_rows else None
    if lost := change.moved_to(None):
        return f"has no verdict on {_named(lost, 'unit')} of the baseline"
    raised = change.moved_to(True)
    return f"newly flags {_named(raised, 'unlabelled unit')}" if raised else None


def _narrower(run: Run, base: Run) -> str | None:
    now, before = _standings(run), _standings(base)
    if lacking := [
        it for it in before if now.get(it) is None and (it not in now or before[it] is not None)
    ]:
        return f"has no verdict on {_named(lacking, 'unit')} of the baseline"
    if run.info.experiment.repeats < base.info.experiment.repeats:
        return "has fewer repeats"
    # They would be old to the next baseline, and so never be judged.
    if new := run.info.scope.left_out_besides(base.info.scope):
        return f"leaves out {counted(new, 'new unit')}"
    return None


def _standings(run: Run) -> dict[str, bool | None]:
    positive = run.info.policy.positive
    return standings(run, positive) | standings(variants_of(run), positive)


def _unfit(run: Run) -> str | None:
    info = run.info
    outcomes = [row.result.outcome for row in run.all_rows]
    if info.ending.voided:
        return "is void"
    if info.status is not Status.COMPLETE:
        return "stopped early" if info.status is Status.STOPPED_EARLY else "did not finish"
    if info.ending.other_failures:
        return "had failures outside its scans"
    if skipped := outcomes.count(Outcome.NOT_SCANNED):
        return f"left out {counted(skipped, 'scan')}"
    return None if Outcome.SCORED in outcomes else "scored nothing"


def _named(ids: list[str], noun: str) -> str:
    return f"{counted(len(ids), noun)} ({first_few(ids)})"
