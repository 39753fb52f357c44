"""The controller's side of xdist: it hands workers the plan, deals the items and sees them stop."""

import marshal
import math
import pickle
import re
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest
from xdist.scheduler import LoadScheduling

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.unit import Inline, Unusable
from pytest_skillbench.plugin.items import Assignment
from pytest_skillbench.plugin.monitor import RunMonitor
from pytest_skillbench.plugin.settings import usage_errors
from pytest_skillbench.plugin.xdist import remote
from pytest_skillbench.plugin.xdist.remote import RecordingServer
from pytest_skillbench.plugin.xdist.worker import INPUT_KEY, PACKED_KEY, SpooledFiles
from pytest_skillbench.runs.scanning import Task
from pytest_skillbench.scanners.stopping import CancelledError, Stop
from pytest_skillbench.staging.copy import workspace

_ELSEWHERE = Unusable("missing", "Its files stay with the controller.")
_BATCH_SECONDS = 0.25
_LARGEST_BATCH = 32
_FORGETTING = 0.9


def worker_count(config: pytest.Config) -> int:
    """0 without xdist."""
    if config.getoption("dist", "no") == "no":
        return 0
    counts = (re.match(r"(\d+)\*", spec) for spec in config.option.tx)
    return sum(int(count[1]) if count else 1 for count in counts)


def prepare_dealing(config: pytest.Config, *, nothing_runs: bool, must_stop_on_time: bool) -> None:
    if nothing_runs:
        config.option.dist = "no"
        return
    tune_scheduling(config, must_stop_on_time=must_stop_on_time)


class XdistController:
    """``prepare`` plans and starts the run. It gives no monitor if there is nothing to run."""

    def __init__(
        self,
        prepare: Callable[[], tuple[Assignment, remote.Origin, RunMonitor | None]],
        stop: Stop,
        notify: Callable[[str], None],
        resources: ExitStack,
    ) -> None:
        self._prepare, self._stop, self._notify, self._resources = prepare, stop, notify, resources
        self._channels: list[Any] = []
        self._sent: tuple[str | None, bool] = (None, False)
        self._sending = threading.Lock()
        self._depot: RecordingServer | None = None

    def pytest_xdist_setupnodes(self) -> None:
        """The plan is frozen before any worker starts."""
        with usage_errors():
            assignment, self._origin, self._monitor = self._prepare()
            light = _spooled(assignment.tasks, self._resources.enter_context(workspace()))
        self._assignment = replace(assignment, tasks=tuple(light))
        self._resources.enter_context(self._passing_on_signals())
        self._pass_on_stop()

    def pytest_configure_node(self, node: Any) -> None:
        spec = node.gateway.spec
        # One with variables of its own may have another fingerprint, so it must prove itself too.
        is_local = spec.popen and not (spec.via or spec.env)
        channel = node.gateway.newchannel()
        channel.setcallback(lambda text: self._notify(text.decode()))
        node.workerinput[INPUT_KEY] = {
            "channel": channel,
            "courier": None if is_local else self._courier_channel(node),
            "version": None if is_local else remote.version(),
            "origin": None if is_local else pickle.dumps(self._origin),
            "assignment": self._for_local_workers if is_local else self._for_remote_workers,
        }
        with self._sending:
            self._channels.append(channel)
            if self._sent[0]:
                channel.send(self._sent)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_from_serializable(self, data: dict[str, Any]) -> None:
        """Unpacks in place, for pytest's own hook to read."""
        if packed := data.pop(PACKED_KEY, None):
            data.update(marshal.loads(packed))

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self) -> None:
        self._pass_on_stop()

    @pytest.hookimpl(tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any) -> bool:
        """Reports the item as any other, and makes xdist's own report its teardown.

        No rerun plugin gets to deal it again, since its scan may have been paid for.
        """
        worker, monitor, rules = report.node, self._monitor, self._assignment.rules
        report.when, report.outcome, report.longrepr = "teardown", "passed", None
        # It may have been reported before the worker died.
        if monitor and (task := monitor.unreported.get(crashitem)):
            result = task.known
            if result is None:
                entry, unsaved = monitor.live.recover(task, worker.gateway.id)
                monitor.add(crashitem, entry, unsaved=unsaved)
                result = entry.scan.result
            report.user_properties = rules.properties(task.unit.label, result)
            call = rules.ending(task.unit.label, result).report(crashitem, node=worker)
            worker.config.hook.pytest_runtest_logreport(report=call)
        return True

    def _courier_channel(self, node: Any) -> Any:
        channel, job = node.gateway.newchannel(), self._assignment.job
        if self._depot is None and job.database and job.shared and job.scanner.uses_gateway:
            with usage_errors():
                depot = RecordingServer(job.database, job.run_id, self._stop)
            self._depot = self._resources.enter_context(closing(depot))
        if self._depot is not None:
            self._depot.attend(channel)
        return channel

    def _pass_on_stop(self) -> None:
        """It shares a connection with xdist's own messages, so it arrives before the next item."""
        with self._sending:
            if (state := (self._stop.reason, self._stop.cancelled)) == self._sent:
                return
            self._sent = state
            for channel in self._channels:
                with suppress(OSError):  # that worker has gone
                    channel.send(state)

    @contextmanager
    def _passing_on_signals(self) -> Iterator[None]:
        """From a thread, since a signal handler may have interrupted another message."""

        def wait() -> None:
            with suppress(CancelledError):
                self._stop.readable([ended.fileno()], math.inf)
            self._pass_on_stop()

        ended, ender = socket.socketpair()
        thread = threading.Thread(target=wait, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ender.close()
            thread.join()
            ended.close()

    @cached_property
    def _for_local_workers(self) -> bytes:
        tasks = tuple(_bare(task) if task.known else task for task in self._assignment.tasks)
        return pickle.dumps(replace(self._assignment, tasks=tasks))

    @cached_property
    def _for_remote_workers(self) -> bytes:
        job = replace(self._assignment.job, shared=None, database=None)
        tasks = tuple(map(_bare, self._assignment.tasks))
        return pickle.dumps(replace(self._assignment, job=job, tasks=tasks))


def _bare(task: Task) -> Task:
    return replace(task, unit=replace(task.unit, content=_ELSEWHERE))


def _spooled(tasks: Iterable[Task], folder: Path) -> list[Task]:
    """Keeps the text of table-borne units in one file, so that no worker holds all of it."""
    path, light = folder / "texts", []
    try:
        with path.open("wb") as spool:
            for task in tasks:
                if task.known is None and isinstance(content := task.unit.content, Inline):
                    offsets = {}
                    for name, text in content.files.items():
                        offsets[name] = spool.tell()
                        pickle.dump(text, spool)
                    unit = replace(task.unit, content=Inline(SpooledFiles(path, offsets)))
                    task = replace(task, unit=unit)
                light.append(task)
    except OSError as error:
        raise SetupError(
            f"Cannot write to {folder}: {error.strerror}. Make room, or set TMPDIR."
        ) from None
    return light


def tune_scheduling(config: pytest.Config, *, must_stop_on_time: bool) -> None:
    option = config.option
    if option.dist == "each":
        raise SetupError("--dist=each would scan every unit on every worker. Leave it out.")
    # All items share one module, which the grouping modes would give to a single worker.
    if option.dist != "worksteal" or must_stop_on_time:
        option.dist = "load"
    if option.maxschedchunk is None:
        option.maxschedchunk = 1
        if option.dist == "load" and not must_stop_on_time:
            config.pluginmanager.register(_Pacer(), "skillbench-pacer")


class _Pacer:
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> "PacedScheduling":
        return PacedScheduling(config, log)


class PacedScheduling(LoadScheduling):  # type: ignore[misc]
    """Asking for each item costs more than a reused scan does. One slow item ends the batching.

    xdist does not promise the attributes used here; tests/plugin/test_scheduling.py checks them.
    """

    _slowest_lately = _BATCH_SECONDS

    def check_schedule(self, node: Any, duration: float = 0) -> None:
        self._slowest_lately = max(
            duration, self._slowest_lately * _FORGETTING, _BATCH_SECONDS / _LARGEST_BATCH
        )
        self.maxschedchunk = max(1, int(_BATCH_SECONDS / self._slowest_lately))
        running_low = len(self.node2pending[node]) < max(2, self.maxschedchunk // 2)
        if running_low or not self.pending:
            super().check_schedule(node, duration)
