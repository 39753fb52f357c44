"""The commands that say whether a corpus, or a scanner's profile, can be trusted."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import click

from pytest_skillbench.audit.audit_file import (
    SavedAudit,
    audit_summary,
    read_audits,
    staleness,
    with_attestations,
    write_audits,
)
from pytest_skillbench.audit.auditing import audit_corpora
from pytest_skillbench.audit.checks import Audit
from pytest_skillbench.check.checking import check_scanner
from pytest_skillbench.check.checkup import checkup_document
from pytest_skillbench.cli.options import db_option, kinds_option, report_option, rootdir
from pytest_skillbench.cli.presenting import echo
from pytest_skillbench.model.errors import EXIT_FAILED, EXIT_PASSED
from pytest_skillbench.model.text import counted, printable
from pytest_skillbench.runs.outputs import check_reports
from pytest_skillbench.runs.rootdir import project_asks_for_sandbox, project_database
from pytest_skillbench.scanners.registry import load_scanner
from pytest_skillbench.store.database import Store


@click.command("audit")
@click.argument("specs", metavar="CORPUS...", nargs=-1, required=True)
@report_option("The .md or .json file to write. Repeatable. Default: AUDIT.md.", "AUDIT.md")
@click.option(
    "--check", is_flag=True, help="Write nothing. Exit 1 if the file is stale or a check failed."
)
@kinds_option
@db_option
def audit_command(
    specs: tuple[str, ...], reports: tuple[Path, ...], check: bool, kinds: tuple[str, ...], db: Path
) -> int:
    """Say whether a corpus deserves trust. Several are also compared with each other."""
    files = {path: read_audits(path) for path in reports}
    check_reports(reports, rootdir(), [db], specs)
    # Where files disagree on an attestation, the first that was named decides.
    recorded = [it for in_file in files.values() for it in in_file]
    found = audit_corpora(specs, rootdir(), Store(db), kinds, reports)
    attested = [with_attestations(audit, recorded) for audit in found]
    audits = [audit for audit, _ in attested]
    if not check:  # before any output, which a closed pipe would cut short
        for path, in_file in files.items():
            write_audits(audits, path, in_file)
    echo([audit_summary(audit, lapsed) for audit, lapsed in attested])
    click.echo()
    if check:
        return _check(audits, files)
    click.echo(printable(f"Wrote {', '.join(map(str, files))}"))
    return EXIT_PASSED


def _check(audits: Sequence[Audit], files: Mapping[Path, Sequence[SavedAudit]]) -> int:
    problems = [cause for path, it in files.items() for cause in staleness(audits, path, it)]
    if problems:
        problems.append("To write it anew, run this command without --check.")
    if failed := sum(len(audit.failed) for audit in audits):
        problems.append(f"{counted(failed, 'check')} failed.")
    for problem in problems:
        click.secho(printable(problem), fg="red")
    if not problems:
        click.secho("The audit is up to date, and no check failed.", fg="green")
    return EXIT_FAILED if problems else EXIT_PASSED


@click.command("check")
@click.argument("scanner")
@click.option("--corpus", metavar="CORPUS", default="demo", help="What to sample. Default: demo.")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help="Units of each label. Default: what fits in about a minute, or 1 with a model.",
)
@click.option("--sandbox", is_flag=True, help="Run the scanner confined.")
def check_command(scanner: str, corpus: str, limit: int | None, sandbox: bool) -> int:
    """Say whether a scanner's profile can be trusted. Exit 1 unless every check passed.

    A combination is checked member by member.
    """
    code = EXIT_PASSED
    for number, leaf in enumerate(load_scanner(scanner, rootdir()).leaves):
        checkup = check_scanner(
            leaf.info.name,
            corpus,
            rootdir(),
            limit=limit,
            database=project_database(),
            sandbox=sandbox or project_asks_for_sandbox(),
            notify=partial(click.echo, err=True),
        )
        if number:
            click.echo()
        echo(checkup_document(checkup))
        code = max(code, checkup.exit_code)
    return code
