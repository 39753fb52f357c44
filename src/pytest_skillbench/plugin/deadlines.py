"""Moved."""

from pytest_skillbench.plugin.settings import item_deadline, session_deadline

__all__ = ["item_deadline", "session_deadline"]
