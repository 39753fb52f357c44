"""The phrases that the terminal summary and the written reports share."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

from pytest_skillbench.analysis.assessment import Assessment, RankedRun
from pytest_skillbench.analysis.context import FIXED_FPR, Curves, flag_everything
from pytest_skillbench.analysis.metrics import Rate, RateEstimate
from pytest_skillbench.analysis.spending import Total
from pytest_skillbench.model.run import Run, RunInfo, Status
from pytest_skillbench.model.scan import Outcome, remedy_for
from pytest_skillbench.model.text import counted, dollars, first_few
from pytest_skillbench.model.unit import AS_PUBLISHED, Label
from pytest_skillbench.reports.hints import profile_hints

UNDEFINED = "n/a"
RANK_IS_NO_TEST = "A rank is not a test: skillbench compare says whether a gap is real."
METRIC_NAMES = {
    "recall": "recall",
    "fpr": "false-positive rate",
    "precision": "precision",
    "f1": "F1",
    "accuracy": "accuracy",
    "mcc": "MCC",
    "right_reason": "right reason",
}
# These change verdicts through no fault of the unit, so the summary never cuts them from its list.
EXPLAINED_CAVEATS = {
    "osv_off": "no OSV look-ups, so SAFE becomes CAUTION",
    "verdict_from_severity": "the report has no verdict, so its highest severity decides",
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


def rate_table(assessment: Assessment, *, beside_flag_all: bool = True) -> list[list[str]]:
    """The headline rates, below a header. A column that would add nothing is left out."""
    whole, floor = assessment.whole, flag_everything(assessment.whole)
    table = [["", "value", "95% interval", "worst case", "flag everything"]]
    # With one class alone, most metrics do not exist.
    for metric in [*filter(whole.in_scope, METRIC_NAMES)] or ["recall"]:
        rate = assessment.rates[metric]
        flagging = figure(floor[metric]) if metric in floor else ""
        name = METRIC_NAMES[metric]
        table.append([name, figure(rate.value), interval(rate), figure(rate.worst), flagging])
    wanted = (True, True, True, whole.unscored > 0, beside_flag_all and whole.in_scope("f1"))
    return [list(compress(row, wanted)) for row in table]


def field_precision(assessment: Assessment) -> str:
    """Empty if there is none."""
    precision = assessment.precision_at_prevalence
    if precision.low is None:
        return ""
    said = with_interval(precision)
    if precision.value is None:
        said = f"from {interval(precision)}"
    share, positives = f"{assessment.prevalence * 100:g}%", positives_name(assessment.run.info)
    return f"{said} if {share} of units were {positives}"


def score_figures(assessment: Assessment, curves: Curves) -> str:
    text = f"ROC area {figure(curves.roc_auc)}, PR area {figure(curves.pr_auc)}"
    # With fewer negative units, one false alarm is already past the fixed rate.
    if curves.negatives / assessment.run.info.experiment.repeats >= 1 / FIXED_FPR:
        text += f", recall {figure(curves.recall_at_fixed_fpr)} at {FIXED_FPR:.0%} FPR"
    return f"{text}, from {curves.positives:,} positive and {curves.negatives:,} negative scans"


def three_way_figures(assessment: Assessment) -> dict[str, str]:
    """The official scorer gives 0 for a share of nothing, which would read as a failure."""
    official = assessment.three_way
    malicious, normal = (official.per_label[word].support for word in ("malicious", "normal"))
    shares = {
        "accuracy": (official.accuracy, official.covered),
        "macro F1": (official.macro_f1, official.covered),
        "malicious recall": (official.malicious_recall, malicious),
        "non-normal recall": (official.non_normal_recall, official.covered - normal),
        "coverage": (official.coverage, official.total_ground_truth),
    }
    return {name: figure(share if of else None) for name, (share, of) in shares.items()}


def retries(run: Run) -> str:
    """Empty if there were none."""
    if not run.replaced:
        return ""
    return f"{counted(len(run.replaced), 'failed scan')}; only each unit's last try is counted"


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


def by_label(counts: Mapping[Label, int]) -> str:
    return ", ".join(f"{count:,} {label}" for label, count in counts.items())


def scanner_name(info: RunInfo) -> str:
    return " ".join(filter(None, (info.scanner.name, info.scanner.version)))


def positives_name(info: RunInfo) -> str:
    return "malicious" if info.policy.positive == "malicious" else "suspicious or malicious"


def policy(info: RunInfo) -> str:
    if info.policy.threshold is None:
        return f"Positive means {positives_name(info)}."
    return f"Positive means {positives_name(info)}; flagged at score >= {info.policy.threshold:g}."


def scope(assessment: Assessment) -> str:
    """Says whether this is the whole corpus, so that a subset is never taken for it."""
    info, units = assessment.run.info, assessment.units
    whole = info.scope.corpus_units
    text = f"all {counted(units, 'unit')}" if units >= whole else f"{units:,} of {whole:,} units"
    if assessment.labels:
        text += f" ({by_label(assessment.labels)})"
    if info.scope.kinds != ("skill",):
        text += f", of kind {', '.join(info.scope.kinds)}"
    if info.scope.filters:
        text += f", selected by {' '.join(info.scope.filters)}"
    if info.experiment.repeats > 1:
        text += f", each scanned {info.experiment.repeats} times"
    return text


def shared_scope(placings: Sequence[RankedRun]) -> str:
    shared = placings[0].shared
    whole = max(placing.own.run.info.scope.corpus_units for placing in placings)
    return (
        f"{len(placings)} runs on the {counted(shared.units, 'unit')} that they share "
        f"({by_label(shared.labels)}), of {whole:,} in the corpus"
    )


def run_names(placings: Sequence[RankedRun]) -> list[str]:
    """Each run's scanner, with its name or id where that is needed to tell runs apart."""
    infos = [placing.own.run.info for placing in placings]
    names = [scanner_name(info) + (f" ({info.name})" if info.name else "") for info in infos]
    return [
        name if names.count(name) == 1 else f"{name} {info.id}"
        for name, info in zip(names, infos, strict=True)
    ]


def notices(assessment: Assessment) -> list[str]:
    """What a reader must know before believing the figures."""
    info = assessment.run.info
    said = [_ending(assessment)]
    if info.ending.voided:
        said.insert(0, f"Void, so these figures prove nothing: {info.ending.voided.rstrip('.')}.")
    if info.scope.retry_of:
        said.append(
            f"Biased subset: only the units that run {info.scope.retry_of} got wrong or did not "
            "score. These are not the scanner's rates on the corpus."
        )
    if info.scope.shard:
        index, shards = info.scope.shard
        said.append(f"Shard {index} of {shards}: merge the shards for the figures of the whole.")
    said += [_corrections(assessment), *_holdout_gaps(assessment)]
    if not info.experiment.blind:
        said.append("Unblinded: the scanner saw original names and files, which may show labels.")
    if assessment.presumed:
        said.append(
            f"Presumed labels: {counted(assessment.presumed, 'unit')} with no label but that of "
            "the collection."
        )
    said += profile_hints(assessment)
    said.append(_missing_class(assessment))
    said += info.provenance.warnings
    # One that starts with an option is about the command line.
    said += [it if it.startswith("--") else f"Corpus warning: {it}" for it in info.corpus.warnings]
    return [notice for notice in said if notice]


def _corrections(assessment: Assessment) -> str | None:
    if not (corrected := assessment.corrected):
        as_published = assessment.run.info.corpus.as_published
        return "Published labels: the corrections are set aside." if as_published else None
    published = corrected.published
    rates = []
    for metric, name in (("recall", "recall"), ("fpr", "FPR")):
        if published.in_scope(metric):
            rate = published.rate(metric)
            worst = "" if rate.worst == rate.value else f" (worst case {figure(rate.worst)})"
            rates.append(f"{name} {figure(rate.value)}{worst}")
    return (
        f"Corrections: {counted(corrected.relabelled, 'unit')} relabelled, "
        f"{corrected.excluded:,} excluded. On the published labels: {', '.join(rates)}."
    )


def how_to_scan_excluded(info: RunInfo) -> str:
    return f"To scan the excluded units too, name {info.corpus.name}{AS_PUBLISHED} as the corpus"


def _holdout_gaps(assessment: Assessment) -> Iterator[str]:
    if not (holdout := assessment.holdout):
        return
    carried = assessment.comparison.carry_over if assessment.comparison else ()
    if any(each.answer == "no" for each in carried):
        yield "The gain over the baseline does not carry over to the holdout."
    for gap in holdout.gaps:
        dev, held_out = (
            figure(part.rate(gap.metric).value) for part in (holdout.dev, holdout.held_out)
        )
        yield (
            f"Fitted to the units in sight: {METRIC_NAMES[gap.metric]} is {dev} on them and "
            f"{held_out} on the holdout, a gap too wide for luck ({p_value(gap.p_value)}). On new "
            "skills, expect the holdout's figure."
        )


def p_value(value: float) -> str:
    return "p<0.001" if value < 0.001 else f"p={value:.3f}"


def _ending(assessment: Assessment) -> str | None:
    info, planned = assessment.run.info, assessment.whole.planned
    done = f"{planned - assessment.outcomes[Outcome.NOT_SCANNED]:,} of {planned:,} scans"
    if info.status is Status.STOPPED_EARLY:
        decided = ", ".join(
            f"{decision.gate} {'passed' if decision.passed else 'failed'}"
            for decision in info.ending.early_decisions
        )
        return (
            f"Stopped early, after {done}"
            + (f", once a sequential test had decided: {decided}. " if decided else ". ")
            + "Rates are rough, and worst cases count the skipped units as wrong."
        )
    if info.status is Status.INTERRUPTED:
        # A void run's own notice has given the cause.
        reason = (
            f": {info.ending.stop_reason.rstrip('.')}"
            if info.ending.stop_reason and not info.ending.voided
            else ""
        )
        return f"Interrupted after {done}{reason}."
    return f"Still running, at {done}." if info.status is Status.RUNNING else None


def _missing_class(assessment: Assessment) -> str | None:
    whole, info = assessment.whole, assessment.run.info
    if bool(whole.positives) == bool(whole.negatives) or whole.planned == 1:
        return None
    absent, rate, flagging = "benign", "recall", "everything"
    if whole.negatives:
        absent, rate, flagging = "malicious", f"the {METRIC_NAMES['fpr']}", "nothing"
    notice = (
        f"No {absent} unit is in scope, so only {rate} is measured. A scanner that flags "
        f"{flagging} would look perfect."
    )
    for option in info.scope.filters:
        if option.startswith("-k"):
            expression = option.removeprefix("-k").strip(" =").strip("'\"")
            return f'{notice} For the other rates, use -k "{expression} or {absent}".'
    return notice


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
    return run.info.scanner.model_backed or any(
        row.effort and (row.effort.prompt_tokens or row.effort.cost) for row in run.rows
    )
