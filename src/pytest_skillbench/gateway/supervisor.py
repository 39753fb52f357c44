"""Starts the gateway's process, starts it again if it is killed, and ends it."""

import json
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pytest_skillbench.gateway.protocol import GatewayAddress, GatewaySetup
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.sockets import listen

_MAX_FAILED_STARTS = 3
_EXIT_SECONDS = 10


@contextmanager
def running_gateway(
    setup: GatewaySetup, folder: Path, notify: Callable[[str], None]
) -> Iterator[GatewayAddress]:
    """Returns once the key has been checked. Raises SetupError. ``folder`` must be private."""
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
    """The gateway ends when its standard input does, so it cannot outlive a killed owner."""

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
            raise SetupError(self._problem)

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
        """Until it ends. Tells whether it got ready, and the last thing that it printed."""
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
