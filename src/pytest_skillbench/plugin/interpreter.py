"""What a run changes in pytest's own interpreter: the cycle collector."""

import atexit
import gc
import sys

import pytest

_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


def collect_sparingly(config: pytest.Config) -> None:
    """Keeps the cycle collector off the items and reports, which live to the end.

    A program that calls ``pytest.main`` gets its own settings back.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(max(thresholds[0], _ALLOCATIONS_BETWEEN_COLLECTIONS))
    config.add_cleanup(lambda: gc.set_threshold(*thresholds))
    config.add_cleanup(gc.unfreeze)
    config.pluginmanager.register(sys.modules[__name__], "skillbench-interpreter")


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish() -> None:
    # pytest, and then Python, would each walk every object once more before they end.
    gc.freeze()
    atexit.register(gc.freeze)
