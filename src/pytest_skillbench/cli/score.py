"""skillbench score: makes a run from predictions."""

import shlex
from pathlib import Path

import click
from click.core import ParameterSource

from pytest_skillbench.cli.assessing import as_options, assessment_options, baseline_option, spelled
from pytest_skillbench.cli.common import (
    FILE,
    TypedPath,
    db_option,
    kinds_option,
    name_option,
    parse_kinds,
)
from pytest_skillbench.cli.presenting import present
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import printable
from pytest_skillbench.predictions.columns import ROLES, parse_columns
from pytest_skillbench.predictions.row_choice import parse_where
from pytest_skillbench.predictions.scoring import ScoreRequest, score
from pytest_skillbench.reports.saving import check_report_paths
from pytest_skillbench.runs.criteria import Criteria, with_project_criteria
from pytest_skillbench.runs.outputs import check_reports
from pytest_skillbench.runs.rootdir import find_project
from pytest_skillbench.store.database import Store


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
def command(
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
