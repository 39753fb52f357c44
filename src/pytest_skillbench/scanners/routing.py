"""Sets up the gateway for a scanner, and points the scanner at it."""

import atexit
import dataclasses
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self
from urllib.request import getproxies

from filelock import FileLock

from pytest_skillbench.gateway.client import GatewayClient, running_gateway
from pytest_skillbench.gateway.protocol import (
    SHORTEST_TOKEN,
    GatewayAddress,
    GatewaySetup,
    KeySource,
    Target,
)
from pytest_skillbench.model.calls import CallMode
from pytest_skillbench.model.errors import SetupError
from pytest_skillbench.model.run import RunInfo
from pytest_skillbench.model.scan import ScannerInfo
from pytest_skillbench.model.sockets import connect
from pytest_skillbench.scanners.locate import find_program
from pytest_skillbench.scanners.model_profile import ModelProfile
from pytest_skillbench.scanners.process import Launch
from pytest_skillbench.scanners.profile import Profile
from pytest_skillbench.scanners.providers import Endpoint
from pytest_skillbench.scanners.sandbox.confining import sandboxed_launch
from pytest_skillbench.scanners.scanner import Scanner
from pytest_skillbench.staging.copy import workspace

Notify = Callable[[str], None]

TERMINAL_PAUSE_SECONDS = 1800
_OF_THE_NETWORK = re.compile(r"(?i:.*_proxy)|SSL_CERT_.*|SSL_VERIFY|.*_CA_BUNDLE")


@dataclass(frozen=True)
class CallTerms:
    """What a run asks of the gateway."""

    mode: CallMode = CallMode.AUTO
    budget: float | None = None
    purse: Path | None = None
    """The folder of the ``Purse``, through which several gateways keep to one budget."""
    database: Path | None = None
    """None neither records nor replays."""
    run_id: str | None = None
    retries: tuple[str, ...] = ()
    """The runs that tried only another run's mistakes again."""
    comparable_runs: tuple[str, ...] = ()
    """The runs of the same scanner and model, whose calls this one can be expected to repeat."""

    def after(self, earlier: Sequence[RunInfo], scanner: ScannerInfo) -> Self:
        """These terms, with what the database's earlier runs say of their recordings."""
        own = scanner.name, scanner.settings.get("model")
        return dataclasses.replace(
            self,
            retries=tuple(run.id for run in earlier if run.scope.retry_of),
            comparable_runs=tuple(
                it.id
                for it in earlier
                if (it.scanner.name, it.scanner.settings.get("model")) == own
            ),
        )

    def for_member(self) -> Self:
        """A derived scanner's runs hold several members' calls, so none is expected again."""
        return dataclasses.replace(self, comparable_runs=())


def launch_of(
    scanner: Scanner, gateway: GatewayClient | None = None, key: str | None = None
) -> Launch:
    """How to start a scanner. A preloaded parent has neither ``gateway`` nor ``key``."""
    profile, endpoint, rootdir = scanner.profile, scanner.endpoint, scanner.rootdir
    if endpoint and endpoint.base_url and scanner.uses_gateway and gateway is not None:
        assert isinstance(profile, ModelProfile)
        # A command may not send the key that it is given, so its address holds the stand-in too.
        keyed = endpoint.key_target is None or profile.base_url_variable is not None
        profile = profile.through(endpoint, gateway.url(endpoint.base_url, keyed=keyed))
        key = gateway.stand_in
    environment = profile.environment()
    if endpoint and scanner.uses_gateway:
        environment = _for_the_gateway(environment, endpoint) | {
            # Or a scanner that lists a set would send another request each time.
            "PYTHONHASHSEED": profile.env.get("PYTHONHASHSEED", "0")
        }
    if endpoint and isinstance(profile, ModelProfile) and profile.base_url_variable:
        environment[profile.base_url_variable] = str(profile.routed_url or endpoint.base_url)
    if endpoint and endpoint.key_target and key is not None:
        environment[endpoint.key_target] = key
    folder = rootdir if profile.works_in_rootdir else None
    options, overlay = profile.options(rootdir), profile.redirection.overlay
    launch = Launch(scanner.python, profile.driver, options, environment, folder, overlay=overlay)
    return sandboxed_launch(launch, scanner, gateway.address if gateway else None)


def _for_the_gateway(environment: dict[str, str], endpoint: Endpoint) -> dict[str, str]:
    """The environment without the real key under any name, and with no proxy for loopback."""
    keys = [os.environ.get(name, "").strip() for name in endpoint.key_variables]
    # A local server's key may be a plain word, such as "ollama", which PATH is free to hold.
    keys = [key for key in keys if len(key) >= SHORTEST_TOKEN]
    kept = {
        name: value
        for name, value in environment.items()
        if name not in endpoint.key_variables and not any(key in value for key in keys)
    }
    if getproxies() or any(name.lower().endswith("_proxy") for name in kept):
        hosts = kept.get("no_proxy") or kept.get("NO_PROXY")
        direct = hosts if hosts == "*" else ",".join(filter(None, [hosts, "127.0.0.1"]))
        kept |= {"no_proxy": direct, "NO_PROXY": direct}
    return kept


@contextmanager
def offer_gateway(
    scanner: Scanner, folder: Path, terms: CallTerms, *, interactive: bool, notify: Notify
) -> Iterator[GatewayAddress | None]:
    """Checks the key, and gives the address for workers. None if the scanner needs no key."""
    if (endpoint := scanner.endpoint) is None:
        yield None
        return
    with ExitStack() as resources:
        try:
            setup = _setup(scanner, endpoint, terms, interactive)
            address = resources.enter_context(running_gateway(setup, folder, notify))
        except SetupError as error:
            raise type(error)(f"Scanner {scanner.info.name!r}: {error}") from None
        if endpoint.no_gateway:
            notify(
                f"{endpoint.no_gateway} So no call is replayed, a failed call that the scanner "
                "hides goes unseen, and tokens are known only if it reports them."
            )
        yield address


def _setup(
    scanner: Scanner, endpoint: Endpoint, terms: CallTerms, interactive: bool
) -> GatewaySetup:
    profile, calls = scanner.profile, scanner.profile.model_calls()
    assert isinstance(profile, ModelProfile)
    if terms.mode is CallMode.REPLAY and not scanner.uses_gateway:
        raise SetupError(
            "--skillbench-calls=replay cannot keep it from live calls, since they do not pass "
            "through the gateway. "
            + (endpoint.no_gateway or "Leave out gateway = false, or add base_url_variable.")
        )
    target = None
    if endpoint.base_url is not None:
        dialect: Literal["chat", "messages"]
        dialect = "messages" if endpoint.speaks_anthropic else "chat"
        target = Target(
            base_url=endpoint.base_url,
            model=endpoint.model,
            check=dialect if calls.check_credentials and endpoint.provider else None,
            key_header=profile.anthropic_key_header if dialect == "messages" else "Authorization",
        )
    keys = KeySource() if terms.mode is CallMode.REPLAY else _keys(scanner, endpoint, interactive)
    return GatewaySetup(
        target=target,
        keys=keys,
        direct=not scanner.uses_gateway,
        reuse_days=scanner.info.reuse_days,
        volatile=profile.volatile,
        price=calls.price,
        backoff_seconds=calls.backoff_seconds,
        environment={k: v for k, v in profile.env.items() if _OF_THE_NETWORK.fullmatch(k)},
        secret_variables=(*profile.secrets, *endpoint.key_variables),
        **dataclasses.asdict(terms),
    )


def _keys(scanner: Scanner, endpoint: Endpoint, interactive: bool) -> KeySource:
    calls, command = scanner.profile.model_calls(), endpoint.credential_command
    pause = calls.pause_seconds
    if command is None:
        variable = endpoint.key_variable() if endpoint.key_variables else None
        return KeySource(
            name=variable or "the scanner", variable=variable, pause_seconds=pause or 0
        )
    # A login tool needs the variables that a scanner is denied.
    environment = Profile.environment(scanner.profile)
    program = find_program(command[0], scanner.rootdir, environment) or command[0]
    return KeySource(
        name="AWS" if endpoint.provider == "bedrock" else "credential_command",
        command=(program, *command[1:]),
        folder=scanner.rootdir,
        environment=environment,
        refresh_seconds=calls.refresh_seconds,
        pause_seconds=(TERMINAL_PAUSE_SECONDS if interactive else 0) if pause is None else pause,
    )


def machine_gateway(scanner: Scanner, terms: CallTerms, notify: Notify) -> GatewayAddress | None:
    """The gateway of a machine away from the controller. The first worker there starts it.

    It lasts as long as that worker's process, which xdist keeps until every worker has finished.
    """
    if (endpoint := scanner.endpoint) is None:
        return None
    # Workers that were given keys of their own get gateways of their own.
    keys = [os.environ.get(name) for name in endpoint.key_variables]
    whose = [os.getuid(), terms.run_id, scanner.info.name, keys]
    tag = hashlib.sha256(repr(whose).encode()).hexdigest()[:16]
    meeting = Path(tempfile.gettempdir(), f"skb-gateway-{tag}")
    meeting.mkdir(mode=0o700, exist_ok=True)
    if meeting.lstat().st_uid != os.getuid():
        raise SetupError(f"{meeting} is another user's. Set TMPDIR to a folder of your own.")
    with FileLock(meeting / "lock"), ExitStack() as resources:
        with suppress(OSError, ValueError):
            port, calls, control = json.loads((meeting / "address").read_text())
            connect(Path(control)).close()
            return GatewayAddress(port, Path(calls), Path(control))
        folder = resources.enter_context(workspace())
        terms = dataclasses.replace(terms, database=folder / "recordings")
        address = resources.enter_context(
            offer_gateway(scanner, folder, terms, interactive=False, notify=notify)
        )
        assert address is not None
        (meeting / "address").write_text(json.dumps(dataclasses.astuple(address), default=str))
        resources.callback(shutil.rmtree, meeting, ignore_errors=True)
        atexit.register(resources.pop_all().close)
        return address
