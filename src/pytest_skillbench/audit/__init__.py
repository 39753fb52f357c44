"""Whether a benchmark deserves trust: the checks, their evidence and the audit file."""
