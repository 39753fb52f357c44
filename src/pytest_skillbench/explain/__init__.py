"""Why one unit got its verdict: skillbench show, skillbench scan, and an item's details."""
