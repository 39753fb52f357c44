"""What every scanner's table may say, and what an adapter must provide."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pytest_skillbench.model.base import Settings
from pytest_skillbench.model.scan import Failed, Outcome, Scan, Scored
from pytest_skillbench.model.secrets import is_secret_name
from pytest_skillbench.model.text import storable
from pytest_skillbench.scanners.host.wire import Message, OutputTooLargeError
from pytest_skillbench.scanners.locate import Build
from pytest_skillbench.scanners.parsing.values import ReportError, failure, text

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
    for name in filter(is_secret_name, variables):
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


class Profile(Settings):
    driver: ClassVar[str]
    """The module of host/drivers that calls the scanner."""
    reads_with: ClassVar[tuple[str, ...]] = ()
    """Other modules of this package that read its reports, for the fingerprint."""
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
    risks: dict[str, Words] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _holds_no_named_secret(self) -> Self:
        for name in self.env.keys() & set(self.secrets):
            raise ValueError(f"{name} is a secret. Set it in the environment, not in this file")
        return self

    def locate(self, rootdir: Path) -> Build:
        """Raises ScannerMissingError. A build with no source hash is reused only with ``watch``."""
        raise NotImplementedError

    def parse(self, report: str) -> Scan:
        """Raises ReportError."""
        raise NotImplementedError

    def options(self, rootdir: Path) -> Message:
        """For the driver."""
        return {}

    def files(self, rootdir: Path) -> dict[str, Path]:
        """The keys that name a file or folder, whose content the fingerprint covers."""
        return {}

    def shares_parent(self) -> bool:
        return False

    def declares_inputs(self) -> bool:
        """Whether the fingerprint covers all that its verdicts depend on."""
        return True

    def network(self) -> str:
        """What it contacts besides a model. With "none", its answers cannot drift."""
        return "none"

    def environment(self) -> dict[str, str]:
        """The scanner's, but for its key."""
        variables = {k: v for k, v in os.environ.items() if not _WITHHELD.fullmatch(k)}
        if search := variables.get("PYTHONPATH"):  # the scanner has another working directory
            folders = filter(None, search.split(os.pathsep))
            variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, folders))
        return variables | self.env

    def settings(self, rootdir: Path) -> dict[str, Any]:
        """The keys that decide verdicts."""
        fields = type(self).model_fields
        deciding = {key for key, field in fields.items() if Operational not in field.metadata}
        return self.model_dump(mode="json", include=deciding)

    def interpret(self, reply: Message) -> Scan:
        """The driver's reply to a request for a scan."""
        if "raised" in reply:
            if reply["raised"] == OutputTooLargeError.__name__:
                result = failure(Outcome.ERROR, "output_too_large", str(OutputTooLargeError()))
                return Scan(result=result)
            return Scan(result=self.explain(reply["raised"], reply["message"]))
        return self.read(reply["report"])

    def explain(self, exception: str, message: str) -> Failed:
        """What it means that the scanner raised an exception of this name."""
        return failure(Outcome.ERROR, "exception", message)

    def read(self, report: str) -> Scan:
        """Any text gives a scan."""
        try:
            scan = self.parse(report)
        except ReportError as error:
            scan = Scan(result=failure(Outcome.ERROR, error.reason, str(error)))
        return self._with_risks(scan).model_copy(update={"report": storable(report) or None})

    def _with_risks(self, scan: Scan) -> Scan:
        if not self.risks or not isinstance(scan.result, Scored):
            return scan
        rules = {each.rule for each in scan.findings if each.rule and not each.artefact}
        risks = set(scan.result.risks or ())
        for pattern, labels in self.risks.items():
            if any(fnmatchcase(rule, pattern) for rule in rules):
                risks.update(labels)
        result = scan.result.model_copy(update={"risks": tuple(sorted(risks))})
        return scan.model_copy(update={"result": result})


def resolve(path: str, rootdir: Path) -> Path:
    return rootdir / os.path.expanduser(path)


def without(variables: dict[str, str], pattern: str) -> dict[str, str]:
    """Drops those that match, and all secrets: a built-in scanner is given only its own key."""
    unwanted = re.compile(pattern).fullmatch
    return {k: v for k, v in variables.items() if not (unwanted(k) or is_secret_name(k))}
