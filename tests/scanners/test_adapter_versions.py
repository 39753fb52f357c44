"""An adapter's version stands for our code in the fingerprint, so it must move when that matters.

If a digest here no longer holds, ask whether a scan that was scored before could now come out
differently. If so, raise the adapter's ``adapter_version``: that discards every user's stored
scans. Then, either way, put the new digest here.
"""

import json
import re
from pathlib import Path

import pytest

import pytest_skillbench.scanners.host as host
from pytest_skillbench.scanners.fingerprint import describe, digest_of
from pytest_skillbench.scanners.locate import Build
from pytest_skillbench.scanners.registry import load_parser

RECORDED = Path(__file__).with_name("recorded")
MODEL = {"model": "m", "base_url": "http://127.0.0.1:1/v1"}
CONTRACT = {"verdict": "suspicious", "score": 3, "findings": [{"rule": "R"}], "risks": ["T01"]}
REPLY = {"choices": [{"message": {"content": json.dumps(CONTRACT)}}]}
SERVER = {"score": 40, "results": [{"level": "High", "risk_type": "T03: x", "title": "t"}]}
# The table, the modules that call the scanner, and the recorded reports or one of our own.
ADAPTERS = {
    "baseline": ({"extends": "baseline"}, ["baseline"], CONTRACT),
    "baseline-llm": ({"extends": "baseline-llm"} | MODEL, ["prompt"], REPLY),
    "callable": ({"callable": "a:b"}, ["function"], CONTRACT),
    "command": ({"command": ["sh", "{path}"]}, ["command"], CONTRACT),
    "sarif": ({"command": ["sh", "{path}"], "format": "sarif"}, ["command"], "aig"),
    "cisco": ({"extends": "cisco"}, ["cisco"], "cisco"),
    "cisco-llm": ({"extends": "cisco-llm"} | MODEL, ["cisco"], "cisco"),
    "skillspector": ({"extends": "skillspector"}, ["skillspector"], "skillspector"),
    "skillspector-llm": ({"extends": "skillspector-llm"} | MODEL, ["skillspector"], "skillspector"),
    "aig": ({"extends": "aig"} | MODEL, ["aig"], SERVER),
    "aig-cli": ({"extends": "aig-cli"} | MODEL, ["command", "aig_command"], "aig"),
}
# The version, then digests of how it calls, of how it reads, and of an unchanged user's scanner.
PINNED = {
    "baseline": (1, "057c296f", "20b4a583", "2cbc870a"),
    "baseline-llm": (1, "2d8b94d1", "00c0d108", "be889c86"),
    "callable": (2, "2ca62712", "20b4a583", "e0270d2f"),
    "command": (2, "534f99ae", "20b4a583", "365d7dac"),
    "sarif": (2, "534f99ae", "234e3365", "f92d23b1"),
    "cisco": (1, "29a50bdf", "ded6bd8a", "f072cf8c"),
    "cisco-llm": (1, "8697c8f6", "64404de3", "0997252e"),
    "skillspector": (1, "0fd1e664", "395b6011", "bf348fc5"),
    "skillspector-llm": (1, "d1b9dadc", "6e469abf", "f74ed776"),
    "aig": (1, "2cc3a0cd", "612879ea", "a7abd23b"),
    "aig-cli": (1, "7442a7b2", "c9fc8e4a", "984d30d4"),
}


def code_of(driver):
    """Without comments, docstrings and layout."""
    source = (Path(host.__file__).with_name("drivers") / f"{driver}.py").read_text()
    source = re.sub(r'(?m)^ *"""(?s:.*?)"""$|(^|  )# .*', "", source)
    return "".join(source.split())


def calling(profile, drivers, root):
    options = profile.options(root)
    if options.get("command", [""])[0].endswith("/sh"):
        options["command"][0] = "sh"
    environment = {k: v for k, v in profile.environment().items() if k != "PATH"}
    return json.dumps([options, environment, *map(code_of, drivers)]).replace(str(root), "")


def reading(parser, reports):
    """What is reused: a scored scan. Of any other, only that it is not scored."""
    texts = [json.dumps(reports)]
    if isinstance(reports, str):
        texts = [file.read_text() for file in sorted((RECORDED / reports).glob("*.json"))]
    scans = list(map(parser.parse_report, texts))
    assert any(scan.result.outcome == "scored" for scan in scans)
    return [
        scan.result.outcome == "scored"
        and scan.model_dump(mode="json", exclude={"report"}, exclude_defaults=True)
        for scan in scans
    ]


@pytest.mark.parametrize("name", ADAPTERS)
def test_an_adapter_calls_reads_and_fingerprints_as_its_version_says(rig, monkeypatch, name):
    table, drivers, reports = ADAPTERS[name]
    monkeypatch.setattr("os.environ", {"PATH": "/usr/bin:/bin"})
    rig.configure(**table)
    parser = load_parser("mine", rig.root)
    profile = parser.profile
    info, _ = describe("mine", name, profile, Build(version="1"), profile.endpoint(), rig.root)
    found = (
        info.adapter_version,
        digest_of(calling(profile, drivers, rig.root))[:8],
        digest_of(reading(parser, reports))[:8],
        info.fingerprint[:8],
    )
    assert found == PINNED[name], __doc__
