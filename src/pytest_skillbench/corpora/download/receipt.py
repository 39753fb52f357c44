"""Moved to fetch."""

from pytest_skillbench.corpora.download.fetch import matches_receipt

__all__ = ["matches_receipt"]
