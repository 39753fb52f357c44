"""A variant: one fixed change to a unit that keeps its meaning, and so its label."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

NOT_APPLICABLE = "not_applicable"
"""The reason with which staging rejects a variant that does not apply to its unit."""
SEPARATOR = "~"
"""Between an original's id and a variant's name."""


def variant_id(original: str, name: str) -> str:
    return f"{original}{SEPARATOR}{name}"


class Moved(NamedTuple):
    """A file that takes the place, and the executable bit, of ``source``."""

    source: str
    data: bytes


Files = Mapping[str, bytes]
"""A unit's files after blinding, by relative name. Each is read when it is asked for."""
Edits = Mapping[str, bytes | Moved | None]
"""The files to write, by name. None removes a file."""


class NotApplicableError(Exception):
    """The change might alter what this unit does. The message says why."""


@dataclass(frozen=True, slots=True)
class Variant:
    """A change that an honest author or tool could also make."""

    name: str
    change: Callable[[Files], Edits | None]
    """It returns None, or nothing new, if it does not apply."""
    description: str = ""
    group: str = "project"
    """The class of changes that it belongs to."""
