"""Holds the warm scanner, and answers one request at a time."""

from __future__ import annotations

import importlib
import io
import os
import resource
import socket
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType

from . import wire

_MAX_TEXT = 1 << 16


def preload(channel: socket.socket) -> None:
    launch = next(wire.messages(channel))
    _enter(launch).preload(launch["options"])


def serve(channel: socket.socket) -> None:
    requests = wire.messages(channel)
    launch = next(requests)
    with suppress(Exception):  # a preloaded scanner may have replaced it
        # Or a crash would lose the last that it printed.
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    try:
        with _passing_breakpoints():
            scan = _enter(launch).start(launch["options"])
    except BaseException as error:
        print(_traceback(error), file=sys.__stderr__)
        _answer(channel, _raised(error))
        return
    _answer(channel, {"cpu_seconds": time.process_time()})
    server = os.getpid()
    for request in requests:
        if request.get("watched"):
            sys.stdin = _RelayedInput(channel, requests)
        try:
            reply = scan(request["path"])
            if len(reply.get("report") or "") > wire.MAX_OUTPUT:
                raise wire.OutputTooLargeError
        except BaseException as error:
            reply = _raised(error)
            if request.get("post_mortem") and os.getpid() == server:
                _post_mortem(error)
        if os.getpid() != server:
            return  # the scanner forked, and its child came back here
        _answer(channel, reply)


@contextmanager
def _passing_breakpoints() -> Iterator[None]:
    """Ignores breakpoints during the warm-up, since they are meant for the real skill."""
    hook, sys.breakpointhook = sys.breakpointhook, lambda *_, **__: None
    try:
        yield
    finally:
        sys.breakpointhook = hook


class _RelayedInput(io.TextIOBase):
    """Standard input for ``skillbench scan``. It is all that pdb needs of a terminal."""

    def __init__(self, channel: socket.socket, requests: Iterator[wire.Message]) -> None:
        self._channel, self._requests, self._turn = channel, requests, threading.Lock()

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        with self._turn:
            _answer(self._channel, {"wants_line": True})
            return str(next(self._requests, {}).get("line", ""))

    def read(self, size: int | None = -1, /) -> str:
        return ""  # as in a run


def _post_mortem(error: BaseException) -> None:
    import bdb
    import pdb

    if not isinstance(error, bdb.BdbQuit):
        print(_traceback(error))
        with suppress(bdb.BdbQuit):
            pdb.post_mortem(error.__traceback__)


def _enter(launch: wire.Message) -> ModuleType:
    os.environ.clear()
    os.environ.update(launch["environment"])
    tempfile.tempdir = None  # a shared parent has cached its own
    os.chdir(launch["folder"])
    return importlib.import_module(f".drivers.{launch['driver']}", __package__)


def _raised(error: BaseException) -> wire.Message:
    text = "".join(traceback.format_exception_only(type(error), error))
    return {
        "raised": type(error).__name__,
        "message": text.strip()[:_MAX_TEXT],
        "traceback": _traceback(error)[-2 * _MAX_TEXT :],
    }


def _traceback(error: BaseException) -> str:
    """The traceback from the scanner's first frame on, unless the fault is in our code."""
    ours, frames = os.path.dirname(__file__), error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(ours):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _answer(channel: socket.socket, reply: wire.Message) -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):  # the scanner may have closed or replaced it
            stream.flush()
    wire.send(channel, {**reply, "memory": _resident_bytes()})


def _resident_bytes() -> int:
    if sys.platform == "linux":
        with open("/proc/self/statm", "rb", buffering=0) as sizes:
            return int(sizes.read(128).split()[1]) * resource.getpagesize()
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak if sys.platform == "darwin" else peak * 1024
