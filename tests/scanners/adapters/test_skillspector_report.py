import pytest

from pytest_skillbench.model.scan import Component, Finding, remedy_for
from pytest_skillbench.scanners.adapters.skillspector import SkillSpectorLLM
from support.scanners import ended

OSV = ["static_patterns_supply_chain_dependencies_runtime_limit"]
OSV_NOTE = {"id": "SC4", "severity": "LOW", "finding": "SC4 fallback active"}
ALL_CALLS = {"llm_requested": True, "llm_calls_attempted": 4, "llm_calls_succeeded": 4}
NO_CALLS = ALL_CALLS | {"llm_calls_succeeded": 0, "llm_degraded": True}


def entry(code, error_class=None, analyzers=()):
    return {"reason_code": code, "error_class": error_class, "analyzers": list(analyzers)}


def report(*ledger, said="CAUTION", metadata=None, **fields):
    return {
        "risk_assessment": {"score": 25, "recommendation": said},
        "components": [{"path": "a.py", "type": "python", "size_bytes": 9, "executable": True}],
        "issues": [],
        "metadata": metadata or {},
        "execution_successful": True,
        "analysis_completeness": {"is_complete": False, "ledger_exceptions": list(ledger)},
    } | fields


def test_a_report_gives_verdict_score_findings_and_components(parse):
    issue = {
        "id": "E1",
        "severity": "HIGH",
        "pattern": "p",
        "location": {"file": "a.py", "start_line": 2},
    }
    scan = parse("skillspector", report(said="DO_NOT_INSTALL", issues=[issue]))
    assert (ended(scan), scan.result.said, scan.result.score) == ("malicious", "DO_NOT_INSTALL", 25)
    assert scan.findings == (Finding(rule="E1", severity="HIGH", file="a.py", line=2, message="p"),)
    assert scan.components == (Component(path="a.py", type="python", size=9, executable=True),)
    assert scan.effort.prompt_tokens is None


@pytest.mark.parametrize(
    ("document", "caveats"),
    [
        (report(), ()),
        (report(entry("reference_unresolved")), ("reference_unresolved",)),
        (report(entry("manifest_parse_error")), ("manifest_parse_error",)),
        (report(entry("runtime_limit", analyzers=OSV)), ("osv_off",)),
        (report(issues=[OSV_NOTE]), ("osv_off",)),
    ],
)
def test_limits_that_come_from_the_unit_or_the_settings_are_caveats(parse, document, caveats):
    assert parse("skillspector", document).result.caveats == caveats


def test_only_the_note_that_osv_is_off_is_an_artefact(parse):
    scan = parse("skillspector", report(issues=[OSV_NOTE, {"id": "SC4", "finding": "old==1"}]))
    assert [each.artefact for each in scan.findings] == [True, False]


@pytest.mark.parametrize(
    ("document", "table", "expected"),
    [
        (report(entry("runtime_limit"), said="DO_NOT_INSTALL"), {}, "timeout:scanner_clock"),
        (report(entry("runtime_limit", None, [*OSV, "static_yara"])), {}, "timeout:scanner_clock"),
        (report(entry("runtime_limit", None, OSV)), {"osv": True}, "timeout:scanner_clock"),
        (report(entry("archive_time_limit")), {}, "timeout:scanner_clock"),
        (report(issues=[OSV_NOTE]), {"osv": True}, "degraded:osv_unreachable"),
        (report(entry("analyzer_runtime_error", "KeyError")), {}, "error:analyzer_runtime_error"),
        (report(entry("something_new")), {}, "error:unknown_reason:something_new"),
        (report(entry("something_new")), {"caveats": ["something_new"]}, "suspicious"),
        (report(entry("opaque_content"), execution_successful=False), {}, "rejected:invalid_input"),
        (report(execution_successful=False), {}, "error:scanner_failed"),
        (report(said="SAFE", components=[]), {}, "rejected:nothing_scanned"),
        (report(said="MAYBE"), {}, "error:unknown_shape"),
        (report(analysis_completeness={}), {}, "error:unknown_shape"),
    ],
)
def test_a_static_scan_that_fell_short_is_not_scored(parse, document, table, expected):
    assert ended(parse("skillspector", document, **table)) == expected


def row(code, outcome="partial", **fields):
    return {"reason_code": code, "outcome": outcome, "phase": "static", "fatal": False} | fields


@pytest.mark.parametrize(
    ("code", "outcome", "expected"),
    [
        ("static_parse_limit", "partial", "suspicious"),
        ("obfuscated_instruction_text", "partial", "suspicious"),
        ("python_source_decode_error", "partial", "suspicious"),
        ("dependency_parse_error", "partial", "suspicious"),
        ("excluded_executable_content", "skipped", "suspicious"),
        ("static_parse_limit", "failed", "rejected:invalid_input"),
        ("unsupported_primary_content", "failed", "rejected:invalid_input"),
        ("analyzer_load_error", "partial", "error:analyzer_load_error"),
        ("transitive_child_scan_failed", "failed", "error:transitive_child_scan_failed"),
        ("semantic_runtime_incomplete", "partial", "degraded:bad_model_reply"),
        ("llm_format_recovery_exhausted", "partial", "degraded:bad_model_reply"),
        ("llm_response_refused", "skipped", "degraded:bad_model_reply"),
    ],
)
def test_the_reasons_of_versions_up_to_2_14(parse, code, outcome, expected):
    scan = parse("skillspector", report(row(code, outcome)))
    assert ended(scan) == expected
    assert expected != "suspicious" or scan.result.caveats == (code,)


@pytest.mark.parametrize(
    ("unknown", "outcome"),
    [
        (row("font_limit"), "scored"),
        (row("runtime_generated_code", "skipped"), "scored"),
        (row("toml_parse_error"), "scored"),
        (row("font_limit", "failed"), "error"),
        (row("font_limit", fatal=True), "error"),
        (row("font_limit", "postponed"), "error"),
        (row("font_limit", error_class="KeyError"), "error"),
        (row("worker_crashed"), "error"),
        (row("rules_load_error"), "error"),
        (row("parser_timeout"), "timeout"),
        (row("font_limit", limit_seconds=0.0), "timeout"),
        (row("model_gave_up"), "degraded"),
        (row("font_limit", phase="semantic"), "degraded"),
        (row("font_limit", analyzers=["meta_analyzer"]), "degraded"),
    ],
)
def test_an_unknown_reason_goes_by_its_row_and_is_named(parse, unknown, outcome):
    result = parse("skillspector", report(unknown)).result
    (code,) = result.caveats if outcome == "scored" else [result.reason]
    assert (result.outcome, code) == (outcome, f"unknown_reason:{unknown['reason_code']}")
    assert f'caveats = ["{unknown["reason_code"]}"]' in remedy_for(code, scored=outcome == "scored")


def test_no_setting_scores_a_fatal_row_and_no_prose_becomes_a_code(parse):
    fatal = report(row("font_limit", fatal=True))
    assert ended(parse("skillspector", fatal, caveats=["font_limit"])) == "rejected:invalid_input"
    assert ended(parse("skillspector", report(row("run <this>")))) == "error:unknown_reason:unnamed"


@pytest.mark.parametrize("metadata", [NO_CALLS, ALL_CALLS], ids=["counted", "missed by counters"])
@pytest.mark.parametrize(
    ("code", "error_class", "expected"),
    [
        ("llm_batch_failed", "OpenAIAuthenticationError", "auth_failed:key_refused"),
        ("llm_batch_failed", "OpenAIPermissionDeniedError", "auth_failed:key_refused"),
        ("llm_batch_failed", "OpenAIRateLimitError", "degraded:throttled"),
        ("llm_batch_failed", "OpenAIAPIError", "degraded:model_unavailable"),
        ("llm_connection_retries_exhausted", "OpenAIConnectionError", "degraded:model_unavailable"),
        ("llm_batch_failed", "OpenAIRefusalError", "degraded:bad_model_reply"),
        ("llm_batch_failed", "JSONDecodeError", "degraded:bad_model_reply"),
        ("llm_structured_response_invalid", "ValidationError", "degraded:bad_model_reply"),
        ("runtime_limit", "LLMRuntimeLimitError", "timeout:model_timeout"),
        ("missing_credentials", None, "auth_failed:no_key"),
    ],
)
def test_a_failed_model_call_is_never_a_verdict(parse, metadata, code, error_class, expected):
    document = report(entry(code, error_class), said="DO_NOT_INSTALL", metadata=metadata)
    scan = parse("skillspector-llm", document)
    assert (ended(scan), scan.result.said) == (expected, "DO_NOT_INSTALL")


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        (ALL_CALLS, "suspicious"),
        (ALL_CALLS | {"llm_calls_succeeded": 3}, "degraded:bad_model_reply"),
        ({"llm_error": "No LLM API key configured."}, "auth_failed:no_key"),
        ({"llm_requested": False}, "degraded:model_not_used"),
    ],
)
def test_a_model_backed_verdict_needs_every_call(parse, metadata, expected):
    assert ended(parse("skillspector-llm", report(metadata=metadata))) == expected


@pytest.mark.parametrize(
    ("exception", "message", "expected"),
    [
        ("ValueError", "No LLM API key configured.", "auth_failed:no_key"),
        (
            "ValidationError",
            "1 validation error for MetaAnalyzerResult",
            "degraded:bad_model_reply",
        ),
        ("ValueError", "Refusing to resolve a symlinked input", "rejected:invalid_input"),
        ("KeyError", "'path'", "error:exception"),
    ],
)
def test_an_exception_in_place_of_a_report(exception, message, expected):
    reply = {"raised": exception, "message": f"{exception}: {message}"}
    assert ended(SkillSpectorLLM().report_reader().interpret(reply)) == expected


def test_usage_is_summed_over_calls(parse):
    call = {"prompt_tokens": 100, "completion_tokens": 10}
    metadata = ALL_CALLS | {"inference_usage": [call, call | {"cached_tokens": 7}]}
    effort = parse("skillspector-llm", report(metadata=metadata)).effort
    assert (effort.prompt_tokens, effort.completion_tokens, effort.cached_tokens) == (200, 20, 7)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("/static_safe", "benign"),
        ("/static_caution", "suspicious"),
        ("/static_malicious", "malicious"),
        ("/llm_ok", "benign"),
        ("/no_key", "auth_failed:no_key"),
        ("/llm_401", "auth_failed:key_refused"),
        ("/llm_401_doubtful", "auth_failed:key_refused"),
        ("/llm_403", "auth_failed:key_refused"),
        ("/llm_429", "degraded:throttled"),
        ("/llm_partial", "degraded:throttled"),
        ("/llm_500", "degraded:model_unavailable"),
        ("/llm_malformed", "degraded:bad_model_reply"),
        ("/llm_hang", "timeout:model_timeout"),
        ("-2.9.6/static_safe", "benign"),
        ("-2.9.6/llm_401", "auth_failed:key_refused"),
        ("-2.9.6/llm_partial", "degraded:throttled"),
    ],
)
def test_recorded_reports(parse, recorded, name, expected):
    assert ended(parse("skillspector", recorded(f"skillspector{name}"))) == expected
