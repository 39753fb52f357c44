"""One worker's line to the gateway."""

import secrets
import socket
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import urlsplit

from pytest_skillbench.gateway.protocol import Admission, Admit, Begin, End, GatewayAddress, Tally
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.sockets import connect

_AnswerT = TypeVar("_AnswerT", bound=Record)
_GONE = "The gateway, which holds the credentials, has ended."


class GatewayLostError(Exception):
    """The gateway died during the attempt, so nobody knows how its calls went."""


class Lane:
    """A scanner keeps one address and one key for many scans, and the lane says which is under way.

    ``wait`` returns when a descriptor can be read. It may raise, to cancel the wait.
    """

    def __init__(self, address: GatewayAddress, wait: Callable[[int], object]) -> None:
        self.stand_in = f"sk-skb-{secrets.token_hex(20)}"
        self._address, self._wait = address, wait
        self._connection: socket.socket | None = None

    def url(self, base_url: str, *, keyed: bool = False) -> str:
        """What stands in for that address. A scanner that takes no key needs a ``keyed`` one."""
        prefix = f"/{self.stand_in}" if keyed else ""
        return f"http://127.0.0.1:{self._address.port}{prefix}{urlsplit(base_url).path}"

    def admit(self) -> Admission:
        """Waits until an attempt may start."""
        while True:
            try:
                self._connection = self._connection or connect(self._address.control)
            except OSError:
                return Admission(stop=_GONE)
            try:
                return self._ask(Admit(stand_in=self.stand_in), Admission)
            except GatewayLostError:
                continue  # its owner starts another, or closes the socket

    def begin(self, begin: Begin) -> None:
        """Raises GatewayLostError."""
        self._ask(begin, Admission)

    def end(self, end: End) -> Tally:
        """Raises GatewayLostError."""
        return self._ask(end, Tally)

    def close(self) -> None:
        """The stand-in key stops working."""
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _ask(self, message: Record, kind: type[_AnswerT]) -> _AnswerT:
        if (connection := self._connection) is None:
            raise GatewayLostError
        answer = bytearray()
        try:
            connection.sendall(message.model_dump_json().encode() + b"\n")
            while not answer.endswith(b"\n"):
                self._wait(connection.fileno())
                if not (chunk := connection.recv(1 << 16)):
                    raise ConnectionResetError
                answer += chunk
        except OSError:
            raise GatewayLostError from None
        finally:
            if not answer.endswith(b"\n"):  # or a late answer would be taken for the next one
                self.close()
        return kind.model_validate_json(answer)
