"""What earlier scans can tell a new run: which to reuse, and what a scan takes."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache

from duckdb import DuckDBPyConnection

from pytest_skillbench.model.scan import Effort, Finding, Result, ScannerInfo
from pytest_skillbench.store.loading import RESULT_JSON, parse_result

# The model that the profile names. The column "model" has those that were called.
_MODEL = "(record ->> '$.scanner.settings.model')"
_REUSABLE = f"""
    SELECT scan_id, unit_id, digest, staged_as, repeat, {RESULT_JSON} FROM scans
    WHERE fingerprint = $fingerprint AND outcome = 'scored' AND digest IS NOT NULL
        AND finished_at >= $oldest::TIMESTAMP
        -- A scan is as old as its oldest answer. One of format 2, whose calls name no model, may
        -- rest on a reply that is not fit to use. Made again, it replays all the others.
        AND scan_id NOT IN (
            SELECT scan_id FROM calls JOIN recordings USING (recording_id)
            WHERE recorded_at < $oldest::TIMESTAMP OR model IS NULL
        )
    -- Prefer scans that are not retries, which are biased: only mistakes get a second chance.
    ORDER BY scan_id NOT IN (
        SELECT scan_id FROM used_scans JOIN runs USING (run_id)
        WHERE NOT reused AND (record ->> '$.scope.retry_of') IS NOT NULL
    ), finished_at
"""
# Failures count, since the next run will have them too. Builds that went by the same name and
# model stand in for one that has no scans yet.
_TYPICAL = f"""
    SELECT fingerprint = $fingerprint AS same_build, count(*), avg(seconds),
        avg(cost + coalesce(saved, 0))
    FROM scans
    WHERE seconds IS NOT NULL AND outcome <> 'not_scanned' AND (
        fingerprint = $fingerprint OR fingerprint IN (
            SELECT fingerprint FROM runs
            WHERE scanner = $name AND {_MODEL} IS NOT DISTINCT FROM $model
        )
    )
    GROUP BY same_build ORDER BY same_build DESC LIMIT 1
"""
_RECORDED = f"""
    SELECT DISTINCT digest FROM recordings
    WHERE run_id NOT IN (SELECT run_id FROM runs WHERE {_MODEL} IS DISTINCT FROM ?)
"""


@dataclass(frozen=True, slots=True)
class EarlierScan:
    scan_id: str
    unit_id: str
    digest: str
    staged_as: str
    repeat: int
    result: Result


@dataclass(frozen=True)
class TypicalScan:
    same_build: bool
    scans: int
    seconds: float
    cost: float | None
    recorded: frozenset[str]
    """The digests of the units that have calls to this model on record."""


def reusable_scans(connection: DuckDBPyConnection, scanner: ScannerInfo) -> list[EarlierScan]:
    """This scanner's scored scans that are recent enough, with the one to prefer last."""
    oldest = datetime.min
    if scanner.reuse_days is not None:
        age = timedelta(days=min(scanner.reuse_days, 36_500))
        oldest = datetime.now(UTC).replace(tzinfo=None) - age
    wanted = {"fingerprint": scanner.fingerprint, "oldest": oldest.isoformat()}
    result_of = cache(parse_result)
    return [
        EarlierScan(scan_id, unit_id, digest, staged_as, repeat, result_of(result))
        for scan_id, unit_id, digest, staged_as, repeat, result in connection.execute(
            _REUSABLE, wanted
        ).fetchall()
    ]


def typical_scan(connection: DuckDBPyConnection, scanner: ScannerInfo) -> TypicalScan | None:
    """The mean time and cost of this scanner's scans, or None if it has made none."""
    model = scanner.settings.get("model")
    wanted = {"fingerprint": scanner.fingerprint, "name": scanner.name, "model": model}
    row = connection.execute(_TYPICAL, wanted).fetchone()
    if row is None:
        return None
    same_build, scans, seconds, cost = row
    recorded = connection.execute(_RECORDED, [model]).fetchall()
    return TypicalScan(same_build, scans, seconds, cost, frozenset(it for (it,) in recorded))


def flipped_digests(connection: DuckDBPyConnection, scanner: ScannerInfo) -> set[str]:
    """The contents on which this scanner's other builds disagreed.

    Its own scans are left out, so that the same command picks the same units again.
    """
    query = """
        SELECT digest FROM scans
        WHERE digest IS NOT NULL AND fingerprint <> $fingerprint
            AND fingerprint IN (SELECT fingerprint FROM runs WHERE scanner = $name)
        GROUP BY digest HAVING count(DISTINCT verdict) > 1
    """
    wanted = {"fingerprint": scanner.fingerprint, "name": scanner.name}
    return {digest for (digest,) in connection.execute(query, wanted).fetchall()}


def findings_by_scan(connection: DuckDBPyConnection, fingerprint: str) -> dict[str, list[Finding]]:
    fields = tuple(Finding.model_fields)
    query = f"""
        SELECT scan_id, {", ".join(fields)} FROM findings
        WHERE scan_id IN (SELECT scan_id FROM scans WHERE fingerprint = ?) ORDER BY rowid
    """
    found: dict[str, list[Finding]] = {}
    for scan_id, *values in connection.execute(query, [fingerprint]).fetchall():
        found.setdefault(scan_id, []).append(Finding(**dict(zip(fields, values, strict=True))))
    return found


def efforts_by_scan(connection: DuckDBPyConnection, fingerprint: str) -> dict[str, Effort]:
    fields = tuple(Effort.model_fields)
    query = f"SELECT scan_id, {', '.join(fields)} FROM scans WHERE fingerprint = ?"
    rows = connection.execute(query, [fingerprint]).fetchall()
    return {scan_id: Effort(**dict(zip(fields, values, strict=True))) for scan_id, *values in rows}


def derived_scans(connection: DuckDBPyConnection, fingerprint: str) -> dict[tuple[str, ...], str]:
    """The ids of a derived scanner's scored scans, by those of the scans that each rests on."""
    query = """
        SELECT list(member_scan_id ORDER BY number), scan_id
        FROM scans JOIN member_scans USING (scan_id)
        WHERE fingerprint = ? AND outcome = 'scored' GROUP BY scan_id
    """
    return {tuple(ids): own for ids, own in connection.execute(query, [fingerprint]).fetchall()}
