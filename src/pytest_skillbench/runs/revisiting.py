"""Finds a stored run's units on disk again, and says when they have moved or changed since."""

import os
import posixpath
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_skillbench.corpora.datasets import FILE_NAME, load_datasets
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import PlannedUnit, RunInfo
from pytest_skillbench.model.unit import Content, Corpus, Folder, Hidden, Unit
from pytest_skillbench.runs.survey import before_any_run
from pytest_skillbench.staging.copy import digest_of
from pytest_skillbench.staging.listing import open_tree
from pytest_skillbench.staging.tree import Member, RejectedError, Tree

_MAX_STAGED_DEPTH = 40


@dataclass(frozen=True, slots=True)
class Revisited:
    content: Content | None = None
    """Where the unit is now. None if it was not found."""
    tree: Tree | None = None
    """What a scanner would be shown today. None if it cannot be read."""
    problem: str | None = None
    """A sentence, unless the tree is the very one that was scanned."""


def reported_member(tree: Tree, reported: str) -> Member | None:
    """The file that a finding names. Some scanners give the whole path of the staged copy."""
    parts = posixpath.normpath(reported).split("/")
    inside = [
        parts[at + 1 :] for at, part in enumerate(parts[:_MAX_STAGED_DEPTH]) if part == tree.name
    ]
    for name in map("/".join, (parts, *inside)):
        at = bisect_left(tree.members, name, key=lambda member: member.name)
        if at < len(tree.members) and tree.members[at].name == name:
            return tree.members[at]
    return None


class UnitsOnDisk:
    """A run keeps a digest of each unit and not its content, so the corpus has to be read again."""

    def __init__(self, info: RunInfo, rootdir: Path) -> None:
        self._info, self._rootdir = info, rootdir
        self._units: dict[str, Unit] | None = None
        self.corpus_problem: str | None = None
        """Why the corpus as a whole was not found, with the remedy. ``open`` sets it."""

    @contextmanager
    def open(self, planned: PlannedUnit) -> Iterator[Revisited]:
        """The tree's members can be read until the context ends."""
        with before_any_run(), ExitStack() as opened:
            yield self._in_place(planned, opened) or self._listed(planned, opened)

    def _in_place(self, planned: PlannedUnit, opened: ExitStack) -> Revisited | None:
        """Most ids are paths in their corpus, and listing a large one takes seconds."""
        if self._units is not None or not planned.digest or ".." in planned.id.split("/"):
            return None
        if not os.path.isdir(path := f"{self._info.corpus.location}/{planned.id}"):
            return None
        found = self._read(planned, Folder(path), (), opened)
        return None if found.problem else found

    def _listed(self, planned: PlannedUnit, opened: ExitStack) -> Revisited:
        if self._units is None:
            corpus = self.corpus()
            self._units = {unit.id: unit for unit in corpus.units} if corpus else {}
        if unit := self._units.get(planned.id):
            return self._read(planned, unit.content, unit.hide, opened)
        return Revisited(problem=self.corpus_problem or "The corpus no longer has this unit.")

    def _read(
        self, planned: PlannedUnit, content: Content, hide: Hidden, opened: ExitStack
    ) -> Revisited:
        try:
            tree = opened.enter_context(open_tree(content, hide, self._info.experiment.blind))
            # A run of imported predictions has no digests, so there the id must do.
            is_same = planned.digest is None or digest_of(tree) == planned.digest
        except RejectedError as rejected:
            return Revisited(content, problem=str(rejected))
        return Revisited(
            content, tree, None if is_same else "Its files have changed since the run."
        )

    def corpus(self) -> Corpus | None:
        """Where it was, or else where its name now leads."""
        was, moved, errors = self._info.corpus, None, []
        for spec, rootdir in self._places():
            try:
                corpus = load_corpus(spec, rootdir, self._info.scope.kinds, curated=False)
            except SetupError as error:
                errors.append(str(error))
                continue
            if (corpus.info.location, corpus.info.format) == (was.location, was.format):
                return corpus
            moved = moved or corpus
        if moved is None:
            cause = errors[0] if errors else f"It is no longer at {was.location}."
            self.corpus_problem = (
                f"Cannot find the corpus {was.name} of run {self._info.id}. {cause} Put it back, "
                "or run pytest on it where it is now."
            )
        return moved

    def _places(self) -> Iterator[tuple[str, Path]]:
        was = self._info.corpus
        name, location = was.dataset or was.name, Path(was.location)
        with suppress(SetupError):  # a broken datasets.toml is reported by the attempts below
            if name in load_datasets(self._rootdir):
                yield name, self._rootdir
        # A corpus that is in no one place has the file that defines it for its location.
        if location.name.startswith(f"{FILE_NAME}#") and location.with_name(FILE_NAME).is_file():
            yield name, location.parent
        # A corpus inside the project is named by its path there, and moves with the project.
        for path in dict.fromkeys((location, self._rootdir.resolve() / name)):
            if os.path.exists(path):
                yield str(path), self._rootdir
