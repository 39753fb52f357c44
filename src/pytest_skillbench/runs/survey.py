"""What is known of each unit before any scan: its digest, size, family and earlier scans."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from pytest_skillbench.corpora.measuring import DigestCache, found_families, measure
from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.scan import Finding, Scan, ScannerInfo
from pytest_skillbench.model.text import storable
from pytest_skillbench.model.unit import Corpus, Unit
from pytest_skillbench.runs.scanning import Task
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.earlier_scans import EarlierScan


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

    def __init__(self, store: Store, scanner: ScannerInfo, *, fresh: bool = False) -> None:
        self._store, self._fingerprint = store, scanner.fingerprint
        scans = []
        if scanner.reusable and not fresh:
            scans = store.reusable_scans(scanner)
        else:
            store.runs()  # a damaged file, or a stranger's, is refused before any scan is paid for
        self._newest = {(it.digest, it.staged_as, it.repeat): it for it in scans}
        self._own = {(it.digest, it.staged_as, it.repeat, it.unit_id): it for it in scans}

    def find(self, task: Task) -> EarlierScan | None:
        if not (self._newest and task.digest and task.staged_as):
            return None
        key = (task.digest, storable(task.staged_as), task.repeat)
        # A noisy scanner may have judged two copies differently; each then keeps its own verdict.
        return self._own.get((*key, task.unit.id)) or self._newest.get(key)

    def find_with_findings(self, task: Task) -> Scan | None:
        if (earlier := self.find(task)) is None:
            return None
        return Scan(result=earlier.result, findings=tuple(self._findings.get(earlier.scan_id, ())))

    @cached_property
    def _findings(self) -> dict[str, list[Finding]]:
        return self._store.findings_by_scan(self._fingerprint)
