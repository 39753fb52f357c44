"""Finds the earlier scan, if any, that a planned one need not repeat."""

from pytest_skillbench.model.scan import ScannerInfo
from pytest_skillbench.model.text import storable
from pytest_skillbench.runs.survey import Surveyed
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.earlier_scans import EarlierScan


class EarlierScans:
    """Keyed by the staged bytes, the folder's name and the repeat, under one fingerprint."""

    def __init__(self, store: Store, scanner: ScannerInfo, *, fresh: bool = False) -> None:
        scans = []
        if scanner.reusable and not fresh:
            scans = store.reusable_scans(scanner)
        else:
            store.runs()  # a damaged file, or a stranger's, is refused before any scan is paid for
        self._newest = {(it.digest, it.staged_as, it.repeat): it for it in scans}
        self._own = {(it.digest, it.staged_as, it.repeat, it.unit_id): it for it in scans}

    def find(self, unit: Surveyed, repeat: int = 1) -> EarlierScan | None:
        if not (self._newest and unit.planned.digest and unit.staged_as):
            return None
        key = (unit.planned.digest, storable(unit.staged_as), repeat)
        # A noisy scanner may have judged two copies differently; each then keeps its own verdict.
        return self._own.get((*key, unit.planned.id)) or self._newest.get(key)
