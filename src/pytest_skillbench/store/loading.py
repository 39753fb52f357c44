"""Reads runs back from the database."""

import json
from collections import defaultdict
from functools import cache
from typing import Any

from duckdb import DuckDBPyConnection

from pytest_skillbench.model.run import PlannedUnit, Row, Run, RunInfo
from pytest_skillbench.model.scan import (
    NEVER_REACHED,
    Effort,
    Failed,
    Finding,
    Outcome,
    Result,
    Scored,
    meets,
)
from pytest_skillbench.model.unit import Facets, unit_label

Quotes = dict[str, list[Finding]]
"""Findings by scan id. They may quote the units, so reports hold them only on request."""

MAX_FINDINGS = 20
_EFFORT_FIELDS = tuple(Effort.model_fields)
_EFFORT = ", ".join(_EFFORT_FIELDS)
# Nested values come back as JSON text: most repeat, so each is parsed once.
RESULT_JSON = """
    json_object(
        'outcome', outcome, 'reason', reason, 'message', message, 'verdict', verdict,
        'said', said, 'score', score, 'caveats', caveats, 'risks', risks
    )
"""
_UNITS = """
    SELECT
        unit_id, label, facets::JSON, digest, files, size, label_source, presumed, family, expect,
        variant, original
    FROM planned_units WHERE run_id = $run AND unit_id = coalesce($unit, unit_id)
"""
_ROWS = f"""
    WITH rules AS (
        SELECT scan_id, list_sort(list(DISTINCT rule)) AS rules FROM findings
        WHERE rule IS NOT NULL AND NOT artefact
            AND scan_id IN (SELECT scan_id FROM run_scans WHERE run_id = $run)
        GROUP BY scan_id
    )
    SELECT unit_id, repeat, scan_id, reused, rules, {RESULT_JSON}, {_EFFORT}
    FROM all_results LEFT JOIN rules USING (scan_id) WHERE run_id = $run
"""
_WITHOUT_A_ROW = f"""
    SELECT run_scans.repeat, {_EFFORT} FROM run_scans JOIN scans USING (scan_id)
    WHERE run_id = $run AND NOT reused
        AND scan_id NOT IN (
            SELECT scan_id FROM all_results WHERE run_id = $run AND scan_id IS NOT NULL
        )
    ORDER BY finished_at
"""
_FINDINGS_WHERE_EXPECTED = """
    SELECT DISTINCT scan_id, rule, file, message, artefact
    FROM planned_units JOIN run_scans USING (run_id, unit_id) JOIN findings USING (scan_id)
    WHERE run_id = $run AND len(expect) > 0
"""
_FIRST_FINDINGS = f"""
    SELECT scan_id, rule, severity, file, line, message FROM findings
    WHERE NOT artefact AND scan_id IN (SELECT scan_id FROM run_scans WHERE run_id = $run)
    QUALIFY row_number() OVER (PARTITION BY scan_id ORDER BY rowid) <= {MAX_FINDINGS}
    ORDER BY rowid
"""
_MODELS = """
    SELECT model FROM calls SEMI JOIN (FROM run_scans WHERE run_id = $run) USING (scan_id)
    WHERE model <> '' GROUP BY model ORDER BY count(*) DESC, model
"""
_HOLDS_TEXT = """
    WITH chosen AS (SELECT scan_id FROM used_scans WHERE list_contains($runs, run_id)),
    stored(text) AS (
        SELECT record::VARCHAR FROM run_records WHERE list_contains($runs, run_id)
        UNION ALL
        SELECT concat_ws(' ', message, said, report, log, traceback)
        FROM scans SEMI JOIN chosen USING (scan_id)
        UNION ALL
        SELECT concat_ws(' ', rule, file, message) FROM findings SEMI JOIN chosen USING (scan_id)
    )
    SELECT EXISTS (FROM stored WHERE contains(text, $plain) OR contains(text, $in_json))
"""


def read_runs(connection: DuckDBPyConnection) -> list[RunInfo]:
    records = connection.execute("SELECT record FROM runs ORDER BY started_at DESC").fetchall()
    return [RunInfo.model_validate_json(record) for (record,) in records]


def read_units(
    connection: DuckDBPyConnection, run_id: str, only: str | None = None
) -> dict[str, PlannedUnit]:
    """The run's units by id, or ``only`` that one."""
    facets_of = cache(_facets)
    rows = connection.execute(_UNITS, {"run": run_id, "unit": only}).fetchall()
    units = {}
    for unit_id, label, facets, *plain, expect, variant, original in rows:
        rest: list[Any] = [*plain, tuple(expect), variant, original]
        units[unit_id] = PlannedUnit(unit_id, unit_label(label), facets_of(facets), *rest)
    return units


def read_run(connection: DuckDBPyConnection, info: RunInfo) -> Run:
    """The run as stored, before a policy has settled it."""

    def select(query: str) -> list[Any]:
        return connection.execute(query, {"run": info.id}).fetchall()

    units, result_of = read_units(connection, info.id), cache(parse_result)
    findings = defaultdict(list)
    if any(unit.expect for unit in units.values()):
        for scan_id, rule, file, message, artefact in select(_FINDINGS_WHERE_EXPECTED):
            finding = Finding(rule=rule, file=file, message=message, artefact=artefact)
            findings[scan_id].append(finding)

    rows = []
    scans = select(_ROWS)
    for unit_id, repeat, scan_id, reused, rules, result_json, *effort in scans:
        unit = units[unit_id]
        if scan_id is None:
            rows.append(Row(unit, NEVER_REACHED, repeat))
            continue
        result = result_of(result_json)
        judged = unit.expect and isinstance(result, Scored)
        as_expected = meets(unit.expect, findings[scan_id]) if judged else None
        rules = tuple(rules or ())
        rows.append(Row(unit, result, repeat, rules, as_expected, scan_id, reused, _effort(effort)))

    ((links,),) = select("SELECT count(*) FROM run_scans WHERE run_id = $run")
    has_others = links > sum(row.scan_id is not None for row in rows)
    others = select(_WITHOUT_A_ROW) if has_others else []
    repeats = info.experiment.repeats  # rescans are numbered past these
    replaced = tuple(_effort(effort) for repeat, *effort in others if repeat <= repeats)
    rescanned = tuple(_effort(effort) for repeat, *effort in others if repeat > repeats)
    return Run(info, (), replaced, rescanned).with_rows(rows)


def read_models(connection: DuckDBPyConnection, run_id: str) -> list[str]:
    """Those that the run's calls name, the most called first."""
    return [model for (model,) in connection.execute(_MODELS, {"run": run_id}).fetchall()]


def read_quotes(connection: DuckDBPyConnection, run_id: str) -> Quotes:
    """The first few of each scan."""
    findings = defaultdict(list)
    records = connection.execute(_FIRST_FINDINGS, {"run": run_id}).fetchall()
    for scan_id, rule, severity, file, line, message in records:
        finding = Finding(rule=rule, severity=severity, file=file, line=line, message=message)
        findings[scan_id].append(finding)
    return dict(findings)


def holds_text(connection: DuckDBPyConnection, run_ids: list[str], text: str) -> bool:
    wanted = {"runs": run_ids, "plain": text, "in_json": json.dumps(text)[1:-1]}
    return connection.execute(_HOLDS_TEXT, wanted).fetchone() == (True,)


def parse_result(text: str) -> Result:
    fields = {name: value for name, value in json.loads(text).items() if value is not None}
    return (Scored if fields["outcome"] == Outcome.SCORED else Failed).model_validate(fields)


def _facets(text: str) -> Facets:
    return {name: tuple(values) for name, values in json.loads(text).items()}


def _effort(values: list[Any]) -> Effort:
    return Effort(**dict(zip(_EFFORT_FIELDS, values, strict=True)))
