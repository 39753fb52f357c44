"""Whether the benchmark rewards knowing the answers, and nothing else."""

from collections.abc import Mapping

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.audit.checks import Check, Evidence, judged, shown_by
from pytest_skillbench.model.run import Run
from pytest_skillbench.model.text import counted

_METRICS = {"recall": "recall", "fpr": "false-positive rate", "f1": "F1"}


def knows_the_answers(run: Run) -> Check:
    """It must be perfect even in the worst case."""
    assessment = assess(run)
    scores = {metric: assessment.rates[metric].worst for metric in _METRICS}
    wrong = [row.unit.id for row in assessment.misses + assessment.false_alarms]
    unscored = [row.unit.id for row in run.rows if run.cell(row) is None]
    evidence = [
        Evidence(text=f"{_scope(run)}: {_listed(scores)}."),
        *([shown_by("Wrong, since a copy has another label", wrong)] if wrong else ()),
        *([shown_by("Not scored", unscored)] if unscored else ()),
    ]
    return judged("oracle", _is_perfect(scores), *evidence)


def knows_nothing(check_id: str, run: Run) -> Check:
    """It must go wrong on units that were scored."""
    assessment = assess(run)
    if assessment.whole.unscored == assessment.whole.planned:
        return judged(check_id, None, "No unit could be staged.")
    scores = {metric: assessment.rates[metric].value for metric in _METRICS}
    return judged(check_id, not _is_perfect(scores), f"It gets {_listed(scores)}.")


def _is_perfect(scores: Mapping[str, float | None]) -> bool:
    """On every rate that the corpus defines."""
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
