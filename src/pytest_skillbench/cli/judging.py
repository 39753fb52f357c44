"""The commands that judge a run: report, compare, merge and score."""

import shlex
import sys
from dataclasses import replace
from pathlib import Path

import click
from click.core import ParameterSource

from pytest_skillbench.analysis.comparison import are_rivals
from pytest_skillbench.analysis.corrections import as_published
from pytest_skillbench.analysis.gates import parse_gate
from pytest_skillbench.cli.options import (
    FILE,
    TypedPath,
    as_options,
    assessment_options,
    baseline_option,
    db_option,
    kinds_option,
    name_option,
    parse_kinds,
    reproduction,
    rootdir,
    spelled,
    update_option,
)
from pytest_skillbench.cli.presenting import present, terminal_width
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import printable
from pytest_skillbench.predictions.columns import ROLES, parse_columns
from pytest_skillbench.predictions.scoring import ScoreRequest, score
from pytest_skillbench.predictions.verdict_table import parse_where
from pytest_skillbench.reports.comparison import comparison_lines
from pytest_skillbench.reports.lines import Line
from pytest_skillbench.reports.saving import check_report_paths
from pytest_skillbench.reports.terminal import gate_lines
from pytest_skillbench.runs.criteria import (
    Criteria,
    Judge,
    check_baseline_option,
    load_run,
    with_project_criteria,
)
from pytest_skillbench.runs.joining import check_one_baseline, merged_record, newest_shards
from pytest_skillbench.runs.latest import partial_run_note
from pytest_skillbench.runs.outputs import check_reports
from pytest_skillbench.runs.rootdir import find_project
from pytest_skillbench.staging.copy import workspace
from pytest_skillbench.store.database import LATEST, Store
from pytest_skillbench.store.merging import store_merged

SHOWN = 15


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
def report_command(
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
            judge.assess(run.with_info(command=reproduction(info.provenance.command, criteria)))
        )
    quotes = store.quotes(infos[0].id) if sample_text else None
    return present(assessments, judges, reports, quotes=quotes, db=db)


def _uncompared(criteria: Criteria) -> Criteria:
    gates = tuple(gate for gate in criteria.gates if not parse_gate(gate).on_comparison)
    return replace(criteria, baseline=None, gates=gates)


@click.command("compare")
@click.argument("base_ref", metavar="BASE")
@click.argument("head_ref", metavar="HEAD")
@assessment_options
@click.option("--all", "in_full", is_flag=True, help=f"Do not cut the lists at {SHOWN} entries.")
@db_option
def compare_command(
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
    assessment = judge.assess(
        head.with_info(command=reproduction(head.info.provenance.command, criteria))
    )
    comparison = assessment.comparison
    assert comparison is not None
    width = terminal_width()
    lines = comparison_lines(comparison, width, sys.maxsize if in_full else SHOWN)
    lines += [Line(""), *gate_lines(assessment, width)]
    return present([assessment], [judge], reports, lines=lines)


@click.command("merge")
@click.argument("databases", metavar="DB...", nargs=-1, required=True, type=FILE)
@name_option
@baseline_option
@update_option
@assessment_options
@db_option
def merge_command(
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
    merged = judge.stamped(merged).changed(
        name=name or merged.name, command=reproduction(merged.provenance.command, criteria)
    )
    with workspace() as scratch:
        store_merged(target, merged, shards, scratch)
    return present([judge.assess(target.load(merged.id))], [judge], reports, db=db)


@click.command("score")
@click.argument("spec", metavar="CORPUS")
@click.argument("source", metavar="PREDICTIONS", type=TypedPath(exists=True, path_type=Path))
@click.option(
    "--scanner",
    metavar="NAME",
    help="The scanner that made them. It picks its rows in a table, and parses raw reports.",
)
@click.option(
    "--columns",
    metavar="ROLE=COLUMN,...",
    multiple=True,
    help=f"Which column is which, as in id=sample,score=prob. Roles: {', '.join(ROLES)}.",
)
@click.option(
    "--where",
    metavar="COLUMN=VALUE",
    multiple=True,
    help="Only the rows with this value, as in model=small. Repeatable.",
)
@name_option
@kinds_option
@click.option("--targets", type=FILE, help="Only these ids or paths, one a line.")
@baseline_option
@assessment_options
@db_option
def score_command(
    spec: str,
    source: Path,
    scanner: str | None,
    columns: tuple[str, ...],
    where: tuple[str, ...],
    name: str | None,
    kinds: tuple[str, ...],
    targets: Path | None,
    criteria: Criteria,
    reports: tuple[Path, ...],
    db: Path,
) -> int:
    """Make a run from verdicts that a scanner gave elsewhere.

    CORPUS is a dataset's name or a path; a label table with no skill files will do. PREDICTIONS
    is a table with an id and a prediction or a score, or a folder with a raw report for each unit.
    """
    project = find_project(Path.cwd())
    criteria = with_project_criteria(criteria, project, None)
    reports = reports or tuple(project.paths("report", "reports"))
    check_report_paths(reports)
    check_reports(reports, project.rootdir, [db, source, targets], [spec])
    if click.get_current_context().get_parameter_source("kinds") is ParameterSource.DEFAULT:
        kinds = parse_kinds(project.added("kinds") or project.key("kinds"))
    words = ["skillbench", "score", spec, str(source)]
    words += spelled(
        scanner=scanner,
        columns=",".join(columns) or None,
        kinds=None if kinds == ("skill",) else ",".join(kinds),
        targets=targets,
    )
    words += [f"--where={condition}" for condition in where]
    request = ScoreRequest(
        corpus=spec,
        source=source,
        scanner=scanner,
        columns=parse_columns(columns),
        where=parse_where(where),
        kinds=kinds,
        targets=targets,
        criteria=criteria,
        name=name,
        command=shlex.join(map(Secrets().mask, [*words, *as_options(criteria)])),
        reports=reports,
    )
    reading, judge, assessment = score(request, Store(db), project.rootdir)
    click.echo(printable(reading))
    return present([assessment], [judge], reports, db=db)
