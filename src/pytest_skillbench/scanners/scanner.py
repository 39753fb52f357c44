"""A scanner that is ready to run: what the controller shares, and what each worker opens."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.scan import Scan, ScannerInfo
from pytest_skillbench.model.secrets import Secrets
from pytest_skillbench.scanners.admission import Access
from pytest_skillbench.scanners.broker import serving
from pytest_skillbench.scanners.connections import listen
from pytest_skillbench.scanners.credentials import Credentials, key_variable
from pytest_skillbench.scanners.endpoint import Endpoint, ModelProfile
from pytest_skillbench.scanners.finishing import cleaned, effort_of
from pytest_skillbench.scanners.process import Launch, ScannerProcess
from pytest_skillbench.scanners.profile import Profile
from pytest_skillbench.scanners.client import Session, Terms

DEFAULT_RETRIES = 2
TERMINAL_PAUSE_SECONDS = 1800

Notify = Callable[[str], None]


@dataclass(frozen=True)
class Shared:
    """The sockets that the controller offers to workers on its machine."""

    parent: Path | None
    broker: Path | None


@dataclass(frozen=True)
class Scanner:
    """Picklable, and holds no secret."""

    info: ScannerInfo
    profile: Profile
    rootdir: Path
    python: str
    endpoint: Endpoint | None
    sources: Any = field(default=None, compare=False)
    """The files that the fingerprint covers."""

    @property
    def secret_variables(self) -> tuple[str, ...]:
        """Those that the profile names as secret, whatever their names end in."""
        keys = self.endpoint.key_variables if self.endpoint else ()
        return (*self.profile.secrets, *keys)

    def require_key(self) -> None:
        """Raises SetupError if its key should be in the environment and is not."""
        if self.endpoint is not None and self.endpoint.key_variables:
            key_variable(self.endpoint)

    def parse_report(self, text: str) -> Scan:
        scan = self.profile.read(text)
        scan = scan.model_copy(update={"effort": effort_of([scan], self._terms().price)})
        return cleaned(scan, Secrets(self.secret_variables))

    @contextmanager
    def share(self, folder: Path, *, interactive: bool, notify: Notify) -> Iterator[Shared]:
        """Starts the preloaded parent without waiting for it, and checks the credentials."""
        with ExitStack() as resources:
            parent = self._start_parent(folder, resources)
            yield Shared(parent, self._start_broker(folder, resources, interactive, notify))

    def open(self, folder: Path, shared: Shared | None, *, notify: Notify) -> Session:
        """Starts nothing before the first scan."""

        def find_broker(resources: ExitStack) -> Path | None:
            if shared is not None:
                return shared.broker
            return self._start_broker(folder, resources, False, notify)

        return Session(
            self.info.name,
            self.profile,
            self._launch(),
            self._terms(),
            scratch=folder / "tmp",
            parent=shared.parent if shared else None,
            secrets=Secrets(self.secret_variables),
            find_broker=find_broker,
        )

    def _launch(self) -> Launch:
        profile = self.profile
        return Launch(
            self.python,
            profile.driver,
            profile.options(self.rootdir),
            profile.environment(),
            self.rootdir if profile.works_in_rootdir else None,
        )

    def _terms(self) -> Terms:
        profile = self.profile
        if not isinstance(profile, ModelProfile):
            return Terms()
        usual = DEFAULT_RETRIES if self.endpoint else 0
        return Terms(
            usual if profile.retries is None else profile.retries,
            profile.backoff_seconds,
            profile.price,
            self.endpoint.key_target if self.endpoint else None,
        )

    def _start_parent(self, folder: Path, resources: ExitStack) -> Path | None:
        # On macOS, system libraries that a scanner loads do not survive a fork.
        if not self.profile.shares_parent() or sys.platform != "linux":
            return None
        parent = ScannerProcess(self._launch(), folder / "parent-tmp")
        resources.callback(parent.stop)
        with suppress(OSError), listen(address := folder / "parent") as listener:
            parent.start_as_parent(listener)
            return address
        return None

    def _start_broker(
        self, folder: Path, resources: ExitStack, interactive: bool, notify: Notify
    ) -> Path | None:
        profile = self.profile
        if self.endpoint is None or not isinstance(profile, ModelProfile):
            return None
        credentials = Credentials(
            self.endpoint,
            self.rootdir,
            Profile.environment(profile),  # a login tool needs what the scanner is denied
            Secrets(self.secret_variables),
            profile.check_credentials,
        )
        resources.callback(credentials.close)
        usual_pause = TERMINAL_PAUSE_SECONDS if interactive and credentials.renewable else 0
        try:
            access = Access(
                credentials,
                refresh=profile.refresh_seconds,
                pause=usual_pause if profile.pause_seconds is None else profile.pause_seconds,
                backoff=profile.backoff_seconds,
                notify=notify,
            )
            resources.enter_context(serving(access, folder / "broker"))
        except (SetupError, OSError) as error:
            raise SetupError(f"Scanner {self.info.name!r}: {error}") from None
        return folder / "broker"
