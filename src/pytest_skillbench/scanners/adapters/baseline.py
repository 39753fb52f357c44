"""The two scanners that ship with the plugin: ten keyword rules, and one prompt."""

from pathlib import Path
from typing import Any, ClassVar

from pytest_skillbench.gateway.dialects import CHAT, MESSAGES, RESPONSES, Reply, json_in
from pytest_skillbench.model.scan import Effort, Failed, Finding, Outcome, Scan, Scored
from pytest_skillbench.scanners.host.drivers.prompt import KEY_VARIABLE
from pytest_skillbench.scanners.host.wire import Message
from pytest_skillbench.scanners.locate import Build
from pytest_skillbench.scanners.model_profile import ModelProfile
from pytest_skillbench.scanners.profile import Profile, without
from pytest_skillbench.scanners.reader import (
    THROTTLED,
    UNAVAILABLE,
    WORDS,
    ReportError,
    ReportReader,
    dig,
    failure,
    load_json,
    number,
    overruled,
    read_contract,
    text,
    tokens,
    worst,
)
from pytest_skillbench.scanners.sources import CoveredPath

_DRIVERS = Path(__file__).parents[1] / "host" / "drivers"
_BY_STATUS = {
    401: (Outcome.AUTH_FAILED, "key_refused"),
    403: (Outcome.AUTH_FAILED, "key_refused"),
    429: (Outcome.DEGRADED, THROTTLED),
}
_CUT_SHORT = "text_cut_short"


def _build(driver: str) -> Build:
    """A build whose code is the driver, which holds the rules or the prompt."""
    file = _DRIVERS / f"{driver}.py"
    return Build(version="1", code=(CoveredPath(file.name, file),))


class Baseline(Profile):
    driver: ClassVar = "baseline"
    adapter_version: ClassVar = 1
    gives_score: ClassVar = True

    def locate(self, rootdir: Path) -> Build:
        return _build(self.driver)

    def report_reader(self) -> ReportReader:
        return ContractReader(self.risks)


class ContractReader(ReportReader):
    def parse(self, report: str) -> Scan:
        return read_contract(load_json(report))


class PromptBaseline(ModelProfile):
    driver: ClassVar = "prompt"
    adapter_version: ClassVar = 1
    gives_score: ClassVar = True
    takes_base_url: ClassVar = True

    def locate(self, rootdir: Path) -> Build:
        return _build(self.driver)

    def key_target(self, provider: str) -> str:
        return KEY_VARIABLE

    def options(self, rootdir: Path) -> Message:
        endpoint = self.full_endpoint()
        return {key: getattr(endpoint, key) for key in ("speaks_anthropic", "model", "base_url")}

    def environment(self) -> dict[str, str]:
        return without(super().environment(), KEY_VARIABLE)

    def report_reader(self) -> ReportReader:
        return PromptReader(self.risks, uses_model=True)


class PromptReader(ReportReader):
    """Reads the provider's whole reply, in the form of any of the three APIs."""

    def read_reply(self, reply: Message) -> Scan:
        scan = self.read(reply["report"])
        if (status := reply["status"]) != 200:
            other = (
                (Outcome.DEGRADED, UNAVAILABLE)
                if status >= 500
                else (Outcome.ERROR, "request_refused")
            )
            outcome, reason = _BY_STATUS.get(status, other)
            message = f"Error code: {status}. {reply['report']}"
            return overruled(scan, failure(outcome, reason, message))
        if isinstance(scan.result, Scored) and not reply["is_whole"]:
            result = scan.result.model_copy(update={"caveats": (_CUT_SHORT,)})
            return scan.model_copy(update={"result": result})
        return scan

    def explain(self, exception: str, message: str) -> Failed:
        if exception in ("URLError", "RemoteDisconnected", "IncompleteRead"):
            return failure(Outcome.DEGRADED, UNAVAILABLE, message)
        return super().explain(exception, message)

    def parse(self, report: str) -> Scan:
        effort, words = Effort(), report
        replies = (Reply.read(it, False, report.encode()) for it in (CHAT, RESPONSES, MESSAGES))
        if reply := next((each for each in replies if each.is_whole), None):
            usage, words = reply.usage, reply.answer
            effort = tokens(usage.prompt_tokens, usage.completion_tokens, usage.cached_tokens)
        try:
            answer = _answer(words)
            verdict, said = worst([dig(answer, "verdict")], WORDS)
        except ReportError:
            message = f"The model gave no verdict: {words}"
            return Scan(result=failure(Outcome.DEGRADED, "bad_model_reply", message), effort=effort)
        result = Scored(verdict=verdict, said=said, score=number(dig(answer, "score")))
        reason = text(dig(answer, "reason")) if verdict != "benign" else None
        findings = (Finding(message=reason),) if reason else ()
        return Scan(result=result, findings=findings, effort=effort)


def _answer(words: str) -> Any:
    """The JSON object with the verdict, amid any fences or remarks. None if two disagree."""
    answers = [each for each in json_in(words) if dig(each, "verdict") is not None]
    verdicts = {str(dig(each, "verdict")).casefold() for each in answers}
    return answers[0] if len(verdicts) == 1 else None
