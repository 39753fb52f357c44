"""Reads a scanner's reply into a scan: the base reader, its helpers, and the default JSON form."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from pytest_skillbench.model.scan import (
    MAX_COUNT,
    Effort,
    Failed,
    Finding,
    Outcome,
    Result,
    Scan,
    Scored,
    fired_rules,
)
from pytest_skillbench.model.text import storable
from pytest_skillbench.model.unit import Label, gravity
from pytest_skillbench.scanners.host.wire import Message, OutputTooLargeError

MAX_FINDINGS = 10_000
THROTTLED = "throttled"
UNAVAILABLE = "model_unavailable"
UNREADABLE = ("empty_report", "unreadable_report", "unknown_shape")
"""The reasons for which a text is no report at all."""
_COMPLAINT = re.compile(
    # A message, which may follow the program's name or a time.
    r"(?i:^(?:[\w./-]{1,80}: )?[^a-z\n]{0,40}"
    r"(error|fatal|traceback|cannot|could not|failed to|unable to)\b)"
    r"|^[\w.]{1,80}(Error|Exception): "
    # A logger's level: in a field, in capitals amid a line, or as glog's first letter.
    r"""|(?i:\b(level|levelname|lvl)"?[:=] ?"?(error|err|fatal|critical|panic|50|60)\b)"""
    r"|(?<!\b0 )\b(ERROR|ERRO?|FATAL|FATA|FTL|PANIC)\b(?![:=] ?0\b)"
    r"|^CRITICAL:\w|[-|] CRITICAL [-|]|\[(error|CRITICAL)\b|^[EF]\d{4} \d\d:",
    re.MULTILINE,
)
COLOUR = re.compile(r"\x1b\[[\d;]*m")

# Class names come from the scanners' dependencies and vary, so these match parts of them.
_MODEL_FAILURES = (
    (r"No LLM API key|API key required|API Key not provided", Outcome.AUTH_FAILED, "no_key"),
    (r"Authentication|PermissionDenied|Error code: 40[13]\b", Outcome.AUTH_FAILED, "key_refused"),
    (r"RateLimit|Error code: 429\b", Outcome.DEGRADED, THROTTLED),
    (r"RuntimeLimit|Timeout|timed out", Outcome.TIMEOUT, "model_timeout"),
    (
        r"InternalServer|ServiceUnavailable|Overloaded|APIError|Connection ?[Ee]rror"
        r"|Error code: 5\d\d\b",
        Outcome.DEGRADED,
        UNAVAILABLE,
    ),
)
_MAX_QUOTED = 1 << 16
WORDS: Mapping[str, Label] = {label.value: label for label in Label}
_FAILURES = (Outcome.AUTH_FAILED, Outcome.DEGRADED, Outcome.REJECTED, Outcome.ERROR)
_REASON_CODE = re.compile(r"[\w.-]{1,40}")


class ReportError(Exception):
    """The report holds no verdict that can be trusted."""

    def __init__(self, reason: str, message: str, said: str | None = None) -> None:
        super().__init__(message)
        self.reason, self.said = reason, said


def failure(outcome: Outcome, reason: str, message: str, said: str | None = None) -> Failed:
    return Failed.model_validate(
        {"outcome": outcome, "reason": reason, "message": message, "said": said}
    )


def model_failure(evidence: str, said: str | None = None) -> Failed | None:
    """The failure of a model call that an error's text or class name tells of, if any."""
    for pattern, outcome, reason in _MODEL_FAILURES:
        if re.search(pattern, evidence):
            return failure(outcome, reason, evidence, said)
    return None


def unknown_shape(expected: str) -> ReportError:
    return ReportError("unknown_shape", f"The report does not have {expected}.")


def _integer(digits: str) -> int | float:
    return int(digits) if len(digits) < 20 else float(digits)  # int() refuses a very long one


_DECODER = json.JSONDecoder(strict=False, parse_int=_integer)


def load_json(report: str) -> Any:
    if not report or report.isspace():
        raise ReportError("empty_report", "The scanner gave no report.")
    try:
        return _DECODER.decode(report.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise ReportError("unreadable_report", f"The report is not JSON: {error}.") from None


def load_json_lines(report: str) -> list[Any]:
    """The JSON object on each line. No line at all gives an empty list."""
    lines = report.removeprefix("\ufeff").split("\n")
    objects = [load_json(line) for line in lines if line.strip()]
    if not all(isinstance(each, dict) for each in objects):
        raise unknown_shape("one JSON object on each line")
    return objects


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def text(value: Any) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int | float) else None


def number(value: Any) -> float | None:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    try:
        return float(value) if math.isfinite(float(value)) else None
    except ValueError:
        return None


def count(value: Any) -> int | None:
    amount = number(value)
    if amount is None or not amount.is_integer() or not 0 <= amount <= MAX_COUNT:
        return None
    return int(amount)


def total(counts: Iterable[int | None]) -> int | None:
    """The sum, or None if any part is unknown or there is no part."""
    parts = list(counts)
    known = [part for part in parts if part is not None]
    return count(sum(known)) if parts and len(known) == len(parts) else None


def finding(
    rule: Any, severity: Any, file: Any, line: Any, message: Any, *, artefact: bool = False
) -> Finding:
    return Finding(
        rule=text(rule),
        severity=text(severity),
        file=text(file),
        line=count(line),
        message=text(message),
        artefact=artefact,
    )


def with_category(message: Any, category: Any) -> str | None:
    """A finding's message with its category added, since answer files may name that."""
    words, kind = text(message), text(category)
    if words and kind and kind.casefold() not in words.casefold():
        return f"{words} ({kind})"
    return words or kind


def tokens(prompt: Any, completion: Any, cached: Any = None) -> Effort:
    return Effort(
        prompt_tokens=count(prompt),
        completion_tokens=count(completion),
        cached_tokens=count(cached),
    )


def complains(log: str) -> bool:
    """True if a line starts as an error message does, or is logged at the level of one."""
    return _COMPLAINT.search(COLOUR.sub("", log)) is not None


def last_lines(log: str, lines: int = 3) -> str:
    """The end of a log, in whole lines: a secret that is cut in two cannot be masked."""
    return " ".join(line.strip() for line in log.strip().rsplit("\n", lines)[-lines:])


@dataclass(frozen=True)
class ReportReader:
    """Turns a scanner's replies into scans. A subclass gives ``parse``, and more if need be."""

    risks: Mapping[str, tuple[str, ...]]
    """Risk labels, by a glob pattern of rules."""
    uses_model: bool = False

    def interpret(self, reply: Message) -> Scan:
        """The scan for a driver's reply, whether the scanner answered or raised."""
        if "raised" not in reply:
            return self.read_reply(reply)
        if reply["raised"] == OutputTooLargeError.__name__:
            result = failure(Outcome.ERROR, "output_too_large", str(OutputTooLargeError()))
            return Scan(result=result)
        return Scan(result=self.explain(reply["raised"], reply["message"]))

    def read(self, report: str) -> Scan:
        """The scan for any text. One that is no report gives a failed scan."""
        try:
            scan = self.parse(report)
        except ReportError as error:
            message = _plain_text_message(report, error) or str(error)
            scan = Scan(result=failure(Outcome.ERROR, error.reason, message, error.said))
        return self._with_risks(scan).model_copy(update={"report": storable(report) or None})

    def parse(self, report: str) -> Scan:
        """Reads a report in this scanner's format. Raises ReportError."""
        raise NotImplementedError

    def read_reply(self, reply: Message) -> Scan:
        """Reads the report in a reply. Override it to read an exit code or a log too."""
        return self.read(reply["report"])

    def explain(self, exception: str, message: str) -> Failed:
        """What it means that the scanner raised an exception of this name."""
        known = model_failure(message) if self.uses_model else None
        return known or failure(Outcome.ERROR, "exception", message)

    def needs_probe(self, result: Result) -> bool:
        """True if a broken scanner could give this result, so a harmless skill must be tried."""
        return False

    def _with_risks(self, scan: Scan) -> Scan:
        if not self.risks or not isinstance(scan.result, Scored):
            return scan
        rules = fired_rules(scan.findings)
        risks = set(scan.result.risks or ())
        for pattern, labels in self.risks.items():
            if any(fnmatchcase(rule, pattern) for rule in rules):
                risks.update(labels)
        result = scan.result.model_copy(update={"risks": tuple(sorted(risks))})
        return scan.model_copy(update={"result": result})


def _plain_text_message(report: str, error: ReportError) -> str | None:
    """A message that quotes plain words given in place of a report, such as "Error: no key"."""
    if error.reason != "unreadable_report" or len(report) > _MAX_QUOTED:
        return None
    if report.lstrip("\ufeff \t\r\n").startswith(("{", "[")):
        return None
    return f"The report is not JSON. The scanner said: {last_lines(report)}"


def overruled(scan: Scan, failed: Failed | None) -> Scan:
    """The scan with ``failed``, if any, as its result. What the scanner said is kept."""
    if failed is None:
        return scan
    return scan.model_copy(update={"result": failed.model_copy(update={"said": scan.result.said})})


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
    """Raises ReportError for an unknown outcome, which may be a failure."""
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
    return max(verdicts, key=lambda each: gravity(each[0]), default=(Label.BENIGN, None))


def read_findings(value: Any) -> tuple[Finding, ...]:
    """The findings in a report. An odd one keeps what can be read of it."""
    keys = ("rule", "severity", "file", "line", "message")
    entries = [value] if isinstance(value, dict) else items(value)[:MAX_FINDINGS]
    objects = ({"message": each} if isinstance(each, str) else each for each in entries)
    return tuple(finding(*map(each.get, keys)) for each in objects if isinstance(each, dict))


def read_risks(document: Any) -> tuple[str, ...] | None:
    risks = dig(document, "risks")
    return tuple(sorted(set(filter(None, map(text, risks))))) if isinstance(risks, list) else None


def read_usage(usage: Any) -> Effort:
    return tokens(*(dig(usage, f"{kind}_tokens") for kind in ("prompt", "completion", "cached")))
