"""A sandbox has a loopback of its own. This joins one port of it to the gateway's socket."""

from __future__ import annotations

import socket
import threading
from contextlib import suppress


class Relay(threading.Thread):
    """Listens at once, so that no call is refused before it has started."""

    def __init__(self, port: int, gateway: str) -> None:
        super().__init__(daemon=True)
        self._listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        self._gateway = gateway

    def run(self) -> None:
        while True:
            with suppress(ConnectionError):
                scanner = self._listener.accept()[0]
                threading.Thread(target=_join, args=(scanner, self._gateway), daemon=True).start()


def _join(scanner: socket.socket, gateway: str) -> None:
    with scanner, socket.socket(socket.AF_UNIX) as upstream, suppress(OSError):
        scanner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        upstream.connect(gateway)
        requests = threading.Thread(target=_pass_on, args=(scanner, upstream), daemon=True)
        requests.start()
        _pass_on(upstream, scanner)
        requests.join()


def _pass_on(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.recv(1 << 16):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
