"""Stand-ins for the places that datasets come from: a loopback server and a git repository."""

import hashlib
import os
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


@dataclass
class Reply:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    """A value of None leaves that header out."""
    hold: threading.Event | None = None
    """The body is sent once this is set."""


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = {}
        self.head_replies = {}
        self.requests = []
        self.asked = threading.Event()

    def serve(self, path, *replies):
        """Each reply answers one request, and the last answers all the rest."""
        self.replies[path] = [Reply(it) if isinstance(it, bytes) else it for it in replies]

    def handle_error(self, request, client_address):
        """Clients here hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        """Only the hub's client asks, and it is told what the hub would tell."""
        self.server.requests.append((self.path, self.headers))
        path = unquote(self.path)
        reply = self.server.replies.get(path, [Reply(status=404)])[-1]
        about = {"X-Repo-Commit": "c" * 40, "ETag": '"1"'}
        if scripted := self.server.head_replies.get(path):
            reply = scripted.pop(0)
        self._start(reply, about)

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        self.server.asked.set()
        replies = self.server.replies.get(unquote(self.path), [Reply(status=404)])
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        self._start(reply, {})
        if reply.hold:
            reply.hold.wait(120)
        self.wfile.write(reply.body)

    def _start(self, reply, more_headers):
        self.send_response(reply.status)
        headers = {"Content-Length": len(reply.body)} | more_headers | reply.headers
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *args):
        pass


@contextmanager
def running_server():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def stand_in_for_the_hub(server, monkeypatch, home):
    """Also hides the machine's own login. The client reads its settings when it is imported."""
    from huggingface_hub import constants, hf_hub_url

    monkeypatch.setenv("HF_ENDPOINT", f"{server.url}/")
    monkeypatch.setenv("HF_HOME", str(home))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
    monkeypatch.setattr(constants, "HF_STORED_TOKENS_PATH", str(home / "stored_tokens"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert hf_hub_url("a/b", "c", endpoint=server.url).startswith(server.url)


def pinned_file(path, body):
    return {"path": path, "sha256": hashlib.sha256(body).hexdigest(), "size": len(body)}


def git(folder, *arguments, stdin=None):
    """Runs git without the machine's configuration."""
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    return subprocess.run(
        ["git", "-C", folder, *identity, *arguments],
        env=environment | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"},
        input=stdin,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout.strip()


def commit_all(folder):
    """Makes the folder a repository that filters as GitHub does. Returns the commit's id."""
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "config", "uploadpack.allowFilter", "true")
    git(folder, "add", "--all", "--force")
    git(folder, "commit", "--quiet", "--message=Add samples")
    return git(folder, "rev-parse", "HEAD")


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }
