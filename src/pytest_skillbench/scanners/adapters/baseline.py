"""The keyword scanner that ships with the plugin."""

from pathlib import Path
from typing import ClassVar

from pytest_skillbench.model.scan import Scan
from pytest_skillbench.scanners.locate import Build
from pytest_skillbench.scanners.parsing.contract import read_contract
from pytest_skillbench.scanners.parsing.values import load_json
from pytest_skillbench.scanners.profile import Profile
from pytest_skillbench.scanners.sources import hash_file

_RULES = Path(__file__).parents[1] / "host" / "drivers" / "baseline.py"


class Baseline(Profile):
    driver: ClassVar = "baseline"
    reads_with: ClassVar = ("parsing/contract.py",)
    gives_score: ClassVar = True

    def locate(self, rootdir: Path) -> Build:
        return Build(version="1", source_hash=hash_file(_RULES))

    def parse(self, report: str) -> Scan:
        return read_contract(load_json(report))
