"""The keys of a model-backed profile, and the endpoint that they and the environment come to."""

import importlib.util
import os
import re
import sys
from dataclasses import replace
from typing import Annotated, ClassVar, Self
from urllib.parse import urlsplit

import regex
from pydantic import AfterValidator, Field, PrivateAttr

from pytest_skillbench.model.calls import Price
from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.scanners.locate import ScannerMissingError
from pytest_skillbench.scanners.profile import (
    Amount,
    CommandLine,
    ModelCalls,
    Operational,
    Profile,
    Variable,
    Word,
    Words,
)
from pytest_skillbench.scanners.providers import (
    PROVIDERS,
    Endpoint,
    bedrock_place,
    is_openai,
    provider_named,
)

DEFAULT_RETRIES = 2
# In a process of its own, so that each token is signed with whatever the AWS chain holds by then.
_MINT_BEDROCK_TOKEN = (
    "import sys, aws_bedrock_token_generator as g; print(g.provide_token(sys.argv[1]))"
)


def checked_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be an http:// or https:// address")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("must hold no password or query, since it is stored with the run")
    return url.strip().rstrip("/")


def _checked_patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for pattern in patterns:
        try:
            regex.compile(pattern)
        except regex.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return patterns


Url = Annotated[str, AfterValidator(checked_url)]


class ModelProfile(Profile):
    """A profile with the keys that choose a model, its address and its key."""

    own_variables: ClassVar[dict[str, tuple[str, ...]]] = {}
    """The scanner's own variables for provider, model, base_url and key. The profile wins."""
    own_providers: ClassVar[str] = ""
    """A pattern for the providers that only the scanner's own set-up can reach."""
    anthropic_key_header: ClassVar[str] = "x-api-key"
    """Where its Anthropic client puts the key. The check must do the same, or it proves nothing."""
    takes_base_url: ClassVar[bool] = False
    """The adapter hands ``endpoint().base_url`` to the scanner, which can so use the gateway."""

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
    gateway: Annotated[bool, Operational] = True
    base_url_variable: Variable | None = None
    volatile: Annotated[Words, AfterValidator(_checked_patterns), Operational] = ()
    _routed: Endpoint | None = PrivateAttr(None)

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

    def uploads_to(self, endpoint: Endpoint | None) -> str | None:
        if endpoint and endpoint.no_gateway and endpoint.base_url is None:
            return f"the scanner's {endpoint.provider} provider"
        return super().uploads_to(endpoint)

    def uses_gateway(self, endpoint: Endpoint | None) -> bool:
        if endpoint is None or endpoint.base_url is None or endpoint.no_gateway:
            return False
        return self.gateway and (self.takes_base_url or self.base_url_variable is not None)

    def through(self, endpoint: Endpoint, url: str) -> Self:
        """A copy that gives its scanner this address in the place of the endpoint's."""
        routed = self.model_copy()
        routed._routed = replace(endpoint, base_url=url)
        return routed

    @property
    def routed_url(self) -> str | None:
        return self._routed.base_url if self._routed else None

    def given_url(self) -> str | None:
        """The model's address for a scanner with no provider, from its table or its variable."""
        if self.base_url or self.base_url_variable is None:
            return self.base_url
        if url := self._variable(self.base_url_variable):
            return _url_from_environment(url)
        raise SetupError(
            f'base_url_variable needs the model\'s real address. Add base_url = "https://..." '
            f"or provider to its table, or set {self.base_url_variable}."
        )

    def full_endpoint(self) -> Endpoint:
        """Works out provider, model, address and key from the table and the environment."""
        if self._routed is not None:
            return self._routed
        if self.takes_base_url and self.base_url_variable:
            raise SetupError("base_url_variable is for a command or a callable. Leave it out.")
        provider, model = self._provider_and_model()
        if provider not in PROVIDERS:
            return self._own_set_up(provider)
        if not model:
            names = self.own_variables.get("model", ())
            other_way = f", or set {names[0]}" if names else ""
            raise SetupError(f'no model is chosen. Add model = "..." to its table{other_way}.')
        command = self.credential_command
        if provider == "bedrock" and command is None and self.key_variable is None:
            command = self._bedrock_command()
        sources = () if command else self._key_variables(provider, model)
        url = self._base_url(provider)
        if provider == "bedrock":
            url, model = bedrock_place(url, model)
        if is_openai(url):
            model = model.removeprefix("openai/")
            self._check_all_are_openais(model)
        return Endpoint(provider, model, url, sources, command, self.key_target(provider))

    def _own_set_up(self, provider: str) -> Endpoint:
        """The endpoint of a provider that only the scanner can reach. Raises SetupError."""
        unknown = f"unknown provider {provider!r}. {suggestion(provider, PROVIDERS)}"
        if not self.own_providers:
            raise SetupError(unknown)
        if self.gateway and not re.fullmatch(self.own_providers, provider):
            raise SetupError(
                f"{unknown} The gateway cannot follow it. If the scanner knows it, add "
                "gateway = false, and the scanner reaches it by its own set-up."
            )
        if self.base_url:
            raise SetupError(
                f"the scanner reaches {provider} by its own set-up, which ignores base_url. Leave "
                'that out, or use provider = "openai-compatible".'
            )
        why = f"The scanner reaches {provider} by its own set-up, and not through the gateway."
        return Endpoint(provider, self._chosen("model"), None, (), None, None, why)

    def _check_all_are_openais(self, model: str) -> None:
        """Raises SetupError if any of the scanner's models, bound for OpenAI, is another's."""
        foreign = [model] * ("/" in model) + [
            f"{name}={value}"
            for name, value in (os.environ | self.env).items()
            if name.startswith(self.variable_prefixes)
            and "MODEL" in name
            and name not in self._own("model")
            and "/" in value
            and provider_named(value.partition("/")[0]) in PROVIDERS.keys() - {"openai"}
        ]
        if foreign:
            raise SetupError(
                f"{foreign[0]} is not one of OpenAI's models, so nothing is sent there. Add its "
                "provider or base_url to the scanner's table."
            )

    def _provider_and_model(self) -> tuple[str, str | None]:
        """The provider and the model's name.

        A prefix, as in ollama/llama3, chooses the provider where nothing else does. Otherwise it
        is a part of the name, as in openai/gpt-oss-120b at NVIDIA or OpenRouter.
        """
        named = self.provider or self.own_provider()
        provider = provider_named(named or "openai")
        model = self.model or self._variable(*self._own("model", provider))
        prefix, _, rest = (model or "").partition("/")
        if not rest:
            return provider, model
        if self.drops_prefix(prefix, provider):
            return provider, rest
        has_url = self._chosen("base_url") or self._variable(*self.url_variables("openai"))
        if provider_named(prefix) in PROVIDERS and not (named or has_url):
            return provider_named(prefix), rest
        return provider, model

    def own_provider(self) -> str | None:
        """Whom the scanner itself would call, by its own settings. None if they do not say."""
        return self._chosen("provider")

    def drops_prefix(self, prefix: str, provider: str) -> bool:
        """Whether a model's prefix only repeats the provider."""
        return provider != "openai" and provider_named(prefix) == provider

    def url_variables(self, provider: str) -> tuple[str, ...]:
        """The provider's variables for its address, which come after the scanner's own."""
        return PROVIDERS[provider].url_variables

    def _own(self, key: str, provider: str = "") -> tuple[str, ...]:
        return self.own_variables.get(f"{provider}.{key}", self.own_variables.get(key, ()))

    def _variable(self, *names: str | None) -> str | None:
        values = ((os.environ | self.env).get(name, "").strip() for name in names if name)
        return next(filter(None, values), None)

    def _chosen(self, key: str) -> str | None:
        return getattr(self, key) or self._variable(*self._own(key))

    def _key_variables(self, provider: str, model: str) -> tuple[str, ...]:
        if self.key_variable:
            return (self.key_variable,)
        own, usual = self._own("key", provider), PROVIDERS[provider].key_variable
        # The scanner's own default host is not ours, and a key must never go to the wrong one.
        named = self.provider or self.own_provider() or self._chosen("base_url")
        said = named or model != self._chosen("model")
        if self._variable(*own) and not said:
            raise SetupError(
                f"{own[0]} is set, and nothing says whose key it is. Add provider or base_url "
                "to its table."
            )
        return (*own, usual) if usual else ()

    def _base_url(self, provider: str) -> str:
        usual, url = PROVIDERS[provider], self.base_url
        own = self.base_url_variable, *self._own("base_url", provider)
        if url is None and provider == "bedrock" and not self._variable(*own):
            return f"https://bedrock-mantle.{self._region()}.api.aws"
        if url is None and (found := self._variable(*own, *self.url_variables(provider))):
            url = _url_from_environment(found)
        if (url := url or usual.url) is None:
            raise SetupError(f'provider {provider!r} needs base_url = "https://..." in its table.')
        return url if urlsplit(url).path else url + usual.route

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


def _url_from_environment(url: str) -> str:
    try:
        return checked_url(url)
    except ValueError as error:
        raise SetupError(f"the base URL in the environment {error}.") from None
