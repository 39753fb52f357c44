"""The commands that judge a run: report, compare, merge and score."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.comparison import are_rivals
from pytest_skillbench.analysis.corrections import as_published
from pytest_skillbench.cli.options import (
    FILE,
    TypedPath,
    as_options,
    assessment_options,
    command_settings,
    db_option,
    reproduction,
    rootdir,
    spelled,
)
from pytest_skillbench.cli.presenting import present, verbose_option
from pytest_skillbench.model.pair import (
    Pair,
    check_baselines_apart,
    check_names_apart,
    has_placeholder,
    naming,
    report_files,
)
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import GIT_PREFIX, LATEST, Criteria, Run, RunInfo
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import printable
from pytest_skillbench.predictions.columns import ROLES, parse_columns
from pytest_skillbench.predictions.scoring import ScoreRequest, score
from pytest_skillbench.predictions.verdict_table import parse_where
from pytest_skillbench.runs.criteria import Judge, load_judge
from pytest_skillbench.runs.git_base import merge_bases
from pytest_skillbench.runs.joining import check_one_baseline, merged_record, shards_by_run
from pytest_skillbench.runs.opening import PairStore, open_run
from pytest_skillbench.runs.options import Source, without_comparisons
from pytest_skillbench.runs.outputs import check_reports
from pytest_skillbench.staging.copy import workspace
from pytest_skillbench.store.database import Store

SHOWN = 15
# The project's settings that hold for a run that the command makes, as they would for pytest's.
_SCORED_AS_BY_PYTEST = {*Criteria.model_fields, *Policy.model_fields, "kinds", "reports"} - {
    "stop_early",
    "update_baseline",
}


@click.command("report")
@click.argument("refs", metavar="[RUN]...", nargs=-1)
@assessment_options("baseline", "update-baseline")
@click.option(
    "--sample-text",
    is_flag=True,
    help="Put the scanner's messages, which may quote the samples, in one run's HTML report.",
)
@click.option("--published", is_flag=True, help="Score by the labels without their corrections.")
@verbose_option
@db_option
def report_command(
    refs: tuple[str, ...],
    typed: Source,
    holdout: bool,
    sample_text: bool,
    published: bool,
    verbose: bool,
    db: Path,
) -> int:
    """Summarise, gate and report runs, with no scan.

    RUN is an id prefix, a name, a scorecard or latest (the default). Several runs make a
    leaderboard of scanners by corpora. The exit code is the one that pytest gave, unless an
    option replaces the run's own gates, policy or baseline.
    """
    store, settings = Store(db), command_settings(typed)
    given, reports = Criteria.given(settings), settings["reports"]
    needs = "the scanner's messages" if sample_text else None
    opened = [open_run(ref, store, needs=needs) for ref in refs or [LATEST]]
    runs = list({each.info.id: each for each in opened}.values())
    if sample_text and (len(runs) > 1 or all(path.suffix.lower() != ".html" for path in reports)):
        raise click.UsageError("--sample-text needs one run and --report=FILE.html.")
    if len(runs) == 1 and (note := opened[0].note("skillbench report {}")):
        click.echo(note, err=True)
    if given.update_baseline and (len(runs) > 1 or published):
        raise click.UsageError("--update-baseline needs one run, with its corrections.")
    inputs = [store.path, *(run.scorecard for run in runs)]
    files = report_files([Pair.of(run.info) for run in runs], reports)
    check_reports(files, rootdir(), inputs, [run.info.corpus.location for run in runs])
    # Runs can be ranked only if they agree on the positive labels. A threshold is a scanner's.
    agreed = {"positive": runs[0].info.policy.positive} | settings
    shared = given.baseline if runs[1:] and not has_placeholder(given.baseline or "") else None
    base_id = open_run(shared, store).info.id if shared else None
    assessments, judges = [], []
    for run in runs:
        info = run.info
        # A leaderboard may hold the baseline itself, which is then compared with nothing.
        own = Pair.of(info).settings(agreed)
        criteria = Criteria.given(_uncompared(own) if base_id == info.id else own)
        judge = load_judge(criteria, store, rootdir(), info)
        if "positive" not in settings and judge.policy.positive != info.policy.positive:
            click.echo(
                f"Run {info.id} is scored with --positive={judge.policy.positive}, like the first, "
                "so its rates differ from those of its own report.",
                err=True,
            )
        scored = run.under(judge.policy)
        if published:
            scored = as_published(scored)
            judge = replace(judge, baseline=judge.baseline and as_published(judge.baseline))
        assessments.append(_assess_again(judge, scored, given, holdout=holdout))
        judges.append(judge)
    quotes = store.quotes(runs[0].info.id) if sample_text else None
    return present(assessments, judges, reports, quotes=quotes, verbose=verbose, db=db)


def _uncompared(settings: dict[str, Any]) -> dict[str, Any]:
    kept = settings | {"baseline": None, "gates": without_comparisons(settings.get("gates", ()))}
    return {name: value for name, value in kept.items() if value not in (None, ())}


def _assess_again(judge: Judge, run: Run, given: Criteria, *, holdout: bool) -> Assessment:
    """Checks and assesses a run that was made before, with the command that reproduces this."""
    judge.check([row.unit for row in run.original_rows], run.info.experiment.variants)
    command = reproduction(run.info.provenance.command, given)
    return judge.assess(run.with_info(command=command), names_holdout=holdout)


@click.command("compare")
@click.argument("base_ref", metavar="BASE")
@click.argument("head_ref", metavar="HEAD")
@assessment_options()
@click.option("--all", "in_full", is_flag=True, help="Show every list, and all its entries.")
@db_option
def compare_command(
    base_ref: str,
    head_ref: str,
    typed: Source,
    holdout: bool,
    in_full: bool,
    db: Path,
) -> int:
    """Say whether HEAD is really better or worse than BASE.

    Each is a run or a scorecard file. The exit code is the one that pytest would give HEAD with
    BASE as its baseline. --gate replaces the gates that HEAD ran with.
    """
    store, settings = Store(db), command_settings(typed)
    if not base_ref:
        raise click.UsageError("BASE is empty. Name a run or a scorecard.")
    given, reports = Criteria.given(settings | {"baseline": base_ref}), settings["reports"]
    head = open_run(head_ref, store)
    if note := head.note("{} as HEAD"):
        click.echo(note, err=True)
    judge = load_judge(given, store, rootdir(), head.info)
    base = judge.baseline
    assert base is not None
    files = report_files([Pair.of(head.info)], reports)
    check_reports(files, rootdir(), [store.path, head.scorecard], [head.info.corpus.location])
    if not are_rivals(base.info, head.info):  # or the scales may differ
        judge = replace(judge, baseline=base.under(given.over(base.info.criteria).policy))
    assessment = _assess_again(judge, head.under(judge.policy), given, holdout=holdout)
    return present([assessment], [judge], reports, compared=sys.maxsize if in_full else SHOWN)


@click.command("merge")
@click.argument("databases", metavar="DB...", nargs=-1, required=True, type=FILE)
@assessment_options("name", "baseline", "update-baseline")
@verbose_option
@db_option
def merge_command(
    databases: tuple[Path, ...],
    typed: Source,
    holdout: bool,
    verbose: bool,
    db: Path,
) -> int:
    """Join the shards in these databases into one run in --db, and judge it.

    Each database gives its newest shards. The whole is judged as pytest would judge it, by the
    shards' own gates and baseline unless an option replaces them. The ini file gives those that
    the shards lack. If the shards' command made several runs, each is merged.
    """
    command_settings(typed)  # refuses a mistake before any database is read
    target, groups = Store(db), shards_by_run([*map(Store, databases)])
    pairs = [Pair.of(store.find(run_id)) for (store, run_id), *_ in groups]
    reports = command_settings(typed, from_project=["reports"])["reports"]
    records, judges = [], []
    for pair, shards in zip(pairs, groups, strict=True):  # all are checked before any is stored
        with naming(pair if len(pairs) > 1 else None):
            merged, judge = _merged(shards, typed, target, pairs)
        files = report_files(pairs, reports)
        check_reports(files, rootdir(), [db, *databases], [merged.corpus.location])
        records.append(merged)
        judges.append(judge)
    assessments = []
    for merged, judge, shards in zip(records, judges, groups, strict=True):
        first = records[0].id if len(records) > 1 else None
        with workspace() as scratch:
            target.add_merged(merged.changed(first_run=first), shards, scratch)
        assessments.append(judge.assess(target.load(merged.id), names_holdout=holdout))
    return present(assessments, judges, reports, verbose=verbose, db=db)


def _merged(
    shards: Sequence[tuple[Store, str]], typed: Source, target: Store, pairs: Sequence[Pair]
) -> tuple[RunInfo, Judge]:
    """The record and the judge of one whole run. ``pairs`` are those of all that are merged."""
    runs = [store.load(run_id) for store, run_id in shards]
    merged = merged_record(runs)
    lacking = [name for name in ("gates", "baseline") if not getattr(merged.criteria, name)]
    settings = command_settings(typed, from_project=lacking)
    check_baselines_apart(pairs, settings.get("baseline"))
    check_names_apart(pairs, settings.get("name"))
    settings = Pair.of(merged).settings(settings)
    own_ref = merged.criteria.baseline_name or ""
    has_bases = own_ref.startswith(GIT_PREFIX) and settings.get("baseline", own_ref) == own_ref
    if has_bases:
        settings.pop("baseline", None)
    given = Criteria.given(settings)
    if has_bases:
        held = [(store, run) for (store, _), run in zip(shards, runs, strict=True)]
        merged = merge_bases(held, merged, target)
    elif not given.baseline:
        check_one_baseline(runs)
    elif given.baseline == LATEST and len(pairs) > 1:
        target = PairStore(target.path, Pair.of(merged))
    judge = load_judge(given, target, rootdir(), merged, other_stores=[it for it, _ in shards])
    judge.check([row.unit for run in runs for row in run.original_rows], merged.experiment.variants)
    command = reproduction(merged.provenance.command, given)
    name = settings.get("name", merged.name)
    return merged.changed(criteria=judge.criteria, name=name, command=command), judge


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
@assessment_options("name", "kinds", "targets", "baseline")
@verbose_option
@db_option
def score_command(
    spec: str,
    source: Path,
    scanner: str | None,
    columns: tuple[str, ...],
    where: tuple[str, ...],
    typed: Source,
    holdout: bool,
    verbose: bool,
    db: Path,
) -> int:
    """Make a run from verdicts that a scanner gave elsewhere.

    CORPUS is a dataset's name or a path; a label table with no skill files will do. PREDICTIONS
    is a table with an id and a prediction or a score, or a folder with a raw report for each unit.
    """
    settings = command_settings(typed, from_project=_SCORED_AS_BY_PYTEST)
    criteria, reports = Criteria.given(settings), settings["reports"]
    kinds, targets = settings.get("kinds", ("skill",)), settings.get("targets")
    check_reports(reports, rootdir(), [db, source, targets], [spec])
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
        name=settings.get("name"),
        command=shlex.join(map(Secrets().mask, [*words, *as_options(criteria)])),
        reports=reports,
    )
    reading, judge, run = score(request, Store(db), rootdir())
    # Only now is the scanner's name known, which a report's path may hold.
    files = report_files([Pair.of(run.info)], [*filter(has_placeholder, reports)])
    check_reports(files, rootdir(), [db, source, targets], [spec])
    assessment = judge.assess(run, names_holdout=holdout)
    click.echo(printable(reading))
    return present([assessment], [judge], reports, verbose=verbose, db=db)
