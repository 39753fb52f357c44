"""Gets a key, and asks the endpoint whether it takes it."""

import os
import subprocess
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.model.text import shortened
from pytest_skillbench.scanners.endpoint import Endpoint
from pytest_skillbench.scanners.locate import find_program
from pytest_skillbench.scanners.parsing.values import last_lines
from pytest_skillbench.scanners.process import ending

_COMMAND_SECONDS = 60
_CHECK_SECONDS = 10
_NO_KEY_NEEDED = "no-key-needed"


class KeyStatus(Enum):
    ACCEPTED = auto()
    REFUSED = auto()
    NOT_FOUND = auto()
    UNREACHABLE = auto()
    UNKNOWN = auto()
    """The check is off, or the endpoint is busy."""


def key_variable(endpoint: Endpoint) -> str:
    """The variable that holds the key."""
    for name in endpoint.key_variables:
        if os.environ.get(name, "").strip():
            return name
    names = " or ".join(endpoint.key_variables)
    raise SetupError(f"there is no key. Set {names}, or add a credential_command.")


@dataclass
class Credentials:
    endpoint: Endpoint
    rootdir: Path
    environment: dict[str, str]
    secrets: Secrets
    checked: bool
    _running: subprocess.Popen[bytes] | None = None

    @property
    def renewable(self) -> bool:
        return self.endpoint.credential_command is not None

    @property
    def source(self) -> str:
        """Where the key comes from, for a message."""
        if self.renewable:
            return "AWS" if self.endpoint.provider == "bedrock" else "credential_command"
        return key_variable(self.endpoint) if self.endpoint.key_variables else "the scanner"

    def obtain(self) -> str:
        """Raises SetupError."""
        if self.endpoint.credential_command is not None:
            key = self._run(self.endpoint.credential_command)
        elif self.endpoint.key_variables:
            key = os.environ[key_variable(self.endpoint)].strip()
        else:
            return _NO_KEY_NEEDED  # clients insist on one, even for a local model
        if not (key.isascii() and key.isprintable() and key) or " " in key:
            raise SetupError(f"The key from {self.source} must be one word of plain ASCII.")
        self.secrets.add(key)
        return key

    def check(self, key: str) -> KeyStatus:
        """Asks the model for one token. Listing models would prove less: many allow it to all."""
        endpoint = self.endpoint
        if not self.checked or endpoint.base_url is None or endpoint.provider is None:
            return KeyStatus.UNKNOWN
        import requests

        if endpoint.provider == "anthropic":
            route, headers = "v1/messages", {"x-api-key": key, "anthropic-version": "2023-06-01"}
        else:
            route, headers = "chat/completions", {"Authorization": f"Bearer {key}"}
        question = [{"role": "user", "content": "ping"}]
        try:
            with requests.post(
                f"{endpoint.base_url}/{route}",
                json={"model": endpoint.model, "messages": question, "max_tokens": 1},
                headers=headers,
                auth=lambda request: request,  # or ~/.netrc would replace the key
                timeout=_CHECK_SECONDS,
                allow_redirects=False,
                stream=True,
            ) as response:
                status = response.status_code
        except requests.ReadTimeout:
            return KeyStatus.UNKNOWN
        except (OSError, ValueError):
            return KeyStatus.UNREACHABLE
        if status in (401, 403):
            return KeyStatus.REFUSED
        if status == 404:
            return KeyStatus.NOT_FOUND
        # A model that dislikes the request has still accepted the key.
        return KeyStatus.ACCEPTED if status in (200, 400, 422) else KeyStatus.UNKNOWN

    def first_key(self) -> str:
        """The check before the first paid scan. Raises SetupError."""
        key = self.obtain()
        host, model = self.endpoint.host, self.endpoint.model
        problems = {
            KeyStatus.REFUSED: f"{host} refused the key from {self.source}. Renew it, and check "
            f"that it may use {model}.",
            KeyStatus.NOT_FOUND: f"{self.endpoint.base_url} does not serve {model}. Check model "
            "and base_url.",
            KeyStatus.UNREACHABLE: f"Cannot reach {host}. Check base_url and the network, or set "
            "check_credentials = false if only the scanner can reach it.",
        }
        if problem := problems.get(self.check(key)):
            raise SetupError(problem)
        return key

    def close(self) -> None:
        if (running := self._running) is not None:
            running.kill()

    def _run(self, command: tuple[str, ...]) -> str:
        program = find_program(command[0], self.rootdir, self.environment) or command[0]
        try:
            with subprocess.Popen(
                [program, *command[1:]],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=self.rootdir,
                env=self.environment,
            ) as self._running:
                try:
                    stdout, stderr = self._running.communicate(timeout=_COMMAND_SECONDS)
                finally:
                    self._running.kill()
        except subprocess.TimeoutExpired:
            problem = f"took over {_COMMAND_SECONDS} s."
        except OSError as error:
            problem = f"cannot run {command[0]}: {error.strerror}."
        else:
            key = stdout.decode("utf-8-sig", "replace").strip()
            if self._running.returncode == 0:
                return key
            self.secrets.add(key)
            said = shortened(self.secrets.mask(last_lines(stderr.decode(errors="replace"), 1)), 300)
            problem = f"{ending(self._running.returncode)}. {said}"
        raise SetupError(f"No key came from {self.source}: the command {problem}".strip())
