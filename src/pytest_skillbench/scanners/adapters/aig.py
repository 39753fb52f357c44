"""A.I.G, by Tencent Zhuque Lab: its server's task API, and its aig-skill-scan command."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Failed, Finding, Outcome, Scan, Scored
from pytest_skillbench.model.unit import Label
from pytest_skillbench.scanners.adapters.command import bad_exit
from pytest_skillbench.scanners.host.wire import Message
from pytest_skillbench.scanners.locate import Build, Package, find_package
from pytest_skillbench.scanners.model_profile import ModelProfile, Url
from pytest_skillbench.scanners.profile import Operational, Word, without
from pytest_skillbench.scanners.providers import Endpoint
from pytest_skillbench.scanners.reader import (
    MAX_FINDINGS,
    ReportReader,
    dig,
    failure,
    finding,
    last_lines,
    load_json,
    model_failure,
    number,
    overruled,
    text,
    unknown_shape,
    worst,
)
from pytest_skillbench.scanners.sarif import read_sarif

_PACKAGE = Package(
    "skill_scan",
    "aig-skill-scan",
    "It needs an environment of its own: uv tool install aig-skill-scan, or pipx.",
    script="aig-skill-scan",
)
_VERDICTS = {"normal": Label.BENIGN, "suspicious": Label.SUSPICIOUS, "malicious": Label.MALICIOUS}
# It lists findings only for a skill that it does not think normal, so none of them is benign.
_GRAVE = ("critical", "high", "error", "严重", "高危")
# When it cannot read its model it reports a clean skill, and only its log tells.
_GAVE_UP = re.compile(
    r"Max iterations \(\d+\) reached|Risk verdict has no parseable findings"
    r"|LLM chat error, retry 5 times|Failed to connect to the LLM after"
)


def _scan(
    levels: list[str], findings: tuple[Finding, ...], security_score: Any, own_verdict: Any = None
) -> Scan:
    """A scan from A.I.G's findings. Without ``own_verdict``, their levels decide."""
    if (clean := number(security_score)) is None:
        raise unknown_shape("A.I.G's score")
    if own_verdict is not None:
        (verdict, said), caveats = worst([own_verdict], _VERDICTS), []
    else:
        meanings = {
            word: Label.MALICIOUS if word in _GRAVE else Label.SUSPICIOUS
            for word in (level.strip().casefold() for level in levels)
        }
        verdict, said = worst(levels, meanings)
        caveats = ["verdict_from_severity"] if levels else []
    risks = {each.rule for each in findings if each.rule and re.fullmatch(r"T\d\d", each.rule)}
    result = Scored(
        verdict=verdict,
        said=said,
        score=100 - clean,
        caveats=tuple(caveats),
        risks=tuple(sorted(risks)),
    )
    return Scan(result=result, findings=findings)


def _gave_up(log: str) -> Failed | None:
    match = _GAVE_UP.search(log)
    return failure(Outcome.DEGRADED, "bad_model_reply", match[0]) if match else None


class _Aig(ModelProfile):
    gives_score: ClassVar = True
    counts_tokens: ClassVar = False
    own_variables: ClassVar = {
        "model": ("LLM_MODEL",),
        "base_url": ("LLM_BASE_URL",),
        "key": ("LLM_API_KEY",),
    }

    prompt: Word = ""

    def endpoint(self) -> Endpoint:
        endpoint = self.full_endpoint()
        if endpoint.speaks_anthropic:
            raise SetupError("A.I.G speaks only OpenAI's API. Give such a provider or base_url.")
        return endpoint

    def key_target(self, provider: str) -> str:
        return "LLM_API_KEY"

    def environment(self) -> dict[str, str]:
        return without(super().environment(), "LLM_.*")


class AigServer(_Aig):
    driver: ClassVar = "aig"
    adapter_version: ClassVar = 1

    url: Url = "http://127.0.0.1:8088"
    task_type: Literal["mcp_scan", "skill_scan"] = "mcp_scan"
    username: Annotated[Word | None, Operational] = None

    def locate(self, rootdir: Path) -> Build:
        return Build()

    def endpoint(self) -> Endpoint:
        why = "A.I.G's server makes the model calls, and cannot reach the gateway."
        return replace(super().endpoint(), no_gateway=why)

    def declares_inputs(self) -> bool:
        """True only with ``watch``, since the server's code is out of sight."""
        return bool(self.watch)

    def uploads_to(self, endpoint: Endpoint | None) -> str:
        return f"{urlsplit(self.url).netloc} and {super().uploads_to(endpoint)}"

    def options(self, rootdir: Path) -> Message:
        endpoint = self.endpoint()
        chosen = {"model": endpoint.model, "base_url": endpoint.base_url, "username": self.username}
        return self.settings(rootdir) | chosen

    def report_reader(self) -> ReportReader:
        return AigServerReader(self.risks, uses_model=True)


class AigServerReader(ReportReader):
    def read_reply(self, reply: Message) -> Scan:
        if "report" in reply:
            return overruled(self.read(reply["report"]), _gave_up(reply["log"]))
        message = f"The task ended as {reply['status']}. {last_lines(reply['log'])}".strip()
        failed = model_failure(last_lines(reply["log"]))
        outcome, reason = (
            (failed.outcome, failed.reason) if failed else (Outcome.ERROR, "task_failed")
        )
        return Scan(result=failure(outcome, reason, message))

    def explain(self, exception: str, message: str) -> Failed:
        if re.search(r"HTTP Error 40[13]\b", message):
            return failure(Outcome.AUTH_FAILED, "key_refused", message)
        if re.search(r"HTTP Error (429|5\d\d)\b|URLError|Connection|Disconnected", message):
            return failure(Outcome.DEGRADED, "server_unavailable", message)
        return failure(Outcome.ERROR, "server_error", message)

    def parse(self, report: str) -> Scan:
        document = load_json(report)
        result = dig(document, "data", "result") or document  # as the API wraps it, or bare
        if not isinstance(entries := dig(result, "results"), list):
            raise unknown_shape("A.I.G's results")
        levels = [text(dig(each, "level")) or "unrated" for each in entries]
        findings = tuple(map(_finding, entries[:MAX_FINDINGS]))
        return _scan(levels, findings, dig(result, "score"))


def _finding(entry: Any) -> Finding:
    rule = re.split("[:\uff1a]", text(dig(entry, "risk_type")) or "")[0].strip() or None
    return finding(rule, *(dig(entry, key) for key in ("level", "file", "line_start", "title")))


class AigCommand(_Aig):
    driver: ClassVar = "command"
    adapter_version: ClassVar = 1
    takes_base_url: ClassVar = True
    variable_prefixes: ClassVar = ("DEFAULT_MODEL_CONTEXT_WINDOW",)

    python: Annotated[Word | None, Operational] = None

    def own_provider(self) -> None:
        if not (self.model or self._chosen("base_url")) and self._chosen("model"):
            raise SetupError(
                "to aig-skill-scan, LLM_MODEL alone means OpenRouter. Say where the model is: set "
                "LLM_BASE_URL, or add provider or base_url to its table."
            )

    def locate(self, rootdir: Path) -> Build:
        return find_package(_PACKAGE, self.python, rootdir, self.environment())

    def options(self, rootdir: Path) -> Message:
        endpoint = self.endpoint()
        # Without -m and -u it would use its own defaults, whatever the environment says.
        model = [f"--model={endpoint.model}", f"--base_url={endpoint.base_url}"]
        task = ["--repo", "{path}", "-o", "{output}", "--language=en", f"--prompt={self.prompt}"]
        return {"command": [*model, *task], "host_module": "drivers.aig_command"}

    def report_reader(self) -> ReportReader:
        return AigCommandReader(self.risks, uses_model=True)


class AigCommandReader(ReportReader):
    def read_reply(self, reply: Message) -> Scan:
        report, log = reply["report"], reply["log"]
        if reply["code"] != 0:
            return Scan(result=model_failure(last_lines(log, 1)) or bad_exit(reply["code"], log))
        return overruled(self.read(report), _gave_up(log))

    def parse(self, report: str) -> Scan:
        document = load_json(report)
        levels, findings = read_sarif(document)
        summary = dig(document["runs"][0], "properties")
        return _scan(levels, findings, dig(summary, "securityScore"), dig(summary, "verdict"))
