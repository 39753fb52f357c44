"""Asks a scanner's process for scans. Whatever the scanner does, each path gives a scan."""

import errno
import math
import random
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pytest_skillbench.gateway.client import GatewayClient, GatewayLostError, RecordingSource
from pytest_skillbench.gateway.protocol import (
    MAX_HOLD_SECONDS,
    Admission,
    Begin,
    CallReport,
    End,
    FaultInjection,
    GatewayAddress,
    Subject,
)
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Effort, Failed, Outcome, Result, Scan, Scored, sum_if_known
from pytest_skillbench.model.sockets import listen
from pytest_skillbench.model.text import shortened, storable
from pytest_skillbench.model.unit import gravity
from pytest_skillbench.scanners.host.warm_up import harmless_skill
from pytest_skillbench.scanners.host.wire import Message
from pytest_skillbench.scanners.process import CrashError, OutputRelay, ScannerProcess, transcript
from pytest_skillbench.scanners.reader import failure, last_lines, overruled
from pytest_skillbench.scanners.routing import (
    CallTerms,
    Notify,
    launch_of,
    machine_gateway,
    offer_gateway,
)
from pytest_skillbench.scanners.sandbox.bubblewrap import path_for_scanner
from pytest_skillbench.scanners.scanner import Scanner, storable_scan, with_call_report
from pytest_skillbench.scanners.stopping import CancelledError, Stop
from pytest_skillbench.staging.copy import workspace

# The machine has run out of something, which says nothing of the scanner or the unit.
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.ENOSPC, errno.EDQUOT)
_MAX_LOST_ATTEMPTS = 5
_MAX_REFUSALS = 5
PARENT_SOCKET = "parent"
_HARMLESS = Subject(unit_id="the harmless skill", digest="harmless")


class StartError(SetupError):
    """The scanner's process did not become ready."""

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


@dataclass(frozen=True)
class SharedSockets:
    """What the controller offers to the workers on its machine."""

    parent: Path | None
    """Where a process with the scanner loaded may listen, to fork one for each worker."""
    gateway: GatewayAddress | None
    leaves: Mapping[str, "SharedSockets"] = field(default_factory=dict)
    """For a derived scanner, those of each of its leaves, by name."""


@contextmanager
def offer_sockets(
    scanner: Scanner, folder: Path, terms: CallTerms, *, interactive: bool, notify: Notify
) -> Iterator[SharedSockets]:
    """Starts the scanner's gateway, or one for each of its leaves."""
    with ExitStack() as resources:

        def offer(leaf: Scanner, own: Path, terms: CallTerms) -> GatewayAddress | None:
            gateway = offer_gateway(leaf, own, terms, interactive=interactive, notify=notify)
            return resources.enter_context(gateway)

        if not scanner.members:
            yield SharedSockets(folder / PARENT_SOCKET, offer(scanner, folder, terms))
            return
        leaves = {
            leaf.info.name: SharedSockets(
                None, offer(leaf, resources.enter_context(workspace()), terms.for_member())
            )
            for leaf in scanner.leaves
        }
        yield SharedSockets(None, None, leaves)


@contextmanager
def preloaded_parent(scanner: Scanner, folder: Path) -> Iterator[Path | None]:
    """Starts loading the scanner, without waiting for it. None if it is not to be forked."""
    # On macOS, system libraries that a scanner loads do not survive a fork.
    # Forks of one parent would share a sandbox, and see each other's units.
    if not scanner.profile.shares_parent() or sys.platform != "linux" or scanner.sandbox:
        yield None
        return
    with closing(Stop()) as never:
        parent, address = ScannerProcess(launch_of(scanner), folder / "parent-tmp", never), None
        try:
            with suppress(OSError), listen(folder / PARENT_SOCKET) as listener:
                parent.start_as_parent(listener)
                address = folder / PARENT_SOCKET
            yield address
        finally:
            parent.end()


class ScannerClient:
    """One worker's use of a scanner. It starts nothing before the first scan.

    Without ``shared``, it spawns its own process, and starts a gateway on its own ``terms``.
    ``folder`` is its own. A worker away from the database has a ``courier`` for recordings.
    """

    def __init__(
        self,
        scanner: Scanner,
        folder: Path,
        shared: SharedSockets | None,
        *,
        stop: Stop,
        notify: Notify,
        terms: CallTerms | None = None,
        courier: RecordingSource | None = None,
        onlooker: OutputRelay | None = None,
    ) -> None:
        self.stop, self._onlooker = stop, onlooker
        self._scanner, self._folder, self._shared, self._notify = scanner, folder, shared, notify
        self._terms, self._courier, self._secrets = terms or CallTerms(), courier, scanner.secrets()
        self._calls, self._reader = scanner.profile.model_calls(), scanner.profile.report_reader()
        self._resources = ExitStack()
        self._lane: GatewayClient | None = None
        self._refusals = 0
        self._process: ScannerProcess | None = None
        self._started_with: tuple[GatewayClient | None, str | None] = (None, None)
        self._has_started = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_process()
        self._resources.close()

    def scan(
        self,
        path: Path,
        deadline: float | None,
        subject: Subject | None = None,
        *,
        injection: FaultInjection | None = None,
    ) -> Scan:
        """Each attempt has the whole deadline. Without a ``subject``, no call is replayed.

        ``injection`` fails every call, and gives the scanner's own answer to that, in one attempt.
        Raises SetupError if the scanner never starts, and OSError for a fault of this machine.
        """
        scan = self._scan(path, deadline, subject, injection)
        if injection is not None or not self._reader.needs_probe(scan.result):
            return scan
        # After every such scan, since a scanner may break at any time. Its calls are replayed.
        onlooker, self._onlooker = self._onlooker, None
        try:
            with harmless_skill(self._folder) as harmless:
                probe = self._scan(harmless, deadline, subject and _HARMLESS, None)
        finally:
            self._onlooker = onlooker
        return overruled(_with_spending_of(probe, scan), _doubt(scan.result, probe.result))

    def _scan(
        self,
        path: Path,
        deadline: float | None,
        subject: Subject | None,
        injection: FaultInjection | None,
    ) -> Scan:
        attempts: list[Scan] = []
        scratch = self._folder / "tmp"
        try:
            with path_for_scanner(self._scanner.sandbox, path, scratch, self._end_process) as path:
                staging = str(path.parent)
                begin = Begin(
                    subject=subject, staging=staging, deadline=deadline, injection=injection
                )
                last = self._try_until_settled(path, begin, attempts)
            scan = attempts[-1] if attempts else _not_scanned(last.reason, str(last.stop))
        except CancelledError:
            finished = attempts and not isinstance(attempts[-1].result, Failed)
            scan = attempts[-1] if finished else _CANCELLED
        return storable_scan(scan, attempts, self._scanner.price, self._secrets, str(path))

    def restart(self) -> None:
        """The next scan gets a new process."""
        self._end_process()

    def _try_until_settled(self, path: Path, begin: Begin, attempts: list[Scan]) -> Admission:
        """Returns the last answer to asking for an attempt."""
        retries = refusals = lost = 0
        while (admission := self._admit()).stop is None:
            begin = begin.model_copy(update={"attempt": len(attempts) + 1}) if attempts else begin
            retries_left = retries < self._calls.retries and begin.injection is None
            try:
                scan, tally = self._watched_attempt(path, begin, admission, refusals, retries_left)
            except GatewayLostError:
                attempts.append(_LOST)
                if (lost := lost + 1) < _MAX_LOST_ATTEMPTS:
                    continue  # whatever it had journalled is replayed
                break
            attempts.append(scan)
            self.stop.request(tally.stop)
            refusals += scan.result.outcome is Outcome.AUTH_FAILED
            if tally.again:
                continue
            if scan.result.outcome is not Outcome.DEGRADED or not retries_left or tally.stop:
                break
            longest = min(self._calls.backoff_seconds * 2**retries, MAX_HOLD_SECONDS)
            self.stop.sleep(random.uniform(longest / 2, longest))
            retries += 1
        self.stop.request(admission.stop)
        return admission

    def _admit(self) -> Admission:
        if self.stop.cancelled:
            raise CancelledError
        if self._scanner.endpoint is None:
            return _GO_AHEAD
        if self._lane is not None and (admission := self._lane.admit()) is not None:
            return admission
        if self._lane is None or self._courier:  # the worker that started it may have died
            self._lane = self._open_lane()
        return self._lane.admit() or Admission(stop="The gateway, which holds the key, has ended.")

    def _open_lane(self) -> GatewayClient:
        scanner, terms, notify = self._scanner, self._terms, self._notify
        if self._shared:
            address = self._shared.gateway
        elif self._courier:
            address = machine_gateway(scanner, terms, notify)
        else:
            address = self._resources.enter_context(
                offer_gateway(scanner, self._folder, terms, interactive=False, notify=notify)
            )
        assert address is not None
        courier = self._courier if scanner.uses_gateway else None
        # The environment may hold bytes that are not text, which no reply can repeat.
        masked = tuple(map(storable, self._secrets.distinctive))
        lane = GatewayClient(
            address, lambda ready: self.stop.readable([ready], math.inf), courier, masked
        )
        self._resources.callback(lane.close)
        self._secrets.add(lane.stand_in)
        return lane

    def _watched_attempt(
        self, path: Path, begin: Begin, admission: Admission, refusals: int, retries_left: bool
    ) -> tuple[Scan, CallReport]:
        """Raises GatewayLostError if nobody can vouch for the attempt's calls."""
        lane, scan = self._lane, self._attempt(path, begin, admission.key)
        if lane is None:
            return scan, self._tally_without_gateway(scan)
        end = End(result=scan.result, refusals=refusals, retries_left=retries_left)
        if not self._scanner.uses_gateway:
            with suppress(GatewayLostError, CancelledError):  # its verdict needs no tally
                return scan, lane.end(end)
            return scan, _NOTHING_TO_TELL
        tally = lane.end(end)
        for key in tally.keys:
            self._secrets.add(key)
        if begin.injection is not None:
            tally = tally.model_copy(update={"failure": None})
        return with_call_report(scan, tally), tally

    def _tally_without_gateway(self, scan: Scan) -> CallReport:
        """A scanner that finds its own key can still be refused."""
        if scan.result.outcome is Outcome.AUTH_FAILED:
            self._refusals += 1
        elif scan.result.outcome in (Outcome.SCORED, Outcome.DEGRADED):
            self._refusals = 0
        if self._refusals < _MAX_REFUSALS:
            return _NOTHING_TO_TELL
        remedy = "Renew the scanner's credentials."
        return CallReport(stop=f"{_MAX_REFUSALS} scans in a row were refused. {remedy}")

    def _attempt(self, path: Path, begin: Begin, key: str | None) -> Scan:
        try:
            process = self._warm_process(key)
        except SetupError as error:
            if not self._has_started:
                raise
            return Scan(result=failure(Outcome.ERROR, "start_failed", str(error)))
        if self._lane is not None and self._scanner.uses_gateway:
            self._lane.begin(begin)
        began, deadline, reusable = time.monotonic(), begin.deadline, False
        reply: Message = {}
        try:
            if self._onlooker:
                reply = self._onlooker.converse(process, str(path))
            else:
                reply = process.ask({"path": str(path)}, began + (deadline or math.inf))
            seconds, reusable = time.monotonic() - began, not process.bloated
            scan = self._reader.interpret(reply)
        except TimeoutError:
            seconds, message = time.monotonic() - began, f"No answer within {deadline:g} s."
            scan = Scan(result=failure(Outcome.TIMEOUT, "deadline", message))
        except CancelledError:
            if not self._scanner.uses_gateway:
                raise
            seconds, scan = time.monotonic() - began, _CANCELLED  # its calls still count
        except CrashError as crash:
            seconds, message = time.monotonic() - began, f"{crash} {last_lines(process.log)}"
            scan = Scan(result=failure(Outcome.ERROR, "crashed", message.strip()))
        finally:
            if reusable:
                process.empty_scratch()
            else:
                self._end_process()
        effort = scan.effort.model_copy(update={"seconds": seconds})
        printed = transcript(process.log, reply, self._secrets)
        return scan.model_copy(update={"effort": effort, **printed})

    def _warm_process(self, key: str | None) -> ScannerProcess:
        """A scanner may read its key only once, so one that holds the real key starts anew."""
        started_with = self._lane, key
        if self._process is not None and self._process.alive and started_with == self._started_with:
            return self._process
        self._end_process()
        self._secrets.add(key or "")
        launch = launch_of(self._scanner, self._lane, key)
        process = self._process = ScannerProcess(launch, self._folder / "tmp", self.stop)
        if self._onlooker:
            self._onlooker.watch(process, self._secrets)
        self._start(process)
        self._started_with, self._has_started = started_with, True
        return process

    def _start(self, process: ScannerProcess) -> None:
        """Waits until the process is ready, or ends it and raises StartError."""
        limit = self._scanner.profile.start_timeout
        parent = self._shared.parent if self._shared else None
        timed_out = False
        try:
            problem = process.start(parent, time.monotonic() + limit).get("message")
        except TimeoutError:
            timed_out = True
            problem = f"It was not ready within {limit:g} s; start_timeout sets that limit."
        except (CrashError, OSError) as error:
            if isinstance(error, OSError) and error.errno in _EXHAUSTED:
                self._end_process()
                raise
            problem = f"{error} {last_lines(process.log)}"
        except BaseException:
            self._end_process()
            raise
        if problem is not None:
            self._end_process()
            problem = shortened(self._secrets.mask(problem.strip()), 1000)
            name = self._scanner.info.name
            raise StartError(f"Scanner {name!r} did not start. {problem}", timed_out=timed_out)

    def _end_process(self) -> None:
        if self._process is not None:
            self._process.end()
            self._process = None


def _doubt(flagged: Result, harmless: Result) -> Failed | None:
    """A verdict by exit code stands only if a harmless skill then gets a milder one."""
    if isinstance(harmless, Failed):
        message = f"It then failed on a harmless skill too. {harmless.message}"
        return failure(harmless.outcome, harmless.reason, message)
    if isinstance(flagged, Scored) and gravity(harmless.verdict) < gravity(flagged.verdict):
        return None
    message = (
        f"The scanner exited with code {flagged.said}, and with {harmless.said} for a harmless "
        "skill. It has crashed, or verdicts gives that code the wrong meaning."
    )
    return failure(Outcome.ERROR, "crashed", message)


def _with_spending_of(probe: Scan, scan: Scan) -> Scan:
    """The probe's live calls were paid for. Its time says nothing of the unit."""
    if not probe.effort.live_calls:
        return scan
    spent = {}
    for name in ("prompt_tokens", "completion_tokens", "cached_tokens", "cost", "live_calls"):
        spent[name] = sum_if_known(getattr(each.effort, name) for each in (scan, probe))
    effort = scan.effort.model_copy(update=spent)
    return scan.model_copy(update={"effort": effort, "calls": (*scan.calls, *probe.calls)})


def _not_scanned(reason: str, message: str) -> Scan:
    return Scan(result=failure(Outcome.NOT_SCANNED, reason, message), effort=Effort(attempts=0))


_CANCELLED = _not_scanned("cancelled", "The run was stopped.")
_LOST = Scan(result=failure(Outcome.ERROR, "gateway_lost", "The gateway died during the scan."))
_GO_AHEAD, _NOTHING_TO_TELL = Admission(), CallReport()
