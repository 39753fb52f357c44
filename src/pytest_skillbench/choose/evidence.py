"""The runs to choose among, lined up scan by scan and split into two sets of families."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from pytest_skillbench.analysis.comparison.pairing import same_content
from pytest_skillbench.analysis.holdout import hidden
from pytest_skillbench.analysis.leaderboard import is_testable
from pytest_skillbench.analysis.metrics import family_of
from pytest_skillbench.analysis.spending import per_scan
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import Criteria, PerScan, PlannedUnit, Row, Run, RunInfo, opaque_id
from pytest_skillbench.model.scan import Result
from pytest_skillbench.model.text import counted
from pytest_skillbench.model.unit import is_held_out
from pytest_skillbench.runs.opening import OpenedRun, open_run
from pytest_skillbench.store.database import Store

MAX_SCANNERS = 10


class Answers(NamedTuple):
    """What each scanner said of one unit, by the scanner's name."""

    unit: PlannedUnit
    repeat: int
    results: Mapping[str, Result]


class Ignoring(NamedTuple):
    """A scanner that is another without some of its rules."""

    parent: str
    rules: tuple[str, ...]


@dataclass(frozen=True)
class Evidence:
    runs: Sequence[RunInfo]
    """In the order of their scanners' names."""
    criteria: Criteria
    prices: Mapping[str, PerScan]
    searched: Sequence[Answers]
    unseen: Sequence[Answers]
    """No family has units in both."""
    is_holdout: bool
    """The unseen units are the corpus's holdout, and no others."""
    left_out: int
    """How many units some of the runs lack."""
    ignoring: Mapping[str, Ignoring] = field(default_factory=dict)
    """The scanners that have no run of their own, by name."""


def unused_name(wanted: str, evidence: Evidence) -> str:
    names = (f"{wanted}-{number}" if number > 1 else wanted for number in count(1))
    return next(it for it in names if it not in evidence.prices)


def scans_of(run: Run) -> dict[tuple[str, int], Row]:
    """By opaque id, since a scorecard has no other for a held-out unit, and by repeat."""
    return {(opaque_id(row.unit.id), row.repeat): row for row in run.rows}


def open_runs(refs: Sequence[str], store: Store) -> list[OpenedRun]:
    """A scanner's name means its newest whole run on the corpus that all of these share."""
    refs = [*dict.fromkeys(refs)]
    if len(refs) > MAX_SCANNERS:
        raise SetupError(f"Name at most {MAX_SCANNERS} runs. Leave out the weakest scanners.")
    stored = store.runs()
    names = [ref for ref in refs if _means_a_scanner(ref, stored)]
    opened = {ref: open_run(ref, store) for ref in refs if ref not in names}
    sizes = store.unit_counts() if names else {}
    newest = {
        (it.scanner.name, it.corpus.name): it.id
        for it in reversed(stored)
        if _is_fair(it) and sizes.get(it.id, 0) >= it.scope.corpus_size
    }
    corpora = {ref: {run.info.corpus.name} for ref, run in opened.items()}
    corpora |= {name: {corpus for it, corpus in newest if it == name} for name in names}
    shared = sorted(set.intersection(*corpora.values()))
    if names and not shared:
        has = "; ".join(f"{it}: {', '.join(sorted(corpora[it])) or 'none'}" for it in refs)
        raise SetupError(
            f"No corpus has a whole run of each ({has}). Scan one corpus with them all, or name "
            "the runs by the ids that `skillbench runs` lists."
        )
    if names and len(shared) > 1:
        ways = (f"\n  {it}: {shlex.join(newest[name, it] for name in names)}" for it in shared)
        raise SetupError(f"They share several corpora. Name the runs of one:{''.join(ways)}")
    return [opened.get(ref) or open_run(newest[ref, shared[0]], store) for ref in refs]


def _means_a_scanner(ref: str, stored: Sequence[RunInfo]) -> bool:
    if all(it.scanner.name != ref for it in stored):
        return False
    if other := next((it for it in stored if it.name == ref != it.scanner.name), None):
        raise SetupError(
            f"{ref} is a scanner, and also the name of run {other.id} of {other.scanner.name}. "
            "Name the run that you mean by its id, which `skillbench runs` lists."
        )
    return True


def _is_fair(info: RunInfo) -> bool:
    return is_testable(info) and not info.status.unfinished


def gather(runs: Sequence[Run], criteria: Criteria) -> Evidence:
    """Lines up the labelled scans that all the runs have. Held-out units get their opaque names."""
    by_name = _by_scanner(runs)
    scans = {name: scans_of(run) for name, run in by_name.items()}
    # A run that was made from predictions knows no families.
    fullest = max(by_name.values(), key=lambda run: sum(bool(it.unit.family) for it in run.rows))
    shared = []
    for row in hidden(fullest.with_info(criteria=criteria), None)[0].rows:
        key = (opaque_id(row.unit.id), row.repeat)
        if all(key in each for each in scans.values()):
            for name, each in scans.items():
                _check_same(row.unit, each[key].unit, fullest.info.scanner.name, name)
            results = {name: each[key].result for name, each in scans.items()}
            shared.append(Answers(row.unit, row.repeat, results))
    if not shared:
        raise SetupError("These runs share no labelled unit. Name runs of one corpus.")
    searched, unseen = _split(shared, criteria.policy)
    every = {unit for each in scans.values() for unit, _ in each}
    return Evidence(
        runs=[run.info for run in by_name.values()],
        criteria=criteria,
        prices={name: _price(run) for name, run in by_name.items()},
        searched=searched,
        unseen=unseen,
        is_holdout=all(is_held_out(it.unit.facets) for it in unseen),
        left_out=len(every) - len({it.unit.id for it in shared}),
    )


def _by_scanner(runs: Sequence[Run]) -> dict[str, Run]:
    by_name: dict[str, Run] = {}
    for run in sorted(runs, key=lambda run: run.info.scanner.name):
        info = run.info
        if not _is_fair(info):
            raise SetupError(
                f"Run {info.id} of {info.scanner.name} is no fair sample: it is unfinished, void, "
                "a retry or stopped early. Name a whole run."
            )
        if (other := by_name.setdefault(info.scanner.name, run).info).id != info.id:
            raise SetupError(
                f"Runs {other.id} and {info.id} are both of {info.scanner.name}, so a profile "
                "could not tell them apart. Name one of them."
            )
    return by_name


def _check_same(one: PlannedUnit, other: PlannedUnit, first: str, second: str) -> None:
    if one.label is not other.label or not same_content(one, other):
        what = "files" if one.label is other.label else "labels"
        raise SetupError(
            f"The runs of {first} and {second} have different {what} for {one.id}. Run both on "
            "the corpus as it is now. Scans of unchanged units are reused."
        )


def _price(run: Run) -> PerScan:
    """A cost that was not measured stays unknown, unless the scanner is known to be free."""
    price = run.stated_per_scan or per_scan(run.rows)
    return PerScan(price.seconds, 0.0) if price.cost is None and run.info.scanner.is_free else price


def _split(every: Sequence[Answers], policy: Policy) -> tuple[list[Answers], list[Answers]]:
    """The holdout is kept back. If that lacks a class, so is half of the rest."""
    families: dict[str, list[bool]] = defaultdict(list)
    for it in every:
        families[family_of(it.unit)].append(policy.is_positive(it.unit.label))
    kept = {family_of(it.unit) for it in every if is_held_out(it.unit.facets)}
    if len({positive for name in kept for positive in families[name]}) < 2:
        lead: Counter[bool] = Counter()
        for name in sorted(
            families.keys() - kept, key=lambda it: (-len(families[it]), opaque_id(it))
        ):
            keeps = sum(lead[positive] for positive in families[name]) <= 0
            kept.update([name] * keeps)
            (lead.update if keeps else lead.subtract)(families[name])
    searched = [it for it in every if family_of(it.unit) not in kept]
    unseen = [it for it in every if family_of(it.unit) in kept]
    for part in (searched, unseen):
        if len({policy.is_positive(it.unit.label) for it in part}) < 2:
            raise SetupError(
                "Choosing takes at least two positive and two negative families outside any "
                f"holdout. The {counted(len(every), 'scan')} that these runs share have too few."
            )
    return searched, unseen
