"""Makes the further scans that a comparison asks for, once a run's own scans are done."""

from contextlib import closing
from dataclasses import replace
from functools import cache

from pytest_skillbench.analysis.comparison import compare
from pytest_skillbench.analysis.comparison.rescans import rescan
from pytest_skillbench.analysis.holdout import with_real_ids
from pytest_skillbench.model.run import Row
from pytest_skillbench.model.scan import NEVER_REACHED
from pytest_skillbench.runs.benchmark import Benchmark
from pytest_skillbench.runs.recorder import LiveRun
from pytest_skillbench.runs.scanning import Job, ScanWorker
from pytest_skillbench.runs.survey import EarlierScans, survey
from pytest_skillbench.scanners.routing import Notify

# Rescans are numbered past any run's repeats. So they get new answers from a model, and only a
# later rescan reuses them: they are of chosen units, and would bias a run.
_FIRST_REPEAT = 10_000


def rescan_flips(benchmark: Benchmark, live: LiveRun, job: Job, notify: Notify) -> None:
    """Notes on the run which flips against its baseline came again."""
    base, store, request = benchmark.judge.baseline, benchmark.store, benchmark.request
    if base is None or live.info.criteria.update_baseline or live.info.ending.voided:
        return
    head = store.load(live.info.id)
    if not head.rows or any(row.result == NEVER_REACHED for row in head.rows):
        return
    planned = {row.unit.id: row.unit for row in head.rows}
    units = {unit.id: unit for unit in benchmark.corpus.units}
    base = with_real_ids(base, planned)
    scanner = benchmark.scanner.info
    earlier = cache(lambda: EarlierScans(store, scanner, fresh=request.fresh))

    def scan_again(unit_id: str, number: int) -> Row:
        unit, (surveyed,) = (
            planned[unit_id],
            survey(benchmark.corpus, [units[unit_id]], request.blind),
        )
        task = replace(surveyed, repeat=_FIRST_REPEAT + number, digest=unit.digest)
        if (scan := earlier().find_with_findings(task)) is None:
            if live.stop.reason:
                return Row(unit, NEVER_REACHED)
            entry, unsaved = worker.scan(task, head.info.provenance.deadline)
            live.add(entry, unsaved=unsaved)
            scan = entry.scan
        rules = tuple(it.rule for it in scan.findings if it.rule and not it.artefact)
        return Row(unit, scan.result, rules=rules)

    with closing(ScanWorker(job, "rescans", live.stop, notify)) as worker:
        live.note(rescans=rescan(base, head, compare(base, head), scan_again))
