"""Runs the plan on several pytest-xdist workers, on this machine or on others."""
