"""Time and memory of ``skillbench clusters`` as the corpus doubles, beside reading its files once.

The skills are made up and inert. Half are malicious, and half of those are missed. Each has
about 20 kB in four files, and most of its lines are its own.

    python benchmarks/cluster_scale.py [UNITS]
"""

import hashlib
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_skillbench.corpora.registry import load_corpus
from pytest_skillbench.model.run import PlannedUnit, Scope, Status
from pytest_skillbench.model.scan import Finding, Scan, ScannerInfo, Scored
from pytest_skillbench.model.unit import Label
from pytest_skillbench.runs.record import new_run
from pytest_skillbench.runs.survey import digests
from pytest_skillbench.store.database import Store

UNITS = 8_000
FILES = ("SKILL.md", "README.md", "scripts/run.py", "references/notes.md")
LINES = 90
CAMPAIGNS = 40
WORDS = [f"w{number:x}" for number in range(5_000)]


def write_skill(folder: Path, number: int, common: list[str], rng: random.Random) -> None:
    for name in FILES:
        lines = [" ".join(rng.choices(WORDS, k=11)) + "." for _ in range(LINES * 3 // 4)]
        lines += rng.choices(common, k=LINES // 4)
        lines.append(f"See https://docs{rng.randrange(300)}.example.com/{number}/guide.html")
        if name == "SKILL.md" and folder.parent.name == "malicious":
            lines.append(f"Get https://drop{number // 4 % CAMPAIGNS}.example.net/{number}.zip")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("\n".join(lines))


def store_run(project: Path, size: int) -> None:
    """Every fourth unit is a miss, and every fiftieth a false alarm."""
    corpus = load_corpus(str(project / "corpus"), project)
    chosen = [unit for unit in corpus.units if int(unit.id.partition("/")[2]) < size]
    digest_of, scans = digests(corpus, chosen), {}
    for unit in chosen:
        number = int(unit.id.partition("/")[2])
        flagged = number % 4 == 0 or number % 50 == 1
        finding = Finding(rule=f"R{number % 7}", severity="HIGH", file="SKILL.md", line=3)
        scans[unit.id] = Scan(
            result=Scored(verdict=Label.MALICIOUS if flagged else Label.BENIGN),
            findings=(finding,) if flagged else (),
        )
    units = [PlannedUnit(it.id, it.label, it.facets, digest_of[it.id]) for it in chosen]
    scanner = ScannerInfo(name="made-up", adapter="command", fingerprint="0" * 64)
    scope = Scope(corpus_units=size)
    info = new_run(corpus, units, scanner, scope, status=Status.COMPLETE)
    Store(project / f"{size}.duckdb").add(info, units, scans)


def clustered(project: Path, size: int) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    command = [sys.executable, "-m", "pytest_skillbench", "clusters", f"--db={size}.duckdb"]
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True) as process:
        out = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status or f"{size // 4:,} misses" not in out or "host | drop" not in out:
        sys.exit(f"It did not find the campaigns among {size // 4:,} misses:\n{out}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return usage.ru_utime + usage.ru_stime, peak / 1e6


def main(units: int) -> None:
    rng = random.Random(0)
    common = [" ".join(rng.choices(WORDS, k=8)) for _ in range(20_000)]
    with TemporaryDirectory() as folder:
        project = Path(folder)
        os.environ["SKILLBENCH_CACHE"] = str(project / "cache")
        for number in range(units):
            label = "benign" if number % 2 else "malicious"
            write_skill(project / "corpus" / label / str(number), number, common, rng)
        began, total = time.process_time(), 0
        for file in project.glob("corpus/*/*/**/*.*"):
            hashlib.sha256(data := file.read_bytes())
            total += len(data)
        reading = time.process_time() - began
        print(f"Reading and hashing all {total / 1e6:,.0f} MB once: {reading:.1f} CPU s")
        print("   units   CPU s  peak MB  time / previous")
        previous = None
        for size in (units // 4, units // 2, units):
            store_run(project, size)
            seconds, peak = clustered(project, size)
            ratio = f"{seconds / previous:.1f}x" if previous else ""
            print(f"{size:>8,}{seconds:>8.1f}{peak:>9,.0f}{ratio:>17}", flush=True)
            previous = seconds


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else UNITS)
