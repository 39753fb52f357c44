"""skillbench compare: whether one run is really better than another."""

import sys
from dataclasses import replace
from pathlib import Path

import click

from pytest_skillbench.analysis.comparison import are_rivals
from pytest_skillbench.cli.assessing import assessment_options, reproduction
from pytest_skillbench.cli.common import db_option, rootdir
from pytest_skillbench.cli.presenting import present, terminal_width
from pytest_skillbench.reports.comparison import comparison_lines
from pytest_skillbench.reports.lines import Line
from pytest_skillbench.reports.terminal import gate_lines
from pytest_skillbench.runs.criteria import Criteria, Judge, load_run
from pytest_skillbench.runs.latest import partial_run_note
from pytest_skillbench.runs.outputs import check_reports
from pytest_skillbench.store.database import Store

SHOWN = 15


@click.command("compare")
@click.argument("base_ref", metavar="BASE")
@click.argument("head_ref", metavar="HEAD")
@assessment_options
@click.option("--all", "in_full", is_flag=True, help=f"Do not cut the lists at {SHOWN} entries.")
@db_option
def command(
    base_ref: str,
    head_ref: str,
    criteria: Criteria,
    reports: tuple[Path, ...],
    in_full: bool,
    db: Path,
) -> int:
    """Say whether HEAD is really better or worse than BASE.

    Each is a run or a scorecard file. The exit code is the one that pytest would give HEAD with
    BASE as its baseline. --gate replaces the gates that HEAD ran with.
    """
    store, criteria = Store(db), replace(criteria, baseline=base_ref)
    head = load_run(head_ref, store)
    if note := partial_run_note(store, head_ref, head.info, hint="{} as HEAD"):
        click.echo(note, err=True)
    judge = Judge(criteria, store, rootdir(), head.info)
    assert judge.baseline is not None
    check_reports(reports, rootdir(), [store.path, head.scorecard], [head.info.corpus.location])
    if not are_rivals(judge.baseline.info.scanner, head.info.scanner):  # or the scales may differ
        judge.baseline = judge.baseline.under(criteria.policy(judge.baseline.info.policy))
    judge.check([row.unit for row in head.rows])
    assessment = judge.assess(head.with_info(command=reproduction(head.info.command, criteria)))
    comparison = assessment.comparison
    assert comparison is not None
    width = terminal_width()
    lines = comparison_lines(comparison, width, sys.maxsize if in_full else SHOWN)
    lines += [Line(""), *gate_lines(assessment, width)]
    return present([assessment], [judge], reports, lines=lines)
