"""SARIF 2.1.0: which results stand, what level they have, and when they may be incomplete."""

import json

import pytest

from pytest_skillbench.model.scan import Finding
from pytest_skillbench.scanners.registry import load_parser
from support.scanners import ended


@pytest.fixture
def parse(rig):
    def parse(report, **table):
        rig.configure(command=["scanner", "{path}"], format="sarif", **table)
        return load_parser("mine", rig.root).parse_report(json.dumps(report))

    return parse


def rule(name, level, **fields):
    return {"id": name, "defaultConfiguration": {"level": level}, **fields}


TOOL = {
    "driver": {
        "rules": [rule("quiet", "note", messageStrings={"m": {"text": "{1} {{and}} {0}"}})],
        "notifications": [rule("lost", "error")],
    },
    "extensions": [
        {"name": "pack", "guid": "P", "rules": [rule("loud", "error", guid="L")]},
        {"name": "strict", "rules": [rule("quiet", "error")]},
    ],
}
OK = {"executionSuccessful": True}
OVERRIDE = {"descriptor": {"index": 0}, "configuration": {"level": "error"}}
RAISED = OK | {"ruleConfigurationOverrides": [OVERRIDE]}


def sarif(*results, **run):
    return {"version": "2.1.0", "runs": [{"tool": TOOL, "results": list(results), **run}]}


def notified(kind, **notification):
    return sarif(invocations=[OK | {f"tool{kind}Notifications": [notification]}])


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        (sarif(), "benign"),
        (sarif({"level": "note"}, {"level": "error"}), "malicious"),
        (sarif({"ruleId": "other"}), "suspicious"),
        (sarif({"ruleId": "quiet"}, {"ruleIndex": 0}), "benign"),
        ({"runs": sarif()["runs"] + sarif({"level": "error"})["runs"]}, "malicious"),
        (sarif({"level": "error", "kind": "pass"}), "benign"),
        (sarif({"ruleId": "loud", "kind": "review"}), "benign"),
        (sarif({"level": "error", "suppressions": [{"kind": "external"}]}), "benign"),
        (sarif({"level": "error", "suppressions": [{"status": "rejected"}]}), "malicious"),
        (sarif({"level": "error", "suppressions": [{"status": "underReview"}]}), "malicious"),
        (sarif({"level": "error", "baselineState": "absent"}), "benign"),
        (sarif({"level": "error", "baselineState": "unchanged"}), "malicious"),
        (sarif({"level": "fatal"}), "error:unknown_verdict"),
    ],
)
def test_the_gravest_result_that_stands_gives_the_verdict(parse, report, expected):
    assert ended(parse(report)) == expected


@pytest.mark.parametrize(
    ("result", "invocations", "level"),
    [
        ({"ruleId": "other", "ruleIndex": -1}, [], "warning"),
        ({"ruleId": "quiet/md5"}, [], "note"),
        ({"rule": {"index": 0}}, [], "note"),
        ({"ruleId": "loud"}, [], "error"),
        ({"ruleId": "loud", "ruleIndex": 0}, [], "error"),
        ({"rule": {"index": 0, "toolComponent": {"index": 0}}}, [], "error"),
        ({"rule": {"guid": "L", "toolComponent": {"guid": "P"}}}, [], "error"),
        ({"rule": {"id": "quiet", "toolComponent": {"name": "strict"}}}, [], "error"),
        ({"ruleId": "quiet"}, [RAISED], "error"),
        ({"ruleId": "quiet", "level": "note"}, [RAISED], "note"),
        ({"ruleId": "quiet", "provenance": {"invocationIndex": 1}}, [OK, RAISED], "error"),
        ({"ruleId": "quiet", "provenance": {"invocationIndex": 1}}, [RAISED, OK], "note"),
        ({"ruleId": "quiet"}, [RAISED, OK], "note"),
    ],
)
def test_a_level_comes_from_the_result_an_override_or_the_rule(parse, result, invocations, level):
    assert parse(sarif(result, invocations=invocations)).result.said == level


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        (sarif(invocations=[{"executionSuccessful": False}]), "error:scanner_failed"),
        (sarif(invocations=[{"processStartFailureMessage": "no"}]), "error:scanner_failed"),
        (notified("Execution", level="error"), "error:scanner_failed"),
        (notified("Configuration", level="error"), "error:scanner_failed"),
        (notified("Execution", descriptor={"id": "lost"}), "error:scanner_failed"),
        (notified("Execution", level="warning", descriptor={"id": "lost"}), "benign"),
        (notified("Execution", message={"text": "slow"}), "benign"),
        (sarif(externalPropertyFileReferences={"results": [{"guid": "G"}]}), "error:unknown_shape"),
        (sarif(results=None), "error:unknown_shape"),
        (sarif(None), "error:unknown_shape"),
        (sarif() | {"version": "1.0.0"}, "error:unknown_shape"),
        ({"runs": []}, "error:unknown_shape"),
    ],
)
def test_results_that_may_be_incomplete_are_not_scored(parse, report, expected):
    assert ended(parse(report)) == expected


def test_levels_can_be_remapped_and_results_become_findings(parse):
    def at(location):
        return [{"physicalLocation": {"artifactLocation": location, "region": {"startLine": 3}}}]

    plain = {"ruleId": "R", "message": {"text": "m"}, "locations": at({"uri": "my%20file.py"})}
    message = {"id": "m", "arguments": ["a", "b"]}
    indirect = {"ruleIndex": 0, "message": message, "locations": at({"index": 0})}
    report = sarif(plain, indirect, artifacts=[{"location": {"uri": "x.sh"}}])
    scan = parse(report, verdicts={"warning": "malicious"})
    assert ended(scan) == "malicious"
    assert scan.findings == (
        Finding(rule="R", severity="warning", file="my file.py", line=3, message="m"),
        Finding(rule="quiet", severity="note", file="x.sh", line=3, message="b {and} a"),
    )
