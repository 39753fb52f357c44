"""The gateway from outside: starting and watching its process, and a worker's line to it."""

import json
import secrets
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol, TypeVar
from urllib.parse import urlsplit

from pytest_skillbench.gateway.protocol import (
    Admission,
    Admit,
    Begin,
    CallReport,
    End,
    GatewayAddress,
    GatewaySetup,
)
from pytest_skillbench.model.base import Record
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.sockets import connect, listen

_MAX_FAILED_STARTS = 3
_EXIT_SECONDS = 10
_AnswerT = TypeVar("_AnswerT", bound=Record)
_REPORT_SECONDS = 2


class NoModelError(SetupError):
    """The gateway cannot serve its model, as when the key is refused."""


@contextmanager
def running_gateway(
    setup: GatewaySetup, folder: Path, notify: Callable[[str], None]
) -> Iterator[GatewayAddress]:
    """Runs a gateway whose sockets are in ``folder``, which must be private.

    It yields once the key has been checked. Raises SetupError.
    """
    calls, control = folder / "calls", folder / "control"
    with ExitStack() as resources:
        # The sockets are ours, so that a gateway that is started again has the same address.
        try:
            port = resources.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
            listeners = [port]
            for path in (calls, control):
                resources.callback(path.unlink, missing_ok=True)
                listeners.append(resources.enter_context(listen(path)))
        except OSError as error:
            raise SetupError(f"The gateway cannot listen: {error.strerror or error}.") from None
        supervisor = _Supervisor(setup, listeners, notify)
        resources.callback(supervisor.stop)
        supervisor.start()
        yield GatewayAddress(port.getsockname()[1], calls, control)


class _Supervisor:
    """Starts the gateway's process, and starts it again if it dies.

    The gateway ends when its standard input does, so it cannot outlive a killed owner.
    """

    def __init__(
        self, setup: GatewaySetup, listeners: list[socket.socket], notify: Callable[[str], None]
    ) -> None:
        self._setup, self._listeners, self._notify = setup, listeners, notify
        self._process: subprocess.Popen[str] | None = None
        self._changing = threading.Lock()
        self._stopping = False
        self._was_ready = False
        self._settled = threading.Event()
        self._problem: str | None = None
        self._thread = threading.Thread(target=self._supervise, daemon=True)

    def start(self) -> None:
        self._thread.start()
        self._settled.wait()
        if not self._was_ready:
            raise NoModelError(self._problem)

    def stop(self) -> None:
        with self._changing:
            self._stopping, process = True, self._process
        if process is not None and process.stdin is not None:
            with suppress(OSError):
                process.stdin.close()
            self._thread.join(_EXIT_SECONDS)
            process.kill()

    def _supervise(self) -> None:
        failed_starts = 0
        try:
            while failed_starts < _MAX_FAILED_STARTS and (process := self._spawn()):
                with suppress(BrokenPipeError), process:
                    was_ready, last_words = self._follow(process)
                if self._problem or self._stopping:
                    return
                failed_starts = 0 if was_ready else failed_starts + 1
                if was_ready:
                    self._notify("The gateway died, and is started again. No reply is lost.")
                elif failed_starts == _MAX_FAILED_STARTS:
                    self._problem = f"The gateway did not start. {last_words}".strip()
        except OSError as error:
            self._problem = f"The gateway did not start: {error.strerror}."
        finally:
            if self._was_ready and self._problem:
                self._notify(self._problem)
            for listener in self._listeners:  # or workers would wait for an answer for ever
                listener.close()
            self._settled.set()

    def _spawn(self) -> subprocess.Popen[str] | None:
        with self._changing:
            if self._stopping:
                return None
            descriptors = [each.fileno() for each in self._listeners]
            process = self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "pytest_skillbench.gateway", *map(str, descriptors)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=descriptors,
                errors="replace",
            )
            assert process.stdin is not None
            with suppress(BrokenPipeError):
                setup = json.dumps(self._setup.model_dump(), default=str)
                print(int(not self._was_ready), setup, file=process.stdin, flush=True)
            return process

    def _follow(self, process: subprocess.Popen[str]) -> tuple[bool, str]:
        """Reads its output to the end. Returns whether it got ready, and its last words."""
        assert process.stdout is not None
        was_ready, last_words = False, ""
        for line in process.stdout:
            word, _, text = line.strip().partition(" ")
            if word == "READY":
                was_ready = self._was_ready = True
                self._settled.set()
            elif word == "NOTICE":
                self._notify(text)
            elif word == "PROBLEM":
                self._problem = text
            else:
                last_words = line.strip()
        return was_ready, last_words


class GatewayLostError(Exception):
    """The gateway died during the attempt, so nobody knows how its calls went."""


class RecordingSource(Protocol):
    """Carries journal lines between a worker on another machine and the run's database."""

    def fetch(self, digest: str) -> list[str]:
        """The recordings for these bytes."""

    def deliver(self, lines: tuple[str, ...]) -> None: ...


class GatewayClient:
    """One worker's connection to the gateway, which says which scan is under way.

    ``wait`` returns when a descriptor can be read. It may raise, to cancel the wait.
    """

    def __init__(
        self,
        address: GatewayAddress,
        wait: Callable[[int], object],
        recordings: RecordingSource | None = None,
        masked: tuple[str, ...] = (),
    ) -> None:
        self.stand_in = f"sk-skb-{secrets.token_hex(20)}"
        self.address, self._wait, self._recordings = address, wait, recordings
        self._admit = Admit(stand_in=self.stand_in, secrets=masked)
        self._connection: socket.socket | None = None

    def url(self, base_url: str, *, keyed: bool = False) -> str:
        """The gateway's address for ``base_url``. A ``keyed`` one holds the stand-in key."""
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
        """Tells the gateway that an attempt starts. Raises GatewayLostError."""
        if self._recordings is not None and begin.subject is not None:
            carried = tuple(self._recordings.fetch(begin.subject.digest))
            begin = begin.model_copy(update={"carried": carried})
        self._ask(begin, Admission)

    def end(self, end: End) -> CallReport:
        """Ends the attempt, and returns the report on its calls. Raises GatewayLostError."""
        # Even a cancelled scan waits a moment, to learn what its calls cost.
        report = self._ask(end, CallReport, at_least=_REPORT_SECONDS)
        if self._recordings is not None and report.to_carry:
            self._recordings.deliver(report.to_carry)
        return report

    def close(self) -> None:
        """Hangs up, after which the stand-in key stops working."""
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
