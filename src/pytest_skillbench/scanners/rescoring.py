"""Works a stored scan's verdict out again without some rules, and with no new scan."""

import json
import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from pytest_skillbench.model.combination import COMBINATION
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Finding, Scan, ScannerInfo, Scored
from pytest_skillbench.model.text import shortened
from pytest_skillbench.model.unit import Label
from pytest_skillbench.scanners.adapters import cisco, skillspector
from pytest_skillbench.scanners.adapters.mapping import by_pattern
from pytest_skillbench.scanners.host.drivers import baseline
from pytest_skillbench.scanners.host.wire import Message
from pytest_skillbench.scanners.process import CrashError, ScannerProcess
from pytest_skillbench.scanners.reader import (
    MAX_FINDINGS,
    WORDS,
    ReportError,
    dig,
    items,
    load_json,
    worst,
)
from pytest_skillbench.scanners.routing import launch_of
from pytest_skillbench.scanners.sarif import LEVELS
from pytest_skillbench.scanners.scanner import Scanner
from pytest_skillbench.scanners.stopping import Stop
from pytest_skillbench.staging.copy import workspace

Rules = Collection[str]
NOT_DECLARED = (
    "its profile does not say that its worst finding decides. If that is so, map the severities, "
    'as in verdict = "findings[].severity" and verdicts = { high = "malicious" }'
)
_USUAL_SEVERITIES = {word.lower(): label for word, label in cisco.VERDICTS.items()} | LEVELS
_PICKS_FROM_EACH = re.compile(r'[\w."@]*(\[\*?\][\w."]*)+')
_ANSWER_SECONDS = 60


class UnknownEffectError(SetupError):
    """A scanner's verdicts cannot be worked out again. The message is a clause that says why."""


class Rescorer:
    """One scanner's way from findings to a verdict."""

    estimate = False
    """That way is only assumed, so nothing but a whole run that fits it can support it."""
    reads_reports = False

    def without(self, scan: Scan, rule_sets: Sequence[Rules]) -> list[Scored | None]:
        """The scored scan's result without each set of rules, or None where it cannot be known.

        All are None unless the stored verdict comes out again with no rule removed.
        """
        stored = scan.result
        assert isinstance(stored, Scored)
        whole, *results = self._judge(scan, [(), *rule_sets])
        if whole is None or whole.verdict is not stored.verdict:
            return [None] * len(rule_sets)
        kept = {"caveats": stored.caveats, "risks": stored.risks}
        return [result and result.model_copy(update=kept) for result in results]

    def close(self) -> None:
        """Ends its process, if it has started one."""

    def _judge(self, scan: Scan, rule_sets: Sequence[Rules]) -> Iterator[Scored | None]:
        for rules in rule_sets:
            left = [each for each in scan.findings if each.rule not in rules]
            yield self._result_of(left) if len(scan.findings) < MAX_FINDINGS else None

    def _result_of(self, findings: Sequence[Finding]) -> Scored | None:
        raise NotImplementedError


def needs_scanner(info: ScannerInfo) -> bool:
    """Whether rescoring calls the scanner's own code, and so needs the very build that ran."""
    return info.adapter == "skillspector"


def rescorer_for(info: ScannerInfo, scanner: Scanner | None = None) -> Rescorer:
    """It starts nothing before it is asked. Raises UnknownEffectError."""
    if info.model_backed:
        raise UnknownEffectError("it uses a model, which may have seen the findings")
    if needs_scanner(info):
        assert scanner is not None
        return _OwnScorer(scanner)
    if kind := {"cisco": _Cisco, "baseline": _Baseline}.get(info.adapter):
        return kind()
    if info.adapter == COMBINATION:
        raise UnknownEffectError("it is a combination. Ask about a run of each member")
    if "thresholds" in info.settings:
        raise UnknownEffectError("its verdict comes from a score that only it can work out")
    return _WorstFinding(info)


class _WorstFinding(Rescorer):
    """For SARIF and mapped severities. The scanner's own score, if it has one, is then unknown."""

    def __init__(self, info: ScannerInfo) -> None:
        is_sarif, verdict = info.settings.get("format") == "sarif", info.settings.get("verdict")
        self.estimate = not (_PICKS_FROM_EACH.fullmatch(verdict) if verdict else is_sarif)
        self._usual = {**WORDS, **(_USUAL_SEVERITIES if self.estimate else {})}
        if is_sarif and not verdict:
            self._usual = dict(LEVELS)
        mapped = json.loads(info.settings.get("verdicts", "{}"))
        self._mapped = {word: Label(label) for word, label in mapped.items()}

    def _result_of(self, findings: Sequence[Finding]) -> Scored | None:
        words = [each.severity for each in findings if not each.artefact]
        try:
            verdict, said = worst(
                words, {**by_pattern(words, self._mapped), **self._usual, **self._mapped}
            )
        except ReportError:
            return None
        return Scored(verdict=verdict, said=said)


class _Baseline(Rescorer):
    def _result_of(self, findings: Sequence[Finding]) -> Scored | None:
        fired = {each.rule or "": each.severity or "" for each in findings}
        if not set(fired.values()) <= baseline.POINTS.keys():
            return None
        verdict, score = baseline.judge(fired)
        return Scored(verdict=Label(verdict), said=verdict, score=score)


class _Cisco(Rescorer):
    reads_reports = True

    def _judge(self, scan: Scan, rule_sets: Sequence[Rules]) -> Iterator[Scored | None]:
        """Cisco merges the findings of one place into one, which has the gravest's severity."""
        reported = items(dig(load_json(scan.report or "{}"), "findings"))
        for rules in rule_sets:
            left, sure = [], []
            for each in reported:
                own, severity, notes = (dig(each, it) for it in ("rule_id", "severity", "metadata"))
                merged = {own, *items(dig(notes, "deduped_rule_ids"))}
                is_own_severity = dig(notes, "deduped_original_severity") is None
                if merged.difference(rules):
                    left.append(severity)
                if merged.isdisjoint(rules) or (own not in rules and is_own_severity):
                    sure.append(severity)
            least, most = self._gravest(sure), self._gravest(left)
            if least and most and least.verdict is most.verdict:
                yield least if least == most else Scored(verdict=least.verdict)
            else:
                yield None

    def _gravest(self, severities: Collection[str]) -> Scored | None:
        if not set(severities) <= cisco.SCORES.keys():
            return None
        said = max(severities, key=cisco.SCORES.__getitem__, default="SAFE")
        return Scored(verdict=cisco.VERDICTS[said], said=said, score=cisco.SCORES[said])


class _OwnScorer(Rescorer):
    """SkillSpector's scorer, in one process that is started and confined as the scanner is."""

    reads_reports = True

    def __init__(self, scanner: Scanner) -> None:
        self._scanner, self._resources = scanner, ExitStack()
        self._process: ScannerProcess | None = None
        self._problem: str | None = None

    def close(self) -> None:
        self._resources.close()
        self._process = None

    def _judge(self, scan: Scan, rule_sets: Sequence[Rules]) -> Iterator[Scored | None]:
        reply = self._ask({"report": scan.report, "without": [[*it] for it in rule_sets]})
        if "answers" not in reply or not isinstance(scan.result, Scored):
            yield from [None] * len(rule_sets)
            return
        # Its issues have lost their order, which may move a score by a few points.
        slack = abs((scan.result.score or 0) - reply["answers"][0][0])
        for rules, (score, said) in zip(rule_sets, reply["answers"], strict=True):
            in_doubt = any(score - slack < edge <= score + slack for edge in reply["edges"] if edge)
            if (rules and in_doubt) or said not in skillspector.VERDICTS:
                yield None
            else:
                verdict = skillspector.VERDICTS[said]
                yield Scored(verdict=verdict, said=said, score=None if slack else score)

    def _ask(self, question: Message) -> Message:
        if self._problem is None:
            try:
                process = self._process or self._start()
                return process.ask({"path": question}, time.monotonic() + _ANSWER_SECONDS)
            except (CrashError, OSError) as error:
                self.close()
                problem = self._scanner.secrets().mask(str(error)) or "it gave no answer in time"
                self._problem = f"its scorer could not be called ({shortened(problem, 300)})"
        raise UnknownEffectError(self._problem)

    def _start(self) -> ScannerProcess:
        enter = self._resources.enter_context
        launch = replace(launch_of(self._scanner), driver="skillspector_scorer")
        process = ScannerProcess(launch, enter(workspace()) / "tmp", enter(closing(Stop())))
        self._resources.callback(process.end)
        until = time.monotonic() + self._scanner.profile.start_timeout
        if problem := process.start(None, until).get("message"):
            raise CrashError(problem)
        self._process = process
        return process
