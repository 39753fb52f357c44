"""Finds the subcommands, and turns errors into messages and exit codes."""

import importlib
import sys

import click

from pytest_skillbench.model.errors import EXIT_STOPPED, EXIT_USAGE, SetupError
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import printable
from pytest_skillbench.staging.copy import sweep_abandoned

# The module of each command, in the order of the help.
COMMANDS = {
    **dict.fromkeys(("list", "fetch"), "datasets"),
    **dict.fromkeys(("runs", "query", "remove"), "database"),
    **dict.fromkeys(("show", "scan", "clusters"), "diagnosing"),
    **dict.fromkeys(("report", "compare", "merge", "score"), "judging"),
    "choose": "choosing",
    **dict.fromkeys(("export", "trend"), "publishing"),
    **dict.fromkeys(("audit", "check"), "checking"),
}


class _Commands(click.Group):
    """Imports a subcommand's module only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"pytest_skillbench.cli.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pytest-skillbench")
def skillbench() -> None:
    """Corpora, scanners and stored runs. To scan, run pytest --skillbench=NAME."""


def main(args: list[str] | None = None) -> None:
    sweep_abandoned()
    try:
        code = skillbench.main(args, prog_name="skillbench", standalone_mode=False)
    except SetupError as error:
        lines = map(printable, Secrets().mask(str(error)).splitlines())
        click.echo("Error: " + "\n".join(lines), err=True)
        code = EXIT_USAGE
    except click.ClickException as error:
        error.show()
        code = EXIT_USAGE
    except click.Abort:
        click.echo("Stopped.", err=True)
        code = EXIT_STOPPED
    sys.exit(code or 0)
