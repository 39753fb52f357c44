"""Sockets between the processes of one run."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_skillbench.scanners.host.wire import Message

_MAX_ADDRESS_BYTES = 100


class Inbox:
    """Gathers a socket's messages without ever waiting for the rest of one."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._partial = bytearray()

    def read(self) -> list[Message]:
        """Call when the socket is readable. Raises EOFError once the other side has hung up."""
        try:
            chunk = self.connection.recv(1 << 16)
        except ConnectionError:
            chunk = b""
        if not chunk:
            raise EOFError
        self._partial += chunk
        if b"\n" not in chunk:
            return []
        *lines, self._partial = self._partial.split(b"\n")
        return [json.loads(line) for line in lines]


@contextmanager
def _address(path: Path) -> Iterator[str]:
    """A socket's address is short, so Linux reaches a deep folder through its descriptor."""
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES or not os.path.isdir("/proc/self/fd"):
        yield str(path)
        return
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        with _address(path) as address:
            listener.bind(address)
        path.chmod(0o600)
        listener.listen(1024)
    except OSError:
        listener.close()
        raise
    return listener


def connect(path: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with _address(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection
