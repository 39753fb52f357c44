"""Cisco's reports, and the real scanner. It is slow to start, so one parent meets many cases."""

import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Finding
from pytest_skillbench.scanners.host.drivers.cisco import add_file_lines
from support.model_server import KEY
from support.scanners import BAD_SKILL, CLEAN_SKILL, ended, meet, needs_cisco, write_files

META = {"meta_analysis_status": "degraded", "meta_analysis_warnings": [{"m": "RateLimitError"}]}
LOST = {"verdict": "skipped", "reason": "LLM call failed (finding kept at original severity)"}


def report(severity="SAFE", **fields):
    used = ["static_analyzer", "llm_analyzer"]
    return {"max_severity": severity, "findings": [], "analyzers_used": used} | fields


def failed(analyzer, error):
    return report(analyzers_failed=[{"analyzer": analyzer, "error": error}])


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (report("SAFE"), "benign"),
        (report("INFO"), "benign"),
        (report("LOW"), "benign"),
        (report("MEDIUM"), "suspicious"),
        (report("HIGH"), "malicious"),
        (report("CRITICAL"), "malicious"),
        (report("SEVERE"), "error:unknown_shape"),
        (report(findings=None), "error:unknown_shape"),
        (failed("skill_loader", "SkillLoadError:X"), "benign"),
        (failed("static_analyzer", "broke"), "error:analyzer_failed"),
        (failed("osv_analyzer", "OSV query failed"), "degraded:osv_unreachable"),
        (failed("llm_analyzer", "2 of 3 passes: AuthenticationError"), "auth_failed:key_refused"),
        (failed("llm_analyzer", "litellm.RateLimitError"), "degraded:throttled"),
        (failed("llm_analyzer", "litellm.Timeout"), "timeout:model_timeout"),
        (failed("llm_analyzer", "no JSON"), "degraded:bad_model_reply"),
        (report(findings=[{"rule_id": "LLM_ANALYSIS_FAILED"}]), "degraded:bad_model_reply"),
        (report(scan_metadata={"meta_risk_assessment": META}), "degraded:throttled"),
        (report(scan_metadata={"adjudicator": {"audit": [LOST]}}), "degraded:bad_model_reply"),
        (report(analyzers_used=["static_analyzer"]), "degraded:model_not_used"),
    ],
)
def test_only_a_whole_analysis_is_scored(parse, document, expected):
    assert ended(parse("cisco-llm", document)) == expected


def test_a_line_that_was_counted_from_the_front_matter_is_put_right(parse, tmp_path):
    manifest = tmp_path / "SKILL.md"
    manifest.write_bytes(b"---\r\nname: a\r\n---\r\n\r\n# A\r\n  hide this\r\n")
    given = [(2, "hide this"), (6, "hide this"), (2, "name: a"), (2, "elsewhere"), (2, None)]
    findings = [{"file_path": "SKILL.md", "line_number": n, "snippet": it} for n, it in given]
    add_file_lines(findings, manifest)
    scan = parse("cisco", report(findings=findings))
    assert [it.line for it in scan.findings] == [6, 6, 2, 2, 2]


def test_a_model_that_saw_part_of_the_skill_is_a_caveat(parse):
    found = {"rule_id": "LLM_CONTEXT_BUDGET_EXCEEDED", "file_path": "a", "line_number": 2}
    scan = parse("cisco-llm", report(findings=[found]))
    assert (scan.result.caveats, scan.result.score) == (("context_budget_exceeded",), 0)
    assert scan.findings == (Finding(rule="LLM_CONTEXT_BUDGET_EXCEEDED", file="a", line=2),)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("static_safe", "benign"),
        ("static_caution", "suspicious"),
        ("static_malicious", "malicious"),
        ("llm_ok", "benign"),
        ("llm_401", "auth_failed:key_refused"),
        ("llm_partial", "auth_failed:key_refused"),
        ("llm_429", "degraded:throttled"),
        ("llm_malformed", "degraded:bad_model_reply"),
    ],
)
def test_recorded_reports(parse, recorded, name, expected):
    assert ended(parse("cisco", recorded(f"cisco/{name}"))) == expected


def test_severity_is_the_score_and_a_category_is_kept(parse):
    severities = ("SAFE", "INFO", "LOW", "MEDIUM", "HIGH", "CRITICAL")
    assert [parse("cisco", report(each)).result.score for each in severities] == [0, 1, 2, 3, 4, 5]
    scan = parse("cisco", report(findings=[{"title": "Sends a key", "category": "exfiltration"}]))
    assert scan.findings[0].message == "Sends a key (exfiltration)"


# Only the names and arguments that version 2.0.0 has.
OLD_VERSION = {
    "__init__.py": "",
    "core/scan_policy.py": """
from types import SimpleNamespace
class ScanPolicy:
    def default():
        return SimpleNamespace(analyzers=SimpleNamespace())
""",
    "core/analyzer_factory.py": """
def build_analyzers(policy, *, custom_yara_rules_path=None, use_behavioral=False, use_llm=False,
                    use_trigger=False, llm_consensus_runs=1):
    return []
""",
    "core/scanner.py": """
from types import SimpleNamespace
class SkillScanner:
    def __init__(self, analyzers=None, policy=None):
        pass
    def scan_skill(self, folder, *, lenient=False):
        return SimpleNamespace(to_dict=lambda: {"max_severity": "HIGH", "findings": []})
""",
}


@pytest.mark.slow
def test_an_older_version_works_or_is_refused_before_it_starts(rig):
    package = write_files(rig.folder() / "skill_scanner", OLD_VERSION)
    table = {"extends": "cisco", "env": {"PYTHONPATH": str(package.parent)}}
    assert ended(rig.scan(rig.scanner(**table))) == "malicious"
    assert rig.scanner(**table).info.version is None  # not that of the installed one
    with pytest.raises(SetupError, match="use_trigger, it could load none"):
        rig.scan(rig.scanner(**table, trigger=True))
    for key, value in {"cel_mode": "off", "osv": True, "rule_packs": ["atr"]}.items():
        with pytest.raises(SetupError, match=f"too old for the key {key}"):
            rig.scanner(**table, **{key: value})
    (package / "core/scanner.py").write_text("")
    with pytest.raises(SetupError, match=r"older than 2\.0\.0"):
        rig.scanner(**table)


@pytest.mark.slow
@needs_cisco
def test_real_static_scans_stay_off_the_network_whatever_keys_are_set(rig, model, monkeypatch):
    monkeypatch.setenv("SKILL_SCANNER_LLM_API_KEY", KEY)
    monkeypatch.setenv("SKILL_SCANNER_LLM_MODEL", "openai/mock")
    for name in ("SKILL_SCANNER_LLM_BASE_URL", "HTTPS_PROXY"):
        monkeypatch.setenv(name, model.url)
    (rig.root / "policy.yaml").write_text("adjudicator:\n  enabled: true\n")
    skills = [
        (CLEAN_SKILL | {"requirements.txt": "requests==2.32.0\n"}, "benign"),
        (BAD_SKILL, "malicious"),
        ({"skill.md": "No front matter, and a name in lower case."}, "benign"),
        ({"SKILL.md": b"caf\xe9\0"}, "rejected:invalid_input"),
        ({"data.bin": "no manifest"}, "rejected:invalid_input"),
    ]
    with rig.session(rig.scanner(extends="cisco", policy="policy.yaml")) as session:
        scans = [session.scan(rig.skill(files), 120) for files, _ in skills]
    assert list(map(ended, scans)) == [expected for _, expected in skills]
    assert "scripts/setup.sh" in {each.file for each in scans[1].findings}
    assert model.connections == 0


# Cisco waits 14 s between its tries after an HTTP 429, and has no setting for that.
NO_WAITING = """
import asyncio
sleep = asyncio.sleep
asyncio.sleep = lambda seconds, result=None: sleep(min(seconds, 0.01), result)
"""


@pytest.mark.slow
@needs_cisco
def test_no_real_model_failure_is_scored(rig, model):
    vault = rig.root / "vault"
    vault.write_text(KEY)
    table = {"extends": "cisco-llm", "model": "mock", "base_url": model.url, "decompose": True}
    with pytest.raises(SetupError, match=r"Set SKILL_SCANNER_LLM_API_KEY or OPENAI_API_KEY"):
        rig.scan(rig.scanner(**table))
    expected = {
        "ok": "benign",
        401: "auth_failed:key_refused",
        403: "auth_failed:key_refused",
        500: "degraded:model_unavailable",
        "partial": "degraded:model_unavailable",
        "malformed": "degraded:bad_model_reply",
        "refusal": "degraded:bad_model_reply",
    }
    table |= {"credential_command": ["cat", "vault"], "retries": 0, "backoff_seconds": 0}
    hurried = write_files(rig.folder(), {"sitecustomize.py": NO_WAITING})
    with rig.session(rig.scanner(**table, env={"PYTHONPATH": str(hurried)})) as session:
        scans = {case: meet(session, model, rig.skill(), case) for case in expected}
        tries = iter([429] * 12)  # all those of the first pass
        throttled = meet(session, model, rig.skill(), lambda request: next(tries, "ok"))
        model.keys = ["sk-renewed-key"]
        vault.write_text("sk-renewed-key")
        renewed = meet(session, model, rig.skill(), "ok")
        # This costs the warm process, so it comes last.
        assert ended(meet(session, model, rig.skill(), "hang", 1)) == "timeout:deadline"
    assert ended(throttled) == "degraded:throttled"
    assert {case: ended(scan) for case, scan in scans.items()} == expected
    assert (ended(renewed), renewed.effort.attempts) == ("benign", 1)
    assert (scans["ok"].effort.prompt_tokens, scans["partial"].effort.prompt_tokens) == (300, 100)
    assert KEY not in str(scans)
