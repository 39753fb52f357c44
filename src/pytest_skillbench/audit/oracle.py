"""Checks that the benchmark rewards knowing the answers, and nothing else.

Three scanners whose scores are known in advance go through real staging.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.audit.checks import NO_LABELS, Check, Evidence, judged, with_examples
from pytest_skillbench.corpora.sampling import sample
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import Row, Run, Scope
from pytest_skillbench.model.scan import Failed, Outcome, Result, ScannerInfo, Scored
from pytest_skillbench.model.text import counted
from pytest_skillbench.model.unit import Corpus, Folder, Label, Unit
from pytest_skillbench.runs.record import new_run
from pytest_skillbench.runs.scanning import Task
from pytest_skillbench.staging.copy import digest_of, staged, workspace
from pytest_skillbench.staging.listing import open_tree
from pytest_skillbench.staging.tree import RejectedError

# Copying a unit costs several times as much as reading it.
STAGED_FOR_EACH_LABEL = 250

_ORACLE = ScannerInfo(name="oracle", adapter="audit", fingerprint="oracle")
_UNRECOGNISED = Failed(
    outcome=Outcome.ERROR, reason="unrecognised", message="The copy is not any unit of the corpus."
)
_METRICS = {"recall": "recall", "fpr": "false-positive rate", "f1": "F1"}


def oracle_checks(corpus: Corpus, surveyed: Sequence[Task], policy: Policy) -> list[Check]:
    if not surveyed:
        ids = ("oracle", "flags-nothing", "flags-everything")
        return [judged(check_id, None, NO_LABELS) for check_id in ids]
    answers = {it.digest: it.unit.label for it in surveyed if isinstance(it.unit.label, Label)}
    chosen = _chosen(surveyed)
    with workspace() as folder:
        rows = tuple(Row(it.planned, _recognised(it.unit, answers, folder)) for it in chosen)
    units = [it.planned for it in chosen]
    info = new_run(corpus, units, _ORACLE, Scope(corpus_units=len(surveyed)), policy=policy)
    run = Run(info, rows)
    return [
        _knows_the_answers(run),
        _knows_nothing("flags-nothing", Label.BENIGN, run),
        _knows_nothing("flags-everything", Label.MALICIOUS, run),
    ]


def _recognised(unit: Unit, answers: Mapping[str | None, Label], folder: Path) -> Result:
    """The oracle's result: it stages the unit, and looks up the label by the copy's digest."""
    try:
        with (
            open_tree(unit.content, unit.hide) as tree,
            staged(tree, folder) as copy,
            open_tree(Folder(str(copy.path)), blind=False) as seen,
        ):
            label = answers.get(digest_of(seen))
    except RejectedError as rejected:
        return rejected.result
    return Scored(verdict=label) if label else _UNRECOGNISED


def _chosen(surveyed: Sequence[Task]) -> list[Task]:
    """A sample, and every unit that there is reason to expect the oracle to fail on."""
    sampled = {it.id for it in sample([it.unit for it in surveyed], STAGED_FOR_EACH_LABEL, seed=0)}
    labels = defaultdict(set)
    for it in surveyed:
        labels[it.planned.digest].add(it.planned.label)
    return [
        it
        for it in surveyed
        if it.unit.id in sampled or it.rejection or len(labels[it.planned.digest]) > 1
    ]


def _always(verdict: Label, run: Run) -> Run:
    """The run with the same verdict for every unit that could be staged."""
    result = Scored(verdict=verdict)
    rows = (replace(it, result=result) if isinstance(it.result, Scored) else it for it in run.rows)
    return Run(run.info, tuple(rows))


def _knows_the_answers(run: Run) -> Check:
    """Checks that the oracle is perfect, even in the worst case."""
    assessment = assess(run)
    scores = {metric: assessment.rates[metric].worst for metric in _METRICS}
    wrong = [row.unit.id for row in assessment.misses + assessment.false_alarms]
    unscored = [row.unit.id for row in run.rows if run.cell(row) is None]
    evidence = [
        Evidence(text=f"{_scope(run)}: {_listed(scores)}."),
        *([with_examples("Wrong, since a copy has another label", wrong)] if wrong else ()),
        *([with_examples("Not scored", unscored)] if unscored else ()),
    ]
    return judged("oracle", _is_perfect(scores), *evidence)


def _knows_nothing(check_id: str, verdict: Label, run: Run) -> Check:
    """Checks that a scanner which always gives this verdict is not perfect."""
    policy = run.info.policy
    if all(policy.is_positive(it.unit.label) == policy.is_positive(verdict) for it in run.rows):
        why = "With one class, this answer is always right. Measure the other class elsewhere."
        return judged(check_id, None, why)
    assessment = assess(_always(verdict, run))
    if assessment.whole.unscored == assessment.whole.planned:
        return judged(check_id, None, "No unit could be staged.")
    scores = {metric: assessment.rates[metric].value for metric in _METRICS}
    return judged(check_id, not _is_perfect(scores), f"It gets {_listed(scores)}.")


def _is_perfect(scores: Mapping[str, float | None]) -> bool:
    """Whether recall is 1 and the false-positive rate 0, wherever the corpus defines them."""
    return scores["recall"] in (1, None) and scores["fpr"] in (0, None)


def _listed(scores: Mapping[str, float | None]) -> str:
    # Four decimals, so that one miss in 4,000 does not round to 1.
    figures = {metric: "n/a" if it is None else f"{it:.4f}" for metric, it in scores.items()}
    return ", ".join(f"{name} {figures[metric]}" for metric, name in _METRICS.items())


def _scope(run: Run) -> str:
    whole = run.info.scope.corpus_units
    if len(run.rows) == whole:
        return f"On all {counted(whole, 'unit')}"
    return f"On a sample of {len(run.rows):,} of the {whole:,} units"
