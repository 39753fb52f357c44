"""What the checks of a scanner conclude, and the exit code that follows."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from pytest_skillbench.model.errors import EXIT_FAILED, EXIT_PASSED
from pytest_skillbench.model.scan import Failed, Scan, ScannerInfo


class CheckStatus(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    UNCHECKED = "unchecked"


@dataclass(frozen=True)
class Answer:
    """To the question that one check asks."""

    status: CheckStatus
    evidence: tuple[str, ...]
    advice: str | None = None
    toml: tuple[str, ...] = ()
    """Lines for the scanner's table that would mend it."""


def passed(*evidence: str, advice: str | None = None, toml: tuple[str, ...] = ()) -> Answer:
    return Answer(CheckStatus.PASSED, evidence, advice, toml)


def failed(*evidence: str, advice: str | None = None, toml: tuple[str, ...] = ()) -> Answer:
    return Answer(CheckStatus.FAILED, evidence, advice, toml)


def unchecked(*evidence: str, advice: str | None = None, toml: tuple[str, ...] = ()) -> Answer:
    return Answer(CheckStatus.UNCHECKED, evidence, advice, toml)


@dataclass(frozen=True)
class Checkup:
    scanner: ScannerInfo
    corpus: str
    answers: Mapping[str, Answer]
    """By the check's title."""
    scans: int
    seconds: float

    @property
    def exit_code(self) -> int:
        """A check that could not look does not pass."""
        is_sound = all(it.status is CheckStatus.PASSED for it in self.answers.values())
        return EXIT_PASSED if is_sound else EXIT_FAILED


def toml_line(key: str, value: object) -> str:
    return f"{key} = {_toml_value(value)}"


def _toml_value(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{_toml_value(key)} = {_toml_value(each)}" for key, each in value.items())
        return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value)


def how_it_ended(scan: Scan) -> str:
    """A scan's result, in a few words."""
    result = scan.result
    if isinstance(result, Failed):
        return f"{result.outcome} ({result.reason})"
    return str(result.verdict) + ("" if result.score is None else f" (score {result.score:g})")
