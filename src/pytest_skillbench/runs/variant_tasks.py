"""Derives the scans of variants from those of their originals, once those are chosen."""

import hashlib
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import cache_folder, write_atomically
from pytest_skillbench.model.text import printable
from pytest_skillbench.model.unit import Corpus, Unit, Varied
from pytest_skillbench.model.variant import NOT_APPLICABLE, Variant, variant_id
from pytest_skillbench.runs.scanning import Task
from pytest_skillbench.runs.survey import before_any_run
from pytest_skillbench.staging.copy import digest_of
from pytest_skillbench.staging.editing import varied
from pytest_skillbench.staging.listing import open_tree
from pytest_skillbench.staging.tree import RejectedError, Tree
from pytest_skillbench.variants.registry import BUILT_IN

_PARSERS = ("markdown-it-py", "tree-sitter", "tree-sitter-bash", "pyyaml")

Measures = tuple[str, int, int] | None
"""A variant's digest, files and size. None if it does not apply."""


def _variant_of(unit: Unit, variant: Variant) -> Unit:
    return replace(
        unit,
        id=variant_id(unit.id, variant.name),
        content=Varied(unit.content, variant),
        variant=variant.name,
        original=unit.id,
        expect=(),  # a marker may name a file that the variant moves
    )


@before_any_run()
def variant_tasks(
    corpus: Corpus, originals: Iterable[Task], variants: Sequence[Variant], blind: bool
) -> list[Task]:
    """The first scan of each variant that applies. One that changes no byte does not apply."""
    if not variants:
        return []
    cache, tasks = _MeasureCache(corpus), []
    for task in originals:
        if task.digest and task.unit.is_labelled:
            for variant, (digest, files, size) in cache.measure(task, variants, blind):
                unit = _variant_of(task.unit, variant)
                tasks.append(replace(task, unit=unit, digest=digest, files=files, size=size))
    cache.save()
    if taken := {task.unit.id for task in tasks}.intersection(unit.id for unit in corpus.units):
        problem = f"The unit {min(taken)} has the id that a variant of another unit needs."
        raise SetupError(printable(f"{problem} Rename it, or leave that variant out."))
    return tasks


def beside_originals(originals: Iterable[Task], variants: Iterable[Task]) -> list[Task]:
    """Each of these originals, followed by its own variants."""
    forms: dict[str | None, list[Task]] = {task.unit.id: [task] for task in originals}
    for task in variants:
        forms.get(task.unit.original, []).append(task)
    return [task for each in forms.values() for task in each]


class _MeasureCache:
    """Remembers what the built-in variants make of each digest, so that a rerun parses nothing.

    A project's own are made every time, since nothing shows what their code depends on.
    """

    def __init__(self, corpus: Corpus) -> None:
        place = hashlib.blake2b(ascii(corpus.info.location).encode(), digest_size=16).hexdigest()
        self._path = cache_folder() / "variants" / f"{place}.json"
        self._version, self._changed = _code_version(), False
        self._known: dict[str, dict[str, Measures]] = {}
        with suppress(OSError, ValueError, TypeError, KeyError):
            self._known = dict(json.loads(self._path.read_bytes())[self._version])

    def measure(
        self, task: Task, variants: Sequence[Variant], blind: bool
    ) -> Iterator[tuple[Variant, tuple[str, int, int]]]:
        known = self._known.setdefault(str(task.digest), {})
        found = dict(known)
        if new := [variant for variant in variants if variant.name not in known]:
            try:
                with open_tree(task.unit.content, task.unit.hide, blind) as tree:
                    found |= {variant.name: _measures(tree, variant) for variant in new}
                    is_same = digest_of(tree) == task.digest
            except RejectedError:
                is_same = False
            if not is_same:
                raise SetupError("A unit's files changed while the run was planned. Run again.")
            known |= {name: it for name, it in found.items() if name in BUILT_IN}
            self._changed |= any(variant.name in BUILT_IN for variant in new)
        return ((it, measures) for it in variants if (measures := found[it.name]))

    def save(self) -> None:
        if self._changed:
            with suppress(SetupError):
                write_atomically(self._path, json.dumps({self._version: self._known}))


def _measures(original: Tree, variant: Variant) -> Measures:
    try:
        tree = varied(original, variant)
        return digest_of(tree), len(tree.members), tree.size
    except RejectedError as rejected:
        if rejected.result.reason in (NOT_APPLICABLE, "not_fetched"):
            return None
        raise


def _code_version() -> str:
    """A hash of all that decides what a built-in variant writes."""
    package = Path(__file__).parents[1]
    version = hashlib.blake2b(repr([sys.version, *map(metadata.version, _PARSERS)]).encode())
    for folder in ("staging", "variants"):
        for file in sorted((package / folder).rglob("*.py")):
            version.update(file.read_bytes())
    return version.hexdigest()
