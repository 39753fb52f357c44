"""Sockets between the processes of one run."""

import json
import socket

from pytest_skillbench.model.sockets import connect
from pytest_skillbench.scanners.host.wire import Message

__all__ = ["Inbox", "connect"]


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
