"""What is known of each unit before any scan: its digest, size, family and earlier scans."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property

from pytest_skillbench.corpora.measuring import DigestCache, found_families, measure
from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.scan import Effort, Finding, Scan, ScannerInfo, Scored
from pytest_skillbench.model.text import storable
from pytest_skillbench.model.unit import Corpus, Unit
from pytest_skillbench.runs.scanning import Task, derived_entry
from pytest_skillbench.runs.shared_scans import KeptScan
from pytest_skillbench.scanners.ignoring import ignored_rules
from pytest_skillbench.scanners.scanner import Scanner
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.earlier_scans import EarlierScan
from pytest_skillbench.store.journal import ScanEntry
from pytest_skillbench.store.rescored import reports_naming


@contextmanager
def before_any_run() -> Iterator[None]:
    """Turns a fault of the host into a set-up error, since there is no run to stop yet."""
    try:
        yield
    except RunStoppedError as error:
        raise SetupError(str(error)) from None


@before_any_run()
def survey(corpus: Corpus, units: Sequence[Unit], blind: bool = True) -> list[Task]:
    """Measures the units, and returns the task of each one's first scan."""
    cache = DigestCache(corpus, blind)
    measured = [(unit, measure(unit, blind, cache)) for unit in units]
    families = found_families(measured, blind, cache)
    cache.save()
    return [
        Task(
            unit,
            digest=it.digest,
            files=it.files,
            size=it.size,
            staged_as=it.staged_as,
            family=unit.family or families.get(unit.id),
            known=it.rejection,
        )
        for unit, it in measured
    ]


@before_any_run()
def digests(corpus: Corpus, units: Iterable[Unit], blind: bool = True) -> dict[str, str | None]:
    """Each unit's digest, by its id."""
    cache = DigestCache(corpus, blind)
    found = {unit.id: measure(unit, blind, cache).digest for unit in units}
    cache.save()
    return found


class EarlierScans:
    """A scanner's reusable scans, found by the staged bytes, the folder's name and the repeat."""

    def __init__(
        self,
        store: Store,
        scanner: ScannerInfo,
        *,
        fresh: bool = False,
        rules: Collection[str] = (),
    ) -> None:
        """A scan comes with its report only if that names one of the ``rules``."""
        self._store, self._fingerprint, self._rules = store, scanner.fingerprint, rules
        self.unsaved: list[ScanEntry] = []
        """Those that ``find`` has given, and that the caller is to store."""
        scans = []
        if scanner.reusable and not fresh:
            scans = store.reusable_scans(scanner)
        else:
            store.runs()  # a damaged file, or a stranger's, is refused before any scan is paid for
        self._newest = {(it.digest, it.staged_as, it.repeat): it for it in scans}
        self._own = {(it.digest, it.staged_as, it.repeat, it.unit_id): it for it in scans}

    @staticmethod
    def of(store: Store, scanner: Scanner, *, fresh: bool) -> "EarlierScans":
        if scanner.members:
            return _DerivedScans(store, scanner, fresh=fresh)
        return EarlierScans(store, scanner.info, fresh=fresh)

    def find(self, task: Task) -> EarlierScan | None:
        if not (self._newest and task.digest and task.staged_as):
            return None
        key = (task.digest, storable(task.staged_as), task.repeat)
        # A noisy scanner may have judged two copies differently; each then keeps its own verdict.
        return self._own.get((*key, task.unit.id)) or self._newest.get(key)

    def find_with_findings(self, task: Task) -> Scan | None:
        kept = self._kept(task)
        return kept.scan if kept else None

    def with_members(self, task: Task) -> Task:
        """The task, with the scans of its unit that the scanner's members have made already."""
        return task

    def _kept(self, task: Task) -> KeptScan | None:
        if (earlier := self.find(task)) is None:
            return None
        findings = tuple(self._findings.get(earlier.scan_id, ()))
        effort = self._efforts.get(earlier.scan_id) or Effort()
        report = self._reports.get(earlier.scan_id)
        scan = Scan(result=earlier.result, findings=findings, effort=effort, report=report)
        return KeptScan(scan_id=earlier.scan_id, scan=scan)

    @cached_property
    def _findings(self) -> dict[str, list[Finding]]:
        return self._store.findings_by_scan(self._fingerprint)

    @cached_property
    def _reports(self) -> dict[str, str]:
        return reports_naming(self._store, self._fingerprint, self._rules)

    @cached_property
    def _efforts(self) -> dict[str, Effort]:
        return self._store.efforts_by_scan(self._fingerprint)


class _NotStoredError(Exception):
    pass


class _DerivedScans(EarlierScans):
    """Works each scan out from those of the leaves, so that each leaf's terms of reuse hold."""

    def __init__(self, store: Store, scanner: Scanner, *, fresh: bool) -> None:
        super().__init__(store, scanner.info, fresh=True)
        self._scanner = scanner
        self._leaves = {
            leaf.info.name: EarlierScans(
                store, leaf.info, fresh=fresh, rules=ignored_rules(scanner)
            )
            for leaf in scanner.leaves
        }

    def find(self, task: Task) -> EarlierScan | None:
        if not (task.digest and task.staged_as and (entry := self._derive(task))):
            return None
        rests_on = tuple(link.member_scan_id for link in entry.members)
        if rests_on not in self._ids:
            self._ids[rests_on] = entry.scan_id
            self.unsaved.append(entry)
        place = task.unit.id, task.digest, task.staged_as, task.repeat
        return EarlierScan(self._ids[rests_on], *place, entry.scan.result)

    def find_with_findings(self, task: Task) -> Scan | None:
        entry = self._derive(task)
        return entry.scan if entry else None

    def with_members(self, task: Task) -> Task:
        kept = {name: scan for name, leaf in self._leaves.items() if (scan := leaf._kept(task))}
        return replace(task, of_members=kept)

    def _derive(self, task: Task) -> ScanEntry | None:
        """The scan, if stored scans are enough for a verdict."""

        def lacking(leaf: Scanner) -> ScanEntry:
            raise _NotStoredError

        with suppress(_NotStoredError):
            entry = derived_entry(None, self._scanner, self.with_members(task), lacking)
            return entry if isinstance(entry.scan.result, Scored) else None
        return None

    @cached_property
    def _ids(self) -> dict[tuple[str, ...], str]:
        return self._store.derived_scans(self._fingerprint)
