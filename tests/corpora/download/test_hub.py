"""The hub's real client, against a stand-in on loopback."""

import hashlib
import time

import pytest
from huggingface_hub import constants

from pytest_skillbench.corpora.download.fetch import fetch
from pytest_skillbench.corpora.download.source import Source
from support.corpora import write_files
from support.hosts import Reply, files_in, pinned_file, running_server, stand_in_for_the_hub

BODY = b"id,label\n"
PATH = "/datasets/owner/name/resolve/v1/labels.csv"
SOURCE = Source(huggingface="owner/name", revision="v1", files=[pinned_file("labels.csv", BODY)])


@pytest.fixture(autouse=True)
def hub(server, monkeypatch, tmp_path, pauses):
    stand_in_for_the_hub(server, monkeypatch, tmp_path)
    monkeypatch.setattr(time, "sleep", pauses.append)
    return server


def sent(server, header):
    return [headers[header] for _, headers in server.requests]


def test_only_the_file_is_asked_for_and_kept_with_the_users_login(hub, tmp_path):
    write_files(tmp_path, {"token": "hf_made_up\n"})
    hub.serve(PATH, BODY)
    assert files_in(fetch("sample", SOURCE, None)) == {"labels.csv": BODY}
    assert {path for path, _ in hub.requests} == {PATH}
    assert set(sent(hub, "Authorization")) == {"Bearer hf_made_up"}
    assert list(files_in(tmp_path)) == ["token"]


def test_the_token_does_not_follow_a_redirect(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_made_up\n")
    with running_server() as storage:
        storage.serve("/blob", BODY)
        elsewhere = storage.url.replace("127.0.0.1", "localhost")
        moved = {"Location": f"{elsewhere}/blob", "X-Linked-Size": len(BODY)}
        hub.serve(PATH, Reply(status=302, headers=moved))
        assert files_in(fetch("sample", SOURCE, None)) == {"labels.csv": BODY}
    assert sent(hub, "Authorization") == ["Bearer hf_made_up"]
    assert sent(storage, "Authorization") == [None]


def test_a_lost_connection_resumes_where_it_broke(hub, monkeypatch):
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1)
    hub.head_replies[PATH] = [Reply(BODY)]
    cut_short = Reply(BODY[:4], headers={"Content-Length": len(BODY)})
    hub.serve(PATH, cut_short, Reply(BODY[4:], 206, {"Content-Range": "bytes 4-8/9"}))
    assert files_in(fetch("sample", SOURCE, None)) == {"labels.csv": BODY}
    assert sent(hub, "Range") == [None, None, "bytes=4-"]


def test_the_hubs_rate_limit_is_waited_out_and_a_server_error_is_tried_again(hub, pauses):
    limited = Reply(status=429, headers={"RateLimit": '"resolvers";r=0;t=200'})
    hub.serve(PATH, limited, Reply(status=503), BODY)
    assert files_in(fetch("sample", SOURCE, None)) == {"labels.csv": BODY}
    assert pauses[0] >= 200


def test_a_wrong_checksum_is_refused(hub, refusal):
    hub.serve(PATH, b"id,lapel\n")
    assert f"not the expected {hashlib.sha256(BODY).hexdigest()}" in refusal(SOURCE)


@pytest.mark.parametrize("declared", [10**6, len(BODY)])
def test_a_file_larger_than_its_pin_is_refused_whatever_the_hub_declares(declared, hub, refusal):
    hub.head_replies[PATH] = [Reply(headers={"Content-Length": declared})]
    hub.serve(PATH, Reply(bytes(10**6), headers={"Content-Length": None}))
    assert "larger than 9 bytes" in refusal(SOURCE)


@pytest.mark.parametrize(
    ("status", "remedy"),
    [(401, "set HF_TOKEN"), (403, "hf auth login"), (404, "revision and paths")],
)
def test_a_lasting_failure_is_not_tried_again(status, remedy, hub, refusal):
    hub.serve(PATH, Reply(status=status))
    assert remedy in refusal(SOURCE)
    assert len(hub.requests) == 1


def test_a_hub_that_stays_down_ends_in_a_message(hub, refusal):
    hub.serve(PATH, Reply(status=503))
    assert "answered 503 for owner/name/labels.csv. Try again later" in refusal(SOURCE)


def test_a_mangled_token_is_not_echoed(refusal, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_made\x1bup")
    message = refusal(SOURCE)
    assert "HF_TOKEN holds" in message
    assert "hf_made" not in message


def test_an_endpoint_without_a_scheme_is_named(refusal, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", "mirror")
    assert "HF_ENDPOINT" in refusal(SOURCE)
