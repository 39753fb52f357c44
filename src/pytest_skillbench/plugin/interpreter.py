"""Turns Ctrl-C and SIGTERM into an orderly stop, so that no exception lands in mid-write."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Wrappers such as make and uv pass on a Ctrl-C that the process has had already.
_ECHO_SECONDS = 1.0


@contextmanager
def on_stop_signal(stop: Callable[[], None]) -> Iterator[None]:
    """A later signal interrupts at once, as usual."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    first: list[float] = []

    def handle(number: int, frame: object) -> None:
        first.append(time.monotonic())
        if first[-1] - first[0] > _ECHO_SECONDS:
            raise KeyboardInterrupt
        stop()

    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
