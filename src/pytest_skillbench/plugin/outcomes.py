"""How a scan's ending shows in pytest: its letter, its category, and whether it fails."""

import os
from dataclasses import dataclass
from typing import Any, Literal

import pytest

from pytest_skillbench.model.policy import Cell, Policy
from pytest_skillbench.model.scan import Failed, Outcome, Result
from pytest_skillbench.model.text import printable, shortened
from pytest_skillbench.model.unit import UnitLabel

CATEGORY = "skillbench_category"
"""An attribute of the test report that tells a scan's ending."""
OWN_FAILURE = "skillbench_failed"
"""Another, set if that ending fails the item. Any other failure is not the scan's."""
RERUN = "rerun"
"""The outcome that a rerun plugin gives to a failed report before it runs the item again."""

PASSED, MISSED, FALSE_ALARM = "passed", "missed", "false alarm"
# None is pytest's "failed" or "error": it lists those at the end, in quadratic time.
SCAN_ERROR = "scan error"
BASE = "base"
_LETTERS = {
    BASE: "b",
    PASSED: ".",
    MISSED: "m",
    FALSE_ALARM: "a",
    Outcome.DEGRADED.value: "D",
    Outcome.TIMEOUT.value: "T",
    Outcome.AUTH_FAILED.value: "K",
    Outcome.REJECTED.value: "R",
    SCAN_ERROR: "E",
    Outcome.NOT_SCANNED.value: "-",
}
_MESSAGE_WIDTH = 500
WORDED_BY_US = (Outcome.TIMEOUT, Outcome.NOT_SCANNED)
"""The outcomes whose messages never quote a scanner or a unit."""
_WITHHELD = "skillbench show has the message, or add --skillbench-sample-text"
PROPERTY_NAMES = ("label", "outcome", "reason", "verdict", "cell")


@dataclass(frozen=True, slots=True)
class ItemEnding:
    """How one test item ends, in pytest's terms."""

    category: str | None
    """None for what is no scan, such as a gate."""
    outcome: Literal["passed", "failed", "skipped"]
    message: str = ""

    def attributes(self) -> dict[str, object]:
        """The attributes that carry this ending on a test report."""
        failed = {OWN_FAILURE: True} if self.outcome == "failed" else {}
        return {CATEGORY: self.category, **failed}

    def raise_unless_passed(self) -> None:
        if self.outcome == "failed":
            pytest.fail(self.message, pytrace=False)
        if self.outcome == "skipped":
            pytest.skip(self.message)

    def report(self, node_id: str, **attributes: Any) -> pytest.TestReport:
        """Makes a test report, for an item or a gate that no test reported."""
        module, _, name = node_id.partition("::")
        reasons = {"failed": self.message, "skipped": (module, 0, self.message)}
        reason: Any = reasons.get(self.outcome)
        attributes |= self.attributes()
        return pytest.TestReport(
            node_id, (module, None, name), {}, self.outcome, reason, "call", **attributes
        )


@dataclass(frozen=True)
class OutcomeRules:
    """Turns a scan's result into its item's ending.

    An item fails only if that fails the run, so JUnit agrees with the exit code.
    """

    policy: Policy
    gated: bool
    strict: bool
    of_base: bool = False
    """A base's scans are neither right nor wrong here. Its head is judged for them."""

    def ending(self, label: UnitLabel, result: Result, *, quoting: bool = False) -> ItemEnding:
        """The item's ending. Only ``quoting`` adds the scanner's words, which may be the unit's."""
        if self.of_base:
            return ItemEnding(BASE, "passed")
        result = self.policy.settle(result)
        if isinstance(result, Failed):
            cause = result.message if quoting or result.outcome in WORDED_BY_US else _WITHHELD
            message = f"{result.outcome} ({result.reason}): {cause}"
            excused = result.outcome is Outcome.NOT_SCANNED or (self.gated and not self.strict)
            return ItemEnding(
                SCAN_ERROR if result.outcome is Outcome.ERROR else result.outcome.value,
                "skipped" if excused else "failed",
                printable(shortened(message, _MESSAGE_WIDTH)),
            )
        cell = self.policy.cell(label, result)
        if cell not in (Cell.FN, Cell.FP):
            return ItemEnding(PASSED, "passed")
        category = MISSED if cell is Cell.FN else FALSE_ALARM
        score = "" if result.score is None else f" (score {result.score:g})"
        message = f"{category}: labelled {label}, and the verdict is {result.verdict}{score}"
        return ItemEnding(category, "failed" if self.strict else "passed", message)

    def properties(self, label: UnitLabel, result: Result) -> list[tuple[str, object]]:
        """The properties of the item's JUnit case."""
        result = self.policy.settle(result)
        common: list[tuple[str, object]] = [
            ("label", label.value),
            ("outcome", result.outcome.value),
        ]
        if isinstance(result, Failed):
            return [*common, ("reason", result.reason)]
        cell = self.policy.cell(label, result)
        return [
            *common,
            ("verdict", result.verdict.value),
            *([("cell", str(cell))] if cell else []),
        ]


def asks_for_sample_text(config: pytest.Config) -> bool:
    return bool(config.getoption("skillbench_sample_text", False))


def may_print_sample_text(config: pytest.Config) -> bool:
    """True if the user asked for it, or sits at a terminal. CI may record a terminal too."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    in_ci = any(map(os.environ.get, ("CI", "BUILD_NUMBER")))
    return asks_for_sample_text(config) or bool(reporter and reporter.isatty and not in_ci)


def status(report: pytest.TestReport | pytest.CollectReport) -> pytest.TestShortLogReport | None:
    """The category, letter and word that pytest shows for a scan. None leaves it to pytest."""
    category = getattr(report, CATEGORY, None)
    if category is None:
        return None
    if str(report.outcome) == RERUN:  # the unit's one outcome is that of its last try
        return pytest.TestShortLogReport(RERUN, "r", ("RERUN", {"yellow": True}))
    # pytest counts and lists these itself: XFAIL, XPASS, and the failure of a strict XPASS.
    if hasattr(report, "wasxfail") or (report.failed and category == PASSED):
        return None
    colour = "green" if category == PASSED else "red" if report.failed else "yellow"
    word = "ERROR" if category == SCAN_ERROR else category.upper()
    return pytest.TestShortLogReport(category, _LETTERS[category], (word, {colour: True}))
