"""Moved."""

from pytest_skillbench.analysis.metrics import wilson

__all__ = ["wilson"]
