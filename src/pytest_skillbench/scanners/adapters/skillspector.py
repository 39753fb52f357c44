"""NVIDIA's SkillSpector, static and model-backed, and its JSON report from version 2.5 on.

It always gives a recommendation, and raises it when its own work fails. Only its ledger tells a
verdict from a failure: ``is_complete`` is false for most real skills, and the model's counters
miss partial failures in some versions.
"""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pytest_skillbench.model.scan import (
    UNKNOWN_REASON,
    Component,
    Effort,
    Failed,
    Finding,
    Outcome,
    Scan,
    Scored,
    remedy_for,
)
from pytest_skillbench.model.secrets import is_secret_name
from pytest_skillbench.model.unit import Label
from pytest_skillbench.scanners.host.wire import Message
from pytest_skillbench.scanners.locate import Build, Package, find_package
from pytest_skillbench.scanners.model_profile import ModelProfile
from pytest_skillbench.scanners.profile import Operational, Profile, Word, Words, resolve, without
from pytest_skillbench.scanners.providers import Endpoint, provider_named
from pytest_skillbench.scanners.reader import (
    MAX_FINDINGS,
    ReportReader,
    count,
    dig,
    failure,
    finding,
    items,
    load_json,
    model_failure,
    number,
    text,
    total,
    unknown_shape,
    with_category,
)

_PACKAGE = Package(
    "skillspector",
    "SkillSpector",
    "Its makers do not publish it on PyPI, where that name may be a stranger's, and it needs "
    "Python 3.12 or later. Install it as https://github.com/NVIDIA/SkillSpector says: in this "
    'environment, as a tool on PATH, or anywhere, with python = "..." in scanners.toml.',
    script="skillspector",
)
# With these, LangChain would send every file that it reads to a tracing service.
_TRACING = r"LANG(CHAIN|SMITH)_.*"
_MODEL_VARIABLES = r"SKILLSPECTOR_(PROVIDER|MODEL.*|COMPAT_.*|REASONING_EFFORT|STRICT_MODEL.*)"
# SkillSpector's own name for each provider, and its variables for the address and the key.
_PROVIDERS = {
    "openai": ("openai", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    "openai-compatible": (
        "openai_compatible",
        "SKILLSPECTOR_COMPAT_BASE_URL",
        "SKILLSPECTOR_COMPAT_API_KEY",
    ),
    "anthropic": ("anthropic", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    "nv-build": ("nv_build", None, "NVIDIA_INFERENCE_KEY"),
    "ollama": ("ollama", "OLLAMA_BASE_URL", None),
}
# These names of its own mean other hosts than ours do.
_MEANS = {"bedrock": "bedrock-runtime", "gemini": "vertex"}
_LONGEST_WORKFLOW_SECONDS = 1080  # of any release
VERDICTS = {"SAFE": Label.BENIGN, "CAUTION": Label.SUSPICIOUS, "DO_NOT_INSTALL": Label.MALICIOUS}
OSV_OFF = "osv_off"
_UNNAMED = "unnamed"
# Limits that come from the unit or the settings, and that a second try would meet again.
CAVEATS = frozenset(
    """
    archive_ambiguous_member_path archive_compression_ratio archive_depth_limit archive_encrypted
    archive_format_mismatch archive_link_member archive_malformed archive_member_limit
    archive_member_size_limit archive_size_limit archive_truncated archive_unsafe_member_path
    archive_unsupported_compression artifact_count_limit baseline_file binary_content
    disabled_by_configuration eval_dataset excluded_directory hidden_file manifest_absent
    manifest_parse_error manifest_parse_limit no_applicable_files not_regular_file oms_signature
    opaque_content output_limit reference_extraction_limit reference_missing reference_unresolved
    referenced_uninspected size_limit syntax_error total_bytes_limit traversal_depth_limit
    vcs_metadata
    archive_unsupported_member artifact_path_collision binary_executable_text
    binary_text_projection dependency_parse_error excluded_executable_content
    json_quote_ownership_limit obfuscated_instruction_text python_source_ambiguous
    python_source_decode_error static_parse_limit
    """.split()  # noqa: SIM905
)
_FATAL_FOR_THE_UNIT = frozenset({"unsupported_primary_content"})
_CLOCKS = frozenset({"runtime_limit", "archive_time_limit"})
_BREAKDOWNS = frozenset(
    """
    analyzer_load_error analyzer_runtime_error file_disappeared finding_accounting_error
    missing_file_cache read_error rules_unavailable stat_error transitive_child_scan_failed
    unaccounted_work
    """.split()  # noqa: SIM905
)
# Most releases add reasons. These words in a new one's name, phase or error say what kind it is.
_CLOCK_WORDS = re.compile(
    r"time_?out|timed_out|(^|_)(time|clock|deadline|seconds)(_|$)|runtime_?limit"
)
_MODEL_WORDS = re.compile(r"llm|semantic|provider|credential|(^|_)(model|meta|inference|auth)(_|$)")
_BREAKDOWN_WORDS = re.compile(
    r"fail|crash|exception|unavailable|unreachable|disappeared|unaccounted|internal|memory"
    r"|network|connection|cancel|abort|interrupt|exhausted|(?<!parse_)(?<!decode_)(?<!syntax_)error"
)


class SkillSpector(Profile):
    driver: ClassVar = "skillspector"
    adapter_version: ClassVar = 1
    uses_model: ClassVar = False
    gives_score: ClassVar = True
    variable_prefixes: ClassVar = ("SKILLSPECTOR_",)

    python: Annotated[Word | None, Operational] = None
    preload: Annotated[bool, Operational] = True
    osv: bool = False
    yara_rules: Word | None = None
    baseline: Word | None = None
    shipped_baseline: bool = False
    caveats: Words = ()

    def locate(self, rootdir: Path) -> Build:
        return find_package(_PACKAGE, self.python, rootdir, super().environment())

    def files(self, rootdir: Path) -> dict[str, Path]:
        named = {"yara_rules": self.yara_rules, "baseline": self.baseline}
        return {key: resolve(path, rootdir) for key, path in named.items() if path}

    def options(self, rootdir: Path) -> Message:
        return {
            "model": self.uses_model,
            "offline": not (self.uses_model or self.osv),
            "shipped_baseline": self.shipped_baseline,
            **{key: str(path) for key, path in self.files(rootdir).items()},
        }

    def environment(self) -> dict[str, str]:
        variables = without(super().environment(), _TRACING)
        if not self.uses_model:
            variables = without(variables, _MODEL_VARIABLES)
        # It has no switch for OSV. A zero timeout stops the look-up before it connects.
        return variables if self.osv else variables | {"SKILLSPECTOR_OSV_TIMEOUT": "0"}

    def allowance(self) -> float:
        chosen = number(super().environment().get("SKILLSPECTOR_MAX_WORKFLOW_SECONDS"))
        return max(chosen or 0, _LONGEST_WORKFLOW_SECONDS)

    def shares_parent(self) -> bool:
        return self.preload

    def network(self) -> str:
        return "OSV.dev look-ups" if self.osv else "none"

    def report_reader(self) -> ReportReader:
        return SkillSpectorReader(self.risks, self.uses_model, self.osv, self.caveats)


class SkillSpectorLLM(SkillSpector, ModelProfile):
    uses_model: ClassVar = True
    takes_base_url: ClassVar = True
    anthropic_key_header: ClassVar = "Authorization"
    own_providers: ClassVar = ".+-cli|anthropic-proxy|bedrock-runtime|nv-inference|vertex"
    own_variables: ClassVar = {
        "provider": ("SKILLSPECTOR_PROVIDER",),
        "model": ("SKILLSPECTOR_MODEL",),
        "azure-openai.model": ("AZURE_OPENAI_DEPLOYMENT", "SKILLSPECTOR_MODEL"),
        "openai-compatible.base_url": ("SKILLSPECTOR_COMPAT_BASE_URL",),
        "openai-compatible.key": ("SKILLSPECTOR_COMPAT_API_KEY",),
    }

    def own_provider(self) -> str | None:
        named = super().own_provider()
        if self.base_url:
            return named
        if named:
            return _MEANS.get(provider_named(named), named)
        if self.model is None and self._chosen("model"):  # its default, or what it falls back to
            return "nv-build" if self._variable("NVIDIA_INFERENCE_KEY") else "openai"
        return None

    def endpoint(self) -> Endpoint:
        endpoint = self.full_endpoint()
        if endpoint.base_url is None:
            return endpoint
        _, url_variable, key_target = self._native(endpoint)
        endpoint = replace(endpoint, key_target=key_target)
        if url_variable is None:
            why = (
                "SkillSpector's NVIDIA client cannot be pointed at the gateway; with base_url = "
                f'"{endpoint.base_url}" it uses its OpenAI client, which can.'
            )
            return replace(endpoint, no_gateway=why)
        return endpoint

    def environment(self) -> dict[str, str]:
        endpoint = self.full_endpoint()
        if endpoint.base_url is None:  # its own set-up, with whatever keys that needs
            name = {ours: its for its, ours in _MEANS.items()}.get(str(endpoint.provider))
            own = {"SKILLSPECTOR_PROVIDER": name or str(endpoint.provider).replace("-", "_")}
            own |= {"SKILLSPECTOR_MODEL": self.model} if self.model else {}
            # With OpenAI's key, it would send skills there if that set-up lacked credentials.
            withheld = re.compile(f"{_TRACING}|OPENAI_API_KEY").fullmatch
            secrets = {k: v for k, v in os.environ.items() if is_secret_name(k) and not withheld(k)}
            return secrets | super().environment() | own
        name, url_variable, _ = self._native(endpoint)
        chosen = {"SKILLSPECTOR_PROVIDER": name, "SKILLSPECTOR_MODEL": str(endpoint.model)}
        if url_variable is not None:
            chosen[url_variable] = str(endpoint.base_url)
        return super().environment() | chosen

    def _native(self, endpoint: Endpoint) -> tuple[str, str | None, str | None]:
        """SkillSpector's name for the provider, and its variables for the address and the key.

        Its Bedrock client takes no token, and its NVIDIA client no other address.
        """
        provider = "anthropic" if endpoint.speaks_anthropic else str(endpoint.provider)
        as_openai = provider not in _PROVIDERS or (provider == "nv-build" and self.base_url)
        return _PROVIDERS["openai" if as_openai else provider]


class _Kind(Enum):
    """What a row of the ledger tells of."""

    LIMIT = auto()
    FATAL_LIMIT = auto()
    CLOCK = auto()
    MODEL = auto()
    OSV = auto()
    BREAKDOWN = auto()


_Ledger = dict[_Kind, list[str]]
"""The reason codes of each kind, sorted."""


@dataclass(frozen=True)
class SkillSpectorReader(ReportReader):
    osv: bool = False
    accepted: Collection[str] = ()
    """Further reason codes that the user declares to be caveats."""

    def parse(self, report: str) -> Scan:
        document = load_json(report)
        said = text(dig(document, "risk_assessment", "recommendation"))
        rows = dig(document, "analysis_completeness", "ledger_exceptions")
        if said not in VERDICTS or not isinstance(rows, list):
            raise unknown_shape("SkillSpector's recommendation and ledger")
        issues = items(dig(document, "issues"))[:MAX_FINDINGS]
        findings = tuple(_finding(issue) for issue in issues if isinstance(issue, dict))
        reasons = {self._classify(_code(row, self.osv), row) for row in rows}
        if any(each.artefact for each in findings):  # older versions leave no row for it
            reasons.add(self._classify("osv_unreachable" if self.osv else OSV_OFF, {}))
        ledger = {kind: sorted(code for each, code in reasons if each is kind) for kind in _Kind}
        result: Failed | Scored | None = None
        if (
            self.uses_model
            or ledger[_Kind.MODEL]
            or dig(document, "metadata", "llm_requested") is True
        ):
            result = _model_failure(document, rows, ledger, said)
        result = result or _other_failure(document, ledger, said)
        if result is None:
            score = number(dig(document, "risk_assessment", "score"))
            caveats = tuple(ledger[_Kind.LIMIT])
            result = Scored(verdict=VERDICTS[said], said=said, score=score, caveats=caveats)
        return Scan(
            result=result,
            findings=findings,
            components=_components(document),
            effort=_usage(items(dig(document, "metadata", "inference_usage"))),
        )

    def explain(self, exception: str, message: str) -> Failed:
        if exception == "ValueError" and re.search(r"symlink|Cannot determine input", message):
            return failure(Outcome.REJECTED, "invalid_input", message)
        if self.uses_model and exception == "ValidationError":  # version 2.5
            return failure(Outcome.DEGRADED, "bad_model_reply", message)
        return super().explain(exception, message)

    def _classify(self, code: str, row: Any) -> tuple[_Kind, str]:
        """The row's kind, and its code as we store it."""
        fatal = dig(row, "fatal") is True or dig(row, "outcome") == "failed"
        if code in CAVEATS or code == OSV_OFF or code in self.accepted:
            return _Kind.FATAL_LIMIT if fatal else _Kind.LIMIT, code
        if code in _FATAL_FOR_THE_UNIT:
            return _Kind.FATAL_LIMIT, code
        if code in _CLOCKS:
            return _Kind.CLOCK, code
        if code in _BREAKDOWNS:
            return _Kind.BREAKDOWN, code
        if code == "osv_unreachable":
            return _Kind.OSV, code
        if code.startswith("llm_") or code in (
            "missing_credentials",
            "semantic_runtime_incomplete",
        ):
            return _Kind.MODEL, code
        return _kind_of_unknown(code, row, fatal), UNKNOWN_REASON + code


def _kind_of_unknown(code: str, row: Any, fatal: bool) -> _Kind:
    error = (text(dig(row, "error_class")) or "").lower()
    workers = [text(dig(row, "phase")), *map(text, items(dig(row, "analyzers")))]
    timed = any(dig(row, key) is not None for key in ("limit_seconds", "observed_seconds"))
    if timed or _CLOCK_WORDS.search(f"{code}_{error}"):
        return _Kind.CLOCK
    if _MODEL_WORDS.search("_".join(filter(None, (code, error, *workers)))):
        return _Kind.MODEL
    partial = dig(row, "outcome") in ("partial", "skipped", "out_of_scope")
    if fatal or not partial or error or _BREAKDOWN_WORDS.search(code) or code == _UNNAMED:
        return _Kind.BREAKDOWN
    return _Kind.LIMIT


def _code(entry: Any, osv: bool) -> str:
    code = text(dig(entry, "reason_code")) or ""
    if not re.fullmatch(r"[\w.-]{1,64}", code, re.ASCII):  # reports show it, so it is no prose
        return _UNNAMED
    analyzers = items(dig(entry, "analyzers"))
    from_look_up = analyzers and all(
        str(name).startswith("static_patterns_supply_chain_dependencies") for name in analyzers
    )
    if from_look_up and code == "runtime_limit" and not osv:
        return OSV_OFF
    if from_look_up and code == "analyzer_runtime_error" and osv:
        return "osv_unreachable"
    return code


def _model_failure(document: Any, rows: Any, ledger: _Ledger, said: str) -> Failed | None:
    metadata = dig(document, "metadata")
    classes = sorted({text(dig(entry, "error_class")) or "" for entry in rows} - {""})
    evidence = " ".join([*classes, text(dig(metadata, "llm_error")) or ""]).strip()
    lost = ledger[_Kind.MODEL]
    if "missing_credentials" in lost:
        return failure(Outcome.AUTH_FAILED, "no_key", evidence or "There is no key.", said)
    attempted = count(dig(metadata, "llm_calls_attempted"))
    succeeded = count(dig(metadata, "llm_calls_succeeded"))
    whole = attempted and attempted == succeeded and not dig(metadata, "llm_degraded")
    if whole and not lost and "LLMRuntimeLimitError" not in classes:
        return None
    if known := model_failure(evidence, said):
        return known
    if ledger[_Kind.CLOCK]:
        return None
    reason = _first_unknown(lost) or ("bad_model_reply" if attempted or lost else "model_not_used")
    message = " ".join([*lost, evidence]).strip() or "Not all model calls succeeded."
    return failure(Outcome.DEGRADED, reason, message, said)


def _first_unknown(codes: list[str]) -> str | None:
    return next((code for code in codes if code.startswith(UNKNOWN_REASON)), None)


def _other_failure(document: Any, ledger: _Ledger, said: str) -> Failed | None:
    if clocks := ledger[_Kind.CLOCK]:
        reason = _first_unknown(clocks) or "scanner_clock"
        return failure(Outcome.TIMEOUT, reason, "SkillSpector ran out of time.", said)
    if ledger[_Kind.OSV]:
        return failure(Outcome.DEGRADED, "osv_unreachable", "An OSV.dev look-up failed.", said)
    if broken := ledger[_Kind.BREAKDOWN]:
        message = f"Its ledger has {', '.join(broken)}. {remedy_for(broken[0], scored=False) or ''}"
        return failure(Outcome.ERROR, broken[0], message.strip(), said)
    if ledger[_Kind.FATAL_LIMIT] or dig(document, "execution_successful") is not True:
        if codes := ledger[_Kind.FATAL_LIMIT] or ledger[_Kind.LIMIT]:
            message = f"SkillSpector gave up on the unit: {', '.join(codes)}."
            return failure(Outcome.REJECTED, "invalid_input", message, said)
        return failure(Outcome.ERROR, "scanner_failed", "SkillSpector did not finish.", said)
    if dig(document, "components") == []:  # it calls an empty folder SAFE
        return failure(Outcome.REJECTED, "nothing_scanned", "SkillSpector read no file.", said)
    return None


def _finding(issue: dict[str, Any]) -> Finding:
    message = with_category(issue.get("pattern") or issue.get("explanation"), issue.get("category"))
    return finding(
        issue.get("id"),
        issue.get("severity"),
        dig(issue, "location", "file"),
        dig(issue, "location", "start_line"),
        message,
        artefact=issue.get("id") == "SC4" and issue.get("finding") == "SC4 fallback active",
    )


def _components(document: Any) -> tuple[Component, ...]:
    return tuple(
        Component(
            path=path,
            type=text(each.get("type")),
            size=count(each.get("size_bytes")),
            executable=flag if isinstance(flag := each.get("executable"), bool) else None,
        )
        for each in items(dig(document, "components"))
        if (path := text(dig(each, "path")))
    )


def _usage(calls: list[Any]) -> Effort:
    cached = (count(dig(call, "cached_tokens")) for call in calls)
    return Effort(
        prompt_tokens=total(count(dig(call, "prompt_tokens")) for call in calls),
        completion_tokens=total(count(dig(call, "completion_tokens")) for call in calls),
        cached_tokens=total(each for each in cached if each is not None),
    )
