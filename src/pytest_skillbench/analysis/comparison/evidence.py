"""Moved."""

from pytest_skillbench.analysis.comparison.significance import JudgedChange, RateChange

__all__ = ["JudgedChange", "RateChange"]
