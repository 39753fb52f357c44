"""How long an audit takes, against reading the same corpus and against a tenth of it."""

import hashlib
import os
import random
import tempfile
import time
from pathlib import Path
from unittest import mock

from pytest_skillbench.audit.auditing import audit_corpora
from pytest_skillbench.store.database import Store

UNITS = 8000
ROUNDS = 3
WORDS = [f"word{number}" for number in range(5000)]


def make_corpus(root: Path, units: int) -> Path:
    """Half are a lone SKILL.md, and the median is near MalSkillBench's 8.8 kB."""
    rng = random.Random(0)
    for index in range(units):
        folder = root / rng.choice(["benign", "malicious"]) / f"{rng.choice(WORDS)}-{index}"
        (folder / "scripts").mkdir(parents=True)
        extras = [f"scripts/{word}.py" for word in rng.sample(WORDS, rng.choice([0, 0, 2, 6]))]
        for name in ("SKILL.md", *extras):
            (folder / name).write_text(" ".join(rng.choices(WORDS, k=rng.randint(200, 1000))))
    return root


def read_and_hash(corpus: Path) -> None:
    for folder, _, files in os.walk(corpus):
        for name in files:
            hashlib.sha256(Path(folder, name).read_bytes()).digest()


def audit(corpus: Path, cache: Path) -> None:
    with mock.patch.dict(os.environ, SKILLBENCH_CACHE=str(cache)):
        audit_corpora([str(corpus)], corpus.parent, Store(cache / "results.duckdb"))


def cpu_seconds(work, *arguments) -> float:
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def measure() -> list[tuple[str, str, str]]:
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        large, small = make_corpus(root / "large", UNITS), make_corpus(root / "small", UNITS // 10)
        rounds = [
            (
                cpu_seconds(read_and_hash, large),
                cpu_seconds(audit, large, root / f"cache{number}"),
                cpu_seconds(audit, large, root / f"cache{number}"),
                cpu_seconds(audit, small, root / f"cache{number}"),
            )
            for number in range(ROUNDS)
        ]
    reading, first, again, tenth = map(min, zip(*rounds, strict=True))
    work = f"audit of {UNITS:,} units"
    once = "reading and hashing them once"
    return [
        (f"First {work}", once, f"{first / reading:.1f}x ({first:.1f} s of CPU)"),
        (f"Later {work}", once, f"{again / reading:.1f}x ({again:.1f} s of CPU)"),
        (f"First {work}", f"one of {UNITS // 10:,}", f"{first / tenth:.1f}x"),
    ]


def main() -> None:
    for work, against, figure in measure():
        print(f"{work}, against {against}: {figure}")


if __name__ == "__main__":
    main()
