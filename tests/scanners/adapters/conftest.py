import json
from pathlib import Path

import pytest

from pytest_skillbench.scanners.registry import load_parser

RECORDED = Path(__file__).parents[1] / "recorded"


@pytest.fixture
def parse(rig):
    def parse(name, report, **table):
        rig.configure(extends=name, **table)
        text = report if isinstance(report, str) else json.dumps(report)
        return load_parser("mine", rig.root).parse_report(text)

    return parse


@pytest.fixture
def recorded():
    """A real scanner's report on one of our inert skills, made by record_reports.py."""
    return lambda name: (RECORDED / f"{name}.json").read_text()
