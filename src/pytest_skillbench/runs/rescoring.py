"""Judges a stored run again without some rules, when that is first needed."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

from pytest_skillbench.analysis.rules import Rescoring
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import Row, Run, RunInfo
from pytest_skillbench.model.scan import Scan, Scored
from pytest_skillbench.model.text import counted
from pytest_skillbench.runs.confinement import confine
from pytest_skillbench.scanners.ignoring import IGNORE_RULES, NOT_RESCORED, ignored_rules, touches
from pytest_skillbench.scanners.registry import load_scanner
from pytest_skillbench.scanners.rescoring import (
    NOT_DECLARED,
    Rescorer,
    UnknownEffectError,
    needs_scanner,
    rescorer_for,
)
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.rescored import Rescored, keep_rescored, read_rescored, scans_behind


class RunRescorer:
    """One run's verdicts without rules. It starts at most one process, and ends it on exit."""

    def __init__(self, store: Store, run: Run, rootdir: Path) -> None:
        self._store, self._run, self._rootdir = store, run, rootdir
        self._opened: tuple[Rescorer, set[str]] | None = None
        self._results: dict[tuple[str, frozenset[str]], Scored | None] = {}
        self.unkept: list[Rescored] = []
        """What it worked out and could not store, since the file is read-only or taken."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._opened:
            self._opened[0].close()

    def each_rule(self) -> Rescoring:
        """The originals' results without each single rule, or why they are unknown."""
        try:
            return self._each_rule
        except UnknownEffectError as error:
            name = self._run.info.scanner.name
            return Rescoring(unknown=f"The effect of {name}'s rules is unknown, because {error}.")

    def without(self, rules: Collection[str]) -> Run:
        """The run as ``ignore_rules`` would give it. Raises UnknownEffectError."""
        if self._each_rule.estimate:
            raise UnknownEffectError(NOT_DECLARED)
        rescorer, ignored = self._open()

        def again(row: Row) -> Row:
            scan = self._scans.get(row.scan_id or "")
            if not (row.scan_id and scan and touches([*rules], scan, rescorer)):
                return row
            named = frozenset(it for it in rules if touches([it], scan, rescorer))
            if (key := (row.scan_id, named)) not in self._results:
                (self._results[key],) = rescorer.without(scan, [named | ignored])
            result = self._run.info.policy.settle(self._results[key] or NOT_RESCORED)
            left = tuple(it for it in row.rules if it not in rules)
            return replace(row, result=result, rules=left, as_expected=None)

        return self._run.with_rows(map(again, self._run.all_rows))

    @cached_property
    def _scans(self) -> dict[str, Scan]:
        ids, reports = [*_scored(self._run.all_rows)], self._open()[0].reads_reports
        return dict(scans_behind(self._store, ids, reports=reports))

    @cached_property
    def _each_rule(self) -> Rescoring:
        rows = _scored(self._run.original_rows)
        if self._run.scorecard:
            raise UnknownEffectError("a scorecard lacks its findings")
        if not any(row.rules for row in rows.values()):
            raise UnknownEffectError("its findings name no rule")
        kept = [it for it in read_rescored(self._store, self._run.info.id) if it.scan_id in rows]
        if missing := rows.keys() - {it.scan_id for it in kept}:
            kept += (new := [*self._work_out({scan_id: rows[scan_id] for scan_id in missing})])
            try:
                keep_rescored(self._store, new)
            except SetupError:
                self.unkept = new
        estimate = any(it.estimate for it in kept)
        if wrong := sum(it.rule is None and it.verdict is None for it in kept):
            raise UnknownEffectError(
                f"{wrong:,} of {counted(len(rows), 'stored verdict')} did not come out again from "
                f"the findings{f', and {NOT_DECLARED}' * estimate}"
            )
        scored = cache(lambda verdict, score: Scored(verdict=verdict, score=score))
        results = {(it.scan_id, it.rule): scored(it.verdict, it.score) for it in kept if it.verdict}
        return Rescoring(results, estimate)

    def _work_out(self, rows: dict[str, Row]) -> Iterator[Rescored]:
        rescorer, ignored = self._open()
        for scan_id, scan in scans_behind(self._store, [*rows], reports=rescorer.reads_reports):
            rules = rows[scan_id].rules
            results = rescorer.without(scan, [ignored, *(ignored | {it} for it in rules)])
            for rule, result in zip((None, *rules), results, strict=True):
                verdict, score = (result.verdict, result.score) if result else (None, None)
                yield Rescored(scan_id, rule, verdict, score, rescorer.estimate)

    def _open(self) -> tuple[Rescorer, set[str]]:
        """The rescorer of the scanner that really scanned, and the rules that the run ignores."""
        info = self._run.info.scanner
        if self._opened is None and not (needs_scanner(info) or info.adapter == IGNORE_RULES):
            self._opened = rescorer_for(info), set()
        if self._opened is None:
            try:
                scanner = load_scanner(info.name, self._rootdir)
                scanner = confine(scanner, None, self._store.path, asked=info.sandboxed)
            except SetupError:
                scanner = None
            if scanner is None or scanner.info.fingerprint != info.fingerprint:
                raise UnknownEffectError("the scanner is no longer the one that ran. Run it again")
            (leaf,) = scanner.leaves
            self._opened = rescorer_for(leaf.info, leaf), ignored_rules(scanner)
        return self._opened


def rescore(store: Store, rootdir: Path, info: RunInfo) -> Rescoring:
    """For a report, whose run may have come from a scorecard."""
    if all(it.id != info.id for it in store.runs()):
        return Rescoring(unknown="The effect of each rule is unknown without the run's database.")
    with RunRescorer(store, store.load(info.id), rootdir) as rescorer:
        return rescorer.each_rule()


def _scored(rows: Collection[Row]) -> dict[str, Row]:
    return {row.scan_id: row for row in rows if row.scan_id and isinstance(row.result, Scored)}
