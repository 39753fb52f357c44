"""Messages between processes: one JSON object a line."""

from __future__ import annotations

import json
import socket
from collections.abc import Iterator
from typing import Any

Message = dict[str, Any]

MAX_OUTPUT = 32 << 20
"""Of a report, and of what a command prints on either stream."""


class OutputTooLargeError(Exception):
    def __init__(self) -> None:
        super().__init__(f"The scanner's output is over the limit of {MAX_OUTPUT >> 20} MB.")


def send(connection: socket.socket, message: Message) -> None:
    connection.sendall(json.dumps(message).encode("ascii") + b"\n")


def messages(connection: socket.socket) -> Iterator[Message]:
    """Yields each message until the other side hangs up."""
    with connection.makefile("rb") as lines:
        for line in lines:
            if line.endswith(b"\n"):
                yield json.loads(line)
