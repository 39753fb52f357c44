"""The keys of a model-backed profile, and the endpoint that they and the environment come to."""

import importlib.util
import os
import re
import sys
from dataclasses import dataclass
from typing import Annotated, ClassVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.scanners.locate import ScannerMissingError
from pytest_skillbench.scanners.profile import (
    Amount,
    CommandLine,
    ModelCalls,
    Operational,
    Price,
    Profile,
    Variable,
    Word,
)

DEFAULT_RETRIES = 2
# In a process of its own, so that each token is signed with whatever the AWS chain holds by then.
_MINT_BEDROCK_TOKEN = (
    "import sys, aws_bedrock_token_generator as g; print(g.provide_token(sys.argv[1]))"
)


@dataclass(frozen=True)
class Provider:
    url: str | None
    key_variable: str | None
    url_variable: str | None = None


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "openai-compatible": Provider(None, "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "anthropic": Provider("https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    "bedrock": Provider("https://bedrock-mantle.{region}.api.aws/v1", None),
    "nv-build": Provider("https://integrate.api.nvidia.com/v1", "NVIDIA_INFERENCE_KEY"),
    "ollama": Provider("http://localhost:11434/v1", None, "OLLAMA_BASE_URL"),
}


def checked_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be an http:// or https:// address")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("must hold no password or query, since it is stored with the run")
    return url.strip().rstrip("/")


Url = Annotated[str, AfterValidator(checked_url)]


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

    @property
    def host(self) -> str | None:
        return self.base_url and urlsplit(self.base_url).netloc


class ModelProfile(Profile):
    own_variables: ClassVar[dict[str, tuple[str, ...]]] = {}
    """The scanner's own variables for provider, model, base_url and key. The profile wins."""

    provider: Annotated[Word | None, Operational] = None
    model: Annotated[Word | None, Operational] = None
    base_url: Annotated[Url | None, Operational] = None
    region: Annotated[Word | None, Operational] = None
    key_variable: Annotated[Variable | None, Operational] = None
    credential_command: Annotated[CommandLine | None, Operational] = None
    check_credentials: Annotated[bool, Operational] = True
    refresh_seconds: Annotated[Amount, Field(gt=0), Operational] = 1800
    pause_seconds: Annotated[Amount | None, Operational] = None
    retries: Annotated[int | None, Field(ge=0, le=20), Operational] = None
    backoff_seconds: Annotated[Amount, Operational] = 5
    price: Annotated[Price | None, Operational] = None

    def endpoint(self) -> Endpoint | None:
        return self.full_endpoint()

    def model_calls(self) -> ModelCalls:
        usual = DEFAULT_RETRIES if self.has_endpoint() else 0
        return ModelCalls(
            usual if self.retries is None else self.retries,
            self.backoff_seconds,
            self.price,
            self.refresh_seconds,
            self.pause_seconds,
            self.check_credentials,
        )

    def has_endpoint(self) -> bool:
        return True

    def key_target(self, provider: str) -> str | None:
        return self.key_variable or PROVIDERS[provider].key_variable

    def full_endpoint(self) -> Endpoint:
        provider = (self._chosen("provider") or "openai").lower().replace("_", "-")
        if provider not in PROVIDERS:
            raise SetupError(f"unknown provider {provider!r}. {suggestion(provider, PROVIDERS)}")
        if not (model := self._chosen("model")):
            names = self.own_variables.get("model", ())
            other_way = f", or set {names[0]}" if names else ""
            raise SetupError(f'no model is chosen. Add model = "..." to its table{other_way}.')
        command = self.credential_command
        if provider == "bedrock" and command is None and self.key_variable is None:
            command = self._bedrock_command()
        sources = () if command else self._key_variables(provider)
        url = self._base_url(provider)
        return Endpoint(provider, model, url, sources, command, self.key_target(provider))

    def bedrock_url(self) -> str:
        return str(PROVIDERS["bedrock"].url).format(region=self._region())

    def _own(self, key: str, provider: str = "") -> tuple[str, ...]:
        return self.own_variables.get(f"{provider}.{key}", self.own_variables.get(key, ()))

    def _variable(self, *names: str | None) -> str | None:
        values = ((os.environ | self.env).get(name, "").strip() for name in names if name)
        return next(filter(None, values), None)

    def _chosen(self, key: str) -> str | None:
        return getattr(self, key) or self._variable(*self._own(key))

    def _key_variables(self, provider: str) -> tuple[str, ...]:
        if self.key_variable:
            return (self.key_variable,)
        own, usual = self._own("key", provider), PROVIDERS[provider].key_variable
        # The scanner's own default host is not ours, and a key must never go to the wrong one.
        if self._variable(*own) and not (self._chosen("provider") or self._chosen("base_url")):
            raise SetupError(
                f"{own[0]} is set, and nothing says whose key it is. Add provider or base_url "
                "to its table."
            )
        return (*own, usual) if usual else ()

    def _base_url(self, provider: str) -> str:
        if self.base_url:
            return self.base_url
        if provider == "bedrock":
            return self.bedrock_url()
        usual = PROVIDERS[provider]
        url = self._variable(*self._own("base_url", provider), usual.url_variable) or usual.url
        if url is None:
            raise SetupError(f'provider {provider!r} needs base_url = "https://..." in its table.')
        try:
            return checked_url(url)
        except ValueError as error:
            raise SetupError(f"the base URL in the environment {error}.") from None

    def _region(self) -> str:
        region = self.region or self._variable("AWS_REGION", "AWS_DEFAULT_REGION")
        if not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", region or ""):
            raise SetupError('Bedrock needs a region, as in region = "us-east-2", or AWS_REGION.')
        return str(region)

    def _bedrock_command(self) -> tuple[str, ...]:
        if importlib.util.find_spec("aws_bedrock_token_generator") is None:
            raise ScannerMissingError(
                "Bedrock tokens need the extra bedrock: pip install aws-bedrock-token-generator."
            )
        return (sys.executable, "-P", "-c", _MINT_BEDROCK_TOKEN, self._region())
