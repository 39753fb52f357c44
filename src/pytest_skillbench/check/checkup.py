"""The results of a scanner's checks, their exit code, and the document that shows them."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_skillbench.model.errors import EXIT_FAILED, EXIT_PASSED
from pytest_skillbench.model.scan import ScannerInfo
from pytest_skillbench.model.text import counted
from pytest_skillbench.reports.document import (
    Block,
    CheckStatus,
    Code,
    Document,
    Item,
    Paragraph,
    Section,
)
from pytest_skillbench.reports.wording import duration, with_version

OUTPUT = "It starts, and its output is read"
DIRECTION = "Its score points the right way"
DETERMINISM = "It is as deterministic as its profile claims"
STAGING = "It says the same staged as in place"
VARIANTS = "It says the same of a skill's variants"
FAILED_CALLS = "A failed model call gives no verdict"


@dataclass(frozen=True)
class CheckResult:
    status: CheckStatus
    evidence: tuple[str, ...]
    advice: str | None = None
    toml: tuple[str, ...] = ()
    """Lines for the scanner's table that would mend it."""


def passed(*evidence: str, advice: str | None = None, toml: tuple[str, ...] = ()) -> CheckResult:
    return CheckResult(CheckStatus.PASSED, evidence, advice, toml)


def failed(*evidence: str, advice: str | None = None, toml: tuple[str, ...] = ()) -> CheckResult:
    return CheckResult(CheckStatus.FAILED, evidence, advice, toml)


def unchecked(*evidence: str, advice: str | None = None, toml: tuple[str, ...] = ()) -> CheckResult:
    return CheckResult(CheckStatus.UNCHECKED, evidence, advice, toml)


@dataclass(frozen=True)
class Checkup:
    scanner: ScannerInfo
    corpus: str
    results: Mapping[str, CheckResult]
    """By the check's title."""
    scans: int
    seconds: float

    @property
    def exit_code(self) -> int:
        """0 only if every check passed. One that could not look does not pass."""
        is_sound = all(it.status is CheckStatus.PASSED for it in self.results.values())
        return EXIT_PASSED if is_sound else EXIT_FAILED


def checkup_document(checkup: Checkup) -> Document:
    """Each check with its evidence and its remedy, and then the tally."""
    scanner = checkup.scanner
    parts = []
    for title, result in checkup.results.items():
        blocks: list[Block] = [Paragraph(it) for it in (*result.evidence, result.advice) if it]
        if result.toml:
            blocks.append(Item("", f"In [scanners.{scanner.name}], set:", [Code(result.toml)]))
        lead = result.status.upper().ljust(len("UNCHECKED"))
        parts.append(Section("", [Item(lead, title, blocks, result.status.tone)]))
    counts = Counter(result.status for result in checkup.results.values())
    ending = ", ".join(f"{counts[each]} {each}" for each in CheckStatus if counts[each]) + "."
    if counts[CheckStatus.UNCHECKED]:
        ending += " A check that could not look does not pass."
    if FAILED_CALLS not in checkup.results:
        ending += " Its profile names no model, so it has no calls to fail."
    parts.append(Section("", [Paragraph(ending, "bad" if checkup.exit_code else "good")]))
    effort = f"{counted(checkup.scans, 'scan')} in {duration(checkup.seconds)}"
    return Document(
        f"{with_version(scanner.name, scanner.version)} on {checkup.corpus}: {effort}",
        sections=parts,
    )


def toml_line(key: str, value: object) -> str:
    return f"{key} = {_toml_value(value)}"


def _toml_value(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{_toml_value(key)} = {_toml_value(each)}" for key, each in value.items())
        return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value)
