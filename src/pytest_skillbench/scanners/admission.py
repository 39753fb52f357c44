"""Decides, once for all workers, when a scan may start and with which key.

The controller holds the one ``Admission``. Workers ask it over a private socket, so that no key
touches the disk.
"""

import dataclasses
import math
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.scanners.connections import Inbox, connect, listen
from pytest_skillbench.scanners.credentials import Credentials, KeyStatus
from pytest_skillbench.scanners.host import wire
from pytest_skillbench.scanners.profile import Profile
from pytest_skillbench.scanners.scanner import Scanner
from pytest_skillbench.scanners.stopping import Stop

TERMINAL_PAUSE_SECONDS = 1800
MAX_REFUSALS = 5
MAX_BACKOFF_SECONDS = 120.0
_MAX_KEYS_FOR_A_SCAN = 3
_MAX_RECHECK_SECONDS = 15.0
_RETRY_REFRESH_SECONDS = 60.0


class Event(StrEnum):
    """What an attempt says of the endpoint."""

    SERVED = "served"
    REFUSED = "refused"
    THROTTLED = "throttled"


@dataclass(frozen=True)
class Advice:
    key: str | None = None
    generation: int = 0
    """Counts the keys, so that a refusal of an old one renews nothing."""
    wait: float = 0.0
    """Ask again after this many seconds."""
    again: bool = False
    """The refused scan deserves another attempt."""
    stop: str | None = None


class Pace:
    """After throttling, all workers hold off, then start one by one until scans succeed again."""

    def __init__(self, backoff: float) -> None:
        self._backoff = backoff
        self._hold = 0.0
        self._held_until = self._next_start = -math.inf

    def wait(self, now: float) -> float:
        """Zero lets the caller start, and takes its turn."""
        if now < self._next_start:
            return self._next_start - now + random.uniform(0, self._hold / 8)
        self._next_start = now + self._hold / 8
        return 0.0

    def slow_down(self, now: float) -> None:
        if now >= self._held_until:  # the scans in flight all report the same wave
            self._hold = min(max(2 * self._hold, self._backoff), MAX_BACKOFF_SECONDS)
            self._held_until = self._next_start = now + self._hold

    def speed_up(self, now: float) -> None:
        if now >= self._held_until:
            self._hold = self._hold / 2 if self._hold > self._backoff / 8 else 0.0


class Admission:
    """Not thread-safe. Without credentials it only counts refusals, and never blocks."""

    def __init__(
        self,
        credentials: Credentials | None = None,
        *,
        refresh: float = math.inf,
        pause: float = 0.0,
        backoff: float = 0.0,
        notify: Callable[[str], None] = lambda text: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._credentials = credentials
        self._refresh, self._pause = refresh, pause
        self._notify, self._clock = notify, clock
        self._pace = Pace(backoff)
        self._key = credentials.first_key() if credentials else None
        self._generation = 0
        self._refresh_at = clock() + refresh
        self._renewal_problem: str | None = None
        self._refusals = 0
        self._dead_since: float | None = None
        """Only a scan that is served clears this, so that a false recovery buys no more time."""
        self._recheck_at: float | None = None
        """Set while the run is paused."""
        self._stop: str | None = None

    def admit(self) -> Advice:
        if self._recheck_at is not None and self._clock() >= self._recheck_at:
            self._recheck()
        if self._stop is not None:
            return Advice(stop=self._stop)
        if self._recheck_at is not None:
            return Advice(wait=max(self._recheck_at - self._clock(), 0.01))
        if self._clock() >= self._refresh_at:
            self._renew()
        if wait := self._pace.wait(self._clock()):
            return Advice(wait=wait)
        return Advice(key=self._key, generation=self._generation)

    def report(self, event: Event, generation: int, refusals: int) -> Advice:
        """``refusals`` counts the earlier ones of the same scan."""
        if event is Event.REFUSED:
            again = self._stop is None and self._after_refusal(generation, refusals)
            return Advice(again=again, stop=self._stop)
        if event is Event.THROTTLED:
            self._pace.slow_down(self._clock())
        else:
            self._pace.speed_up(self._clock())
        if self._recheck_at is None:
            if self._dead_since is not None:
                self._notify("The credentials work again. The run goes on.")
            self._refusals, self._dead_since = 0, None
        return Advice(stop=self._stop)

    def _after_refusal(self, generation: int, refusals: int) -> bool:
        if self._recheck_at is not None:
            return True
        if generation == self._generation and refusals == 0:
            self._renew()
        if generation != self._generation and refusals < _MAX_KEYS_FOR_A_SCAN:
            return True
        # An endpoint may refuse one skill for its content. The check tells that from a dead key.
        status = self._check() if self._pause else KeyStatus.UNKNOWN
        unsure = status is not KeyStatus.ACCEPTED
        last_straw = self._refusals + 1 >= MAX_REFUSALS
        suspected = last_straw or self._renewal_problem or self._dead_since is not None
        if self._pause and (status is KeyStatus.REFUSED or (unsure and suspected)):
            self._begin_pause()
            return True
        self._refusals += 1
        if last_straw:
            self._stop = f"{MAX_REFUSALS} scans in a row were refused. {self._remedy()}"
        return False

    def _begin_pause(self) -> None:
        if self._dead_since is None:
            self._dead_since = self._clock()
            self._notify(
                f"The credentials are refused. Pausing for up to {_duration(self._pause)}. "
                f"{self._remedy()} The run then goes on by itself; Ctrl-C stops it."
            )
        self._plan_recheck(self._dead_since)

    def _plan_recheck(self, dead_since: float) -> None:
        now = self._clock()
        interval = min(max((now - dead_since) / 4, 0.5), _MAX_RECHECK_SECONDS)
        self._recheck_at = min(now + interval, dead_since + self._pause)

    def _recheck(self) -> None:
        assert self._dead_since is not None
        self._renew()
        status = self._check()
        expired = self._clock() >= self._dead_since + self._pause
        worth_a_try = status is KeyStatus.UNKNOWN and not self._renewal_problem and not expired
        if status is KeyStatus.ACCEPTED or worth_a_try:
            self._recheck_at = None
        elif expired:
            self._recheck_at = None
            self._stop = (
                f"The credentials were still refused after {_duration(self._pause)}. "
                + self._remedy()
            )
        else:
            self._plan_recheck(self._dead_since)

    def _renew(self) -> None:
        if self._credentials is None or not self._credentials.renewable:
            self._refresh_at = math.inf
            return
        try:
            key = self._credentials.obtain()
        except SetupError as error:  # the old key may have time left
            self._renewal_problem = str(error)
            self._refresh_at = self._clock() + min(self._refresh, _RETRY_REFRESH_SECONDS)
            return
        self._renewal_problem, self._refresh_at = None, self._clock() + self._refresh
        if key != self._key:
            self._key, self._generation = key, self._generation + 1

    def _check(self) -> KeyStatus:
        if self._credentials is None or self._key is None:
            return KeyStatus.UNKNOWN
        return self._credentials.check(self._key)

    def _remedy(self) -> str:
        if self._credentials is None:
            return "Renew the scanner's credentials."
        if not self._credentials.renewable:
            return f"Renew the key in {self._credentials.source}."
        remedy = f"Log in again, so that {self._credentials.source} gives a working key."
        return f"{remedy} ({self._renewal_problem})" if self._renewal_problem else remedy


def _duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} minutes" if seconds >= 120 else f"{seconds:g} s"


@contextmanager
def offer_admission(
    scanner: Scanner, folder: Path, *, interactive: bool, notify: Callable[[str], None]
) -> Iterator[Path | None]:
    """Checks the key, and gives the address for workers. None if the scanner needs no key."""
    if scanner.endpoint is None:
        yield None
        return
    calls, address = scanner.profile.model_calls(), folder / "admission"
    credentials = Credentials(
        scanner.endpoint,
        scanner.rootdir,
        Profile.environment(scanner.profile),  # a login tool needs what the scanner is denied
        scanner.secrets(),
        calls.check_credentials,
    )
    usual_pause = TERMINAL_PAUSE_SECONDS if interactive and credentials.renewable else 0
    with ExitStack() as resources:
        resources.callback(credentials.close)
        try:
            admission = Admission(
                credentials,
                refresh=calls.refresh_seconds,
                pause=usual_pause if calls.pause_seconds is None else calls.pause_seconds,
                backoff=calls.backoff_seconds,
                notify=notify,
            )
            resources.enter_context(_serving(admission, address))
        except (SetupError, OSError) as error:
            raise SetupError(f"Scanner {scanner.info.name!r}: {error}") from None
        yield address


@contextmanager
def _serving(admission: Admission, address: Path) -> Iterator[None]:
    lock, closing = threading.Lock(), threading.Event()

    def answer(connection: socket.socket) -> None:
        with connection, suppress(OSError):
            for request in wire.messages(connection):
                with lock:
                    if request:
                        advice = admission.report(Event(request.pop("event")), **request)
                    else:
                        advice = admission.admit()
                wire.send(connection, dataclasses.asdict(advice))

    def accept(listener: socket.socket) -> None:
        with listener:
            while not closing.is_set():
                threading.Thread(target=answer, args=[listener.accept()[0]], daemon=True).start()

    acceptor = threading.Thread(target=accept, args=[listen(address)], daemon=True)
    acceptor.start()
    try:
        yield
    finally:
        closing.set()
        with suppress(OSError):
            connect(address).close()  # wakes the acceptor
            acceptor.join()
        address.unlink(missing_ok=True)


class RemoteAdmission:
    """A worker's stand-in for the Admission that is served."""

    def __init__(self, address: Path, stop: Stop) -> None:
        self._address, self._stop = address, stop

    def admit(self) -> Advice:
        return self._call({})

    def report(self, event: Event, generation: int, refusals: int) -> Advice:
        return self._call({"event": event, "generation": generation, "refusals": refusals})

    def _call(self, request: wire.Message) -> Advice:
        try:
            with connect(self._address) as connection:
                wire.send(connection, request)
                inbox = Inbox(connection)
                while True:
                    self._stop.readable([connection.fileno()], math.inf)
                    for reply in inbox.read():
                        return Advice(**reply)
        except (OSError, EOFError):
            return Advice(stop="The process that holds the credentials has ended.")
