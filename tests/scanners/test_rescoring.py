"""Verdicts are worked out again only where the scanner's own way to them is known."""

import json

import pytest

from pytest_skillbench.model.scan import ScannerInfo
from pytest_skillbench.scanners.registry import load_parser, load_scanner
from pytest_skillbench.scanners.rescoring import UnknownEffectError, rescorer_for


def without(scanner, report, *rule_sets):
    scan = scanner.parse_report(json.dumps(report))
    results = rescorer_for(scanner.info).without(scan, [it.split() for it in rule_sets])
    return [it and (it.verdict, it.score) for it in results]


def cisco_report(worst, *findings):
    entries = [{"rule_id": r, "severity": s, "metadata": dict(*notes)} for r, s, *notes in findings]
    return {"max_severity": worst, "findings": entries}


def test_ciscos_worst_remaining_finding_gives_verdict_and_score(tmp_path):
    report = cisco_report("CRITICAL", ("A", "CRITICAL"), ("B", "HIGH"), ("B", "LOW"), ("C", "INFO"))
    assert without(load_parser("cisco", tmp_path), report, "A", "B", "A B", "A B C") == [
        ("malicious", 4),
        ("malicious", 5),
        ("benign", 1),
        ("benign", 0),
    ]


def test_a_finding_that_cisco_merged_away_leaves_the_verdict_in_doubt(tmp_path):
    cisco = load_parser("cisco", tmp_path)
    hides = {"deduped_rule_ids": ["B"]}
    report = cisco_report("HIGH", ("A", "HIGH", hides))
    assert without(cisco, report, "A", "B", "A B") == [None, ("malicious", 4), ("benign", 0)]
    raised = ("A", "CRITICAL", hides | {"deduped_original_severity": "LOW"})
    assert without(cisco, cisco_report("CRITICAL", raised), "B") == [None]
    report = cisco_report("CRITICAL", raised, ("C", "HIGH"))
    assert without(cisco, report, "B") == [("malicious", None)]


def test_a_verdict_that_does_not_come_out_again_gives_nothing(tmp_path):
    report = cisco_report("HIGH", ("A", "LOW"), ("B", "LOW"))
    assert without(load_parser("cisco", tmp_path), report, "A") == [None]


def test_sarif_levels_mean_what_the_profile_says(tmp_path):
    table = 'command = ["true", "{path}"]\nformat = "sarif"\nverdicts = { note = "suspicious" }'
    (tmp_path / "scanners.toml").write_text(f"[scanners.mine]\n{table}")
    results = [{"ruleId": "A", "level": "error"}, {"ruleId": "B", "level": "note"}]
    scanner = load_scanner("mine", tmp_path)
    assert not rescorer_for(scanner.info).estimate
    assert without(scanner, {"runs": [{"results": results}]}, "A", "B", "A B") == [
        ("suspicious", None),
        ("malicious", None),
        ("benign", None),
    ]


def info(**fields):
    return ScannerInfo(**{"name": "it", "adapter": "command", "fingerprint": "f"} | fields)


@pytest.mark.parametrize(
    ("verdict", "estimate"),
    [("[].level", False), ("a.b[*].level", False), ("level", True), ("a[?sure].level", True)],
)
def test_only_a_verdict_from_every_finding_shows_that_the_worst_decides(verdict, estimate):
    assert rescorer_for(info(settings={"verdict": verdict})).estimate is estimate


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"adapter": "cisco", "model": "m"}, "uses a model"),
        ({"adapter": "combination"}, "each member"),
        ({"settings": {"thresholds": "{}"}}, "comes from a score"),
    ],
)
def test_some_scanners_cannot_be_rescored(fields, why):
    with pytest.raises(UnknownEffectError, match=why):
        rescorer_for(info(**fields))
