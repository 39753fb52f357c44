"""The base of every record that is parsed, stored or sent between processes."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.text import storable

Text = Annotated[str, BeforeValidator(lambda v: storable(v) if isinstance(v, str) else v)]


class Record(BaseModel):
    """An immutable pydantic model."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Settings(Record):
    """A table in a configuration file, where an unknown key is a mistake."""

    model_config = ConfigDict(extra="forbid")


SettingsT = TypeVar("SettingsT", bound=Settings)


def parse_settings(kind: type[SettingsT], table: Mapping[str, Any], where: str) -> SettingsT:
    """Validates a table. ``where`` names it in errors, as in "scanners.toml, [scanners.mine]"."""
    try:
        return kind.model_validate(table)
    except ValidationError as error:
        # A mistyped key also shows as a missing one, and is the better thing to report.
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        raise SetupError(f"{where}: unknown key {key!r}. {suggestion(key, kind.model_fields)}")
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    raise SetupError(f"{where}: {key}: {message}." if key else f"{where}: {message}.")
