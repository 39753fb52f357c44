"""The command that says which scanner to deploy."""

from pathlib import Path

import click

from pytest_skillbench.choose.choice import choose, proving_gates
from pytest_skillbench.choose.evidence import open_runs
from pytest_skillbench.choose.rendering import choice_document
from pytest_skillbench.cli.options import db_option, parsed_option, report_option, rootdir
from pytest_skillbench.cli.presenting import echo
from pytest_skillbench.model.errors import EXIT_FAILED, EXIT_PASSED, SetupError
from pytest_skillbench.model.files import check_writable, write_atomically
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import Criteria
from pytest_skillbench.model.text import printable
from pytest_skillbench.reports.html import html
from pytest_skillbench.reports.markdown import markdown
from pytest_skillbench.runs.outputs import check_reports
from pytest_skillbench.runs.rescoring import RunRescorer
from pytest_skillbench.runs.rootdir import find_project
from pytest_skillbench.store.database import Store

_RENDERERS = {".html": html, ".md": markdown}


@click.command("choose")
@click.argument("refs", metavar="RUN...", nargs=-1, required=True)
@parsed_option("gate", ())
@parsed_option("prevalence")
@parsed_option("positive")
@report_option("Also write it to this .html or .md file. Repeatable.")
@db_option
def choose_command(
    refs: tuple[str, ...],
    gates: tuple[str, ...],
    prevalence: float | None,
    positive: str | None,
    reports: tuple[Path, ...],
    db: Path,
) -> int:
    """Find the scanner, threshold or combination with the highest recall within the gates.

    RUN is a run, a scorecard, or a scanner's name, which means its newest whole run. Nothing is
    scanned. The figures come from families that the search did not see, and the exit code is 1
    unless those prove the gates.
    """
    proving_gates(gates)  # refuses a mistake before any run is read
    for path in reports:
        if path.suffix.lower() not in _RENDERERS:
            raise SetupError(f"Cannot tell the format of {path}. End its name in .html or .md.")
        check_writable(path, "report")
    opened = open_runs(refs, store := Store(db))
    inputs = [db, *(it.scorecard for it in opened)]
    check_reports(reports, rootdir(), inputs, [it.info.corpus.location for it in opened])
    project, own = find_project(Path.cwd()), opened[0].info.criteria
    policy = Policy().overridden(positive or project.setting("positive") or own.policy.positive)
    prevalence = prevalence or project.setting("prevalence") or own.prevalence
    criteria = Criteria(policy=policy, gates=gates, prevalence=prevalence)
    runs = [it.under(policy) for it in opened]
    choice = choose(runs, criteria, lambda run: RunRescorer(store, run, project.rootdir))
    document = choice_document(choice)
    for path in reports:
        write_atomically(path, _RENDERERS[path.suffix.lower()](document))
    echo(document)
    for path in reports:
        click.echo(printable(f"Wrote {path}"))
    return EXIT_PASSED if choice.is_proven else EXIT_FAILED
