"""Figures, amounts and names as text, the same wherever they are shown."""

from collections.abc import Mapping

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.metrics import Rate, RateEstimate
from pytest_skillbench.analysis.spending import Total
from pytest_skillbench.model.run import Run, RunInfo
from pytest_skillbench.model.scan import Result, Scored, remedy_for
from pytest_skillbench.model.text import counted, dollars, first_few
from pytest_skillbench.model.unit import AS_PUBLISHED, UNLABELLED, UnitLabel
from pytest_skillbench.reports.document import UNDEFINED

# These change verdicts through no fault of the unit, so each has a line of its own.
EXPLAINED_CAVEATS = {
    "osv_off": "no OSV look-ups, so SAFE becomes CAUTION",
    "verdict_from_severity": "the report has no verdict, so its highest severity decides",
}
SHORT_NAMES = {"recall": "recall", "fpr": "FPR"}
METRIC_NAMES = {
    "recall": "recall",
    "fpr": "false-positive rate",
    "precision": "precision",
    "f1": "F1",
    "accuracy": "accuracy",
    "mcc": "MCC",
    "right_reason": "right reason",
}


def figure(value: float | None, digits: int = 3) -> str:
    """Rounded, but one miss in 4,000 does not round to a perfect score."""
    if value is None:
        return UNDEFINED
    step = 10**-digits
    if 0 < value < 1 and round(value, digits) in (0, 1):
        return f"<{step:.{digits}f}" if value < step else f">{1 - step:.{digits}f}"
    return f"{value:.{digits}f}"


def interval(rate: Rate | RateEstimate, digits: int = 3) -> str:
    if rate.low is None:
        return UNDEFINED
    return f"{figure(rate.low, digits)} to {figure(rate.high, digits)}"


def with_interval(rate: Rate | RateEstimate | None) -> str:
    if rate is None or rate.value is None:
        return UNDEFINED
    return f"{figure(rate.value)} ({interval(rate)})"


def commit(sha: str, dirty: bool | None) -> str:
    return f"{sha} (dirty: with uncommitted edits)" if dirty else sha


def duration(seconds: float) -> str:
    if seconds < 0.01:
        return f"{seconds * 1000:.1f} ms"
    if seconds < 120:
        return f"{seconds:.{2 if seconds < 10 else 0}f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def tokens(total: Total) -> str:
    return _total(total, f"{total.at_least:,.0f}")


def cost(total: Total) -> str:
    return _total(total, dollars(total.at_least))


def _total(total: Total, known: str) -> str:
    if total.total is not None:
        return known
    return f"at least {known}" if total.at_least else "unknown"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def commonest(counts: Mapping[str, int], shown: int = 3) -> str:
    return first_few([f"{name} {count:,}" for name, count in counts.items()], shown)


def by_label(counts: Mapping[UnitLabel, int]) -> str:
    return ", ".join(f"{count:,} {label}" for label, count in counts.items())


def scanner_name(info: RunInfo) -> str:
    return with_version(info.scanner.name, info.scanner.version)


def with_version(name: str, version: str | None) -> str:
    return f"{name} {version}" if version else name


def result_in_brief(result: Result) -> str:
    """The verdict and score, or the outcome and its reason."""
    if not isinstance(result, Scored):
        return f"{result.outcome} ({result.reason})"
    return result.verdict + ("" if result.score is None else f", score {result.score:g}")


def positives_name(info: RunInfo) -> str:
    return "malicious" if info.policy.positive == "malicious" else "suspicious or malicious"


def policy(info: RunInfo) -> str:
    if info.policy.threshold is None:
        return f"Positive means {positives_name(info)}."
    return f"Positive means {positives_name(info)}; flagged at score >= {info.policy.threshold:g}."


def scope(assessment: Assessment) -> str:
    """Says whether this is the whole corpus, so that a subset is never taken for it."""
    info, labels = assessment.run.info, dict(assessment.labels)
    if assessment.unlabelled:
        labels[UNLABELLED] = assessment.unlabelled.units
    units, whole = sum(labels.values()), info.scope.corpus_size
    text = f"all {counted(units, 'unit')}" if units >= whole else f"{units:,} of {whole:,} units"
    if labels:
        text += f" ({by_label(labels)})"
    if info.scope.kinds != ("skill",):
        text += f", of kind {', '.join(info.scope.kinds)}"
    if info.scope.filters:
        text += f", selected by {' '.join(info.scope.filters)}"
    if info.experiment.repeats > 1:
        text += f", each scanned {info.experiment.repeats} times"
    return text


def how_to_scan_excluded(info: RunInfo) -> str:
    return f"To scan the excluded units too, name {info.corpus.name}{AS_PUBLISHED} as the corpus"


def p_value(value: float) -> str:
    return "p<0.001" if value < 0.001 else f"p={value:.3f}"


def no_rule(routine: str) -> str:
    return f"No rule fired (routine {routine} aside)" if routine else "No rule fired"


def remedies(assessment: Assessment) -> list[str]:
    """For the codes that do not explain themselves: failures first, then caveats."""
    reasons = dict.fromkeys(code for each in assessment.failures for code in each.reasons)
    found = [remedy_for(code, scored=False) for code in reasons]
    found += [remedy_for(code, scored=True) for code in assessment.caveats]
    return [remedy for remedy in found if remedy]


def caveat(code: str) -> str:
    return f"{code} ({EXPLAINED_CAVEATS[code]})" if code in EXPLAINED_CAVEATS else code


def uses_a_model(run: Run) -> bool:
    """Whether tokens and cost are worth showing, even as unknown."""
    scanner = run.info.scanner
    return (scanner.model_backed or scanner.priced) or any(
        row.effort and (row.effort.prompt_tokens or row.effort.cost) for row in run.all_rows
    )
