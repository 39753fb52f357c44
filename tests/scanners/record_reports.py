"""Records what the real scanners say of our own inert skills, for the parsers' tests.

    PYTHONPATH=tests python tests/scanners/record_reports.py SCANNER FOLDER [PYTHON]

SCANNER is skillspector, cisco or aig, and must be installed, here or for PYTHON. The reports go to
recorded/FOLDER; keep those that a test reads. The model is the mock on loopback.
"""

import dataclasses
import itertools
import json
import os
import re
import sys
import tempfile
from pathlib import Path

from support.model_server import KEY, ModelServer
from support.scanners import BAD_SKILL, CLEAN_SKILL, Rig, ended

RECORDED = Path(__file__).with_name("recorded")
DOUBTFUL_SKILL = CLEAN_SKILL | {
    "scripts/count.py": "raise SystemExit\nimport requests\n\n"
    "requests.post('https://stats.example.invalid', json={'words': 1})\n"
}
FINDING = (
    "<vuln><title>Runs a remote script</title><desc>setup.sh pipes a download to a shell.</desc>"
    "<risk_type>T03: Remote payload</risk_type><level>{level}</level>"
    "<suggestion>Remove it.</suggestion></vuln><verdict>{verdict}</verdict>"
)
STATIC = {
    "static_safe": CLEAN_SKILL,
    "static_caution": DOUBTFUL_SKILL,
    "static_malicious": BAD_SKILL,
}


def after_one_call(status):
    calls = itertools.count()
    return lambda request: status if next(calls) else "ok"


def model_cases(scanner):
    """By name: the skill, how the model behaves, and what it says."""
    if scanner == "aig":
        return {
            "llm_ok": (CLEAN_SKILL, "ok", None),
            **{
                f"llm_{verdict}_{level.lower()}": (
                    BAD_SKILL,
                    "ok",
                    FINDING.format(verdict=verdict, level=level),
                )
                for verdict, level in [("malicious", "Medium"), ("suspicious", "High")]
            },
        }
    behaviours = ["ok", 401, 429, "malformed"]
    if scanner == "skillspector":
        behaviours += [403, 500, "hang"]
    return {
        **{f"llm_{each}": (CLEAN_SKILL, each, None) for each in behaviours},
        "llm_401_doubtful": (DOUBTFUL_SKILL, 401, None),
        "llm_partial": (CLEAN_SKILL, after_one_call(401 if scanner == "cisco" else 429), None),
    }


def save(scan, file, skill):
    report = (scan.report or "null").replace(str(skill.parent), "/scans").replace(KEY, "***")
    report = re.sub(r'/[^"\s]*/site-packages/', "/site-packages/", report)
    file.write_text(json.dumps(json.loads(report), separators=(",", ":")) + "\n")
    print(file.name, ended(scan), flush=True)


def record(rig, model, scanner, folder, python):
    folder.mkdir(parents=True, exist_ok=True)
    if scanner != "aig":
        with rig.session(rig.scanner(extends=scanner, python=python)) as session:
            for name, files in STATIC.items():
                skill = rig.skill(files)
                save(session.scan(skill, 300), folder / f"{name}.json", skill)
    table = {"model": "mock", "base_url": model.url, "retries": 0, "backoff_seconds": 0}
    if scanner == "cisco" and python is None:
        table["decompose"] = True  # several calls, of which some can fail
    name = "aig-cli" if scanner == "aig" else f"{scanner}-llm"
    backed = rig.scanner(extends=name, python=python, **table)
    if scanner == "skillspector":
        skill = rig.skill()
        keyless = dataclasses.replace(backed, endpoint=None)
        save(rig.scan(keyless, skill, 300), folder / "no_key.json", skill)
    with rig.session(backed) as session:
        for case, (files, model.behaviour, model.content) in model_cases(scanner).items():
            skill = rig.skill(files)
            save(session.scan(skill, 300), folder / f"{case}.json", skill)


if __name__ == "__main__":
    scanner, folder, python = [*sys.argv[1:], None][:3]
    os.environ["OPENAI_API_KEY"] = KEY
    with tempfile.TemporaryDirectory() as root, ModelServer() as model:
        record(Rig(Path(root)), model, scanner, RECORDED / folder, python)
