"""Start-up work that thousands of tests would repeat, done once for each process that runs them.

A cold session takes none of these shortcuts.
"""

import atexit
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import duckdb
from execnet.gateway_io import popen_bootstrapline

from pytest_skillbench.store import file
from support import warm_python

_GATEWAY_OR_WORKER = {"pytest_skillbench.gateway", popen_bootstrapline}
spawn_cold = subprocess.Popen.__init__


def take_shortcuts(warm_server):
    """``warm_server`` gives the address of the server of ``warm_python``."""
    _read_metadata_once()
    _start_duckdb_without_threads()
    _copy_new_databases()
    _fork_gateways_and_workers(warm_server)


@cache
def start_warm_server():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/warm")
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, "-u", "-P", "-m", "support.preloaded", str(listener.fileno())],
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        )
    atexit.register(server.communicate)
    return address


def _read_metadata_once():
    """Reading them means parsing the metadata of every installed package."""

    def once(read):
        known = {}

        def remembered(distribution):
            if (path := str(distribution._path)) not in known:
                known[path] = read(distribution)
            return known[path]

        return property(remembered)

    for name in ("entry_points", "metadata", "_normalized_name"):
        setattr(
            metadata.PathDistribution, name, once(getattr(metadata.PathDistribution, name).fget)
        )


def _start_duckdb_without_threads():
    """Threads would only slow our tiny queries. Without any, a running DuckDB survives a fork."""
    start = file._start_engine

    def start_alone():
        engine = start().execute("SET threads = 1")
        with suppress(duckdb.CatalogException):  # DuckDB 1 has no such threads
            engine.execute("SET async_threads = 0")
        return engine

    file._start_engine, file._idle_engines = start_alone, []


def _copy_new_databases():
    with tempfile.TemporaryDirectory() as folder:
        file._create(Path(folder, "new"))
        new = Path(folder, "new").read_bytes()

    def create(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{os.getpid()}")
        partial.write_bytes(new)
        partial.replace(path)

    file._create = create


def _fork_gateways_and_workers(warm_server):
    def spawn_or_fork(process, args, *more, **options):
        if args[0] == sys.executable and _GATEWAY_OR_WORKER.intersection(args):
            passed = " ".join(map(str, options.get("pass_fds", ())))
            args = [sys.executable, "-IS", warm_python.__file__, warm_server(), passed, *args[1:]]
        spawn_cold(process, args, *more, **options)

    subprocess.Popen.__init__ = spawn_or_fork
