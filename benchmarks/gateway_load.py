"""What the gateway costs under load, and as its store grows.

python benchmarks/gateway_load.py load     # 96 scans at once, beside direct calls
python benchmarks/gateway_load.py store    # 250,000 recordings, beside 25,000
"""

import argparse
import hashlib
import http.client
import json
import os
import select
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from random_model import counts_since, random_model

from pytest_skillbench.gateway.client import GatewayClient, running_gateway
from pytest_skillbench.gateway.protocol import (
    Begin,
    End,
    GatewayAddress,
    GatewaySetup,
    Subject,
    Target,
)
from pytest_skillbench.model.calls import Price, Usage
from pytest_skillbench.model.scan import Scored
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.journal import Journal, RecordingEntry

SCANS, CALLS = 96, 30
PROMPT = "A line of a skill, and of the instructions around it.\n" * 250


def digest_of(unit: int) -> str:
    return hashlib.sha256(str(unit).encode()).hexdigest()


def ask_all(url: str, key: str, unit: int) -> None:
    """One call after another, every third one streamed."""
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        for call in range(CALLS):
            messages = [{"role": "user", "content": f"{unit} {call} {PROMPT}"}]
            body = json.dumps({"model": "m", "messages": messages, "stream": call % 3 == unit % 3})
            headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
            connection.request("POST", "/v1/chat/completions", body, headers)
            with connection.getresponse() as reply:
                assert reply.status == 200, reply.read()
                reply.read()


def scan(address: GatewayAddress, url: str, unit: int) -> set[str]:
    with closing(GatewayClient(address, lambda ready: select.select([ready], [], []))) as lane:
        lane.admit()
        lane.begin(Begin(subject=Subject(unit_id=str(unit), digest=digest_of(unit))))
        ask_all(lane.url(url), lane.stand_in, unit)
        tally = lane.end(End(result=Scored(verdict="benign")))
    assert tally.failure is None, tally.failure
    return {call.served.value for call in tally.calls}


@contextmanager
def gateway(url: str, database: Path) -> Iterator[tuple[GatewayAddress, psutil.Process]]:
    setup = GatewaySetup(
        target=Target(base_url=url),
        database=database,
        run_id="benchmark",
        price=Price(prompt=1, completion=1),
        budget=1000,
    )
    before = set(psutil.Process().children())
    with tempfile.TemporaryDirectory() as folder, running_gateway(setup, Path(folder), print) as it:
        (process,) = set(psutil.Process().children()) - before
        yield it, process


def peak_megabytes(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def fill(database: Path, recordings: int) -> None:
    """With other units' replies of about 1 kB, interleaved as 96 workers would leave them."""
    with Journal(database, "earlier", "filler") as journal:
        for number in range(recordings):
            unit = 10**6 + number % SCANS + SCANS * (number // (SCANS * CALLS))
            entry = RecordingEntry(
                run_id="earlier",
                unit_id=str(unit),
                digest=digest_of(unit),
                repeat=1,
                request=digest_of(-number),
                occurrence=0,
                usage=Usage(prompt_tokens=3000, completion_tokens=250),
                cost=0.01,
                streamed=False,
                reply=os.urandom(500).hex(),
            )
            journal.append(entry)
    assert Store(database).try_folding()


def load(folder: Path) -> None:
    fill(database := folder / "results.duckdb", 25_000)
    with random_model(seconds=1) as url, ThreadPoolExecutor(SCANS) as pool:
        began = time.perf_counter()
        list(pool.map(lambda unit: ask_all(url, "made-up", unit), range(SCANS)))
        direct = time.perf_counter() - began
        with gateway(url, database) as (address, process):
            began, cpu = time.perf_counter(), cpu_seconds(process)
            list(pool.map(lambda unit: scan(address, url, unit), range(SCANS)))
            wall, cpu = time.perf_counter() - began, cpu_seconds(process) - cpu
            memory = peak_megabytes(process)
        assert counts_since(url)["calls"] == 2 * SCANS * CALLS
    print(f"direct {direct:.1f} s; through the gateway {wall:.1f} s; ratio {wall / direct:.3f}")
    print(
        f"the gateway: {memory:.0f} MB at most, {1000 * cpu / SCANS / CALLS:.1f} ms of CPU a call"
    )


def store(folder: Path) -> None:
    """The sizes take turns, so that other work on the machine slows both alike."""
    databases = {size: folder / f"{size}.duckdb" for size in (25_000, 250_000)}
    figures: dict[str, dict[int, list[float]]] = {}
    with random_model() as url:
        for size, database in databases.items():
            with gateway(url, database) as (address, _):
                for unit in range(20):
                    scan(address, url, unit)
            fill(database, size - 20 * CALLS)
        for size, database in [*databases.items()] * 3:
            with gateway(url, database) as (address, process):
                assert scan(address, url, 0) == {"replayed"}
                started, began = cpu_seconds(process), time.perf_counter()
                assert all(scan(address, url, unit) == {"replayed"} for unit in range(1, 20))
                for name, figure in {
                    "start-up and first scan, s of CPU": started,
                    "a replayed scan, ms": (time.perf_counter() - began) / 19 * 1000,
                    "a replayed scan, ms of CPU": (cpu_seconds(process) - started) / 19 * 1000,
                    "peak memory, MB": peak_megabytes(process),
                }.items():
                    figures.setdefault(name, {}).setdefault(size, []).append(figure)
    for name, by_size in figures.items():
        small, large = map(statistics.median, by_size.values())
        print(f"{name}: {small:.2f} with 25,000; {large:.2f} with 250,000; {large / small:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["load", "store"])
    with tempfile.TemporaryDirectory() as scratch:
        {"load": load, "store": store}[parser.parse_args().what](Path(scratch))
