"""skillbench show: all that is known of one unit."""

import json
import sys
from pathlib import Path

import click

from pytest_skillbench.cli.common import db_option, holdout_option, rootdir
from pytest_skillbench.cli.presenting import echo_lines, terminal_width
from pytest_skillbench.explain.evidence import find_unit, unit_story
from pytest_skillbench.explain.printing import RAW_NOTICE, raw_report, story_lines, what_next
from pytest_skillbench.runs.rootdir import database_to_name
from pytest_skillbench.store.database import Store


@click.command("show")
@click.argument("unit")
@click.option("--run", "ref", metavar="RUN", help="Default: the newest run that has the unit.")
@click.option("--raw", is_flag=True, help="Print only the scanner's own report.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    help="json has everything, the raw report too. Default: text.",
)
@holdout_option
@db_option
def command(unit: str, ref: str | None, raw: bool, form: str, holdout: bool, db: Path) -> None:
    """Show a unit's label, files, verdict and findings, with the lines behind them.

    UNIT is an id, or a part that only one id has. It prints sample text.
    """
    store = Store(db)
    info, unit_id = find_unit(store, unit, ref, holdout=holdout)
    story = unit_story(store, info, unit_id, rootdir(), holdout=holdout)
    if raw:
        click.echo(raw_report(story, for_reading=sys.stdout.isatty()))
        click.echo(RAW_NOTICE, err=True)
    elif form == "json":
        click.echo(json.dumps(story.model_dump(mode="json"), indent=2))
    else:
        echo_lines(story_lines(story, terminal_width()))
        echo_lines(what_next(story, database_to_name(db), holdout=holdout))
