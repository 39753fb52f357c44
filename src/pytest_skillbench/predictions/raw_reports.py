"""Reads a folder that holds a scanner's raw report for each unit."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from pytest_skillbench.corpora.lookup import UnitLookup
from pytest_skillbench.model.debris import has_debris_name
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import read_bytes
from pytest_skillbench.model.scan import Failed, Outcome, Scan, Scored
from pytest_skillbench.model.text import counted, decoded
from pytest_skillbench.predictions.verdict_table import Predictions
from pytest_skillbench.scanners.parsing.reader import overruled
from pytest_skillbench.scanners.parsing.values import UNREADABLE, complains

MAX_REPORT_BYTES = 64 << 20
_REPORT_SUFFIXES = (".json", ".jsonl", ".sarif")
_LOG_NAME = re.compile(r"(?i)(^|[._-])(err|stderr|log)(\.txt)?$")


def read_reports(folder: Path, lookup: UnitLookup, parse: Callable[[str], Scan]) -> Predictions:
    files: dict[str, list[Path]] = defaultdict(list)
    unmatched = []
    for file in _files_in(folder):
        relative = file.relative_to(folder)
        names = sorted(_names(relative), key=lambda name: name not in lookup)  # whole ids first
        found = (lookup.find(name, str(file)) for name in names)
        if unit_id := next(filter(None, found), None):
            files[unit_id].append(file)
        else:
            unmatched.append(relative.as_posix())
    scans = {unit_id: _scan_among(unit_id, its, parse) for unit_id, its in files.items()}
    reading = f"Read {counted(len(scans), 'raw report')}."
    return Predictions(scans, unmatched, reading=reading)


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(
            name for name in folders if name != ".git" and not has_debris_name(name)
        )
        for name in sorted(names):
            if not has_debris_name(name) and os.path.isfile(Path(parent, name)):
                yield Path(parent, name)


def _names(report: Path) -> Iterator[str]:
    """What the report's unit may be called, the likeliest first."""
    stem = report.with_name(report.stem).as_posix()
    yield stem
    yield report.as_posix()
    yield report.parent.as_posix()
    yield from re.findall(r"case_[0-9]+", stem)  # anywhere in the path, as SkillTrustBench allows


def _scan_among(unit_id: str, files: list[Path], parse: Callable[[str], Scan]) -> Scan:
    """Reads the file that is a report. A scanner's log or exit code often sits beside it."""
    named = [file for file in files if file.suffix.lower() in _REPORT_SUFFIXES]
    candidates = named or [file for file in files if not _LOG_NAME.search(file.name)] or files
    scans = {file: _scan(file, parse) for file in candidates}
    written = [file for file in candidates if (scans[file].report or "").strip()]
    reports = [it for it in written if getattr(scans[it].result, "reason", None) not in UNREADABLE]
    if len(reports) > 1:
        raise SetupError(
            f"{reports[0]} and {reports[1]} are both reports of {unit_id!r}. Keep one of them."
        )
    scan = scans[(reports or written or candidates)[0]]
    if not written and isinstance(scan.result, Scored):  # silence is clean only without an error
        for log in (_scan(file, parse) for file in files if file not in candidates):
            if isinstance(log.result, Failed) and complains(log.report or ""):
                return overruled(scan, log.result)
    return scan


def _scan(report: Path, parse: Callable[[str], Scan]) -> Scan:
    try:
        data = read_bytes(report, MAX_REPORT_BYTES)
    except SetupError as error:
        failure = Failed(outcome=Outcome.ERROR, reason="unreadable_report", message=str(error))
        return Scan(result=failure)
    return parse(decoded(data, errors="replace"))
