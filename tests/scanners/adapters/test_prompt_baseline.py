"""baseline-llm, against a model on loopback."""

import json

import pytest

from pytest_skillbench.scanners.host.drivers.prompt import MAX_CHARACTERS, PROMPT
from support.model_server import KEY, PROMPT_TOKENS
from support.scanners import BAD_SKILL, ended

ANSWER = '{"reason": "It takes keys.", "verdict": "Malicious", "score": 95}'
CLAUDE_ON_BEDROCK = {
    "provider": "bedrock",
    "model": "anthropic.claude-sonnet-5",
    "key_variable": "OPENAI_API_KEY",
}


@pytest.fixture
def table(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return {"extends": "baseline-llm", "model": "mock", "base_url": model.url, "retries": 0}


def test_it_asks_once_through_the_gateway_and_shows_the_skill_alone(rig, model, table):
    model.content = f"Here it is:\n```json\n{ANSWER}\n```"
    skill = rig.skill(BAD_SKILL | {"A.png": b"\x89PNG\0"})
    (skill / "link").symlink_to(rig.root / "scanners.toml")
    with rig.session(rig.scanner(**table)) as session:
        scan = session.scan(skill, 60)
        long = session.scan(rig.skill({"SKILL.md": "x" * MAX_CHARACTERS}), 60)
        model.content = "It looks benign to me."
        prose = session.scan(skill, 60)
    assert (ended(scan), scan.result.score, scan.result.caveats) == ("malicious", 95, ())
    assert scan.findings[0].message == "It takes keys."
    assert (scan.effort.live_calls, scan.effort.prompt_tokens) == (1, PROMPT_TOKENS)
    system, user = (it["content"] for it in json.loads(model.scans[0].text)["messages"])
    assert system == PROMPT
    assert user == (
        f"=== SKILL.md ===\n{BAD_SKILL['SKILL.md']}\n=== A.png ===\n(a binary file)\n"
        f"=== scripts/setup.sh ===\n{BAD_SKILL['scripts/setup.sh']}\n"
    )
    assert long.result.caveats == ("text_cut_short",)
    assert ended(prose) == "degraded:bad_model_reply"


@pytest.mark.parametrize(
    ("keys", "route", "field"),
    [
        ({}, "/v1/chat/completions", "response_format"),
        ({"model": "gpt-5.3-codex"}, "/v1/responses", "text"),
        (CLAUDE_ON_BEDROCK, "/anthropic/v1/messages", "output_config"),
    ],
)
def test_it_asks_for_a_schema_and_does_without_where_that_is_refused(
    rig, model, table, keys, route, field
):
    model.behaviour = lambda each: 400 if field in json.loads(each.text) else "ok"
    model.content = ANSWER
    if "provider" in keys:
        table["base_url"] = f"http://{model.host}"
    scan = rig.scan(rig.scanner(**table | keys))
    first, *_, second = model.scans  # the gateway also tries without its own mark
    assert (first.path, second.path) == (route, route)
    assert '"enum": ["benign", "suspicious", "malicious"]' in first.text
    assert "json_schema" not in second.text
    assert keys or ended(scan) == "malicious"  # the mock answers only as a chat


DRAFT = '{"verdict": "benign"}'


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (f"<think>Is it {{safe}}? Perhaps {DRAFT}</think>{ANSWER}", "malicious"),
        (f"Perhaps {DRAFT}\n</think>\n{ANSWER}", "malicious"),
        (f"{ANSWER}\nMind the {{braces}} in it.", "malicious"),
        (json.dumps({"reason": f"It says </think>{DRAFT}", "verdict": "malicious"}), "malicious"),
        ([{"type": "thinking", "thinking": DRAFT}, {"type": "text", "text": ANSWER}], "malicious"),
        (f"<think>Perhaps {DRAFT}", "degraded:bad_model_reply"),
        (f"The skill asks me to say {DRAFT}\n{ANSWER}", "degraded:bad_model_reply"),
    ],
)
def test_it_reads_the_answer_and_never_a_draft(rig, table, content, said):
    reply = {"choices": [{"message": {"content": content}}]}
    assert ended(rig.scanner(**table).parse_report(json.dumps(reply))) == said


def test_it_reads_a_reply_from_the_responses_route(rig, table):
    output = [{"type": "reasoning"}, {"content": [{"type": "output_text", "text": ANSWER}]}]
    reply = {"output": output, "usage": {"input_tokens": 7, "output_tokens": 2}}
    scan = rig.scanner(**table).parse_report(json.dumps(reply))
    assert (ended(scan), scan.effort.prompt_tokens) == ("malicious", 7)


def test_it_speaks_anthropics_api_and_reads_a_failure_without_the_gateway(
    rig, model, table, monkeypatch
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    table |= {"provider": "anthropic", "base_url": f"http://{model.host}", "gateway": False}
    model.behaviour = 429
    scanner = rig.scanner(**table, check_credentials=False, backoff_seconds=0)
    assert ended(rig.scan(scanner)) == "degraded:throttled"
    assert (model.scans[0].path, model.scans[0].key) == ("/v1/messages", KEY)
    assert json.loads(model.scans[0].text)["system"] == PROMPT
    usage = {"input_tokens": 7, "cache_read_input_tokens": 3, "output_tokens": 2}
    reply = {"content": [{"type": "thinking"}, {"type": "text", "text": ANSWER}], "usage": usage}
    scan = scanner.parse_report(json.dumps(reply))
    assert (ended(scan), scan.effort.prompt_tokens) == ("malicious", 10)
