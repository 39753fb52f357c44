"""Gets a key, and asks the endpoint whether it takes it."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from subprocess import DEVNULL, PIPE

from pytest_skillbench.gateway.faults import Cause, fault_of
from pytest_skillbench.gateway.protocol import KeySource
from pytest_skillbench.gateway.upstream import NoReplyError, Upstream
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import shortened

_COMMAND_SECONDS = 60
_CHECK_SECONDS = 10
NO_KEY_NEEDED = "no-key-needed"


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
        """Raises SetupError."""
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
        """With the provider's own words, if it objects."""
        if self.upstream is None or self.upstream.target.check is None:
            return KeyStatus.UNKNOWN, ""
        try:
            async with asyncio.timeout(_CHECK_SECONDS + 1):  # after the limit for connecting
                reply = await self.upstream.send(self.upstream.ping(), key)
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
        """The check before the first paid scan. Raises SetupError."""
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
