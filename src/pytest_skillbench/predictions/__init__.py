"""Scores verdicts that were made elsewhere, and exports ours for other tools."""
