"""Builds runs in memory."""

import itertools
from dataclasses import replace
from datetime import UTC, datetime

from pytest_skillbench.model.run import FORMAT, PlannedUnit, Row, Run, RunInfo, Scope, Status
from pytest_skillbench.model.scan import Effort, Failed, Outcome, ScannerInfo, Scored
from pytest_skillbench.model.unit import CorpusInfo, Label, unit_label

_scan_numbers = itertools.count()


def result_of(word, score=None):
    """A verdict's word gives a scored result, and any other outcome's word a failed one."""
    if word in list(Label):
        return Scored(verdict=word, score=score)
    return Failed(outcome=Outcome(word), reason=f"some_{word}", message=f"It ended as {word}.")


def make_row(unit_id, label, word, *, score=None, facets=None, family=None, **fields):
    facets = {name: (v,) if isinstance(v, str) else tuple(v) for name, v in (facets or {}).items()}
    unit = PlannedUnit(
        unit_id,
        unit_label(label),
        {"kind": ("skill",), **facets},
        f"digest-{unit_id}",
        family=family,
    )
    if word != "not_scanned":
        fields = {"scan_id": f"scan-{next(_scan_numbers)}", "effort": Effort(seconds=0.1)} | fields
    return Row(unit, result_of(word, score), **fields)


def make_variant(original, name, word, **fields):
    unit_id = f"{original.unit.id}~{name}"
    link = {"variant": name, "original": original.unit.id}
    unit = replace(original.unit, id=unit_id, digest=f"digest-{unit_id}", **link)
    return replace(make_row(unit_id, unit.label, word, **fields), unit=unit)


def make_info(units=0, *, deterministic=True, **fields):
    scanner = ScannerInfo(
        name="fake", adapter="command", fingerprint="f" * 64, deterministic=deterministic
    )
    defaults = {
        "format": FORMAT,
        "id": "0123456789ab",
        "status": Status.COMPLETE,
        "started_at": datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC),
        "finished_at": datetime(2026, 1, 2, 3, 5, 5, tzinfo=UTC),
        "corpus": CorpusInfo(name="corpus", location="corpus", format="folders"),
        "corpus_digest": "c" * 64,
        "scanner": scanner,
        "scope": Scope(corpus_units=units),
    }
    return RunInfo(**defaults | fields)


def make_run(rows, **fields):
    rows = tuple(rows)
    info = make_info(len({row.unit.id for row in rows if row.unit.in_headline}), **fields)
    return Run(info, ()).with_rows(rows).under(info.policy)
