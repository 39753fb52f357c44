"""Reads SARIF 2.1."""

from typing import Any
from urllib.parse import unquote

from pytest_skillbench.model.scan import Finding
from pytest_skillbench.model.unit import Label
from pytest_skillbench.scanners.parsing.values import (
    MAX_FINDINGS,
    ReportError,
    dig,
    finding,
    items,
    text,
    unknown_shape,
)

LEVELS = {
    "none": Label.BENIGN,
    "note": Label.BENIGN,
    "warning": Label.SUSPICIOUS,
    "error": Label.MALICIOUS,
}


def read_sarif(document: Any) -> tuple[list[str], tuple[Finding, ...]]:
    """Every result's level, and the findings."""
    runs = items(dig(document, "runs"))
    if not runs:
        raise unknown_shape("SARIF runs")
    levels: list[str] = []
    findings: list[Finding] = []
    for run in runs:
        if any(dig(i, "executionSuccessful") is False for i in items(dig(run, "invocations"))):
            raise ReportError("scanner_failed", "The report says that the scanner failed.")
        if not isinstance(dig(run, "results"), list):  # in SARIF, only [] means none were found
            raise unknown_shape("a list of SARIF results")
        rules = items(dig(run, "tool", "driver", "rules"))
        by_id = {text(dig(rule, "id")): rule for rule in rules}
        by_index = {str(index): rule for index, rule in enumerate(rules)}
        for result in filter(_stands, run["results"]):
            rule_id = text(dig(result, "ruleId") or dig(result, "rule", "id"))
            rule = by_id.get(rule_id) or by_index.get(str(text(dig(result, "ruleIndex"))))
            level = dig(result, "level") or dig(rule, "defaultConfiguration", "level")
            levels.append(text(level) or "warning")
            if len(findings) < MAX_FINDINGS:
                findings.append(_finding(result, rule_id or dig(rule, "id"), levels[-1]))
    return levels, tuple(findings)


def _stands(result: Any) -> bool:
    suppressions = items(dig(result, "suppressions"))
    suppressed = any(dig(each, "status") in (None, "accepted") for each in suppressions)
    return dig(result, "kind") in (None, "fail") and not suppressed


def _finding(result: Any, rule: Any, level: str) -> Finding:
    place = dig(next(iter(items(dig(result, "locations"))), None), "physicalLocation")
    uri = text(dig(place, "artifactLocation", "uri"))
    line = dig(place, "region", "startLine")
    return finding(rule, level, uri and unquote(uri), line, dig(result, "message", "text"))
