"""The old home of the report of one run."""

from pytest_skillbench.reports.run_report import run_report

__all__ = ["run_report"]
