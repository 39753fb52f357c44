"""Time and memory of listing a table whose rows hold whole skills, at a tenth and in full.

The rows are made up, and as many and about as long as those of ClawHub Security Signals.

    python benchmarks/table_listing.py [ROWS]
"""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROWS = 67_453
TEXT = "---\nname: sample\n---\n" + "Say hello to the reader, and then stop.\n" * 150
SCRIPT = "raise SystemExit('an inert line of a script')\n" * 85
FORMATS = {
    "table": ("label", "text", "files"),
    "clawhub": ("clawscan_verdict", "skill_md_content", "skill_bundle_content"),
}


def write_table(file: Path, rows: int, columns: tuple[str, str, str]) -> None:
    label, text, files = columns
    with file.open("w") as out:
        for number in range(rows):
            row = {
                "id": hashlib.sha256(b"%d" % number).hexdigest(),
                label: ("clean", "suspicious", "malicious")[number % 3],
                # One emoji makes Python keep four bytes for each character of a text.
                text: f"{TEXT}{number}{'🦞' if number % 4 == 0 else ''}",
                files: [{"path": f"scripts/{it}.py", "content": SCRIPT} for it in "ab"],
                "split": ("train", "validation", "test", "eval_holdout")[number % 4],
                **{f"count_{it}": number % (it + 3) for it in range(18)},
            }
            out.write(json.dumps(row) + "\n")


def listed(file: Path, rows: int) -> tuple[float, float]:
    """CPU seconds and peak megabytes of ``skillbench list``."""
    command = [sys.executable, "-m", "pytest_skillbench", "list", file.name]
    with subprocess.Popen(command, cwd=file.parent, stdout=subprocess.PIPE, text=True) as process:
        out = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status or f" {rows:,} (" not in out:
        sys.exit(f"It did not list {rows:,} units:\n{out}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    ) / 1e6


def main(rows: int) -> None:
    print("format      rows  table MB   CPU s  peak MB")
    for name, columns in FORMATS.items():
        figures = []
        for size in (1, rows // 10, rows):  # one row shows the cost of starting
            with TemporaryDirectory() as folder:
                write_table(file := Path(folder, "rows.jsonl"), size, columns)
                figures.append(listed(file, size))
                seconds, peak = figures[-1]
                megabytes = file.stat().st_size / 1e6
                print(f"{name:<8}{size:>8,}{megabytes:>10,.0f}{seconds:>8.1f}{peak:>9,.0f}")
        ratios = [full / tenth for _, tenth, full in zip(*figures, strict=True)]
        print("  full / tenth: {:.1f}x the time, {:.1f}x the memory".format(*ratios))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else ROWS)
