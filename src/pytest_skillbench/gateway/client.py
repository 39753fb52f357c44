"""One worker's line to the gateway."""

import secrets
import select
import socket
from collections.abc import Callable
from typing import Protocol, TypeVar
from urllib.parse import urlsplit

from pytest_skillbench.gateway.protocol import (
    Admission,
    Admit,
    Begin,
    CallReport,
    End,
    GatewayAddress,
)
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.sockets import connect

_AnswerT = TypeVar("_AnswerT", bound=Record)
_TALLY_SECONDS = 2


class GatewayLostError(Exception):
    """The gateway died during the attempt, so nobody knows how its calls went."""


class RecordingSource(Protocol):
    """Carries journal lines between a worker on another machine and the run's database."""

    def fetch(self, digest: str) -> list[str]:
        """The recordings for these bytes."""

    def deliver(self, lines: tuple[str, ...]) -> None: ...


class GatewayClient:
    """A scanner keeps one address and one key for many scans, and the lane says which is under way.

    ``wait`` returns when a descriptor can be read. It may raise, to cancel the wait.
    """

    def __init__(
        self,
        address: GatewayAddress,
        wait: Callable[[int], object],
        courier: RecordingSource | None = None,
        masked: tuple[str, ...] = (),
    ) -> None:
        self.stand_in = f"sk-skb-{secrets.token_hex(20)}"
        self.address, self._wait, self._courier = address, wait, courier
        self._admit = Admit(stand_in=self.stand_in, secrets=masked)
        self._connection: socket.socket | None = None

    def url(self, base_url: str, *, keyed: bool = False) -> str:
        """What stands in for that address. A scanner that takes no key needs a ``keyed`` one."""
        prefix = f"/{self.stand_in}" if keyed else ""
        return f"http://127.0.0.1:{self.address.port}{prefix}{urlsplit(base_url).path}"

    def admit(self) -> Admission | None:
        """Waits until an attempt may start. None if the gateway has gone for good."""
        while True:
            try:
                self._connection = self._connection or connect(self.address.control)
            except OSError:
                return None
            try:
                return self._ask(self._admit, Admission)
            except GatewayLostError:
                continue  # its owner starts another, or closes the socket

    def begin(self, begin: Begin) -> None:
        """Raises GatewayLostError."""
        if self._courier is not None and begin.subject is not None:
            carried = tuple(self._courier.fetch(begin.subject.digest))
            begin = begin.model_copy(update={"carried": carried})
        self._ask(begin, Admission)

    def end(self, end: End) -> CallReport:
        """Raises GatewayLostError."""
        # Even a cancelled scan waits a moment, to learn what its calls cost.
        tally = self._ask(end, CallReport, at_least=_TALLY_SECONDS)
        if self._courier is not None and tally.to_carry:
            self._courier.deliver(tally.to_carry)
        return tally

    def close(self) -> None:
        """The stand-in key stops working."""
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _ask(self, message: Record, kind: type[_AnswerT], at_least: int = 0) -> _AnswerT:
        if (connection := self._connection) is None:
            raise GatewayLostError
        answer, events = bytearray(), select.poll()
        events.register(connection, select.POLLIN)
        try:
            connection.sendall(message.model_dump_json().encode() + b"\n")
            while not answer.endswith(b"\n"):
                if not (at_least and events.poll(1000 * at_least)):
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
