"""skillbench check: whether a scanner's profile can be trusted."""
