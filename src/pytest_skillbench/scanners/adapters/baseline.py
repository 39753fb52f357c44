"""The keyword scanner that ships with the plugin."""

from pathlib import Path
from typing import ClassVar

from pytest_skillbench.model.scan import Scan
from pytest_skillbench.scanners.locate import Build
from pytest_skillbench.scanners.parsing.contract import read_contract
from pytest_skillbench.scanners.parsing.reader import ReportReader
from pytest_skillbench.scanners.parsing.values import load_json
from pytest_skillbench.scanners.profile import Profile
from pytest_skillbench.scanners.sources import Source

_RULES = Path(__file__).parents[1] / "host" / "drivers" / "baseline.py"


class Baseline(Profile):
    driver: ClassVar = "baseline"
    adapter_version: ClassVar = 1
    gives_score: ClassVar = True

    def locate(self, rootdir: Path) -> Build:
        return Build(version="1", code=(Source(_RULES.name, _RULES),))

    def report_reader(self) -> ReportReader:
        return ContractReader(self.risks)


class ContractReader(ReportReader):
    def parse(self, report: str) -> Scan:
        return read_contract(load_json(report))
