"""Makes a stored, judged run from verdicts that a scanner gave elsewhere."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from pytest_skillbench.analysis.assessment import Assessment
from pytest_skillbench.analysis.metrics import wilson
from pytest_skillbench.corpora.lookup import UnitLookup
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.corpora.sampling import read_targets
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.policy import Cell, Policy
from pytest_skillbench.model.run import Scope, Status
from pytest_skillbench.model.scan import Scan, ScannerInfo
from pytest_skillbench.model.text import counted, first_few, printable
from pytest_skillbench.model.unit import Corpus, Unit
from pytest_skillbench.predictions.columns import Chosen
from pytest_skillbench.predictions.raw_reports import read_reports
from pytest_skillbench.predictions.row_choice import Conditions
from pytest_skillbench.predictions.verdict_table import NO_PREDICTION, Predictions, read_predictions
from pytest_skillbench.runs.criteria import Criteria, Judge
from pytest_skillbench.runs.record import new_run
from pytest_skillbench.runs.survey import survey
from pytest_skillbench.store.database import Store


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


def score(request: ScoreRequest, store: Store, rootdir: Path) -> tuple[str, Judge, Assessment]:
    """Gives a sentence on how the source was read, and the judged run."""
    source, targets = request.source, request.targets
    corpus = load_corpus(request.corpus, rootdir, request.kinds, need_files=False)
    wanted = read_targets(targets, corpus.published_units) if targets else None
    units = [unit for unit in corpus.units if wanted is None or unit.id in wanted]
    predictions = _read(request, corpus, rootdir)
    policy = request.criteria.policy(predictions.policy)
    criteria = replace(request.criteria, positive=policy.positive, threshold=policy.threshold)
    judge = Judge(criteria, store, rootdir)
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
            corpus_units=len(corpus.units),
            kinds=request.kinds,
            filters=(f"--targets={targets.name}",) if targets else (),
        ),
        name=request.name or None,
        status=Status.COMPLETE,
        project=rootdir,
        outputs=(store.path, *request.reports),
        command=request.command,
        warnings=tuple(warnings),
    )
    info = judge.stamped(info).model_copy(update={"finished_at": datetime.now(UTC)})
    store.add(info, planned, scans)
    return predictions.reading, judge, judge.assess(store.load(info.id))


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
            threshold=request.criteria.threshold,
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
