"""Moved."""

from pytest_skillbench.analysis.breakdowns import value_names, weakest_first

__all__ = ["value_names", "weakest_first"]
