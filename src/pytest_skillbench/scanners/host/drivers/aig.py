"""Drives the task API of a Tencent A.I.G server: upload, create, poll, result."""

from __future__ import annotations

import io
import json
import os
import time
import urllib.error
import urllib.request
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..wire import MAX_OUTPUT, Message, OutputTooLargeError

# The server's source uses the first words, and its documentation the others.
_WORKING = ("todo", "doing", "pending", "running")
_DONE = ("done", "completed")
_FAILED = ("error", "terminated", "failed")
_REQUEST_SECONDS = 120
_LONGEST_POLL_SECONDS = 2.0
_POLL_FAILURES = 5


class TaskApiError(Exception):
    """The server said no, which it does with HTTP 200."""


def start(options: Message) -> Callable[[str], Message]:
    api = _Api(options["url"], options["username"])
    try:
        api.call("status/none")
    except TaskApiError:
        pass  # no such task: the server is there
    except (OSError, ValueError) as error:
        raise ConnectionError(f"No A.I.G server answers at {options['url']}: {error}") from None
    model = {
        "model": options["model"],
        "base_url": options["base_url"],
        "token": os.environ["LLM_API_KEY"],
    }

    def scan(path: str) -> Message:
        content = {
            "attachments": api.upload(Path(path)),
            "prompt": options["prompt"],
            "language": "en",
            "model": model,
        }
        task = json.dumps({"type": options["task_type"], "content": content}).encode()
        session = api.call("tasks", task)["session_id"]
        status = api.wait(session)
        reply = {"status": status["status"], "log": str(status.get("log") or "")}
        if status["status"] in _DONE:
            reply["report"] = json.dumps(api.call_with_retries(f"result/{session}").get("result"))
        return reply

    return scan


class _Api:
    def __init__(self, url: str, username: str | None) -> None:
        self._url = f"{url}/api/v1/app/taskapi"
        self._headers = {"username": username} if username else {}

    def call(self, route: str, body: bytes | None = None, kind: str = "application/json") -> Any:
        headers = {**self._headers, "Content-Type": kind}
        request = urllib.request.Request(f"{self._url}/{route}", body, headers)
        with urllib.request.urlopen(request, timeout=_REQUEST_SECONDS) as response:
            answer = response.read(MAX_OUTPUT + 1)
        if len(answer) > MAX_OUTPUT:
            raise OutputTooLargeError
        reply = json.loads(answer)
        if not isinstance(reply, dict) or reply.get("status") != 0:
            said = reply.get("message") if isinstance(reply, dict) else reply
            raise TaskApiError(f"{route.partition('/')[0]}: {said}")
        return reply["data"]

    def call_with_retries(self, route: str) -> Any:
        """The task is paid for by now, so one dropped request must not lose it."""
        for failures in range(1, _POLL_FAILURES):
            try:
                return self.call(route)
            except (OSError, TaskApiError):
                time.sleep(0.05 * 2**failures)
        return self.call(route)

    def upload(self, folder: Path) -> Any:
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as files:
            for file in filter(Path.is_file, sorted(folder.rglob("*"))):
                name = os.fsencode(file.relative_to(folder.parent))
                files.write(file, name.decode(errors="replace"))
        boundary = uuid.uuid4().hex
        head = (
            f'--{boundary}\r\nContent-Disposition: form-data; name="file"; filename="skill.zip"\r\n'
            "Content-Type: application/zip\r\n\r\n"
        )
        body = head.encode() + archive.getvalue() + f"\r\n--{boundary}--\r\n".encode()
        return self.call("upload", body, f"multipart/form-data; boundary={boundary}")["fileUrl"]

    def wait(self, session: str) -> Any:
        interval = 0.02
        while (status := self.call_with_retries(f"status/{session}"))["status"] in _WORKING:
            time.sleep(interval)
            interval = min(interval * 1.5, _LONGEST_POLL_SECONDS)
        if status["status"] not in _DONE + _FAILED:
            raise TaskApiError(f"unknown task status {status['status']!r}")
        return status
