"""The two scanners that ship with the plugin: ten keyword rules, and one prompt."""

from pathlib import Path
from typing import Any, ClassVar

from pytest_skillbench.model.scan import Effort, Failed, Finding, Outcome, Scan, Scored
from pytest_skillbench.scanners.endpoint import ModelProfile
from pytest_skillbench.scanners.host.drivers.prompt import KEY_VARIABLE
from pytest_skillbench.scanners.host.wire import Message
from pytest_skillbench.scanners.locate import Build
from pytest_skillbench.scanners.parsing.contract import WORDS, read_contract, worst
from pytest_skillbench.scanners.parsing.reader import ReportReader, overruled
from pytest_skillbench.scanners.parsing.values import (
    UNAVAILABLE,
    ReportError,
    count,
    dig,
    failure,
    items,
    load_json,
    model_failure,
    number,
    text,
    tokens,
    total,
)
from pytest_skillbench.scanners.profile import Profile, without
from pytest_skillbench.scanners.sources import CoveredPath

_DRIVERS = Path(__file__).parents[1] / "host" / "drivers"
_CUT_SHORT = "text_cut_short"


def _build(driver: str) -> Build:
    """The driver holds the rules, or the prompt."""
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
    """The report is the provider's whole reply, in OpenAI's form or in Anthropic's."""

    def read_reply(self, reply: Message) -> Scan:
        scan = self.read(reply["report"])
        if reply["status"] != 200:
            status = f"Error code: {reply['status']}"
            failed = model_failure(status) or failure(Outcome.ERROR, "request_refused", status)
            message = f"{status}. {reply['report']}"
            return overruled(scan, failure(failed.outcome, failed.reason, message))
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
        try:
            reply = load_json(report)
            effort, words = _usage(dig(reply, "usage")), _words(reply)
            # Models often put a code fence or a sentence around it.
            answer = load_json(words[words.find("{") : words.rfind("}") + 1])
            verdict, said = worst([dig(answer, "verdict")], WORDS)
        except ReportError:
            message = f"The model gave no verdict: {words}"
            return Scan(result=failure(Outcome.DEGRADED, "bad_model_reply", message), effort=effort)
        result = Scored(verdict=verdict, said=said, score=number(dig(answer, "score")))
        reason = text(dig(answer, "reason")) if verdict != "benign" else None
        findings = (Finding(message=reason),) if reason else ()
        return Scan(result=result, findings=findings, effort=effort)


def _words(reply: Any) -> str:
    chat = [dig(each, "message", "content") for each in items(dig(reply, "choices"))[:1]]
    blocks = [dig(each, "text") for each in items(dig(reply, "content"))]
    return "".join(filter(None, map(text, chat + blocks)))


def _usage(usage: Any) -> Effort:
    if dig(usage, "input_tokens") is None:
        cached = dig(usage, "prompt_tokens_details", "cached_tokens")
        return tokens(dig(usage, "prompt_tokens"), dig(usage, "completion_tokens"), cached)
    cached = count(usage.get("cache_read_input_tokens"))  # which Anthropic counts apart
    prompt = total([count(usage["input_tokens"]), cached or 0])
    return tokens(prompt, usage.get("output_tokens"), cached)
