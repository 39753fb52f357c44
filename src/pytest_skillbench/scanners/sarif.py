"""Reads SARIF 2.1.0. The numbers in comments are sections of its specification."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from pytest_skillbench.model.scan import Finding
from pytest_skillbench.model.unit import Label
from pytest_skillbench.scanners.reader import (
    MAX_FINDINGS,
    ReportError,
    count,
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
_NO_PROBLEM = ("pass", "open", "informational", "notApplicable", "review")  # 3.27.9
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{(\d{1,4})\}")
_MAX_MESSAGE = 20_000


def read_sarif(document: Any) -> tuple[list[str], tuple[Finding, ...]]:
    """Every result's level, and the findings."""
    runs = items(dig(document, "runs"))
    if not runs or not (text(dig(document, "version")) or "2").startswith("2"):
        raise unknown_shape("SARIF 2 runs")
    levels: list[str] = []
    findings: list[Finding] = []
    for run in runs:
        _check_finished(run)
        rules = _Descriptors(run, "rules", "ruleConfigurationOverrides")
        for result in filter(_stands, run["results"]):
            given = {"id": result.get("ruleId"), "index": result.get("ruleIndex")}
            named = result.get("rule")
            reference = given | named if isinstance(named, dict) else given
            level = text(result.get("level")) or rules.level(reference, _invocation(run, result))
            levels.append(level)
            if len(findings) < MAX_FINDINGS:
                component, rule = rules.find(reference)
                rule_id = reference["id"] or dig(rule, "id")
                message = _message(result.get("message"), component, rule)
                findings.append(finding(rule_id, level, *_place(run, result), message))
    return levels, tuple(findings)


class _Descriptors:
    """A run's rules or its notifications, which the driver and each extension may define."""

    def __init__(self, run: Any, kind: str, overrides_key: str) -> None:
        self._kind = kind
        self._driver = dig(run, "tool", "driver")
        self._extensions = items(dig(run, "tool", "extensions"))
        self._components = {
            value: component
            for component in (*self._extensions, self._driver)
            for value in (text(dig(component, "name")), text(dig(component, "guid")))
            if value
        }
        # By component and then for any, since tools often leave out which one has the rule.
        self._named = {
            (scope, value): (component, descriptor)
            for component in (*self._extensions, self._driver)
            for descriptor in items(dig(component, kind))
            for value in (text(dig(descriptor, "id")), text(dig(descriptor, "guid")))
            for scope in (id(component), None)
            if value
        }
        self._overrides = {
            (index, self._identity(dig(each, "descriptor"))): level
            for index, invocation in enumerate(items(dig(run, "invocations")))
            for each in items(dig(invocation, overrides_key))
            if (level := text(dig(each, "configuration", "level")))
        }

    def find(self, reference: Any) -> tuple[Any, Any]:
        """The component and its descriptor, either of which may be None (3.52.3, 3.54.2)."""
        wanted = dig(reference, "toolComponent")
        component = _at(self._extensions, dig(wanted, "index")) or self._components.get(
            text(dig(wanted, "guid") or dig(wanted, "name")) or ""
        )
        name = text(dig(reference, "id")) or ""
        names = (text(dig(reference, "guid")) or "", name, name.rpartition("/")[0])
        indexed = _at(items(dig(component or self._driver, self._kind)), dig(reference, "index"))
        if indexed and (not name or f"{name}/".startswith(f"{text(dig(indexed, 'id'))}/")):
            return component or self._driver, indexed
        scope = id(component) if component else None
        found = (self._named[scope, each] for each in names if (scope, each) in self._named)
        return next(found, (component or self._driver, indexed))

    def level(self, reference: Any, invocation: int | None) -> str:
        """The level of a result or a notification that gives none itself (3.27.10, 3.58.6)."""
        overridden = self._overrides.get((invocation or 0, self._identity(reference)))
        usual = text(dig(self.find(reference)[1], "defaultConfiguration", "level"))
        return (invocation is not None and overridden) or usual or "warning"

    def _identity(self, reference: Any) -> int | str | None:
        descriptor = self.find(reference)[1]
        return id(descriptor) if descriptor else text(dig(reference, "id"))


def _check_finished(run: Any) -> None:
    """Raises ReportError at any of Appendix I's signs that the results are incomplete."""
    if problem := next(_problems(run), None):
        raise ReportError("scanner_failed", f"The report says that the scanner failed. {problem}")
    elsewhere = dig(run, "externalPropertyFileReferences")
    if any(dig(elsewhere, key) for key in ("results", "invocations", "driver", "extensions")):
        raise unknown_shape("all its results, rules and invocations in one file")
    results = dig(run, "results")
    # Only an empty list means that nothing was found.
    if not isinstance(results, list) or not all(isinstance(each, dict) for each in results):
        raise unknown_shape("a list of SARIF results")


def _problems(run: Any) -> Iterator[str]:
    kinds = _Descriptors(run, "notifications", "notificationConfigurationOverrides")
    for index, invocation in enumerate(items(dig(run, "invocations"))):
        for key in ("toolExecutionNotifications", "toolConfigurationNotifications"):
            for each in items(dig(invocation, key)):
                reference = dig(each, "descriptor")
                if (text(dig(each, "level")) or kinds.level(reference, index)).lower() == "error":
                    yield (
                        _message(dig(each, "message"), *kinds.find(reference)) or "It had an error."
                    )
        if message := text(dig(invocation, "processStartFailureMessage")):
            yield message
        if dig(invocation, "executionSuccessful") is False:
            yield "Its execution was not successful."


def _stands(result: Any) -> bool:
    suppressions = items(result.get("suppressions"))
    suppressed = any(dig(each, "status") in (None, "accepted") for each in suppressions)
    gone = result.get("baselineState") == "absent"  # an earlier run found it, and this one did not
    return result.get("kind") not in _NO_PROBLEM and not suppressed and not gone


def _invocation(run: Any, result: Any) -> int | None:
    """The index of the invocation that found the result (3.48.6)."""
    index = count(dig(result, "provenance", "invocationIndex"))
    return 0 if index is None and len(items(run.get("invocations"))) == 1 else index


def _place(run: Any, result: Any) -> tuple[str | None, Any]:
    place = dig(_at(items(result.get("locations")), 0), "physicalLocation")
    location = dig(place, "artifactLocation") or result.get("analysisTarget")
    artifact = _at(items(run.get("artifacts")), dig(location, "index"))
    uri = text(dig(location, "uri") or dig(artifact, "location", "uri"))
    return uri and unquote(uri), dig(place, "region", "startLine")


def _message(message: Any, component: Any, descriptor: Any) -> str | None:
    """A message's text, perhaps from its rule, with placeholders filled (3.11.5, 3.11.7)."""
    key = text(dig(message, "id")) or ""
    template = text(
        dig(message, "text")
        or dig(descriptor, "messageStrings", key, "text")
        or dig(component, "globalMessageStrings", key, "text")
    )
    arguments = items(dig(message, "arguments"))
    if not (template and arguments):
        return template
    # The limits stop a small report from filling memory with one argument many times over.
    if len(template) + template.count("{") * max(len(str(a)) for a in arguments) > _MAX_MESSAGE:
        return template

    def filled(match: re.Match[str]) -> str:
        return text(_at(arguments, match[1])) or match[0] if match[1] else match[0][0]

    return _PLACEHOLDER.sub(filled, template)


def _at(entries: list[Any], index: Any) -> Any:
    """The entry at an index, or None. SARIF writes -1 for an unknown index."""
    position = count(index)
    return entries[position] if position is not None and position < len(entries) else None
