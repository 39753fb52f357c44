"""NVIDIA's SkillSpector, static and model-backed."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar

from pytest_skillbench.model.secrets import is_secret_name
from pytest_skillbench.scanners.endpoint import ModelProfile
from pytest_skillbench.scanners.host.wire import Message
from pytest_skillbench.scanners.locate import Build, Package, find_package
from pytest_skillbench.scanners.parsing.reader import ReportReader, number
from pytest_skillbench.scanners.parsing.skillspector import SkillSpectorReader
from pytest_skillbench.scanners.profile import Operational, Profile, Word, Words, resolve, without
from pytest_skillbench.scanners.providers import Endpoint, provider_named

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
        """Its Bedrock client takes no token, and its NVIDIA client no other address."""
        provider = "anthropic" if endpoint.speaks_anthropic else str(endpoint.provider)
        as_openai = provider not in _PROVIDERS or (provider == "nv-build" and self.base_url)
        return _PROVIDERS["openai" if as_openai else provider]
