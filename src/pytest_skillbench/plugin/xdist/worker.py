"""An xdist worker: it takes the controller's frozen plan, and runs the items that it is dealt."""

import marshal
import pickle
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from pytest_skillbench.plugin.collection import Collection, take_node_ids
from pytest_skillbench.plugin.items import Assignment, ItemRunner
from pytest_skillbench.plugin.settings import usage_errors
from pytest_skillbench.plugin.xdist import remote
from pytest_skillbench.plugin.xdist.remote import RemoteRecordings
from pytest_skillbench.runs.scanning import in_dealing_order, with_change
from pytest_skillbench.scanners.stopping import Stop, on_stop_signal
from pytest_skillbench.variants.registry import choose_variants

INPUT_KEY = "skillbench"
PACKED_KEY = "skillbench_packed"

StopStates = dict[int, tuple[str, bool]]
"""For each stopped run, by its position: the reason, and whether scans in flight end too."""


@dataclass(frozen=True)
class SpooledFiles(Mapping[str, str]):
    """A table-borne unit's texts, read on demand from a file that the controller wrote."""

    path: Path
    offsets: dict[str, int]

    def __getitem__(self, name: str) -> str:
        with self.path.open("rb") as spool:
            spool.seek(self.offsets[name])
            text: str = pickle.load(spool)
        return text

    def __iter__(self) -> Iterator[str]:
        return iter(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets)


class XdistWorker:
    """Collects the controller's planned tasks as items, and has an ``ItemRunner`` run them."""

    def __init__(self, config: pytest.Config) -> None:
        self._input: dict[str, Any] = config.workerinput  # type: ignore[attr-defined]
        self._resources = ExitStack()
        self._stop = self._resources.enter_context(closing(Stop()))
        take_node_ids(config)
        config.option.keyword = config.option.markexpr = ""  # the controller has selected

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        config, given = session.config, self._input.pop(INPUT_KEY)
        channel = given["channel"]
        name = self._input["workerid"]
        with usage_errors():
            remote.check_version(given.get("version"), name)
            assignments: dict[int, Assignment] = pickle.loads(given["assignments"])
            for run, origin in pickle.loads(given["origins"]).items() if "origins" in given else ():
                own = remote.localised(assignments[run], origin, config, name)
                job = replace(own.job, courier=RemoteRecordings(given["couriers"][run]))
                assignments[run] = replace(own, job=job)
            assignments = {run: _with_variants(it, config) for run, it in assignments.items()}
        stops = {run: self._stop.child() for run in assignments if run >= 0}
        stops |= {run: stops[~run] for run in assignments if run < 0}  # a base stops with its head

        def notify(text: str) -> None:
            with suppress(OSError):  # the controller has gone
                channel.send(text.encode(errors="backslashreplace"))

        def ask_for_no_more(reason: str) -> None:
            session.shouldstop = reason

        def hear(states: StopStates | None) -> None:
            if states is None:
                self._stop.request("The controller has gone.", cancel=True)
            for run, (reason, cancel) in (states or {}).items():
                stops[run].request(reason, cancel=cancel)

        runner = ItemRunner(assignments, stops, name, notify, ask_for_no_more)
        config.pluginmanager.register(runner, "skillbench-items")
        self._resources.enter_context(on_stop_signal(self._stop))
        self._resources.callback(runner.close)
        channel.setcallback(hear, None)
        if "origins" not in given:
            config.pluginmanager.register(_ReportPacker(), "skillbench-packer")
        tasks = in_dealing_order(task for each in assignments.values() for task in each.tasks)
        self._collection = Collection(tasks, {run: it.names for run, it in assignments.items()})
        config.pluginmanager.register(self._collection, "skillbench-collection")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # The plan stands, whatever other plugins have dropped or shuffled here a second time.
        session.items[:] = self._collection.items

    def pytest_sessionfinish(self) -> None:
        self._resources.close()

    def pytest_unconfigure(self) -> None:
        self._resources.close()


def _with_variants(assignment: Assignment, config: pytest.Config) -> Assignment:
    names = [*filter(None, {task.unit.variant for task in assignment.tasks})]
    if not names:
        return assignment
    chosen = choose_variants(names, lambda: config.hook.pytest_skillbench_variants(config=config))
    by_name = {variant.name: variant for variant in chosen}
    return replace(assignment, tasks=tuple(with_change(it, by_name) for it in assignment.tasks))


class _ReportPacker:
    """execnet encodes a report value by value, in Python. One string of bytes is far cheaper.

    Only for workers on the controller's machine: marshal is not meant for a stranger's data.
    """

    @pytest.hookimpl(wrapper=True)
    def pytest_report_to_serializable(
        self, report: pytest.TestReport | pytest.CollectReport
    ) -> Generator[None, Any, Any]:
        data = yield
        if isinstance(report, pytest.TestReport):
            with suppress(ValueError):  # another plugin's value, which execnet may know
                return {PACKED_KEY: marshal.dumps(data)}
        return data
