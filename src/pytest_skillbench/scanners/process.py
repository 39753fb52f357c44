"""The owner's side of a scanner process: start it, ask it, end it."""

import json
import math
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pytest_skillbench.gateway.protocol import GatewayAddress
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.sockets import connect
from pytest_skillbench.model.text import storable
from pytest_skillbench.scanners.host import cleanup, wire
from pytest_skillbench.scanners.host.wire import Message
from pytest_skillbench.scanners.sandbox.bubblewrap import GATEWAY_SOCKET, Sandbox, safely_emptied
from pytest_skillbench.scanners.sandbox.overlay import Overlay
from pytest_skillbench.scanners.stopping import Stop

BOOT = str(Path(__file__).with_name("host") / "boot.py")
_LOG_TAIL_BYTES = 1 << 16
_CLEANUP_SECONDS = 30.0
_SANDBOX_END_SECONDS = 2.0
# A process is replaced once it has grown by this much: sooner, if a new one is nearly free.
_BLOAT = 512 << 20
_BLOAT_IF_QUICK_TO_START = 24 << 20
_QUICK_START_CPU_SECONDS = 0.05
MAX_KEPT = 8000
"""Characters of a scan's log, and again of its traceback."""
CUT = "[the start is left out]"
_MAX_MASKED = 1 << 16


@dataclass(frozen=True)
class Launch:
    """All that a scanner's process is started with."""

    python: str
    driver: str
    """A module of host/drivers."""
    options: Message
    environment: dict[str, str]
    folder: Path | None
    """The working directory; None for the scratch folder."""
    sandbox: Sandbox | None = None
    gateway: GatewayAddress | None = None
    """The one address that can be reached from the sandbox."""
    overlay: Overlay | None = None


class CrashError(Exception):
    """The scanner's process ended. The message says how."""


def ending(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"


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


class ScannerProcess:
    """A guard and its server. ``scratch`` is the scanner's temporary folder, and goes with it."""

    def __init__(self, launch: Launch, scratch: Path, stop: Stop) -> None:
        self._launch, self._stop = launch, stop
        self._scratch = str(scratch)
        writable = ("TMPDIR", "TEMP", "TMP", *(("HOME",) if launch.sandbox else ()))
        self._environment = launch.environment | dict.fromkeys(writable, self._scratch)
        self._spawned: subprocess.Popen[bytes] | None = None
        self._lifeline: Inbox | None = None
        self._guard_said: Message = {}
        self._log = b""
        self._made_at_start: set[str] = set()
        self._memory_limit = math.inf
        self.bloated = False
        self.echo: Callable[[bytes], None] | None = None
        """Gets all that the scanner prints, as it comes."""

    def start(self, parent: Path | None, until: float) -> Message:
        """Forks from the shared parent if there is one that works, or else spawns."""
        if parent is not None and self._launch.sandbox is None:
            try:
                self._attach(connect(parent))
                self._await_guard(until)
            except TimeoutError:
                raise
            except (OSError, CrashError):
                self.end()
        if self._lifeline is None:
            self._attach(self._spawn())
            self._await_guard(until)
        reply = self.ask(self._launch_message(), until)
        quick = reply.get("cpu_seconds", math.inf) < _QUICK_START_CPU_SECONDS
        self._memory_limit = reply["memory"] + (_BLOAT_IF_QUICK_TO_START if quick else _BLOAT)
        self._made_at_start = set(self._scratch_entries())
        return reply

    def start_as_parent(self, listener: socket.socket) -> None:
        """Starts a parent for workers to fork from, without waiting. If it fails, they spawn."""
        self._attach(self._spawn(), listener)
        with suppress(ConnectionError):
            wire.send(self._channel.connection, self._launch_message())

    def ask(self, request: Message, until: float) -> Message:
        """Sends a request and returns the reply. If it raises, only ``end`` is of use."""
        self._log = b""
        channel = self._channel.connection
        try:
            wire.send(channel, request)
            while True:
                ready = self._wait(channel.fileno(), until)
                if ready and (replies := self._channel.read()):
                    self.bloated = replies[0]["memory"] > self._memory_limit
                    return replies[0]
        except (EOFError, ConnectionError, ValueError):
            raise self._crash() from None

    @property
    def alive(self) -> bool:
        """True if the server still runs. An idle one says nothing, so any input is its end."""
        if self._lifeline is None:
            return False
        try:
            self._channel.connection.recv(1, socket.MSG_DONTWAIT | socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    @property
    def log(self) -> str:
        """The end of what it printed during the last request."""
        # A line that lost its start may hold the end of a secret, which no mask would find.
        whole = self._log if len(self._log) < _LOG_TAIL_BYTES else self._log.partition(b"\n")[2]
        return whole.decode(errors="replace")

    def empty_scratch(self) -> None:
        if self._launch.sandbox:
            if not safely_emptied(Path(self._scratch), keep=self._made_at_start):
                self.end()
            return
        for name in self._scratch_entries():
            if name not in self._made_at_start:
                cleanup.remove(os.path.join(self._scratch, name))

    def end(self) -> None:
        """Ends all of the scanner's processes, waits for them, and removes its scratch folder."""
        if self._lifeline is None:
            return
        lifeline, self._lifeline = self._lifeline, None
        with lifeline.connection, self._channel.connection, suppress(EOFError, OSError):
            lifeline.connection.shutdown(socket.SHUT_WR)
            # A parent that is still loading has forked nothing for us, and would keep us waiting.
            lifeline.connection.settimeout(
                _CLEANUP_SECONDS if self._spawned or self._guard_said else 0
            )
            while True:
                self._hear(lifeline)
        # A sandbox numbers its own processes, and they all end with it.
        if not self._launch.sandbox and self._guard_said.keys() == {"server"}:
            cleanup.kill_group(self._guard_said["server"])  # the guard itself was killed
        if self._spawned is not None:
            if self._launch.sandbox:
                with suppress(subprocess.TimeoutExpired):  # it ends last of them
                    self._spawned.wait(_SANDBOX_END_SECONDS)
            self._spawned.kill()
            self._spawned.wait()
            self._spawned = None
        self._read_log()
        os.close(self._log_pipe)
        cleanup.remove(self._scratch)

    def _spawn(self) -> socket.socket:
        launch = self._launch
        command = [launch.python, BOOT, "guard"]
        if launch.sandbox:
            relayed = [str(launch.gateway.port), GATEWAY_SOCKET] if launch.gateway else []
            command = launch.sandbox.command(
                [*command, *relayed], Path(self._scratch), launch.gateway
            )
        elif launch.overlay:
            command = launch.overlay.command(command)
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._spawned = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=self._environment,
                start_new_session=True,  # Ctrl-C, or a kill of our group, must spare the guard
            )
            return ours.dup()

    def _attach(self, lifeline: socket.socket, listener: socket.socket | None = None) -> None:
        ours, theirs = socket.socketpair()
        self._log_pipe, log = os.pipe()
        os.set_blocking(self._log_pipe, False)
        self._lifeline, self._channel, self._guard_said = Inbox(lifeline), Inbox(ours), {}
        # Nobody reads a parent's log, and a full pipe would block it.
        with theirs, open(log, "wb") as pipe, open(os.devnull, "wb") as nowhere:
            os.makedirs(self._scratch, mode=0o700, exist_ok=True)
            passed = (theirs, pipe) if listener is None else (theirs, nowhere, listener)
            socket.send_fds(
                lifeline, [os.fsencode(self._scratch)], [each.fileno() for each in passed]
            )

    def _await_guard(self, until: float) -> None:
        assert self._lifeline is not None
        try:
            while not self._guard_said:
                if self._wait(self._lifeline.connection.fileno(), until):
                    self._hear(self._lifeline)
        except EOFError:
            raise self._crash() from None

    def _hear(self, lifeline: Inbox) -> None:
        for message in lifeline.read():
            self._guard_said |= message

    def _launch_message(self) -> Message:
        folder = str(self._launch.folder or self._scratch)
        return {
            "driver": self._launch.driver,
            "options": self._launch.options,
            "environment": self._environment | {"PWD": folder},
            "folder": folder,
        }

    def _wait(self, descriptor: int, until: float) -> bool:
        """Whether ``descriptor`` is readable. Keeps the log flowing meanwhile."""
        ready = self._stop.readable([descriptor, self._log_pipe], until)
        if self._log_pipe in ready and not self._read_log():
            ready = self._stop.readable([descriptor], until)  # the scanner closed its output
        if descriptor not in ready and time.monotonic() >= until:
            raise TimeoutError
        return descriptor in ready

    def _read_log(self) -> bool:
        try:
            chunk = os.read(self._log_pipe, _LOG_TAIL_BYTES)
        except BlockingIOError:
            return True
        if self.echo:
            self.echo(chunk)
        self._log = (self._log + chunk)[-_LOG_TAIL_BYTES:]
        return bool(chunk)

    def _crash(self) -> CrashError:
        assert self._lifeline is not None
        # Hanging up first could make the guard kill a server that was about to tell its own end.
        self._lifeline.connection.settimeout(2)
        with suppress(EOFError, OSError):
            while "status" not in self._guard_said:
                self._hear(self._lifeline)
        self.end()
        status = self._guard_said.get("status")
        return CrashError(f"The scanner {'was stopped' if status is None else ending(status)}.")

    def _scratch_entries(self) -> list[str]:
        try:
            return os.listdir(self._scratch)
        except OSError:  # the scanner removed or locked its own temporary folder
            if self._launch.sandbox is None:  # there it is a mount, which a new one cannot replace
                cleanup.remove(self._scratch)
                os.makedirs(self._scratch, mode=0o700, exist_ok=True)
            return []


def transcript(printed: str, reply: Message, secrets: Secrets) -> dict[str, str | None]:
    """The fields ``log`` and ``traceback`` of a scan. A command's own output is in the reply."""
    log = "\n".join(filter(None, (printed.rstrip(), reply.get("log"))))
    return {"log": _end_of(log, secrets), "traceback": _end_of(reply.get("traceback"), secrets)}


def _end_of(text: str | None, secrets: Secrets) -> str | None:
    if not text or not (text := text.strip("\n")):
        return None
    if is_long := len(text) > _MAX_MASKED:
        # Whole lines only: a secret that is cut in two can no longer be masked.
        text = text[-_MAX_MASKED:].partition("\n")[2]
    text = storable(secrets.mask(text))
    return f"{CUT}\n{text[-MAX_KEPT:]}" if is_long or len(text) > MAX_KEPT else text


@dataclass
class OutputRelay:
    """Shows a scan's output as it comes, and passes typed lines to the scanner's debugger.

    The scanner never gets the terminal. What it prints and reads passes through here, so it is
    masked and escaped, and it crosses the wall of a sandbox as any other message does.
    """

    show: Callable[[str], None]
    """Takes one line of output."""
    ask: Callable[[str], str]
    """Takes a prompt, and gives the typed line with its line break, or "" at the end of input."""
    post_mortem: bool = False
    _secrets: Secrets = field(default_factory=Secrets)
    _unfinished: bytearray = field(default_factory=bytearray)

    def watch(self, process: ScannerProcess, secrets: Secrets) -> None:
        self._secrets = secrets
        process.echo = self._hear

    def converse(self, process: ScannerProcess, path: str) -> Message:
        """The reply to a request for a scan, however long it takes."""
        try:
            request = {"path": path, "watched": True, "post_mortem": self.post_mortem}
            while (reply := process.ask(request, math.inf)).get("wants_line"):
                request = {"line": self.ask(self._text(self._take_unfinished()))}
        finally:
            if rest := self._take_unfinished():
                self.show(self._text(rest))
        for line in self._secrets.mask(reply.get("log") or "").strip("\n").splitlines():
            self.show(line)
        return reply

    def _hear(self, chunk: bytes) -> None:
        self._unfinished += chunk
        if b"\n" in chunk:
            *lines, self._unfinished = self._unfinished.split(b"\n")
            for line in lines:
                self.show(self._text(line))
        elif len(self._unfinished) > 16 * _MAX_MASKED:
            self.show(self._text(self._take_unfinished()))

    def _take_unfinished(self) -> bytearray:
        taken, self._unfinished = self._unfinished, bytearray()
        return taken

    def _text(self, output: bytearray) -> str:
        return self._secrets.mask(output.decode(errors="replace"))
