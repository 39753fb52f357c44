"""Gathers stored runs and scorecards into a trend."""

import json
import math
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from pytest_skillbench.analysis.spending import Total, spending
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import read_text
from pytest_skillbench.model.run import Run, RunInfo
from pytest_skillbench.model.text import first_few
from pytest_skillbench.runs.criteria import Criteria, load_run
from pytest_skillbench.store.database import LATEST, Store
from pytest_skillbench.trend import timeline
from pytest_skillbench.trend.timeline import Series, Step, Trend

_LONE_SUBSET = "the only run of its subset"


def gather_trend(
    refs: Sequence[str], store: Store, rootdir: Path, criteria: Criteria, last: int
) -> Trend:
    """Without ``refs``, every stored run. Each series has its ``last`` points."""
    named = {run.info.id: run for run in (load_run(ref, store) for ref in refs)}
    if not refs:
        store.find(LATEST)  # refuses an empty database
    left_out, fit = defaultdict(list), []
    for info in [run.info for run in named.values()] or store.runs():
        if reason := timeline.unfit_for_trend(info):
            left_out[reason].append(info.id)
        else:
            fit.append(info)
    groups = timeline.like_with_like(fit)
    # While working on a scanner, people run many single units, which would bury the rest.
    lone = [it for it in groups if not refs and len(it) == 1 and it[0].scope.filters]
    if lone and len(lone) < len(groups):
        left_out[_LONE_SUBSET] = [group[0].id for group in lone]
        groups = [group for group in groups if group[0].id not in left_out[_LONE_SUBSET]]
    if not groups:
        reasons = "; ".join(f"{first_few(ids)}: {why}" for why, ids in left_out.items())
        raise SetupError(f"A trend needs complete runs, and there is none ({reasons}).")
    times = _commit_times({info.git_commit or "" for info in fit}, rootdir)
    series = [_series(timeline.steps(it, times), named, store, criteria, last) for it in groups]
    return Trend(series, dict(left_out))


def _series(
    steps: list[Step], named: dict[str, Run], store: Store, criteria: Criteria, last: int
) -> Series:
    """Stored runs are loaded one at a time, and all are scored by the newest one's policy."""
    policy = criteria.policy(steps[-1][-1].policy)

    def load(info: RunInfo) -> Run:
        return named.get(info.id) or store.load(info.id)

    points, previous = [], None
    for step in steps[-last:]:
        run = load(step[-1]).under(policy)
        costs = [*(_cost(load(info)) for info in step[:-1]), _cost(run)]
        points.append(timeline.trend_point(run, previous, costs))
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
    """Of those that the folder's repository has. A scorecard may hold any text for a commit."""
    if asked := "".join(f"{it}\n" for it in commits if re.fullmatch("[0-9a-f]{40,64}", it)):
        command = ["git", "rev-list", "--no-walk", "--ignore-missing", "--timestamp", "--stdin"]
        with suppress(OSError, subprocess.SubprocessError):
            listed = subprocess.check_output(
                command, cwd=folder, input=asked, text=True, stderr=subprocess.DEVNULL, timeout=10
            )
            return {commit: int(time) for time, commit in map(str.split, listed.splitlines())}
    return {}
