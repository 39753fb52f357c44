"""Whether a unit gets the same result a second time, in its own place, and in its variants."""

from collections.abc import Sequence

from pytest_skillbench.check.checkup import (
    CheckResult,
    failed,
    passed,
    toml_line,
    unchecked,
)
from pytest_skillbench.check.trials import (
    AGAIN,
    IN_PLACE,
    Trial,
    Trials,
    verdict_of,
)
from pytest_skillbench.model.scan import Outcome, Scan, ScannerInfo, fired_rules
from pytest_skillbench.model.text import abridged, counted, first_few
from pytest_skillbench.reports.wording import result_in_brief
from pytest_skillbench.variants.registry import BUILT_IN

_SHOWN = 4
# Any other outcome tells of the machine or the model, and nothing of the unit.
_ABOUT_THE_UNIT = (Outcome.SCORED, Outcome.REJECTED, Outcome.ERROR)
_NO_VERDICTS = "No sampled unit had a verdict to compare."


def check_determinism(scanner: ScannerInfo, trials: Trials) -> CheckResult:
    compared = _compared(trials, AGAIN)
    if not compared:
        return unchecked(_NO_VERDICTS)
    changes = [
        _change(it, AGAIN)
        for it in compared
        if _verdict_score_and_rules(it.first) != _verdict_score_and_rules(it.others[AGAIN])
    ]
    evidence = [
        f"Its profile {'claims' if scanner.deterministic else 'does not claim'} to be "
        f"deterministic. The verdict, score and rules were the same a second time for "
        f"{len(compared) - len(changes)} of {counted(len(compared), 'unit')}.",
        *abridged(changes, _SHOWN),
    ]
    if changes and scanner.deterministic:
        return failed(*evidence, toml=(toml_line("deterministic", False),))
    return passed(*evidence)


def check_staging(scanner: ScannerInfo, trials: Trials) -> CheckResult:
    compared = _compared(trials, IN_PLACE)
    if not compared and trials.writes_to_skills:
        advice = "Have it write elsewhere, as to {output}, or confine it."
        return unchecked(
            "It writes in or beside the folder that it scans, so it was kept from the corpus.",
            advice=advice,
            toml=(toml_line("sandbox", True),),
        )
    if not compared and _compared(trials, AGAIN):
        return unchecked(
            "No sampled unit is a folder without links or answer files, so none was scanned in "
            "place.",
            advice="Try another --corpus, such as demo.",
        )
    differing = [(it, IN_PLACE) for it in compared if _differs(it, IN_PLACE, by_rules=True)]
    same = f"{len(compared) - len(differing)} of {counted(len(compared), 'unit')}"
    advice = (
        "No key mends this. It reads a skill's path or folder name, which staging replaces since "
        "they may show the label. --skillbench-unblinded keeps the folder's name."
    )
    summary = f"The verdict and rules were the same for {same}."
    if scanner.sandboxed:
        summary += " It is confined, so in place it got a copy with the folder's own name."
    return _judged(trials, summary, differing, advice) if compared else unchecked(_NO_VERDICTS)


def check_variants(trials: Trials) -> CheckResult:
    if not _compared(trials, AGAIN):
        return unchecked(_NO_VERDICTS)
    compared = {name: found for name in BUILT_IN if (found := _compared(trials, name))}
    if not compared:
        return unchecked("No variant had a verdict to compare.", advice="Try another --corpus.")
    counts, differing = [], []
    for name, found in compared.items():
        if moved := [(it, name) for it in found if _differs(it, name, by_rules=False)]:
            counts.append(f"with {name} for {len(moved)} of {len(found)}")
            differing += moved
    scans = sum(map(len, compared.values()))
    summary = (
        f"The verdict was the same in {scans - len(differing)} of {counted(scans, 'scan')}, "
        f"which tried {len(compared)} of the {len(BUILT_IN)} variants."
    )
    summary += f" It changed {', '.join(counts)}." if counts else ""
    advice = (
        "No key mends this. Its figures depend on how a skill is written, so tell its makers. "
        "--skillbench-variants=all measures by how much."
    )
    return _judged(trials, summary, differing, advice)


def _judged(
    trials: Trials, summary: str, differing: Sequence[tuple[Trial, str]], advice: str
) -> CheckResult:
    if not differing:
        return passed(summary)
    evidence = [summary, *abridged([_change(it, way) for it, way in differing], _SHOWN)]
    by_rules = differing[0][1] == IN_PLACE
    is_noisy = any(_differs(it, AGAIN, by_rules=by_rules) for it in _compared(trials, AGAIN))
    if is_noisy or all(way in it.unsteady for it, way in differing):
        advice = "It also differs from itself on the same files, so this may be chance."
        return unchecked(*evidence, advice=advice)
    return failed(*evidence, advice=advice)


def _compared(trials: Trials, way: str) -> list[Trial]:
    tried = [it for it in trials.sample if way in it.others]
    return [it for it in tried if it.others[way].result.outcome in _ABOUT_THE_UNIT]


def _differs(trial: Trial, way: str, *, by_rules: bool) -> bool:
    first, other = trial.first, trial.others[way]
    if verdict_of(first) != verdict_of(other):
        return True
    return by_rules and fired_rules(first.findings) != fired_rules(other.findings)


def _verdict_score_and_rules(scan: Scan) -> tuple[object, ...]:
    return verdict_of(scan), getattr(scan.result, "score", None), fired_rules(scan.findings)


def _change(trial: Trial, way: str) -> str:
    first, other = trial.first, trial.others[way]
    how = way if way in (AGAIN, IN_PLACE) else f"with {way}"
    line = f"{trial.unit.id}: {result_in_brief(first.result)}; "
    line += f"{how}, {result_in_brief(other.result)}"
    before, after = fired_rules(first.findings), fired_rules(other.findings)
    for verb, rules in (("gains", after - before), ("loses", before - after)):
        line += f"; it {verb} {first_few(sorted(rules))}" if rules else ""
    return line
