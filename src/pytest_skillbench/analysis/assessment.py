"""Every figure of a run, worked out once so that no two reports can disagree."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

from pytest_skillbench.analysis import context, judging
from pytest_skillbench.analysis.breakdowns import Breakdown, break_down, main_facets, risk_tallies
from pytest_skillbench.analysis.comparison import Comparison, compare
from pytest_skillbench.analysis.context import (
    Curves,
    FamilyRecall,
    Grade,
    Repeats,
    ThreeWay,
    family_recall,
    repeats,
    three_way,
)
from pytest_skillbench.analysis.corrections import Corrected, corrected
from pytest_skillbench.analysis.holdout import Holdout, grade_with_holdout, hidden, holdout_of
from pytest_skillbench.analysis.judging import GateResult
from pytest_skillbench.analysis.metrics import RATES, REVIEW, Rate, Tally, estimates, marks, tally
from pytest_skillbench.analysis.robustness import Robustness, robustness
from pytest_skillbench.analysis.spending import Spending, spending
from pytest_skillbench.analysis.unlabelled import UnlabelledFigures, unlabelled_figures
from pytest_skillbench.model.run import Row, Run, is_opaque, opaque_id
from pytest_skillbench.model.scan import Outcome, Scored
from pytest_skillbench.model.unit import UnitLabel, count_labels

_TELLING_RANGE = 0.2


@dataclass(frozen=True, slots=True)
class Failures:
    """The scans that ended in one outcome other than ``scored``."""

    outcome: Outcome
    labels: dict[UnitLabel, int]
    reasons: dict[str, int]
    """How many scans had each reason, commonest first."""

    @property
    def count(self) -> int:
        return sum(self.labels.values())


@dataclass(frozen=True, slots=True)
class Assessment:
    """Every figure of one run."""

    run: Run
    labels: dict[UnitLabel, int]
    """How many planned units have each label, worst label first. Absent labels are left out."""
    presumed: int
    """Units that have only their collection's label."""
    whole: Tally
    rates: dict[str, Rate]
    failures: list[Failures]
    caveats: dict[str, int]
    """How many verdicts carry each, commonest first."""
    reused: int
    misses: list[Row]
    """The missed units. Like the false alarms, they leave out those with opaque ids."""
    false_alarms: list[Row]
    facets: Breakdown
    main_facets: list[str]
    risks: dict[str, Tally]
    three_way: ThreeWay
    repeats: Repeats | None
    families: FamilyRecall | None
    curves: Curves | None
    grade: Grade | None
    spending: Spending
    baseline: Run | None
    comparison: Comparison | None
    gates: list[GateResult]
    objections: list[str]
    """What fails the run besides its gates, one sentence each."""
    not_accepted: str | None = None
    """Why it cannot become the baseline, if the user asked for that."""
    corrected: Corrected | None = None
    holdout: Holdout | None = None
    robustness: Robustness | None = None
    unlabelled: UnlabelledFigures | None = None
    names_holdout: bool = False
    """The user asked for reports that name held-out units."""

    @property
    def prevalence(self) -> float:
        return self.run.info.criteria.prevalence

    @property
    def units(self) -> int:
        return sum(self.labels.values())

    @property
    def planned_scans(self) -> int:
        """With those outside the headline, as in ``outcomes``. ``whole`` counts the headline."""
        return len(self.run.all_rows)

    @property
    def unscored(self) -> int:
        return sum(failures.count for failures in self.failures)

    @property
    def outcomes(self) -> dict[Outcome, int]:
        failed = {failures.outcome: failures.count for failures in self.failures}
        scored = {Outcome.SCORED: self.planned_scans - self.unscored}
        return dict.fromkeys(Outcome, 0) | scored | failed

    @property
    def fresh(self) -> int:
        return self.planned_scans - self.reused - self.outcomes[Outcome.NOT_SCANNED]

    @property
    def precision_at_prevalence(self) -> Rate:
        """The precision to expect at the stated prevalence.

        Its range joins the ends of the intervals of recall and the false-positive rate. A few false
        alarms move it a long way, so a wide range has no point figure.
        """
        recall, fpr = self.rates["recall"], self.rates["fpr"]
        at = partial(context.precision_at, self.prevalence)
        low, high = at(recall.low, fpr.high), at(recall.high, fpr.low)
        if low is None or high is None or high - low > _TELLING_RANGE:
            return Rate(None, low, high, None, None)
        return Rate(
            at(recall.value, fpr.value),
            low,
            high,
            at(recall.worst, fpr.worst),
            at(recall.best, fpr.best),
        )

    @property
    def review(self) -> Rate:
        """The share of all uploads that would be flagged, at the stated prevalence."""
        return Rate.of(*estimates(self.whole, REVIEW, self.prevalence))

    @property
    def exit_code(self) -> int:
        return judging.exit_code(self.run.info, self.gates, self.objections)


def assess(
    run: Run,
    *,
    baseline: Run | None = None,
    baseline_problem: str | None = None,
    names_holdout: bool = False,
) -> Assessment:
    """Works out a run's figures and judges it. Held-out units get opaque ids by default."""
    names_holdout |= run.info.scope.names_holdout
    run, baseline = hidden(run, baseline, names_holdout=names_holdout)
    marked = [marks(row, run.info.policy) for row in run.rows]
    whole = tally(marked)
    units = {row.unit.id: row.unit for row in run.rows}.values()
    rates = {metric: whole.rate(metric) for metric in RATES}
    has_families = any(unit.family for unit in units)
    facets = break_down(run, marked)
    comparison = compare(baseline, run) if baseline and run.rows else None
    holdout = holdout_of(run, marked)
    judgement = judging.judge(run, marked, baseline, comparison, baseline_problem)
    caveats = Counter(
        caveat
        for row in run.all_rows
        if isinstance(row.result, Scored) and row.result.caveats
        for caveat in dict.fromkeys(row.result.caveats)
    )
    named = [
        (row, it.fields)
        for row, it in zip(run.rows, marked, strict=True)
        if not is_opaque(row.unit.id)
    ]
    return Assessment(
        run=run,
        labels=count_labels(unit.label for unit in units),
        presumed=sum(unit.presumed for unit in units),
        whole=whole,
        rates=rates,
        failures=_failures(run),
        caveats=dict(caveats.most_common()),
        reused=sum(row.reused for row in run.all_rows),
        misses=[row for row, fields in named if "fn" in fields],
        false_alarms=[row for row, fields in named if "fp" in fields],
        facets=facets,
        main_facets=main_facets(run, facets),
        risks=risk_tallies(run),
        three_way=three_way(run),
        repeats=repeats(run),
        families=family_recall(run, whole) if has_families else None,
        curves=context.curves(run),
        grade=grade_with_holdout(context.grade(run, whole), holdout),
        spending=spending(run),
        baseline=baseline,
        comparison=comparison,
        gates=judgement.gates,
        objections=judgement.objections,
        not_accepted=judgement.not_accepted,
        corrected=corrected(run),
        holdout=holdout,
        robustness=robustness(run),
        unlabelled=unlabelled_figures(run, baseline),
        names_holdout=names_holdout,
    )


def of_units_in_sight(assessment: Assessment) -> Assessment:
    """The assessment without held-out units, for advice that must not give them away."""
    run = assessment.run
    ids = {row.unit.id for row in run.original_rows}
    keys = {opaque_id(it) for it in ids if not is_opaque(it)}
    return assessment if len(keys) == len(ids) else _only(keys, assessment)


def _failures(run: Run) -> list[Failures]:
    labels: dict[Outcome, list[UnitLabel]] = {outcome: [] for outcome in Outcome}
    reasons: dict[Outcome, Counter[str]] = {outcome: Counter() for outcome in Outcome}
    for row in run.all_rows:
        if not isinstance(row.result, Scored):
            labels[row.result.outcome].append(row.unit.label)
            reasons[row.result.outcome][row.result.reason] += 1
    return [
        Failures(outcome, count_labels(failed), dict(reasons[outcome].most_common()))
        for outcome, failed in labels.items()
        if failed
    ]


def _only(opaque_ids: set[str], whole: Assessment) -> Assessment:
    run = whole.run
    rows = (it for it in run.all_rows if opaque_id(it.unit.original or it.unit.id) in opaque_ids)
    part = run.with_rows(rows).with_info(gates=(), baseline=None, strict=False)
    return assess(part, names_holdout=whole.names_holdout)
