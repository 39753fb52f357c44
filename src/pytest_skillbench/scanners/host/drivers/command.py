"""Runs a program for each unit, without a shell."""

from __future__ import annotations

import functools
import os
import re
import select
import subprocess
import sys
import tempfile
from collections.abc import Callable

from .. import cleanup
from ..warm_up import warm_up
from ..wire import MAX_OUTPUT, Message, OutputTooLargeError

_PLACEHOLDER = re.compile(r"\{(path|output)\}")
_COMPLAINT = re.compile(r"(?im)^\W*(error|fatal|traceback|cannot|could not|failed to|unable to)\b")
_CHECK_EXIT_MS = 50
_ERROR_LINES = 2000


def start(options: Message) -> Callable[[str], Message]:
    cleanup.adopt_orphans()
    template: list[str] = options["command"]
    if module := options.get("host_module"):
        boot = os.path.join(os.path.dirname(cleanup.__file__), "boot.py")
        template = [sys.executable, boot, module, *template]
    writes_file = any("{output}" in argument for argument in template)

    def run(path: str) -> Message:
        places = {"path": path, "output": os.path.join(tempfile.gettempdir(), "report.json")}
        command = [_PLACEHOLDER.sub(lambda match: places[match[1]], each) for each in template]
        code, stdout, stderr = _run(command)
        output, errors = stdout.decode(errors="replace"), stderr.decode(errors="replace")
        report, log = (
            (_read(places["output"]), f"{output}\n{errors}") if writes_file else (output, errors)
        )
        # Whole lines only: a secret that is cut in two can no longer be masked.
        last = "\n".join(errors.rsplit("\n", _ERROR_LINES)[-_ERROR_LINES:])
        return {"code": code, "report": report, "log": log, "errors": last}

    @functools.cache
    def harmless_endings() -> set[tuple[int, str]]:
        endings = []
        warm_up(lambda path: endings.append(_endings(run(str(path)), str(path))))
        return endings[0]

    def scan(path: str) -> Message:
        """A complaint that does not depend on the skill is no finding in it."""
        reply = run(path)
        doubtful = reply["code"] in options.get("doubtful", ()) and _complaint(reply)
        reply["same_for_harmless"] = bool(doubtful and _endings(reply, path) & harmless_endings())
        return reply

    return scan


def _complaint(reply: Message) -> str:
    """The last line of errors. Many scripts print theirs to standard output."""
    said = reply["errors"].strip()
    if not said and _COMPLAINT.search(output := reply["report"] + reply["log"]):
        said = output.strip()
    return str(said.rpartition("\n")[2])


def _endings(reply: Message, path: str) -> set[tuple[int, str]]:
    """The exit code and the complaint, less its times and the skill's path or name."""
    last = _complaint(reply).replace(path, "")
    nameless = re.sub(rf"\b{re.escape(os.path.basename(path))}\b", "", last)
    return {(reply["code"], re.sub(r"\d+", "", each)) for each in (last, nameless)}


def _run(command: list[str]) -> tuple[int, bytes, bytes]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            stdout, stderr = _collect(process)
            return process.wait(), stdout, stderr
        finally:
            process.kill()
            process.wait()
            cleanup.kill_descendants()


def _collect(process: subprocess.Popen[bytes]) -> list[bytes]:
    """Reads until the program ends, not until its pipes close: a child may hold them open."""
    outputs = {pipe.fileno(): bytearray() for pipe in (process.stdout, process.stderr) if pipe}
    events, still_open = select.poll(), len(outputs)
    for descriptor in outputs:
        events.register(descriptor, select.POLLIN)
    while still_open:
        if ended := process.poll() is not None:
            cleanup.kill_descendants()
        ready = events.poll(0 if ended else _CHECK_EXIT_MS)
        if ended and not ready:
            break
        for descriptor, _ in ready:
            chunk = os.read(descriptor, 1 << 16)
            outputs[descriptor] += chunk
            if len(outputs[descriptor]) > MAX_OUTPUT:
                raise OutputTooLargeError
            if not chunk:
                events.unregister(descriptor)
                still_open -= 1
    return [bytes(output) for output in outputs.values()]


def _read(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    if os.path.getsize(path) > MAX_OUTPUT:
        raise OutputTooLargeError
    with open(path, "rb") as report:
        return report.read().decode(errors="replace")
