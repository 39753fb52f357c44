"""A run as a submission to the leaderboard of ClawHub Security Signals."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_skillbench.analysis.corrections import EXCLUDED
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import Row, Run
from pytest_skillbench.model.scan import Scored
from pytest_skillbench.model.text import counted, first_few
from pytest_skillbench.model.unit import AS_PUBLISHED, Label

# The validator wants this name, though the leaderboard's examples put "OpenClaw/" before it.
_DATASET = "clawhub-security-signals"
_SPLITS = ("train", "validation", "test", "eval_holdout")
_WORDS = {Label.BENIGN: "clean", Label.SUSPICIOUS: "suspicious", Label.MALICIOUS: "malicious"}


def submission_files(
    run: Run, folder: Path, revision: str | None, rootdir: Path
) -> dict[Path, str]:
    """Refuses what the leaderboard would. A run over several splits gets a folder for each."""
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
    if info.corpus.format != "clawhub" or not by_split.keys() <= set(_SPLITS):
        raise SetupError(
            f"--submission is for a run on the splits of {_DATASET}, and this one is on"
            f" {info.corpus.name}. Use --predictions for any other corpus."
        )
    if info.voided:
        raise SetupError(f"This run proves nothing, so run it again. {info.voided}")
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
