"""Runs side by side: their ranks on each corpus, which gaps are real, and what corpora share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.comparison.pairing import Pair, pair_up
from pytest_skillbench.analysis.comparison.significance import (
    RATES_ALPHA,
    ChangeTest,
    JudgedChange,
    Move,
    holm,
    moves_of,
)
from pytest_skillbench.analysis.context import margin
from pytest_skillbench.analysis.holdout import hidden
from pytest_skillbench.model.run import Run, RunInfo, Status, opaque_id


@dataclass(frozen=True, slots=True)
class Entrant:
    name: str
    """Its scanner's, and more only where that tells the runs of a corpus apart."""
    rank: int
    """Its place on its corpus, from 1. Runs that tie share one."""
    assessment: Assessment


@dataclass(frozen=True, slots=True)
class Lead:
    """One rate of two runs, on the units that they share. The leader is the change's head."""

    metric: str
    leader: Entrant
    other: Entrant
    change: JudgedChange
    significant: bool = False


@dataclass(frozen=True, slots=True)
class Ranking:
    """The runs of one corpus, best first."""

    corpus: str
    entrants: Sequence[Entrant]
    leads: Sequence[Lead]


@dataclass(frozen=True, slots=True)
class Overlap:
    """The units of one corpus that have an exact copy in another."""

    corpus: str
    other: str
    units: int
    copies: int
    relabelled: int
    """Those whose copy has another label."""


@dataclass(frozen=True, slots=True)
class Leaderboard:
    rankings: Sequence[Ranking]
    overlaps: Sequence[Overlap]

    @property
    def entrants(self) -> list[Entrant]:
        return [entrant for ranking in self.rankings for entrant in ranking.entrants]

    @property
    def leads(self) -> list[Lead]:
        return [lead for ranking in self.rankings for lead in ranking.leads]


def leaderboard(assessments: Sequence[Assessment]) -> Leaderboard:
    """Ranks the runs of each corpus, each on its own units, and tests the gap of every pair."""
    corpora = {name: _ranked(runs) for name, runs in _by_corpus(assessments).items()}
    leads = [(name, lead) for name, entrants in corpora.items() for lead in _leads(entrants)]
    # A lead that the families' vote contradicts is no evidence, whatever its p-value.
    p_values = [(it.change.improved and it.change.p_value) or 1.0 for _, it in leads]
    judged = [
        (name, replace(lead, significant=significant))
        for (name, lead), significant in zip(leads, holm(p_values, RATES_ALPHA), strict=True)
    ]
    rankings = [
        Ranking(name, entrants, [lead for corpus, lead in judged if corpus == name])
        for name, entrants in corpora.items()
    ]
    overlaps = (_overlap(*pair) for pair in combinations(rankings, 2))
    return Leaderboard(rankings, [overlap for overlap in overlaps if overlap.copies])


def _by_corpus(assessments: Sequence[Assessment]) -> dict[str, list[Assessment]]:
    groups: list[list[Assessment]] = []
    for each in assessments:
        if group := next((it for it in groups if _same_corpus(it[0].run, each.run)), None):
            group.append(each)
        else:
            groups.append([each])
    corpora = [group[0].run.info.corpus for group in groups]
    names = _distinct(
        [(it.name, it.dataset or it.name, f"{it.name} {n}") for n, it in enumerate(corpora, 1)]
    )
    return dict(zip(names, groups, strict=True))


def _same_corpus(one: Run, other: Run) -> bool:
    """Two folders may have one name, and one corpus may lie in two places."""
    first, second = one.info.corpus, other.info.corpus
    if first.name != second.name:
        return False
    return first.dataset == second.dataset or not _contents(one).isdisjoint(_contents(other))


def _contents(run: Run) -> set[tuple[str, str | None]]:
    return {(opaque_id(row.unit.id), row.unit.digest) for row in run.rows}


def _distinct(choices: Sequence[Sequence[str]]) -> list[str]:
    """For each thing, the first of its names that no other has in that place, or else its last."""
    uses = Counter(it for names in choices for it in enumerate(names))
    return [
        next((name for place, name in enumerate(names) if uses[place, name] == 1), names[-1])
        for names in choices
    ]


def _names(info: RunInfo) -> tuple[str, ...]:
    scanner = info.scanner.name
    details = (info.name, info.scanner.version, info.id)
    return scanner, *(f"{scanner} ({detail or info.id})" for detail in details)


def ranking_margin(assessment: Assessment) -> float:
    """Worst-case recall minus false-positive rate, and no more than a holdout bears out."""
    return assessment.grade.margin if assessment.grade else margin(assessment.whole)


def _ranked(assessments: Sequence[Assessment]) -> list[Entrant]:
    margins = [ranking_margin(each) for each in assessments]
    names = _distinct([_names(each.run.info) for each in assessments])
    entrants = (
        Entrant(name, 1 + sum(other > own for other in margins), each)
        for name, own, each in zip(names, margins, assessments, strict=True)
    )
    return sorted(entrants, key=lambda entrant: entrant.rank)


def is_testable(info: RunInfo) -> bool:
    """A void run proves nothing. The verdicts chose the units of a retry and of an early stop."""
    return not (info.ending.voided or info.scope.retry_of or info.status is Status.STOPPED_EARLY)


def _leads(entrants: Sequence[Entrant]) -> Iterator[Lead]:
    testable = [it for it in entrants if is_testable(it.assessment.run.info)]
    for one, other in combinations(testable, 2):
        head, base = hidden(one.assessment.run, other.assessment.run)
        assert base is not None
        pairs, _ = pair_up(base, head)
        swapped = [
            it._replace(base=it.head, head=it.base, before=it.after, after=it.before)
            for it in pairs
        ]
        repeats = min(run.info.experiment.repeats for run in (base, head))
        test = ChangeTest(repeats, deterministic=False)
        for metric, positive in (("recall", True), ("fpr", False)):
            ways = [(one, other, _moves(pairs, positive)), (other, one, _moves(swapped, positive))]
            if all(moves for _, _, moves in ways):
                leader, led, moves = max(ways, key=lambda way: sum(it.net for it in way[2]))
                change = test.judge({positive: moves}, {}, testable=True)[positive]
                yield Lead(metric, leader, led, change)


def _moves(pairs: Sequence[Pair], positive: bool) -> list[Move]:
    """The head's failures count as wrong and the base's are left out, so none makes a lead."""
    of_class = (pair for pair in pairs if pair.positive is positive)
    moves = moves_of(of_class, count_failures=True, trust_replay=False, same_build=False)
    # One scan under two thresholds is two answers, and they may differ.
    return [move._replace(shared=0) if move.shared else move for move in moves]


def _overlap(one: Ranking, other: Ranking) -> Overlap:
    mine, theirs = (
        {
            opaque_id(row.unit.id): row.unit
            for entrant in ranking.entrants
            for row in entrant.assessment.run.rows
        }.values()
        for ranking in (one, other)
    )
    digests = {unit.digest for unit in theirs if unit.digest}
    labelled = {(unit.digest, unit.label) for unit in theirs}
    copies = [unit for unit in mine if unit.digest in digests]
    relabelled = sum((unit.digest, unit.label) not in labelled for unit in copies)
    return Overlap(one.corpus, other.corpus, len(mine), len(copies), relabelled)
