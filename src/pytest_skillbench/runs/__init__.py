"""From a corpus to finished scans: planning, reuse, recording and judging."""
