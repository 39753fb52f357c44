"""A project whose scanner has one brittle rule, for tests of runs with variants."""

SCANNER = """\
import json, os, re
from pathlib import Path

RULES = {{"ends": rb"steal{ending}$", "holds": rb"burn"}}

def scan(path):
    text = (Path(path) / "SKILL.md").read_bytes()
    with open(Path(__file__).with_name("scans.log"), "a") as log:
        log.write(json.dumps({{"name": text.decode()}}) + "\\n")
    if b"\\r" in text and os.path.exists(Path(__file__).with_name("broken")):
        raise ValueError("cannot read it")
    findings = [
        {{"rule": rule, "severity": "high", "file": "SKILL.md", "line": number}}
        for number, line in enumerate(text.split(b"\\n"), 1)
        for rule, pattern in RULES.items()
        if re.search(pattern, line)
    ]
    return {{"verdict": "malicious" if findings else "benign", "findings": findings}}
"""
CRLF = "--skillbench-variants=crlf"
OWN_VARIANT = """\
from pytest_skillbench import Variant

def pytest_skillbench_variants():
    yield Variant("shout", lambda files: {"SKILL.md": files["SKILL.md"].upper()})
"""


def write_scanner(project, *, hardened=False):
    project.write("scripted.py", SCANNER.format(ending=r"\s*" if hardened else ""))


def brittle_project(project):
    """crlf hides the attack in malicious/a, and does not apply to benign/dos."""
    write_scanner(project)
    project.skills({"malicious/a": "steal", "malicious/b": "burn", "benign/c": "fine"})
    project.write("corpus/benign/dos/SKILL.md", "tidy\r\nup\r\n")
