"""Reads the scans that are to be judged again without a rule, and keeps the results."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_skillbench.model.scan import Finding, Scan
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.loading import RESULT_JSON, parse_result
from pytest_skillbench.store.queries import set_variables

_AT_ONCE = 1000
_FINDING = "{'rule': rule, 'severity': severity, 'artefact': artefact}"
_SCANS = f"""
    WITH wanted AS (
        SELECT asked, coalesce(member_scan_id, asked) AS scan_id
        FROM (SELECT unnest(from_json($ids, '["VARCHAR"]')) AS asked)
        LEFT JOIN member_scans ON member_scans.scan_id = asked
    ),
    found AS (
        SELECT scan_id, to_json(list({_FINDING})) AS findings
        FROM findings SEMI JOIN wanted USING (scan_id) GROUP BY scan_id
    )
    SELECT asked, {RESULT_JSON}, findings, CASE WHEN $reports THEN report END
    FROM wanted JOIN scans USING (scan_id) LEFT JOIN found USING (scan_id)
"""


class Rescored(NamedTuple):
    """A row of the table ``rescored``."""

    scan_id: str
    rule: str | None
    verdict: str | None
    score: float | None
    estimate: bool


def scans_behind(store: Store, ids: Sequence[str], *, reports: bool) -> Iterator[tuple[str, Scan]]:
    """Each of these scans, or the one that it was derived from. The file is free between them."""
    for start in range(0, len(ids), _AT_ONCE):
        wanted = {"ids": json.dumps(ids[start : start + _AT_ONCE]), "reports": reports}
        with store.reading() as connection:
            rows = connection.execute(_SCANS, wanted).fetchall()
        for scan_id, result, found, report in rows:
            findings = tuple(Finding(**each) for each in json.loads(found or "[]"))
            yield scan_id, Scan(result=parse_result(result), findings=findings, report=report)


def reports_naming(store: Store, fingerprint: str, rules: Collection[str]) -> dict[str, str]:
    """The scanner's reports that name any of the rules, by scan id."""
    sql = """
        SELECT scan_id, report FROM scans
        WHERE fingerprint = ? AND outcome = 'scored' AND contains(report, ?)
    """
    reports: dict[str, str] = {}
    for rule in rules:
        with store.reading() as connection:
            reports.update(connection.execute(sql, [fingerprint, f'"{rule}"']).fetchall())
    return reports


def read_rescored(store: Store, run_id: str) -> list[Rescored]:
    sql = "FROM rescored SEMI JOIN (FROM run_scans WHERE run_id = ?) USING (scan_id)"
    with store.reading() as connection:
        return [Rescored(*row) for row in connection.execute(sql, [run_id]).fetchall()]


def as_variable(rows: Iterable[Rescored]) -> str:
    """The rows as the macro ``rescored_in`` takes them."""
    return json.dumps([row._asdict() for row in rows])


def other_runs_in_queue(store: Store, run_id: str) -> list[str]:
    """The ids of the other runs that have judged any of this run's unlabelled units."""
    sql = "SELECT DISTINCT run_id FROM opinions WHERE label = 'unlabelled' AND NOT is_selected"
    with store.reading() as connection:
        set_variables(connection, {"run": run_id})
        return sorted(other for (other,) in connection.execute(sql).fetchall())


def keep_rescored(store: Store, rows: Iterable[Rescored]) -> None:
    """Raises SetupError at once if the file cannot be changed."""
    sql = "INSERT INTO rescored FROM rescored_in(?) ANTI JOIN rescored USING (scan_id)"
    with store.writing(patience=0) as connection:
        connection.execute(sql, [as_variable(rows)])
