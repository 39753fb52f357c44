"""Looks at each unit once, before any scan: its digest, its size and its family."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from pytest_skillbench.corpora.measuring import DigestCache, found_families, measure
from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.run import PlannedUnit
from pytest_skillbench.model.scan import Failed
from pytest_skillbench.model.unit import Corpus, Unit


@dataclass(frozen=True, slots=True)
class Surveyed:
    unit: Unit
    planned: PlannedUnit
    staged_as: str | None
    rejection: Failed | None


@contextmanager
def before_any_run() -> Iterator[None]:
    """A fault of the host has no run to stop yet, so it is one of the set-up."""
    try:
        yield
    except RunStoppedError as error:
        raise SetupError(str(error)) from None


@before_any_run()
def survey(corpus: Corpus, units: Sequence[Unit], blind: bool = True) -> list[Surveyed]:
    cache = DigestCache(corpus, blind)
    measured = [(unit, measure(unit, blind, cache)) for unit in units]
    families = found_families(measured, blind, cache)
    cache.save()
    return [
        Surveyed(
            unit,
            PlannedUnit(
                id=unit.id,
                label=unit.label,
                facets=unit.facets,
                digest=it.digest,
                files=it.files,
                size=it.size,
                label_source=unit.label_source,
                presumed=unit.presumed,
                family=unit.family or families.get(unit.id),
                expect=unit.expect,
            ),
            it.staged_as,
            it.rejection,
        )
        for unit, it in measured
    ]


@before_any_run()
def digests(corpus: Corpus, units: Iterable[Unit], blind: bool = True) -> dict[str, str | None]:
    """By unit id."""
    cache = DigestCache(corpus, blind)
    found = {unit.id: measure(unit, blind, cache).digest for unit in units}
    cache.save()
    return found
