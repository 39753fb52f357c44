"""Makes the scans that the checks rest on. It judges nothing, and stores nothing."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pytest_skillbench.check.specimens import BLATANT, CLEAN, RESAVINGS, resaved
from pytest_skillbench.gateway.protocol import Drill
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Scan, Scored
from pytest_skillbench.model.unit import Folder, Unit
from pytest_skillbench.runs.scanning import unscanned
from pytest_skillbench.scanners.client import ScannerClient
from pytest_skillbench.staging.copy import digest_of, staged
from pytest_skillbench.staging.tree import RejectedError, Tree, open_tree

AGAIN, IN_PLACE = "again", "in place"
DEADLINE_SECONDS, _DRILL_SECONDS = 600, 120
# With its starts and the repeats, these make about a minute. A slow scanner still gets the least.
_FIRST_SECONDS, _VARIED_SECONDS, _RESTART_SECONDS = 15, 35, 8
_LEAST_SCANNED, _LEAST_VARIED = 4, 2


def rules_of(scan: Scan) -> set[str]:
    return {each.rule for each in scan.findings if each.rule and not each.artefact}


def verdict_of(scan: Scan) -> str:
    """Or the outcome, if it has none."""
    return scan.result.verdict if isinstance(scan.result, Scored) else scan.result.outcome


@dataclass
class Trial:
    """One unit's first scan, staged as a run would stage it, and its other scans."""

    unit: Unit
    first: Scan
    others: dict[str, Scan] = field(default_factory=dict)
    """By AGAIN, IN_PLACE, or a way of saving it."""
    unsteady: set[str] = field(default_factory=set)
    """Those of the others that differed from the first, and then from their own repeat."""


@dataclass
class Trials:
    clean: Trial
    blatant: Trial
    sample: list[Trial] = field(default_factory=list)
    writes_to_skills: bool = False

    @property
    def every(self) -> list[Trial]:
        return [self.clean, self.blatant, *self.sample]


class Examiner:
    """Raises SetupError if the scanner does not start, or if it has to stop."""

    def __init__(self, client: ScannerClient, folder: Path) -> None:
        self._client, self._folder = client, folder
        self._writes_to_skills = False
        self.scans = 0

    def try_out(self, units: Sequence[Unit], *, timed: bool) -> Trials:
        """With ``timed``, it takes only as many of the units as there is time for."""
        clean = self._first(CLEAN)  # the scanner's start is not on the clock
        began = time.monotonic() if timed else math.inf
        trials = Trials(clean, self._first(BLATANT))
        if not any(isinstance(it.first.result, Scored) for it in trials.every):
            return trials
        for index, unit in enumerate(units):
            if index >= _LEAST_SCANNED and time.monotonic() - began > _FIRST_SECONDS:
                break
            trials.sample.append(self._first(unit))
        scored = [it for it in trials.sample if isinstance(it.first.result, Scored)]
        varied: list[Trial] = []
        for trial in scored:
            if len(varied) >= _LEAST_VARIED and time.monotonic() - began > _VARIED_SECONDS:
                break
            with suppress(RejectedError):  # it has gone since its first scan
                self._vary(trial)
                varied.append(trial)
        self._repeat(varied)  # last, so that a new process is not blamed on staging or saving
        trials.writes_to_skills = self._writes_to_skills
        return trials

    def drill(self, drill: Drill) -> Scan:
        """Some scanners ask the model only about what their rules find, and some only if none."""
        for unit in (BLATANT, CLEAN):
            with open_tree(unit.content) as tree, staged(tree, self._folder) as copy:
                self.scans += 1
                scan = self._client.scan(copy.path, _DRILL_SECONDS, drill=drill)
            if scan.calls:
                break
        return scan

    def _first(self, unit: Unit) -> Trial:
        try:
            with open_tree(unit.content, unit.hide) as tree:
                return Trial(unit, self._scan_copy(tree))
        except RejectedError as rejected:
            return Trial(unit, unscanned(rejected.result))

    def _vary(self, trial: Trial) -> None:
        unit = trial.unit
        with open_tree(unit.content, unit.hide) as tree:
            for way in RESAVINGS:
                if variant := resaved(tree, way):
                    self._compare(trial, way, partial(self._scan_copy, variant), verdict_of)
            # What staging leaves out, such as an answer file or a link to the host, stays unseen.
            is_whole = not tree.left_out and not tree.links
            if isinstance(unit.content, Folder) and is_whole and not self._writes_to_skills:
                in_place = partial(self._scan, Path(unit.content.path).resolve())
                self._compare(trial, IN_PLACE, in_place, lambda it: (verdict_of(it), rules_of(it)))

    def _repeat(self, trials: Sequence[Trial]) -> None:
        """Some things, such as the order of a set, change only between processes."""
        until = time.monotonic() + _RESTART_SECONDS
        for trial in trials:
            if time.monotonic() < until:  # two processes may agree by chance
                self._client.restart()
            with suppress(RejectedError), open_tree(trial.unit.content, trial.unit.hide) as tree:
                trial.others[AGAIN] = self._scan_copy(tree)

    def _compare(
        self, trial: Trial, way: str, scan: Callable[[], Scan], gist: Callable[[Scan], object]
    ) -> None:
        """A difference may be chance, so it has to show twice."""
        other = trial.others[way] = scan()
        if gist(other) != gist(trial.first) and gist(scan()) != gist(other):
            trial.unsteady.add(way)

    def _scan_copy(self, tree: Tree) -> Scan:
        with staged(tree, self._folder) as copy, self._watching(copy.path):
            return self._scan(copy.path)

    @contextmanager
    def _watching(self, copy: Path) -> Iterator[None]:
        """A scanner that writes in or beside what it scans must never be let at the corpus."""
        before = _state(copy), _stamps(self._folder)
        yield
        self._writes_to_skills |= _state(copy) != before[0] or _stamps(self._folder) != before[1]

    def _scan(self, path: Path) -> Scan:
        self.scans += 1
        scan = self._client.scan(path, DEADLINE_SECONDS)
        if self._client.stop.reason:
            raise SetupError(self._client.stop.reason)
        return scan


def _stamps(folder: Path) -> dict[str, int]:
    """These also show what a digest leaves out, such as bytecode or a file that came and went."""
    stamps: dict[str, int] = {}
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in (*folders, *files)):
            with suppress(OSError):
                stamps[path] = os.lstat(path).st_ctime_ns
    return stamps


def _state(folder: Path) -> str | None:
    try:
        with open_tree(Folder(str(folder)), blind=False) as tree:
            return digest_of(tree)
    except RejectedError:
        return None
