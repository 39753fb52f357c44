"""Asks a scanner's process for scans. Whatever the scanner does, each path gives a scan."""

import dataclasses
import errno
import math
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Effort, Failed, Outcome, Scan
from pytest_skillbench.model.text import shortened
from pytest_skillbench.scanners.admission import (
    MAX_BACKOFF_SECONDS,
    Admission,
    Advice,
    Event,
    RemoteAdmission,
    offer_admission,
)
from pytest_skillbench.scanners.connections import listen
from pytest_skillbench.scanners.parsing.values import THROTTLED, UNAVAILABLE, failure, last_lines
from pytest_skillbench.scanners.process import CrashError, Launch, ScannerProcess
from pytest_skillbench.scanners.scanner import Scanner, storable_scan
from pytest_skillbench.scanners.stopping import CancelledError, Stop

Notify = Callable[[str], None]

# The machine has run out of something, which says nothing of the scanner or the unit.
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class SharedSockets:
    """What the controller offers to the workers on its machine."""

    parent: Path | None
    """A process with the scanner loaded, which forks one for each worker."""
    admission: Path | None


@contextmanager
def preloaded_parent(scanner: Scanner, folder: Path) -> Iterator[Path | None]:
    """Starts loading the scanner, without waiting for it. None if it is not to be forked."""
    # On macOS, system libraries that a scanner loads do not survive a fork.
    if not scanner.profile.shares_parent() or sys.platform != "linux":
        yield None
        return
    with closing(Stop()) as never:
        parent, address = ScannerProcess(_launch(scanner), folder / "parent-tmp", never), None
        try:
            with suppress(OSError), listen(folder / "parent") as listener:
                parent.start_as_parent(listener)
                address = folder / "parent"
            yield address
        finally:
            parent.end()


def _launch(scanner: Scanner) -> Launch:
    profile, rootdir = scanner.profile, scanner.rootdir
    folder = rootdir if profile.works_in_rootdir else None
    return Launch(
        scanner.python, profile.driver, profile.options(rootdir), profile.environment(), folder
    )


class ScannerClient:
    """One worker's use of a scanner. It starts nothing before the first scan.

    Without ``shared``, it spawns its own process and gets its own key. ``folder`` is its own.
    """

    def __init__(
        self,
        scanner: Scanner,
        folder: Path,
        shared: SharedSockets | None,
        *,
        stop: Stop,
        notify: Notify,
    ) -> None:
        self.stop = stop
        self._scanner, self._folder, self._shared, self._notify = scanner, folder, shared, notify
        self._launch, self._secrets = _launch(scanner), scanner.secrets()
        self._calls, self._reader = scanner.profile.model_calls(), scanner.profile.report_reader()
        self._resources = ExitStack()
        self._admission: Admission | RemoteAdmission | None = None
        self._process: ScannerProcess | None = None
        self._key: str | None = None
        self._has_started = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_process()
        self._resources.close()

    def scan(self, path: Path, deadline: float | None) -> Scan:
        """Each attempt has the whole deadline.

        Raises SetupError if the scanner never starts, and OSError for a fault of this machine.
        """
        attempts: list[Scan] = []
        try:
            self._try_until_settled(path, deadline, attempts)
            scan = attempts[-1] if attempts else _not_scanned("credentials", str(self.stop.reason))
        except CancelledError:
            finished = attempts and not isinstance(attempts[-1].result, Failed)
            scan = attempts[-1] if finished else _not_scanned("cancelled", "The run was stopped.")
        return storable_scan(scan, attempts, self._calls.price, self._secrets, str(path))

    def _try_until_settled(self, path: Path, deadline: float | None, attempts: list[Scan]) -> None:
        retries = refusals = 0
        while (ticket := self._admit()).stop is None:
            attempts.append(self._attempt(path, deadline, ticket.key))
            result = attempts[-1].result
            event = _event(attempts[-1])
            if event is not None:
                advice = self._connected().report(event, ticket.generation, refusals)
                self.stop.request(advice.stop)
                refusals += event is Event.REFUSED
                if advice.again:
                    continue
            if result.outcome is not Outcome.DEGRADED or retries >= self._calls.retries:
                return
            longest = min(self._calls.backoff_seconds * 2**retries, MAX_BACKOFF_SECONDS)
            self.stop.sleep(random.uniform(longest / 2, longest))
            retries += 1
        self.stop.request(ticket.stop)

    def _connected(self) -> Admission | RemoteAdmission:
        if self._admission is None:
            if self._shared:
                address = self._shared.admission
            else:
                address = self._resources.enter_context(
                    offer_admission(
                        self._scanner, self._folder, interactive=False, notify=self._notify
                    )
                )
            self._admission = RemoteAdmission(address, self.stop) if address else Admission()
        return self._admission

    def _admit(self) -> Advice:
        if self.stop.cancelled:
            raise CancelledError
        while (advice := self._connected().admit()).wait:
            self.stop.sleep(advice.wait)
        return advice

    def _attempt(self, path: Path, deadline: float | None, key: str | None) -> Scan:
        try:
            process = self._warm_process(key)
        except SetupError as error:
            if not self._has_started:
                raise
            return Scan(result=failure(Outcome.ERROR, "start_failed", str(error)))
        began, reusable = time.monotonic(), False
        try:
            reply = process.ask({"path": str(path)}, began + (deadline or math.inf))
            seconds, reusable = time.monotonic() - began, not process.bloated
            scan = self._reader.interpret(reply)
        except TimeoutError:
            seconds, message = time.monotonic() - began, f"No answer within {deadline:g} s."
            scan = Scan(result=failure(Outcome.TIMEOUT, "deadline", message))
        except CrashError as crash:
            seconds, message = time.monotonic() - began, f"{crash} {last_lines(process.log)}"
            scan = Scan(result=failure(Outcome.ERROR, "crashed", message.strip()))
        finally:
            if reusable:
                process.empty_scratch()
            else:
                self._end_process()
        effort = scan.effort.model_copy(update={"seconds": seconds})
        return scan.model_copy(update={"effort": effort})

    def _warm_process(self, key: str | None) -> ScannerProcess:
        """A scanner may read its key only once, so a new key gets a new process."""
        if self._process is not None and self._process.alive and key == self._key:
            return self._process
        self._end_process()
        launch, endpoint = self._launch, self._scanner.endpoint
        if key is not None and endpoint and endpoint.key_target:
            self._secrets.add(key)
            environment = launch.environment | {endpoint.key_target: key}
            launch = dataclasses.replace(launch, environment=environment)
        process = self._process = ScannerProcess(launch, self._folder / "tmp", self.stop)
        if (problem := self._start(process)) is not None:
            self._end_process()
            problem = shortened(self._secrets.mask(problem.strip()), 1000)
            raise SetupError(f"Scanner {self._scanner.info.name!r} did not start. {problem}")
        self._key, self._has_started = key, True
        return process

    def _start(self, process: ScannerProcess) -> str | None:
        """What went wrong, if anything."""
        limit = self._scanner.profile.start_timeout
        parent = self._shared.parent if self._shared else None
        try:
            reply = process.start(parent, time.monotonic() + limit)
        except TimeoutError:
            return f"It was not ready within {limit:g} s; start_timeout sets that limit."
        except (CrashError, OSError) as error:
            if isinstance(error, OSError) and error.errno in _EXHAUSTED:
                self._end_process()
                raise
            return f"{error} {last_lines(process.log)}"
        except BaseException:
            self._end_process()
            raise
        return reply.get("message")

    def _end_process(self) -> None:
        if self._process is not None:
            self._process.end()
            self._process = None


def _not_scanned(reason: str, message: str) -> Scan:
    return Scan(result=failure(Outcome.NOT_SCANNED, reason, message), effort=Effort(attempts=0))


def _event(attempt: Scan) -> Event | None:
    """None where the attempt says nothing of the endpoint, as after a crash."""
    result = attempt.result
    if not isinstance(result, Failed):
        return Event.SERVED
    if result.outcome is Outcome.AUTH_FAILED:
        return Event.REFUSED
    if result.outcome is not Outcome.DEGRADED:
        return None
    return Event.THROTTLED if result.reason in (THROTTLED, UNAVAILABLE) else Event.SERVED
