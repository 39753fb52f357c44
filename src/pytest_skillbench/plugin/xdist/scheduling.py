"""How xdist deals the items: singly, so that slow units spread out, unless they are very quick."""

from typing import Any

import pytest
from xdist.scheduler import LoadScheduling

from pytest_skillbench.model.errors import SetupError

_BATCH_SECONDS = 0.25
_LARGEST_BATCH = 32
_FORGETTING = 0.9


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
