"""Exit codes, and errors that are the user's to fix, which print without a traceback."""

import difflib
from collections.abc import Iterable

EXIT_PASSED = 0
EXIT_FAILED = 1
EXIT_STOPPED = 2
EXIT_USAGE = 4


class SetupError(Exception):
    """Bad input or set-up. The message names the cause and the remedy; the exit code is 4."""


class RunStoppedError(Exception):
    """The run cannot go on. Finished scans are kept; the exit code is 2."""


def suggestion(typed: str, choices: Iterable[str]) -> str:
    """A sentence to follow "unknown x": the nearest choice, or else the first few."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(typed.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    if not by_folded:
        return "There are none to choose from."
    names = sorted(by_folded.values())
    return f"Choose from: {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."
