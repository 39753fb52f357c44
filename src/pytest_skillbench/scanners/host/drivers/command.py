"""Runs a program for each unit, without a shell."""

from __future__ import annotations

import os
import re
import select
import subprocess
import sys
import tempfile
from collections.abc import Callable

from .. import cleanup
from ..wire import MAX_OUTPUT, Message, OutputTooLargeError

_PLACEHOLDER = re.compile(r"\{(path|output)\}")
_CHECK_EXIT_MS = 50
_ERROR_LINES = 2000


def start(options: Message) -> Callable[[str], Message]:
    cleanup.adopt_orphans()
    template: list[str] = options["command"]
    if module := options.get("host_module"):
        boot = os.path.join(os.path.dirname(cleanup.__file__), "boot.py")
        template = [sys.executable, boot, module, *template]
    writes_file = any("{output}" in argument for argument in template)

    def scan(path: str) -> Message:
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

    return scan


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
