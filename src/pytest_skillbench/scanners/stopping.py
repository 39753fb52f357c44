"""Holds why a run must stop, and ends every wait when the scans in flight are cancelled."""

import select
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pytest_skillbench.model.text import storable

INTERRUPTED = "A signal stopped the run."
_LONGEST_POLL = 3600.0
# Wrappers such as make and uv pass on a Ctrl-C that the process has had already.
_ECHO_SECONDS = 1.0


class CancelledError(Exception):
    pass


class Stop:
    """Whether scanning must stop, and why. A process has one, and beneath it one for each run."""

    def __init__(self) -> None:
        self.reason: str | None = None
        """Once it is set, no further scan starts."""
        self.cancelled = False
        """The scans in flight end too."""
        self._bell, self._ringer = socket.socketpair()
        self._children: list[Stop] = []

    def child(self) -> "Stop":
        """A stop that follows this one, but can also be requested alone."""
        self._children.append(child := Stop())
        child.request(self.reason, cancel=self.cancelled)
        return child

    def request(self, reason: str | None, *, cancel: bool = False) -> None:
        """The first reason stands, and None is none. A signal handler or any thread may call it."""
        if reason is None:
            return
        self.reason = self.reason or storable(reason)
        for child in self._children:
            child.request(reason, cancel=cancel)
        if cancel:
            self.cancelled = True
            with suppress(OSError):
                self._ringer.shutdown(socket.SHUT_WR)

    def readable(self, descriptors: list[int], until: float) -> list[int]:
        """Waits for some to be readable, up to ``until`` on the monotonic clock."""
        events = select.poll()
        for descriptor in (*descriptors, self._bell.fileno()):
            events.register(descriptor, select.POLLIN)
        while True:
            left = until - time.monotonic()
            ready = events.poll(1000 * min(max(left, 0), _LONGEST_POLL))
            if self.cancelled:
                raise CancelledError
            if ready or left <= 0:
                return [descriptor for descriptor, _ in ready]

    def sleep(self, seconds: float) -> None:
        self.readable([], time.monotonic() + seconds)

    def close(self) -> None:
        for child in self._children:
            child.close()
        self._bell.close()
        self._ringer.close()


@contextmanager
def on_stop_signal(stop: Stop) -> Iterator[None]:
    """Turns Ctrl-C, SIGTERM and SIGHUP into a stop, so that no exception lands in mid-write.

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
        stop.request(INTERRUPTED, cancel=True)

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # under nohup the run must go on
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
