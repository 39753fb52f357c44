"""Opens the run that a user names: by its name, its id, ``latest`` or a scorecard's path."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.pair import Pair
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import LATEST, Run, RunInfo
from pytest_skillbench.model.text import printable
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.scorecard_reader import read_scorecard


@dataclass(frozen=True)
class OpenedRun:
    info: RunInfo
    """Its record, with the policy that was asked for."""
    _ref: str
    _store: Store
    _card: Run | None = None

    @property
    def scorecard(self) -> Path | None:
        """The file that it was read from, if it is not a stored run."""
        return self._card.scorecard if self._card else None

    @cached_property
    def run(self) -> Run:
        """The run with its rows, which are read from the database only if they are used."""
        return self.under(self.info.policy)

    def under(self, policy: Policy) -> Run:
        """The run with its rows, scored by this policy."""
        return self._card.under(policy) if self._card else self._store.load(self.info.id, policy)

    def note(self, hint: str = "--run={}") -> str | None:
        """A warning for stderr if ``latest`` gave a partial run. ``hint`` names another run."""
        if self._ref != LATEST:
            return None
        info, units = self.info, self._store.unit_counts()
        if not (lack := _lack(info, units.get(info.id, 0))):
            return None
        note = f"Read the latest run, {info.id}, which {lack}."
        full = [run for run in self._store.runs() if not _lack(run, units.get(run.id, 0))]
        same_corpus = [run for run in full if run.corpus.name == info.corpus.name]
        same_scanner = [run for run in same_corpus if run.scanner.name == info.scanner.name]
        if last := next(iter(same_scanner or same_corpus), None):
            note += f" For the last full run of {last.scanner.name}, use {hint.format(last.id)}"
        return printable(note)


class PairStore(Store):
    """The store with one pair's runs alone, so that ``latest`` is that pair's latest."""

    def __init__(self, path: Path, pair: Pair) -> None:
        super().__init__(path)
        self._pair = pair

    def runs(self) -> list[RunInfo]:
        return [run for run in super().runs() if Pair.of(run) == self._pair]

    def find(self, ref: str) -> RunInfo:
        if not self.runs():
            raise SetupError(f"{ref} needs an earlier run of {self._pair}. Make one first.")
        return super().find(ref)


def open_run(
    ref: str,
    store: Store,
    *,
    positive: str | None = None,
    threshold: float | None = None,
    needs: str | None = None,
) -> OpenedRun:
    """Opens a stored run or a scorecard, scored by its own policy unless another is given.

    ``needs`` names what the caller reads that only the database has, such as "the scanner's
    findings". A scorecard is then refused.
    """
    path = Path(os.path.expanduser(ref))
    card = read_scorecard(path) if _means_a_scorecard(ref, path, store) else None
    if card and needs:
        is_stored = any(info.id == card.info.id for info in store.runs())
        remedy = "" if is_stored else ", and the database that holds it"
        raise SetupError(
            f"{ref} is a scorecard, which lacks {needs}. Name its run, {card.info.id}{remedy}."
        )
    info = card.info if card else store.find(ref)
    info = info.changed(policy=info.policy.overridden(positive, threshold))
    return OpenedRun(info, ref, store, card)


def _means_a_scorecard(ref: str, path: Path, store: Store) -> bool:
    """A JSON file does. Any other file, or a missing one, does unless a run has that name."""
    is_json, exists = path.suffix.lower() == ".json", os.path.isfile(path)
    if is_json == exists:
        return exists
    return ref != LATEST and all(ref not in (info.name, info.id) for info in store.runs())


def _lack(info: RunInfo, units: int) -> str | None:
    if units < info.scope.corpus_size:
        selected = f" ({' '.join(info.scope.filters)})" if info.scope.filters else ""
        return f"has only {units:,} of {info.scope.corpus_size:,} units{selected}"
    if info.ending.voided:
        return "is void"
    return "has not finished" if info.status.unfinished else None
