"""What each piece of tuning in the store saves: the cost without it, over the cost with it.

A run of many scans, each with a 4 kB report, is journalled and read in each way.

    python benchmarks/store_tuning.py [SCANS]
"""

import os
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

from pytest_skillbench.model.scan import Scan
from pytest_skillbench.store import earlier_scans, folding
from pytest_skillbench.store.database import Store
from pytest_skillbench.store.file import DatabaseFile

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.runs import make_info, make_row


def journal_a_run(database: Path, size: int) -> None:
    rows = [make_row(str(number), "benign", "benign") for number in range(size)]
    scans = {row.unit.id: Scan(result=row.result, report=os.urandom(2048).hex()) for row in rows}
    with patch.object(Store, "try_folding"), patch.object(Store, "runs"):
        Store(database).add(make_info(), [row.unit for row in rows], scans)


def peak_of_folding(database: Path, batch_bytes: int) -> int:
    with patch.object(folding, "_BATCH_BYTES", batch_bytes):
        assert Store(database).try_folding()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def in_new_process(work: Callable[..., object], *args: object) -> object:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *args).result()


def seconds(work: Callable[[], object]) -> float:
    """The least CPU time of three tries."""
    times = []
    for _ in range(3):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def main(folder: Path, size: int) -> None:
    database = folder / "batched" / "results.duckdb"
    in_new_process(journal_a_run, database, size)
    unbatched = shutil.copytree(database.parent, folder / "whole") / database.name
    tuned = in_new_process(peak_of_folding, database, folding._BATCH_BYTES)
    plain = in_new_process(peak_of_folding, unbatched, sys.maxsize)
    print(f"Folding in batches           {plain / tuned:5.1f}x peak memory")

    def compare(name: str, work: Callable[[], object], without: object) -> None:
        tuned = seconds(work)
        with without:
            print(f"{name:28} {seconds(work) / tuned:5.1f}x CPU")

    unknown = patch.object(DatabaseFile, "_is_unchanged", return_value=False)
    compare("Trusting an unchanged file", lambda: Store(database).runs(), unknown)

    store = Store(database)
    with store.writing() as connection:
        connection.execute("UPDATE scans SET digest = unit_id")  # or none could be reused
    scanner, uncached = make_info().scanner, patch.object(earlier_scans, "cache", lambda it: it)
    compare("Parsing equal results once", lambda: store.reusable_scans(scanner), uncached)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 30_000)
