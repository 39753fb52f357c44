"""A worker on another machine: proof that it has the same set-up, and its way to the recordings."""

import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import pytest

from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.scan import ScannerInfo
from pytest_skillbench.model.text import counted
from pytest_skillbench.model.unit import Corpus
from pytest_skillbench.plugin.items import Assignment
from pytest_skillbench.runs.scanning import Task
from pytest_skillbench.scanners.registry import load_scanner
from pytest_skillbench.scanners.stopping import Stop
from pytest_skillbench.store.recordings import Recordings

_CONFIGURATION = ("datasets.toml", "scanners.toml")


@dataclass(frozen=True)
class Origin:
    """Where the controller found things. A worker looks in its own project first."""

    corpus: str
    location: str
    kinds: tuple[str, ...]
    rootdir: str


def version() -> str:
    return metadata.version("pytest-skillbench")


def check_version(wanted: str | None, worker: str) -> None:
    if wanted and wanted != version():
        raise SetupError(
            f"The worker {worker} has pytest-skillbench {version()}, and the controller has "
            f"{wanted}. Install the same version on both."
        )


def localised(
    assignment: Assignment, origin: Origin, config: pytest.Config, worker: str
) -> Assignment:
    """The same assignment, on this machine's own copies."""
    from pytest_skillbench.runs.confinement import confine  # it loads every reader of corpora

    has_project = any((config.rootpath / name).exists() for name in _CONFIGURATION)
    rootdir = Path(origin.rootdir)
    if has_project or not rootdir.is_dir():
        rootdir = config.rootpath
    try:
        wanted = assignment.job.scanner.info
        scanner, corpus = load_scanner(wanted.name, rootdir), _own_corpus(origin, rootdir)
        scanner = confine(scanner, corpus, assignment.job.database, asked=wanted.sandboxed)
        if scanner.info.fingerprint != wanted.fingerprint:
            raise SetupError(
                f"Its scanner {wanted.name} differs from the controller's, in "
                f"{_difference(scanner.info, wanted)}. Install the same build, and pass "
                "environment variables with //env:NAME=VALUE."
            )
        if wanted.surroundings is None or scanner.info.surroundings != wanted.surroundings:
            raise SetupError(
                f"Nothing shows that its scanner {wanted.name} has the controller's rules. Name "
                "their files in the profile's watch."
            )
        tasks = _own_tasks(assignment, corpus)
    except SetupError as error:
        raise SetupError(f"The worker {worker} is refused. {error}") from None
    return replace(assignment, job=replace(assignment.job, scanner=scanner), tasks=tasks)


def _difference(own: ScannerInfo, wanted: ScannerInfo) -> str:
    names = {name for name, _ in own.settings.items() ^ wanted.settings.items()}
    return ", ".join(sorted(names)) or "its code or rules"


def _own_corpus(origin: Origin, rootdir: Path) -> Corpus:
    from pytest_skillbench.corpora.registry import load_corpus  # local workers never need it

    try:
        return load_corpus(origin.corpus, rootdir, origin.kinds, curated=False)
    except SetupError:
        if not Path(origin.location).exists():
            raise
    return load_corpus(origin.location, rootdir, origin.kinds, curated=False)


def _own_tasks(assignment: Assignment, corpus: Corpus) -> tuple[Task, ...]:
    from pytest_skillbench.runs.survey import digests

    needed = {it.unit.original or it.unit.id for it in assignment.tasks if it.known is None}
    wanted = {task.unit.id: task.digest for task in assignment.tasks if task.unit.id in needed}
    own = {unit.id: unit for unit in corpus.units if unit.id in wanted}
    hide = {task.unit.id: task.unit.hide for task in assignment.tasks}
    as_planned = (replace(unit, hide=hide[unit.id]) for unit in own.values())
    found = digests(corpus, as_planned, assignment.job.blind)
    if differing := [unit_id for unit_id in wanted if found.get(unit_id) != wanted[unit_id]]:
        raise SetupError(
            f"Its corpus at {corpus.info.location} differs from the controller's in "
            f"{counted(len(differing), 'unit')}, such as {differing[0]}. Copy the corpus again."
        )
    return tuple(
        task if task.known else replace(task, unit=replace(unit, content=own[source].content))
        for task in assignment.tasks
        for unit, source in [(task.unit, task.unit.original or task.unit.id)]
    )


class RecordingServer:
    """Serves and stores a run's recordings for remote workers, from execnet's threads."""

    def __init__(self, database: Path, run_id: str | None, stop: Stop) -> None:
        try:
            self._recordings = Recordings(database, run_id, datetime.now(UTC))
        except RunStoppedError as error:
            raise SetupError(str(error)) from None
        self._stop, self._lock = stop, threading.Lock()

    def attend(self, channel: Any) -> None:
        def answer(message: str | tuple[str, ...]) -> None:
            lines: list[str] | str = []
            try:
                with self._lock:
                    if isinstance(message, str):
                        lines = self._recordings.usable_lines(message)
                    else:
                        self._recordings.add_news(message)
            except (SetupError, RunStoppedError, OSError, ValueError) as error:
                self._stop.request(lines := str(error))
            with suppress(OSError):  # the worker has gone
                channel.send(lines)

        channel.setcallback(answer)

    def close(self) -> None:
        with self._lock:
            self._recordings.close()


class RemoteRecordings:
    """Fetches and delivers a remote worker's recordings through the controller."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel

    def fetch(self, digest: str) -> list[str]:
        return self._ask(digest)

    def deliver(self, lines: tuple[str, ...]) -> None:
        self._ask(lines)

    def _ask(self, message: str | tuple[str, ...]) -> list[str]:
        try:
            self._channel.send(message)
            answer: list[str] | str = self._channel.receive()
        except (OSError, EOFError):
            answer = "The controller has gone."
        if isinstance(answer, str):
            raise RunStoppedError(answer)
        return answer
