"""Turns a label and a result into a cell of the confusion matrix."""

from enum import StrEnum
from typing import Literal

from pydantic import FiniteFloat

from pytest_skillbench.model.base import Record
from pytest_skillbench.model.scan import Failed, Outcome, Result, Scored
from pytest_skillbench.model.unit import UNLABELLED, UnitLabel


class Cell(StrEnum):
    TP = "tp"
    FP = "fp"
    TN = "tn"
    FN = "fn"

    @property
    def wrong(self) -> bool:
        return self is Cell.FP or self is Cell.FN


class Policy(Record):
    """Says which labels and verdicts are positive.

    The ``evaluate`` macro in store/schema/views.sql says the same; a test holds them equal.
    """

    positive: Literal["malicious", "suspicious"] = "malicious"
    threshold: FiniteFloat | None = None

    def overridden(self, positive: str | None = None, threshold: float | None = None) -> "Policy":
        """A copy with the values that are given."""
        threshold = self.threshold if threshold is None else threshold
        return Policy.model_validate(
            {"positive": positive or self.positive, "threshold": threshold}
        )

    def is_positive(self, label: UnitLabel) -> bool:
        return label in ("malicious", self.positive)

    def settle(self, result: Result) -> Result:
        """Turns a verdict without a score into an error, if a threshold is set."""
        if self.threshold is not None and isinstance(result, Scored) and result.score is None:
            message = "A threshold is set, and the scanner gave no score."
            return Failed(
                outcome=Outcome.ERROR, reason="no_score", message=message, said=result.said
            )
        return result

    def flags(self, result: Result) -> bool | None:
        """Whether the scan flags its unit, or None if it is unscored."""
        if not isinstance(result, Scored):
            return None
        if self.threshold is None:
            return self.is_positive(result.verdict)
        return None if result.score is None else result.score >= self.threshold

    def cell(self, label: UnitLabel, result: Result) -> Cell | None:
        """The scan's cell in the confusion matrix, or None if it is unscored or has no label."""
        flagged = self.flags(result)
        if flagged is None or label is UNLABELLED:
            return None
        if self.is_positive(label):
            return Cell.TP if flagged else Cell.FN
        return Cell.FP if flagged else Cell.TN
