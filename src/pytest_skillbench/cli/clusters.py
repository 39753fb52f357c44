"""skillbench clusters: what a run's misses, and its false alarms, have in common."""

from pathlib import Path

import click

from pytest_skillbench.cli.common import chosen_policy, db_option, policy_options, rootdir
from pytest_skillbench.cli.presenting import echo_lines, terminal_width
from pytest_skillbench.clusters.diagnosis import diagnose
from pytest_skillbench.clusters.listing import CLUSTERS_SHOWN, cluster_lines
from pytest_skillbench.runs.latest import partial_run_note
from pytest_skillbench.runs.rootdir import database_to_name
from pytest_skillbench.store.database import LATEST, Store


@click.command("clusters")
@click.option("--run", "ref", default=LATEST, metavar="RUN", help="The run. Default: latest.")
@click.option("--holdout", is_flag=True, help="Read and name held-out units too.")
@click.option(
    "--all",
    "in_full",
    is_flag=True,
    help=f"Go past {CLUSTERS_SHOWN} clusters, and name every unit.",
)
@policy_options
@db_option
def command(
    ref: str, holdout: bool, in_full: bool, positive: str | None, threshold: float | None, db: Path
) -> None:
    """Group a run's misses and false alarms by what they share.

    Misses are grouped by the lines, hosts and file names that benign units lack, and false alarms
    by rule and matched line. It reads the corpus again, and prints sample text.
    """
    store = Store(db)
    info = store.find(ref)
    run = store.load(info.id, chosen_policy(positive, threshold, info.policy))
    found = diagnose(store, run, rootdir(), holdout=holdout)
    echo_lines(cluster_lines(found, terminal_width(), database_to_name(db), in_full=in_full))
    if note := partial_run_note(store, ref, info):
        click.echo(note, err=True)
