"""The default contract, and the keys that map other output onto it."""

import json
import sys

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
        ({"format": "jsonl"}, "needs a verdict from each line"),
        ({"format": "exit_code", "score_direction": "higher_is_safer"}, "needs a score"),
        ({"format": "sarif", "score_direction": "higher_is_safer"}, "Add score"),
        ({"format": "sarif", "verdicts": {"*": "malicious"}}, "Name each level"),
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


@pytest.mark.slow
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


SAFER = {"score_direction": "higher_is_safer"}


def test_a_score_that_is_high_for_safe_is_stored_negated(parse):
    assert parse({"verdict": "benign", "score": 90}, **SAFER).result.score == -90
    mapped = parse({"v": "benign", "s": 0}, verdict="v", score="s", **SAFER)
    assert str(mapped.result.score) == "0.0"


def test_thresholds_are_in_the_scanners_own_numbers(parse):
    table = {"thresholds": {"suspicious": 74, "malicious": 39}, **SAFER}
    verdicts = [ended(parse({"score": score}, **table)) for score in (100, 75, 74, 40, 39, 0)]
    assert verdicts == ["benign"] * 2 + ["suspicious"] * 2 + ["malicious"] * 2
    with pytest.raises(SetupError, match="unless score_direction"):
        parse({}, thresholds=table["thresholds"])
    with pytest.raises(SetupError, match="must not be below"):
        parse({}, thresholds={"suspicious": 20, "malicious": 50}, **SAFER)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        *((nothing, "benign") for nothing in (None, False, 0, "", [], {}, [None, {}])),
        *((it, "error:reported") for it in ("down", True, 503, {"code": None}, [None, "down"])),
        ("HTTP 401", "auth_failed:pattern"),
    ],
)
def test_an_error_beside_no_findings_is_not_benign(parse, error, expected):
    table = {"error": "status.error", "failures": {"auth_failed": "HTTP 401"}}
    report = {"status": {"error": error}, "issues": [], "verdict": "benign"}
    assert ended(parse(report, **table)) == expected
    assert ended(parse(report, verdict="issues[].level", **table)) == expected


SYNTAX = {"errors": [{"filename": "a.py", "reason": "syntax error"}]}


@pytest.mark.parametrize(
    ("fields", "table", "expected"),
    [
        (SYNTAX, {}, "error:reported"),
        (SYNTAX | {"results": [{"level": "malicious"}]}, {}, "error:reported"),
        ({"Error": True}, {}, "error:reported"),
        ({"errors": 2}, {}, "error:reported"),
        ({"meta": {"llmError": "down"}}, {}, "error:reported"),
        ({"error_message": "no rules"}, {}, "error:reported"),
        ({"errorMessage": "no rules"}, {}, "error:reported"),
        ({"files": [{"error": None}, {"error": "unreadable"}]}, {}, "error:reported"),
        ({"files": [{"status": "timeout"}]}, {}, "error:reported"),
        ({"status": "error"}, {}, "error:reported"),
        ({"scan": {"status": "FAILED"}}, {}, "error:reported"),
        ({"success": False}, {}, "error:reported"),
        ({"success": False, "results": [{"level": "malicious"}]}, {}, "malicious"),
        ({"success": True, "status": "ok", "files": [{"error": None}]}, {}, "benign"),
        ({"errors": [], "error": None}, {}, "benign"),
        ({"by_level": {"error": 2}, "fail_on_error": True}, {}, "benign"),
        ({"errors": [], "error": "no rules"}, {"error": "errors"}, "error:reported"),
        ({"error": {"message": "no rules"}}, {"error": "error.mesage"}, "error:reported"),
        ({"error": "", "meta": {"error": "no rules"}}, {"error": "error"}, "error:reported"),
        ({"error": {"code": 0}}, {"error": "error.code"}, "benign"),
        ({"error": "none"}, {"error": "error != 'none'"}, "benign"),
        (SYNTAX, {"error": "errors[?reason != 'syntax error']"}, "benign"),
        ({"errors": [{"level": "malicious"}]}, {"verdict": "errors[].level"}, "malicious"),
    ],
)
def test_an_error_field_voids_the_verdict_unless_the_profile_reads_it(
    parse, fields, table, expected
):
    report = {"results": []} | fields
    assert ended(parse(report, **{"verdict": "results[].level"} | table)) == expected


@pytest.mark.parametrize("table", [{}, {"format": "jsonl", "verdict": "[].verdict"}])
@pytest.mark.parametrize(
    "fields", [{"meta": {"error": "none"}}, {"files": [{"error": "none"}]}, {"success": False}]
)
def test_the_advised_key_lets_a_harmless_error_field_pass(parse, table, fields):
    report = {"verdict": "benign"} | fields
    advised = parse(report, **table).result.message.split('"')[1]
    assert ended(parse(report, error=advised, **table)) == "benign"


def test_json_lines_are_the_findings_and_no_line_is_benign(parse):
    table = {"format": "jsonl", "score": "max([].risk)", "thresholds": {"malicious": 5}}
    scan = parse('\ufeff{"rule": "A", "risk": 1}\r\n\r\n{"rule": "B", "risk": 7}\r\n', **table)
    assert (ended(scan), scan.result.score) == ("malicious", 7)
    assert [each.rule for each in scan.findings] == ["A", "B"]
    assert ended(parse("\n", **table)) == "benign"


def test_an_error_that_cannot_be_looked_for_is_not_taken_for_none(parse):
    assert ended(parse({"verdict": "benign"}, error="length(errors)")) == "error:unknown_shape"


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("E004", "malicious"),
        ("w001", "suspicious"),
        ("W011", "benign"),
        ("W012", "malicious"),
        ("X1", "malicious"),
        ("[ok]", "benign"),
        ("benign", "benign"),
        ("Z", "error:unknown_verdict"),
        ("", "error:unknown_verdict"),
    ],
)
def test_the_word_itself_wins_over_patterns_then_the_longest_then_the_gravest(
    parse, word, expected
):
    verdicts = {"E*": "malicious", "W*": "suspicious", "W01?": "benign", "W012": "malicious"}
    verdicts |= {"X?": "malicious", "?1": "benign", "[ok]": "benign", "b*": "malicious"}
    for order in (verdicts, dict(reversed(verdicts.items()))):
        assert ended(parse({"verdict": word}, verdicts=order)) == expected


def test_a_pattern_for_anything_does_not_match_a_missing_word(parse):
    assert ended(parse({"verdict": {}}, verdicts={"*": "benign"})) == "error:unknown_verdict"


def test_the_version_command_names_the_build_and_decides_reuse(rig):
    def info(source):
        (rig.root / "version.py").write_text(source)
        return rig.script("", version_command=[sys.executable, "-S", "version.py"]).info

    first = info("print('Acme, by Acme Ltd\\n\\x1b[1mx86_64 acme v1.20.3 (abc)\\x1b[0m')")
    second = info("import sys; print('nightly', file=sys.stderr)")
    assert (first.version, second.version) == ("1.20.3 (abc)", "nightly")
    assert first.fingerprint != second.fingerprint
    with pytest.raises(SetupError, match=r"version_command exited with code 1.*no such option"):
        info("raise SystemExit('no such option')")
    with pytest.raises(SetupError, match="version_command printed nothing"):
        info("")


@pytest.mark.parametrize(
    ("log", "outcome"),
    [
        ('{"level":"error","msg":"no rules"}', "error"),
        ('{"level":50,"msg":"no rules"}', "error"),
        ('time="10:00" level=error msg="no rules"', "error"),
        ("2026-01-01 10:00:00,123 - scan - ERROR - no rules", "error"),
        ("2026-01-01 10:00:00,123 - scan - CRITICAL - no rules", "error"),
        ("10:00AM \x1b[31mERR\x1b[0m no rules", "error"),
        ("E0101 10:00:00.1 scan.go:1] no rules", "error"),
        ("ValueError: no rules", "error"),
        ('{"level":"info","msg":"done","errors":0}', "scored"),
        ("Done. CRITICAL: 0, ERROR: 0, with no errors", "scored"),
    ],
)
def test_no_json_line_is_benign_only_if_no_error_was_logged(rig, log, outcome):
    scanner = rig.scanner(command=["true", "{path}"], format="jsonl", verdict="[].level")
    reply = {"code": 0, "report": "", "log": log, "errors": log}
    assert scanner.profile.report_reader().interpret(reply).result.outcome == outcome
