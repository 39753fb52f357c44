"""The real SkillSpector, where it is installed. One warm process meets many cases."""

import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.scanners.registry import ScannerMissingError
from support.model_server import KEY
from support.scanners import BAD_SKILL, CLEAN_SKILL, ended, meet


@pytest.fixture
def real(rig):
    def real(name, **table):
        try:
            return rig.scanner(extends=name, **table)
        except ScannerMissingError:
            pytest.skip("SkillSpector is not installed")

    return real


@pytest.mark.slow
def test_static_scans_stay_off_the_network_whatever_keys_are_set(rig, real, model, monkeypatch):
    for name in ("OPENAI_BASE_URL", "LANGSMITH_ENDPOINT", "HTTPS_PROXY"):
        monkeypatch.setenv(name, model.url)
    for name in ("OPENAI_API_KEY", "LANGSMITH_API_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("LANGSMITH_TRACING", "true")
    pinned = CLEAN_SKILL | {"requirements.txt": "requests==2.32.0\n"}
    (rig.root / "rules").mkdir()
    (rig.root / "rules/mine.yar").write_text('rule mine { strings: $a = "xyzzy" condition: $a }')
    with rig.session(real("skillspector", yara_rules="rules")) as session:
        skills = (CLEAN_SKILL, BAD_SKILL, pinned, {}, CLEAN_SKILL | {"a.txt": "xyzzy"})
        clean, bad, with_osv, empty, custom = (session.scan(rig.skill(s), 120) for s in skills)
    assert (ended(clean), ended(bad), ended(empty)) == (
        "benign",
        "malicious",
        "rejected:nothing_scanned",
    )
    assert {each.path for each in clean.components} == set(CLEAN_SKILL)
    assert with_osv.result.caveats == ("osv_off",)
    assert [each.rule for each in with_osv.findings if each.artefact] == ["SC4"]
    assert [each.file for each in custom.findings] == ["a.txt"]
    assert model.connections == 0


@pytest.mark.slow
def test_a_baseline_suppresses_findings(rig, real):
    (rig.root / "known.yaml").write_text("version: 2\nrules:\n- id: '*'\n  reason: test\n")
    scan = rig.scan(real("skillspector", baseline="known.yaml"), rig.skill(BAD_SKILL))
    assert (scan.result.score, scan.findings) == (0, ())


@pytest.mark.slow
def test_no_model_failure_is_scored(rig, real, model):
    vault = rig.root / "vault"
    vault.write_text(KEY)
    table = {"model": "mock", "base_url": model.url, "retries": 0, "backoff_seconds": 0}
    with pytest.raises(SetupError, match="no key"):
        rig.scan(real("skillspector-llm", **table))
    expected = {
        "ok": "benign",
        401: "auth_failed:key_refused",
        403: "auth_failed:key_refused",
        429: "degraded:throttled",
        500: "degraded:model_unavailable",
        "partial": "degraded:model_unavailable",
        "malformed": "degraded:bad_model_reply",
        "refusal": "degraded:bad_model_reply",
        "broken": "degraded:bad_model_reply",
    }
    scanner = real("skillspector-llm", credential_command=["cat", "vault"], **table)
    with rig.session(scanner) as session:
        scans = {case: meet(session, model, rig.skill(), case) for case in expected}
        assert ended(meet(session, model, rig.skill(), "hang", 2)) == "timeout:deadline"
        model.keys = ["sk-renewed-key"]
        vault.write_text("sk-renewed-key")
        renewed = meet(session, model, rig.skill(), "ok")
    assert {case: ended(scan) for case, scan in scans.items()} == expected
    assert (ended(renewed), renewed.effort.attempts) == ("benign", 1)
    effort = scans["ok"].effort
    assert effort.prompt_tokens == 10 * effort.completion_tokens == 2.5 * effort.cached_tokens > 0
    assert KEY not in str(scans)
