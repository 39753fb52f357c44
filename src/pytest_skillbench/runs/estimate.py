"""What a plan would do and is likely to take, for --skillbench-dry-run."""

from collections import Counter
from dataclasses import dataclass

from pytest_skillbench.model.scan import Failed
from pytest_skillbench.model.unit import Label
from pytest_skillbench.runs.plan import Plan
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.earlier_scans import TypicalScan


@dataclass(frozen=True)
class Estimate:
    labels: Counter[Label]
    to_scan: int
    reused: int
    rejected: int
    typical: TypicalScan | None
    seconds: float | None
    """Wall time on the plan's workers. None is unknown."""
    cost: float | None


def estimate(plan: Plan, store: Store) -> Estimate:
    typical = store.typical_scan(plan.info.scanner)
    to_scan = len(plan.to_scan)
    rejected = sum(isinstance(task.known, Failed) for task in plan.tasks)
    seconds, cost = (None, None) if to_scan else (0.0, 0.0)
    if to_scan and typical:
        seconds = typical.seconds * to_scan / min(plan.info.workers, to_scan)
        cost = None if typical.cost is None else typical.cost * to_scan
    return Estimate(
        labels=Counter(unit.label for unit in plan.units),
        to_scan=to_scan,
        reused=len(plan.tasks) - to_scan - rejected,
        rejected=rejected,
        typical=typical,
        seconds=seconds,
        cost=cost,
    )
