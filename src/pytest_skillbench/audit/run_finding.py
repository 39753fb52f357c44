"""Finds the stored runs that an audit can learn from."""

import json
import os
from collections.abc import Sequence

from pytest_skillbench.audit import stored_runs as history
from pytest_skillbench.audit.checks import Check
from pytest_skillbench.model.run import Run, RunInfo
from pytest_skillbench.model.secrets import MIN_SECRET_LENGTH, is_secret_name
from pytest_skillbench.model.text import storable
from pytest_skillbench.model.unit import Corpus
from pytest_skillbench.store.database import Store

_HOLDS_SECRET = """
    WITH chosen AS (SELECT scan_id FROM run_scans WHERE list_contains($runs, run_id)),
    stored(text) AS (
        SELECT record::VARCHAR FROM run_records WHERE list_contains($runs, run_id)
        UNION ALL
        SELECT concat_ws(' ', message, said, report) FROM scans SEMI JOIN chosen USING (scan_id)
        UNION ALL
        SELECT concat_ws(' ', rule, file, message) FROM findings SEMI JOIN chosen USING (scan_id)
    )
    SELECT EXISTS (FROM stored WHERE contains(text, $plain) OR contains(text, $in_json))
"""


def history_checks(corpus: Corpus, digest: str, store: Store) -> list[Check]:
    runs = [
        run
        for run in store.runs()
        if run.corpus.location == corpus.info.location or run.corpus_digest == digest
        if run.scanner.adapter != "predictions"  # those scans were made somewhere else
    ]
    return [
        *history.latest_run_checks(_latest_of_each_scanner(runs, store), len(corpus.units)),
        history.uploads(runs, corpus.allow_upload),
        history.secrets(runs, _search_for_secrets(runs, store)),
    ]


def _latest_of_each_scanner(runs: Sequence[RunInfo], store: Store) -> list[Run]:
    """A run that only reused scans shows nothing about how they were made."""
    if not runs:
        return []
    with store.reading() as connection:
        rows = connection.execute("SELECT DISTINCT run_id FROM run_scans WHERE NOT reused")
        scanned = {run_id for (run_id,) in rows.fetchall()}
    latest = {run.scanner.name: run for run in reversed(runs) if run.id in scanned}
    return [store.load(latest[name].id) for name in sorted(latest)]


def _search_for_secrets(runs: Sequence[RunInfo], store: Store) -> history.SecretSearch:
    secrets = {
        name: storable(value.strip())
        for name, value in sorted(os.environ.items())
        if is_secret_name(name) and len(value.strip()) >= MIN_SECRET_LENGTH
    }
    if not runs or not secrets:
        return history.SecretSearch(searched=(), found=())
    ids, found = [run.id for run in runs], []
    with store.reading() as connection:
        for name, value in secrets.items():
            wanted = {"runs": ids, "plain": value, "in_json": json.dumps(value)[1:-1]}
            if connection.execute(_HOLDS_SECRET, wanted).fetchone() == (True,):
                found.append(name)
    return history.SecretSearch(list(secrets), found)
