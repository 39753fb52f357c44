"""The gateway's process. It is given its sockets as arguments, and its set-up on standard input."""

import asyncio
import json
import os
import resource
import signal
import socket
import sys
from contextlib import AsyncExitStack, suppress

from aiohttp import web

from pytest_skillbench.gateway.answering import Answerer, ModelServer
from pytest_skillbench.gateway.credentials import NO_KEY_NEEDED, Credentials, KeyManager
from pytest_skillbench.gateway.forwarding import Forwarder
from pytest_skillbench.gateway.protocol import GatewaySetup
from pytest_skillbench.gateway.purse import Purse
from pytest_skillbench.gateway.recording import RecordingCache
from pytest_skillbench.gateway.throttle import CostMeter
from pytest_skillbench.gateway.upstream import MAX_BODY_BYTES, Upstream
from pytest_skillbench.gateway.workers import WorkerServer
from pytest_skillbench.model.calls import CallMode
from pytest_skillbench.model.errors import RunStoppedError, SetupError
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import printable
from pytest_skillbench.store.recordings import Recordings

# Calls in flight are paid for already, but whoever stops a run does not want to wait long.
_DRAIN_SECONDS = 2
_DESCRIPTORS = 10_240


def _say(word: str, text: str = "") -> None:
    """Sends a line to the process that started the gateway."""
    with suppress(OSError):  # the owner may have been killed
        print(word, printable(text), flush=True)


async def _key_manager(setup: GatewaySetup, credentials: Credentials, first: bool) -> KeyManager:
    if setup.mode is CallMode.REPLAY:
        return KeyManager(credentials, NO_KEY_NEEDED)
    return KeyManager(
        credentials,
        await (credentials.first_key() if first else credentials.obtain()),
        refresh=setup.keys.refresh_seconds,
        pause=setup.keys.pause_seconds,
        notify=lambda text: _say("NOTICE", text),
    )


async def _serve(setup: GatewaySetup, sockets: list[socket.socket], first: bool) -> None:
    """Builds the gateway's parts, and serves on the sockets until it is cancelled."""
    os.environ.update(setup.environment)
    async with AsyncExitStack() as resources:
        upstream = recordings = cache = None
        if setup.target is not None:
            resources.push_async_callback((upstream := Upstream(setup.target)).close)
        secrets = Secrets(setup.secret_variables)
        keys = await _key_manager(setup, Credentials(setup.keys, upstream, secrets), first)
        if setup.database is not None and not setup.direct:
            recordings = Recordings(setup.database, setup.run_id, setup.started)
        spent = recordings.spent if recordings else 0
        # A gateway that is started again has the same name, and so replaces its own note.
        purse = Purse(setup.purse, setup.started.isoformat()) if setup.purse else None
        meter = CostMeter(setup.price, setup.budget, spent, setup.target, purse)
        forwarder = Forwarder(setup, upstream, keys, meter, secrets)
        if recordings is not None:
            cache = RecordingCache(recordings, setup, forwarder.halt)
        workers, answerer = (
            WorkerServer(setup, forwarder, cache),
            Answerer(setup, forwarder, recordings),
        )
        *for_scanners, for_workers = sockets
        if not setup.direct:
            keyless = setup.keys.variable is None and setup.keys.command is None
            await (runner := ModelServer(workers, answerer, keyless=keyless).runner()).setup()
            for listener in for_scanners:
                await web.SockSite(runner, listener, backlog=1024).start()
        await asyncio.start_unix_server(
            workers.attend, sock=for_workers, limit=MAX_BODY_BYTES, backlog=1024
        )
        _say("READY")
        try:
            await asyncio.Event().wait()
        finally:
            forwarder.halt("The run has ended.")
            if answerer.in_flight:
                await asyncio.wait(answerer.in_flight, timeout=_DRAIN_SECONDS)


async def _main() -> None:
    # Ctrl-C reaches the whole process group, and it is the owner that says when we end.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    # A hundred scans with ten calls each need two thousand sockets, and a usual limit is half that.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(_DESCRIPTORS, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    first, _, setup = sys.stdin.readline().partition(" ")
    sockets = [socket.socket(fileno=int(each)) for each in sys.argv[1:]]
    serving = asyncio.create_task(
        _serve(GatewaySetup.model_validate(json.loads(setup)), sockets, first == "1")
    )
    loop = asyncio.get_running_loop()

    def owner_has_gone() -> None:
        loop.remove_reader(sys.stdin)
        serving.cancel()

    loop.add_reader(sys.stdin, owner_has_gone)
    try:
        with suppress(asyncio.CancelledError):
            await serving
    except (SetupError, RunStoppedError) as error:
        _say("PROBLEM", str(error))
    os._exit(0)  # all is journalled, and a look-up's thread may be waiting for the database


asyncio.run(_main())
