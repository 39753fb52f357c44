"""Whether the profile reads its scanner rightly: its output, its score, and its failures."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pytest_skillbench.check.checkup import (
    CheckResult,
    failed,
    passed,
    toml_line,
    unchecked,
)
from pytest_skillbench.check.trials import Trial, Trials
from pytest_skillbench.gateway.protocol import FaultInjection
from pytest_skillbench.model.scan import UNLISTED_EXIT_CODE, Failed, Outcome, Scan, Scored
from pytest_skillbench.model.text import abridged, counted, shortened
from pytest_skillbench.model.unit import Label, gravity
from pytest_skillbench.reports.wording import result_in_brief
from pytest_skillbench.scanners.adapters.command import Command
from pytest_skillbench.scanners.adapters.mapping import MappedProfile
from pytest_skillbench.scanners.profile import Profile
from pytest_skillbench.scanners.reader import WORDS, ReportError, dig, load_json, number, text

_SHOWN = 3
_INJECTIONS = {
    FaultInjection.REFUSE: "refused",
    FaultInjection.THROTTLE: "throttled",
    FaultInjection.GARBLE: "garbled",
}
_VERDICT_NAMES = re.compile(r"(?i)verdict|grade|recommend|risk|severity|level|status|result|safe")
_MAX_DEPTH = 3


def check_output(profile: Profile, trials: Trials) -> CheckResult:
    ours = (trials.clean, trials.blatant)
    # A real unit may be too large or too odd for a scanner, which is no fault of the profile.
    excused = [it for it in trials.sample if it.first.result.outcome in ("rejected", "timeout")]
    unread = [it for it in trials.every if isinstance(it.first.result, Failed)]
    if bad := [it for it in unread if it not in excused]:
        return _unreadable(profile, trials, bad)
    scored = [it for it in trials.every if isinstance(it.first.result, Scored)]
    has_no_score = all(_scored(it).score is None for it in scored)
    if isinstance(profile, MappedProfile) and profile.score and has_no_score:
        evidence = [f"No report has a number at {profile.score}."]
        return failed(*evidence, toml=score_line(trials))
    read = " and ".join(f"{it.unit.id} as {result_in_brief(it.first.result)}" for it in ours)
    evidence = [f"Read {read}."]
    evidence.append(f"Scored {len(scored) - 2} of {counted(len(trials.sample), 'sampled unit')}.")
    evidence += abridged(
        [f"{it.unit.id}: {result_in_brief(it.first.result)}" for it in excused], _SHOWN
    )
    if all(_scored(it).verdict is Label.BENIGN and not it.first.findings for it in scored):
        advice = "It found nothing anywhere, so its way of reporting a finding was never read."
        return unchecked(*evidence, advice=f"{advice} See that it scans the folder it is given.")
    return passed(*evidence)


def _unreadable(profile: Profile, trials: Trials, bad: Sequence[Trial]) -> CheckResult:
    results = [(it, it.first.result) for it in bad if isinstance(it.first.result, Failed)]
    lines = [
        f"{it.unit.id}: {result_in_brief(it.first.result)}. {_brief(why)}" for it, why in results
    ]
    evidence, reasons = abridged(lines, _SHOWN), {why.reason for _, why in results}
    if all(why.outcome not in (Outcome.ERROR, Outcome.REJECTED) for _, why in results):
        return unchecked(*evidence, advice="It did not finish its work, so try again.")
    if isinstance(profile, MappedProfile):
        if toml := reading_lines(profile, trials, bad):
            advice = "The remedy is a guess from its reports, so compare it with its manual."
            return failed(*evidence, advice=advice, toml=toml)
        if reasons & {"empty_report", "unreadable_report"}:
            advice = "Add its option for JSON to command. If it writes a file, name that {output}."
            advice += ' If it prints one finding on each line, set format = "jsonl".'
            return failed(*evidence, advice=advice)
    return failed(*evidence, advice="skillbench scan shows one scan with all that it printed.")


def check_direction(profile: Profile, trials: Trials) -> CheckResult:
    """Checks that malicious skills rank above benign ones, by score and by verdict."""
    scored = [it for it in trials.every if isinstance(it.first.result, Scored)]
    bad, good = (
        [_scored(it) for it in scored if it.unit.label is label]
        for label in (Label.MALICIOUS, Label.BENIGN)
    )
    if not (bad and good):
        return unchecked("It needs a verdict on a malicious skill and on a benign one.")
    measures: dict[str, Callable[[Scored], float | None]] = {}
    if all(any(it.score is not None for it in side) for side in (bad, good)):
        measures["score"] = lambda it: it.score
    measures["verdict"] = lambda it: gravity(it.verdict)
    evidence, leans = [], {}
    for name, measure in measures.items():
        above, below, pairs = _ranked([*map(measure, bad)], [*map(measure, good)])
        ours = [[measure(_scored(it))] for it in (trials.blatant, trials.clean) if it in scored]
        ours_above, ours_below, _ = _ranked(*ours) if len(ours) == 2 else (0, 0, 0)
        # A weak scanner can rank a real corpus backwards. It will not so rank our two skills.
        leans[name] = ours_above - ours_below or above - below
        evidence.append(
            f"By {name}, the malicious skill is the more dangerous in {above:,} of "
            f"{counted(pairs, 'pair')}, and the benign one in {below:,}."
            + (" The rest are ties." if above + below < pairs else "")
        )
        if leans[name] * (above - below) < 0:
            way = "rightly" if leans[name] > 0 else "backwards"
            evidence[-1] += f" But it ranks the blatant and the clean skill {way}, which decides."
    if "score" not in measures:
        evidence.insert(0, "It gives no score.")
    if min(leans.values()) < 0:
        return _backwards(profile, evidence, leans)
    if len({_scored(it).verdict for it in scored}) == 1:
        return _one_verdict(profile, evidence, scored)
    if not all(leans.values()):
        return unchecked(*evidence, advice="That shows no direction. Try another --corpus.")
    return passed(*evidence)


def _ranked(bad: Sequence[float | None], good: Sequence[float | None]) -> tuple[int, int, int]:
    pairs = [(one, other) for one in bad for other in good if one is not None and other is not None]
    return sum(a > b for a, b in pairs), sum(a < b for a, b in pairs), len(pairs)


def _one_verdict(profile: Profile, evidence: list[str], scored: Sequence[Trial]) -> CheckResult:
    verdict = _scored(scored[0]).verdict
    evidence = [*evidence, f"Every skill was read as {verdict}."]
    if isinstance(profile, MappedProfile) and (toml := threshold_line(profile, scored)):
        advice = "Its thresholds miss its scores. The remedy is a guess, so see its manual."
        return failed(*evidence, advice=advice, toml=toml)
    if verdict is Label.BENIGN:  # a weak scanner, read rightly, may do so too
        advice = "See that the profile reads its verdict, or try another --corpus."
        return unchecked(*evidence, advice=advice)
    return failed(*evidence, advice="It flags everything. See that the profile reads its verdict.")


def _backwards(profile: Profile, evidence: list[str], leans: Mapping[str, int]) -> CheckResult:
    if not isinstance(profile, MappedProfile):
        return failed(*evidence, advice="No key mends this: it is the scanner's own judgement.")
    if leans.get("score", 0) < 0:
        other = {"higher_is_worse", "higher_is_safer"} - {profile.score_direction}
        advice = "Then look at thresholds again." if profile.thresholds else None
        return failed(*evidence, advice=advice, toml=(toml_line("score_direction", *other),))
    opposite = dict(zip(Label, reversed(Label), strict=True))
    swapped = {word: opposite[verdict] for word, verdict in profile.verdicts.items()}
    toml = (toml_line("verdicts", swapped),) if swapped else ()
    return failed(*evidence, advice="Its verdicts are read the wrong way round.", toml=toml)


def check_failed_calls(profile: Profile, injections: Mapping[FaultInjection, Scan]) -> CheckResult:
    evidence = [
        f"Calls {_INJECTIONS[injection]}: {_reaction(scan)}."
        for injection, scan in injections.items()
    ]
    still_scored = [it for it in injections.values() if it.calls and isinstance(it.result, Scored)]
    if still_scored:
        advice = "It gives a verdict that the model had no part in."
        if not isinstance(profile, MappedProfile):
            return failed(*evidence, advice=advice)
        advice += " Have it report that, or put what it prints then in the place of PATTERN."
        marks = {**profile.failures, "degraded": "PATTERN"}
        return failed(*evidence, advice=advice, toml=(toml_line("failures", marks),))
    if not all(scan.calls for scan in injections.values()):
        advice = "See that it starts, and takes the model's address from where its profile says."
        return unchecked(*evidence, advice=advice)
    if any(
        it.reason == "deadline" for s in injections.values() if isinstance(it := s.result, Failed)
    ):
        return unchecked(*evidence, advice="It was still trying, so its answer is not known.")
    return passed(*evidence)


def _reaction(scan: Scan) -> str:
    result = scan.result
    if not scan.calls:
        why = f". {_brief(result).rstrip('.')}" if isinstance(result, Failed) else ""
        return f"none reached the gateway, and it ended as {result_in_brief(result)}{why}"
    calls = f"after {counted(len(scan.calls), 'call')}"
    if isinstance(result, Scored):
        return f"read as {result_in_brief(result)} {calls}"
    said = f"; the scanner itself still said {shortened(result.said, 40)}" if result.said else ""
    return f"read as {result_in_brief(result)} {calls}{said}"


def _brief(failure: Failed) -> str:
    return shortened(failure.message, 240)


def _scored(trial: Trial) -> Scored:
    assert isinstance(trial.first.result, Scored)
    return trial.first.result


def fields_of(scan: Scan) -> dict[str, Any]:
    """The values in a JSON report's nested objects, by the JMESPath that picks each."""
    with suppress(ReportError):
        return dict(_fields(load_json(scan.report or ""), "", _MAX_DEPTH))
    return {}


def _fields(value: Any, prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, each in value.items() if isinstance(value, dict) and depth else ():
        if re.fullmatch(r"[A-Za-z_]\w{0,60}", key, re.ASCII):
            yield prefix + key, each
            yield from _fields(each, f"{prefix}{key}.", depth - 1)


def score_line(trials: Trials) -> tuple[str, ...]:
    fields = fields_of(trials.blatant.first).items()
    found = [
        path for path, value in fields if "score" in path.lower() and number(value) is not None
    ]
    return tuple(toml_line("score", path) for path in found[:1])


def threshold_line(profile: MappedProfile, scored: Sequence[Trial]) -> tuple[str, ...]:
    """Halfway between the lowest and the highest score, if they differ and thresholds judge."""
    scores = {getattr(it.first.result, "score", None) for it in scored}
    known = [profile.danger(it) for it in scores if it is not None]  # its own numbers again
    if not profile.thresholds or len(known) < 2:
        return ()
    return (toml_line("thresholds", {"malicious": round(min(known) / 2 + max(known) / 2, 6)}),)


def reading_lines(profile: MappedProfile, trials: Trials, bad: Sequence[Trial]) -> tuple[str, ...]:
    """The profile's lines that might get a verdict from the scans that gave none."""
    failures = [(it, it.first.result) for it in bad if isinstance(it.first.result, Failed)]
    lines = [*_exit_code_lines(profile, failures), *_word_lines(profile, failures)]
    if any(result.reason == "unknown_shape" for _, result in failures):
        lines += _shape_lines(profile, trials)
    return tuple(lines)


def _exit_code_lines(profile: MappedProfile, failures: list[tuple[Trial, Failed]]) -> Iterator[str]:
    if not isinstance(profile, Command):
        return
    if profile.format == "exit_code":
        exits = [(it, result.said) for it, result in failures if result.reason == "exit_code"]
        # For a benign skill it is more likely a crash than a verdict.
        if exits and all(trial.unit.label is not Label.BENIGN for trial, _ in exits):
            meanings = {str(code): Label.MALICIOUS for _, code in exits}
            yield toml_line("verdicts", profile.verdicts | meanings)
    elif unlisted := {
        int(result.reason.removeprefix(UNLISTED_EXIT_CODE))
        for _, result in failures
        if result.reason.startswith(UNLISTED_EXIT_CODE)
    }:
        yield toml_line("exit_codes", sorted({*profile.exit_codes, *unlisted}))


def _word_lines(profile: MappedProfile, failures: list[tuple[Trial, Failed]]) -> Iterator[str]:
    """Each unknown word is given the mildest label of the units that got it."""
    meanings: dict[str, Label] = {}
    for label in reversed(Label):
        for trial, result in failures:
            if result.reason == "unknown_verdict" and result.said and trial.unit.label is label:
                meanings[shortened(result.said, 60).casefold()] = label
    if meanings:
        yield toml_line("verdicts", profile.verdicts | meanings)


def _shape_lines(profile: MappedProfile, trials: Trials) -> Iterator[str]:
    clean, blatant = fields_of(trials.clean.first), fields_of(trials.blatant.first)
    if profile.format != "sarif" and isinstance(dig(blatant, "runs"), list):
        yield toml_line("format", "sarif")
        return
    if profile.thresholds:
        yield from score_line(trials)
        return
    for path, value in blatant.items():
        words = [text(clean.get(path)), text(value)]
        is_word = isinstance(value, str | bool) and all(it and len(it) < 30 for it in words)
        if is_word and words[0] != words[1] and _VERDICT_NAMES.search(path.rpartition(".")[2]):
            yield toml_line("verdict", path)
            if not {str(word).casefold() for word in words} <= {*WORDS, *profile.verdicts}:
                meanings = dict(zip(words, (Label.BENIGN, Label.MALICIOUS), strict=True))
                yield toml_line("verdicts", meanings)
            return
