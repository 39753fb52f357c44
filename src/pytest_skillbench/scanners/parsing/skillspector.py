"""Reads SkillSpector's JSON report, from version 2.5 on.

It always gives a recommendation, and raises it when its own work fails. Only its ledger tells a
verdict from a failure: ``is_complete`` is false for most real skills, and the model's counters
miss partial failures in some versions.
"""

from collections.abc import Collection
from typing import Any

from pytest_skillbench.model.scan import Component, Effort, Failed, Finding, Outcome, Scan, Scored
from pytest_skillbench.model.unit import Label
from pytest_skillbench.scanners.parsing.values import (
    MAX_FINDINGS,
    count,
    dig,
    failure,
    finding,
    items,
    load_json,
    model_failure,
    number,
    text,
    total,
    unknown_shape,
)

VERDICTS = {"SAFE": Label.BENIGN, "CAUTION": Label.SUSPICIOUS, "DO_NOT_INSTALL": Label.MALICIOUS}
OSV_OFF = "osv_off"
# Limits that come from the unit or the settings, and that a second try would meet again.
CAVEATS = frozenset(
    """
    archive_ambiguous_member_path archive_compression_ratio archive_depth_limit archive_encrypted
    archive_format_mismatch archive_link_member archive_malformed archive_member_limit
    archive_member_size_limit archive_size_limit archive_truncated archive_unsafe_member_path
    archive_unsupported_compression artifact_count_limit baseline_file binary_content
    disabled_by_configuration eval_dataset excluded_directory hidden_file manifest_absent
    manifest_parse_error manifest_parse_limit no_applicable_files not_regular_file oms_signature
    opaque_content output_limit reference_extraction_limit reference_missing reference_unresolved
    referenced_uninspected size_limit syntax_error total_bytes_limit traversal_depth_limit
    vcs_metadata
    """.split()  # noqa: SIM905
)
_CLOCKS = frozenset({"runtime_limit", "archive_time_limit"})
_BREAKDOWNS = frozenset(
    {"analyzer_runtime_error", "unaccounted_work", "finding_accounting_error", "rules_unavailable"}
    | {"file_disappeared", "stat_error", "read_error", "missing_file_cache"}
)


def read_report(report: str, *, model: bool, osv: bool, accepted: Collection[str]) -> Scan:
    """``accepted`` are further reason codes that the user declares to be caveats."""
    document = load_json(report)
    said = text(dig(document, "risk_assessment", "recommendation"))
    ledger = dig(document, "analysis_completeness", "ledger_exceptions")
    if said not in VERDICTS or not isinstance(ledger, list):
        raise unknown_shape("SkillSpector's recommendation and ledger")
    issues = items(dig(document, "issues"))[:MAX_FINDINGS]
    findings = tuple(_finding(issue) for issue in issues if isinstance(issue, dict))
    codes = {_code(entry, osv) for entry in ledger}
    if any(each.artefact for each in findings):
        codes.add("osv_unreachable" if osv else OSV_OFF)  # older versions leave no ledger entry
    problems = codes - CAVEATS - {OSV_OFF} - set(accepted)
    result: Failed | Scored | None = None
    if model or dig(document, "metadata", "llm_requested") is True:
        result = _model_failure(document, ledger, problems, said)
    result = result or _other_failure(document, codes, problems, said)
    if result is None:
        score = number(dig(document, "risk_assessment", "score"))
        caveats = tuple(sorted(codes))
        result = Scored(verdict=VERDICTS[said], said=said, score=score, caveats=caveats)
    return Scan(
        result=result,
        findings=findings,
        components=_components(document),
        effort=_usage(items(dig(document, "metadata", "inference_usage"))),
    )


def _code(entry: Any, osv: bool) -> str:
    code = text(dig(entry, "reason_code")) or "unnamed"
    analyzers = items(dig(entry, "analyzers"))
    from_look_up = analyzers and all(
        str(name).startswith("static_patterns_supply_chain_dependencies") for name in analyzers
    )
    if from_look_up and code == "runtime_limit" and not osv:
        return OSV_OFF
    if from_look_up and code == "analyzer_runtime_error" and osv:
        return "osv_unreachable"
    return code


def _model_failure(document: Any, ledger: Any, problems: set[str], said: str) -> Failed | None:
    metadata = dig(document, "metadata")
    classes = sorted({text(dig(entry, "error_class")) or "" for entry in ledger} - {""})
    evidence = " ".join([*classes, text(dig(metadata, "llm_error")) or ""]).strip()
    if "missing_credentials" in problems:
        return failure(Outcome.AUTH_FAILED, "no_key", evidence or "There is no key.", said)
    attempted = count(dig(metadata, "llm_calls_attempted"))
    succeeded = count(dig(metadata, "llm_calls_succeeded"))
    lost = sorted(code for code in problems if code.startswith("llm_"))
    whole = attempted and attempted == succeeded and not dig(metadata, "llm_degraded")
    if whole and not lost and "LLMRuntimeLimitError" not in classes:
        return None
    if known := model_failure(evidence, said):
        return known
    if problems & _CLOCKS:
        return None
    reason = "bad_model_reply" if attempted or lost else "model_not_used"
    return failure(Outcome.DEGRADED, reason, evidence or "Not all model calls succeeded.", said)


def _other_failure(document: Any, codes: set[str], problems: set[str], said: str) -> Failed | None:
    if problems & _CLOCKS:
        return failure(Outcome.TIMEOUT, "scanner_clock", "SkillSpector ran out of time.", said)
    if "osv_unreachable" in problems:
        return failure(Outcome.DEGRADED, "osv_unreachable", "An OSV.dev look-up failed.", said)
    if broken := sorted(problems & _BREAKDOWNS):
        return failure(Outcome.ERROR, broken[0], f"Its ledger has {', '.join(broken)}.", said)
    if problems:
        message = (
            f"Its ledger has an unknown reason: {', '.join(sorted(problems))}. If a second try "
            "would meet that again, add it to caveats in scanners.toml."
        )
        return failure(Outcome.ERROR, "unknown_reason", message, said)
    if dig(document, "execution_successful") is not True:
        if codes:
            message = f"SkillSpector gave up on the unit: {', '.join(sorted(codes))}."
            return failure(Outcome.REJECTED, "invalid_input", message, said)
        return failure(Outcome.ERROR, "scanner_failed", "SkillSpector did not finish.", said)
    if dig(document, "components") == []:  # it calls an empty folder SAFE
        return failure(Outcome.REJECTED, "nothing_scanned", "SkillSpector read no file.", said)
    return None


def _finding(issue: dict[str, Any]) -> Finding:
    message = issue.get("pattern") or issue.get("explanation")
    return finding(
        issue.get("id"),
        issue.get("severity"),
        dig(issue, "location", "file"),
        dig(issue, "location", "start_line"),
        message,
        artefact=issue.get("id") == "SC4" and issue.get("finding") == "SC4 fallback active",
    )


def _components(document: Any) -> tuple[Component, ...]:
    return tuple(
        Component(
            path=path,
            type=text(each.get("type")),
            size=count(each.get("size_bytes")),
            executable=flag if isinstance(flag := each.get("executable"), bool) else None,
        )
        for each in items(dig(document, "components"))
        if (path := text(dig(each, "path")))
    )


def _usage(calls: list[Any]) -> Effort:
    cached = (count(dig(call, "cached_tokens")) for call in calls)
    return Effort(
        prompt_tokens=total(count(dig(call, "prompt_tokens")) for call in calls),
        completion_tokens=total(count(dig(call, "completion_tokens")) for call in calls),
        cached_tokens=total(each for each in cached if each is not None),
    )
