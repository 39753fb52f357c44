"""The keys of every scanner's table, and what an adapter works out from them.

A profile only describes. ``locate`` finds the scanner's code, ``fingerprint`` hashes it, a driver
calls it, and a ``ReportReader`` reads its answer.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from pytest_skillbench.model.base import Settings
from pytest_skillbench.model.calls import Price
from pytest_skillbench.model.secrets import Secrets, is_secret_name, typed_secrets
from pytest_skillbench.scanners.host.wire import Message
from pytest_skillbench.scanners.locate import Build
from pytest_skillbench.scanners.providers import Endpoint
from pytest_skillbench.scanners.reader import ReportReader, text
from pytest_skillbench.scanners.sandbox.overlay import Overlay

ORDINARY_VARIABLE = re.compile(
    r"PATH|HOME|LANG|LANGUAGE|LC_\w+|TZ|LD_LIBRARY_PATH|VIRTUAL_ENV|JAVA_HOME|NODE_PATH"
    r"|PYTHON(PATH|HOME|UTF8|IOENCODING|HASHSEED|NOUSERSITE|USERBASE|SAFEPATH)"
    r"|(PY|NOD|RB)ENV_(ROOT|VERSION)|ASDF_\w+|\w+_NUM_THREADS|LITELLM_(MODE|LOCAL_MODEL_COST_MAP)"
)
"""What programs need in order to be found, to start, and to read text as they do elsewhere."""
# PYTEST_CURRENT_TEST holds the unit's id, and so its label.
_WITHHELD = re.compile(r"PYTEST_.*|OLDPWD")


class Operational:
    """Marks a key that changes no verdict, or that the fingerprint covers in another way."""


def _no_nul(value: str) -> str:
    if "\0" in value:
        raise ValueError("must not hold a NUL character")
    return value


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("must be the name of an environment variable, not its value")
    return name


def _no_secrets(variables: dict[str, str]) -> dict[str, str]:
    """Refuses a secret in ``env``. An empty value is allowed, to hide the user's own."""
    for name in filter(variables.get, filter(is_secret_name, variables)):
        raise ValueError(f"{name} is a secret. Set it in the environment, not in this file")
    return variables


def _command_line(value: Any) -> Any:
    if not isinstance(value, list | tuple) or not value:
        raise ValueError('must be a list, as in ["program", "argument"]; no shell reads it')
    return value


Word = Annotated[str, BeforeValidator(lambda v: text(v) or v), AfterValidator(_no_nul)]
"""Text, which may be typed as a bare number or boolean."""
Words = Annotated[tuple[Word, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
CommandLine = Annotated[tuple[Word, ...], BeforeValidator(_command_line)]
Variable = Annotated[str, AfterValidator(_variable_name)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class ModelCalls:
    """How a scanner's use of a model is retried and paid for. The defaults suit a static one."""

    retries: int = 0
    backoff_seconds: float = 0
    price: Price | None = None
    refresh_seconds: float = 1800
    pause_seconds: float | None = None
    check_credentials: bool = False


@dataclass(frozen=True)
class Redirection:
    """Turns a scanner from the user's working tree to a temporary checkout."""

    variables: dict[str, str] = field(default_factory=dict)
    """These replace the inherited ones."""
    search_first: str = ""
    """Goes before PYTHONPATH, with its separator."""
    rootdir: Path | None = None
    """The user's own."""
    overlay: Overlay | None = None
    """Without one, only a Python process can be kept out of the tree."""


class Profile(Settings):
    """The keys that every scanner's table has. Each adapter is a subclass."""

    adapter_version: ClassVar[int]
    """Part of the fingerprint. Raise it when a change to the adapter's way of calling its scanner
    or of reading its reports could change a scored scan. That discards every stored scan."""
    driver: ClassVar[str]
    """The module of host/drivers that calls the scanner."""
    counts_tokens: ClassVar[bool] = True
    works_in_rootdir: ClassVar[bool] = False
    gives_score: ClassVar[bool | None] = None
    variable_prefixes: ClassVar[tuple[str, ...]] = ()
    """Environment variables that start so may change a verdict."""

    env: Annotated[dict[Variable, Word], AfterValidator(_no_secrets), Operational] = Field(
        default_factory=dict
    )
    secrets: Annotated[Words, Operational] = ()
    watch: Annotated[Words, Operational] = ()
    deterministic: Annotated[bool | None, Operational] = None
    reuse_days: Annotated[float | None, Field(ge=0), Operational] = None
    start_timeout: Annotated[Amount, Field(gt=0), Operational] = 300
    sandbox: Annotated[bool | None, Operational] = None
    sandbox_read: Annotated[Words, Operational] = ()
    risks: dict[str, Words] = Field(default_factory=dict)
    _redirection: Redirection = PrivateAttr(default_factory=Redirection)

    @property
    def redirection(self) -> Redirection:
        return self._redirection

    def redirected(self, redirection: Redirection) -> Self:
        copy = self.model_copy()
        copy._redirection = redirection
        return copy

    @model_validator(mode="after")
    def _holds_no_named_secret(self) -> Self:
        for name in self.env.keys() & set(self.secrets):
            raise ValueError(f"{name} is a secret. Set it in the environment, not in this file")
        return self

    def locate(self, rootdir: Path) -> Build:
        """Finds the scanner's code and version. Raises ScannerMissingError."""
        raise NotImplementedError

    def report_reader(self) -> ReportReader:
        raise NotImplementedError

    def endpoint(self) -> Endpoint | None:
        """Where its model calls go. None if the profile uses neither a model nor a key."""
        return None

    def uploads_to(self, endpoint: Endpoint | None) -> str | None:
        return endpoint.host if endpoint else None

    def uses_gateway(self, endpoint: Endpoint | None) -> bool:
        return False

    def model_calls(self) -> ModelCalls:
        return ModelCalls()

    def price_at(self, endpoint: Endpoint | None) -> Price | None:
        """The profile's price, or else the list price of its model."""
        price = self.model_calls().price
        return price or (Price.listed(endpoint.model, endpoint.base_url) if endpoint else None)

    def allowance(self) -> float:
        """The seconds that the scanner gives itself for a scan, or 0. The deadline outlasts it."""
        return 0

    def masker(self, endpoint: Endpoint | None) -> Secrets:
        """A masker for the scanner's secret variables, and any secret typed into its table."""
        secrets = Secrets((*self.secrets, *(endpoint.key_variables if endpoint else ())))
        for key, value in self:
            if key in ("command", "credential_command", "version_command") and value:
                words = value
            elif key == "watch":
                words = [os.environ.get(name, "") for name in self.watched_variables()]
            elif key == "env":
                words = value.values()
            else:
                words = [f"{key}={value}"] if value and is_secret_name(key) else []
            for secret in typed_secrets(words):
                secrets.add(secret)
        return secrets

    def watched_variables(self) -> set[str]:
        return {each.strip("${}") for each in self.watch if each.startswith("$")}

    def options(self, rootdir: Path) -> Message:
        """What the driver's ``start`` is given."""
        return {}

    def files(self, rootdir: Path) -> dict[str, Path]:
        """The keys that name a file or folder, whose content the fingerprint covers."""
        return {}

    def arguments(self) -> Sequence[str]:
        """The user's own arguments to the scanner, any of which may name a file that it reads."""
        return ()

    def has_score(self) -> bool | None:
        """Whether the scanner gives scores. None where only its output can tell."""
        return self.gives_score

    def shares_parent(self) -> bool:
        """Whether workers may fork it from one process that has it loaded."""
        return False

    def declares_inputs(self) -> bool:
        """Whether the fingerprint covers all that its verdicts depend on."""
        return True

    def network(self) -> str:
        """What it contacts besides a model. With "none", its answers cannot drift."""
        return "none"

    def environment(self) -> dict[str, str]:
        """The scanner's environment variables, without its key."""
        inherited = os.environ | self._redirection.variables
        variables = {k: v for k, v in inherited.items() if not _WITHHELD.fullmatch(k)}
        if search := variables.get("PYTHONPATH"):  # the scanner has another working directory
            folders = filter(None, search.split(os.pathsep))
            variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, folders))
        variables |= self.env
        if first := self._redirection.search_first:
            variables["PYTHONPATH"] = (first + variables.get("PYTHONPATH", "")).rstrip(os.pathsep)
        return variables

    def settings(self, rootdir: Path) -> dict[str, Any]:
        """The keys that decide verdicts."""
        fields = type(self).model_fields
        deciding = {key for key, it in fields.items() if Operational not in it.metadata}
        return self.model_dump(mode="json", include=deciding)


def resolve(path: str, rootdir: Path) -> Path:
    return rootdir / os.path.expanduser(path)


def without(variables: dict[str, str], pattern: str) -> dict[str, str]:
    """The variables, less those that match and all secrets: a built-in gets only its own key."""
    unwanted = re.compile(pattern).fullmatch
    return {k: v for k, v in variables.items() if not (unwanted(k) or is_secret_name(k))}
