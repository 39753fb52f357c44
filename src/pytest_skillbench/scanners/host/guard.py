"""Starts a server, and ends it with all its descendants when the owner's lifeline closes."""

from __future__ import annotations

import gc
import os
import select
import signal
import socket
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress

from . import cleanup, serving, wire

_GUARDS_GRACE_SECONDS = 3


def main(port: str = "", gateway: str = "") -> None:
    """Guards a server. In a sandbox, calls to ``port`` are passed on to the ``gateway``."""
    lifeline = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    guard(lifeline, Relay(int(port), gateway) if port else None)


def guard(lifeline: socket.socket, relay: Relay | None = None) -> None:
    """Forks a server, and kills it and its descendants when it or the owner ends.

    The owner sends its scratch folder, with the channel, the log and perhaps a listener.
    """
    scratch, descriptors, _, _ = socket.recv_fds(lifeline, 1 << 16, 3)
    if not descriptors:
        return
    cleanup.adopt_orphans()
    child = _fork(lambda: _run(*descriptors), without=lifeline)
    for descriptor in descriptors:
        os.close(descriptor)
    if relay is not None:
        relay.start()  # only now, since a fork and threads do not mix
    status = None
    try:
        wire.send(lifeline, {"server": child})
        status = _watch(child, lifeline)
    finally:
        if status is None:
            os.kill(child, signal.SIGKILL)
        cleanup.kill_group(child)
        # A parent's descendants are guards, which need a moment to clean up after their own.
        cleanup.kill_descendants(_GUARDS_GRACE_SECONDS if len(descriptors) == 3 else 0)
        if os.getpid() != 1:  # the first process of a sandbox cannot remove its mounts
            cleanup.remove(os.fsdecode(scratch))
    with suppress(OSError):
        wire.send(lifeline, {"status": status})


def _fork(work: Callable[[], None], without: socket.socket) -> int:
    if child := os.fork():
        return child
    try:
        without.close()
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _watch(child: int, lifeline: socket.socket) -> int | None:
    """The server's exit code, or None if it is time to kill it."""
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    events = select.poll()
    events.register(lifeline, select.POLLIN)
    events.register(signals, select.POLLIN)
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == child:
            return os.waitstatus_to_exitcode(status)
        if ended:
            continue  # an adopted orphan
        if lifeline.fileno() in dict(events.poll()):
            return None
        if set(os.read(signals, 4096)) != {signal.SIGCHLD}:
            return None


def _run(channel: int, log: int, listener: int | None = None) -> None:
    cleanup.die_with_parent()
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.set_inheritable(channel, False)
    if listener is None:
        serving.serve(socket.socket(fileno=channel))
    else:
        os.set_inheritable(listener, False)
        gc.disable()  # loading makes many objects and little garbage
        serving.preload(socket.socket(fileno=channel))
        gc.enable()
        _be_parent(socket.socket(fileno=listener))


def _be_parent(listener: socket.socket) -> None:
    """Forks a guard, with the scanner already in memory, for each owner that connects."""
    if len(os.listdir("/proc/self/task")) > 1:
        return  # a fork would copy locks that other threads hold; owners spawn their own
    gc.collect()
    gc.freeze()  # or each child's first collection copies every page
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as lifeline:
            _fork(lambda: guard(lifeline), without=listener)


class Relay(threading.Thread):
    """Passes connections from a port in the sandbox to the gateway's socket."""

    def __init__(self, port: int, gateway: str) -> None:
        super().__init__(daemon=True)
        self._listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        self._gateway = gateway

    def run(self) -> None:
        while True:
            with suppress(ConnectionError):
                scanner = self._listener.accept()[0]
                threading.Thread(target=_join, args=(scanner, self._gateway), daemon=True).start()


def _join(scanner: socket.socket, gateway: str) -> None:
    with scanner, socket.socket(socket.AF_UNIX) as upstream, suppress(OSError):
        scanner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        upstream.connect(gateway)
        requests = threading.Thread(target=_pass_on, args=(scanner, upstream), daemon=True)
        requests.start()
        _pass_on(upstream, scanner)
        requests.join()


def _pass_on(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.recv(1 << 16):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
