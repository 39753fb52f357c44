"""Gathers stored runs and scorecards into series that can be read over time."""

import json
import math
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from pytest_skillbench.analysis.assessment import assess
from pytest_skillbench.analysis.comparison.pairing import pair_up
from pytest_skillbench.analysis.holdout import hidden
from pytest_skillbench.analysis.metrics import COVERAGE, Rate, Tally, marks, tally
from pytest_skillbench.analysis.spending import Total, spending
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import read_text
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import LATEST, Run, RunInfo, Status
from pytest_skillbench.model.text import first_few
from pytest_skillbench.runs.opening import open_run
from pytest_skillbench.store.database import Store

TREND_METRICS = ("recall", "fpr", COVERAGE)

Step = list[RunInfo]
"""The runs that share a row. The last is the one shown: the latest, and a clean one if any."""
_LONE_SUBSET = "the only run of its subset"


@dataclass(frozen=True, slots=True)
class CorpusChange:
    """How the units of a run differ from those of the run before."""

    added: int
    removed: int
    edited: int
    relabelled: int
    corrected: bool
    """The dataset's corrections are not the same."""
    shared: int
    before: Tally
    """On the units that have the same files and label in both runs."""
    after: Tally


@dataclass(frozen=True, slots=True)
class TrendPoint:
    info: RunInfo
    """Of the run whose figures these are."""
    runs: int
    units: int
    rates: dict[str, Rate]
    holdout_recall: float | None
    cost: Total | None
    """What all of the step's runs spent. None if they use no model."""
    change: CorpusChange | None
    """Since the point before."""


@dataclass(frozen=True, slots=True)
class Series:
    points: list[TrendPoint]
    earlier: int
    """How many older points are not shown."""
    rescored: bool
    """Some of its runs were made under another policy."""


@dataclass(frozen=True, slots=True)
class Trend:
    series: list[Series]
    """The one with the latest run comes first."""
    left_out: dict[str, list[str]]
    """The ids of runs, by the reason."""


def unfit_for_trend(info: RunInfo) -> str | None:
    """The reason to leave a run out, if its figures do not stand for all that it selected."""
    if info.ending.voided:
        return "void"
    if info.status is not Status.COMPLETE:
        return "unfinished" if info.status.unfinished else "stopped early"
    if info.scope.retry_of:
        return "a retry of wrong units"
    return "one shard" if info.scope.shard else None


def like_with_like(infos: Iterable[RunInfo]) -> list[list[RunInfo]]:
    """Groups of one scanner, corpus and selection, each oldest first. The freshest group leads."""
    groups = defaultdict(list)
    for info in sorted(infos, key=lambda info: info.provenance.started_at.timestamp()):
        selection = (frozenset(info.scope.kinds), frozenset(info.scope.filters))
        groups[info.scanner.name, info.corpus.name, selection, info.experiment.blind].append(info)
    return sorted(groups.values(), key=lambda group: -group[-1].provenance.started_at.timestamp())


def steps(alike: Sequence[RunInfo], commit_times: Mapping[str, int]) -> list[Step]:
    """Groups runs by commit, or outside git by the scanner's build and the units.

    Steps follow their commits' dates if all are known, since old commits may be measured late.
    """
    if all(info.provenance.git_commit in commit_times for info in alike):
        alike = sorted(alike, key=lambda info: commit_times[info.provenance.git_commit or ""])
    found: dict[object, Step] = {}
    for number, (measured, runs) in enumerate(groupby(alike, _measured)):
        step = list(runs)
        # Outside git, going back to an earlier build is a step of its own.
        found.setdefault(measured if step[0].provenance.git_commit else number, []).extend(step)
    return [sorted(it, key=lambda info: not info.provenance.git_dirty) for it in found.values()]


def _measured(info: RunInfo) -> tuple[object, ...]:
    """What the runs of one step have in common."""
    if commit := info.provenance.git_commit:
        return commit, info.scanner.version  # an installed scanner is upgraded with no commit
    # Without a full fingerprint, two runs may differ in ways that we miss.
    return info.scanner.fingerprint, info.corpus_digest, None if info.scanner.reusable else info.id


def trend_point(run: Run, previous: Run | None, costs: Sequence[Total]) -> TrendPoint:
    """One row of a trend. ``costs`` has one total for each run of the step."""
    figures = assess(run.with_info(gates=(), baseline=None))
    rates = {metric: figures.rates[metric] for metric in TREND_METRICS}
    held_out = figures.facets.get("part", {}).get("holdout")
    spent = sum(cost.at_least for cost in costs)
    is_known = all(cost.total is not None for cost in costs)
    cost = Total(spent if is_known else None, spent, sum(cost.unknown_scans for cost in costs))
    return TrendPoint(
        info=run.info,
        runs=len(costs),
        units=figures.units,
        rates=rates,
        holdout_recall=held_out.rate("recall").value if held_out else None,
        cost=cost if spent or run.info.scanner.model_backed else None,
        change=_corpus_change(previous, run) if previous else None,
    )


def _corpus_change(previous: Run, run: Run) -> CorpusChange | None:
    later, earlier = hidden(run, previous)  # a scorecard has opaque ids, and a stored run has not
    assert earlier
    pairs, unpaired = pair_up(earlier, later)
    added, removed, edited, relabelled = map(
        len, (unpaired.only_in_head, unpaired.only_in_base, unpaired.changed, unpaired.relabelled)
    )
    if not (added or removed or edited or relabelled):
        return None
    policy = later.info.policy
    before = tally(marks(row, policy) for it in pairs for row in it.base)
    after = tally(marks(row, policy) for it in pairs for row in it.head)
    corrected = earlier.info.corpus.corrections != later.info.corpus.corrections
    return CorpusChange(added, removed, edited, relabelled, corrected, len(pairs), before, after)


def gather_trend(
    refs: Sequence[str],
    store: Store,
    rootdir: Path,
    last: int,
    positive: str | None = None,
    threshold: float | None = None,
) -> Trend:
    """The trend of ``refs``, or else of every stored run. Each series has its ``last`` points."""
    named = {run.info.id: run for run in (open_run(ref, store).run for ref in refs)}
    if not refs:
        store.find(LATEST)  # refuses an empty database
    left_out, fit = defaultdict(list), []
    for info in [run.info for run in named.values()] or store.runs():
        if reason := unfit_for_trend(info):
            left_out[reason].append(info.id)
        else:
            fit.append(info)
    groups = like_with_like(fit)
    # While working on a scanner, people run many single units, which would bury the rest.
    lone = [it for it in groups if not refs and len(it) == 1 and it[0].scope.filters]
    if lone and len(lone) < len(groups):
        left_out[_LONE_SUBSET] = [group[0].id for group in lone]
        groups = [group for group in groups if group[0].id not in left_out[_LONE_SUBSET]]
    if not groups:
        reasons = "; ".join(f"{first_few(ids)}: {why}" for why, ids in left_out.items())
        raise SetupError(f"A trend needs complete runs, and there is none ({reasons}).")
    times = _commit_times({info.provenance.git_commit or "" for info in fit}, rootdir)
    series = []
    for each in (steps(group, times) for group in groups):
        policy = each[-1][-1].policy.overridden(positive, threshold)  # the newest run's
        series.append(_series(each, named, store, policy, last))
    return Trend(series, dict(left_out))


def _series(
    steps: list[Step], named: dict[str, Run], store: Store, policy: Policy, last: int
) -> Series:
    """Stored runs are loaded one at a time, and all are scored by ``policy``."""

    def load(info: RunInfo) -> Run:
        return named.get(info.id) or store.load(info.id)

    points, previous = [], None
    for step in steps[-last:]:
        run = load(step[-1]).under(policy)
        costs = [*(_cost(load(info)) for info in step[:-1]), _cost(run)]
        points.append(trend_point(run, previous, costs))
        previous = run
    rescored = any(step[-1].policy != policy for step in steps[-last:])
    return Series(points, len(steps) - len(points), rescored)


def _cost(run: Run) -> Total:
    """A scorecard's units have no cost of their own, so there it is the recorded total."""
    if run.scorecard:
        with suppress(KeyError, TypeError, ValidationError):
            recorded = json.loads(read_text(run.scorecard))["spending"]["cost"]
            cost = TypeAdapter(Total).validate_python(recorded)
            if all(map(math.isfinite, (cost.at_least, cost.total or 0))):
                return cost
    return spending(run).cost


def _commit_times(commits: Iterable[str], folder: Path) -> dict[str, int]:
    """The date of each commit that the folder's repository has."""
    # A scorecard may hold any text for a commit.
    if asked := "".join(f"{it}\n" for it in commits if re.fullmatch("[0-9a-f]{40,64}", it)):
        command = ["git", "rev-list", "--no-walk", "--ignore-missing", "--timestamp", "--stdin"]
        with suppress(OSError, subprocess.SubprocessError):
            listed = subprocess.check_output(
                command, cwd=folder, input=asked, text=True, stderr=subprocess.DEVNULL, timeout=10
            )
            return {commit: int(time) for time, commit in map(str.split, listed.splitlines())}
    return {}
