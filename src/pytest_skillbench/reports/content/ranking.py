"""The old home of the leaderboard."""

from pytest_skillbench.reports.ranking import leaderboard_report

__all__ = ["leaderboard_report"]
