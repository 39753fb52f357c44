"""Puts three scanners whose scores are known in advance through real staging."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_skillbench.audit import oracle
from pytest_skillbench.audit.checks import Check
from pytest_skillbench.corpora.sampling import sample
from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import Row, Run, Scope
from pytest_skillbench.model.scan import Failed, Outcome, Scan, ScannerInfo, Scored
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
        oracle.knows_the_answers(run),
        oracle.knows_nothing("flags-nothing", _always(Label.BENIGN, run)),
        oracle.knows_nothing("flags-everything", _always(Label.MALICIOUS, run)),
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
