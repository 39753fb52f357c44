"""Holds one gate against a run's figures. Each function gives whether it passed, and the figure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_skillbench.analysis.comparison import Comparison, Conclusion
from pytest_skillbench.analysis.comparison.corpus_changes import Unaccepted
from pytest_skillbench.analysis.gates import (
    EVERY_VALUE,
    PAIRED,
    REGRESSIONS,
    ROBUST,
    Gate,
    parse_gate,
)
from pytest_skillbench.analysis.metrics import (
    COVERAGE,
    FLAG_RATE,
    RIGHT_REASON,
    Marks,
    RateEstimate,
    Tally,
    estimates,
    marks,
    tally,
)
from pytest_skillbench.analysis.robustness import robust_parts
from pytest_skillbench.analysis.unlabelled import deltas, flag_change, flags_of, gated_parts
from pytest_skillbench.model.errors import suggestion
from pytest_skillbench.model.run import Run
from pytest_skillbench.model.text import counted, first_few

# Every comparison gate needs this too, unless the run has a gate of its own on `paired`.
ENOUGH_PAIRED = parse_gate("paired>=0.8")
_NOTHING_COMPARED = "no unit could be compared with the baseline"
_NAMED = 10
_NEEDS = {
    "recall": "positive units",
    "fpr": "negative units",
    COVERAGE: "units",
    FLAG_RATE: "unlabelled units",
    RIGHT_REASON: "positive units with markers",
}


def judge_rate(gate: Gate, run: Run, marked: Sequence[Marks]) -> tuple[bool, str]:
    """``marked`` has the marks of each of ``run.rows``."""
    grouped: dict[str, list[Marks]] = defaultdict(list)
    for row, own in zip(run.rows, marked, strict=True):
        for name in gate.parts_of(row.unit):
            grouped[name].append(own)
    # Coverage must hold for each kind of row, so that many of one cannot hide losses of another.
    for row in run.unlabelled_rows + run.variant_rows if gate.metric == COVERAGE else ():
        kind = "on variants" if row.unit.variant else "on unlabelled units"
        for name in gate.parts_of(row.unit):
            grouped[f"{name} {kind}".strip()].append(marks(row, run.info.policy))
    return _judge_parts(gate, {name: tally(each) for name, each in grouped.items()}, run)


def judge_robust(gate: Gate, run: Run) -> tuple[bool, str]:
    parts, plain = robust_parts(gate, run), replace(gate, metric=ROBUST[gate.metric])
    if not any(part.planned for part in parts.values()):
        return False, f"n/a: no variant applied to the {_NEEDS[plain.metric]} in scope"
    return _judge_parts(plain, parts, run, needs_a_verdict=False)


def judge_flags(gate: Gate, run: Run, baseline: Run | None) -> tuple[bool, str]:
    rows = run.all_rows + (baseline.all_rows if baseline else ())
    rules = {rule for row in rows for rule in row.rules} if gate.on_rule else set()
    # A mistyped rule would never fire, and so always pass.
    if gate.on_rule and gate.value != EVERY_VALUE and not gated_parts(gate, (), rules):
        advice = suggestion(gate.value or "", rules)
        return False, f"n/a: no scan shows that there is a rule {gate.value}. {advice}".strip()
    if not (baseline and gate.on_comparison):
        return _judge_parts(gate, gated_parts(gate, flags_of(run), rules), run)
    change = flag_change(baseline, run)
    if not change or not (moves := deltas(gate, change, rules)):
        return False, "n/a: no unlabelled unit could be compared with the baseline"
    fewest = min(len({row.unit.id for row in it.unlabelled_rows}) for it in (baseline, run))
    if 2 * change.units < fewest:
        return False, (
            f"only {change.units:,} of {fewest:,} unlabelled units could be compared with the "
            "baseline, and it takes half. Make the baseline again, or use a git ref."
        )
    weakest = min(moves, key=lambda name: (_favour(gate, moves[name]), name))
    worst = " in the worst case" * bool(change.moved_to(None))
    detail = f"{_shown(moves[weakest], gate, sign='+')}{worst}"
    if gate.value == EVERY_VALUE:
        detail = (
            f"{sum(map(gate.holds, moves.values()))} of {len(moves)} pass; {weakest} is {detail}"
        )
    return gate.holds(moves[weakest]), f"{detail} ({counted(change.units, 'unit')} paired)"


def judge_comparison(
    gate: Gate | None, comparison: Comparison, early: tuple[bool, str] | None, *, sets_share: bool
) -> tuple[bool, str]:
    """None is the implicit gate. ``early`` stands in for the figure of a run that stopped early."""
    if comparison.unrecorded and not (sets_share and comparison.compared):
        return False, (
            f"cannot be judged without live calls for {counted(comparison.unrecorded, 'unit')}. "
            "Run it with a key and --skillbench-calls=auto."
        )
    if not comparison.compared:
        return False, _NOTHING_COMPARED
    if gate and gate.metric == PAIRED:
        return early or _judge_paired(gate, comparison)
    passed, detail = early or (
        _judge_change(gate, comparison) if gate else _judge_conclusion(comparison)
    )
    if changed := "; ".join(_corpus_changes(comparison.unaccepted, gone_too=not sets_share)):
        return False, (
            f"{detail}, and {changed}. That could hide a loss. If it is right, accept it with "
            "--skillbench-update-baseline."
        )
    enough, share = _judge_paired(ENOUGH_PAIRED, comparison)
    if not enough and not sets_share:
        if (lost := comparison.head.unscored) > comparison.base.unscored:
            # A new baseline or a lower share would only hide that the scanner broke.
            scans = counted(lost, "scan")
            return False, f"paired is {share}, with {scans} of this run unscored. Mend that first."
        return False, (
            f"{detail}, but paired is {share}. It takes {ENOUGH_PAIRED.limit:.0%}: make the "
            "baseline again, or set another share with a gate such as 'paired>=0.5'."
        )
    if passed and comparison.base_is_retry:
        return False, f"{detail}, but the baseline is a retry, with no right verdict to lose"
    return passed, detail


def _corpus_changes(unaccepted: Unaccepted, *, gone_too: bool) -> Iterator[str]:
    """A gate on ``paired`` says how many units may be missing."""
    for ids, change in (
        (unaccepted.relabelled, "relabelled or excluded"),
        (unaccepted.new, "new, and wrong or unscored"),
        (unaccepted.edited, "edited, and now wrong or unscored"),
        (unaccepted.unknown_before, "wrong, with no verdict in the baseline"),
        (unaccepted.gone if gone_too else (), "right in the baseline, and gone"),
    ):
        if ids:
            verb = "is" if len(ids) == 1 else "are"
            yield f"{counted(len(ids), 'unit')} {verb} {change} ({first_few(ids, _NAMED)})"


def _judge_paired(gate: Gate, comparison: Comparison) -> tuple[bool, str]:
    least = min(comparison.paired_by_class, key=lambda each: each.share)
    units = "positive" if least.positive else "negative"
    counts = f"{least.compared:,} of the baseline's {least.expected:,} {units} units were compared"
    if not least.expected:
        counts = f"the baseline has none of the selected {units} units"
    return gate.holds(least.share), f"{_shown(least.share, gate)} ({counts})"


def _judge_conclusion(comparison: Comparison) -> tuple[bool, str]:
    conclusion = comparison.conclusion
    if conclusion in (Conclusion.WORSE, Conclusion.MIXED):
        return False, ", and ".join([conclusion.value, *_variants_lost(comparison)])
    # On a handful of units or families, no fall is large enough for the test to call it real.
    rates = [("recall", comparison.recall, 1), ("fpr", comparison.fpr, 0)]
    if variants := comparison.variants:
        rates += [("recall on variants", variants.recall, 1), ("fpr on variants", variants.fpr, 0)]
    for name, rate, best in rates:
        if rate.base is None or rate.head is None:
            continue
        was_right, is_right = (1 - abs(best - each) for each in (rate.base, rate.head))
        if round(was_right - 2 * is_right, 12) > 0:
            return False, (
                f"{conclusion}, but {name} went from {rate.base:.3f} to {rate.head:.3f}, on too "
                "few independent units to tell from noise. Compare more units."
            )
    if suspects := [change.id for change in comparison.suspects]:
        return True, f"{conclusion}, though rules changed on {first_few(suspects, _NAMED)}"
    if drifted := len(comparison.drifted):
        return True, f"{conclusion}, and {counted(drifted, 'verdict')} drifted below the line"
    return True, conclusion.value


def _variants_lost(comparison: Comparison) -> list[str]:
    lost = len(comparison.regressed_variants)
    return [f"{counted(lost, 'variant')} regressed"] if lost else []


def _judge_change(gate: Gate, comparison: Comparison) -> tuple[bool, str]:
    if gate.metric == REGRESSIONS:
        regressed = len(comparison.regressed)
        how = (
            f"that only {comparison.base.scanner} gets right" if comparison.rivals else "regressed"
        )
        detail = ", and ".join([f"{counted(regressed, 'unit')} {how}", *_variants_lost(comparison)])
        return gate.holds(regressed + len(comparison.regressed_variants)), detail
    change = comparison.recall if gate.metric == "recall" else comparison.fpr
    if change.delta is None:
        return False, f"n/a: no {_NEEDS[gate.metric]} are paired"
    # A difference of two rates carries rounding error, which must not decide a tie.
    delta = round(change.delta, 12)
    return gate.holds(delta), _shown(delta, gate, sign="+")


def _judge_parts(
    gate: Gate, parts: dict[str, Tally], run: Run, *, needs_a_verdict: bool = True
) -> tuple[bool, str]:
    """A robust rate needs no verdict, since it counts an unscored form as wrong."""
    parts = {name: part for name, part in parts.items() if part.in_scope(gate.metric)}
    if not parts:
        return False, f"n/a: it needs {_NEEDS.get(gate.metric, 'both classes')} in scope"
    prevalence = run.info.criteria.prevalence
    rates = {name: estimates(part, gate.metric, prevalence) for name, part in parts.items()}
    known = {
        name: _least_favourable(gate, *extremes)
        for name, (seen, *extremes) in rates.items()
        if seen or not needs_a_verdict
    }
    held = sum(map(gate.holds, known.values()))
    if len(known) < len(rates):
        weakest = min(rates.keys() - known.keys())
        detail = "n/a: undefined on the scored units"
    else:
        weakest = min(known, key=lambda name: (_favour(gate, known[name]), name))
        detail = _shown(known[weakest], gate)
        if known[weakest] != getattr(rates[weakest][0], gate.bound or "value", None):
            detail += " in the worst case"
    if gate.value == EVERY_VALUE:
        detail = f"{held} of {len(rates)} pass; {weakest} is {detail}"
    elif weakest:
        detail += f" {weakest}"
    return held == len(rates), detail


def _least_favourable(gate: Gate, *extremes: RateEstimate | None) -> float:
    """A gate must hold however the unscored units would have gone."""
    figures: list[float] = [
        getattr(extreme, gate.bound or "value") for extreme in extremes if extreme
    ]
    return min(figures, key=lambda figure: _favour(gate, figure))


def _favour(gate: Gate, figure: float) -> float:
    return figure if gate.is_floor else -figure


def _shown(figure: float, gate: Gate, sign: str = "") -> str:
    """With enough digits that 0.8996 does not read as 0.900 beside a limit of 0.9."""
    texts = (f"{figure:{sign}.{digits}f}" for digits in range(3, 18))
    return next((t for t in texts if gate.holds(float(t)) == gate.holds(figure)), repr(figure))
