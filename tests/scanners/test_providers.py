"""Which host a model's name leads to, and what the scanner and the gateway are told of it."""

import pytest

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.scanners.adapters.aig import AigCommand
from pytest_skillbench.scanners.adapters.cisco import CiscoLLM
from pytest_skillbench.scanners.adapters.skillspector import SkillSpectorLLM
from support.model_server import KEY
from support.scanners import ended

MODEL, PROVIDER = "SKILL_SCANNER_LLM_MODEL", "SKILL_SCANNER_LLM_PROVIDER"
ITS_MODEL, ITS_PROVIDER = "SKILLSPECTOR_MODEL", "SKILLSPECTOR_PROVIDER"
BEDROCK = {"provider": "bedrock", "region": "us-east-2", "key_variable": "TOKEN"}
MANTLE = "https://bedrock-mantle.us-east-2.api.aws"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/openai"
OLLAMA, OPENAI, OTHER = "http://localhost:11434/v1", "https://api.openai.com/v1", "http://a.invalid"


@pytest.mark.parametrize("adapter", [CiscoLLM, SkillSpectorLLM, AigCommand])
@pytest.mark.parametrize(
    ("table", "url", "sent"),
    [
        ({"model": "ollama/llama3"}, OLLAMA, "llama3"),
        ({"model": "openai/gpt-5.4"}, OPENAI, "gpt-5.4"),
        ({"model": "gemini/gemini-3-pro"}, GEMINI, "gemini-3-pro"),
        ({"model": "gemini-3-pro", "provider": "gemini"}, GEMINI, "gemini-3-pro"),
        ({"model": "openai/gpt-oss-120b", "base_url": OTHER}, OTHER, "openai/gpt-oss-120b"),
        ({"model": "anthropic/c", "env": {"OPENAI_BASE_URL": OTHER}}, OTHER, "anthropic/c"),
        ({"model": "azure/d", "env": {"AZURE_OPENAI_ENDPOINT": OTHER}}, f"{OTHER}/openai/v1", "d"),
        ({"model": "d", "provider": "azure_openai", "base_url": OTHER}, f"{OTHER}/openai/v1", "d"),
        (BEDROCK | {"model": "openai.gpt-oss-120b"}, f"{MANTLE}/v1", "openai.gpt-oss-120b"),
        (BEDROCK | {"model": "qwen.qwen3-32b"}, f"{MANTLE}/v1", "qwen.qwen3-32b"),
        (BEDROCK | {"model": "openai.gpt-5.4"}, f"{MANTLE}/openai/v1", "openai.gpt-5.4"),
        (BEDROCK | {"model": "google.gemma-4-31b"}, f"{MANTLE}/openai/v1", "google.gemma-4-31b"),
    ],
    ids=lambda each: each["model"] if isinstance(each, dict) else "",
)
def test_a_model_leads_to_the_same_place_for_every_scanner(adapter, table, url, sent):
    profile = adapter(**table)
    endpoint = profile.endpoint()
    assert (endpoint.base_url, endpoint.model, profile.uses_gateway(endpoint)) == (url, sent, True)


@pytest.mark.parametrize(
    ("variables", "url", "told"),
    [
        ({MODEL: "ollama/llama3"}, OLLAMA, "llama3"),
        ({MODEL: "ollama/a/b", "OPENAI_BASE_URL": OTHER}, OLLAMA, "openai/a/b"),
        ({MODEL: "ollama/llama3", "SKILL_SCANNER_LLM_BASE_URL": OTHER}, f"{OTHER}/v1", "llama3"),
        ({MODEL: "anthropic/c"}, "https://api.anthropic.com", "anthropic/c"),
        ({MODEL: "openai/m", PROVIDER: "openai-compatible", "OPENAI_BASE_URL": OTHER}, OTHER, "m"),
        ({MODEL: "bedrock/anthropic.c"}, None, "bedrock/anthropic.c"),
        ({MODEL: "claude-sonnet-5"}, "https://api.anthropic.com", "anthropic/claude-sonnet-5"),
        ({MODEL: "gemini-3-pro", "OPENAI_BASE_URL": OTHER}, GEMINI, "gemini-3-pro"),
        ({MODEL: "openai/m", "OPENAI_API_BASE": OTHER}, OTHER, "m"),
        ({MODEL: "anthropic/c", "ANTHROPIC_API_BASE": OTHER}, OTHER, "anthropic/c"),
        ({MODEL: "ollama/llama3", "OLLAMA_BASE_URL": OTHER}, OLLAMA, "llama3"),
        ({MODEL: "azure/d", "AZURE_API_BASE": OTHER}, f"{OTHER}/openai/v1", "d"),
        ({MODEL: "us.anthropic.claude-x"}, None, "us.anthropic.claude-x"),
        ({MODEL: "bedrock/c", PROVIDER: "aws-bedrock"}, None, "bedrock/c"),
        ({MODEL: "openrouter/a/b", "OPENAI_BASE_URL": OTHER}, None, "openrouter/a/b"),
        ({MODEL: "vertex_ai/gemini-3-pro"}, None, "vertex_ai/gemini-3-pro"),
    ],
)
def test_ciscos_own_variable_means_what_it_means_to_cisco(monkeypatch, variables, url, told):
    for name, value in (variables | {"SKILL_SCANNER_LLM_API_KEY": KEY}).items():
        monkeypatch.setenv(name, value)
    profile = CiscoLLM()
    assert (profile.endpoint().base_url, profile.environment()[MODEL]) == (url, told)
    assert "openai.com" not in profile.uploads_to(profile.endpoint())
    assert (profile.environment().get("SKILL_SCANNER_LLM_API_KEY") == KEY) == (url is None)


@pytest.mark.parametrize(
    "table",
    [
        {"model": "ollama/llama3", "provider": "openai"},
        {"model": "ollama/llama3", "env": {"OPENAI_BASE_URL": OPENAI}},
        {"model": "gpt-5.4", "env": {"SKILL_SCANNER_META_LLM_MODEL": "ollama/llama3"}},
    ],
)
def test_another_providers_model_is_never_sent_to_openai(table):
    with pytest.raises(SetupError, match="llama3 is not one of OpenAI's models"):
        CiscoLLM(**table).endpoint()


@pytest.mark.parametrize(
    "model", ["anthropic.claude-haiku-4-5", "us.anthropic.claude-haiku-4-5-20251001-v1:0"]
)
def test_claude_on_bedrock_is_asked_in_anthropics_way_by_its_bare_name(model):
    url, bare, table = (
        f"{MANTLE}/anthropic",
        "anthropic.claude-haiku-4-5",
        BEDROCK | {"model": model},
    )
    cisco, spector = CiscoLLM(**table).environment(), SkillSpectorLLM(**table)
    assert (cisco["SKILL_SCANNER_LLM_BASE_URL"], cisco[MODEL]) == (url, f"anthropic/{bare}")
    told = [spector.environment()[it] for it in ("ANTHROPIC_BASE_URL", ITS_PROVIDER, ITS_MODEL)]
    assert (told, spector.endpoint().key_target) == ([url, "anthropic", bare], "ANTHROPIC_API_KEY")
    with pytest.raises(SetupError, match="speaks only OpenAI's API"):
        AigCommand(**table).endpoint()


@pytest.mark.parametrize(
    ("variables", "goes_to"),
    [
        ({ITS_PROVIDER: "gemini"}, "the scanner's vertex provider"),
        ({ITS_PROVIDER: "bedrock"}, "the scanner's bedrock-runtime provider"),
        ({ITS_PROVIDER: "opencode_cli"}, "the scanner's opencode-cli provider"),
        ({ITS_PROVIDER: "openai", "OPENAI_API_BASE": OTHER}, "a.invalid"),
        ({"NVIDIA_INFERENCE_KEY": KEY}, "integrate.api.nvidia.com"),
        ({}, "api.openai.com"),
    ],
)
def test_skillspectors_own_variables_mean_what_they_mean_to_it(monkeypatch, variables, goes_to):
    for name, value in (variables | {ITS_MODEL: "m", "OPENAI_API_KEY": KEY}).items():
        monkeypatch.setenv(name, value)
    profile = SkillSpectorLLM()
    environment = profile.environment()
    assert profile.uploads_to(profile.endpoint()) == goes_to
    assert variables.get(ITS_PROVIDER) in (None, environment[ITS_PROVIDER])
    assert "OPENAI_API_KEY" not in environment  # with which it would fall back to OpenAI


@pytest.mark.parametrize(
    ("adapter", "table", "message"),
    [
        (CiscoLLM, {"env": {MODEL: "gemini/g", PROVIDER: "ollama"}}, "says ollama, but"),
        (CiscoLLM, {"model": "m", "provider": "openrouter", "base_url": OTHER}, "ignores base_url"),
        (AigCommand, {"env": {"LLM_MODEL": "openai/gpt-5.4"}}, "means OpenRouter"),
        (SkillSpectorLLM, {"env": {ITS_MODEL: "gemini/g"}}, "not one of OpenAI's"),
    ],
)
def test_settings_that_could_mean_two_hosts_are_refused(adapter, table, message):
    with pytest.raises(SetupError, match=message):
        adapter(**table).endpoint()


@pytest.mark.parametrize(
    ("adapter", "table"),
    [
        (CiscoLLM, {"model": "groq/llama3"}),
        (CiscoLLM, {"env": {MODEL: "groq/llama3", "OPENAI_BASE_URL": OTHER}}),
        (SkillSpectorLLM, {"env": {ITS_PROVIDER: "groq"}}),
    ],
)
def test_a_provider_that_only_the_scanner_knows_needs_the_gateway_off(adapter, table):
    with pytest.raises(SetupError, match=r"unknown provider 'groq'.* gateway = false"):
        adapter(**table).endpoint()
    profile = adapter(**table, gateway=False)
    assert profile.uploads_to(profile.endpoint()) == "the scanner's groq provider"


@pytest.mark.parametrize(
    ("profile", "seconds"),
    [
        (SkillSpectorLLM(), 1080),
        (SkillSpectorLLM(env={"SKILLSPECTOR_MAX_WORKFLOW_SECONDS": "3600"}), 3600),
        (CiscoLLM(), 360),
        (CiscoLLM(consensus_runs=2, meta=True), 1260),
    ],
)
def test_a_scanners_allowance_follows_its_settings(profile, seconds):
    assert profile.allowance() == seconds


def test_a_command_line_provider_keeps_its_own_set_up_and_still_counts_as_an_upload(monkeypatch):
    monkeypatch.setenv("ITS_OWN_TOKEN", KEY)
    profile = SkillSpectorLLM(provider="claude_cli")
    endpoint, environment = profile.endpoint(), profile.environment()
    assert (environment["SKILLSPECTOR_PROVIDER"], environment["ITS_OWN_TOKEN"]) == (
        "claude_cli",
        KEY,
    )
    assert not profile.uses_gateway(endpoint)
    assert profile.uploads_to(endpoint) == "the scanner's claude-cli provider"


def test_a_scanner_that_cannot_use_the_gateway_is_told_what_is_lost(rig, model, monkeypatch):
    monkeypatch.setenv("LLM_API_KEY", KEY)
    with rig.share(rig.scanner(extends="aig", model="m", base_url=model.url)):
        (notice,) = rig.notices
    assert "cannot reach the gateway. So no call is replayed" in notice


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"base_url_variable": "NOT_SET"}, "needs the model's real address"),
        ({"base_url_variable": "http://a.invalid"}, "name of an environment variable"),
        ({"volatile": "(unclosed"}, "volatile: '.unclosed' is not a regular expression"),
    ],
)
def test_a_mistake_in_the_gateways_keys_is_explained(rig, table, message):
    with pytest.raises(SetupError, match=message):
        rig.scanner(command=["sh", "{path}"], **table)


def test_a_callable_opts_in_with_one_key_and_keeps_its_own(rig, model, monkeypatch):
    """It has its address in ``env`` and its key in the shell, and the profile names neither."""
    monkeypatch.setenv("MOCK_KEY", KEY)
    nothing_else = dict.fromkeys(("provider", "model", "base_url", "key_variable"))
    scanner = rig.asker(model, base_url_variable="MOCK_URL", **nothing_else)
    scan = rig.scan(scanner)
    assert (ended(scan), scan.effort.live_calls, scanner.info.uploads_to) == (
        "benign",
        1,
        model.host,
    )
