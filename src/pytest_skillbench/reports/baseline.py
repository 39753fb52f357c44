"""Moved."""

from typing import Any


def load_baseline(ref: str, store: Any) -> Any:
    """runs/criteria.py loads it now."""
