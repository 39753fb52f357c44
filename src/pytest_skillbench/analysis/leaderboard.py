"""Moved."""

from pytest_skillbench.analysis.assessment import Placing as Standing

__all__ = ["Standing"]
