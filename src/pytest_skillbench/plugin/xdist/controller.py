"""The controller's side of xdist: it hands workers the plan, deals the items and sees them stop."""

import marshal
import math
import pickle
import re
import socket
import threading
from collections.abc import Callable, Iterator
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
from pytest_skillbench.plugin.monitor import RunItems
from pytest_skillbench.plugin.settings import usage_errors
from pytest_skillbench.plugin.xdist import remote
from pytest_skillbench.plugin.xdist.remote import RecordingServer
from pytest_skillbench.plugin.xdist.worker import INPUT_KEY, PACKED_KEY, SpooledFiles, StopStates
from pytest_skillbench.runs.scanning import Task, without_change
from pytest_skillbench.scanners.stopping import CancelledError, Stop
from pytest_skillbench.staging.copy import workspace

_ELSEWHERE = Unusable("missing", "Its files stay with the controller.")
_BATCH_SECONDS = 0.25
_LARGEST_BATCH = 32
_FORGETTING = 0.9


def worker_count(config: pytest.Config) -> int:
    """How many workers xdist will start, which is 0 if it is not in use."""
    if config.getoption("dist", "no") == "no":
        return 0
    counts = (re.match(r"(\d+)\*", spec) for spec in config.option.tx)
    return sum(int(count[1]) if count else 1 for count in counts)


def prepare_dealing(config: pytest.Config, *, nothing_runs: bool, must_stop_on_time: bool) -> None:
    """Sets xdist's options so that slow units spread out, and a stop comes before more items."""
    if nothing_runs:
        config.option.dist = "no"
        return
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


class XdistController:
    """Gives each worker the runs that ``start`` plans and starts, and then their stops."""

    def __init__(
        self,
        start: Callable[[], list[RunItems]],
        stop: Stop,
        notify: Callable[[str], None],
        resources: ExitStack,
    ) -> None:
        self._start, self._stop, self._notify, self._resources = start, stop, notify, resources
        self._channels: list[Any] = []
        self._sent: StopStates = {}
        self._sending = threading.Lock()
        self._recording_servers: dict[int, RecordingServer] = {}

    def pytest_xdist_setupnodes(self) -> None:
        """Freezes the plans before any worker starts."""
        with usage_errors():
            self._runs = {items.run.position: items for items in self._start()}
            folder = self._resources.enter_context(workspace())
            self._assignments = {
                run: _spooled(items.assignment(), folder / f"texts-{run}")
                for run, items in self._runs.items()
            }
        self._resources.enter_context(self._passing_on_signals())
        self._pass_on_stops()

    def pytest_configure_node(self, node: Any) -> None:
        spec = node.gateway.spec
        channel = node.gateway.newchannel()
        channel.setcallback(lambda text: self._notify(text.decode()))
        # One with variables of its own may have another fingerprint, so it must prove itself too.
        if spec.popen and not (spec.via or spec.env):
            given = {"assignments": self._for_local_workers}
        else:
            given = self._for_remote_worker(node)
        node.workerinput[INPUT_KEY] = {"channel": channel, **given}
        with self._sending:
            self._channels.append(channel)
            if self._sent:
                channel.send(self._sent)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_from_serializable(self, data: dict[str, Any]) -> None:
        """Unpacks in place, for pytest's own hook to read."""
        if packed := data.pop(PACKED_KEY, None):
            data.update(marshal.loads(packed))

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self) -> None:
        self._pass_on_stops()

    @pytest.hookimpl(tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any) -> bool:
        """Reports the item as any other, and makes xdist's own report its teardown.

        No rerun plugin gets to deal it again, since its scan may have been paid for.
        """
        worker = report.node
        report.when, report.outcome, report.longrepr = "teardown", "passed", None
        for items in self._runs.values():
            # It may have been reported before the worker died.
            if task := items.unreported.get(crashitem):
                result = task.known
                if result is None:
                    entry, unsaved = items.run.live.recover(task, worker.gateway.id)
                    items.add(crashitem, entry, unsaved=unsaved)
                    result = entry.scan.result
                report.user_properties = items.rules.properties(task.unit.label, result)
                call = items.rules.ending(task.unit.label, result).report(crashitem, node=worker)
                worker.config.hook.pytest_runtest_logreport(report=call)
        return True

    def _pass_on_stops(self) -> None:
        """Tells the workers of new stops, on xdist's connection and so before their next item."""
        with self._sending:
            stops = ((run, items.run.stop) for run, items in self._runs.items())
            states = {run: (stop.reason, stop.cancelled) for run, stop in stops if stop.reason}
            if states == self._sent:
                return
            self._sent = states
            for channel in self._channels:
                with suppress(OSError):  # that worker has gone
                    channel.send(states)

    @contextmanager
    def _passing_on_signals(self) -> Iterator[None]:
        """Passes on a signal's stop from a thread, as its handler may interrupt another message."""

        def wait() -> None:
            with suppress(CancelledError):
                self._stop.readable([ended.fileno()], math.inf)
            self._pass_on_stops()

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
        assignments = {
            run: replace(
                it, tasks=tuple(_without_content(task) if task.known else task for task in it.tasks)
            )
            for run, it in self._assignments.items()
        }
        return pickle.dumps(assignments)

    def _for_remote_worker(self, node: Any) -> dict[str, Any]:
        if min(self._assignments, default=0) < 0:
            raise pytest.UsageError(
                "A git baseline is checked out on this machine alone, where a remote worker cannot "
                "see it. Use -n, or give each machine a shard."
            )
        assignments, origins, couriers = {}, {}, {}
        for run, it in self._assignments.items():
            job = replace(it.job, shared=None, database=None)
            assignments[run] = replace(it, job=job, tasks=tuple(map(_without_content, it.tasks)))
            benchmark = self._runs[run].run.benchmark
            setup, location = benchmark.request.setup, benchmark.corpus.info.location
            rootdir = str(benchmark.request.rootdir)
            origins[run] = remote.Origin(setup.corpus or "", location, setup.kinds, rootdir)
            couriers[run] = self._courier_channel(run, node)
        return {
            "version": remote.version(),
            "assignments": pickle.dumps(assignments),
            "origins": pickle.dumps(origins),
            "couriers": couriers,
        }

    def _courier_channel(self, run: int, node: Any) -> Any:
        channel, job = node.gateway.newchannel(), self._assignments[run].job
        if job.database and job.shared and job.scanner.uses_gateway:
            if run not in self._recording_servers:
                with usage_errors():
                    server = RecordingServer(job.database, job.run_id, self._runs[run].run.stop)
                self._recording_servers[run] = self._resources.enter_context(closing(server))
            self._recording_servers[run].attend(channel)
        return channel


def _without_content(task: Task) -> Task:
    return replace(task, unit=replace(task.unit, content=_ELSEWHERE))


def _spooled(assignment: Assignment, path: Path) -> Assignment:
    """Keeps the text of table-borne units in one file, so that no worker holds all of it."""
    light = []
    spooled: dict[str, dict[str, int]] = {}
    try:
        with path.open("wb") as spool:
            for task in map(without_change, assignment.tasks):
                if task.known is None and isinstance(content := task.unit.content, Inline):
                    offsets = spooled.setdefault(task.unit.original or task.unit.id, {})
                    for name in (it for it in content.files if it not in offsets):
                        offsets[name] = spool.tell()
                        pickle.dump(content.files[name], spool)
                    unit = replace(task.unit, content=Inline(SpooledFiles(path, offsets)))
                    task = replace(task, unit=unit)
                light.append(task)
    except OSError as error:
        raise SetupError(
            f"Cannot write to {path.parent}: {error.strerror}. Make room, or set TMPDIR."
        ) from None
    return replace(assignment, tasks=tuple(light))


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
