"""skillbench merge: joins the shards of a CI matrix into one run."""

from pathlib import Path

import click

from pytest_skillbench.cli.assessing import (
    assessment_options,
    baseline_option,
    reproduction,
    update_option,
)
from pytest_skillbench.cli.common import FILE, db_option, name_option, rootdir
from pytest_skillbench.cli.presenting import present
from pytest_skillbench.reports.saving import check_report_paths
from pytest_skillbench.runs.criteria import (
    Criteria,
    Judge,
    check_baseline_option,
    with_project_criteria,
)
from pytest_skillbench.runs.outputs import check_reports
from pytest_skillbench.runs.rootdir import find_project
from pytest_skillbench.runs.shards import check_one_baseline, merged_record, newest_shards
from pytest_skillbench.staging.workspace import workspace
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.merging import store_merged


@click.command("merge")
@click.argument("databases", metavar="DB...", nargs=-1, required=True, type=FILE)
@name_option
@baseline_option
@update_option
@assessment_options
@db_option
def command(
    databases: tuple[Path, ...],
    name: str | None,
    criteria: Criteria,
    reports: tuple[Path, ...],
    db: Path,
) -> int:
    """Join the shards in these databases into one run in --db, and judge it.

    Each database gives its newest shards. The whole is judged as pytest would judge it, by the
    shards' own gates and baseline unless an option replaces them. The ini file gives those that
    the shards lack.
    """
    project = find_project(Path.cwd())
    check_baseline_option(criteria, project)
    shards = [(store, info.id) for store in map(Store, databases) for info in newest_shards(store)]
    runs = [store.load(run_id) for store, run_id in shards]
    merged = merged_record(runs)
    if not criteria.baseline:
        check_one_baseline(runs)
    target = Store(db)
    criteria = with_project_criteria(criteria, project, merged)
    reports = reports or tuple(project.paths("report", "reports"))
    check_report_paths(reports)
    check_reports(reports, project.rootdir, [db, *databases], [merged.corpus.location])
    judge = Judge(criteria, target, rootdir(), merged, other_stores=[store for store, _ in shards])
    judge.check([row.unit for run in runs for row in run.rows], own_too=merged.format == 1)
    merged = judge.stamped(merged).model_copy(
        update={"name": name or merged.name, "command": reproduction(merged.command, criteria)}
    )
    with workspace() as scratch:
        store_merged(target, merged, shards, scratch)
    return present([judge.assess(target.load(merged.id))], [judge], reports, db=db)
