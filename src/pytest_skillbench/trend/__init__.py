"""skillbench trend: the figures of runs and scorecards over time."""
