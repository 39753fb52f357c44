"""A new run's record: what it is, and where it comes from."""

import hashlib
import os
import platform
import socket
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from pytest_skillbench.model.run import FORMAT, PlannedUnit, RunInfo, Scope, id_marks, label_marks
from pytest_skillbench.model.scan import ScannerInfo
from pytest_skillbench.model.unit import Corpus
from pytest_skillbench.runs.rootdir import find_project
from pytest_skillbench.scanners.locate import git

_CONFIGURATION = ("scanners.toml", "datasets.toml")
_PYTEST_KEYS = ("addopts", "timeout")
_LITTER = frozenset({".skillbench", "__pycache__"})


def new_run(
    corpus: Corpus,
    units: Sequence[PlannedUnit],
    scanner: ScannerInfo,
    scope: Scope,
    *,
    project: Path | None = None,
    outputs: Iterable[Path] = (),
    sources: Iterable[Path] = (),
    **fields: Any,
) -> RunInfo:
    """``project`` is the folder whose git commit is recorded; the default is the current one.

    ``outputs`` and ``sources`` are as for ``git_dirty``.
    """
    planned, was_undrawn = {unit.id for unit in units}, scope.was_undrawn()
    left_out = [unit for unit in corpus.units if unit.id not in planned]
    marks = {
        "unselected": id_marks(unit.id for unit in left_out if not was_undrawn(unit.id)),
        "undrawn": scope.undrawn or "",
        "left_out_labels": label_marks(left_out),
        "corpus_unlabelled": len(corpus.units) - len(corpus.labelled_units),
    }
    commit = git_commit(project)
    sources = (*sources, Path(corpus.info.location))
    record = {
        "format": FORMAT,
        "id": new_run_id(),
        "started_at": datetime.now(UTC),
        "corpus": corpus.info,
        "corpus_digest": corpus_digest(units),
        "scanner": scanner,
        "scope": scope.model_copy(update=marks),
        "configuration": configuration(project or Path.cwd()),
        "git_commit": commit,
        "git_dirty": git_dirty(project, outputs, sources) if commit else None,
        "host": platform.node(),
        "as_root": os.geteuid() == 0,
        "loopback_only": _loopback_only(),
        "skillbench_version": metadata.version("pytest-skillbench"),
    }
    return RunInfo.model_validate(record | fields)


def configuration(project: Path) -> list[str]:
    """The names of the files that a command needs beside it to make the same run again."""
    names = [name for name in _CONFIGURATION if (project / name).is_file()]
    _, keys, ini, _ = find_project(project)
    if ini and any(key.startswith("skillbench_") or key in _PYTEST_KEYS for key in keys):
        names.append(ini.name)
    return names


def _loopback_only() -> bool | None:
    try:
        return [name for _, name in socket.if_nameindex()] == ["lo"]
    except OSError:
        return None


def new_run_id() -> str:
    return os.urandom(6).hex()


def corpus_digest(units: Iterable[PlannedUnit]) -> str:
    originals = (unit for unit in units if unit.variant is None)
    lines = sorted(f"{unit.id}\0{unit.label}\0{unit.digest}\n" for unit in originals)
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def git_commit(folder: Path | None = None) -> str | None:
    return (git(folder, "rev-parse", "--verify", "--quiet", "HEAD") or "").strip() or None


def git_dirty(
    folder: Path | None = None, outputs: Iterable[Path] = (), sources: Iterable[Path] = ()
) -> bool | None:
    """Whether there are edits that the commit does not hold. None if git cannot say.

    A change to a tracked file counts, unless the file is one of our ``outputs``. A file that git
    does not track counts only if the run reads it: our configuration, or one in ``sources``.
    """
    top = git(folder, "rev-parse", "--show-toplevel")
    status = git(folder, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
    if top is None or status is None:
        return None
    root = Path(top.removesuffix("\n")).resolve()
    written = {path.resolve() for path in outputs}
    read = {path.resolve() for path in sources}
    read |= {(folder or Path()).resolve() / name for name in _CONFIGURATION}

    def counts(entry: str) -> bool:
        path = root / entry[3:]
        places = {path, *path.parents}
        if not written.isdisjoint(places | {it.with_suffix("") for it in places if it.name}):
            return False  # the suffix is that of what lies beside a database, such as its journals
        is_ours = not _LITTER.isdisjoint(path.relative_to(root).parts)
        return not is_ours and (not entry.startswith("??") or not read.isdisjoint(places))

    return any(map(counts, filter(None, status.split("\0"))))
