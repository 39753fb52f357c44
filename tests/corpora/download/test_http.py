import hashlib
import socket

import pytest

from pytest_skillbench.corpora.download.fetch import fetch
from pytest_skillbench.corpora.download.source import Source
from support.hosts import Reply, files_in, pinned_file, running_server

BODY = b"id,label\n"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 80230995\n"


def at(url, **file):
    return Source(url=url, files=[pinned_file("labels.csv", BODY) | file])


def test_a_wrong_checksum_is_refused_at_once_with_both_values(server, refusal):
    server.serve("/labels.csv", b"id,lapel\n")
    message = refusal(at(server.url))
    assert hashlib.sha256(BODY).hexdigest() in message
    assert hashlib.sha256(b"id,lapel\n").hexdigest() in message
    assert len(server.requests) == 1


def test_a_file_without_a_checksum_shows_the_one_to_pin(server, capsys):
    server.serve("/labels.csv", BODY)
    fetch("sample", at(server.url, sha256=None), None)
    assert f"Its SHA-256 is {hashlib.sha256(BODY).hexdigest()}" in capsys.readouterr().err


def test_a_short_file_is_refused_by_its_size_alone(server, refusal):
    server.serve("/labels.csv", b"id")
    assert "has 2 bytes, not the expected 9" in refusal(at(server.url, sha256=None))


@pytest.mark.parametrize("length", [10**6, None])
def test_a_file_larger_than_declared_is_refused(length, server, refusal):
    server.serve("/labels.csv", Reply(bytes(10**6), headers={"Content-Length": length}))
    assert "larger than 9 bytes" in refusal(at(server.url))


def test_an_lfs_pointer_is_named_as_such(server, refusal):
    server.serve("/a.zip", POINTER)
    source = at(server.url, path="a.zip", size=80230995)
    assert "a.zip is a Git LFS pointer" in refusal(source)


def test_passing_failures_are_tried_again_as_late_as_the_server_asks(server, pauses):
    cut_short = Reply(b"id", headers={"Content-Length": len(BODY)})
    throttled = Reply(status=429, headers={"Retry-After": 30})
    server.serve("/labels.csv", Reply(status=503), throttled, cut_short, BODY)
    assert files_in(fetch("sample", at(server.url), None)) == {"labels.csv": BODY}
    assert pauses == [1, 30, 15]


def test_a_host_that_never_answers_ends_in_a_message_without_the_password(refusal, capsys):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        message = refusal(at(f"http://me:hunter22@127.0.0.1:{not_listening.getsockname()[1]}"))
    assert "Connection refused, after 4 attempts" in message
    assert "hunter22" not in message + capsys.readouterr().err


@pytest.mark.parametrize(("status", "remedy"), [(401, "your login"), (404, "revision and paths")])
def test_a_lasting_failure_is_not_tried_again(status, remedy, server, refusal):
    server.serve("/labels.csv", Reply(status=status))
    assert remedy in refusal(at(server.url))
    assert len(server.requests) == 1


def test_the_hubs_token_is_not_sent_to_a_plain_url(server, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    server.serve("/labels.csv", BODY)
    fetch("sample", at(server.url), None)
    assert [headers["Authorization"] for _, headers in server.requests] == [None]


def test_a_proxy_is_used(server, monkeypatch):
    with running_server() as proxy:
        proxy.serve(f"{server.url}/labels.csv", BODY)
        monkeypatch.setenv("http_proxy", proxy.url)
        assert files_in(fetch("sample", at(server.url), None)) == {"labels.csv": BODY}
    assert server.requests == []


@pytest.mark.parametrize(("login", "sent"), [("", "bWU6c2F2ZWQ="), ("me:typed@", "bWU6dHlwZWQ=")])
def test_a_login_is_sent_and_does_not_follow_a_redirect(server, monkeypatch, tmp_path, login, sent):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password saved\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with running_server() as other:
        other.serve("/moved", BODY)
        server.serve("/labels.csv", Reply(status=302, headers={"Location": f"{other.url}/moved"}))
        fetch("sample", at(server.url.replace("//", f"//{login}")), None)
    assert [headers["Authorization"] for _, headers in server.requests] == [f"Basic {sent}"]
    assert [headers["Authorization"] for _, headers in other.requests] == [None]
