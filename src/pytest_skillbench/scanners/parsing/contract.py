"""The default JSON contract: what a command or a callable says when nothing is mapped."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pytest_skillbench.model.scan import Effort, Failed, Finding, Outcome, Scan, Scored
from pytest_skillbench.model.unit import Label
from pytest_skillbench.scanners.parsing.reader import (
    MAX_FINDINGS,
    ReportError,
    dig,
    failure,
    finding,
    items,
    number,
    text,
    tokens,
    unknown_shape,
)

WORDS: Mapping[str, Label] = {label.value: label for label in Label}
_FAILURES = (Outcome.AUTH_FAILED, Outcome.DEGRADED, Outcome.REJECTED, Outcome.ERROR)
_REASON_CODE = re.compile(r"[\w.-]{1,40}")
_MILDEST_FIRST = list(Label)


def read_contract(document: Any) -> Scan:
    result: Failed | Scored | None = reported_failure(document)
    if result is None:
        check_outcome(document)
        if not isinstance(word := dig(document, "verdict"), str):
            raise unknown_shape('a "verdict"')
        verdict, said = worst([word], WORDS)
        score = number(dig(document, "score"))
        result = Scored(verdict=verdict, said=said, score=score, risks=read_risks(document))
    findings = read_findings(dig(document, "findings"))
    return Scan(result=result, findings=findings, effort=read_usage(dig(document, "usage")))


def check_outcome(document: Any) -> None:
    """An outcome that we do not know may be a failure, so a verdict beside it does not count."""
    if dig(document, "outcome") not in (None, Outcome.SCORED):
        raise unknown_shape(f"a known outcome ({', '.join(_FAILURES)})")


def reported_failure(document: Any) -> Failed | None:
    outcome = dig(document, "outcome")
    if outcome not in _FAILURES:
        return None
    reason, message = text(dig(document, "reason")), text(dig(document, "message"))
    if reason is None or not _REASON_CODE.fullmatch(reason):  # reports show it, so it is no prose
        reason, message = "reported", " ".join(filter(None, (reason, message)))
    message = message or f"The scanner reported {outcome}."
    return failure(Outcome(outcome), reason, message, text(dig(document, "verdict")))


def worst(words: Iterable[Any], meanings: Mapping[str, Label]) -> tuple[Label, str | None]:
    """The gravest verdict among the scanner's words, and the word. No word at all is benign."""
    verdicts = []
    for word in dict.fromkeys(map(text, words)):
        verdict = meanings.get((word or "").strip().casefold())
        if verdict is None:
            known = ", ".join(meanings)
            message = f"The verdict is not one of {known}: {word}"
            raise ReportError("unknown_verdict", message, word)
        verdicts.append((verdict, word))
    return max(
        verdicts, key=lambda each: _MILDEST_FIRST.index(each[0]), default=(Label.BENIGN, None)
    )


def read_findings(value: Any) -> tuple[Finding, ...]:
    """An odd finding keeps what can be read of it."""
    keys = ("rule", "severity", "file", "line", "message")
    entries = [value] if isinstance(value, dict) else items(value)[:MAX_FINDINGS]
    objects = ({"message": each} if isinstance(each, str) else each for each in entries)
    return tuple(finding(*map(each.get, keys)) for each in objects if isinstance(each, dict))


def read_risks(document: Any) -> tuple[str, ...] | None:
    risks = dig(document, "risks")
    return tuple(sorted(set(filter(None, map(text, risks))))) if isinstance(risks, list) else None


def read_usage(usage: Any) -> Effort:
    return tokens(*(dig(usage, f"{kind}_tokens") for kind in ("prompt", "completion", "cached")))
