"""Whether the sandbox changes a real scanner's verdicts, and what it costs in time.

    python benchmarks/sandbox_cost.py CORPUS [--scanner=NAME] [--limit=N] [--workers=N] [--rounds=N]

CORPUS is a folder of label folders with real skills. Without --workers, the confined run and the
unconfined one go at the same moment, one process each, and their CPU time is compared. That holds
on a busy machine too. With --workers they take turns and wall time is compared, so it must be idle.
"""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import ROUNDS, interpreter_of, ratio
from measuring import Measured, pytest

from pytest_skillbench.model.scan import Scored
from pytest_skillbench.store.database import Store


def one_run(folder: Path, scanner: str, options: list[str], workers: int) -> Measured:
    folder.mkdir(parents=True)
    os.environ["SKILLBENCH_CACHE"] = str(folder / "cache")
    if not workers:  # the CPU time of a preloaded scanner's forks cannot be counted
        (folder / "scanners.toml").write_text(f"[scanners.{scanner}]\npreload = false\n")
    chosen = (f"--skillbench-scanner={scanner}", "--skillbench-gate=coverage>=0", f"-n{workers}")
    return pytest(folder, *chosen, *options)


def answers(folder: Path) -> dict[str, object]:
    """The verdict, score and rules of each scored unit."""
    store = Store(folder / ".skillbench" / "results.duckdb")
    with store.reading() as connection:
        query = """SELECT unit_id, list(rule ORDER BY rule)
            FROM evaluation JOIN findings USING (scan_id) GROUP BY unit_id"""
        rules = dict(connection.execute(query).fetchall())
    return {
        row.unit.id: (row.result.verdict, row.result.score, rules.get(row.unit.id))
        for row in store.load("latest").rows
        if isinstance(row.result, Scored)
    }


def compare(folder: Path, scanner: str, options: list[str], workers: int, rounds: int) -> None:
    sides = {"confined": [*options, "--skillbench-sandbox"], "plain": options}
    seconds: dict[str, list[float]] = {side: [] for side in sides}
    for number in range(rounds):
        here = folder / str(number)
        with ProcessPoolExecutor(1 if workers else 2) as pool:
            runs = {
                side: pool.submit(one_run, here / side, scanner, sides[side], workers)
                for side in sorted(sides, reverse=number % 2 == 1)  # each goes first in turn
            }
        for side, run in runs.items():
            seconds[side].append(run.result().wall if workers else run.result().cpu)
        ours, theirs = (answers(here / side) for side in sides)
        same = sum(ours.get(unit) == answer for unit, answer in theirs.items())
        print(f"{scanner}: same verdict, score and rules on {same} of {len(ours | theirs)} units")
    measure = f"wall, -n {workers}" if workers else "CPU"
    print(f"    {measure}: {ratio(seconds['confined'], seconds['plain'])}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("corpus", type=lambda path: Path(path).resolve())
    parser.add_argument("--scanner", action="append", help="default: cisco and skillspector")
    parser.add_argument("--limit", type=int, help="a sample of this many for each label")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    arguments = parser.parse_args()
    options = [f"--skillbench={arguments.corpus}"]
    options += [f"--skillbench-limit={arguments.limit}"] if arguments.limit else []
    for scanner in arguments.scanner or ("cisco", "skillspector"):
        with TemporaryDirectory() as temporary:
            folder = Path(temporary).resolve()
            if interpreter_of(scanner, folder):
                compare(folder, scanner, options, arguments.workers, arguments.rounds)
            else:
                print(f"{scanner}: skipped, since it is not installed", file=sys.stderr)


if __name__ == "__main__":
    main()
