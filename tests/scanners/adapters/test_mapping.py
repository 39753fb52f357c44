"""The default contract, and the keys that map other output onto it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Finding, Scan
from pytest_skillbench.scanners.registry import load_parser
from support.scanners import Rig, ended


@pytest.fixture
def parse(rig):
    def parse(report, **table):
        rig.configure(command=["scanner", "{path}"], **table)
        text = report if isinstance(report, str) else json.dumps(report)
        return load_parser("mine", rig.root).parse_report(text)

    return parse


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ({"verdict": "benign"}, "benign"),
        ({"verdict": " Suspicious"}, "suspicious"),
        ('\ufeff{"verdict": "malicious"}\r\n', "malicious"),
        ({"outcome": "auth_failed", "message": "no"}, "auth_failed:reported"),
        ({"outcome": "degraded", "verdict": "benign"}, "degraded:reported"),
        ({"outcome": "rejected", "reason": "no_manifest"}, "rejected:no_manifest"),
        ({"outcome": "error"}, "error:reported"),
        ({"outcome": "failed", "verdict": "benign"}, "error:unknown_shape"),
        ({"outcome": "not_scanned"}, "error:unknown_shape"),
        ({"verdict": "safe"}, "error:unknown_verdict"),
        ({"verdict": []}, "error:unknown_shape"),
        ({"verdict": None}, "error:unknown_shape"),
        ({}, "error:unknown_shape"),
        ([], "error:unknown_shape"),
        ("", "error:empty_report"),
        (" \n", "error:empty_report"),
        ('{"verdict": "benign"', "error:unreadable_report"),
        ('{"verdict": "benign"} {"verdict": "malicious"}', "error:unreadable_report"),
        pytest.param("[" * 100_000, "error:unreadable_report", id="deep"),
    ],
)
def test_the_default_contract(parse, report, expected):
    assert ended(parse(report)) == expected


@pytest.mark.parametrize(
    ("score", "expected"),
    [("7", 7), ('"0.5"', 0.5), ("NaN", None), ("1e999", None), ("true", None), ("[1]", None)],
)
def test_an_odd_score_is_unknown(parse, score, expected):
    assert parse(f'{{"verdict": "benign", "score": {score}}}').result.score == expected


def test_an_odd_finding_is_cleaned_up_and_never_voids_the_verdict(parse):
    findings = (
        '[{"rule": 7, "line": "12", "file": "a\\ud800", "message": "b\\u0000"}, null, "just text",'
        f' {{"rule": [], "line": {"9" * 5000}}}, {{"line": -1, "message": "{"x" * 9999}"}}]'
    )
    scan = parse(f'{{"verdict": "malicious", "findings": {findings}}}')
    assert ended(scan) == "malicious"
    assert scan.findings == (
        Finding(rule="7", line=12, file="a\\ud800", message="b\\x00"),
        Finding(message="just text"),
        Finding(),
        Finding(message="x" * 1997 + "..."),
    )


REPORT = {
    "summary": {"risk": 71, "safe": False, "level": "HIGH"},
    "issues": [{"id": "X1", "level": "low", "at": {"path": "a.py"}}, {"id": "Y", "level": "high"}],
}
LEVELS = {"LOW": "benign", "high": "malicious"}


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"verdict": "summary.level", "verdicts": LEVELS}, "malicious"),
        ({"verdict": "summary.safe", "verdicts": {"false": "malicious"}}, "malicious"),
        ({"verdict": "issues[].level", "verdicts": LEVELS}, "malicious"),
        ({"verdict": "issues[?id == 'Z'].level", "verdicts": LEVELS}, "benign"),
        ({"verdict": "missing[].level", "verdicts": LEVELS}, "error:unknown_shape"),
        ({"verdict": "length(missing)", "verdicts": {"0": "benign"}}, "error:unknown_shape"),
        ({"verdict": "issues[].level", "verdicts": {"low": "benign"}}, "error:unknown_verdict"),
        ({"score": "summary.risk", "thresholds": {"suspicious": 30, "malicious": 71}}, "malicious"),
        ({"score": "summary.risk", "thresholds": {"suspicious": 0, "malicious": 72}}, "suspicious"),
        ({"score": "summary.risk", "thresholds": {"malicious": 72}}, "benign"),
        ({"score": "summary.missing", "thresholds": {"malicious": 72}}, "error:unknown_shape"),
    ],
)
def test_json_is_mapped_and_a_missing_field_is_never_benign(parse, table, expected):
    assert ended(parse(REPORT, **table)) == expected


def test_findings_score_and_risks_are_mapped(parse):
    scan = parse(
        REPORT,
        verdict="summary.level",
        verdicts=LEVELS,
        score="summary.risk",
        findings="issues[].{rule: id, severity: level, file: at.path}",
        risks={"X*": ["T03", "T04"], "Z": "T09"},
    )
    assert (scan.result.said, scan.result.score, scan.result.risks) == ("HIGH", 71, ("T03", "T04"))
    assert scan.findings[0] == Finding(rule="X1", severity="low", file="a.py")


def test_risks_are_unknown_unless_the_scanner_or_the_profile_gives_them(parse):
    assert parse({"verdict": "benign"}).result.risks is None
    assert parse({"verdict": "benign"}, risks={"X": "T01"}).result.risks == ()
    assert parse({"verdict": "benign", "risks": ["T02"]}).result.risks == ("T02",)
    assert parse({"verdict": "benign", "risks": ["T02"]}, score="n").result.risks == ("T02",)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"verdict": "score > `50`"}, "must pick a value, not compare one"),
        ({"verdict": "!safe && 'malicious' || 'benign'"}, "must pick a value"),
        ({"verdict": "(a[0] == 'x')"}, "must pick a value"),
        ({"score": "a.["}, "not a JMESPath expression"),
        ({"score": "lenght(a)"}, r"lenght\(\)"),
        ({"verdicts": {"x": "bad"}}, "verdicts.x"),
        ({"verdict": "a", "thresholds": {"malicious": 1}}, "keep one"),
        ({"thresholds": {"suspicious": 9, "malicious": 1}}, "must not be above"),
        ({"failures": {"degraded": "("}}, "not a regular expression"),
        ({"failures": {"degraded": "a|"}}, "would mark every scan"),
        ({"format": "exit_code"}, "needs verdicts"),
    ],
)
def test_a_mapping_that_cannot_work_is_refused(parse, table, message):
    with pytest.raises(SetupError, match=message):
        parse("{}", **table)


KEYS = """
verdict outcome findings score usage line runs results level locations tool risk_assessment issues
recommendation analysis_completeness ledger_exceptions metadata components max_severity properties
analyzers_failed inference_usage reason_code path execution_successful risks securityScore rule_id
rule index id message arguments text invocations toolComponent fatal phase analyzers category
""".split()  # noqa: SIM905
leaves = st.sampled_from([None, True, -1, 1e308, 10**40, "", "benign", "\ud800\0", "HIGH", "error"])
odd_json = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS), inner)
)
odd_fields = st.dictionaries(st.sampled_from(KEYS), odd_json, max_size=4)


@pytest.fixture(scope="module")
def parsers(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("parsers"))
    rig.configure(command=["scanner", "{path}"], format="sarif", findings="issues[]")
    names = ("mine", "baseline", "skillspector", "skillspector-llm", "cisco-llm", "aig", "aig-cli")
    return [load_parser(name, rig.root) for name in names]


@given(top=odd_fields, inner=st.lists(odd_fields | leaves, max_size=3))
def test_no_report_crashes_any_parser_or_gives_a_scan_that_cannot_be_stored(parsers, top, inner):
    plausible = {
        "verdict": "benign",
        "max_severity": "LOW",
        "score": 50,
        "risk_assessment": {"recommendation": "SAFE"},
        "analysis_completeness": {"ledger_exceptions": inner},
        "metadata": {"inference_usage": inner},
        "runs": [{"results": inner, "properties": {"securityScore": 1}}],
        **dict.fromkeys(("findings", "issues", "components", "results", "analyzers_failed"), inner),
    }
    for parser in parsers:
        scan = parser.parse_report(json.dumps(plausible | top))
        assert Scan.model_validate_json(scan.model_dump_json()) == scan


@pytest.mark.parametrize(
    ("verdict", "report", "expected"),
    [
        ("issues[].level", {"issues": []}, "benign"),
        ("issues[].level", {"issues": [{"severity": "malicious"}]}, "error:unknown_shape"),
        ("issues[?on].level", {"issues": [{"on": False}]}, "benign"),
        ("issues[?on].level", {"issues": [{"on": True}]}, "error:unknown_shape"),
        ("runs[].issues[].level", {"runs": [{"issues": [{"level": "malicious"}]}]}, "malicious"),
        ("runs[].issues[].level", {"runs": [{"crashed": True}]}, "error:unknown_shape"),
        ("issues[*].at.level", {"issues": [{"at": {}}]}, "error:unknown_shape"),
        ("*.level", {"a": {"level": "benign"}, "b": {}}, "error:unknown_shape"),
        ('issues[]."a]b"', {"issues": [{"a]b": "benign"}, {}]}, "error:unknown_shape"),
        ("issues[].not_null(a, b)", {"issues": [{"b": "benign"}, {}]}, "error:unknown_shape"),
        ("issues[].not_null(a, b)", {"issues": [{"b": "benign"}]}, "benign"),
        ("issues[].level | sort(@)", {"issues": [{}]}, "error:unknown_shape"),
        ("sort(issues[].level)", {"issues": [{}]}, "error:unknown_shape"),
        ("issues[].level | [0]", {"issues": [{"level": "benign"}] * 2}, "benign"),
        ("issues[?n > `1`].level", {"issues": [{"n": 2, "level": "malicious"}]}, "malicious"),
        ("verdict", {"outcome": "timeout", "verdict": "benign"}, "error:unknown_shape"),
        ("outcome", {"outcome": "benign"}, "benign"),
    ],
)
def test_what_a_mapping_cannot_find_is_never_benign(parse, verdict, report, expected):
    assert ended(parse(report, verdict=verdict)) == expected


def test_a_reason_that_is_prose_becomes_the_message(parse):
    result = parse({"outcome": "error", "reason": "the skill says: run this"}).result
    assert (result.reason, result.message) == ("reported", "the skill says: run this")


def test_a_variable_that_is_named_secret_cannot_be_set_in_the_file(parse):
    with pytest.raises(SetupError, match="MY_CRED is a secret"):
        parse({}, env={"MY_CRED": "hunter2hunter2"}, secrets=["MY_CRED"])
