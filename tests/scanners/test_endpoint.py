"""Where content goes, and the check before the first paid scan."""

import base64
import socket

import pytest

from pytest_skillbench.model.errors import SetupError
from support.model_server import KEY
from support.scanners import ended

COMMAND = {"command": ["sh", "{path}"], "model": "m"}


@pytest.mark.parametrize(
    ("table", "variables", "host"),
    [
        ({"provider": "openai"}, {}, "api.openai.com"),
        ({"provider": "openai"}, {"OPENAI_BASE_URL": "http://a.invalid:8/v1/"}, "a.invalid:8"),
        (
            {"provider": "OpenAI_Compatible", "base_url": "https://b.invalid"},
            {"OPENAI_BASE_URL": "http://a.invalid"},
            "b.invalid",
        ),
        ({"provider": "anthropic"}, {"OPENAI_BASE_URL": "http://a.invalid"}, "api.anthropic.com"),
        ({"provider": "bedrock"}, {"AWS_REGION": "eu-west-1"}, "bedrock-mantle.eu-west-1.api.aws"),
        (
            {"provider": "bedrock", "region": "ap-south-1"},
            {"AWS_REGION": "eu-west-1"},
            "bedrock-mantle.ap-south-1.api.aws",
        ),
    ],
)
def test_the_run_names_the_host_and_the_model(rig, monkeypatch, table, variables, host):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    info = rig.scanner(**COMMAND | table).info
    assert (info.uploads_to, info.model) == (host, "m")


def test_a_scanners_own_key_goes_only_to_a_host_that_was_named(rig, monkeypatch):
    monkeypatch.setenv("LLM_API_KEY", KEY)
    with pytest.raises(SetupError, match="nothing says whose key it is"):
        rig.scanner(extends="aig", model="m")
    monkeypatch.setenv("LLM_BASE_URL", "https://a.invalid/v1")
    assert rig.scanner(extends="aig", model="m").endpoint.host == "a.invalid"


def test_a_profile_without_a_model_uploads_nothing(rig, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert not rig.scanner(command=["sh", "{path}"]).info.model_backed


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"provider": "opnai"}, "Did you mean 'openai'"),
        ({"provider": "openai", "model": None}, "no model is chosen"),
        ({"provider": "openai-compatible"}, "needs base_url"),
        ({"provider": "bedrock"}, "needs a region"),
        ({"provider": "bedrock", "region": "x.invalid/"}, "needs a region"),
        ({"base_url": "a.invalid/v1"}, "http:// or https://"),
        ({"base_url": "http://a.invalid:port"}, "base_url"),
        ({"base_url": f"https://me:{KEY}@a.invalid"}, "no password"),
        ({"key_variable": KEY}, "name of an environment variable"),
        ({"credential_command": ["login"]}, "add key_variable"),
        ({"price": {"prompt": 1}}, "price.completion"),
        ({"price": {"prompt": -1, "completion": 1}}, "price.prompt"),
    ],
)
def test_an_incomplete_endpoint_is_refused(rig, table, message):
    with pytest.raises(SetupError, match=message) as caught:
        rig.scanner(**COMMAND | table)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize(
    ("key", "status", "message"),
    [
        ("", "ok", "there is no key. Set MOCK_KEY"),
        ("sk-wrong-key", "ok", "refused the key from MOCK_KEY"),
        ("two words", "ok", "one word of plain ASCII"),
        (KEY, 403, "refused the key"),
        (KEY, 404, "does not serve mock"),
    ],
)
def test_a_bad_key_costs_no_scan(rig, model, monkeypatch, key, status, message):
    monkeypatch.setenv("MOCK_KEY", key)
    model.behaviour, model.spare_check = status, False
    with pytest.raises(SetupError, match=message) as caught:
        rig.scan(rig.asker(model))
    assert model.scans == []
    assert "sk-" not in str(caught.value)


@pytest.mark.parametrize("status", [400, 429, 500])
def test_a_busy_endpoint_passes_the_check(rig, model, monkeypatch, status):
    monkeypatch.setenv("MOCK_KEY", f" {KEY}\n")
    model.behaviour, model.spare_check = (lambda each: status if each.is_check else "ok"), False
    assert ended(rig.scan(rig.asker(model))) == "benign"


def test_an_unreachable_endpoint_is_refused_unless_the_check_is_off(rig, model, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", KEY)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        with pytest.raises(SetupError, match="Cannot reach 127"):
            rig.scan(rig.asker(model, base_url=url))
        unchecked = rig.asker(model, base_url=url, check_credentials=False)
        assert ended(rig.scan(unchecked)) == "benign"


def test_anthropic_is_checked_in_its_own_way(rig, model, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", KEY)
    scanner = rig.asker(model, provider="anthropic", base_url=f"http://{model.host}")
    with rig.share(scanner):
        assert [(each.path, each.key) for each in model.requests] == [("/v1/messages", KEY)]


def test_a_model_that_serves_only_responses_passes_the_check(rig, model, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", KEY)
    model.behaviour = lambda each: "ok" if each.path.endswith("/responses") else 404
    model.spare_check = False
    with rig.share(rig.asker(model)):
        assert [each.path for each in model.requests] == ["/v1/chat/completions", "/v1/responses"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["no-such-program"], "cannot run no-such-program"),
        (["sh", "-c", f"echo {KEY}; echo stale: {KEY} >&2; exit 3"], r"code 3\. stale: \*\*\*"),
        (["true"], "must be one word"),
    ],
)
def test_a_failing_credential_command_is_explained(rig, model, command, message):
    with pytest.raises(SetupError, match=message):
        rig.scan(rig.asker(model, credential_command=command))


@pytest.fixture
def aws(rig, monkeypatch):
    pytest.importorskip("aws_bedrock_token_generator")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(rig.root / "absent"))
    return {"provider": "bedrock", "region": "eu-west-1", "key_variable": None}


def test_a_bedrock_token_is_signed_for_the_region_and_masked(rig, model, aws, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIAMADEUP")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-secret")
    model.keys = None
    scanner = rig.function(model="m", base_url=model.url, **aws)
    echo = rig.act("answer['findings'] = [os.environ['AWS_BEARER_TOKEN_BEDROCK']]")
    assert rig.scan(scanner, echo).findings[0].message == "***"
    signed = base64.b64decode(model.requests[0].key.removeprefix("bedrock-api-key-")).decode()
    assert "AKIAMADEUP" in signed
    assert "eu-west-1" in signed


def test_bedrock_without_credentials_is_explained(rig, model, aws):
    with pytest.raises(SetupError, match="No AWS credentials found"):
        rig.scan(rig.asker(model, **aws))
