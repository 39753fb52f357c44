"""Reads what a scanner printed into a verdict and findings."""
