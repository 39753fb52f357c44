"""Runs a scanner confined. Bubblewrap does all the isolating; we only say what it may show."""
