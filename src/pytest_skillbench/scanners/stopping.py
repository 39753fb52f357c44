"""Holds why a run must stop, and ends every wait when the scans in flight are cancelled."""

import select
import socket
import time
from contextlib import suppress

from pytest_skillbench.model.text import storable

_LONGEST_POLL = 3600.0


class CancelledError(Exception):
    pass


class Stop:
    """A process has one, which all its parts share. xdist copies it to the workers."""

    def __init__(self) -> None:
        self.reason: str | None = None
        """Once it is set, no further scan starts."""
        self.cancelled = False
        """The scans in flight end too."""
        self._bell, self._ringer = socket.socketpair()

    def request(self, reason: str | None, *, cancel: bool = False) -> None:
        """The first reason stands, and None is none. A signal handler or any thread may call it."""
        if reason is None:
            return
        self.reason = self.reason or storable(reason)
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
        self._bell.close()
        self._ringer.close()
