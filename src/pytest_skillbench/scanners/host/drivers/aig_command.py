"""Runs aig-skill-scan's command line, and adds its verdict to the report, which leaves it out."""

from __future__ import annotations

import importlib
import json
import sys
from typing import Any


def main(*arguments: str) -> None:
    command_line: Any = importlib.import_module("skill_scan.main")
    agents: list[Any] = []
    build = command_line.Agent

    def remembered(*args: Any, **keywords: Any) -> Any:
        agents.append(build(*args, **keywords))
        return agents[-1]

    command_line.Agent = remembered
    sys.argv[1:] = arguments
    command_line.cli()
    if agents and (verdict := getattr(agents[-1], "last_verdict", None)):
        with open(arguments[arguments.index("-o") + 1], "r+", encoding="utf-8") as file:
            report = json.load(file)
            report["runs"][0]["properties"]["verdict"] = verdict
            file.seek(0)
            json.dump(report, file, indent=2)
            file.truncate()
