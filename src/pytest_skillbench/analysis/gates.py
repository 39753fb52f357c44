"""Reads gates, and refuses those that could never be judged."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from pytest_skillbench.analysis.metrics import COVERAGE, FLAG_RATE, RATES, REVIEW, RIGHT_REASON
from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.run import PlannedUnit
from pytest_skillbench.model.text import printable, shortened
from pytest_skillbench.model.unit import VARIANT_FACET, Unit

REGRESSIONS = "regressions"
PAIRED = "paired"
ROBUST = {"robust_recall": "recall", "robust_fpr": "fpr"}
"""The rates over every form of a unit, each with the plain rate that it follows."""
EVERY_VALUE = "*"
_RULE = "rule"
MAX_GATE_LENGTH = 500

_METRICS = (*RATES, REVIEW, *ROBUST, FLAG_RATE, REGRESSIONS, PAIRED)
_BOUNDS = ("low", "high", "delta")
_OPERATORS: dict[str, Callable[[float, float], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
# What word processors and chat programs turn a typed gate into.
_TYPOGRAPHY = str.maketrans({"\u2265": ">=", "\u2264": "<=", "\u2212": "-"})
_QUOTES = "'\"\u2018\u2019\u201c\u201d"
_GATE = re.compile(
    r"""(?P<metric>[\w-]++) (?:\.(?P<bound>\w++))? \s*+
        (?:\[(?P<part>.*)\] (?:\.(?P<late_bound>\w++))?)? \s*+
        (?P<operator>[<>=!]*+) \s*+ (?P<limit>[^\]]*)""",
    re.VERBOSE,
)
_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?)\s*(%?)", re.ASCII)


@dataclass(frozen=True, slots=True)
class Gate:
    text: str
    metric: str
    bound: str | None
    """``low``, ``high``, ``delta``, or None for the rate itself."""
    facet: str | None
    value: str | None
    """Of the facet, as typed. ``*`` stands for each value in turn."""
    operator: str
    limit: float

    @property
    def on_comparison(self) -> bool:
        return self.metric in (REGRESSIONS, PAIRED) or self.bound == "delta"

    @property
    def on_variant(self) -> bool:
        """Whether its brackets name a variant, and not a facet of the corpus."""
        return self.metric in ROBUST and (self.facet or "").casefold() == VARIANT_FACET

    @property
    def on_rule(self) -> bool:
        """Its brackets name a rule of the scanner, and not a facet of the units."""
        return self.metric == FLAG_RATE and (self.facet or "").casefold() == _RULE

    @property
    def is_floor(self) -> bool:
        return self.operator.startswith(">")

    def holds(self, figure: float) -> bool:
        return _OPERATORS[self.operator](figure, self.limit)

    def values_of(self, unit: Unit | PlannedUnit) -> list[str]:
        """The unit's values of this gate's facet, whose name may be in any letter case."""
        facet = (self.facet or "").casefold()
        return [v for name, vs in unit.facets.items() if name.casefold() == facet for v in vs]

    def covers(self, unit: Unit | PlannedUnit) -> bool:
        """Whether the unit is in the part of the corpus that this gate is about."""
        if self.value is None:
            return True
        values = [value.casefold() for value in self.values_of(unit)]
        return bool(values) if self.value == EVERY_VALUE else self.value.casefold() in values

    def parts_of(self, unit: Unit | PlannedUnit) -> list[str]:
        """The rates that the unit counts in: one for each value of a ``*`` gate, or else one."""
        if self.value == EVERY_VALUE:
            return sorted(set(self.values_of(unit)))
        return [""] if self.covers(unit) else []


def parse_gate(text: str) -> Gate:
    text = text.strip().strip(_QUOTES).strip()
    try:
        return _parsed(text)
    except ValueError as problem:
        raise _refusal(text, str(problem)) from None


def parse_number(text: str) -> float | None:
    """Reads 0.57 and 57% as the very same float. None for anything else."""
    match = _NUMBER.fullmatch(text)
    return float(Decimal(match[1]).scaleb(-2 if match[2] else 0)) if match else None


def check_gates(
    gates: Iterable[Gate],
    planned: Sequence[Unit | PlannedUnit],
    *,
    has_baseline: bool,
    variants: Sequence[str] = (),
) -> None:
    for gate in gates:
        wants_label = gate.metric != FLAG_RATE
        units = [it for it in planned if gate.metric == COVERAGE or it.is_labelled is wants_label]
        if not (units or wants_label):
            remedy = 'List their folders in datasets.toml, as in unlabelled = ["uploads"].'
            raise _refusal(gate.text, f"no unlabelled unit is selected. {remedy}")
        if gate.on_comparison and not has_baseline:
            remedy = "Name one with --skillbench-baseline (--baseline for the skillbench command)."
            raise _refusal(gate.text, f"it needs a baseline to compare with. {remedy}")
        if gate.metric == RIGHT_REASON and not any(unit.expect for unit in units):
            raise _refusal(gate.text, "no unit has `expect` markers. Add some to the corpus.")
        if gate.metric in ROBUST and not variants:
            raise _refusal(gate.text, "it needs variants. Scan with --skillbench-variants=all.")
        if gate.on_variant and gate.value:
            if gate.value.lower() not in (EVERY_VALUE, *variants):
                problem = f"the run has no variant {gate.value}. {suggestion(gate.value, variants)}"
                raise _refusal(gate.text, problem)
            continue
        if gate.facet is None or gate.value is None or gate.on_rule or any(map(gate.covers, units)):
            continue
        if values := {value for unit in units for value in gate.values_of(unit)}:
            problem = f"no unit has {gate.facet}={gate.value}. {suggestion(gate.value, values)}"
        else:
            facets = {name for unit in units for name in unit.facets}
            problem = f"unknown facet {gate.facet!r}. {suggestion(gate.facet, facets)}"
        raise _refusal(gate.text, problem)


def _refusal(text: str, problem: str) -> SetupError:
    return SetupError(printable(f"Gate '{shortened(text, 80)}': {problem}"))


def _parsed(text: str) -> Gate:
    if len(text) > MAX_GATE_LENGTH:
        raise ValueError(f"it is over the limit of {MAX_GATE_LENGTH} characters.")
    match = _GATE.fullmatch(text.translate(_TYPOGRAPHY))
    if not match or (match["bound"] and match["late_bound"]):
        raise ValueError("write it like 'recall>=0.9' or 'recall[vector=PI].low>=0.8'.")
    metric = match["metric"].lower()
    if metric not in _METRICS:
        raise ValueError(f"unknown metric {metric!r}. {suggestion(metric, _METRICS)}")
    bound = (match["bound"] or match["late_bound"] or "").lower() or None
    facet, value = _part(match["part"])
    _check_form(metric, bound, facet)
    if not match["operator"] and not match["limit"]:
        examples = {"fpr": "<=0.05", FLAG_RATE: "<=2%", REVIEW: "<=2%", REGRESSIONS: "<=0"}
        example = examples.get(ROBUST.get(metric, metric), ">=0.9")
        raise ValueError(
            "it has no limit. A shell takes < and > as redirections, "
            f"so a gate needs quotes: '{text}{example}'."
        )
    if match["operator"] not in _OPERATORS:
        raise ValueError("compare with >=, <=, > or <, as in 'recall[vector=PI]>=0.8'.")
    if metric == PAIRED and not match["operator"].startswith(">"):
        raise ValueError("paired sets the least share to compare. Write it like 'paired>=0.5'.")
    limit = _limit(match["limit"], metric, bound)
    return Gate(text, metric, bound, facet, value, match["operator"], limit)


def _part(text: str | None) -> tuple[str | None, str | None]:
    if text is None:
        return None, None
    facet, _, value = (each.strip().strip(_QUOTES) for each in text.partition("="))
    if not facet or not value:
        raise ValueError("brackets hold a facet and a value, as in [vector=PI] or [vector=*].")
    return facet, value


def _check_form(metric: str, bound: str | None, facet: str | None) -> None:
    if bound is not None and bound not in _BOUNDS:
        raise ValueError(f"unknown suffix {bound!r}. {suggestion(bound, _BOUNDS)}")
    if metric == REGRESSIONS and bound:
        raise ValueError(f"regressions is a count, and has no .{bound}. Write 'regressions<=0'.")
    if metric == PAIRED and bound:
        raise ValueError(f"paired has no .{bound}. Write it like 'paired>=0.5'.")
    if bound == "delta" and metric not in ("recall", "fpr", FLAG_RATE):
        raise ValueError("a comparison gives recall.delta, fpr.delta and flag_rate.delta only.")
    if facet and metric != FLAG_RATE and (bound == "delta" or metric in (REGRESSIONS, PAIRED)):
        raise ValueError("a comparison is judged on all paired units. Leave out the brackets.")


def _limit(text: str, metric: str, bound: str | None) -> float:
    if (limit := parse_number(text)) is None:
        raise ValueError("the limit must be one number, such as 0.9 or 90%, with a decimal point.")
    has_percent = text.endswith("%")
    if metric == REGRESSIONS:
        if has_percent or limit < 0 or not limit.is_integer():
            raise ValueError("regressions counts units, so the limit is a whole number, from 0.")
        return limit
    lowest = -1 if bound == "delta" or metric == "mcc" else 0
    if not lowest <= limit <= 1:
        is_percentage = not has_percent and 100 * lowest <= limit <= 100
        hint = f" Did you mean {text}%?" if is_percentage else ""
        raise ValueError(f"the limit must lie between {lowest} and 1.{hint}")
    return limit
