"""A checkup, as lines for the terminal."""

from collections import Counter
from collections.abc import Iterator

from pytest_skillbench.check.checking import FAILED_CALLS
from pytest_skillbench.check.conclusions import Checkup, Standing
from pytest_skillbench.model.text import counted, printable
from pytest_skillbench.reports.lines import Line, wrapped
from pytest_skillbench.reports.wording import duration

_STYLES = {Standing.PASSED: "green", Standing.FAILED: "red", Standing.UNCHECKED: "yellow"}
_INDENT = " " * 10


def checkup_lines(checkup: Checkup, width: int) -> Iterator[Line]:
    scanner, width = checkup.scanner, max(width, 40)
    name = " ".join(filter(None, (scanner.name, scanner.version)))
    effort = f"{counted(checkup.scans, 'scan')} in {duration(checkup.seconds)}"
    yield from wrapped(f"{name} on {checkup.corpus}: {effort}", width, "bold")
    for title, answer in checkup.answers.items():
        yield Line("")
        lead = answer.standing.upper().ljust(len(_INDENT))
        yield from wrapped(title, width, _STYLES[answer.standing], lead)
        for text in filter(None, (*answer.evidence, answer.advice)):
            yield from wrapped(text, width, lead=_INDENT)
        if answer.toml:
            yield from wrapped(f"In [scanners.{scanner.name}], set:", width, lead=_INDENT)
            # Not wrapped, so that they can be pasted.
            yield from (Line(f"{_INDENT}  {printable(line)}", "bold") for line in answer.toml)
    yield Line("")
    counts = Counter(answer.standing for answer in checkup.answers.values())
    ending = ", ".join(f"{counts[each]} {each}" for each in Standing if counts[each]) + "."
    if counts[Standing.UNCHECKED]:
        ending += " A check that could not look does not pass."
    if FAILED_CALLS not in checkup.answers:
        ending += " Its profile names no model, so it has no calls to fail."
    yield from wrapped(ending, width, "red" if checkup.exit_code else "green")
