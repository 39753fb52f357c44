"""Makes the choice, and assesses it as an ordinary run on the families that were kept back."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from pytest_skillbench.analysis.assessment import Assessment, assess
from pytest_skillbench.analysis.gates import Gate, check_gates, parse_gate
from pytest_skillbench.analysis.judging import GateResult
from pytest_skillbench.analysis.metrics import COVERAGE, REVIEW, Tally, review_load
from pytest_skillbench.choose.evidence import Answers, Evidence, gather
from pytest_skillbench.choose.ignoring import with_rules_ignored
from pytest_skillbench.choose.search import Picks, Search, foreseen, independent
from pytest_skillbench.model.combination import COMBINATION, Combination
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import Criteria, PerScan, Row, Run, RunEnding, Status
from pytest_skillbench.model.scan import Result, ScannerInfo
from pytest_skillbench.model.text import first_few, printable
from pytest_skillbench.runs.rescoring import RunRescorer

_PROVING_END = {REVIEW: "high", "fpr": "high", "recall": "low", COVERAGE: "low"}
_MOST_UNITS = 10**7
_NAMED = 10


@dataclass(frozen=True)
class Estimate:
    rule: Combination
    assessment: Assessment
    """Of the unseen families. Its gates are on the ends of the intervals, so a pass is a proof."""
    per_upload: PerScan


@dataclass(frozen=True)
class Need:
    """How many units of one class the corpus would need, to prove a gate."""

    gate: Gate
    has: int
    needs: int
    if_faultless: bool
    """At the rate that was seen no number would do, so this one supposes no mistake on them."""


@dataclass(frozen=True)
class Choice:
    evidence: Evidence
    gates: Sequence[Gate]
    picks: Picks
    estimate: Callable[[Combination], Estimate]
    """Assesses a rule when it is first asked for, and gives the same one after that."""

    @property
    def chosen(self) -> Estimate:
        return self.estimate(self.picks.choice)

    @property
    def single(self) -> Estimate:
        return self.estimate(self.picks.single)

    @property
    def combination(self) -> Estimate | None:
        return self.estimate(self.picks.combination) if self.picks.combination else None

    @property
    def curve(self) -> list[Estimate]:
        return [*map(self.estimate, self.picks.curve)]

    @property
    def needs(self) -> list[Need]:
        assessment = self.chosen.assessment
        judged = zip(self.gates, assessment.gates, strict=True)
        needs = (_need(gate, assessment, self.evidence) for gate, it in judged if not it.passed)
        return [*filter(None, needs)]

    @property
    def is_proven(self) -> bool:
        return all(gate.passed for gate in self.chosen.assessment.gates)


def proving_gates(texts: Iterable[str]) -> list[Gate]:
    """Each gate, moved to the end of the interval that can prove it."""
    gates = []
    for gate in map(parse_gate, texts):
        end = _PROVING_END.get(gate.metric)
        if not end or gate.bound not in (None, end) or gate.is_floor is (end == "high"):
            raise SetupError(
                f"Gate '{gate.text}': choose takes ceilings on review and fpr, and floors on "
                "recall and coverage, as in 'review<=2%'. Judge others on a run of the choice."
            )
        rest = gate.text[len(gate.metric) :]
        gates.append(gate if gate.bound else parse_gate(f"{gate.metric}.{end}{rest}"))
    if not gates:
        raise SetupError("Say what the choice must meet, as in --gate='review<=2%'.")
    return gates


def choose(
    runs: Sequence[Run], criteria: Criteria, rescorer_of: Callable[[Run], RunRescorer] | None = None
) -> Choice:
    """``runs`` have their scanners' own verdicts. With ``rescorer_of``, rules may be ignored."""
    gates = proving_gates(criteria.gates)
    evidence = gather(runs, criteria.model_copy(update={"gates": tuple(it.text for it in gates)}))
    units = [it.unit for it in (*evidence.searched, *evidence.unseen)]
    check_gates(map(parse_gate, criteria.gates), units, has_baseline=False)
    if rescorer_of:
        evidence = with_rules_ignored(evidence, runs, rescorer_of)
    picks = Search(evidence, gates).picks()
    return Choice(evidence, gates, picks, cache(partial(_estimate, evidence)))


def _estimate(evidence: Evidence, rule: Combination) -> Estimate:
    criteria = evidence.criteria
    rows, asked = [], Counter[tuple[str, bool]]()
    for unit, repeat, results in evidence.unseen:
        positive = criteria.policy.is_positive(unit.label)

        def ask(name: str) -> Result:
            asked[name, positive] += 1  # noqa: B023
            return results[name]  # noqa: B023

        rows.append(Row(unit, rule.decide(ask), repeat))
    info = evidence.runs[0].changed(
        scanner=ScannerInfo(name="chosen", adapter=COMBINATION, fingerprint=""),
        criteria=criteria,
        ending=RunEnding(status=Status.COMPLETE),
    )
    # Held-out names are hidden already, and hiding them again would hide every category too.
    assessment = assess(Run(info, tuple(rows)), names_holdout=True)
    assessment = replace(
        assessment, gates=[_on_every_part(it, evidence) for it in assessment.gates]
    )
    whole, prevalence = assessment.whole, criteria.prevalence
    weights = {True: prevalence / whole.positives, False: (1 - prevalence) / whole.negatives}
    paid = [(evidence.prices[name], n * weights[positive]) for (name, positive), n in asked.items()]
    seconds = _weighted([(price.seconds, share) for price, share in paid])
    cost = _weighted([(price.cost, share) for price, share in paid])
    return Estimate(rule, assessment, PerScan(seconds, cost))


def _on_every_part(result: GateResult, evidence: Evidence) -> GateResult:
    """A gate on each value of a facet is not proven for a value that only the search saw."""
    gate, is_positive = parse_gate(result.gate), evidence.criteria.policy.is_positive
    if not (result.passed and gate.facet):
        return result

    def parts(answers: Iterable[Answers]) -> set[str]:
        sides: dict[str, Counter[bool]] = defaultdict(Counter)
        for it in answers:
            for name in gate.parts_of(it.unit):
                sides[name][is_positive(it.unit.label)] += 1
        tallies = {name: Tally(tp=it[True], tn=it[False]) for name, it in sides.items()}
        return {name for name, it in tallies.items() if it.in_scope(gate.metric)}

    if lacking := sorted(parts([*evidence.searched, *evidence.unseen]) - parts(evidence.unseen)):
        detail = f"n/a: no unseen unit can prove it for {first_few(lacking, _NAMED)}"
        return GateResult(result.gate, passed=False, detail=printable(detail))
    return result


def _weighted(parts: Sequence[tuple[float | None, float]]) -> float | None:
    known = [amount * share for amount, share in parts if amount is not None]
    return sum(known) if len(known) == len(parts) else None


def _need(gate: Gate, assessment: Assessment, evidence: Evidence) -> Need | None:
    """Supposes families like today's, and the same share of them kept back."""
    if gate.facet or gate.metric == COVERAGE:
        return None
    whole, is_positive = assessment.whole, evidence.criteria.policy.is_positive
    on_positives = gate.metric == "recall"
    searched, unseen = (
        [it for it in part if is_positive(it.unit.label) is on_positives]
        for part in (evidence.searched, evidence.unseen)
    )
    has = len({it.unit.id for it in (*searched, *unseen)})
    worth = independent(unseen) / has
    _, held = whole.extremes("recall")
    assert held

    def is_enough(mistakes: float, units: int) -> bool:
        rate = foreseen(mistakes, units * worth)
        if gate.metric == REVIEW:
            rate = review_load(assessment.prevalence, held, rate)
        return gate.holds(1 - rate.high if on_positives else rate.high)

    seen = 1 - (whole.tp / whole.positives if on_positives else whole.tn / whole.negatives)
    for mistakes in (seen, 0.0):
        sizes = range(1, _MOST_UNITS)
        if (place := bisect_left(sizes, True, key=partial(is_enough, mistakes))) < len(sizes):
            return Need(gate, has, _rounded_up(sizes[place]), if_faultless=mistakes < seen)
    return None


def _rounded_up(count: int) -> int:
    """To two digits, since it is only a forecast."""
    step: int = 10 ** max(len(str(count)) - 2, 0)
    return math.ceil(count / step) * step
