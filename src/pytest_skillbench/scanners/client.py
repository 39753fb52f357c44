"""One worker's use of a scanner: whatever the scanner does, each path gives a scan."""

import dataclasses
import math
import random
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Effort, Failed, Outcome, Scan
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import shortened
from pytest_skillbench.scanners.admission import MAX_BACKOFF_SECONDS, Access, Advice, Event
from pytest_skillbench.scanners.broker import BrokeredAccess
from pytest_skillbench.scanners.connections import CancelledError, Waiter
from pytest_skillbench.scanners.endpoint import Price
from pytest_skillbench.scanners.finishing import cleaned, effort_of
from pytest_skillbench.scanners.parsing.values import THROTTLED, UNAVAILABLE, failure, last_lines
from pytest_skillbench.scanners.process import CrashError, Launch, ScannerProcess
from pytest_skillbench.scanners.profile import Profile


@dataclass(frozen=True)
class Terms:
    """How a profile's scans are retried and paid for."""

    retries: int = 0
    backoff: float = 0.0
    price: Price | None = None
    key_target: str | None = None


class Session:
    def __init__(
        self,
        name: str,
        profile: Profile,
        launch: Launch,
        terms: Terms,
        *,
        scratch: Path,
        parent: Path | None,
        secrets: Secrets,
        find_broker: Callable[[ExitStack], Path | None],
    ) -> None:
        self.stop_reason: str | None = None
        """Set when the run must stop. The scan that was just returned still counts."""
        self._name, self._profile, self._launch, self._terms = name, profile, launch, terms
        self._scratch, self._parent, self._secrets = scratch, parent, secrets
        self._find_broker = find_broker
        self._waiter = Waiter()
        self._resources = ExitStack()
        self._access: Access | BrokeredAccess | None = None
        self._process: ScannerProcess | None = None
        self._key: str | None = None
        self._has_started = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_process()
        self._resources.close()
        self._waiter.close()

    def cancel(self) -> None:
        """Ends this scan and every later one. Safe from any thread and from a signal handler."""
        self._waiter.cancel()

    def scan(self, path: Path, deadline: float | None) -> Scan:
        """Each attempt has the whole deadline. Raises SetupError if the scanner never starts."""
        attempts: list[Scan] = []
        try:
            self._try_until_settled(path, deadline, attempts)
            scan = attempts[-1] if attempts else _not_scanned("credentials", str(self.stop_reason))
        except CancelledError:
            finished = attempts and not isinstance(attempts[-1].result, Failed)
            scan = attempts[-1] if finished else _not_scanned("cancelled", "The run was stopped.")
        scan = scan.model_copy(update={"effort": effort_of(attempts, self._terms.price)})
        return cleaned(scan, self._secrets, str(path))

    def _try_until_settled(self, path: Path, deadline: float | None, attempts: list[Scan]) -> None:
        retries = refusals = 0
        while (ticket := self._admit()).stop is None:
            attempts.append(self._attempt(path, deadline, ticket.key))
            result = attempts[-1].result
            event = _event(attempts[-1])
            if event is not None:
                advice = self._connected().report(event, ticket.generation, refusals)
                self.stop_reason = advice.stop
                refusals += event is Event.REFUSED
                if advice.again:
                    continue
            if result.outcome is not Outcome.DEGRADED or retries >= self._terms.retries:
                return
            longest = min(self._terms.backoff * 2**retries, MAX_BACKOFF_SECONDS)
            self._waiter.sleep(random.uniform(longest / 2, longest))
            retries += 1
        self.stop_reason = ticket.stop

    def _connected(self) -> Access | BrokeredAccess:
        if self._access is None:
            broker = self._find_broker(self._resources)
            self._access = BrokeredAccess(broker, self._waiter) if broker else Access()
        return self._access

    def _admit(self) -> Advice:
        if self._waiter.cancelled:
            raise CancelledError
        while (advice := self._connected().admit()).wait:
            self._waiter.sleep(advice.wait)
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
            reply = process.ask({"path": str(path)}, self._waiter, began + (deadline or math.inf))
            seconds, reusable = time.monotonic() - began, not process.bloated
            scan = self._profile.interpret(reply)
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
                self._stop_process()
        effort = scan.effort.model_copy(update={"seconds": seconds})
        return scan.model_copy(update={"effort": effort})

    def _warm_process(self, key: str | None) -> ScannerProcess:
        """A scanner may read its key only once, so a new key gets a new process."""
        if self._process is not None and self._process.alive and key == self._key:
            return self._process
        self._stop_process()
        launch = self._launch
        if key is not None and self._terms.key_target is not None:
            self._secrets.add(key)
            environment = launch.environment | {self._terms.key_target: key}
            launch = dataclasses.replace(launch, environment=environment)
        process = self._process = ScannerProcess(launch, self._scratch)
        if (problem := self._start(process)) is not None:
            self._stop_process()
            problem = shortened(self._secrets.mask(problem.strip()), 1000)
            raise SetupError(f"Scanner {self._name!r} did not start. {problem}")
        self._key, self._has_started = key, True
        return process

    def _start(self, process: ScannerProcess) -> str | None:
        """What went wrong, if anything."""
        limit = self._profile.start_timeout
        try:
            reply = process.start(self._parent, self._waiter, time.monotonic() + limit)
        except TimeoutError:
            return f"It was not ready within {limit:g} s; start_timeout sets that limit."
        except (CrashError, OSError) as error:
            return f"{error} {last_lines(process.log)}"
        except BaseException:
            self._stop_process()
            raise
        return reply.get("message")

    def _stop_process(self) -> None:
        if self._process is not None:
            self._process.stop()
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
