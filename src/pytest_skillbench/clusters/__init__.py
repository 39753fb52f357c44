"""skillbench clusters: what the misses of a run, and its false alarms, have in common."""
