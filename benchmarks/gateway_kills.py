"""Kills pytest or the gateway at 50 random points, and counts the calls that were paid for twice.

python benchmarks/gateway_kills.py
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from random_model import counts_since, random_model

from pytest_skillbench.store.database import Store

KILLS, UNITS, CALLS = 50, 60, 10
KEY = "sk-made-up-for-the-benchmark"
SCANNER = f"""
import json, os, urllib.request

def scan(path):
    print(os.environ, file=open("environments", "a"))
    for call in range({CALLS}):
        messages = [{{"role": "user", "content": f"{{call}} {{path}}"}}]
        body = json.dumps({{"model": "m", "messages": messages, "stream": call % 2 == 1}})
        try:
            urllib.request.urlopen(os.environ["URL"] + "/chat/completions", body.encode()).read()
        except Exception:
            pass
    return {{"verdict": "benign"}}
"""


def prepare(project: Path, url: str) -> None:
    (project / "pytest.ini").write_text("[pytest]\n")
    (project / "careless.py").write_text(SCANNER)
    (project / "scanners.toml").write_text(
        f'[scanners.careless]\ncallable = "careless:scan"\nwatch = ["careless.py"]\n'
        "sandbox = false\n"
        f'base_url = "{url}"\nbase_url_variable = "URL"\nkey_variable = "MODEL_KEY"\n'
    )
    for number in range(UNITS):
        unit = project / "corpus" / ("benign", "malicious")[number % 2] / f"unit{number}"
        unit.mkdir(parents=True)
        (unit / "SKILL.md").write_text(f"Skill {number}.\n")


def start(project: Path, temp: Path) -> subprocess.Popen[bytes]:
    options = ["--skillbench=corpus", "--skillbench-scanner=careless", "-q"]
    variables = os.environ | {"MODEL_KEY": KEY, "TMPDIR": str(temp)}
    command = [sys.executable, "-m", "pytest", *options]
    return subprocess.Popen(command, cwd=project, env=variables, stdout=subprocess.DEVNULL)


def gateway_of(session: subprocess.Popen[bytes]) -> psutil.Process:
    """Waits until it has one."""
    while session.poll() is None:
        for child in psutil.Process(session.pid).children():
            with suppress(psutil.Error):
                if "pytest_skillbench.gateway" in child.cmdline():
                    return child
        time.sleep(0.05)
    sys.exit("The run ended before all the kills. Raise UNITS.")


def holders_of_the_key(folder: Path) -> set[Path]:
    found = set()
    for file in folder.rglob("*"):
        with suppress(OSError):
            if file.is_file() and KEY.encode() in file.read_bytes():
                found.add(file)
    return found


def main(folder: Path) -> None:
    project, temp, dice = folder / "project", folder / "temp", random.Random(0)
    project.mkdir(), temp.mkdir()
    victims, leaks, before_the_last_kill = Counter(), set(), 0
    with random_model(seconds=0.05) as url:
        prepare(project, url)
        session = start(project, temp)
        for _ in range(KILLS):
            gateway = gateway_of(session)
            before_the_last_kill += counts_since(url)["calls"]
            if dice.random() < 0.8:  # the rest fall in start-up
                while not (calls := counts_since(url)["calls"]) and session.poll() is None:
                    time.sleep(0.02)
                before_the_last_kill += calls
            time.sleep(dice.uniform(0, 0.7))
            victims[victim := dice.choice(["pytest", "gateway"])] += 1
            (session if victim == "pytest" else gateway).kill()
            leaks |= holders_of_the_key(folder)
            if victim == "pytest":
                session.wait()
                session = start(project, temp)
            else:
                time.sleep(0.1)
        before_the_last_kill += counts_since(url)["calls"]
        session.wait()
        start(project, temp).wait()
        paid = before_the_last_kill + counts_since(url)["calls"]
    store = Store(project / ".skillbench" / "results.duckdb")
    ((recorded, distinct),) = store.ask(
        "SELECT count(*), count(DISTINCT (digest, request, occurrence)) FROM recordings"
    ).rows
    outcomes = Counter(row.result.outcome.value for row in store.load("latest").rows)
    print(f"killed: {dict(victims)}, over {before_the_last_kill} calls; then {dict(outcomes)}")
    print(f"calls needed {UNITS * CALLS}, paid {paid}, in flight at a kill {paid - recorded}")
    print(f"journalled and paid for again: {recorded - distinct}")
    print(f"files that held the key: {len(leaks | holders_of_the_key(folder))}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
