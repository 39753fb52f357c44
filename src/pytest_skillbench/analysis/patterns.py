"""Moved."""

from pytest_skillbench.analysis.breakdowns import Pattern, patterns

__all__ = ["Pattern", "patterns"]
