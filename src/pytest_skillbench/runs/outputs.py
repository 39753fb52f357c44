"""Refuses an output that would replace one of the project's inputs."""

import glob
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_skillbench.corpora.datasets import FILE_NAME, load_datasets
from pytest_skillbench.corpora.formats.table import tables_in
from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.files import read_text, read_toml
from pytest_skillbench.model.unit import KINDS, Archive, Corpus, Folder, LoneFile
from pytest_skillbench.runs.rootdir import find_project
from pytest_skillbench.scanners.fingerprint import CONFIG_NAME

_LOOSE_FORMATS = ("table", "folders", "expected")
_PREDICTION_KEYS = {
    *("id", "scanner", "prediction", "positive"),
    *("outcome", "reason", "score", "risk_labels"),
}


def check_reports(
    reports: Sequence[Path],
    rootdir: Path,
    inputs: Iterable[Path | str | None] = (),
    corpora: Iterable[str] = (),
) -> None:
    """As ``check_outputs``. A JSON file says whether it is ours, and no other is replaced."""
    cards = [path for path in reports if path.suffix.lower() == ".json"]
    for card in filter(_has_content, cards):
        if not _is_our_json(card):
            raise _refusal(card, "it holds something other than a report of ours")
    inputs = list(inputs)
    _check_named(cards, inputs)
    check_outputs([path for path in reports if path not in cards], rootdir, inputs, corpora)


def check_exports(exports: Sequence[Path]) -> None:
    """An export replaces only an earlier export."""
    for export in filter(_has_content, exports):
        if not _is_our_export(export):
            raise _refusal(export, "it holds something other than an export of ours")


def check_outside_units(outputs: Sequence[Path], corpus: Corpus, rootdir: Path) -> None:
    """A new file in a unit's folder would change the unit, and show the scanner its results."""
    project = rootdir.resolve() / "_"
    for output in outputs:
        above = {str(it) for it in output.resolve().parents if it not in project.parents}
        for unit in corpus.units if above else ():
            if isinstance(unit.content, Folder) and os.path.realpath(unit.content.path) in above:
                raise SetupError(f"Will not write {output} inside a unit. Name another folder.")


def check_outputs(
    outputs: Sequence[Path],
    rootdir: Path,
    inputs: Iterable[Path | str | None] = (),
    corpora: Iterable[str] = (),
) -> None:
    """``inputs`` are the files that the command names, and ``corpora`` its corpora's paths."""
    _check_named(outputs, inputs)
    corpora = list(corpora)
    for output in filter(_has_content, outputs):
        if any(_is_within(output, it) for it in _project_inputs(output, rootdir, corpora)):
            raise _refusal(output, "it is a part of a corpus, a scanner or their configuration")


def _check_named(outputs: Sequence[Path], inputs: Iterable[Path | str | None]) -> None:
    for named in filter(None, inputs):
        for output in filter(_has_content, outputs):
            if _is_within(output, Path(os.path.expanduser(named))):
                raise _refusal(output, "this command reads it")


def _has_content(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size > 0


def _refusal(output: Path, reason: str) -> SetupError:
    return SetupError(f"Will not write over {output}: {reason}. Name another file, or delete it.")


def _is_our_json(file: Path) -> bool:
    with suppress(ValueError, RecursionError):
        document = json.loads(read_text(file))
        is_numbered = isinstance(document, dict) and isinstance(document.get("format"), int)
        return is_numbered and not {"run", "leaderboard", "audits"}.isdisjoint(document)
    return False


def _is_our_export(file: Path) -> bool:
    with suppress(OSError, ValueError, RecursionError):
        data = file.read_bytes()
        if data.startswith(b"PAR1"):
            return b"run_id" in data and b"as_expected" in data
        text = data.decode("utf-8-sig")
        if text.startswith(("run_id,unit_id,repeat,", "gold\\pred,")):
            return True
        if file.name == "metadata.json":
            return '"schemaVersion": "clawscan-' in text
        in_submission = file.name == "predictions.jsonl" and _is_our_export(
            file.with_name("metadata.json")
        )
        needed = {"id", "prediction"} if in_submission else {"id", "prediction", "scanner"}
        lines = map(json.loads, text.splitlines())
        return all(isinstance(it, dict) and needed <= set(it) <= _PREDICTION_KEYS for it in lines)
    return False


def _is_within(file: Path, place: Path) -> bool:
    return os.path.exists(place) and (
        file.samefile(place) or file.resolve().is_relative_to(place.resolve())
    )


def _project_inputs(output: Path, rootdir: Path, corpora: Iterable[str]) -> Iterator[Path]:
    """Files and folders. A corpus is listed only if the output lies in or beside it."""
    project = find_project(rootdir)
    yield from filter(None, (project.file, rootdir / FILE_NAME, rootdir / CONFIG_NAME))
    yield from _scanner_files(rootdir)
    places = [(spec, Path(os.path.expanduser(spec))) for spec in corpora if spec]
    for name, dataset in load_datasets(rootdir).items():
        if isinstance(dataset.corrections, Path):
            yield dataset.corrections
        yield from (folder.path for _, folder in dataset.listed_folders())
        places += [(name, place) for place in (dataset.path, dataset.root) if place]
    for spec, place in places:
        if _is_within(output, place.parent if os.path.isfile(place) else place):
            yield from _corpus_files(spec, place, rootdir)


def _corpus_files(spec: str, place: Path, rootdir: Path) -> Iterator[Path]:
    """A label table or label folders may share their folder with a project. Others do not."""
    try:
        corpus = load_corpus(spec, rootdir, KINDS, need_files=False, curated=False)
    except SetupError:
        corpus = None
    if corpus is None or os.path.isfile(place) or corpus.info.format not in _LOOSE_FORMATS:
        yield place
    elif corpus.info.format == "table":
        yield from tables_in(place)
    for unit in corpus.units if corpus else ():
        if isinstance(unit.content, Folder | Archive | LoneFile):
            yield Path(unit.content.path)


def _scanner_files(rootdir: Path) -> Iterator[Path]:
    """What a profile watches, and any file that one of its values names."""
    file = rootdir / CONFIG_NAME
    profiles = read_toml(file).get("scanners") if file.is_file() else None
    for profile in profiles.values() if isinstance(profiles, dict) else ():
        for key, value in profile.items() if isinstance(profile, dict) else ():
            for word in value if isinstance(value, list) else [value]:
                name = os.path.expanduser(str(word))
                if key == "watch":
                    found = glob.iglob(name, root_dir=rootdir, recursive=True)
                    yield from (rootdir / each for each in found)
                elif os.path.isfile(named := rootdir / name.rpartition("=")[2]):
                    yield named
