"""What a scanner prints: the part that is kept with a scan, and all of it for an onlooker."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import storable
from pytest_skillbench.scanners.host.wire import Message
from pytest_skillbench.scanners.process import ScannerProcess

MAX_KEPT = 8000
"""Characters of a scan's log, and again of its traceback."""
CUT = "[the start is left out]"
_MAX_MASKED = 1 << 16


def transcript(printed: str, reply: Message, secrets: Secrets) -> dict[str, str | None]:
    """The fields ``log`` and ``traceback`` of a scan. A command's own output is in the reply."""
    log = "\n".join(filter(None, (printed.rstrip(), reply.get("log"))))
    return {"log": _end_of(log, secrets), "traceback": _end_of(reply.get("traceback"), secrets)}


def _end_of(text: str | None, secrets: Secrets) -> str | None:
    if not text or not (text := text.strip("\n")):
        return None
    if is_long := len(text) > _MAX_MASKED:
        # Whole lines only: a secret that is cut in two can no longer be masked.
        text = text[-_MAX_MASKED:].partition("\n")[2]
    text = storable(secrets.mask(text))
    return f"{CUT}\n{text[-MAX_KEPT:]}" if is_long or len(text) > MAX_KEPT else text


@dataclass
class Onlooker:
    """Someone who watches a scan, and answers the scanner's debugger.

    The scanner never gets the terminal. What it prints and reads passes through here, so it is
    masked and escaped, and it crosses the wall of a sandbox as any other message does.
    """

    show: Callable[[str], None]
    """Takes one line of output."""
    ask: Callable[[str], str]
    """Takes a prompt, and gives the typed line with its line break, or "" at the end of input."""
    post_mortem: bool = False
    _secrets: Secrets = field(default_factory=Secrets)
    _unfinished: bytearray = field(default_factory=bytearray)

    def watch(self, process: ScannerProcess, secrets: Secrets) -> None:
        self._secrets = secrets
        process.echo = self._hear

    def converse(self, process: ScannerProcess, path: str) -> Message:
        """The reply to a request for a scan, however long it takes."""
        try:
            request = {"path": path, "watched": True, "post_mortem": self.post_mortem}
            while (reply := process.ask(request, math.inf)).get("wants_line"):
                request = {"line": self.ask(self._text(self._take_unfinished()))}
        finally:
            if rest := self._take_unfinished():
                self.show(self._text(rest))
        for line in self._secrets.mask(reply.get("log") or "").strip("\n").splitlines():
            self.show(line)
        return reply

    def _hear(self, chunk: bytes) -> None:
        self._unfinished += chunk
        if b"\n" in chunk:
            *lines, self._unfinished = self._unfinished.split(b"\n")
            for line in lines:
                self.show(self._text(line))
        elif len(self._unfinished) > 16 * _MAX_MASKED:
            self.show(self._text(self._take_unfinished()))

    def _take_unfinished(self) -> bytearray:
        taken, self._unfinished = self._unfinished, bytearray()
        return taken

    def _text(self, output: bytearray) -> str:
        return self._secrets.mask(output.decode(errors="replace"))
