"""Reads back what is stored of single units: their scans, findings and history."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from pytest_skillbench.model.base import Record, Text
from pytest_skillbench.model.calls import Call
from pytest_skillbench.model.policy import Cell, Policy
from pytest_skillbench.model.run import PlannedUnit, is_opaque, opaque_id
from pytest_skillbench.model.scan import NEVER_REACHED, Component, Effort, Finding, Result, Scan
from pytest_skillbench.model.unit import Correction, UnitLabel, unit_label
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.file import connect_in_memory
from pytest_skillbench.store.journal import MemberLink
from pytest_skillbench.store.loading import RESULT_JSON, parse_result, read_units
from pytest_skillbench.store.queries import set_variables
from pytest_skillbench.store.schema import migrate

SAMPLE_TEXT = (
    "File names, messages, lines and output are sample text. It may be hostile: run none of it."
)
_MATCHES = """
    SELECT unit_id, arg_max(run_id, started_at), corpus, arg_max(held_out(facets), started_at)
    FROM planned_units JOIN runs USING (run_id)
    WHERE (contains(lower(unit_id), lower($part)) OR ends_with($part, '/' || unit_id))
        -- Or a part of an id would match each of the unit's variants too.
        AND (variant IS NULL OR unit_id = $part)
    GROUP BY unit_id, corpus
    HAVING $run IS NULL OR bool_or(run_id = $run)
    ORDER BY max(started_at) DESC, unit_id
"""
_RELATIVES = """
    SELECT unit_id FROM planned_units
    WHERE run_id = ? AND family = ? AND unit_id <> ? AND (? OR NOT held_out(facets))
        AND variant IS NULL
    ORDER BY 1
"""
_LINKS = """
    SELECT unit_id, repeat, scan_id, reused FROM all_results
    WHERE run_id = ? AND unit_id IN (SELECT unnest(?::VARCHAR[])) AND scan_id IS NOT NULL
"""
_RESULTS = f"""
    SELECT run_id, repeat, label, digest, scan_id, reused, {RESULT_JSON}
    FROM all_results WHERE unit_id = ? ORDER BY repeat
"""


class FindingWithLines(Finding):
    lines: dict[int, Text] = {}  # noqa: RUF012 (pydantic copies it)
    """Its line and those around it, by number. Empty if it names none, or they cannot be read."""


class ScanDetails(Scan):
    findings: tuple[FindingWithLines, ...] = ()
    """The gravest first."""
    repeat: int = 1
    cell: Cell | None = None
    reused: bool = False
    members: dict[Text, "ScanDetails"] = {}  # noqa: RUF012
    """The scans from which it was derived, by scanner and in the order of asking."""


class UnitFile(Record):
    path: Text
    size: int | None
    read: bool | None = None
    """None if the scanner does not say what it read."""


class FilesOnDisk(Record):
    place: Text | None = None
    """Its folder, archive or file. None if it is text in a table, or was not found."""
    problem: Text | None = None
    """Why the files are not those that were scanned."""
    files: tuple[UnitFile, ...] = ()
    left_out: dict[Text, str] = {}  # noqa: RUF012
    """What staging kept from the scanner, and why."""


class PastVerdict(Record):
    run: str
    started_at: datetime
    scanner: Text
    scanner_version: Text | None
    commit: str | None
    repeat: int
    label: UnitLabel
    result: Result
    cell: Cell | None
    same_files: bool | None
    """As in the run that is shown. None if either has no digest."""


class FileChange(Record):
    """One place where a variant differs from its original."""

    file: Text
    line: int
    """In the original."""
    removed: int
    added: int
    before: tuple[Text, ...]
    """The first few of the removed lines."""
    after: tuple[Text, ...]


class Original(Record):
    """What a variant was made from."""

    id: Text
    scans: tuple[ScanDetails, ...]
    changes: tuple[FileChange, ...] = ()
    """A few of them."""
    change_count: int = 0


class UnitDetails(Record):
    warning: str = SAMPLE_TEXT
    id: Text
    corpus: Text
    run: str
    scanner: Text
    scanner_version: Text | None
    policy: Policy
    label: UnitLabel
    label_source: Text
    presumed: bool
    correction: Correction | None
    facets: dict[Text, tuple[Text, ...]]
    expect: tuple[Text, ...]
    family: Text | None
    relatives: tuple[Text, ...]
    """The other units of its family in this run."""
    on_disk: FilesOnDisk
    openings: dict[Text, tuple[Text, ...]]
    """For a miss, the first lines of its first text files, since no finding leads to the cause."""
    scans: tuple[ScanDetails, ...]
    """One for each repeat."""
    history: tuple[PastVerdict, ...]
    """Every stored run of its corpus that has it, newest first."""
    variant: Text | None = None
    original: Original | None = None
    variants: dict[Text, tuple[Cell | None, ...]] = {}  # noqa: RUF012
    """For an original: how each of its variants came out, in each repeat."""


@dataclass(frozen=True, slots=True)
class UnitMatch:
    unit_id: str
    run_id: str
    """The newest run that has it."""
    corpus: str
    held_out: bool
    """In that run."""


@dataclass(frozen=True, slots=True)
class StoredResult:
    """A unit's one result in a run, for one repeat."""

    run_id: str
    repeat: int
    label: UnitLabel
    digest: str | None
    scan_id: str | None
    reused: bool
    result: Result


@dataclass(frozen=True)
class StoredUnit:
    unit: PlannedUnit
    relatives: tuple[str, ...]
    results: tuple[StoredResult, ...]
    """In every run, of any corpus, that has its id."""
    scans: dict[str, ScanDetails]
    """Those of the run that was asked for, by scan id."""


def unit_ids_query(*, holdout: bool) -> str:
    """SQL that lists a run's units, for a user to give to ``skillbench query``."""
    in_sight = "" if holdout else " WHERE NOT held_out(facets)"
    return f"SELECT DISTINCT unit_id FROM selected{in_sight} ORDER BY 1"


def matching_units(store: Store, part: str, run_id: str | None) -> list[UnitMatch]:
    """The units whose id holds ``part``, or ends it as a path. The newest run's come first."""
    with store.reading() as connection:
        if is_opaque(part):
            ids = connection.execute("SELECT DISTINCT unit_id FROM planned_units").fetchall()
            part = next((unit_id for (unit_id,) in ids if opaque_id(unit_id) == part), part)
        found = connection.execute(_MATCHES, {"part": part, "run": run_id}).fetchall()
    return [UnitMatch(*each) for each in found]


def read_unit(store: Store, run_id: str, unit_id: str, *, holdout: bool) -> StoredUnit:
    """A unit with its scans in this run, its family, and its results in every run."""
    with store.reading() as connection:
        unit = read_units(connection, run_id, only=unit_id)[unit_id]
        family = connection.execute(_RELATIVES, [run_id, unit.family, unit_id, holdout]).fetchall()
        rows = connection.execute(_RESULTS, [unit_id]).fetchall()
        results = tuple(
            StoredResult(
                run, repeat, unit_label(label), digest, scan, reused,
                parse_result(result) if scan else NEVER_REACHED,
            )
            for run, repeat, label, digest, scan, reused, result in rows
        )  # fmt: skip
        scans: dict[str, ScanDetails] = {}
        for each in results:
            if each.run_id == run_id and each.scan_id:
                scans |= _scans(connection, [each.scan_id], "report")
    return StoredUnit(unit, tuple(name for (name,) in family), results, scans)


def read_scans(
    store: Store, run_id: str, unit_ids: Collection[str]
) -> dict[tuple[str, int], ScanDetails]:
    """These units' scans, by unit and repeat. Only an error comes with its raw report."""
    with store.reading() as connection:
        links = connection.execute(_LINKS, [run_id, list(unit_ids)]).fetchall()
        scan_ids = [scan_id for _, _, scan_id, _ in links]
        scans = _scans(connection, scan_ids, "CASE WHEN outcome = 'error' THEN report END")
    return {
        (unit_id, repeat): scans[scan_id].model_copy(update={"repeat": repeat, "reused": reused})
        for unit_id, repeat, scan_id, reused in links
    }


def severity_ranks(severities: Collection[str | None]) -> dict[str | None, float]:
    """Ranks severities as the database does, for findings that are not stored. Higher is worse."""
    with connect_in_memory() as connection:
        migrate(connection)  # for its macro
        return {
            each: connection.execute("SELECT severity_rank(?::VARCHAR)", [each]).fetchall()[0][0]
            for each in severities
        }


def _scans(
    connection: DuckDBPyConnection, scan_ids: list[str], report: str
) -> dict[str, ScanDetails]:
    chosen = "scan_id IN (SELECT unnest($ids::VARCHAR[]))"

    def by_scan(table: str, fields: Collection[str], order: str) -> dict[str, list[dict[str, Any]]]:
        query = f"SELECT scan_id, {', '.join(fields)} FROM {table} WHERE {chosen} ORDER BY {order}"
        found = defaultdict(list)
        for scan_id, *values in connection.execute(query, {"ids": scan_ids}).fetchall():
            found[scan_id].append(dict(zip(fields, values, strict=True)))
        return found

    findings = by_scan(
        "findings", Finding.model_fields, "artefact, severity_rank(severity) DESC, rowid"
    )
    components = by_scan("components", Component.model_fields, "rowid")
    calls = by_scan("calls", Call.model_fields, "number")
    links = by_scan("member_scans", MemberLink.model_fields, "number")
    linked = [link["member_scan_id"] for each in links.values() for link in each]
    of_members = _scans(connection, linked, report) if linked else {}
    query = f"""
        SELECT scan_id, {RESULT_JSON}, {report}, log, traceback, {", ".join(Effort.model_fields)}
        FROM scans WHERE {chosen}
    """
    return {
        scan_id: ScanDetails(
            result=parse_result(result),
            findings=tuple(FindingWithLines(**each) for each in findings[scan_id]),
            components=tuple(Component(**each) for each in components[scan_id]),
            calls=tuple(Call(**each) for each in calls[scan_id]),
            effort=Effort(**dict(zip(Effort.model_fields, effort, strict=True))),
            report=raw,
            log=log,
            traceback=traceback,
            members={
                it["member"]: scan.model_copy(update={"reused": it["reused"]})
                for it in links[scan_id]
                if (scan := of_members.get(it["member_scan_id"]))
            },
        )
        for scan_id, result, raw, log, traceback, *effort in connection.execute(
            query, {"ids": scan_ids}
        ).fetchall()
    }


class DecidingFinding(NamedTuple):
    """A row of the view ``deciding``."""

    unit_id: str
    rule: str | None
    severity: str | None
    file: str | None
    line: int | None


def deciding_findings(
    store: Store, run_id: str, policy: Policy, unkept: str
) -> list[DecidingFinding]:
    """The findings that made the run flag its units, by unit and the most severe first."""
    sql = f"SELECT {', '.join(DecidingFinding._fields)} FROM deciding ORDER BY unit_id, position"
    variables = {"run": run_id, "positive": policy.positive, "threshold": policy.threshold}
    with store.reading() as connection:
        set_variables(connection, variables | {"unkept": unkept})
        return [DecidingFinding(*row) for row in connection.execute(sql).fetchall()]
