"""What the audit knows about one unit."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import PlannedUnit
from pytest_skillbench.model.scan import Failed
from pytest_skillbench.model.unit import Label


@dataclass(frozen=True, slots=True)
class View:
    """A unit as a scanner would get it."""

    name: str
    files: tuple[str, ...]
    size: int


@dataclass(frozen=True, slots=True)
class Contents:
    unblinded: View
    blinded: View
    declared_name: str
    """The name in the front matter of its SKILL.md, which blinding cannot change."""
    debris: tuple[str, ...]
    kept_links: tuple[str, ...]
    dropped_links: tuple[str, ...]
    is_folder: bool


@dataclass(frozen=True, slots=True)
class UnitFacts:
    unit: PlannedUnit
    contents: Contents | Failed
    """Or why the unit is rejected."""


def usable(facts: Iterable[UnitFacts]) -> list[tuple[PlannedUnit, Contents]]:
    return [(it.unit, it.contents) for it in facts if isinstance(it.contents, Contents)]


def policy_for(labels: Mapping[Label, int]) -> Policy:
    """The default, unless it would leave a corpus of suspicious and benign units no positive."""
    only_suspicious = Label.SUSPICIOUS in labels and Label.MALICIOUS not in labels
    return Policy(positive="suspicious") if only_suspicious else Policy()
