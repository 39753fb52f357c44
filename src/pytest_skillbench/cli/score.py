"""skillbench score: makes a run from predictions."""

import hashlib
import shlex
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import click

from pytest_skillbench.cli.assessing import as_options, assessment_options, baseline_option, spelled
from pytest_skillbench.cli.common import (
    FILE,
    TypedPath,
    db_option,
    kinds_option,
    name_option,
    rootdir,
)
from pytest_skillbench.cli.presenting import present
from pytest_skillbench.corpora.lookup import UnitLookup
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.corpora.sampling import read_targets
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import Scope, Status
from pytest_skillbench.model.scan import Scan, ScannerInfo
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import counted, first_few, printable
from pytest_skillbench.model.unit import Corpus
from pytest_skillbench.predictions.raw_reports import read_reports
from pytest_skillbench.predictions.table import NO_PREDICTION, Predictions, read_predictions
from pytest_skillbench.runs.criteria import Criteria, Judge
from pytest_skillbench.runs.record import new_run
from pytest_skillbench.runs.survey import survey
from pytest_skillbench.store.database import Store


@click.command("score")
@click.argument("spec", metavar="CORPUS")
@click.argument("source", metavar="PREDICTIONS", type=TypedPath(exists=True, path_type=Path))
@click.option(
    "--scanner",
    metavar="NAME",
    help="The scanner that made them. For a folder of raw reports, its parser reads them.",
)
@name_option
@kinds_option
@click.option("--targets", type=FILE, help="Only these ids or paths, one a line.")
@baseline_option
@assessment_options
@db_option
def command(
    spec: str,
    source: Path,
    scanner: str | None,
    name: str | None,
    kinds: tuple[str, ...],
    targets: Path | None,
    criteria: Criteria,
    reports: tuple[Path, ...],
    db: Path,
) -> int:
    """Make a run from verdicts that a scanner gave elsewhere.

    CORPUS is a dataset's name or a path; a label table with no skill files will do. PREDICTIONS
    is a table with the columns id and prediction, or a folder with one raw report for each unit.
    """
    corpus = load_corpus(spec, rootdir(), kinds, need_files=False)
    wanted = read_targets(targets, corpus.units) if targets else None
    units = [unit for unit in corpus.units if wanted is None or unit.id in wanted]
    predictions = _read(source, scanner, corpus)
    store = Store(db)
    judge = Judge(criteria, store, rootdir())
    planned = [surveyed.planned for surveyed in survey(corpus, units)]
    judge.check(planned)
    if not source.is_dir():  # a table holds no findings for markers to match
        planned = [replace(unit, expect=()) for unit in planned]

    typed_kinds = None if kinds == ("skill",) else ",".join(kinds)
    words = ["skillbench", "score", spec, str(source)]
    words += spelled(scanner=scanner, kinds=typed_kinds, targets=targets)
    words += as_options(criteria)
    missing = Scan(result=NO_PREDICTION)
    scans = {unit.id: predictions.scans.get(unit.id, missing) for unit in units}
    info = new_run(
        _with_warnings(corpus, predictions),
        planned,
        _scanner_info(scanner or predictions.scanner or source.resolve().stem, scans),
        Scope(
            corpus_units=len(corpus.units),
            kinds=kinds,
            filters=(f"--targets={targets.name}",) if targets else (),
        ),
        name=name or None,
        status=Status.COMPLETE,
        project=rootdir(),
        outputs=(db, *reports),
        command=shlex.join(map(Secrets().mask, words)),
    )
    info = judge.stamped(info).model_copy(update={"finished_at": datetime.now(UTC)})
    store.add(info, planned, scans)
    return present([judge.assess(store.load(info.id))], reports)


def _read(source: Path, scanner: str | None, corpus: Corpus) -> Predictions:
    lookup = UnitLookup(corpus.units)
    if not source.is_dir():
        predictions = read_predictions(source, lookup)
    elif scanner:
        from pytest_skillbench.scanners.registry import load_parser

        predictions = read_reports(source, lookup, load_parser(scanner, rootdir()).parse_report)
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


def _with_warnings(corpus: Corpus, predictions: Predictions) -> Corpus:
    warnings = list(predictions.warnings)
    if names := predictions.unmatched:
        count = counted(len(names), "prediction")
        warnings.append(f"Left out {count} for no unit of this corpus: {first_few(names)}")
    update = {"warnings": (*corpus.info.warnings, *map(printable, warnings))}
    return replace(corpus, info=corpus.info.model_copy(update=update))


def _scanner_info(name: str, scans: Mapping[str, Scan]) -> ScannerInfo:
    """Which build gave these verdicts is unknown, so they are their own fingerprint."""
    digest = hashlib.sha256()
    for unit_id, scan in scans.items():
        digest.update(f"{unit_id}\0{scan.result.model_dump_json(exclude={'message'})}\n".encode())
    return ScannerInfo(name=printable(name), adapter="predictions", fingerprint=digest.hexdigest())
