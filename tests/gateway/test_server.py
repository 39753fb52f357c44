"""Who is served, with which key, and where a request can go."""

import http.client
import json
import socket
import subprocess
import sys

import psutil
import pytest
import requests

from pytest_skillbench.gateway.protocol import KeySource, Target
from pytest_skillbench.model.scan import Effort, Scan
from pytest_skillbench.scanners.scanner import with_call_report
from support.gateways import BENIGN, failed, gateway_to, served
from support.talking_model import KEY, Fail, Say, TalkingModel

QUESTION = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


def test_only_a_stand_in_of_this_run_is_served_and_the_model_never_sees_it(worker, model):
    worker.begin()
    url, stand_in = f"{worker.url}/chat/completions", worker.lane.stand_in
    for headers in ({}, {"Authorization": "Bearer sk-skb-guess"}, {"x-api-key": KEY}):
        assert requests.post(url, json=QUESTION, headers=headers).status_code == 401
    assert model.heard == []
    for name in ("x-api-key", "api-key"):
        assert requests.post(url, json=QUESTION, headers={name: stand_in}).ok
        assert model.heard[-1].headers[name] == KEY
    keyed = worker.lane.url(model.url, keyed=True)
    assert requests.post(f"{keyed}/chat/completions", json=QUESTION).ok
    assert model.heard[-1].path == "/v1/chat/completions"
    assert stand_in not in repr(model.heard)
    worker.lane.close()
    worker.another().begin()  # by now it has seen the lane close
    assert worker.post().status_code == 401


def test_it_listens_on_loopback_and_on_a_unix_socket(worker):
    ports = [each for each in psutil.Process().net_connections() if each.status == "LISTEN"]
    assert {each.laddr.ip for each in ports if each.laddr.port == worker.address.port} == {
        "127.0.0.1"
    }
    worker.begin()
    connection = http.client.HTTPConnection("gateway")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.connect(str(worker.address.calls))
        headers = {"Authorization": f"Bearer {worker.lane.stand_in}"}
        connection.request("POST", "/v1/chat/completions", json.dumps(QUESTION), headers)
        assert b"answer 1" in connection.getresponse().read()
    assert served(worker.end()) == ["live"]


def test_other_routes_pass_through_unrecorded(worker, model):
    headers = {"Authorization": f"Bearer {worker.lane.stand_in}"}
    for _ in range(2):
        worker.begin("passing")
        assert requests.get(f"{worker.url}/models?a=%2F", headers=headers).json() == {"data": []}
        assert worker.post(route="/embeddings").json() == {"data": []}
        model.script.append(Fail(404))
        assert worker.post(route="/api/show").status_code == 404
        tally = worker.end()
        assert (served(tally), tally.calls[0].recording_id, tally.failure) == (["live"], None, None)
    assert [each.path for each in model.heard[:2]] == ["/v1/models?a=%2F", "/v1/embeddings"]
    assert len(model.heard) == 6


def test_a_missing_route_fails_a_call_that_is_passed_through(worker, model):
    model.script.append(Fail(404))
    worker.begin()
    worker.post(route="/embeddings")
    assert worker.end().failure.reason == "request_refused"


def test_tokens_that_the_wire_does_not_tell_are_the_scanners_own_or_unknown(worker):
    def tokens(route, own, digest=None):
        worker.begin(digest)
        worker.post(), worker.post(route=route)
        scan = Scan(result=BENIGN, effort=Effort(prompt_tokens=own))
        return with_call_report(scan, worker.end()).effort.prompt_tokens

    assert tokens("/tokenize", 9000) == 1000
    assert tokens("/api/chat", None) is None
    assert tokens("/api/chat", 0) is None
    assert tokens("/api/chat", 9000, "own count") == 9000
    assert tokens("/api/chat", 9000, "own count") is None  # one of its calls was replayed


def test_no_request_reaches_another_host(worker, model):
    worker.begin()
    with TalkingModel() as other:
        model.script.append(Fail(307, headers={"Location": f"{other.url}/chat/completions"}))
        assert worker.post().status_code == 400
        assert "redirect" in worker.end().failure.message
        headers = {"Authorization": f"Bearer {worker.lane.stand_in}", "Host": other.host}
        for target in (f"{other.url}/models", f"//{other.host}/v1/models"):
            connection = http.client.HTTPConnection("127.0.0.1", worker.address.port)
            connection.request("GET", target, headers=headers)
            assert connection.getresponse().status == 200
            connection.close()
        assert other.connections == 0
    assert {each.headers["host"] for each in model.heard} == {model.host}


def test_a_key_that_the_provider_quotes_reaches_neither_scanner_nor_run(worker, model):
    model.keys = set()
    worker.begin()
    assert "provided: ***" in worker.post().text
    assert worker.end().failure.message == "HTTP 401: Incorrect API key provided: ***"


@pytest.mark.parametrize("key", ["sk-from-a-dotenv-file-0123", "hunter22"])
def test_a_key_that_the_scanner_found_itself_is_masked_too(model, key):
    with gateway_to(model, keys=KeySource()) as worker:
        worker.begin()
        url = f"{worker.lane.url(model.url, keyed=True)}/chat/completions"
        refused = requests.post(url, json=QUESTION, headers={"Authorization": f"Bearer {key}"})
        tally = worker.end()
    assert "provided: ***" in refused.text
    assert tally.failure.message == "HTTP 401: Incorrect API key provided: ***"
    # A short one may be a placeholder, such as "ollama", which a finding is free to say.
    assert tally.keys == (() if key == "hunter22" else (key,))


@pytest.fixture
def login(tmp_path):
    """A file whose text is the key, and the settings that read it."""
    (file := tmp_path / "login").write_text(KEY)
    return file, KeySource(name="credential_command", command=("cat", str(file)), pause_seconds=60)


def test_a_refused_key_is_renewed_within_the_call_or_else_the_run_pauses(model, login):
    file, keys = login
    target = Target(base_url=model.url, model="m", check="chat")
    with gateway_to(model, keys=keys, target=target) as worker:
        model.keys = {"second-key"}
        file.write_text("second-key")
        worker.begin()
        assert worker.post().ok
        assert worker.end().failure is None

        model.keys = {"third-key"}
        worker.begin()
        assert worker.post().status_code == 401
        assert worker.end().again
        file.write_text("third-key")
        assert worker.scan(None, "a")[1] == ["live"]
    assert ["Pausing" in worker.notices[0], "work again" in worker.notices[1]] == [True, True]


def test_a_scanner_that_calls_directly_gets_the_real_key_and_a_renewed_one(model, login):
    file, keys = login
    with gateway_to(model, keys=keys, direct=True) as worker:
        assert worker.lane.admit().key == KEY
        file.write_text("second-key")
        assert worker.end(failed("auth_failed", "key_refused")).again
        assert worker.lane.admit().key == "second-key"


def test_a_server_that_refuses_to_count_a_streams_tokens_is_asked_only_once(model):
    model.otherwise = lambda heard: Fail(400) if "stream_options" in heard.body else Say()
    with gateway_to(model) as worker:
        worker.begin()
        assert [worker.post(stream=True).ok for _ in range(2)] == [True, True]
        tally = worker.end()
    assert (tally.failure, tally.metered, len(model.heard)) == (None, False, 3)


def test_those_who_start_and_use_it_do_not_import_aiohttp():
    imports = "import sys, pytest_skillbench.gateway.client, pytest_skillbench.gateway.client"
    subprocess.run([sys.executable, "-c", f"{imports}; exit('aiohttp' in sys.modules)"], check=True)
