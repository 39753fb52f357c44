"""What a run changes in pytest's own interpreter: the stop signals and the cycle collector."""

import atexit
import gc
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pytest

# Wrappers such as make and uv pass on a Ctrl-C that the process has had already.
_ECHO_SECONDS = 1.0
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


@contextmanager
def on_stop_signal(stop: Callable[[], None]) -> Iterator[None]:
    """Ctrl-C, SIGTERM and SIGHUP ask for an orderly stop, so that no exception lands in mid-write.

    A later signal interrupts at once, as usual.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    first: list[float] = []

    def handle(number: int, frame: object) -> None:
        first.append(time.monotonic())
        if first[-1] - first[0] > _ECHO_SECONDS:
            raise KeyboardInterrupt
        stop()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # under nohup the run must go on
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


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
