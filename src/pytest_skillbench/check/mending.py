"""Works out, from a scanner's reports, the keys that its profile lacks."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from pytest_skillbench.check.conclusions import toml_line
from pytest_skillbench.check.trials import Trial, Trials
from pytest_skillbench.model.scan import UNLISTED_EXIT_CODE, Failed, Scan
from pytest_skillbench.model.text import shortened
from pytest_skillbench.model.unit import Label
from pytest_skillbench.scanners.adapters.command import Command
from pytest_skillbench.scanners.adapters.mapping import MappedProfile
from pytest_skillbench.scanners.parsing.contract import WORDS
from pytest_skillbench.scanners.parsing.values import ReportError, dig, load_json, number, text

_VERDICT_NAMES = re.compile(r"(?i)verdict|grade|recommend|risk|severity|level|status|result|safe")
_MAX_DEPTH = 3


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
    """For the scans that gave no verdict."""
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
