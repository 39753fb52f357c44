"""skillbench merge: joins the shards of a CI matrix into one run."""

from pathlib import Path

import click

from pytest_skillbench.cli.assessing import Criteria, assessment_options, baseline_option
from pytest_skillbench.cli.common import FILE, db_option, name_option
from pytest_skillbench.cli.presenting import present
from pytest_skillbench.reports.baseline import load_baseline
from pytest_skillbench.runs.shards import merged_record, newest_shards
from pytest_skillbench.staging.workspace import workspace
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.merging import store_merged


@click.command("merge")
@click.argument("databases", metavar="DB...", nargs=-1, required=True, type=FILE)
@name_option
@baseline_option
@assessment_options
@db_option
def command(
    databases: tuple[Path, ...],
    name: str | None,
    baseline: str | None,
    criteria: Criteria,
    reports: tuple[Path, ...],
    db: Path,
) -> int:
    """Join the shards in these databases into one run in --db, and judge it.

    Each database gives its newest shards. --gate replaces the shards' own gates; the exit code
    is as for pytest.
    """
    shards = [(store, info.id) for store in map(Store, databases) for info in newest_shards(store)]
    runs = [store.load(run_id) for store, run_id in shards]
    merged = merged_record(runs)
    merged = merged.model_copy(
        update={
            "name": name or merged.name,
            "gates": criteria.gates or merged.gates,
            "policy": criteria.policy(merged.policy),
            "command": criteria.reproduction(merged.command, baseline),
        }
    )
    target, units = Store(db), [row.unit for run in runs for row in run.rows]
    base = load_baseline(baseline, target) if baseline else None
    criteria.check(units, base, merged.gates)
    with workspace() as scratch:
        store_merged(target, merged, shards, scratch)
    return present([criteria.assess(target.load(merged.id), base)], reports)
