"""Carries recordings between the run's database and a worker on another machine."""

import threading
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.scanners.stopping import Stop
from pytest_skillbench.store.recordings import Recordings


class Depot:
    """The controller's end. It answers from the threads in which execnet receives."""

    def __init__(self, database: Path, run_id: str | None, stop: Stop) -> None:
        try:
            self._recordings = Recordings(database, run_id, datetime.now(UTC))
        except RunStoppedError as error:
            raise SetupError(str(error)) from None
        self._stop, self._lock = stop, threading.Lock()

    def attend(self, channel: Any) -> None:
        def answer(message: str | tuple[str, ...]) -> None:
            lines: list[str] | str = []
            try:
                with self._lock:
                    if isinstance(message, str):
                        lines = self._recordings.usable_lines(message)
                    else:
                        self._recordings.add_news(message)
            except (SetupError, RunStoppedError, OSError, ValueError) as error:
                self._stop.request(lines := str(error))
            with suppress(OSError):  # the worker has gone
                channel.send(lines)

        channel.setcallback(answer)

    def close(self) -> None:
        with self._lock:
            self._recordings.close()


class ChannelCourier:
    """A worker's end."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel

    def fetch(self, digest: str) -> list[str]:
        return self._ask(digest)

    def deliver(self, lines: tuple[str, ...]) -> None:
        self._ask(lines)

    def _ask(self, message: str | tuple[str, ...]) -> list[str]:
        try:
            self._channel.send(message)
            answer: list[str] | str = self._channel.receive()
        except (OSError, EOFError):
            answer = "The controller has gone."
        if isinstance(answer, str):
            raise RunStoppedError(answer)
        return answer
