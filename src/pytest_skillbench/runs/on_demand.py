"""Scans single units as tests ask for them, outside any run. The scans are stored for reuse."""

from collections.abc import Callable

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Finding, Result
from pytest_skillbench.model.unit import Corpus, Unit
from pytest_skillbench.runs.benchmark import check_upload
from pytest_skillbench.runs.reuse import EarlierScans
from pytest_skillbench.runs.runner import Job, Runner
from pytest_skillbench.runs.survey import survey
from pytest_skillbench.runs.task import Task
from pytest_skillbench.scanners.scanner import Scanner
from pytest_skillbench.staging.workspace import sweep_abandoned
from pytest_skillbench.store.database import Store

Answer = tuple[Result, tuple[Finding, ...]]


class OnDemandScans:
    def __init__(
        self,
        corpus: Corpus,
        scanner: Scanner,
        store: Store,
        *,
        fresh: bool,
        notify: Callable[[str], None],
    ) -> None:
        check_upload(corpus, scanner.info)
        sweep_abandoned()
        self._store = store
        self._surveyed = {it.unit.id: it for it in survey(corpus, corpus.units)}
        self._earlier = EarlierScans(store, scanner.info, fresh=fresh)
        self._earlier_findings: dict[str, list[Finding]] | None = None
        self._answers: dict[str, Answer] = {}
        self._stop_reason: str | None = None
        self._fingerprint = scanner.info.fingerprint
        self._runner = Runner(Job(None, scanner, None, True, store.path), "tests", notify)

    def scan(self, unit: Unit, deadline: float | None) -> Answer:
        if unit.id not in self._answers:
            self._answers[unit.id] = self._reuse(unit) or self._scan(unit, deadline)
        return self._answers[unit.id]

    def close(self) -> None:
        self._runner.close()
        self._store.try_folding()

    def _reuse(self, unit: Unit) -> Answer | None:
        earlier = self._earlier.find(self._surveyed[unit.id])
        if earlier is None:
            return None
        if self._earlier_findings is None:
            self._earlier_findings = self._store.findings_by_scan(self._fingerprint)
        return earlier.result, tuple(self._earlier_findings.get(earlier.scan_id, ()))

    def _scan(self, unit: Unit, deadline: float | None) -> Answer:
        if self._stop_reason:
            raise SetupError(self._stop_reason)
        finished, scan = self._runner.run(Task(unit), deadline)
        self._stop_reason = finished.stop_reason
        return scan.result, scan.findings
