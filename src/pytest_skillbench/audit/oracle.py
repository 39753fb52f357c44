"""Whether the benchmark rewards knowing the answers, and nothing else.

Three scanners whose scores are known in advance go through real staging.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.audit.checks import Check, Evidence, judged, shown_by
from pytest_skillbench.corpora.sampling import sample
from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import Row, Run, Scope
from pytest_skillbench.model.scan import Failed, Outcome, Scan, ScannerInfo, Scored
from pytest_skillbench.model.text import counted
from pytest_skillbench.model.unit import Corpus, Folder, Label
from pytest_skillbench.runs.record import new_run
from pytest_skillbench.runs.scanning import scan_unit
from pytest_skillbench.runs.survey import Surveyed
from pytest_skillbench.staging.copy import digest_of
from pytest_skillbench.staging.tree import open_tree
from pytest_skillbench.staging.workspace import workspace

# Copying a unit costs several times as much as reading it.
STAGED_FOR_EACH_LABEL = 250

_ORACLE = ScannerInfo(name="oracle", adapter="audit", fingerprint="oracle")
_UNRECOGNISED = Failed(
    outcome=Outcome.ERROR, reason="unrecognised", message="The copy is not any unit of the corpus."
)
_METRICS = {"recall": "recall", "fpr": "false-positive rate", "f1": "F1"}


def oracle_checks(corpus: Corpus, surveyed: Sequence[Surveyed], policy: Policy) -> list[Check]:
    answers = {it.planned.digest: it.planned.label for it in surveyed}

    def recognise(path: Path) -> Scan:
        """Like any scanner, it has only the staged copy to go by."""
        with open_tree(Folder(str(path)), blind=False) as copy:
            label = answers.get(digest_of(copy))
        return Scan(result=Scored(verdict=label) if label else _UNRECOGNISED)

    chosen = _chosen(surveyed)
    try:
        with workspace() as folder:
            scans = [
                scan_unit(it.unit.content, recognise, folder, hide=it.unit.hide) for it in chosen
            ]
    except RunStoppedError as error:
        raise SetupError(str(error)) from None

    units = [it.planned for it in chosen]
    info = new_run(corpus, units, _ORACLE, Scope(corpus_units=len(surveyed)), policy=policy)
    run = Run(info, tuple(Row(unit, it.scan.result) for unit, it in zip(units, scans, strict=True)))
    return [
        knows_the_answers(run),
        knows_nothing("flags-nothing", _always(Label.BENIGN, run)),
        knows_nothing("flags-everything", _always(Label.MALICIOUS, run)),
    ]


def _chosen(surveyed: Sequence[Surveyed]) -> list[Surveyed]:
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
    """A scanner that never looks at its input can share the oracle's staging."""
    result = Scored(verdict=verdict)
    rows = (replace(it, result=result) if isinstance(it.result, Scored) else it for it in run.rows)
    return Run(run.info, tuple(rows))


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
