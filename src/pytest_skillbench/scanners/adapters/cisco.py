"""Cisco's skill-scanner, static and model-backed."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from pytest_skillbench.model.scan import Failed, Outcome, Scan, Scored
from pytest_skillbench.model.unit import Label
from pytest_skillbench.scanners.endpoint import ModelProfile
from pytest_skillbench.scanners.host.wire import Message
from pytest_skillbench.scanners.locate import Build, Package, find_package
from pytest_skillbench.scanners.parsing.values import (
    MAX_FINDINGS,
    dig,
    failure,
    finding,
    items,
    load_json,
    model_failure,
    text,
    tokens,
    unknown_shape,
)
from pytest_skillbench.scanners.profile import Operational, Profile, Word, Words, resolve, without

_PACKAGE = Package(
    "skill_scanner",
    "cisco-ai-skill-scanner",
    "It is the extra cisco: pip install cisco-ai-skill-scanner.",
    script="skill-scanner",
)
VERDICTS = {
    **dict.fromkeys(("SAFE", "INFO", "LOW"), Label.BENIGN),
    "MEDIUM": Label.SUSPICIOUS,
    **dict.fromkeys(("HIGH", "CRITICAL"), Label.MALICIOUS),
}
_CAVEAT_RULES = {
    "LLM_CONTEXT_BUDGET_EXCEEDED": "context_budget_exceeded",
    "SKILL_LOAD_FALLBACK_USED": "manifest_unreadable",
    "SKILL_LOAD_REJECTED_LIMIT": "manifest_too_large",
}
_MODEL_ANALYZERS = ("llm_analyzer", "meta_analyzer", "adjudicator")
_ADJUDICATION_LOST = re.compile("LLM call failed|unexpected LLM verdict|confidence out of range")
# LiteLLM would otherwise download a price list, and read any .env file that it finds.
_QUIET_LITELLM = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}


class Cisco(Profile):
    driver: ClassVar = "cisco"
    gives_score: ClassVar = False
    variable_prefixes: ClassVar = ("SKILL_SCANNER_",)

    python: Annotated[Word | None, Operational] = None
    preload: Annotated[bool, Operational] = True
    lenient: bool = True
    policy: Word | None = None
    custom_rules: Word | None = None
    rule_packs: Words = ()
    cel_mode: Literal["off", "shadow", "enforce"] | None = None
    behavioral: bool = False
    trigger: bool = False
    osv: bool = False

    def locate(self, rootdir: Path) -> Build:
        return find_package(_PACKAGE, self.python, rootdir, super().environment())

    def files(self, rootdir: Path) -> dict[str, Path]:
        policy = self.policy if re.search("[./]", self.policy or "") else None  # else a preset
        named = {"policy": policy, "custom_rules": self.custom_rules}
        return {key: resolve(path, rootdir) for key, path in named.items() if path}

    def options(self, rootdir: Path) -> Message:
        model = isinstance(self, ModelProfile)
        paths = {key: str(path) for key, path in self.files(rootdir).items()}
        if "policy" in paths:
            paths["policy_file"] = paths["policy"]
        switches = {"model": model, "offline": not (model or self.osv)}
        return self.settings(rootdir) | paths | switches

    def environment(self) -> dict[str, str]:
        # The meta step's own address would send content to a host that the run does not name.
        unused = "META_LLM_BASE_URL" if isinstance(self, ModelProfile) else ".*LLM_.*"
        return without(super().environment(), f"SKILL_SCANNER_{unused}") | _QUIET_LITELLM

    def shares_parent(self) -> bool:
        return self.preload

    def network(self) -> str:
        return "OSV.dev look-ups" if self.osv else "none"

    def explain(self, exception: str, message: str) -> Failed:
        if exception == "SkillLoadError":
            return failure(Outcome.REJECTED, "invalid_input", message)
        return super().explain(exception, message)

    def parse(self, report: str) -> Scan:
        document = load_json(report)
        said = text(dig(document, "max_severity"))
        if said not in VERDICTS or not isinstance(dig(document, "findings"), list):
            raise unknown_shape("Cisco's max_severity and findings")
        keys = ("rule_id", "severity", "file_path", "line_number", "title")
        entries = [each for each in document["findings"] if isinstance(each, dict)]
        rules = {text(each.get("rule_id")) for each in entries}
        caveats = tuple(code for rule, code in _CAVEAT_RULES.items() if rule in rules)
        usage = dig(document, "llm_usage")
        return Scan(
            result=self._failure(document, said)
            or Scored(verdict=VERDICTS[said], said=said, caveats=caveats),
            findings=tuple(finding(*map(each.get, keys)) for each in entries[:MAX_FINDINGS]),
            effort=tokens(dig(usage, "input_tokens"), dig(usage, "output_tokens")),
        )

    def _failure(self, document: Any, said: str) -> Failed | None:
        """When its model fails, it still exits 0 with the static verdict."""
        errors = _errors(document)
        errors.pop("skill_loader", None)  # a broken manifest, which a finding marks as a caveat
        if evidence := " ".join(errors[name] for name in _MODEL_ANALYZERS if name in errors):
            known = model_failure(evidence, said)
            return known or failure(Outcome.DEGRADED, "bad_model_reply", evidence, said)
        if osv := errors.get("osv_analyzer"):
            return failure(Outcome.DEGRADED, "osv_unreachable", osv, said)
        if errors:
            message = "; ".join(f"{name}: {error}" for name, error in errors.items())
            return failure(Outcome.ERROR, "analyzer_failed", message, said)
        used = items(dig(document, "analyzers_used"))
        if isinstance(self, ModelProfile) and "llm_analyzer" not in used:
            if used == ["skill_loader"]:
                return failure(Outcome.REJECTED, "invalid_input", "It read no content.", said)
            return failure(Outcome.DEGRADED, "model_not_used", "The model was not asked.", said)
        return None


def _errors(document: Any) -> dict[str, str]:
    """By analyzer, from the four places where a failure may show."""
    errors = {
        text(dig(each, "analyzer")) or "unnamed": text(dig(each, "error")) or "failed"
        for each in items(dig(document, "analyzers_failed"))
    }
    for each in document["findings"]:
        if dig(each, "rule_id") == "LLM_ANALYSIS_FAILED":
            kind = text(dig(each, "metadata", "error_type")) or "Failed"
            errors["llm_analyzer"] = f"{kind}: {errors.get('llm_analyzer', '')}"
    meta = dig(document, "scan_metadata", "meta_risk_assessment")
    if "degraded" in str(dig(meta, "meta_analysis_status")):
        errors["meta_analyzer"] = str(dig(meta, "meta_analysis_warnings"))
    for each in items(dig(document, "scan_metadata", "adjudicator", "audit")):
        reason = text(dig(each, "reason")) or ""
        if dig(each, "verdict") == "skipped" and _ADJUDICATION_LOST.match(reason):
            errors["adjudicator"] = reason
    return errors


class CiscoLLM(Cisco, ModelProfile):
    own_variables: ClassVar = {
        "provider": ("SKILL_SCANNER_LLM_PROVIDER",),
        "model": ("SKILL_SCANNER_LLM_MODEL",),
        "base_url": ("SKILL_SCANNER_LLM_BASE_URL",),
        "key": ("SKILL_SCANNER_LLM_API_KEY",),
    }

    decompose: bool = False
    consensus_runs: Annotated[int, Field(ge=1)] = 1
    meta: bool = False
    adjudicate: bool = False

    def key_target(self, provider: str) -> str:
        return "SKILL_SCANNER_LLM_API_KEY"

    def bedrock_url(self) -> str:
        """The route that Cisco's own Bedrock client takes."""
        return super().bedrock_url().removesuffix("/v1") + "/openai/v1"

    def environment(self) -> dict[str, str]:
        endpoint = self.full_endpoint()
        model, provider = str(endpoint.model), "openai-compatible"
        if endpoint.provider == "anthropic":
            model, provider = f"anthropic/{model.removeprefix('anthropic/')}", "anthropic"
        return super().environment() | {
            "SKILL_SCANNER_LLM_PROVIDER": provider,
            "SKILL_SCANNER_LLM_MODEL": model,
            "SKILL_SCANNER_LLM_BASE_URL": str(endpoint.base_url),
        }
