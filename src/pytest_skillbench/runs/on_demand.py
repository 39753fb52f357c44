"""Scans single units as tests ask for them, outside any run. The scans are stored for reuse."""

from collections.abc import Callable

from pytest_skillbench.model.calls import CallMode
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Finding, Scan
from pytest_skillbench.model.unit import Corpus, Unit
from pytest_skillbench.runs.benchmark import check_upload
from pytest_skillbench.runs.reuse import EarlierScans
from pytest_skillbench.runs.scanning import Job, ScanWorker, Task
from pytest_skillbench.runs.survey import survey
from pytest_skillbench.scanners.routing import CallTerms
from pytest_skillbench.scanners.scanner import Scanner
from pytest_skillbench.scanners.stopping import Stop
from pytest_skillbench.staging.copy import sweep_abandoned
from pytest_skillbench.store.database import Store


class OnDemandScans:
    def __init__(
        self,
        corpus: Corpus,
        scanner: Scanner,
        store: Store,
        *,
        fresh: bool,
        notify: Callable[[str], None],
        calls: CallMode | None = None,
    ) -> None:
        check_upload(corpus, scanner.info)
        sweep_abandoned()
        self._store = store
        self.allowance = scanner.profile.allowance()
        self._surveyed = {it.unit.id: it for it in survey(corpus, corpus.units)}
        self._earlier = EarlierScans(store, scanner.info, fresh=fresh)
        self._earlier_findings: dict[str, list[Finding]] | None = None
        self._scans: dict[str, Scan] = {}
        self._stop = Stop()
        self._fingerprint = scanner.info.fingerprint
        calls = calls or (CallMode.LIVE if fresh else CallMode.AUTO)
        terms = CallTerms(calls).after(store.runs(), scanner.info)
        job = Job(None, scanner, None, True, store.path, terms)
        self._worker = ScanWorker(job, "tests", self._stop, notify)

    def scan(self, unit: Unit, deadline: float | None) -> Scan:
        if unit.id not in self._scans:
            self._scans[unit.id] = self._reuse(unit) or self._scan(unit, deadline)
        return self._scans[unit.id]

    def close(self) -> None:
        self._worker.close()
        self._stop.close()
        self._store.try_folding()

    def _reuse(self, unit: Unit) -> Scan | None:
        earlier = self._earlier.find(self._surveyed[unit.id])
        if earlier is None:
            return None
        if self._earlier_findings is None:
            self._earlier_findings = self._store.findings_by_scan(self._fingerprint)
        findings = tuple(self._earlier_findings.get(earlier.scan_id, ()))
        return Scan(result=earlier.result, findings=findings)

    def _scan(self, unit: Unit, deadline: float | None) -> Scan:
        if self._stop.reason:
            raise SetupError(self._stop.reason)
        task = Task(unit, digest=self._surveyed[unit.id].planned.digest)
        entry, _ = self._worker.scan(task, deadline)
        return entry.scan
