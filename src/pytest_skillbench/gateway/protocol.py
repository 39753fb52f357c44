"""What the gateway is told when it starts, and what it and a worker say to each other."""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Literal

from pydantic import Field

from pytest_skillbench.model.base import Record
from pytest_skillbench.model.calls import Call, CallMode, Price
from pytest_skillbench.model.scan import Failed, Result

SHORTEST_TOKEN = 16
"""A shorter key may be an ordinary word."""
MAX_HOLD_SECONDS = 120.0
"""The longest that a wait grows to by doubling."""


class Target(Record):
    """The one endpoint that calls go to."""

    base_url: str
    model: str | None = None
    check: Literal["chat", "messages"] | None = None
    """The dialect in which the key is checked. None for no check."""
    key_header: str = "Authorization"
    """For the check, and for a scanner that sends no key of its own."""


class KeySource(Record):
    """Where the key comes from. With neither variable nor command, none is needed."""

    name: str = "the scanner"
    """For messages."""
    variable: str | None = None
    command: tuple[str, ...] | None = None
    folder: Path | None = None
    environment: dict[str, str] | None = None
    refresh_seconds: float = 1800
    pause_seconds: float = 0


class GatewaySetup(Record):
    target: Target | None
    """None if the scanner finds its model by itself."""
    keys: KeySource = Field(default_factory=KeySource)
    direct: bool = False
    """The scanner gets the real key and calls the model itself. Only keys and pace are shared."""
    mode: CallMode = CallMode.AUTO
    database: Path | None = None
    """None records nothing."""
    run_id: str | None = None
    started: datetime = Field(default_factory=lambda: datetime.now(UTC))
    retries: tuple[str, ...] = ()
    """Runs whose recordings serve only where there is no other."""
    comparable_runs: tuple[str, ...] = ()
    """Runs whose recordings this one can be expected to use."""
    reuse_days: float | None = None
    volatile: tuple[str, ...] = ()
    price: Price | None = None
    budget: float | None = None
    purse: Path | None = None
    backoff_seconds: float = 5
    environment: dict[str, str] = Field(default_factory=dict)
    """The profile's own proxy and certificate variables."""
    secret_variables: tuple[str, ...] = ()


@dataclass(frozen=True)
class GatewayAddress:
    port: int
    """On 127.0.0.1."""
    calls: Path
    """A Unix socket that serves the same as the port, for a scanner with no network."""
    control: Path
    """For workers. A scanner has no business here."""


class FaultInjection(StrEnum):
    """A way to fail every call, to see what a scanner makes of it. No call goes out."""

    REFUSE = "refuse"
    THROTTLE = "throttle"
    GARBLE = "garble"


class Admit(Record):
    """Asks to start an attempt. The answer, an ``Admission``, waits for any pause or slow-down."""

    type: Literal["admit"] = "admit"
    stand_in: str
    """The key by which the gateway knows this worker's scanner."""
    secrets: tuple[str, ...] = Field(default=(), repr=False)
    """For masking. The gateway's environment lacks those that were typed into the profile."""


class Admission(Record):
    key: str | None = None
    """The real key, for a scanner that calls the model itself."""
    stop: str | None = None
    reason: str = "stopped"
    """With ``stop``, what is stored for a unit that is turned away."""


class Subject(Record):
    """What is being scanned."""

    unit_id: str
    digest: str
    repeat: int = 1


class Begin(Record):
    """Starts an attempt. From now on, the scanner's calls belong to it."""

    type: Literal["begin"] = "begin"
    subject: Subject | None = None
    """None neither records nor replays."""
    staging: str | None = None
    """The folder that holds the staged copy, whose path is new for each scan."""
    deadline: float | None = None
    attempt: int = 1
    injection: FaultInjection | None = None
    carried: tuple[str, ...] | None = None
    """The unit's recordings as journal lines, if the run's database is on another machine."""


class End(Record):
    """The attempt is over. The answer is a ``CallReport``."""

    type: Literal["end"] = "end"
    result: Result
    """As the scanner has it."""
    refusals: int = 0
    """Earlier attempts of this scan whose key was refused."""
    retries_left: bool = False


class CallReport(Record):
    """What the gateway saw of one attempt's calls."""

    calls: tuple[Call, ...] = ()
    """In the order in which they were asked."""
    unmatched: int = 0
    """Calls that found no recording, while as many of the unit's recordings went unused."""
    metered: bool = True
    """False if the model may have billed for a call whose tokens are unknown."""
    failure: Failed | None = None
    """It takes the place of the scanner's result."""
    again: bool = False
    """The key was refused, and the scan deserves an attempt that does not count as a retry."""
    stop: str | None = None
    """The whole run must stop."""
    keys: tuple[str, ...] = Field(default=(), repr=False)
    """To be masked: those that the scanner found by itself, and sent with its calls."""
    to_carry: tuple[str, ...] = ()
    """New journal lines for a database on another machine."""
