"""Adds, for each scanner, a candidate that ignores the few rules which cost it most."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from pytest_skillbench.analysis.rules import rule_effects
from pytest_skillbench.choose.evidence import Answers, Evidence, Ignoring, scans_of, unused_name
from pytest_skillbench.model.run import Run, opaque_id
from pytest_skillbench.runs.rescoring import RunRescorer
from pytest_skillbench.scanners.rescoring import UnknownEffectError

_MOST_RULES = 3


def with_rules_ignored(
    evidence: Evidence, runs: Sequence[Run], rescorer_of: Callable[[Run], RunRescorer]
) -> Evidence:
    """A scanner whose rules' effects are unknown gets none."""
    for run in runs:
        with rescorer_of(run) as rescorer, suppress(UnknownEffectError):
            if rules := _costliest(evidence, run, rescorer):
                ignoring = Ignoring(run.info.scanner.name, rules)
                evidence = _extended(evidence, ignoring, rescorer.without(rules))
    return evidence


def _costliest(evidence: Evidence, run: Run, rescorer: RunRescorer) -> tuple[str, ...]:
    """Of the rules that decide a larger share of the searched negatives than of the positives."""
    ids = {opaque_id(it.unit.id) for it in evidence.searched}
    searched = run.with_rows(it for it in run.rows if opaque_id(it.unit.id) in ids)
    positives = sum(run.info.policy.is_positive(it.unit.label) for it in searched.rows)
    gains = {
        rule: it.false_alarms / (len(searched.rows) - positives) - it.catches / positives
        for rule, it in rule_effects(searched, rescorer.each_rule()).items()
        if it
    }
    best = sorted(gains, key=lambda rule: -gains[rule])[:_MOST_RULES]
    return tuple(sorted(rule for rule in best if gains[rule] > 0))


def _extended(evidence: Evidence, ignoring: Ignoring, run: Run) -> Evidence:
    name, scans = unused_name(f"{ignoring.parent}-quiet", evidence), scans_of(run)

    def extended(it: Answers) -> Answers:
        result = scans[opaque_id(it.unit.id), it.repeat].result
        return it._replace(results={**it.results, name: result})

    return replace(
        evidence,
        prices={**evidence.prices, name: evidence.prices[ignoring.parent]},
        ignoring={**evidence.ignoring, name: ignoring},
        searched=[*map(extended, evidence.searched)],
        unseen=[*map(extended, evidence.unseen)],
    )
