"""skillbench report: scores, gates and reports stored runs again, with no scan."""

from dataclasses import replace
from pathlib import Path

import click

from pytest_skillbench.analysis.corrections import as_published
from pytest_skillbench.analysis.gates import parse_gate
from pytest_skillbench.cli.assessing import (
    assessment_options,
    baseline_option,
    reproduction,
    update_option,
)
from pytest_skillbench.cli.common import db_option, rootdir
from pytest_skillbench.cli.presenting import present
from pytest_skillbench.runs.criteria import Criteria, Judge, load_run
from pytest_skillbench.runs.latest import partial_run_note
from pytest_skillbench.runs.outputs import check_reports
from pytest_skillbench.store.database import LATEST, Store


@click.command("report")
@click.argument("refs", metavar="[RUN]...", nargs=-1)
@baseline_option
@update_option
@assessment_options
@click.option(
    "--sample-text",
    is_flag=True,
    help="Put the scanner's messages, which may quote the samples, in one run's HTML report.",
)
@click.option("--published", is_flag=True, help="Score by the labels without their corrections.")
@db_option
def command(
    refs: tuple[str, ...],
    criteria: Criteria,
    reports: tuple[Path, ...],
    sample_text: bool,
    published: bool,
    db: Path,
) -> int:
    """Summarise, gate and report stored runs, with no scan.

    RUN is an id prefix, a name or latest (the default). Several runs make a leaderboard on the
    units that they share. The exit code is the one that pytest gave, unless an option replaces
    the run's own gates, policy or baseline.
    """
    store = Store(db)
    infos = list({info.id: info for info in map(store.find, refs or [LATEST])}.values())
    if sample_text and (len(infos) > 1 or all(path.suffix.lower() != ".html" for path in reports)):
        raise click.UsageError("--sample-text needs one run and --report=FILE.html.")
    for info in infos if set(refs) <= {LATEST} else ():
        if note := partial_run_note(store, LATEST, info, hint="skillbench report {}"):
            click.echo(note, err=True)
    # Runs can be ranked only if they agree on the positive labels. A threshold is a scanner's.
    agreed = replace(criteria, positive=criteria.positive or infos[0].policy.positive)
    if criteria.update_baseline and (len(infos) > 1 or published):
        raise click.UsageError("--update-baseline needs one run, with its corrections.")
    check_reports(reports, rootdir(), [store.path], [info.corpus.location for info in infos])
    base_id = (
        load_run(criteria.baseline, store).info.id if criteria.baseline and infos[1:] else None
    )
    assessments, judges = [], []
    for info in infos:
        # A leaderboard may hold the baseline itself, which is then compared with nothing.
        is_base = len(infos) > 1 and base_id == info.id
        judge = Judge(_uncompared(agreed) if is_base else agreed, store, rootdir(), info)
        judges.append(judge)
        if not criteria.positive and judge.policy.positive != info.policy.positive:
            click.echo(
                f"Run {info.id} is scored with --positive={agreed.positive}, like the first, so "
                "its rates differ from those of its own report.",
                err=True,
            )
        run = store.load(info.id, judge.policy)
        if published:
            run = as_published(run)
            judge.baseline = judge.baseline and as_published(judge.baseline)
        judge.check([row.unit for row in run.rows])
        assessments.append(
            judge.assess(run.with_info(command=reproduction(info.command, criteria)))
        )
    quotes = store.quotes(infos[0].id) if sample_text else None
    return present(assessments, judges, reports, quotes=quotes, db=db)


def _uncompared(criteria: Criteria) -> Criteria:
    gates = tuple(gate for gate in criteria.gates if not parse_gate(gate).on_comparison)
    return replace(criteria, baseline=None, gates=gates)
