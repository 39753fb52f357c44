"""Time of ``skillbench show`` on a database of 80,000 units, beside that on the demo's alone.

One real run of the demo is multiplied in SQL. Each copy of a unit gets a scan of its own, with a
4 kB report and five findings, and there are three runs of all of them. It exits with 1 if the
large database takes two seconds or more of CPU time.

    python benchmarks/show_speed.py [UNITS]
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_skillbench.store.database import Store

UNITS = 80_000
RUNS = 3
ROUNDS = 5
LIMIT_SECONDS = 2
UNIT = "toolchain-setup"

MULTIPLY = """
    CREATE TEMP TABLE copies AS
    SELECT 'skills/' || md5(n::VARCHAR) AS unit_id, md5('scan' || n) AS scan_id, n
    FROM range({units} - (SELECT count(*) FROM units)) AS numbers (n);
    INSERT INTO planned_units
    SELECT one.* REPLACE (copies.unit_id AS unit_id, md5(copies.unit_id) AS digest)
    FROM copies, (FROM planned_units LIMIT 1) AS one;
    INSERT INTO scans SELECT one.* REPLACE (
        copies.scan_id AS scan_id, copies.unit_id AS unit_id,
        repeat(sha256(copies.scan_id), 64) AS report)
    FROM copies, (FROM scans LIMIT 1) AS one;
    INSERT INTO findings SELECT one.* REPLACE (copies.scan_id AS scan_id)
    FROM copies, (FROM findings LIMIT 5) AS one;
    INSERT INTO run_scans
    SELECT one.* REPLACE (copies.unit_id AS unit_id, copies.scan_id AS scan_id)
    FROM copies, (FROM run_scans LIMIT 1) AS one;
    INSERT INTO planned_units SELECT units.* REPLACE (run_id || n AS run_id)
    FROM planned_units AS units, range(1, {runs}) _(n);
    INSERT INTO run_scans SELECT run_scans.* REPLACE (run_id || n AS run_id, true AS reused)
    FROM run_scans, range(1, {runs}) _(n);
    INSERT INTO run_records
    SELECT run_id || n, json_merge_patch(record, json_object('id', run_id || n))
    FROM run_records, range(1, {runs}) _(n);
"""


def shown(project: Path, database: str) -> tuple[float, float]:
    """Seconds of CPU and on the clock, from the start of the interpreter."""
    command = [sys.executable, "-m", "pytest_skillbench", "show", UNIT[:-2], f"--db={database}"]
    began = time.monotonic()
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True) as process:
        out = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status or "| curl" not in out:
        sys.exit(f"It did not show the line behind the false alarm:\n{out}")
    return usage.ru_utime + usage.ru_stime, time.monotonic() - began


def main(units: int) -> int:
    with TemporaryDirectory() as folder:
        project = Path(folder)
        demo = [
            "--skillbench=demo",
            "--skillbench-scanner=baseline",
            "--skillbench-db=small.duckdb",
        ]
        subprocess.run(
            [sys.executable, "-m", "pytest", *demo], cwd=project, check=True, capture_output=True
        )
        large = shutil.copy(project / "small.duckdb", project / "large.duckdb")
        with Store(large).writing() as connection:
            connection.execute(MULTIPLY.format(units=units, runs=RUNS))
        rounds = [
            (shown(project, "small.duckdb"), shown(project, "large.duckdb")) for _ in range(ROUNDS)
        ]
        small, big = (
            [*map(statistics.median, zip(*each, strict=True))] for each in zip(*rounds, strict=True)
        )
        print(f"Median of {ROUNDS}. The large database has {large.stat().st_size / 1e6:,.0f} MB.")
    print("   units  runs   CPU s  clock s")
    print(f"{50:>8,}{1:>6}{small[0]:>8.2f}{small[1]:>9.2f}")
    print(f"{units:>8,}{RUNS:>6}{big[0]:>8.2f}{big[1]:>9.2f}   {big[0] / small[0]:.1f}x the CPU")
    return big[0] >= LIMIT_SECONDS


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else UNITS))
