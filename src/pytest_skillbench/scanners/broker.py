"""Serves one Access to all workers over a private socket, so that no key touches the disk."""

import dataclasses
import math
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_skillbench.scanners.admission import Access, Advice, Event
from pytest_skillbench.scanners.connections import Inbox, Waiter, connect, listen
from pytest_skillbench.scanners.host import wire


@contextmanager
def serving(access: Access, address: Path) -> Iterator[None]:
    lock, closing = threading.Lock(), threading.Event()

    def answer(connection: socket.socket) -> None:
        with connection, suppress(OSError):
            for request in wire.messages(connection):
                with lock:
                    if request:
                        advice = access.report(Event(request.pop("event")), **request)
                    else:
                        advice = access.admit()
                wire.send(connection, dataclasses.asdict(advice))

    def accept(listener: socket.socket) -> None:
        with listener:
            while not closing.is_set():
                threading.Thread(target=answer, args=[listener.accept()[0]], daemon=True).start()

    acceptor = threading.Thread(target=accept, args=[listen(address)], daemon=True)
    acceptor.start()
    try:
        yield
    finally:
        closing.set()
        with suppress(OSError):
            connect(address).close()  # wakes the acceptor
            acceptor.join()
        address.unlink(missing_ok=True)


class BrokeredAccess:
    """A worker's stand-in for the Access that is served."""

    def __init__(self, address: Path, waiter: Waiter) -> None:
        self._address, self._waiter = address, waiter

    def admit(self) -> Advice:
        return self._call({})

    def report(self, event: Event, generation: int, refusals: int) -> Advice:
        return self._call({"event": event, "generation": generation, "refusals": refusals})

    def _call(self, request: wire.Message) -> Advice:
        try:
            with connect(self._address) as connection:
                wire.send(connection, request)
                inbox = Inbox(connection)
                while True:
                    self._waiter.readable([connection.fileno()], math.inf)
                    for reply in inbox.read():
                        return Advice(**reply)
        except (OSError, EOFError):
            return Advice(stop="The process that holds the credentials has ended.")
