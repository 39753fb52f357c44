"""Cisco's skill-scanner, static and model-backed."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Failed, Finding, Outcome, Scan, Scored
from pytest_skillbench.model.unit import Label
from pytest_skillbench.scanners.host.wire import Message
from pytest_skillbench.scanners.locate import Build, Package, ScannerMissingError, find_package
from pytest_skillbench.scanners.model_profile import ModelProfile
from pytest_skillbench.scanners.profile import Operational, Profile, Word, Words, resolve, without
from pytest_skillbench.scanners.providers import PROVIDERS, provider_named
from pytest_skillbench.scanners.reader import (
    MAX_FINDINGS,
    ReportReader,
    dig,
    failure,
    finding,
    items,
    load_json,
    model_failure,
    text,
    tokens,
    unknown_shape,
    with_category,
)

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
SCORES = {severity: rank for rank, severity in enumerate(VERDICTS)}
# Keys that older versions lack: a file of the package, and a word that it holds once they work.
_FACTORY = "core/analyzer_factory.py"
_NEEDS = {
    "rule_packs": (_FACTORY, "extra_rules_dirs"),
    "osv": (_FACTORY, "use_osv"),
    "decompose": (_FACTORY, "llm_decompose"),
    "adjudicate": ("core/scan_policy.py", "AdjudicatorPolicy"),
    "cel_mode": ("core/scan_policy.py", "CelMode"),
    "meta": ("core/analyzers/meta_analyzer.py", "meta_analysis_status"),
}
_CAVEAT_RULES = {
    "LLM_CONTEXT_BUDGET_EXCEEDED": "context_budget_exceeded",
    "SKILL_LOAD_FALLBACK_USED": "manifest_unreadable",
    "SKILL_LOAD_REJECTED_LIMIT": "manifest_too_large",
}
_MODEL_ANALYZERS = ("llm_analyzer", "meta_analyzer", "adjudicator")
_ADJUDICATION_LOST = re.compile("LLM call failed|unexpected LLM verdict|confidence out of range")
# With these in its variable for the provider, as with none, it goes by the model's name.
_LEFT_TO_THE_MODEL = ("anthropic", "azure-openai", "gemini", "ollama")
_BARE_MODELS = {
    "vertex": ".*vertex",
    "gemini": ".*gemini",
    "anthropic": "claude",
    "bedrock-runtime": r"([a-z-]+\.)?(amazon|anthropic|meta|mistral|openai)\.",
}
_TRIES, _CALL_SECONDS, _META_SECONDS, _ADJUDICATION_SECONDS, _DECOMPOSED_PASSES = 3, 120, 180, 60, 3
# LiteLLM would otherwise download a price list, and read any .env file that it finds.
_QUIET_LITELLM = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}


class Cisco(Profile):
    driver: ClassVar = "cisco"
    adapter_version: ClassVar = 1
    uses_model: ClassVar = False
    gives_score: ClassVar = True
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
        build = find_package(_PACKAGE, self.python, rootdir, super().environment())
        package = build.code[0].path
        if not _holds(package / "core/scanner.py", "lenient"):
            raise ScannerMissingError(f"{package} is older than 2.0.0, the oldest that works.")
        for key, (file, word) in _NEEDS.items():
            if getattr(self, key, None) and not _holds(package / file, word):
                raise ScannerMissingError(
                    f"{package} is too old for the key {key}. Leave it out, or upgrade."
                )
        return build

    def files(self, rootdir: Path) -> dict[str, Path]:
        policy = self.policy if re.search("[./]", self.policy or "") else None  # else a preset
        named = {"policy": policy, "custom_rules": self.custom_rules}
        return {key: resolve(path, rootdir) for key, path in named.items() if path}

    def options(self, rootdir: Path) -> Message:
        paths = {key: str(path) for key, path in self.files(rootdir).items()}
        if "policy" in paths:
            paths["policy_file"] = paths["policy"]
        switches = {"model": self.uses_model, "offline": not (self.uses_model or self.osv)}
        return self.settings(rootdir) | paths | switches

    def environment(self) -> dict[str, str]:
        # The meta step's own address would send content to a host that the run does not name.
        unused = "META_LLM_BASE_URL" if self.uses_model else ".*LLM_.*"
        return without(super().environment(), f"SKILL_SCANNER_{unused}") | _QUIET_LITELLM

    def shares_parent(self) -> bool:
        return self.preload

    def network(self) -> str:
        return "OSV.dev look-ups" if self.osv else "none"

    def report_reader(self) -> ReportReader:
        return CiscoReader(self.risks, self.uses_model)


def _holds(file: Path, word: str) -> bool:
    """True if the file has this word. A checkout's version number is often stale or missing."""
    return file.is_file() and word.encode() in file.read_bytes()


class CiscoLLM(Cisco, ModelProfile):
    uses_model: ClassVar = True
    takes_base_url: ClassVar = True
    own_providers: ClassVar = (
        "apple-fm|aws-bedrock|azure-ai|bedrock-runtime|gcp-vertex|"
        "openrouter|orcarouter|vertex(-ai)?"
    )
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

    def own_provider(self) -> str | None:
        """The provider that Cisco would call. It leaves that to LiteLLM, and the model's name."""
        named, model = provider_named(super().own_provider() or ""), self._chosen("model") or ""
        if self.base_url or (named and (named not in _LEFT_TO_THE_MODEL or self.model)):
            return named
        prefix, slash, _ = model.partition("/")
        meant = "bedrock-runtime" if prefix == "bedrock" else provider_named(prefix)
        if self.model:  # the table's, which is read as for any scanner where that can be done
            has_url = self._chosen("base_url") or self._variable(*self.url_variables("openai"))
            return meant if slash and meant not in PROVIDERS and not has_url else None
        if self._chosen("base_url"):  # which settles the host
            return named or (meant if slash and meant in PROVIDERS else None)
        if not slash:
            meant = next((it for it, form in _BARE_MODELS.items() if re.match(form, model)), named)
        if named and named != meant:
            raise SetupError(
                f"SKILL_SCANNER_LLM_PROVIDER says {named}, but to Cisco the model {model} means "
                f"{meant}. Add provider to its table, or make the two agree."
            )
        return meant

    def drops_prefix(self, prefix: str, provider: str) -> bool:
        """Also true for "openai/" in Cisco's own variable, which names only an API."""
        is_route = self.model is None and prefix == "openai" and provider.startswith("openai")
        return is_route or super().drops_prefix(prefix, provider)

    def url_variables(self, provider: str) -> tuple[str, ...]:
        """None for Ollama as Cisco's own choice, which it always seeks on loopback."""
        is_own_choice = provider == "ollama" and not (self.provider or self.model)
        return () if is_own_choice else super().url_variables(provider)

    def allowance(self) -> float:
        calls = self.consensus_runs * (_DECOMPOSED_PASSES if self.decompose else 1)
        steps = self.meta * _META_SECONDS + self.adjudicate * _ADJUDICATION_SECONDS
        return _TRIES * (calls * _CALL_SECONDS + steps)

    def environment(self) -> dict[str, str]:
        endpoint = self.full_endpoint()
        model, provider = str(endpoint.model), "openai-compatible"
        if endpoint.base_url is None:  # its own set-up, with whatever keys that needs
            chosen = {"SKILL_SCANNER_LLM_MODEL": self.model} if self.model else {}
            if self.provider:
                chosen["SKILL_SCANNER_LLM_PROVIDER"] = self.provider
            return Profile.environment(self) | _QUIET_LITELLM | chosen
        if endpoint.speaks_anthropic:
            model, provider = f"anthropic/{model}", "anthropic"
        elif "/" in model:  # it drops one prefix, or takes it for a provider
            model = f"openai/{model}"
        return super().environment() | {
            "SKILL_SCANNER_LLM_PROVIDER": provider,
            "SKILL_SCANNER_LLM_MODEL": model,
            "SKILL_SCANNER_LLM_BASE_URL": endpoint.base_url,
        }


class CiscoReader(ReportReader):
    def explain(self, exception: str, message: str) -> Failed:
        if exception == "SkillLoadError":
            return failure(Outcome.REJECTED, "invalid_input", message)
        return super().explain(exception, message)

    def parse(self, report: str) -> Scan:
        document = load_json(report)
        said = text(dig(document, "max_severity"))
        if said not in VERDICTS or not isinstance(dig(document, "findings"), list):
            raise unknown_shape("Cisco's max_severity and findings")
        entries = [each for each in document["findings"] if isinstance(each, dict)]
        rules = {text(each.get("rule_id")) for each in entries}
        caveats = tuple(code for rule, code in _CAVEAT_RULES.items() if rule in rules)
        usage = dig(document, "llm_usage")
        return Scan(
            result=self._failure(document, said)
            or Scored(verdict=VERDICTS[said], said=said, score=SCORES[said], caveats=caveats),
            findings=tuple(map(_finding, entries[:MAX_FINDINGS])),
            effort=tokens(dig(usage, "input_tokens"), dig(usage, "output_tokens")),
        )

    def _failure(self, document: Any, said: str) -> Failed | None:
        """The failure in a report, if any. Cisco gives its static verdict if its model fails."""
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
        if self.uses_model and "llm_analyzer" not in used:
            if used == ["skill_loader"]:
                return failure(Outcome.REJECTED, "invalid_input", "It read no content.", said)
            return failure(Outcome.DEGRADED, "model_not_used", "The model was not asked.", said)
        return None


def _finding(entry: dict[str, Any]) -> Finding:
    rule, severity, file, line = map(entry.get, ("rule_id", "severity", "file_path", "line_number"))
    line = entry.get("line_in_file", line)  # from our driver
    return finding(
        rule, severity, file, line, with_category(entry.get("title"), entry.get("category"))
    )


def _errors(document: Any) -> dict[str, str]:
    """Each analyzer's error, from the four places where a report may show one."""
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
