"""Reads a stored run's wrong units from disk, and groups them by what they have in common."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_skillbench.analysis.rules import Effect, Rescoring, rule_effects
from pytest_skillbench.clusters.grouping import (
    AlarmCluster,
    Clusters,
    MatchedLine,
    MissCluster,
    Occurrence,
    Trait,
    cluster_misses,
    first_occurrence,
    greedy_cover,
    traits_of,
)
from pytest_skillbench.model.policy import Cell
from pytest_skillbench.model.run import PlannedUnit, Run
from pytest_skillbench.model.unit import is_held_out
from pytest_skillbench.runs.rescoring import RunRescorer
from pytest_skillbench.runs.revisiting import UnitsOnDisk, reported_member
from pytest_skillbench.staging.tree import Member, RejectedError, Tree
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.rescored import as_variable
from pytest_skillbench.store.unit_details import DecidingFinding, deciding_findings

MAX_FILE_BYTES = 4 << 20
_SNIFFED_BYTES = 8 << 10


def find_clusters(store: Store, run: Run, rootdir: Path, *, holdout: bool = False) -> Clusters:
    """Groups the run's misses by shared text, and its false alarms by rule.

    Without ``holdout``, held-out units are not even read: a count would leak them too.
    """
    every = {row.unit.id: row.unit for row in run.rows}
    units = {it.id: it for it in every.values() if holdout or not is_held_out(it.facets)}
    by_cell: dict[Cell | None, dict[str, None]] = defaultdict(dict)
    for row in run.rows:
        if row.unit.id in units:
            by_cell[run.cell(row)][row.unit.id] = None
    misses, false_alarms = list(by_cell[Cell.FN]), list(by_cell[Cell.FP])
    negatives = [it.id for it in units.values() if not run.info.policy.is_positive(it.label)]
    texts = _UnitTexts(UnitsOnDisk(run.info, rootdir), units)
    miss_clusters = cluster_misses(texts.traits(misses), texts.traits(negatives))
    with RunRescorer(store, run, rootdir) as rescorer:
        rescoring = rescorer.each_rule() if false_alarms else Rescoring()
    unkept = as_variable(rescorer.unkept)
    found = deciding_findings(store, run.info.id, run.info.policy, unkept) if false_alarms else []
    effects = rule_effects(run.with_rows(it for it in run.rows if it.unit.id in units), rescoring)
    visible = [finding for finding in found if finding.unit_id in units]
    alarm_clusters = list(_cluster_alarms(visible, set(false_alarms), texts, effects))
    return Clusters(
        run=run,
        units=units,
        held_out=len(every) - len(units),
        misses=misses,
        false_alarms=false_alarms,
        negatives=negatives,
        miss_clusters=miss_clusters,
        occurrences={
            it.lead.trait: seen for it in miss_clusters if (seen := texts.first_occurrence(it))
        },
        alarm_clusters=alarm_clusters,
        rescoring=rescoring,
        unread=texts.unread,
        corpus_problem=texts.disk.corpus_problem,
    )


class _UnitTexts:
    """The text of those units that are still as they were scanned."""

    def __init__(self, disk: UnitsOnDisk, units: dict[str, PlannedUnit]) -> None:
        self.disk, self._units = disk, units
        self.unread: dict[str, str] = {}

    def traits(self, ids: Iterable[str]) -> Iterator[tuple[str, set[Trait]]]:
        for unit_id in ids:
            traits: set[Trait] = set()
            with self._tree(unit_id) as tree:
                for member in tree.members:
                    traits |= traits_of(member.name, _text(member))
            yield unit_id, traits

    def first_occurrence(self, cluster: MissCluster) -> Occurrence | None:
        with self._tree(unit_id := cluster.new[0]) as tree:
            seen = (
                first_occurrence(cluster.lead, unit_id, it.name, _text(it)) for it in tree.members
            )
            return next(filter(None, seen), None)

    def matched_lines(self, findings: Iterable[DecidingFinding]) -> dict[DecidingFinding, bytes]:
        by_unit: dict[str, dict[str, list[DecidingFinding]]] = defaultdict(dict)
        for finding in findings:
            if finding.file and finding.line:
                by_unit[finding.unit_id].setdefault(finding.file, []).append(finding)
        matched = {}
        for unit_id, by_file in by_unit.items():
            with self._tree(unit_id) as tree:
                for file, in_file in by_file.items():
                    member = reported_member(tree, file)
                    lines = _text(member).split(b"\n") if member else []
                    for finding in in_file:
                        if finding.line and finding.line <= len(lines):
                            matched[finding] = lines[finding.line - 1].strip()
        return matched

    @contextmanager
    def _tree(self, unit_id: str) -> Iterator[Tree]:
        """The unit's files, or none if they are not those that were scanned."""
        with self.disk.open(self._units[unit_id]) as found:
            if found.problem:
                self.unread[unit_id] = found.problem
            yield found.tree if found.tree and not found.problem else Tree("")


def _text(member: Member) -> bytes:
    """The start of a text file. Empty for a binary one."""
    with suppress(RejectedError):  # it was readable a moment ago, when it was digested
        if b"\0" not in (data := member.head(MAX_FILE_BYTES))[:_SNIFFED_BYTES]:
            return data
    return b""


def _cluster_alarms(
    findings: Sequence[DecidingFinding],
    false_alarms: set[str],
    texts: _UnitTexts,
    effects: Mapping[str, Effect | None],
) -> Iterator[AlarmCluster]:
    by_rule = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: finding.rule or ""):
        by_rule[finding.rule].append(finding)
    alarms = {
        rule: sorted({it.unit_id for it in each} & false_alarms) for rule, each in by_rule.items()
    }
    chosen = list(greedy_cover(alarms))
    matched = texts.matched_lines(finding for rule, _ in chosen for finding in by_rule[rule])
    for rule, new in chosen:
        yield AlarmCluster(
            rule=rule,
            false_alarms=alarms[rule],
            new=new,
            effect=effects.get(rule or ""),
            lines=list(_lines(by_rule[rule], false_alarms, matched)),
        )


def _lines(
    findings: Iterable[DecidingFinding],
    false_alarms: set[str],
    matched: dict[DecidingFinding, bytes],
) -> Iterator[MatchedLine]:
    """Of one rule: enough lines to show each of its false alarms, the commonest first."""
    alarms: dict[bytes | str, dict[str, DecidingFinding]] = defaultdict(dict)
    caught = set()
    # A finding with no text stands alone, and comes after those of its unit that have some.
    for finding in sorted(findings, key=lambda finding: not matched.get(finding)):
        key = matched.get(finding) or finding.unit_id
        if finding.unit_id in false_alarms:
            alarms[key].setdefault(finding.unit_id, finding)
        else:
            caught.add((key, finding.unit_id))
    catches = Counter(key for key, _ in caught)
    for key, new in greedy_cover(alarms):
        text = key if isinstance(key, bytes) else None
        yield MatchedLine(text, alarms[key][new[0]], len(alarms[key]), catches[key])
