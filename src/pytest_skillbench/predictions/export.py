"""Writes a run in the leaderboards' formats, and its rows as CSV or Parquet."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_skillbench.analysis.context import OFFICIAL_WORDS, three_way
from pytest_skillbench.analysis.corrections import EXCLUDED, as_published
from pytest_skillbench.corpora.formats.clawhub import SPLITS
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.policy import Policy
from pytest_skillbench.model.run import Row, Run
from pytest_skillbench.model.scan import Scored
from pytest_skillbench.model.text import counted, first_few
from pytest_skillbench.model.unit import AS_PUBLISHED, Label
from pytest_skillbench.reports.tables import as_csv
from pytest_skillbench.store.parquet import parquet_bytes

_TEXTS = "VARCHAR[]"
_COLUMNS = {
    "run_id": "VARCHAR",
    "unit_id": "VARCHAR",
    "repeat": "INTEGER",
    "label": "VARCHAR",
    "outcome": "VARCHAR",
    "reason": "VARCHAR",
    "verdict": "VARCHAR",
    "said": "VARCHAR",
    "score": "DOUBLE",
    "cell": "VARCHAR",
    "caveats": _TEXTS,
    "risks": _TEXTS,
    "rules": _TEXTS,
    "as_expected": "BOOLEAN",
    "family": "VARCHAR",
    "label_source": "VARCHAR",
    "presumed": "BOOLEAN",
    "digest": "VARCHAR",
    "reused": "BOOLEAN",
    "seconds": "DOUBLE",
    "prompt_tokens": "BIGINT",
    "completion_tokens": "BIGINT",
    "cost": "DOUBLE",
    "positive": "VARCHAR",
    "threshold": "DOUBLE",
}
# The validator wants this name, though the leaderboard's examples put "OpenClaw/" before it.
_DATASET = "clawhub-security-signals"
_WORDS = {Label.BENIGN: "clean", Label.SUSPICIOUS: "suspicious", Label.MALICIOUS: "malicious"}


def predictions_jsonl(run: Run) -> str:
    return "".join(json.dumps(_prediction(run, row)) + "\n" for row in run.original_rows)


def _prediction(run: Run, row: Row) -> dict[str, object]:
    result = row.result
    named = {"id": row.unit.id, "scanner": run.info.scanner.name}
    if run.info.policy.positive != Policy().positive:
        named["positive"] = run.info.policy.positive
    if not isinstance(result, Scored):
        failure = {"outcome": result.outcome, "reason": result.reason}
        return {**named, "prediction": "scan_error", **failure}
    details = {"score": result.score, "risk_labels": result.risks}
    known = {key: value for key, value in details.items() if value is not None}
    return {**named, "prediction": OFFICIAL_WORDS[result.verdict], **known}


def confusion_csv(run: Run) -> str:
    """The confusion matrix, byte for byte as SkillTrustBench's scorer writes it."""
    confusion = three_way(run).confusion
    rows = [("gold\\pred", *confusion), *((it, *said.values()) for it, said in confusion.items())]
    return "".join(",".join(map(str, row)) + "\r\n" for row in rows)


def for_leaderboards(run: Run) -> Run:
    """The run with one verdict for each unit, on the published labels."""
    run = as_published(run)
    firsts = (row for row in run.original_rows if row.repeat == 1)
    return run.with_rows(_as_judged(row, run.info.policy.threshold) for row in firsts)


def _as_judged(row: Row, threshold: float | None) -> Row:
    """The row with the verdict that the threshold gives, as those formats have no threshold."""
    result = row.result
    if threshold is None or not isinstance(result, Scored) or result.score is None:
        return row
    verdict = Label.MALICIOUS if result.score >= threshold else Label.BENIGN
    return replace(row, result=result.model_copy(update={"verdict": verdict}))


def leaderboard_notes(run: Run) -> Iterator[str]:
    """Says where the leaderboards' formats differ from the run."""
    if run.info.experiment.repeats > 1:
        yield "The leaderboards' formats hold one verdict for each unit, so they get the first."
    if (threshold := run.info.policy.threshold) is not None:
        yield f"In the leaderboards' formats, a score of {threshold:g} or more is malicious."
    if corrections := run.info.corpus.corrections:
        yield "The leaderboards' formats hold the published labels, not the corrected ones."
        if any(it.label is None for it in corrections):
            yield (
                "They have no verdict for the excluded units. For those, run "
                f"{run.info.corpus.name}{AS_PUBLISHED}."
            )


def rows_table(run: Run, file: Path) -> str | bytes:
    """The run's rows as CSV or Parquet, by the file's suffix."""
    suffix = file.suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise SetupError(f"Cannot tell the format of {file}. End its name in .csv or .parquet.")
    columns, records = _records(run)
    if suffix == ".parquet":
        return parquet_bytes(columns, records)
    flat = ([";".join(it) if isinstance(it, tuple) else it for it in row] for row in records)
    return as_csv(list(columns), flat)


def _records(run: Run) -> tuple[dict[str, str], list[list[object]]]:
    """The columns' types and the rows. Facets get a prefix, so that none replaces a column."""
    facets = sorted({facet for row in run.original_rows for facet in row.unit.facets})
    columns = _COLUMNS | {f"facet_{facet}": _TEXTS for facet in facets}
    records = [_record(run, row, facets) for row in run.original_rows]
    if corrections := {it.id: it for it in run.info.corpus.corrections}:
        columns |= {"published_label": "VARCHAR", "correction": "VARCHAR"}
        for row, record in zip(run.original_rows, records, strict=True):
            found = corrections.get(row.unit.id)
            record += [found.published, found.reason] if found else [row.unit.label, None]
    return columns, records


def _record(run: Run, row: Row, facets: Sequence[str]) -> list[object]:
    unit = row.unit
    values: dict[str, object] = {
        "run_id": run.info.id,
        "unit_id": unit.id,
        "repeat": row.repeat,
        "label": unit.label,
        "cell": run.cell(row),
        "rules": row.rules,
        "as_expected": row.as_expected,
        "family": unit.family,
        "label_source": unit.label_source,
        "presumed": unit.presumed,
        "digest": unit.digest,
        "reused": row.reused,
        **dict(run.info.policy),
        **dict(row.result),
        **dict(row.effort or ()),
    }
    return [*map(values.get, _COLUMNS), *map(unit.facets.get, facets)]


def submission_files(
    run: Run, folder: Path, revision: str | None, rootdir: Path
) -> dict[Path, str]:
    """The files of a ClawHub submission, with a folder for each split if there are several.

    It refuses a run that the leaderboard would refuse.
    """
    info = run.info
    if excluded := [row.unit.id for row in run.rows if row.result == EXCLUDED]:
        raise SetupError(
            f"A submission covers every published unit, and corrections excluded"
            f" {counted(len(excluded), 'unit')} from this run. Run it again on"
            f" {info.corpus.name}{AS_PUBLISHED}, which scans only those."
        )
    by_split: dict[str, list[Row]] = defaultdict(list)
    for row in run.rows:
        by_split["".join(row.unit.facets.get("split", ()))].append(row)
    if info.corpus.format != "clawhub" or not by_split.keys() <= set(SPLITS):
        raise SetupError(
            f"--submission is for a run on the splits of {_DATASET}, and this one is on"
            f" {info.corpus.name}. Use --predictions for any other corpus."
        )
    if info.ending.voided:
        raise SetupError(f"This run proves nothing, so run it again. {info.ending.voided}")
    if not (revision := (revision or "").strip() or info.corpus.revision):
        raise SetupError(
            "A submission names the dataset's revision, and this run read a local copy. Give the"
            " commit id of that copy with --revision."
        )
    _check_whole_splits(run, by_split, rootdir)
    files = {}
    for split, rows in by_split.items():
        home = folder / split if len(by_split) > 1 else folder
        metadata = {
            "schemaVersion": "clawscan-security-signals-submission-v1",
            "benchmark": {"dataset": _DATASET, "split": split, "revision": revision},
            "system": {"name": info.scanner.name, "role": "community"},
            "verificationStatus": "artifact-validated",
        }
        files[home / "predictions.jsonl"] = _predictions(rows)
        files[home / "metadata.json"] = json.dumps(metadata, indent=2) + "\n"
    return files


def _predictions(rows: Sequence[Row]) -> str:
    if unscored := [row.unit.id for row in rows if not isinstance(row.result, Scored)]:
        raise SetupError(
            f"The leaderboard has no word for a failed scan, and this run has no verdict for"
            f" {counted(len(unscored), 'unit')}: {first_few(unscored)}. Scan those again with"
            " --skillbench-resume, or add them to the predictions."
        )
    return "".join(
        json.dumps({"id": row.unit.id, "prediction": _WORDS[row.result.verdict]}) + "\n"
        for row in rows
        if isinstance(row.result, Scored)
    )


def _check_whole_splits(run: Run, by_split: Mapping[str, Sequence[Row]], rootdir: Path) -> None:
    if len(run.rows) == run.info.scope.corpus_units:
        return
    try:
        corpus = load_corpus(run.info.corpus.location, rootdir, need_files=False, curated=False)
    except SetupError as error:
        raise SetupError(
            f"Only the corpus can show whether this run covers a whole split. {error}"
        ) from None
    planned = {row.unit.id for row in run.rows}
    for split in by_split:
        whole = [unit.id for unit in corpus.units if split in unit.facets.get("split", ())]
        if missing := [unit_id for unit_id in whole if unit_id not in planned]:
            corpus_name = f" on {run.info.corpus.name}{AS_PUBLISHED}" * run.info.corpus.as_published
            raise SetupError(
                f"A submission covers a whole split, and this run lacks {len(missing):,} of the"
                f" {len(whole):,} units of {split}: {first_few(missing)}. Run all of"
                f" it{corpus_name}, with -k {split}."
            )
