"""Holds the warm scanner, and answers one request at a time."""

from __future__ import annotations

import importlib
import os
import resource
import socket
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from types import ModuleType

from . import wire


def preload(channel: socket.socket) -> None:
    launch = next(wire.messages(channel))
    _enter(launch).preload(launch["options"])


def serve(channel: socket.socket) -> None:
    requests = wire.messages(channel)
    launch = next(requests)
    try:
        scan = _enter(launch).start(launch["options"])
    except BaseException as error:
        _answer(channel, _raised(error))
        return
    _answer(channel, {"cpu_seconds": time.process_time()})
    server = os.getpid()
    for request in requests:
        try:
            reply = scan(request["path"])
            if len(reply.get("report") or "") > wire.MAX_OUTPUT:
                raise wire.OutputTooLargeError
        except BaseException as error:
            reply = _raised(error)
        if os.getpid() != server:
            return  # the scanner forked, and its child came back here
        _answer(channel, reply)


def _enter(launch: wire.Message) -> ModuleType:
    os.environ.clear()
    os.environ.update(launch["environment"])
    tempfile.tempdir = None  # a shared parent has cached its own
    os.chdir(launch["folder"])
    return importlib.import_module(f".drivers.{launch['driver']}", __package__)


def _raised(error: BaseException) -> wire.Message:
    text = "".join(traceback.format_exception_only(type(error), error))
    return {"raised": type(error).__name__, "message": text.strip()[: 1 << 16]}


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
