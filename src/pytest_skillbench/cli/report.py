"""skillbench report: scores, gates and reports stored runs again, with no scan."""

from pathlib import Path

import click

from pytest_skillbench.analysis.gates import parse_gate
from pytest_skillbench.cli.assessing import Criteria, assessment_options, baseline_option
from pytest_skillbench.cli.common import db_option
from pytest_skillbench.cli.presenting import present
from pytest_skillbench.model.run import Run
from pytest_skillbench.model.text import printable
from pytest_skillbench.reports.baseline import load_baseline
from pytest_skillbench.store.database import LATEST, Store


@click.command("report")
@click.argument("refs", metavar="[RUN]...", nargs=-1)
@baseline_option
@assessment_options
@click.option(
    "--sample-text",
    is_flag=True,
    help="Put the scanner's messages, which may quote the samples, in one run's HTML report.",
)
@db_option
def command(
    refs: tuple[str, ...],
    baseline: str | None,
    criteria: Criteria,
    reports: tuple[Path, ...],
    sample_text: bool,
    db: Path,
) -> int:
    """Summarise, gate and report stored runs, with no scan.

    RUN is an id prefix, a name or latest (the default). Several runs make a leaderboard on the
    units that they share. --gate replaces a run's own gates; the exit code is as for pytest.
    """
    store = Store(db)
    infos = list({info.id: info for info in map(store.find, refs or [LATEST])}.values())
    if sample_text and (len(infos) > 1 or all(path.suffix.lower() != ".html" for path in reports)):
        raise click.UsageError("--sample-text needs one run and --report=FILE.html.")
    base = load_baseline(baseline, store) if baseline else None
    # Runs can be ranked only if they agree on the positive labels. A threshold is a scanner's.
    positive = infos[0].policy.positive
    assessments = []
    for info in infos:
        policy = criteria.policy(info.policy.model_copy(update={"positive": positive}))
        run = store.load(info.id, policy)
        criteria.check([row.unit for row in run.rows], base)
        run = run.with_info(
            gates=criteria.gates or _own_gates(run, base),
            command=criteria.reproduction(info.command, baseline),
        )
        assessments.append(criteria.assess(run, base))
    quotes = store.quotes(infos[0].id) if sample_text else None
    return present(assessments, reports, quotes=quotes)


def _own_gates(run: Run, base: Run | None) -> tuple[str, ...]:
    kept = []
    for gate in run.info.gates:
        if base is None and parse_gate(gate).on_comparison:
            click.echo(printable(f"The gate '{gate}' is left out: it needs --baseline."), err=True)
        else:
            kept.append(gate)
    return tuple(kept)
