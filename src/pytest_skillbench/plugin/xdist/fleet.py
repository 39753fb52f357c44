"""The controller's side of xdist: hands each worker the plan, and keeps a line open to it."""

import pickle
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import pytest

from pytest_skillbench.model.unit import Unusable
from pytest_skillbench.plugin.items import Assignment
from pytest_skillbench.plugin.xdist import remote
from pytest_skillbench.plugin.xdist.worker import INPUT_KEY
from pytest_skillbench.runs.task import Task

_ELSEWHERE = Unusable("missing", "Its files stay with the controller.")


def worker_count(config: pytest.Config) -> int:
    """0 without xdist."""
    if config.getoption("dist", "no") == "no":
        return 0
    counts = (re.match(r"(\d+)\*", spec) for spec in config.option.tx)
    return sum(int(count[1]) if count else 1 for count in counts)


class Fleet:
    def __init__(
        self, assignment: Assignment, origin: remote.Origin, notify: Callable[[str], None]
    ) -> None:
        self._assignment, self._origin, self._notify = assignment, origin, notify
        self._channels: list[Any] = []
        self._stop: tuple[str, bool] | None = None
        self._sending = threading.Lock()

    def pytest_configure_node(self, node: Any) -> None:
        spec = node.gateway.spec
        # One with variables of its own may have another fingerprint, so it must prove itself too.
        is_local = spec.popen and not (spec.via or spec.env)
        channel = node.gateway.newchannel()
        channel.setcallback(lambda text: self._notify(text.decode()))
        node.workerinput[INPUT_KEY] = {
            "channel": channel,
            "version": None if is_local else remote.version(),
            "origin": None if is_local else pickle.dumps(self._origin),
            "assignment": self._for_local_workers if is_local else self._for_remote_workers,
        }
        with self._sending:
            self._channels.append(channel)
            if self._stop:
                channel.send(self._stop)

    def stop(self, reason: str, *, now: bool = False) -> None:
        """It shares a connection with xdist's own messages, so it arrives before the next item."""
        with self._sending:
            if self._stop and (self._stop[1] or not now):
                return
            self._stop = reason, now
            for channel in self._channels:
                with suppress(OSError):  # that worker has gone
                    channel.send(self._stop)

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
    return Task(replace(task.unit, content=_ELSEWHERE), task.repeat, task.digest, task.known)
