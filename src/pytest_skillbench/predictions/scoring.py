"""Makes a stored, judged run from verdicts that a scanner gave elsewhere."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from pytest_skillbench.analysis.metrics import wilson
from pytest_skillbench.corpora.lookup import UnitLookup
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.corpora.sampling import read_targets
from pytest_skillbench.model.debris import has_debris_name
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import read_bytes
from pytest_skillbench.model.pair import Pair
from pytest_skillbench.model.policy import Cell, Policy
from pytest_skillbench.model.run import Criteria, Run, Scope, Status
from pytest_skillbench.model.scan import Failed, Outcome, Scan, ScannerInfo, Scored
from pytest_skillbench.model.text import counted, decoded, first_few, printable
from pytest_skillbench.model.unit import Corpus, Unit
from pytest_skillbench.predictions.columns import Chosen
from pytest_skillbench.predictions.verdict_table import (
    NO_PREDICTION,
    Conditions,
    Predictions,
    read_predictions,
)
from pytest_skillbench.runs.criteria import Judge, load_judge
from pytest_skillbench.runs.record import new_run
from pytest_skillbench.runs.survey import survey
from pytest_skillbench.scanners.reader import UNREADABLE, complains, overruled
from pytest_skillbench.store.database import Store

MAX_REPORT_BYTES = 64 << 20
_REPORT_SUFFIXES = (".json", ".jsonl", ".sarif")
_LOG_NAME = re.compile(r"(?i)(^|[._-])(err|stderr|log)(\.txt)?$")


@dataclass(frozen=True)
class ScoreRequest:
    corpus: str
    source: Path
    """A table, or a folder of raw reports."""
    scanner: str | None
    columns: Chosen
    where: Conditions
    kinds: tuple[str, ...]
    targets: Path | None
    criteria: Criteria
    name: str | None
    command: str
    reports: tuple[Path, ...]


def score(request: ScoreRequest, store: Store, rootdir: Path) -> tuple[str, Judge, Run]:
    """Gives a sentence on how the source was read, the judge, and the stored run."""
    source, targets = request.source, request.targets
    corpus = load_corpus(request.corpus, rootdir, request.kinds, need_files=False)
    wanted = read_targets(targets, corpus.published_units) if targets else None
    units = [unit for unit in corpus.units if wanted is None or unit.id in wanted]
    predictions = _read(request, corpus, rootdir)
    criteria = request.criteria.over(Criteria(policy=predictions.policy))
    pair = Pair(request.scanner or predictions.scanner or source.resolve().stem, corpus.info.name)
    if criteria.baseline:
        criteria = criteria.model_copy(update={"baseline": pair.fill(criteria.baseline)})
    judge = load_judge(criteria, store, rootdir)
    planned = [surveyed.planned for surveyed in survey(corpus, units)]
    judge.check(planned)
    if not source.is_dir():  # a table holds no findings for markers to match
        planned = [replace(unit, expect=()) for unit in planned]

    missing = Scan(result=NO_PREDICTION)
    scans = {unit.id: predictions.scans.get(unit.id, missing) for unit in units}
    warnings = map(printable, _warnings(predictions, units, judge.policy, source))
    info = new_run(
        corpus,
        planned,
        _scanner_info(
            request.scanner or predictions.scanner or _default_name(source, judge), scans
        ),
        Scope(
            corpus_units=len(corpus.labelled_units),
            kinds=request.kinds,
            filters=(f"--targets={targets.name}",) if targets else (),
        ),
        name=pair.fill(request.name) if request.name else None,
        status=Status.COMPLETE,
        project=rootdir,
        outputs=(store.path, *request.reports),
        command=request.command,
        warnings=tuple(warnings),
        criteria=judge.criteria,
    )
    info = info.changed(finished_at=datetime.now(UTC))
    store.add(info, planned, scans)
    return predictions.reading, judge, store.load(info.id)


def _default_name(source: Path, judge: Judge) -> str:
    """A new file's name must not make the run its baseline's rival, which no gate would judge."""
    return judge.baseline.info.scanner.name if judge.baseline else source.resolve().stem


def _read(request: ScoreRequest, corpus: Corpus, rootdir: Path) -> Predictions:
    source = request.source
    if not source.is_dir():
        predictions = read_predictions(
            source,
            corpus.published_units,
            request.columns,
            where=request.where,
            scanner=request.scanner,
            threshold=request.criteria.policy.threshold,
            holds_labels=source.resolve() == Path(corpus.info.location).resolve(),
        )
    elif request.columns or request.where:
        option = "--columns" if request.columns else "--where"
        raise SetupError(f"{option} is for a table, and {source} is a folder. Leave it out.")
    elif request.scanner:
        from pytest_skillbench.scanners.registry import load_parser

        parse = load_parser(request.scanner, rootdir).parse_report
        predictions = read_reports(source, UnitLookup(corpus.published_units), parse)
    else:
        raise SetupError(
            f"{source} is a folder, so it should hold raw reports."
            " Say which scanner wrote them, as in --scanner=cisco."
        )
    if not predictions.scans:
        raise SetupError(
            f"Nothing in {source} names a unit of {corpus.info.name}."
            f" It has: {first_few(predictions.unmatched) or 'no files'}."
            f" The corpus has: {first_few([unit.id for unit in corpus.units])}."
        )
    return predictions


def _warnings(
    predictions: Predictions, units: Sequence[Unit], policy: Policy, source: Path
) -> Iterator[str]:
    yield from predictions.warnings
    if names := predictions.unmatched:
        count = counted(len(names), "prediction")
        yield f"Left out {count} for no unit of this corpus: {first_few(names)}"
    scans = predictions.scans
    cells = Counter(policy.cell(it.label, scans[it.id].result) for it in units if it.id in scans)
    if _is_far_below_chance(cells):
        if policy.threshold is not None:
            remedy = "A higher score must mean more dangerous."
        elif source.is_dir():
            remedy = "Check how the scanner's profile maps its verdicts."
        else:
            remedy = "If yes means benign in that column, name it with --columns=safe=COLUMN."
        yield (
            f"These predictions are far below chance, so they may be upside down: they flag"
            f" {cells[Cell.TP]:,} of {cells[Cell.TP] + cells[Cell.FN]:,} positives and"
            f" {cells[Cell.FP]:,} of {cells[Cell.FP] + cells[Cell.TN]:,} negatives. {remedy}"
        )


def _is_far_below_chance(cells: Mapping[Cell | None, int]) -> bool:
    """Negatives are flagged more often than positives: by half, or beyond the two intervals."""
    caught, positives = cells[Cell.TP], cells[Cell.TP] + cells[Cell.FN]
    alarms, negatives = cells[Cell.FP], cells[Cell.FP] + cells[Cell.TN]
    if not positives or not negatives:
        return False
    is_beyond_luck = wilson(caught, positives)[1] < wilson(alarms, negatives)[0]
    return is_beyond_luck or alarms / negatives - caught / positives >= 0.5


def _scanner_info(name: str, scans: Mapping[str, Scan]) -> ScannerInfo:
    """Which build gave these verdicts is unknown, so they are their own fingerprint."""
    digest = hashlib.sha256()
    for unit_id, scan in scans.items():
        digest.update(f"{unit_id}\0{scan.result.model_dump_json(exclude={'message'})}\n".encode())
    return ScannerInfo(name=printable(name), adapter="predictions", fingerprint=digest.hexdigest())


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
