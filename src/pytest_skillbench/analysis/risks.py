"""Moved."""

from pytest_skillbench.analysis.breakdowns import RISK_METRICS

__all__ = ["RISK_METRICS"]
