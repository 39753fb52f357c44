"""The real key: getting, checking and renewing it, and pausing or stopping when it is refused."""

import asyncio
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from subprocess import DEVNULL, PIPE

from pytest_skillbench.gateway.dialects import CHAT, MESSAGES, RESPONSES, Dialect
from pytest_skillbench.gateway.faults import Cause, fault_of
from pytest_skillbench.gateway.protocol import KeySource
from pytest_skillbench.gateway.upstream import NoReplyError, Upstream
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import shortened

_COMMAND_SECONDS = 60
_CHECK_SECONDS = 10
NO_KEY_NEEDED = "no-key-needed"
MAX_REFUSALS = 5
_MAX_KEYS_FOR_A_SCAN = 3
_MAX_RECHECK_SECONDS = 15.0
_RETRY_REFRESH_SECONDS = 60.0


class KeyStatus(Enum):
    ACCEPTED = auto()
    REFUSED = auto()
    NO_CREDIT = auto()
    NOT_FOUND = auto()
    UNREACHABLE = auto()
    UNKNOWN = auto()
    """The check is off, or the endpoint is busy."""


_STATUSES = {
    Cause.KEY_REFUSED: KeyStatus.REFUSED,
    Cause.NO_CREDIT: KeyStatus.NO_CREDIT,
    Cause.UNKNOWN_MODEL: KeyStatus.NOT_FOUND,
    # A model that dislikes the request, as newer ones do max_tokens, has still accepted the key.
    Cause.BAD_REQUEST: KeyStatus.ACCEPTED,
}


@dataclass
class Credentials:
    """Gets the real key from its variable or command, and checks it with the provider."""

    keys: KeySource
    upstream: Upstream | None
    secrets: Secrets

    @property
    def renewable(self) -> bool:
        return self.keys.command is not None

    @property
    def source(self) -> str:
        return self.keys.name

    async def obtain(self) -> str:
        """Reads the key anew. Raises SetupError."""
        if self.keys.command is not None:
            key = await self._run(self.keys.command)
        elif self.keys.variable is not None:
            key = os.environ.get(self.keys.variable, "").strip()
        else:
            return NO_KEY_NEEDED  # clients insist on one, even for a local model
        if not (key.isascii() and key.isprintable() and key) or " " in key:
            raise SetupError(f"The key from {self.source} must be one word of plain ASCII.")
        self.secrets.add(key)
        return key

    async def check(self, key: str) -> tuple[KeyStatus, str]:
        """Tries the key on a tiny request. Returns its status, and any objection."""
        if self.upstream is None or self.upstream.target.check is None:
            return KeyStatus.UNKNOWN, ""
        if self.upstream.target.check == "messages":
            return await self._ask(self.upstream, MESSAGES, key)
        status, words = await self._ask(self.upstream, CHAT, key)
        if status is KeyStatus.NOT_FOUND:  # some models serve only the other route
            second, objection = await self._ask(self.upstream, RESPONSES, key)
            if second in (KeyStatus.ACCEPTED, KeyStatus.NO_CREDIT) or not objection:
                return second, objection
        return status, words

    async def _ask(self, upstream: Upstream, dialect: Dialect, key: str) -> tuple[KeyStatus, str]:
        try:
            async with asyncio.timeout(_CHECK_SECONDS + 1):  # after the limit for connecting
                reply = await upstream.send(upstream.ping(dialect), key)
        except TimeoutError:
            return KeyStatus.UNKNOWN, ""
        except NoReplyError as error:
            return KeyStatus.UNKNOWN if error.begun else KeyStatus.UNREACHABLE, str(error)
        if reply.status == 200:
            return KeyStatus.ACCEPTED, ""
        body = self.secrets.mask(reply.body.decode(errors="replace"))
        fault = fault_of(reply.status, reply.headers, body)
        status = _STATUSES.get(fault.cause, KeyStatus.UNKNOWN)
        if status is KeyStatus.ACCEPTED and reply.status not in (400, 422):
            status = KeyStatus.NOT_FOUND if reply.status == 404 else KeyStatus.UNKNOWN
        return status, fault.words

    async def first_key(self) -> str:
        """Gets the key and checks it, before any scan is paid for. Raises SetupError."""
        key = await self.obtain()
        status, words = await self.check(key)
        if self.upstream is None:
            return key
        host, target = self.upstream.host, self.upstream.target
        problems = {
            KeyStatus.REFUSED: f"{host} refused the key from {self.source}. Renew it, and check "
            f"that it may use {target.model}.",
            KeyStatus.NO_CREDIT: f"{host} will not serve this account. Add credit, or raise "
            "its quota.",
            KeyStatus.NOT_FOUND: f"{target.base_url} does not serve {target.model}. Check model "
            "and base_url.",
            KeyStatus.UNREACHABLE: f"Cannot reach {host}. Check base_url and the network, or set "
            "gateway = false and check_credentials = false if only the scanner can reach it.",
        }
        if status in problems:
            raise SetupError(f"{problems[status]} ({words})")
        return key

    async def _run(self, command: tuple[str, ...]) -> str:
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=PIPE,
                cwd=self.keys.folder,
                env=self.keys.environment,
            )
            try:
                stdout, stderr = await asyncio.wait_for(process.communicate(), _COMMAND_SECONDS)
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
        except TimeoutError:
            problem = f"took over {_COMMAND_SECONDS} s."
        except OSError as error:
            problem = f"cannot run {command[0]}: {error.strerror}."
        else:
            key, code = stdout.decode("utf-8-sig", "replace").strip(), process.returncode or 0
            if code == 0:
                return key
            self.secrets.add(key)
            said = self.secrets.mask(stderr.decode(errors="replace")).strip().rpartition("\n")[2]
            ended = f"exited with code {code}" if code > 0 else f"was killed by signal {-code}"
            problem = f"{ended}. {shortened(said.strip(), 300)}"
        raise SetupError(f"No key came from {self.source}: the command {problem}".strip())


class KeyManager:
    """Holds the current key. When it is refused, renews it, or pauses or stops the run."""

    def __init__(
        self,
        credentials: Credentials,
        key: str,
        *,
        refresh: float = math.inf,
        pause: float = 0.0,
        notify: Callable[[str], None] = lambda text: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.key = key
        self.generation = 0
        """Counts the keys, so that a refusal of an old one renews nothing."""
        self.stop: str | None = None
        self._credentials = credentials
        self._refresh, self._pause = refresh, pause
        self._notify, self._clock = notify, clock
        self._deciding = asyncio.Lock()
        self._refresh_at = clock() + refresh
        self._renewed_at = -math.inf
        self._renewal_problem: str | None = None
        self._refusals = 0
        self._words = ""
        self._dead_since: float | None = None
        """Only a scan that is served clears this, so that a false recovery buys no more time."""
        self._recheck_at: float | None = None
        """Set while the run is paused."""

    async def wait(self) -> float:
        """How long a scan must wait before it asks again. Zero lets it start, unless stopped."""
        async with self._deciding:
            if self._recheck_at is not None and self._clock() >= self._recheck_at:
                await self._recheck()
            if self._recheck_at is not None:
                return max(self._recheck_at - self._clock(), 0.01)
        await self.keep_fresh()
        return 0.0

    async def keep_fresh(self) -> None:
        """Renews the key if that is due. Other callers go on with the old one meanwhile."""
        if self._clock() >= self._refresh_at and not (self._deciding.locked() or self.stop):
            async with self._deciding:
                await self._renew()

    async def call_refused(self, generation: int, sent: float) -> bool:
        """Renews a refused key, once for all calls in flight. True if there is a new one."""
        async with self._deciding:
            untried = generation == self.generation and self._renewed_at < sent
            if untried and self._recheck_at is None:
                await self._renew()
            return generation != self.generation

    def scan_served(self) -> None:
        if self._recheck_at is None:
            if self._dead_since is not None:
                self._notify("The credentials work again. The run goes on.")
            self._refusals, self._dead_since = 0, None

    def interrupted(self) -> None:
        """Ends the current row of refusals, without taking the key to be working."""
        self._refusals = 0

    async def passes_check(self) -> bool:
        return await self._check() is KeyStatus.ACCEPTED

    async def scan_refused(
        self, generation: int, refusals: int, words: str = "", *, trust_check: bool = False
    ) -> bool:
        """Counts a refused scan, and returns whether it deserves another attempt.

        ``refusals`` counts its earlier ones. With ``trust_check``, a key that passes the check
        does not stop the run.
        """
        async with self._deciding:
            self._words = f" ({words})" if words else ""
            return self.stop is None and await self._after_refusal(
                generation, refusals, trust_check
            )

    async def _after_refusal(self, generation: int, refusals: int, trust_check: bool) -> bool:
        if self._recheck_at is not None:
            return True
        if generation == self.generation and refusals == 0:
            await self._renew()
        if generation != self.generation and refusals < _MAX_KEYS_FOR_A_SCAN:
            return True
        # An endpoint may refuse one skill for its content. The check tells that from a dead key.
        may_stop = self._refusals + 1 >= MAX_REFUSALS
        wanted = self._pause or (may_stop and trust_check)
        status = await self._check() if wanted else KeyStatus.UNKNOWN
        unsure = status is not KeyStatus.ACCEPTED
        if trust_check and not unsure:
            self._refusals = 0
            return False
        last_straw = self._refusals + 1 >= MAX_REFUSALS
        suspected = last_straw or self._renewal_problem or self._dead_since is not None
        if self._pause and (status is KeyStatus.REFUSED or (unsure and suspected)):
            self._begin_pause()
            return True
        self._refusals += 1
        if last_straw:
            self.stop = f"{MAX_REFUSALS} scans in a row were refused. {self._remedy()}{self._words}"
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

    async def _recheck(self) -> None:
        assert self._dead_since is not None
        await self._renew()
        status = await self._check()
        expired = self._clock() >= self._dead_since + self._pause
        worth_a_try = status is KeyStatus.UNKNOWN and not self._renewal_problem and not expired
        if status is KeyStatus.ACCEPTED or worth_a_try:
            self._recheck_at = None
        elif expired:
            self._recheck_at = None
            self.stop = (
                f"The credentials were still refused after {_duration(self._pause)}. "
                f"{self._remedy()}{self._words}"
            )
        else:
            self._plan_recheck(self._dead_since)

    async def _renew(self) -> None:
        if not self._credentials.renewable:
            self._refresh_at = math.inf
            return
        try:
            key = await self._credentials.obtain()
        except SetupError as error:  # the old key may have time left
            self._renewal_problem = str(error)
            self._refresh_at = self._clock() + min(self._refresh, _RETRY_REFRESH_SECONDS)
            return
        finally:
            self._renewed_at = self._clock()
        self._renewal_problem, self._refresh_at = None, self._clock() + self._refresh
        if key != self.key:
            self.key, self.generation = key, self.generation + 1

    async def _check(self) -> KeyStatus:
        return (await self._credentials.check(self.key))[0]

    def _remedy(self) -> str:
        if not self._credentials.renewable:
            return f"Renew the key in {self._credentials.source}."
        remedy = f"Log in again, so that {self._credentials.source} gives a working key."
        return f"{remedy} ({self._renewal_problem})" if self._renewal_problem else remedy


def _duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} minutes" if seconds >= 120 else f"{seconds:g} s"
