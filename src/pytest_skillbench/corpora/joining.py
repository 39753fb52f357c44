"""The dataset key include: which datasets it joins, and what their units are called."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from pytest_skillbench.corpora.datasets import FILE_NAME, Dataset
from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.text import printable
from pytest_skillbench.model.unit import Corpus, Unit

DATASET_FACET = "dataset"


def members_of(trail: tuple[str, ...], datasets: Mapping[str, Dataset]) -> dict[str, Dataset]:
    """The datasets that have units, each once, with the rules of those that include it.

    ``trail`` ends with the dataset to look at, after those that led to it.
    """
    dataset, members = datasets[trail[-1]], {}
    if dataset.has_own_units():
        # Beside include, these two keys speak of the whole.
        whole: dict[str, object] = {"expected": {}, "main_facets": None} if dataset.include else {}
        members[trail[-1]] = dataset.model_copy(update=whole)
    for name in dataset.include:
        where = f"{FILE_NAME}, [datasets.{trail[-1]}]: include"
        if name not in datasets:
            raise SetupError(f"{where}: no dataset is {name!r}. {suggestion(name, datasets)}")
        if name in trail:
            circle = " includes ".join((*trail[trail.index(name) :], name))
            raise SetupError(f"{where}: {circle}. Break the circle.")
        for each, entry in members_of((*trail, name), datasets).items():
            rules = [entry, dataset, members.get(each, entry)]
            update = {
                **{
                    key: tuple(dict.fromkeys(it for rule in rules for it in getattr(rule, key)))
                    for key in ("hide", "hide_lines", "skip_submodules")
                },
                "allow_upload": all(rule.allow_upload for rule in rules),
                "holdout": max(rule.holdout for rule in rules),
            }
            members[each] = entry.model_copy(update=update)
    return members


def reached_from(name: str, datasets: Mapping[str, Dataset]) -> list[str]:
    """The dataset, and all that it includes at any depth."""
    inner = (it for each in datasets[name].include for it in reached_from(each, datasets))
    return list(dict.fromkeys((name, *inner)))


def innermost_first(name: str, datasets: Mapping[str, Dataset]) -> list[str]:
    """The same datasets, each after all that it includes."""
    inner = (it for each in datasets[name].include for it in innermost_first(each, datasets))
    return list(dict.fromkeys((*inner, name)))


def joined_units(part: Corpus, name: str, *, prefixed: bool) -> list[Unit]:
    """Ids and families start with the dataset's name, since two datasets may use the same ones."""
    name = printable(name)
    prefix = f"{name}/" if prefixed else ""
    return [
        with_facet(
            replace(unit, id=prefix + unit.id, family=unit.family and prefix + unit.family),
            DATASET_FACET,
            name,
        )
        for unit in part.units
    ]


def with_facet(unit: Unit, facet: str, value: str | None) -> Unit:
    """A table's own column of that name moves aside."""
    facets = {f"table_{name}" if name == facet else name: it for name, it in unit.facets.items()}
    return replace(unit, facets=facets | {facet: (value,)} if value else facets)


def credited(texts: Iterable[tuple[str, str | None]]) -> str | None:
    """Each dataset's own terms or citation, after its name."""
    return "\n".join(f"{name}: {text}" for name, text in texts if text) or None
