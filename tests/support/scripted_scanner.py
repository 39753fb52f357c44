"""A scanner that does what the first line of a skill's SKILL.md says, and logs what it was shown.

Tests copy it into their project as ``scripted.py``.
"""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
SCORES = {"benign": 10, "suspicious": 40, "malicious": 90}


def scan(path):
    folder = Path(path)
    text = (folder / "SKILL.md").read_text()
    script, _, name = text.partition("\n")
    seen = {
        "name": name.strip(),
        "path": str(folder),
        "pid": os.getpid(),
        "temp": tempfile.mkstemp()[1],
        "environment": dict(os.environ),
        "files": sorted(str(it.relative_to(folder)) for it in folder.rglob("*") if not it.is_dir()),
    }
    with (HERE / "scans.log").open("a") as log:
        log.write(json.dumps(seen) + "\n")
    *steps, answer = script.split()
    for step in steps:
        _take(folder, *step.split("="))
    if answer not in SCORES:
        return {"outcome": answer, "message": f"told to end as {answer}"}
    findings = [] if answer == "benign" else [{"rule": "R1", "file": "SKILL.md", "message": text}]
    usage = {"prompt_tokens": 1000, "completion_tokens": 0}
    return {"verdict": answer, "score": SCORES[answer], "findings": findings, "usage": usage}


def _take(folder, step, value=""):
    if step == "sleep":
        time.sleep(float(value))
    elif step == "wait":  # until the test makes this file
        while not (HERE / value).exists():
            time.sleep(0.02)
    elif step == "child":
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        (HERE / "child.pid").write_text(str(child.pid))
    elif step == "spin":
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGALRM):
            signal.signal(number, signal.SIG_IGN)
        sum(range(10**15))  # one C call, which never returns to the interpreter
    elif step == "segfault":
        ctypes.string_at(0)
    elif step == "crash_once":
        if not (HERE / value).exists():
            (HERE / value).touch()
            os._exit(1)
    elif step == "lose_workspace":  # as if a cleaner of temporary files had come by
        shutil.rmtree(folder.parents[1])
    elif step == "nest":
        _nest(folder, tempfile.gettempdir())
    else:
        raise ValueError(step)


def _nest(*folders):
    for folder in folders:
        os.chdir(folder)
        for _ in range(1100):
            os.mkdir("nested")
            os.chdir("nested")
    os.chdir(HERE)
