"""The model providers that a profile can name, and the endpoint that its calls go to."""

import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from pytest_skillbench.model.errors import SetupError


@dataclass(frozen=True)
class Provider:
    url: str | None
    key_variable: str | None
    url_variables: tuple[str, ...] = ()
    route: str = ""
    """Added to an address that names only a host."""


# LiteLLM and LangChain, on which the built-in scanners stand, also read the names with API_BASE.
_OPENAI_URLS = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY", _OPENAI_URLS),
    "openai-compatible": Provider(None, "OPENAI_API_KEY", _OPENAI_URLS),
    "anthropic": Provider(
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"),
    ),
    "azure-openai": Provider(
        None, "AZURE_OPENAI_API_KEY", ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"), "/openai/v1"
    ),
    "bedrock": Provider(None, None),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        route="/v1beta/openai",
    ),
    "nv-build": Provider("https://integrate.api.nvidia.com/v1", "NVIDIA_INFERENCE_KEY"),
    "ollama": Provider("http://localhost:11434/v1", None, ("OLLAMA_BASE_URL",), "/v1"),
}
# LiteLLM's names, which Cisco's users put before a model, and other spellings of ours.
_ALIASES = {
    "azure": "azure-openai",
    "bedrock-mantle": "bedrock",
    "custom-openai": "openai-compatible",
    "nvidia-nim": "nv-build",
    "ollama-chat": "ollama",
}
_ON_BEDROCKS_OPENAI_ROUTE = re.compile(r"(.*[./])?(gpt-(?!oss)|gemma-4|grok-)")
_CLAUDE_ON_BEDROCK = re.compile(
    r"(?:[a-z-]+\.)?(anthropic\.claude-.+?)(?:-\d{8})?(?:-v\d(?::\d)?)?"
)


@dataclass(frozen=True)
class Endpoint:
    """Where model calls go, and where their key comes from. A command may leave any part open."""

    provider: str | None
    model: str | None
    base_url: str | None
    key_variables: tuple[str, ...]
    """The first that is set holds the key. Empty if none is needed, or a command gives it."""
    credential_command: tuple[str, ...] | None
    key_target: str | None
    """The variable in which the scanner gets the key."""
    no_gateway: str | None = None
    """Why a built-in scanner's calls cannot pass through the gateway, if so."""

    @property
    def host(self) -> str | None:
        return self.base_url and urlsplit(self.base_url).netloc

    @property
    def speaks_anthropic(self) -> bool:
        """Whether it serves Anthropic's Messages API, and not OpenAI's."""
        on_bedrock = self.provider == "bedrock" and str(self.base_url).endswith("/anthropic")
        return on_bedrock or self.provider == "anthropic"

    def key_variable(self) -> str:
        """The variable that holds the key. Raises SetupError."""
        for name in self.key_variables:
            if os.environ.get(name, "").strip():
                return name
        names = " or ".join(self.key_variables)
        raise SetupError(f"there is no key. Set {names}, or add a credential_command.")


def provider_named(name: str) -> str:
    """A provider's name in our spelling. It need not be one that we know."""
    name = name.lower().replace("_", "-")
    return _ALIASES.get(name, name)


def bedrock_place(url: str, model: str) -> tuple[str, str]:
    """The address and the name by which Bedrock's Mantle serves a model, on the host of ``url``.

    A wrong route can answer 401. Claude goes by its bare name, with no region, date or version.
    """
    claude = _CLAUDE_ON_BEDROCK.fullmatch(model)
    if not urlsplit(url).path:
        for_openai = "/openai/v1" if _ON_BEDROCKS_OPENAI_ROUTE.match(model) else "/v1"
        url += "/anthropic" if claude else for_openai
    return url, claude[1] if claude and url.endswith("/anthropic") else model


def is_openai(url: str) -> bool:
    return (urlsplit(url).hostname or "").endswith("api.openai.com")
