"""How long a run will take: before it starts, from earlier scans, and then from its own pace."""

import math
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_skillbench.model.calls import CallMode
from pytest_skillbench.model.policy import Cell
from pytest_skillbench.model.scan import Outcome, Result, Scan
from pytest_skillbench.model.unit import UnitLabel
from pytest_skillbench.runs.plan import Plan
from pytest_skillbench.runs.scanning import TaskKey
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.earlier_scans import TypicalScan

_SCANS_FOR_AN_ESTIMATE = 6


@dataclass(frozen=True)
class Forecast:
    """What a plan is likely to take and cost, as --skillbench-dry-run shows it."""

    labels: Counter[UnitLabel]
    to_scan: int
    reused: int
    rejected: int
    typical: TypicalScan | None
    seconds: float | None
    """Wall time on the plan's workers. None is unknown."""
    cost: float | None
    """If no call is replayed."""
    least_cost: float | None
    """If every unit that has recordings can replay them all."""


def forecast(
    plan: Plan, store: Store, calls: CallMode = CallMode.AUTO, before: Sequence[Plan] = ()
) -> Forecast:
    """``before`` are the command's earlier runs, whose scans this one may reuse."""
    scanner = plan.info.scanner
    typical, may_reuse = (
        store.typical_scan(scanner),
        scanner.reusable and not plan.info.provenance.fresh,
    )
    alike = (
        it for it in before if may_reuse and it.info.scanner.fingerprint == scanner.fingerprint
    )
    made = {(task.digest, task.staged_as, task.repeat) for it in alike for task in it.to_scan}
    tasks = [it for it in plan.to_scan if (it.digest, it.staged_as, it.repeat) not in made]
    to_scan = len(tasks)
    rejected = sum(task.rejection is not None for task in plan.tasks)
    seconds = cost = least_cost = None if to_scan else 0.0
    if to_scan and typical:
        seconds = typical.seconds * to_scan / min(plan.info.provenance.workers, to_scan)
    if calls is CallMode.REPLAY or scanner.is_free:
        cost = least_cost = 0.0
    elif to_scan and typical and typical.cost is not None:
        recorded = typical.recorded if calls is CallMode.AUTO else ()
        new = sum(task.digest not in recorded for task in tasks)
        cost, least_cost = typical.cost * to_scan, typical.cost * new
    return Forecast(
        labels=Counter(unit.label for unit in plan.units if unit.variant is None),
        to_scan=to_scan,
        reused=len(plan.tasks) - to_scan - rejected,
        rejected=rejected,
        typical=typical,
        seconds=seconds,
        cost=cost,
        least_cost=least_cost,
    )


@dataclass(frozen=True)
class ProgressSoFar:
    done: int
    planned: int
    unscored: int
    caught: int
    positives: int
    seconds_left: float | None


class Progress:
    """Counts a run's results as they come, and estimates the time that is left."""

    def __init__(self, plan: Plan, clock: Callable[[], float] = time.monotonic) -> None:
        self._policy, self._clock = plan.info.policy, clock
        self._units = {unit.id: unit for unit in plan.units}
        self._planned = len(plan.tasks)
        self._cells: Counter[Cell | None] = Counter()
        self._done = self._unscored = 0
        self._waiting = {task.key: self._units[task.unit.id].size or 1 for task in plan.to_scan}
        self._finished: list[tuple[float, int, float]] = []
        """When each scan ended, its unit's size, and its seconds."""
        for task in plan.tasks:
            if task.known:
                self._count(task.key, task.known)

    def add(self, key: TaskKey, scan: Scan) -> None:
        if scan.result.outcome is Outcome.NOT_SCANNED or key not in self._waiting:
            return
        self._count(key, scan.result)
        size = self._waiting.pop(key)
        if scan.effort.seconds:
            self._finished.append((self._clock(), size, scan.effort.seconds))

    def so_far(self) -> ProgressSoFar:
        cells = self._cells
        return ProgressSoFar(
            done=self._done,
            planned=self._planned,
            unscored=self._unscored,
            caught=cells[Cell.TP],
            positives=cells[Cell.TP] + cells[Cell.FN],
            seconds_left=self._seconds_left(),
        )

    def _count(self, key: TaskKey, result: Result) -> None:
        self._done += 1
        self._unscored += self._policy.flags(result) is None
        if (unit := self._units[key[0]]).in_headline:
            self._cells[self._policy.cell(unit.label, result)] += 1

    def _seconds_left(self) -> float | None:
        """Estimates from the recent pace. The largest units go first, so it allows for size."""
        if len(self._finished) < _SCANS_FOR_AN_ESTIMATE:
            return None
        log_sizes = [math.log(size) for _, size, _ in self._finished]
        log_times = [math.log(seconds) for *_, seconds in self._finished]
        try:
            power = min(max(statistics.linear_regression(log_sizes, log_times).slope, 0), 1)
        except statistics.StatisticsError:  # all are of one size
            power = 0
        # The pace is that of the later half, which leaves out start-up.
        (since, _, _), *recent = self._finished[len(self._finished) // 2 :]
        work_done: float = sum(size**power for _, size, _ in recent)
        work_left: float = sum(size**power for size in self._waiting.values())
        return (self._clock() - since) * work_left / work_done
